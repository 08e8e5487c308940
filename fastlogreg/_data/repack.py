"""Changes of storage that repay their cost in a fit, which reads the matrix many times."""

from dataclasses import replace

import numpy as np

from .._kernels import core
from .dataset import Dataset
from .design_matrix import DesignMatrix, SparseRows
from .memory import check_memory_limit
from .threads import map_items, sum_ranges

MIN_COMPRESSED_CELLS = 200_000
PROBE_ROWS, PROBE_CELLS = 256, 200_000
MAX_SPARSE_DENSITY = 0.3  # a column with fewer nonzeros than this is cheaper as indices
COPY_BYTES = 64e6  # a packed copy may always be this large, or else COPY_FRACTION of the array
COPY_FRACTION = 0.04
STRIP_CELLS = 2**19


def repack_for_fitting(design: DesignMatrix, n_jobs: int | None) -> DesignMatrix:
    if design.binned is not None:
        return sum_duplicates(design, n_jobs)
    if design.sparse is None:
        large = design.n_rows * design.n_columns >= MIN_COMPRESSED_CELLS
        return (
            _compress_sparse_columns(design, n_jobs) if large and design.n_columns >= 16 else design
        )
    if design.sparse.values is None or design.dense is not None:
        return design
    return _drop_unit_values(_densify_high_mean_columns(sum_duplicates(design, n_jobs)), n_jobs)


def count_column_entries(data: Dataset) -> np.ndarray:
    """The number of entries in each column of a data set that has only sparse ones."""
    cost = data.n_rows * data.entries_per_row
    return sum_ranges(
        core.count_columns, data.n_rows, cost, data.n_jobs, data.matrix, overhead=data.n_columns
    )


def renumber_columns(data: Dataset, columns: np.ndarray) -> Dataset:
    """The data in this order of `columns`, which must include every column that has an entry."""
    sparse = data.design.sparse
    assert sparse is not None
    indices, renumbered = np.zeros(data.n_columns, np.int32), np.empty_like(sparse.columns)
    indices[columns] = np.arange(len(columns))
    sum_ranges(
        core.renumber, data.n_rows, len(renumbered), data.n_jobs, data.matrix, indices, renumbered
    )
    design = replace(
        data.design, n_columns=len(columns), sparse=sparse._replace(columns=renumbered)
    )
    return data.replace(design=design, center=data.center[columns])


def transpose_columns(design: DesignMatrix, center: np.ndarray, n_jobs: int | None) -> SparseRows:
    """The centered columns as sparse rows of float64."""
    if design.dense is None and design.binned is None:
        return _transpose_sparse(design, n_jobs)
    X = design.to_centered_array(center)
    if not design.is_dense:
        expanded = DesignMatrix(design.n_rows, design.n_columns, sparse=SparseRows.from_scipy(X))
        return _transpose_sparse(expanded, n_jobs)
    rows = np.tile(np.arange(len(X), dtype=np.int32), design.n_columns)
    return SparseRows(np.arange(design.n_columns + 1) * len(X), rows, X.T.ravel())


def _transpose_sparse(design: DesignMatrix, n_jobs: int | None) -> SparseRows:
    """The transpose of the sparse part, in float64. SciPy's takes twice as long."""
    matrix = design.create_kernel_view()
    assert design.sparse is not None
    count = len(design.sparse.columns)

    def count_range(start: int, stop: int) -> list:
        return [(start, stop, core.count_columns(start, stop, matrix).astype(np.int64))]

    ranges = sum_ranges(count_range, design.n_rows, count, n_jobs, overhead=design.n_columns)
    counts = np.array([part[2] for part in ranges])
    starts = np.append(0, counts.sum(axis=0).cumsum())
    cursors = starts[:-1] + counts.cumsum(axis=0) - counts
    rows, values = np.empty(count, np.int32), np.empty(count)

    def transpose_range(i: int) -> None:
        core.transpose(*ranges[i][:2], matrix, cursors[i], rows, values)

    map_items(transpose_range, len(ranges), 5 * count, n_jobs)
    return SparseRows(starts, rows, values)


def _compress_sparse_columns(design: DesignMatrix, n_jobs: int | None) -> DesignMatrix:
    """Store the columns that are mostly zero, such as dummies, as indices."""
    X = design.dense
    assert X is not None
    if np.count_nonzero(X[0]) > design.n_columns / 2:
        return design
    probe_rows = min(PROBE_ROWS, design.n_rows, max(PROBE_CELLS // design.n_columns, 16))
    density = (design.take_strided_rows(probe_rows).to_centered_array() != 0).mean(axis=0)
    is_sparse = density < MAX_SPARSE_DENSITY
    positions, entries = np.flatnonzero(~is_sparse), density[is_sparse].sum()
    packed_bytes = design.n_rows * (X.itemsize * len(positions) + 12 * entries + 8)
    if packed_bytes > min(X.nbytes / 3, max(COPY_BYTES, COPY_FRACTION * X.nbytes)):
        return design
    matrix, starts = design.create_kernel_view(), np.zeros(design.n_rows + 1, np.int64)
    dense = np.empty((design.n_rows, len(positions)), X.dtype, order="F")
    strip = max(STRIP_CELLS // design.n_columns, 8 if X.flags.c_contiguous else 512)

    def compress_range(start: int, stop: int) -> list:
        capacity, parts = int(strip * (4 * entries + 8)), []
        columns, values = np.empty(capacity, np.int32), np.empty(capacity)
        for first in range(start, stop, strip):
            last = min(first + strip, stop)
            count = core.compress(first, last, matrix, is_sparse, starts[1:], columns, values)
            if count < 0:
                return [None]  # the probed rows were not representative
            dense[first:last] = X[first:last, positions]
            units = (values[:count] == 1).all()
            parts.append((columns[:count].copy(), None if units else values[:count].copy()))
        return parts

    parts = sum_ranges(compress_range, design.n_rows, matrix.get_pass_cost(1), n_jobs)
    if any(part is None for part in parts):
        return design
    values = None
    if any(v is not None for _, v in parts):
        values = np.concatenate([np.ones(len(c)) if v is None else v for c, v in parts])
    sparse = SparseRows(starts.cumsum(out=starts), np.concatenate([c for c, _ in parts]), values)
    return DesignMatrix(len(X), X.shape[1], dense if len(positions) else None, positions, sparse)


def sum_duplicates(design: DesignMatrix, n_jobs: int | None) -> DesignMatrix:
    """Sums of squares need each cell once. The order within a row does not matter."""
    if design.sparse is None or design.sparse.values is None:
        return design
    matrix = design.create_kernel_view()
    if not sum_ranges(
        core.count_duplicates, design.n_rows, matrix.get_pass_cost(1) / 3, n_jobs, matrix
    ):
        return design
    merged = design.sparse.to_scipy(design.n_columns).copy()
    merged.sum_duplicates()
    return replace(design, sparse=SparseRows.from_scipy(merged))


def _densify_high_mean_columns(design: DesignMatrix) -> DesignMatrix:
    """Store as dense the columns whose mean is far above their spread: only those are centerd."""
    assert design.sparse is not None
    probe = design.take_strided_rows(9).sparse
    assert probe is not None and probe.values is not None
    order = probe.columns.argsort(kind="stable")
    columns, first, count = np.unique(probe.columns[order], return_index=True, return_counts=True)
    is_full = count == 9
    entries = first[is_full, None] + np.arange(9)
    values = probe.values.take(order.take(entries)).astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        spread = np.ptp(values, axis=1)
        has_high_mean = (abs(values[:, 0]) > 30 * spread) & (
            (spread > 0) | (abs(values[:, 0]) > 30)
        )
    return move_to_dense_block(design, columns[is_full][has_high_mean].astype(np.int64))


def move_to_dense_block(design: DesignMatrix, positions: np.ndarray) -> DesignMatrix:
    """Store these sparse columns as dense ones."""
    if not len(positions):
        return design
    assert design.sparse is not None
    check_memory_limit(8 * design.n_rows * len(positions), "A dense copy of sparse columns")
    remainder = design.sparse.to_scipy(design.n_columns).copy()
    dense = remainder[:, positions].toarray()
    remainder.data[np.isin(remainder.indices, positions)] = 0
    remainder.eliminate_zeros()
    if design.dense is not None:
        dense = np.hstack([design.dense, dense])
        positions = np.append(design.dense_columns, positions)
    return replace(
        design, dense=dense, positions=positions, sparse=SparseRows.from_scipy(remainder)
    )


def _drop_unit_values(design: DesignMatrix, n_jobs: int | None) -> DesignMatrix:
    assert design.sparse is not None and design.sparse.values is not None
    values = design.sparse.values

    def count_non_units(start: int, stop: int) -> int:
        return int(np.count_nonzero(values[start:stop] != 1))

    if not (
        count_non_units(0, 1000) or sum_ranges(count_non_units, len(values), len(values), n_jobs)
    ):
        return replace(design, sparse=design.sparse._replace(values=None))
    return design
