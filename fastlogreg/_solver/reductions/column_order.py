"""Drops empty sparse columns, and sorts the others by frequency.

Hashed features leave most columns empty. Words in any other order spread the few common ones over
more cache lines than the L1 cache has.
"""

import numpy as np

from ..._data.abstract_dataset import AbstractDataset
from ..._data.dataset import Dataset
from ..._data.repack import count_column_entries, renumber_columns
from ..._kernels import core
from ..._objective.penalties import RidgePenalty
from .. import cost_model
from ..types import Report

MIN_COLUMNS = 2000
CACHED_LINES = 512  # of eight coefficients each
MAX_COPIED_ENTRIES = 8e6  # for the sake of the cache alone
MAX_FILLED_FRACTION = 0.75  # of the columns; beyond it, dropping the rest saves too little


class ColumnOrderReduction:
    def __init__(self, data: Dataset, columns: np.ndarray) -> None:
        self.columns, self.data = columns, renumber_columns(data, columns)
        self.shape, self.rows = (data.n_columns + 1, data.n_outputs), np.append(columns, -1)

    def reduce(
        self, penalty: RidgePenalty, theta: np.ndarray | None
    ) -> tuple[RidgePenalty, np.ndarray | None]:
        reduced = None if theta is None else theta.reshape(self.shape)[self.rows].ravel()
        return penalty.take_columns(self.columns), reduced

    def expand_solution(self, theta: np.ndarray) -> np.ndarray:
        expanded = np.zeros(self.shape)
        expanded[self.rows] = theta.reshape(len(self.rows), -1)
        return expanded.ravel()

    def wrap_report(self, report: Report) -> Report:
        return lambda theta, value: report(self.expand_solution(theta), value)


def reorder_columns(data: AbstractDataset, penalty: RidgePenalty) -> ColumnOrderReduction | None:
    """Return the reduction if it repays its cost, and zero is optimal for an empty column."""
    if data.n_columns < MIN_COLUMNS or not isinstance(data, Dataset) or len(data.dense_columns):
        return None
    if data.has_curves:  # a curve's segments must stay in order
        return None
    is_wide = 2 * core.PARAMETER_COST * data.n_parameters > data.pass_cost
    misses_cache = (
        penalty.is_smooth
        and data.n_outputs == 1
        and data.n_columns > 16 * CACHED_LINES
        and data.n_rows * data.entries_per_row <= MAX_COPIED_ENTRIES
        and not cost_model.prefers_dual_ascent(data)
    )
    if not ((is_wide or misses_cache) and penalty.is_feasible(0.0)):
        return None
    counts = count_column_entries(data)
    columns = sort_columns_by_frequency(counts)
    if is_wide:
        is_worthwhile = 0 < len(columns) <= MAX_FILLED_FRACTION * data.n_columns
    else:
        is_worthwhile = _improves_cache_use(counts, columns)
    return ColumnOrderReduction(data, columns) if is_worthwhile else None


def sort_columns_by_frequency(counts: np.ndarray) -> np.ndarray:
    """The columns that have an entry, by decreasing power of two of their count."""
    columns = np.flatnonzero(counts)
    _, exponents = np.frexp(counts[columns])
    return columns.take((-exponents.astype(np.int8)).argsort(kind="stable"))


def _improves_cache_use(counts: np.ndarray, order: np.ndarray) -> bool:
    """Whether this order brings a tenth more of the entries into the L1 cache."""
    lines = np.add.reduceat(counts, np.arange(0, len(counts), 8))
    before = np.partition(lines, -CACHED_LINES)[-CACHED_LINES:].sum()
    after = counts.take(order[: 8 * CACHED_LINES]).sum()
    return bool(after - before > lines.sum() / 10)
