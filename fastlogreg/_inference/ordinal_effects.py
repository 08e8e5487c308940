"""Intervals, mean probabilities and marginal effects of the ordinal model.

Each `data` has the fit's center and an intercept, and `theta` has the slopes and then the cutpoints
at that center. Sums are taken of P(y > k), and a class's probability is a difference of two.
"""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit

from .._data.dataset import Dataset
from .._data.products import multiply_transposed
from .._data.row_blocks import map_row_blocks, sum_row_blocks
from .._kernels import core
from .distribution import SamplingDistribution
from .effects import Factor
from .risks import Average, estimate_changes


def _compute_scores(data: Dataset, slopes: np.ndarray) -> np.ndarray:
    """Return [row, 1]."""
    return data.predict(np.append(slopes, 0.0), core.SCORES)


def _sum_columns(data: Dataset, factors: np.ndarray) -> np.ndarray:
    """Return [factor, column], with the intercept's column last."""
    return multiply_transposed(data, factors).reshape(-1, factors.shape[1]).T


def _convert_to_classes(exceedances: np.ndarray, total: float) -> np.ndarray:
    """From sums of P(y > k) to those of P(y = k), along the first axis."""
    return -np.diff(exceedances, axis=0, prepend=total, append=0.0)


def _build_gradient(moments: np.ndarray) -> np.ndarray:
    """Return [class, coefficient], from `_sum_columns` of derivatives in the score."""
    return _convert_to_classes(np.hstack([moments[:, :-1], -np.diag(moments[:, -1])]), 0.0)


def _sum_exceedances(
    data: Dataset, slopes: np.ndarray, cutpoints: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of each P(y > k), and `_sum_columns` of its derivative."""

    def sum_block(block: Dataset, start: int) -> np.ndarray:
        block_weight = weight[start : start + block.n_rows]
        above = expit(_compute_scores(block, slopes) - cutpoints)
        moments = _sum_columns(block, above * (1 - above) * block_weight[:, None])
        return np.column_stack([block_weight @ above, moments])

    sums = sum_row_blocks(data, sum_block, width=3 * len(cutpoints))
    return sums[:, 0], sums[:, 1:]


def compute_ordinal_average(data: Dataset, theta: np.ndarray, weight: np.ndarray) -> Average:
    slopes, cutpoints = np.split(theta, [data.n_columns])
    totals, moments = _sum_exceedances(data, slopes, cutpoints, weight)
    sums = _sum_columns(data, weight[:, None])[0]
    row = np.append(sums[:-1], np.full(len(cutpoints), -sums[-1] / len(cutpoints)))
    return Average(_convert_to_classes(totals, sums[-1]), _build_gradient(moments), row)


def compute_ordinal_effects(
    data: Dataset,
    theta: np.ndarray,
    weight: np.ndarray,
    factors: list[Factor],
    distribution: SamplingDistribution,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the effects and their errors as [class, column]. Every factor has a baseline."""
    slopes, cutpoints = np.split(theta, [data.n_columns])
    if not data.n_columns:
        return np.empty((len(cutpoints) + 1, 0)), np.empty((len(cutpoints) + 1, 0))

    def sum_derivatives(block: Dataset, start: int) -> np.ndarray:
        above = expit(_compute_scores(block, slopes) - cutpoints)
        first = above * (1 - above) * weight[start : start + block.n_rows, None]
        return np.column_stack([first.sum(axis=0), _sum_columns(block, first * (1 - 2 * above))])

    sums = sum_row_blocks(data, sum_derivatives, width=3 * len(cutpoints))
    rates, gradient = _convert_to_classes(sums[:, 0], 0.0), _build_gradient(sums[:, 1:])
    rows = np.eye(data.n_columns, len(theta))
    changes = [
        Average(slope * rates, slope * gradient + np.outer(rates, row), row)
        for slope, row in zip(slopes, rows, strict=True)
    ]
    for terms, _ in factors:
        others, averages = slopes.copy(), []
        others[terms] = 0
        for values in np.eye(len(terms) + 1, len(terms), -1) - data.center[terms]:
            shifted = cutpoints - values @ slopes[terms]
            totals, moments = _sum_exceedances(data, others, shifted, weight)
            moments[:, terms] = moments[:, -1:] * values
            row = np.zeros(len(theta))
            row[terms] = values
            averages.append(
                Average(_convert_to_classes(totals, 0.0), _build_gradient(moments), row)
            )
        for term, average in zip(terms, averages[1:], strict=True):
            changes[term] = average.subtract(averages[0])
    return estimate_changes(changes, distribution)


def compute_ordinal_intervals(
    data: Dataset, theta: np.ndarray, distribution: SamplingDistribution
) -> np.ndarray:
    """Return [row, class, 2], symmetric in each class's log odds against all other classes."""
    count = data.n_columns
    bounds = np.concatenate(([-np.inf], theta[count:], [np.inf]))
    quantiles = distribution.get_critical_value() * np.array([-1, 1])

    @np.errstate(over="ignore")
    def compute_block(block: Dataset, start: int) -> np.ndarray:
        matrix = block.design.build_model_matrix(block.center, False)
        matrix = matrix.toarray() if sp.issparse(matrix) else matrix
        scores = _compute_scores(block, theta[:count])[:, 0]
        limits = np.empty((block.n_rows, len(bounds) - 1, 2))
        for k, width in enumerate(np.diff(bounds)):
            below, above = log_expit(bounds[k] - scores), log_expit(scores - bounds[k + 1])
            log_complement, barrier = np.logaddexp(below, above), -np.log(np.expm1(width))
            log_odds = log_expit(scores - bounds[k]) + log_expit(bounds[k + 1] - scores)
            log_odds += np.log(-np.expm1(-width)) - log_complement
            # The derivatives of the log odds in the lower and the upper cutpoint are -low and high.
            low, high = np.exp(np.logaddexp([below, above], barrier) - log_complement)
            in_cutpoints = np.zeros((block.n_rows, len(bounds)))
            in_cutpoints[:, k], in_cutpoints[:, k + 1] = -low, high
            gradients = np.hstack([matrix * (low - high)[:, None], in_cutpoints[:, 1:-1]])
            log_odds, errors = distribution.apply_delta_method(log_odds, gradients)
            limits[:, k] = expit(log_odds[:, None] + errors[:, None] * quantiles)
            if distribution.separating_directions.size:  # along them, any probability is possible
                limits[distribution.find_unbounded(gradients) & ~np.isnan(log_odds), k] = 0, 1
        return limits

    return np.concatenate(map_row_blocks(data, compute_block, width=3 * len(theta)))
