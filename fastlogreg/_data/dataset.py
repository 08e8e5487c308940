"""A data set that this process can address, in memory or mapped from a file."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._kernels import core
from .._objective.losses import get_loss
from .abstract_dataset import AbstractDataset, Evaluation, HessianSpec
from .classes import compute_class_strides, sum_class_weights
from .design_matrix import DesignMatrix, concatenate_rows

MIN_RECORDED_PASS_COST = 50_000  # below it, the column means get a pass of their own


class Dataset(AbstractDataset):
    _column_means: np.ndarray | None = None

    def __init__(
        self,
        design: DesignMatrix,
        y: np.ndarray,
        n_classes: int,
        weight: np.ndarray | None = None,
        offset: np.ndarray | None = None,
        intercept: bool = True,
        center: np.ndarray | None = None,
        n_jobs: int | None = None,
        extras: dict[str, np.ndarray] | None = None,
        class_weights: np.ndarray | None = None,
    ) -> None:
        """`y` holds class codes (uint8 or int32), or float64 shares: of events, or [row, class].

        `extras` are other arrays with a value for each row, which travel with the rows.
        """
        self.extras = extras or {}
        self.design, self.y, self.weight, self.offset = design, y, weight, offset
        self.n_rows, self.n_columns, self.n_classes = design.n_rows, design.n_columns, n_classes
        self.loss = get_loss(n_classes)
        self.n_outputs = self.loss.n_outputs
        self.intercept, self.has_offset, self.n_jobs = intercept, offset is not None, n_jobs
        if center is None:
            center = (
                design.estimate_column_centers(weight) if intercept else np.zeros(self.n_columns)
            )
        self.center = center
        if class_weights is None:
            class_weights = sum_class_weights(y, n_classes, weight)
        self.class_weights, self.total_weight = class_weights, sum(class_weights.tolist())
        self.n_parameters = (self.n_columns + 1) * self.n_outputs
        self.matrix = design.create_kernel_view(center, intercept)
        self.pass_cost = self.matrix.get_pass_cost(self.n_outputs)
        self.examples = core.Examples(
            self.matrix, self.loss.kernel_id, self.n_outputs, y, weight, offset, n_jobs
        )
        if (
            self.pass_cost > MIN_RECORDED_PASS_COST
            and design.is_dense
            and self.n_outputs == 1
            and self.n_columns
        ):
            self.examples.column_sums = core.ColumnSums(self.matrix)

    def get_column_means(self) -> np.ndarray:
        """Weighted by the rows' weights, and computed once."""
        if self._column_means is not None:
            return self._column_means
        recorded = self.examples.column_sums
        if recorded is not None and (sums := recorded.get_total()) is not None:
            self._column_means = self.center + sums / (self.total_weight or np.inf)
        else:
            arguments = self.matrix, self.weight, self.total_weight, self.n_jobs
            self._column_means = core.compute_column_means(*arguments)
        return self._column_means

    def _get_arguments(self) -> dict[str, Any]:
        names = ("design", "y", "n_classes", "weight", "offset", "intercept", "center", "n_jobs")
        return {name: getattr(self, name) for name in (*names, "extras")}

    def __reduce__(self) -> tuple:
        return Dataset, tuple(self._get_arguments().values())

    def replace(self, **changes: Any) -> Dataset:
        if "y" not in changes and "weight" not in changes:
            changes["class_weights"] = self.class_weights
        return Dataset(**(self._get_arguments() | changes))

    @cached_property
    def dense_columns(self) -> np.ndarray:  # type: ignore[override]
        return self.design.dense_columns

    @cached_property
    def entries_per_row(self) -> float:  # type: ignore[override]
        return self.design.entries_per_row

    @cached_property
    def has_curves(self) -> bool:  # type: ignore[override]
        return self.design.binned is not None

    def map_partitions[Result](self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return [function(self, *args)]

    def sum_partitions(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(self, *args)

    def transform_partitions(self, function: Callable[..., Dataset], *args: Any) -> Dataset:
        return function(self, *args)

    def evaluate(self, theta: np.ndarray, moments: bool = False) -> Evaluation:
        return Evaluation(theta, core.evaluate(self.examples, theta, True, moments))

    def compute_loss(self, theta: np.ndarray) -> float:
        return Evaluation(theta, core.evaluate(self.examples, theta, False)).loss

    def firth_sums(self, theta: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """A pass's sums with the slope of Firth's penalty added, then its information matrix."""
        return core.firth_sums(self.examples, theta, inverse)

    def compute_hessian(self, theta: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        return core.compute_hessian(self.examples, theta, columns)

    @cached_property
    def _oracle(self) -> Any:
        """Its state is only a cache, so a partition that is loaded again gives the same sums."""
        return core.LocalOracle(self.examples)

    def approximate_hessian(self, spec: HessianSpec) -> np.ndarray:
        return self._oracle.approximate_hessian(spec)

    def correct_dual(
        self, theta: np.ndarray, direction: np.ndarray, has_magnitudes: bool, spec: HessianSpec
    ) -> np.ndarray:
        return self._oracle.compute_correction(theta, direction, has_magnitudes, spec)

    def get_row_weights(self) -> np.ndarray:
        """`weight`, or ones if there is none."""
        return np.ones(self.n_rows) if self.weight is None else self.weight

    def count_class_rows(self) -> np.ndarray:
        if self.y.ndim == 2:
            return np.append(self.n_rows, np.zeros(self.n_classes - 1))
        if self.y.dtype.kind == "f":
            return sum_class_weights(self.y > 0.5, 2, None)
        if self.weight is None:
            return self.class_weights
        return sum_class_weights(self.y, self.n_classes, None)

    def draw_sample(self, size: int, seed: int) -> Dataset:
        return self.draw_by_class(compute_class_strides(self.count_class_rows(), size), seed)

    def draw_by_class(self, strides: np.ndarray, seed: int) -> Dataset:
        capacity = int((self.count_class_rows() // strides + 1).sum())
        rows, inflation = np.empty(capacity, np.int64), np.empty(capacity)
        n = core.draw_by_class(self.examples, strides, self.n_classes, seed, rows, inflation)
        return self.take_rows(rows[:n], inflation[:n])

    def take_rows(self, rows: np.ndarray, inflation: np.ndarray | None = None) -> Dataset:
        weight = inflation
        if self.weight is not None:
            weight = self.weight[rows] * (1.0 if inflation is None else inflation)
        offset = None if self.offset is None else self.offset[rows]
        design = self.design.take_rows(rows)
        return self.replace(
            design=design, y=self.y[rows], weight=weight, offset=offset, extras=None
        )

    def take_columns(self, columns: np.ndarray, is_approximate: bool = False) -> Dataset:
        """If `is_approximate`, sparse values are rounded to float32."""
        return self.replace(
            design=self.design.take_columns(columns, self.n_jobs, is_approximate),
            center=self.center[columns],
        )

    def predict(self, theta: np.ndarray, kind: int) -> np.ndarray:
        split = len(theta) - self.n_outputs
        return self.design.predict(
            theta[:split], theta[split:], self.offset, kind, self.n_jobs, self.center
        )[0]

    def compute_residuals(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """p[row, class], and the weighted loss's slope in each score, [row, output]."""
        p = self.predict(theta, core.PROBABILITIES)
        residuals = self.loss.compute_residuals(p, self.y)
        return p, residuals if self.weight is None else residuals * self.weight[:, None]

    def build_model_matrix(self) -> Any:
        return self.design.build_model_matrix(self.center, self.intercept)

    def compute_row_curvatures(self, theta: np.ndarray) -> np.ndarray:
        """Each row's weighted curvature, summed over the classes."""
        curvatures = self.loss.compute_curvatures(self.predict(theta, core.PROBABILITIES))
        return curvatures if self.weight is None else curvatures * self.weight

    def find_invalid_cell(self, limit: float) -> tuple[int, tuple[int, int, float] | None]:
        return self.n_rows, self.design.find_invalid_cell(limit)


def concatenate_datasets(parts: list[Dataset]) -> Dataset:
    def concatenate_attribute(name: str) -> np.ndarray | None:
        arrays = [getattr(part, name) for part in parts]
        return None if arrays[0] is None else np.concatenate(arrays)

    design = concatenate_rows([part.design for part in parts])
    return parts[0].replace(
        design=design, **{n: concatenate_attribute(n) for n in ("y", "weight", "offset")}
    )
