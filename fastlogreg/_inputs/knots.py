"""Chooses a column's knots from its distribution, without the labels."""

from typing import NamedTuple

import numpy as np

MIN_AUTO_SEGMENTS, MAX_AUTO_SEGMENTS = 12, 32
SEGMENTS_PER_CUBE_ROOT = 1.25  # of the number of rows
# A column with this many rows for each distinct value, such as a price list, gets a knot at each.
MIN_ROWS_PER_VALUE, MAX_DISCRETE_VALUES = 80, 256


class ColumnSummary(NamedTuple):
    knots: np.ndarray  # empty if no row of positive weight has a finite value
    mean: float
    has_missing: bool


def summarize_column(
    values: np.ndarray, weights: np.ndarray | None, limit: int | None
) -> ColumnSummary:
    """Choose knots for at most `limit` segments; None is "auto". `weights` count as rows."""
    if weights is None:
        values = np.sort(values)
    else:
        rows = np.flatnonzero(weights)
        rows = rows[values[rows].argsort()]
        values, weights = values[rows], weights[rows]
    finite = slice(values.searchsorted(-np.inf, "right"), values.searchsorted(np.inf))
    has_missing, values = bool(np.isnan(values[-1])), values[finite].astype(np.float64, copy=False)
    if not len(values):
        return ColumnSummary(values, np.nan, has_missing)
    is_edge = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_edge[1:-1])
    cumulative = edges = np.flatnonzero(is_edge)
    if weights is None:
        mean = values.mean()
    else:
        cumulative = np.append(0, weights[finite].cumsum())[edges]
        mean = np.einsum("i,i", values, weights[finite] / cumulative[-1])
    knots = values[edges[_select_distinct_values(cumulative, limit)]] + 0.0  # no negative zero
    return ColumnSummary(knots, float(mean), has_missing)


def _select_distinct_values(cumulative: np.ndarray, limit: int | None) -> np.ndarray:
    """The indices of the knots, where cumulative[i] rows are below distinct value i.

    They are equally spaced in the mean of two ranks: among the rows and among the distinct values.
    The first gives segments similar numbers of rows. The second keeps a spike of ties from taking
    every knot. Neither depends on units or outliers.
    """
    value_count, row_count = len(cumulative) - 1, float(cumulative[-1])
    if limit is None:
        limit = round(SEGMENTS_PER_CUBE_ROOT * row_count ** (1 / 3))
        limit = min(max(limit, MIN_AUTO_SEGMENTS), MAX_AUTO_SEGMENTS)
        if value_count <= min(row_count / MIN_ROWS_PER_VALUE, MAX_DISCRETE_VALUES):
            limit = value_count
    if value_count <= limit + 1:
        return np.arange(value_count)
    ranks = np.arange(value_count, dtype=np.float64)  # in units of half a row
    ranks *= 2 * row_count / (value_count - 1)
    ranks += cumulative[:-1]
    ranks += cumulative[1:]
    # The margin decides ties alike for any scale of the weights.
    targets = np.linspace(ranks[0], ranks[-1], limit + 1) - 1e-12 * row_count
    return np.unique(ranks.searchsorted(targets))
