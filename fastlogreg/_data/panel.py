"""Rows with fixed effects in several dimensions, arranged for the elimination of the largest."""

from collections.abc import Callable
from itertools import accumulate, combinations
from typing import Any, NamedTuple

import numpy as np

from .._kernels import core
from .dataset import Dataset
from .design_matrix import DesignMatrix, SparseRows
from .products import compute_gram
from .ranks import rank_values
from .threads import sum_ranges

NON_EVENT, EVENT = 1, 2  # the bits of a row's outcome flags; a row of trials may have both


def compute_outcome_flags(data: Dataset) -> np.ndarray:
    """A row of zero weight has no flag."""
    flags = (data.y < 1).view(np.uint8) + EVENT * (data.y > 0).view(np.uint8)
    return flags if data.weight is None else flags * (data.weight > 0)


def compute_outcome_signs(flags: np.ndarray) -> np.ndarray:
    """1 for only events, -1 for only non-events, and otherwise 0."""
    return (flags == EVENT).view(np.int8) - (flags == NON_EVENT).view(np.int8)


def collect_level_flags(codes: np.ndarray, flags: np.ndarray, level_count: int) -> np.ndarray:
    return np.frombuffer(core.collect_group_flags(codes, flags, level_count), np.uint8)


class GramBlocks(NamedTuple):
    """X' W X of a panel's columns. "Levels" are those of the secondary dimensions."""

    totals: np.ndarray  # the diagonal of the primary indicators' block
    sums: DesignMatrix  # [primary level, reduced column]
    slopes: np.ndarray  # [slope, slope]
    coupling: np.ndarray  # [level, slope]
    level_totals: np.ndarray  # the diagonal of the levels' block
    pair_totals: np.ndarray  # its other entries, at `Panel.level_pairs`


class Panel:
    """The rows that have outcome `flags`, sorted by the primary dimension: that with most levels.

    `data` has the slopes' columns, then indicators of the secondary dimensions, and then those of
    the primary one. The first two kinds are the reduced columns. Within each primary level, a dense
    column has a constant subtracted, so that its variation between levels costs no digits.
    """

    def __init__(self, source: Dataset, codes: list[np.ndarray], flags: np.ndarray) -> None:
        """`codes` has each dimension's int32 level for each row of `source`."""
        is_used = [collect_level_flags(c, flags, c.max() + 1) > 0 for c in codes]
        self.levels = [mask.nonzero()[0] for mask in is_used]  # the source's codes
        sizes = [len(levels) for levels in self.levels]
        self.primary = primary = sizes.index(max(sizes))
        self.secondary = [d for d in range(len(codes)) if d != primary]
        order, self.slope_count = [*self.secondary, primary], source.n_columns
        edges = [*accumulate([sizes[d] for d in order], initial=source.n_columns)]
        self.spans = [slice(*edges[order.index(d) :][:2]) for d in range(len(codes))]
        self.reduced_size = edges[-2]
        tables = [mask.cumsum(dtype=np.int32) - 1 for mask in is_used]
        rows = flags.nonzero()[0]
        self.row_starts, ranks = np.zeros(sizes[primary] + 1, np.int64), np.empty_like(rows)
        core.sort_rows_by_group(tables[primary].take(codes[primary][rows]), self.row_starts, ranks)
        self.rows = rows = rows[ranks]  # in the source
        del ranks
        self.flags = flags[rows]
        self.codes = [table.take(values[rows]) for table, values in zip(tables, codes, strict=True)]
        weight, offset = (a if a is None else a[rows] for a in (source.weight, source.offset))
        extras = {name: values[rows] for name, values in source.extras.items()}
        design, self.shifts = self._copy_slope_columns(source)
        self.slopes = Dataset(
            design, source.y[rows], 2, weight, offset, False, None, source.n_jobs, extras
        )
        columns = np.empty((len(rows), len(codes)), np.int32)
        for index, d in enumerate(order):
            np.add(self.codes[d], edges[index], out=columns[:, index])
        design = _append_indicators(design, columns, edges[-1])
        self.data = self.slopes.replace(design=design, center=None)
        self._groups = core.GroupedRows(self.slopes.matrix, self.row_starts, columns, edges[-2])
        self.entry_starts = np.zeros(sizes[primary] + 1, np.int64)  # of GramBlocks.sums
        self._sum_groups(self._groups.count_columns, self.entry_starts[1:])
        self.entry_starts.cumsum(out=self.entry_starts)
        self._pair_codes, self.level_pairs = self._find_level_pairs(columns[:, :-1])

    def _sum_groups(self, kernel: Callable, *arguments: Any) -> Any:
        cost, n_jobs = 2 * self.slopes.pass_cost + 4 * len(self.rows), self.slopes.n_jobs
        return sum_ranges(kernel, len(self.row_starts) - 1, cost, n_jobs, *arguments)

    def _copy_slope_columns(self, source: Dataset) -> tuple[DesignMatrix, np.ndarray]:
        """Return the shifted columns, and their shifts as [primary level, dense column]."""
        rows, width, level_count = self.rows, source.design.n_dense, len(self.row_starts) - 1
        design, shifts = DesignMatrix(len(rows), source.n_columns), np.empty((level_count, width))
        design.sparse = source.design.sparse and source.design.sparse.take(rows)
        if width:
            design.dense, design.positions = np.empty((len(rows), width)), source.design.positions
            arguments = source.matrix, self.row_starts, rows, shifts, design.dense
            cost = 2 * design.dense.size
            sum_ranges(core.copy_shifted_groups, level_count, cost, source.n_jobs, *arguments)
        return design, shifts

    def _find_level_pairs(self, columns: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each row's pair for each two secondary dimensions, and the pairs' two levels."""
        codes, pairs = [], [np.empty((2, 0), np.int64)]
        for first, second in combinations(columns.T, 2):
            width = int(second.max() - (low := second.min())) + 1
            keys, pair_codes = rank_values(first * np.int64(width) + (second - low))
            codes.append(pair_codes)
            pairs.append(np.stack([keys // width, keys % width + low]))
        return codes, np.hstack(pairs) - self.slope_count

    def compute_gram_blocks(self, weight: np.ndarray) -> GramBlocks:
        design, starts, count = self.data.design, self.entry_starts, self.slope_count
        totals = np.empty(len(starts) - 1)
        dense = np.empty((len(totals), design.n_dense)) if design.n_dense else None
        sparse = SparseRows(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]))
        lines = self._sum_groups(self._groups.sum_rows, weight, totals, dense, *sparse)
        coupling = lines[:, -1 - count : -1]
        if self.slopes.design.sparse is not None:
            coupling[:, design.dense_columns] = lines[:, : design.n_dense]
        return GramBlocks(
            totals,
            DesignMatrix(len(totals), self.reduced_size, dense, design.positions, sparse),
            compute_gram(self.slopes, weight)[:-1, :-1],
            coupling,
            lines[:, -1],
            np.concatenate([[], *(np.bincount(codes, weight) for codes in self._pair_codes)]),
        )

    def compute_scores(self, theta: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
        data = self.data
        return data.design.predict(theta[:-1], theta[-1:], offset, core.SCORES, data.n_jobs)[0][
            :, 0
        ]

    def compute_margins(self, theta: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
        """Each row's score in favour of its outcome; zero if it has both outcomes."""
        return compute_outcome_signs(self.flags) * self.compute_scores(theta, offset)

    def split_effects(self, theta: np.ndarray) -> list[np.ndarray]:
        """Return each dimension's effects, for the columns without their `shifts`."""
        effects = [theta[span].copy() for span in self.spans]
        effects[self.primary] -= self.shifts @ theta[self.slopes.dense_columns]
        return effects


def _append_indicators(slopes: DesignMatrix, columns: np.ndarray, total: int) -> DesignMatrix:
    """`columns` is [row, dimension], and the result has `total` columns."""
    sparse = SparseRows(np.arange(0, columns.size + 1, columns.shape[1]), columns.ravel(), None)
    if slopes.sparse is not None:
        sparse = SparseRows.from_scipy(sparse.to_scipy(total) + slopes.sparse.to_scipy(total))
        sparse = sparse._replace(values=None) if slopes.sparse.values is None else sparse
    positions = None if slopes.dense is None else slopes.dense_columns
    return DesignMatrix(slopes.n_rows, total, slopes.dense, positions, sparse)
