"""Intervals for predicted probabilities, by the delta method on each class's log odds."""

import numpy as np
from scipy.special import expit

from .._data.dataset import Dataset
from .._data.row_blocks import map_row_blocks
from .._kernels import core
from .distribution import SamplingDistribution
from .row_products import arrange_by_term, compute_score_covariances, estimate_row_width


def compute_class_scores(data: Dataset, theta: np.ndarray) -> np.ndarray:
    """Return [row, class], for two classes too."""
    scores = data.predict(theta, core.SCORES)
    return np.hstack([np.zeros_like(scores), scores]) if data.n_outputs == 1 else scores


def compute_intervals(
    data: Dataset, theta: np.ndarray, distribution: SamplingDistribution
) -> np.ndarray:
    """Return [row, class, 2], symmetric in each class's log odds against all other classes."""
    covariance = arrange_by_term(distribution.covariance, data.n_classes)
    quantiles = distribution.get_critical_value() * np.array([-1, 1])

    def compute_block(block: Dataset, start: int) -> np.ndarray:
        matrix = block.build_model_matrix()
        score_covariances = compute_score_covariances(matrix, covariance)
        log_odds, variances = _compute_log_odds(
            compute_class_scores(block, theta), score_covariances
        )
        errors = distribution.convert_to_errors(variances)
        limits = expit(log_odds[:, :, None] + errors[:, :, None] * quantiles)

        def project(directions: np.ndarray) -> np.ndarray:
            return np.hstack([matrix @ part for part in np.split(directions, block.n_classes - 1)])

        if distribution.degenerate_directions.size:
            components = project(distribution.degenerate_directions)
            traces = np.trace(score_covariances, axis1=1, axis2=2)
            limits[distribution.find_degenerate(components, traces)] = np.nan
        if distribution.separating_directions.size:  # along them, any probability is possible
            limits[(abs(project(distribution.separating_directions)) > 1e-8).any(axis=1)] = 0, 1
        limits[distribution.find_inestimable(matrix)] = np.nan
        return limits

    width = estimate_row_width(data.design, data.n_classes) + distribution.null_space.shape[1]
    width += distribution.degenerate_directions.shape[1]
    width += distribution.separating_directions.shape[1]
    return np.concatenate(map_row_blocks(data, compute_block, width=width))


def _compute_log_odds(scores: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log(p / (1 - p)) and its variance, as [row, class].

    The gradient in the scores is (e_k - p) / (1 - p_k). That cancels where p_k is near 1, so each
    row's most probable class uses the softmax of the other scores instead.
    """
    if scores.shape[1] == 2:
        return scores[:, 1:] * [-1, 1], covariances[:, 0].repeat(2, axis=1)
    top = np.arange(len(scores)), scores.argmax(axis=1)
    scores = scores - scores[top][:, None]
    exponentials = np.exp(scores)
    totals = exponentials.sum(axis=1, keepdims=True)
    complements = totals - exponentials
    complements[top] = 1
    log_odds = scores - np.log(complements)
    scores[top] = -np.inf
    runner_up = scores.max(axis=1)
    top_gradients = -np.exp(scores - runner_up[:, None])
    other_totals = -top_gradients.sum(axis=1)
    log_odds[top] = -runner_up - np.log(other_totals)
    top_gradients /= other_totals[:, None]
    top_gradients[top] = 1
    vectors = np.stack([exponentials / totals, top_gradients], axis=1)[:, :, 1:]
    products = vectors @ covariances
    forms = np.einsum("ivk,ivk->iv", vectors, products)
    variances = forms[:, :1].repeat(scores.shape[1], axis=1)
    variances[:, 1:] += covariances.diagonal(axis1=1, axis2=2) - 2 * products[:, 0]
    variances *= (totals / complements) ** 2
    variances[top] = forms[:, 1]
    return log_odds, variances
