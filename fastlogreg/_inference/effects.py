"""Average marginal effects on the probabilities, and their gradients in the coefficients.

The derivatives of the probabilities in the scores form a symmetric matrix whose rows sum to zero.
So only its entries -p_k p_m for the class pairs k < m are summed over the rows.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.polynomial import chebyshev
from scipy.special import softmax

from .._data.dataset import Dataset
from .._data.row_blocks import sum_row_blocks
from .distribution import SamplingDistribution
from .intervals import compute_class_scores
from .row_products import multiply_rowwise

MAX_INTERPOLATED_RADIUS = 8.0  # in log odds: beyond it small probabilities lose relative accuracy


class Factor(NamedTuple):
    """A category column or a 0/1 column: at most one of its terms is 1 in any row."""

    terms: np.ndarray  # indices among one class's terms, which begin with any intercept
    has_baseline: bool  # if not, the first term's level is the baseline


def find_binary_columns(data: Dataset) -> np.ndarray:
    """Return which columns hold only 0 and 1 in the rows of positive weight."""
    design, is_binary = data.design, np.ones(data.n_columns, bool)
    is_counted = None if data.weight is None or data.weight.all() else data.weight > 0
    if design.sparse is not None and (values := design.sparse.values) is not None:
        is_other = (values != 0) & (values != 1)
        if is_counted is not None:
            is_other &= is_counted.repeat(np.diff(design.sparse.starts))
        is_binary[design.sparse.columns[is_other]] = False
    if design.dense is not None:
        # Blocks grow geometrically, since a continuous column is rejected by its first rows.
        dense_count, dense_columns = design.dense.shape[1], data.dense_columns
        candidates, start, step = np.arange(dense_count), 0, 64
        while len(candidates) and start < design.n_rows:
            block = design.dense[start : start + step]
            block = block if len(candidates) == dense_count else block[:, candidates]
            block = block if is_counted is None else block[is_counted[start : start + step]]
            candidates = candidates[(block == (block != 0)).all(axis=0)]
            start, step = start + step, min(16 * step, 2**20 // (len(candidates) + 1) + 1)
        is_binary[dense_columns] = False
        is_binary[dense_columns[candidates]] = True
    return is_binary


def compute_marginal_effects(
    data: Dataset,
    theta: np.ndarray,
    coef: np.ndarray,
    factors: list[Factor],
    distribution: SamplingDistribution,
    lacks_error: np.ndarray,
    is_used: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the effects and their errors as [class, column]; of two classes, only the second.

    `coef` is [term, class], with zeros for the baseline class. `lacks_error` marks the terms that
    have a coefficient with no standard error. Slopes are computed only in the columns `is_used`.
    """
    size, class_count = coef.shape
    first_class, first_term = int(class_count == 2), int(data.intercept)
    if not data.n_columns:
        return np.empty((class_count - first_class, 0)), np.empty((class_count - first_class, 0))
    effects = np.zeros((size, class_count))
    pair_gradients = np.zeros((size, math.comb(class_count, 2), size))
    is_numeric = np.append(np.zeros(first_term, bool), is_used)
    is_unbounded = (distribution.limits.reshape(-1, size) != 0).any(axis=0)
    lacks_error = lacks_error.copy()
    for terms, has_baseline in factors:
        is_numeric[terms] = False
        if not has_baseline:
            is_unbounded[terms] |= is_unbounded[terms[0]]
            lacks_error[terms] |= lacks_error[terms[0]]
    if is_numeric.any():
        terms = np.flatnonzero(is_numeric)
        effects[terms], pair_gradients[terms] = _sum_slopes(data, theta, coef, terms)
    if factors:
        _sum_level_changes(data, theta, coef, factors, is_unbounded, effects, pair_gradients)
    pair_sums = (
        pair_gradients[first_term:].transpose(1, 0, 2).reshape(-1, (size - first_term) * size)
    )
    gradients = (_build_pair_expansion(class_count) @ pair_sums / data.total_weight).reshape(
        class_count - first_class, class_count - 1, size - first_term, size
    )
    gradients = gradients.transpose(0, 2, 1, 3).reshape(-1, (class_count - 1) * size)
    effects = effects[first_term:, first_class:].T / data.total_weight
    errors = distribution.compute_standard_errors(gradients).reshape(effects.shape)
    is_undefined = is_unbounded[first_term:] | (
        distribution.find_inestimable(gradients).reshape(effects.shape).any(axis=0)
    )
    effects[:, is_undefined] = errors[:, is_undefined | lacks_error[first_term:]] = np.nan
    return effects, errors


def _build_pair_expansion(class_count: int) -> sp.csr_array:
    """Return the map from sums of p_k p_m, by pair, to sums of dp_k / dz_m, by (k, m > 0)."""
    k, m = np.triu_indices(class_count, 1)
    rows = np.concatenate([k, m, k, m]) * class_count + np.concatenate([k, m, m, k])
    values, pairs = np.repeat([1.0, 1, -1, -1], len(k)), np.tile(np.arange(len(k)), 4)
    entries = np.arange(class_count**2).reshape(class_count, -1)[int(class_count == 2) :, 1:]
    return sp.csr_array((values, (rows, pairs)), (class_count**2, len(k)))[entries.ravel()]


def _multiply_pairs(probabilities: np.ndarray) -> np.ndarray:
    """Return p_k p_m for k < m, along the first axis."""
    return np.concatenate([p * probabilities[k + 1 :] for k, p in enumerate(probabilities[:-1])])


def _sum_slopes(
    data: Dataset, theta: np.ndarray, coef: np.ndarray, terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return sums of dp_k / dx_j = p_k (b_jk - p . b_j), and their gradients by pair.

    The derivative of that in the score z_m, for m != k, is -p_k p_m (b_jk + b_jm - 2 p . b_j).
    """
    slopes, (size, class_count) = coef[terms], coef.shape
    k, m = np.triu_indices(class_count, 1)
    # p . b_j = p @ left @ right[j], with the smaller inner dimension.
    left, right = slopes.T, np.eye(len(terms))
    if len(terms) >= class_count:
        left, right = np.eye(class_count)[:, 1:], slopes[:, 1:]

    def sum_block(block: Dataset, start: int) -> np.ndarray:
        probabilities = softmax(compute_class_scores(block, theta), axis=1)
        weight = block.get_row_weights()
        pairs = _multiply_pairs(np.ascontiguousarray(probabilities.T)).T
        features = np.column_stack([weight, probabilities @ left * weight[:, None]])
        moments = multiply_rowwise(features, block.build_model_matrix()).T @ pairs
        return np.vstack([weight @ pairs, moments])

    sums = sum_row_blocks(data, sum_block, width=class_count + size * (data.design.sparse is None))
    totals, moments = sums[0], sums[1:].reshape(-1, size, len(k))
    gradients = (slopes[:, k] + slopes[:, m])[:, None] * moments[0]
    gradients -= 2 * np.tensordot(right, moments[1:], 1)
    gradients[np.arange(len(terms)), terms] += totals
    products = np.zeros((class_count, class_count))
    products[k, m] = products[m, k] = totals
    return slopes * products.sum(axis=0) - slopes @ products, gradients.transpose(0, 2, 1)


def _sum_level_changes(
    data: Dataset,
    theta: np.ndarray,
    coef: np.ndarray,
    factors: list[Factor],
    is_unbounded: np.ndarray,
    effects: np.ndarray,
    pair_gradients: np.ndarray,
) -> None:
    """Fill in the sums of each level's change from its baseline, and their gradients by pair."""
    size, class_count = coef.shape
    center = np.append([0.0] * data.intercept, data.center)
    # A scenario removes one factor's contribution from every row's scores, and adds a shift.
    shifts, interpolations = [], []
    for terms, _ in factors:
        levels = np.vstack([np.zeros(class_count), coef[terms] * ~is_unbounded[terms, None]])
        nodes, interpolation = _choose_nodes(levels)
        shifts.append(nodes - center[terms] @ coef[terms])
        interpolations.append(interpolation)
    counts = [len(nodes) for nodes in shifts]
    all_shifts = np.vstack(shifts).T
    all_terms = np.concatenate([terms for terms, _ in factors])
    owners = np.arange(len(factors)).repeat([len(terms) for terms, _ in factors])
    selectors = [
        sp.csr_array((values[all_terms], (all_terms, owners)), (size, len(factors)))
        for values in coef.T[1:]
    ]

    def sum_block(block: Dataset, start: int) -> np.ndarray:
        matrix = block.build_model_matrix()
        weight = block.get_row_weights()
        scores = compute_class_scores(block, theta).T[:, :, None].repeat(len(factors), axis=2)
        for class_scores, selector in zip(scores[1:], selectors, strict=True):
            contributions = matrix @ selector
            class_scores -= contributions.toarray() if sp.issparse(matrix) else contributions
        probabilities = softmax(scores.repeat(counts, axis=2) + all_shifts[:, None], axis=0)
        pairs = _multiply_pairs(probabilities)
        pairs *= weight[:, None]
        moments = matrix.T @ pairs.transpose(1, 0, 2).reshape(block.n_rows, -1)
        totals = [weight @ probabilities, pairs.sum(axis=1)]
        return np.vstack([*totals, moments.reshape(-1, all_shifts.shape[1])])

    sums = sum_row_blocks(data, sum_block, width=sum(counts) * class_count)
    parts = np.split(sums.T, np.cumsum(counts)[:-1])
    pair_count = pair_gradients.shape[1]
    for (terms, has_baseline), part, interpolation in zip(
        factors, parts, interpolations, strict=True
    ):
        part = part if interpolation is None else interpolation @ part
        risks, totals, moments = np.split(part, [class_count, class_count + pair_count], axis=1)
        moments = moments.reshape(len(part), size, pair_count)
        values = np.eye(len(terms) + 1, len(terms), -1) - center[terms]
        moments[:, terms] = values[:, :, None] * totals[:, None]
        baseline = 0 if has_baseline else 1
        effects[terms] = risks[1:] - risks[baseline]
        pair_gradients[terms] = (moments[1:] - moments[baseline]).transpose(0, 2, 1)


def _choose_nodes(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the shifts to evaluate, and the matrix (or None) that maps results to `levels`.

    With two classes every sum is a function of one shift, analytic within pi of the real axis.
    Chebyshev interpolation then reaches rounding error at a cost independent of the level count.
    """
    values = levels[:, 1]
    middle, radius = (values.max() + values.min()) / 2, max(np.ptp(values) / 2, 0.5)
    count = math.ceil(40 / math.asinh(math.pi / radius))
    if levels.shape[1] > 2 or radius > MAX_INTERPOLATED_RADIUS or count >= len(levels):
        return levels, None
    nodes = chebyshev.chebpts1(count)
    basis = chebyshev.chebvander((values - middle) / radius, count - 1)
    interpolation = basis @ np.linalg.inv(chebyshev.chebvander(nodes, count - 1))
    return np.column_stack([np.zeros(count), middle + radius * nodes]), interpolation
