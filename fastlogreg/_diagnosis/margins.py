"""Rank and separation of the ordinal and conditional models.

The Hessians that a fit computes anyway usually prove both full rank and overlap. Otherwise the
model's constraints become the rows of a binary data set, which `UnpenalizedColumns` diagnoses.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._data.conditional_dataset import ConditionalDataset, list_ranges
from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix, SparseRows
from .._data.likelihood_dataset import LikelihoodDataset
from .._data.ordinal_dataset import OrdinalDataset
from .._data.products import compute_column_moments
from .._kernels import core
from .._objective.penalties import RidgePenalty, build_penalty
from .._solver.minimize import FULL_PRECISION, NotFiniteError, Result, Solver, SolverSettings
from .collinearity import has_full_rank
from .free import UnpenalizedColumns
from .overlap import proves_overlap
from .pairs import OVERLAP_PROBABILITY
from .screening import count_signs
from .separation import Separation

ROUNDING_SPREAD = 1e-14  # of a column's magnitude: less variation within groups is rounding error
MAX_CENTER_RATIO = 100  # to a column's spread: a smaller mean costs the search few digits
MIN_PAIR_BUDGET = 200_000


class Rank(NamedTuple):
    columns: np.ndarray  # those that are not redundant
    redundant: dict[int, np.ndarray]  # as from `find_redundant_columns`
    null_space: np.ndarray  # [estimate, redundant column]


def minimize_likelihood(
    data: LikelihoodDataset, max_iter: int = 1000, start: np.ndarray | None = None
) -> Result:
    ridge = np.zeros(data.n_parameters)
    ridge[data.n_estimates :] = 1
    return Solver(data, SolverSettings(FULL_PRECISION, max_iter)).minimize(
        RidgePenalty(1, ridge), start
    )


def compute_null_hessian(data: LikelihoodDataset) -> np.ndarray:
    """Without offsets, so that every row has curvature."""
    data = data.replace(offset=None) if data.has_offset else data
    return data.compute_hessian(data.compute_null_theta())[: data.n_estimates, : data.n_estimates]


def find_rank(data: LikelihoodDataset, null_hessian: np.ndarray) -> Rank:
    rows, size = data.rows, data.n_estimates
    gram, floors = null_hessian, np.zeros(size)
    if isinstance(data, ConditionalDataset):
        squares = compute_column_moments(rows)[:, 1]  # of the rows of dropped groups too
        floors = ROUNDING_SPREAD**2 * (squares + rows.total_weight * rows.center**2)
        gram = null_hessian.copy()
        gram.ravel()[:: size + 1] -= floors
    if not math.isfinite(gram.trace()):
        raise NotFiniteError
    if not data.n_columns or has_full_rank(gram):
        return Rank(np.arange(data.n_columns), {}, np.empty((size, 0)))
    if isinstance(data, ConditionalDataset):
        rows = _subtract_first_rows(data, floors)
    free = UnpenalizedColumns(rows, build_penalty(rows, 0.0))
    null_space = np.zeros((size, len(free.redundant)))
    if free.null_space is not None:
        null_space[: data.n_columns] = free.null_space[int(rows.intercept) :]
        null_space[data.n_columns :] = -free.null_space[0]  # the cutpoints cancel a constant
    return Rank(free.columns, free.redundant, null_space)


def compute_scales(data: LikelihoodDataset) -> np.ndarray:
    """Return each column's root mean square around its center, and 1 for each cutpoint."""
    squares = compute_column_moments(data.rows)[:, 1] / data.rows.total_weight
    scales = np.ones(data.n_estimates)
    scales[: data.n_columns] = np.sqrt(np.where(squares > 1e-290, squares, 1.0))
    return scales


def _subtract_first_rows(data: ConditionalDataset, floors: np.ndarray) -> Dataset:
    """Return the differences within groups, with zeros in a column that is under its floor."""
    layout = data.layout
    first_rows = layout.rows.take(layout.starts[:-1]).repeat(layout.sizes)
    design = _subtract_rows(data.rows.design, layout.rows, first_rows)
    if design.dense is not None:
        squares = data.group_weights.repeat(layout.sizes) @ design.dense**2
        design.dense[:, squares <= 8 * floors[design.dense_columns]] = 0
    return Dataset(design, data.rows.y[layout.rows], 2, intercept=False)


def _subtract_rows(design: DesignMatrix, left: np.ndarray, right: np.ndarray) -> DesignMatrix:
    result, other = design.take_rows(left), design.take_rows(right)
    if result.dense is not None and other.dense is not None:
        result.dense = np.subtract(result.dense, other.dense, dtype=np.float64)
    if result.sparse is not None and other.sparse is not None:
        first, second = (s.to_scipy(design.n_columns) for s in (result.sparse, other.sparse))
        result.sparse = SparseRows.from_scipy(first.astype(np.float64) - second)
    return result


def find_likelihood_separation(
    data: LikelihoodDataset, theta: np.ndarray, hessian: np.ndarray, null_hessian: np.ndarray
) -> tuple[UnpenalizedColumns, Separation] | None:
    """`data` has full rank. The separation is over the first result's `columns`."""
    gradient = data.evaluate(theta).gradient[: data.n_estimates]
    gram = data.compute_margin_scale() * null_hessian
    if not data.n_columns or proves_overlap(data, hessian, gradient, gram):
        return None
    if isinstance(data, OrdinalDataset):
        return _find_ordinal_separation(data, theta)
    assert isinstance(data, ConditionalDataset)
    return _find_conditional_separation(data, theta)


def _diagnose_margins(
    margins: Dataset, start: np.ndarray
) -> tuple[UnpenalizedColumns, Separation] | None:
    free = UnpenalizedColumns(margins, build_penalty(margins, 0.0))
    separation = free.find_separation(start, hessian=margins.compute_hessian(start))[1]
    return None if separation is None else (free, separation)


def _find_ordinal_separation(
    data: OrdinalDataset, theta: np.ndarray
) -> tuple[UnpenalizedColumns, Separation] | None:
    """Each row must lie above the cutpoint below its class, and below the one above."""
    rows, ranks, count = data.rows, data.ranks.astype(np.int64), data.n_columns
    is_active = True if rows.weight is None else rows.weight > 0
    lower = np.flatnonzero(is_active & (ranks > 0))
    upper = np.flatnonzero(is_active & (ranks < len(data.class_weights) - 1))
    design = rows.design.take_rows(np.concatenate([lower, upper]))
    shape = design.n_rows, data.n_estimates
    columns = count + np.concatenate([ranks[lower] - 1, ranks[upper]])
    entries = sp.csr_array((np.full(shape[0], -1.0), columns, np.arange(shape[0] + 1)), shape)
    if design.sparse is not None:
        entries += design.sparse.to_scipy(shape[1])
    positions = None if design.dense is None else design.dense_columns
    design = DesignMatrix(*shape, design.dense, positions, SparseRows.from_scipy(entries))
    # The cutpoints' signs are those at the origin only if no separating column is centered.
    is_centered = abs(rows.center) > MAX_CENTER_RATIO * compute_scales(data)[:count]
    center, shift = np.zeros(shape[1]), rows.center * ~is_centered
    center[:count] = rows.center - shift
    start = np.append(theta, 0.0)
    start[count:-1] += shift @ theta[:count]
    labels = (np.arange(shape[0]) < len(lower)).astype(np.uint8)
    result = _diagnose_margins(Dataset(design, labels, 2, None, None, False, center), start)
    if result is not None:
        (free, separation), is_slope = result, result[0].columns < count
        slopes = free.columns[is_slope]
        separation.span[~is_slope] -= shift[slopes] @ separation.span[is_slope]
        if (is_centered[slopes] & (separation.signs[is_slope] != 0)).any():
            separation.signs[~is_slope] = np.nan
    return result


def _find_conditional_separation(
    data: ConditionalDataset, theta: np.ndarray
) -> tuple[UnpenalizedColumns, Separation] | None:
    """In each group, no event may lie below a non-event.

    A row whose outcome the converged fit leaves in doubt lies on its group's threshold, in every
    separating direction. So the differences from one such row are all of that group's constraints.
    """
    layout, rows = data.layout, data.rows
    is_used = np.zeros(rows.n_rows)
    is_used[layout.rows] = 1
    data = ConditionalDataset(rows.replace(weight=is_used, offset=None), layout)
    theta = minimize_likelihood(data, start=theta).theta
    wrong = data.compute_wrong_probabilities(theta)[layout.rows]
    is_tied, starts = wrong > OVERLAP_PROBABILITY, layout.starts[:-1]
    has_tie = np.logical_or.reduceat(is_tied, starts)
    tied = np.flatnonzero(has_tie.repeat(layout.sizes))
    anchors = _find_segment_maxima(wrong, starts, layout.sizes).repeat(layout.sizes)[tied]
    scores = rows.predict(theta, core.SCORES)[layout.rows, 0]
    events, non_events = _list_pairs(data, np.flatnonzero(~has_tie), scores)
    left, right = layout.rows[np.append(tied, events)], layout.rows[np.append(anchors, non_events)]
    tied_labels = rows.y.take(layout.rows.take(tied))
    tied_shares = np.where(is_tied.take(tied), 0.5, tied_labels)
    shares = np.append(tied_shares, np.ones(len(events)))
    # A row minus itself changes nothing, and ensures that there are two classes.
    design = _subtract_rows(rows.design, np.append(left, left[0]), np.append(right, left[0]))
    result = _diagnose_margins(Dataset(design, np.append(shares, 0.5), 2, intercept=False), theta)
    return result and (result[0], result[1]._replace(sign_counts=count_signs(data.rows)))


def _find_segment_maxima(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the index of the first maximum in each of the consecutive segments."""
    indices = np.flatnonzero(values == np.maximum.reduceat(values, starts).repeat(sizes))
    return indices[indices.searchsorted(starts)]


def _list_pairs(
    data: ConditionalDataset, groups: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return indices in `layout.rows` of events, and of a non-event in the same one of `groups`.

    If all pairs are too many, each row is paired with the nearest of the other outcome.
    """
    layout = data.layout
    all_counts = np.column_stack([layout.event_counts, layout.sizes - layout.event_counts])
    starts, (event_counts, other_counts) = layout.starts[groups], all_counts[groups].T
    events, boundaries = list_ranges(starts, event_counts), starts + event_counts
    if event_counts @ other_counts <= max(MIN_PAIR_BUDGET, 2 * data.n_rows):
        lengths = other_counts.repeat(event_counts)
        return events.repeat(lengths), list_ranges(boundaries.repeat(event_counts), lengths)
    sizes, signed = all_counts.ravel(), np.where(data.rows.y[layout.rows], -scores, scores)
    extremes = _find_segment_maxima(signed, sizes.cumsum() - sizes, sizes).reshape(-1, 2)[groups]
    return (
        np.append(events, extremes[:, 0].repeat(other_counts)),
        np.append(extremes[:, 1].repeat(event_counts), list_ranges(boundaries, other_counts)),
    )
