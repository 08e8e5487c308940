"""A partitioned data set that each pass must decode again, so that passes are all that counts.

The first pass keeps a sample of the rows in memory. Hessians and dual corrections come from that
resident sample, so only the gradient needs a pass. Every pass also checks that the rows are those
of the first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._kernels import core
from .abstract_dataset import Evaluation, HessianSpec
from .classes import compute_class_strides
from .dataset import Dataset, concatenate_datasets
from .partitioned_dataset import Description, PartitionedDataset
from .partitions import Partitions
from .products import _sum_columns, compute_column_moments, multiply_transposed

RESIDENT_CELLS = 16_000_000
MIN_STRIDE = 10  # from a larger fraction of the rows, Newton's method asks for more passes
DECODE_COST = 2.0  # of a cell
CHECKSUM_TOLERANCE = 1e-12  # for the rounding of sums whose rows come in another order


def create_change_error(detail: str) -> ValueError:
    return ValueError(
        f"X changed between two passes of the fit: {detail}. A fit reads X several times, so its"
        " files must stay unchanged, and its query must not sample or limit rows at random."
        " Write the result of such a query to Parquet, and fit from that."
    )


@dataclass
class _PassResult:
    value: Any
    checksum: np.ndarray
    samples: list[Dataset]
    max_inflation: float
    column_sums: Any = 0.0

    def __add__(self, other: _PassResult) -> _PassResult:
        return _PassResult(
            self.value + other.value,
            self.checksum + other.checksum,
            self.samples + other.samples,
            max(self.max_inflation, other.max_inflation),
            self.column_sums + other.column_sums,
        )


class StreamedDataset(PartitionedDataset):
    def __init__(
        self,
        partitions: Partitions,
        description: Description | None = None,
        pilot: Dataset | None = None,
        parent: StreamedDataset | None = None,
    ) -> None:
        """`pilot` has the rows that were read before any pass, which may not be typical."""
        self.pilot, self.parent = pilot, parent
        self.resident: Dataset | None = None
        self._checksum: np.ndarray | None = None
        self._evaluation: Evaluation | None = None
        if description is None:
            assert parent is not None
            self._stride: float = parent._stride
        else:
            cells = description.n_rows * (len(description.shared["dense_columns"]) + 2)
            self._stride = max((cells + description.entry_count) / RESIDENT_CELLS, MIN_STRIDE)
        self._description = description
        super().__init__(partitions, description)
        self.resident_row_count = self.n_rows / self._stride
        cells_per_row = len(self.dense_columns) + self.entries_per_row
        self.pass_cost += DECODE_COST * self.n_rows * cells_per_row

    @classmethod
    def from_pilot(
        cls, partitions: Partitions, pilot: Dataset, class_weights: np.ndarray, counts: np.ndarray
    ) -> Self:
        """The data set whose classes have these weights and row counts. It takes no pass."""
        part, n_rows = Description.from_dataset(pilot), round(counts.sum())
        ratio = n_rows / pilot.n_rows
        costs = part.pass_cost * ratio, part.entry_count * ratio
        description = Description(part.shared, n_rows, class_weights, counts, *costs)
        return cls(partitions, description, pilot.replace(n_jobs=None))

    def _sum(self, function: Callable, args: tuple) -> Any:
        is_first, self.pilot = self._checksum is None, None
        stride = self._stride if is_first else None
        result = self.partitions.sum(_process_partition, (function, args, stride))
        if result is None:
            raise create_change_error("it now has no rows")
        if is_first:
            self.resident = concatenate_datasets(result.samples).replace(n_jobs=None)
            self._max_inflation, self._column_sums = result.max_inflation, result.column_sums
            self._tolerances = _compute_tolerances(self.resident, result.checksum)
        self._verify_checksum(result.checksum)
        return result.value

    def _verify_checksum(self, checksum: np.ndarray) -> None:
        source = self._description or self.parent
        assert source is not None
        if (row_count := int(checksum[-1])) != source.n_rows:
            raise create_change_error(f"it had {source.n_rows:,} rows, and then {row_count:,}")
        if self._description is not None:
            expected = self._description.class_weights
            if not np.allclose(checksum[-1 - len(expected) : -1], expected, 1e-10, 0):
                raise create_change_error("its labels or weights differ")
        if self._checksum is None:
            self._checksum = checksum
        with np.errstate(invalid="ignore"):  # the solver reports a sum that is not finite
            if (abs(checksum - self._checksum) > self._tolerances).any():
                raise create_change_error("its values differ")

    def sum_partitions(self, function: Callable[..., Any], *args: Any) -> Any:
        if function is _sum_columns and self.resident is not None:  # every fit ends with these
            return np.array(self._column_sums)
        return super().sum_partitions(function, *args)

    def map_partitions[Result](self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return self._sum(_call_into_list, (function, args))

    def transform_partitions(self, function: Callable[..., Dataset], *args: Any) -> Self:
        return type(self)(self.partitions.transform(function, args), parent=self)

    def evaluate(self, theta: np.ndarray, moments: bool = False) -> Evaluation:
        last = self._evaluation
        if last is None or not np.array_equal(last.theta, theta) or moments > last.moments.size:
            # With sparse columns, the solver asks for the moments at the same point next.
            last = super().evaluate(theta.copy(), moments or self.entries_per_row > 0)
            self._evaluation = last
        size = None if moments else len(theta) + core.N_TOTALS
        return Evaluation(theta, last.sums[:size].copy())

    def _select_resident(self, spec: HessianSpec) -> tuple[Dataset | None, HessianSpec]:
        """The resident sample with the spec of all its rows, if it is as large as `spec` asks."""
        is_enough = spec[1] * self._stride < 1.001
        return self.resident if is_enough else None, (spec[0], 1.0, *spec[2:])

    def approximate_hessian(self, spec: HessianSpec) -> np.ndarray:
        resident, resident_spec = self._select_resident(spec)
        if resident is None:
            return super().approximate_hessian(spec)
        return resident.approximate_hessian(resident_spec)

    def correct_dual(
        self, theta: np.ndarray, direction: np.ndarray, has_magnitudes: bool, spec: HessianSpec
    ) -> np.ndarray:
        resident, resident_spec = self._select_resident(spec)
        if resident is None:
            return super().correct_dual(theta, direction, has_magnitudes, spec)
        sums = resident.correct_dual(theta, direction, has_magnitudes, resident_spec)
        # A row that stands for k rows must move its own probabilities k times as far.
        sums[len(theta) + core.CHI_SQUARED] *= self._max_inflation
        sums[len(theta) + core.SHRINKAGE] *= self._max_inflation**4
        return sums

    def draw_sample(self, size: int, seed: int) -> Dataset:
        if self.resident is None or size > self.resident.n_rows:
            return super().draw_sample(size, seed)
        return self.resident.draw_sample(size, seed)


def _call_into_list(partition: Dataset, function: Callable, args: tuple) -> list:
    return [function(partition, *args)]


def _process_partition(
    partition: Dataset, function: Callable, args: tuple, stride: float | None
) -> _PassResult:
    """With a `stride`, also draw this partition's share of the resident sample."""
    result = _PassResult(function(partition, *args), _compute_checksum(partition), [], 1.0)
    if stride is not None:
        rows, inflation = _draw_resident_rows(partition, stride)
        result.samples.append(partition.take_rows(rows, inflation))
        result.column_sums = _sum_columns(partition)
        result.max_inflation = float(inflation.max(initial=1))
    return result


def _draw_resident_rows(partition: Dataset, stride: float) -> tuple[np.ndarray, np.ndarray]:
    """Return about one row in `stride`, and how many rows each stands for.

    Rare classes, and the rows of rare sparse columns, are kept whole.
    """
    counts, size = partition.count_class_rows(), partition.n_rows / stride
    # No stride is much larger than the mean, since the largest one loosens the duality gap.
    strides = np.minimum(compute_class_strides(counts, max(int(size), 1)), round(stride))
    capacity = int((counts // strides + 1).sum())
    rows, inflation = np.empty(capacity, np.int64), np.empty(capacity)
    seed = int(counts[0]) + partition.n_rows
    count = core.draw_by_class(partition.examples, strides, len(counts), seed, rows, inflation)
    rows, inflation = rows[:count], inflation[:count]
    if (sparse := partition.design.sparse) is None:
        return rows, inflation
    entry_counts = np.bincount(sparse.columns, minlength=partition.n_columns)
    order = entry_counts.argsort(kind="stable")
    is_rare = np.zeros(partition.n_columns, bool)
    is_rare[order] = entry_counts.take(order).cumsum() <= size / 2
    row_inflation = np.zeros(partition.n_rows)
    row_inflation[rows] = inflation
    rare_entries = np.flatnonzero(is_rare[sparse.columns])
    row_inflation[sparse.starts.searchsorted(rare_entries, "right") - 1] = 1
    rows = np.flatnonzero(row_inflation)
    return rows, row_inflation[rows]


def _compute_checksum(partition: Dataset) -> np.ndarray:
    """Each column's product with a mix of the rows' labels, offsets and weights, then the class
    weights and the row count. It depends on which values share a row, but not on the row order.
    """
    y, offset = partition.y, partition.offset
    values = (y if y.ndim == 1 else y @ np.arange(y.shape[1])) + 1.0
    if offset is not None:
        values += np.arctan(
            offset if offset.ndim == 1 else offset @ np.arange(1, offset.shape[1] + 1)
        )
    if partition.weight is not None:
        values *= partition.weight
    products = multiply_transposed(partition, values[:, None])
    return np.concatenate([products, partition.class_weights, [partition.n_rows]])


def _compute_tolerances(resident: Dataset, checksum: np.ndarray) -> np.ndarray:
    """The largest difference of each sum in a checksum that rounding could explain."""
    weight, scales = checksum[resident.n_columns + 1 : -1].sum(), np.ones(len(checksum))
    with np.errstate(all="ignore"):
        deviations = np.sqrt(compute_column_moments(resident)[:, 1] / weight)
        scales[: len(deviations)] = np.where(deviations > 0, deviations, 1)
        return CHECKSUM_TOLERANCE * (resident.n_classes * weight * scales + 100 * abs(checksum))
