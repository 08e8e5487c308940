"""A data set in partitions. The kernels run on each, and return sums and bounded samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .abstract_dataset import AbstractDataset, Evaluation, HessianSpec
from .classes import compute_class_strides
from .dataset import Dataset, concatenate_datasets
from .partitions import Partitions

_SHARED_ATTRIBUTES = (
    "n_parameters",
    "n_columns",
    "n_outputs",
    "loss",
    "intercept",
    "center",
    "has_offset",
    "dense_columns",
)


@dataclass
class Description:
    """The attributes of one partition, or of the sum of several."""

    shared: dict[str, Any]
    n_rows: int
    class_weights: np.ndarray
    class_counts: np.ndarray
    pass_cost: float
    entry_count: float

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        shared = {name: getattr(data, name) for name in _SHARED_ATTRIBUTES}
        counts, entry_count = data.count_class_rows(), data.entries_per_row * data.n_rows
        return cls(shared, data.n_rows, data.class_weights, counts, data.pass_cost, entry_count)

    def __add__(self, other: Description) -> Description:
        sums = (value + vars(other)[name] for name, value in vars(self).items() if name != "shared")
        return Description(self.shared, *sums)


@dataclass
class _HessianRoot:
    """A triangular root, whose sum with another is the root of the sum of their Hessians."""

    matrix: np.ndarray

    def __add__(self, other: _HessianRoot) -> _HessianRoot:
        return _HessianRoot(np.linalg.qr(np.hstack([self.matrix, other.matrix]).T, "r").T.copy())


class PartitionedDataset(AbstractDataset):
    n_jobs = None

    def __init__(self, partitions: Partitions, description: Description | None = None) -> None:
        self.partitions = partitions
        description = description or self._sum(Description.from_dataset, ())
        vars(self).update(description.shared)
        self.n_rows, self.class_counts = description.n_rows, description.class_counts
        self.class_weights = description.class_weights
        self.total_weight = sum(self.class_weights.tolist())
        self.entries_per_row = description.entry_count / self.n_rows
        self.pass_cost = description.pass_cost + partitions.overhead_cost

    def _sum(self, function: Callable, args: tuple) -> Any:
        return self.partitions.sum(function, args)

    def map_partitions[Result](self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return self.partitions.map(function, args)

    def sum_partitions(self, function: Callable[..., Any], *args: Any) -> Any:
        return np.array(self._sum(function, args))  # a deserialized array is read-only

    def transform_partitions(self, function: Callable[..., Dataset], *args: Any) -> Self:
        return type(self)(self.partitions.transform(function, args))

    def evaluate(self, theta: np.ndarray, moments: bool = False) -> Evaluation:
        return Evaluation(theta, self.sum_partitions(_compute_sums, theta, moments))

    def compute_hessian(self, theta: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        return self.sum_partitions(Dataset.compute_hessian, theta, columns)

    def approximate_hessian(self, spec: HessianSpec) -> np.ndarray:
        if not spec[-1]:
            return self.sum_partitions(Dataset.approximate_hessian, spec)
        return np.array(self._sum(_compute_root, (spec,)).matrix)

    def correct_dual(
        self, theta: np.ndarray, direction: np.ndarray, has_magnitudes: bool, spec: HessianSpec
    ) -> np.ndarray:
        return self.sum_partitions(Dataset.correct_dual, theta, direction, has_magnitudes, spec)

    def draw_sample(self, size: int, seed: int) -> Dataset:
        strides = compute_class_strides(self.class_counts, size)
        partitions = self.map_partitions(Dataset.draw_by_class, strides, seed)
        return concatenate_datasets(partitions).replace(n_jobs=None)


def _compute_sums(partition: Dataset, theta: np.ndarray, moments: bool) -> np.ndarray:
    return partition.evaluate(theta, moments).sums


def _compute_root(partition: Dataset, spec: HessianSpec) -> _HessianRoot:
    return _HessianRoot(partition.approximate_hessian(spec))
