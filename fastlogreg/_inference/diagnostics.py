"""Residuals, influence measures, variance inflation and the ROC curve."""

import numpy as np
from scipy.special import xlogy

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.row_blocks import map_row_blocks
from .._kernels import core
from .covariance import MAX_LEVERAGE, Information, compute_curvatures, compute_residuals
from .row_products import arrange_by_term, compute_score_covariances, estimate_row_width


def compute_row_diagnostics(
    data: AbstractDataset, theta: np.ndarray, information: Information
) -> np.ndarray:
    """Return [4, row]: hat values, Cook's distances, deviance residuals and Pearson residuals."""
    inverse = arrange_by_term(information.inverse, len(data.class_weights))
    values = np.hstack(data.map_partitions(_diagnose_partition, theta, inverse))
    values[1] /= len(information.matrix)
    return values


def _get_shares(data: Dataset) -> np.ndarray:
    """Return each row's observed share of each class."""
    if data.n_outputs == 1:
        return np.column_stack([1.0 - data.y, data.y])
    return 1.0 * (data.y[:, None] == np.arange(data.n_classes))


def _diagnose_partition(data: Dataset, theta: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    @np.errstate(all="ignore")
    def diagnose_block(block: Dataset, start: int) -> np.ndarray:
        probabilities, residuals = compute_residuals(block, theta)
        weight = block.get_row_weights()
        covariances = compute_score_covariances(block.build_model_matrix(), inverse)
        hat_blocks = compute_curvatures(probabilities) @ covariances * weight[:, None, None]
        hat, shares = np.trace(hat_blocks, axis1=1, axis2=2), _get_shares(block)
        # Cook's distance is the size of one Newton step of the fit without the row.
        if block.n_outputs == 1:
            steps = residuals / np.where(hat > MAX_LEVERAGE, np.nan, 1 - hat)[:, None]
        else:
            complements = np.eye(block.n_classes - 1) * (1 + 1e-14) - hat_blocks
            steps = np.linalg.solve(complements, residuals[:, :, None])[:, :, 0]
        cooks = np.einsum("ik,ikm,im->i", steps, covariances, steps)
        logs = block.predict(theta, core.LOG_PROBABILITIES)
        deviances = 2 * weight * (xlogy(shares, shares) - shares * logs).sum(axis=1)
        errors = shares - probabilities
        squares = weight * np.where(errors == 0, 0, errors**2 / probabilities).sum(axis=1)
        signs = np.sign(errors[:, 1] - errors[:, 0]) if block.n_outputs == 1 else 1
        roots = signs * np.sqrt(np.where(weight > 0, [deviances, squares], 0).clip(0))
        return np.vstack([hat, cooks, roots])

    width = estimate_row_width(data.design, data.n_classes)
    return np.hstack(map_row_blocks(data, diagnose_block, width=width))


def compute_inflation_factors(
    information: Information, term_count: int, intercept: bool, groups: list[np.ndarray]
) -> list[float]:
    """Return Fox and Monette's det(V_gg) det((V^-1)_gg), where V is the slopes' covariance.

    `term_count` includes any intercept; `groups` has indices that do not.
    """
    terms = information.term_indices % term_count - intercept
    slopes = information.term_indices[terms >= 0]
    covariance, terms = information.inverse[np.ix_(slopes, slopes)], terms[terms >= 0]
    errors = np.sqrt(covariance.diagonal())
    correlation = covariance / errors / errors[:, None]
    matrices, factors = np.stack([correlation, np.linalg.inv(correlation)]), []
    for group in groups:
        indices = np.flatnonzero(np.isin(terms, group))
        log_factor = np.linalg.slogdet(matrices[:, indices[:, None], indices])[1].sum()
        factors.append(float(np.exp(log_factor)))
    return factors


def compute_roc_curve(
    scores: np.ndarray, events: np.ndarray, non_events: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the false and true positive rates and their area, from each row's two weights."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    false_positives, true_positives = (
        np.append(0, weights[order].cumsum()[ends]) for weights in (non_events, events)
    )
    x, y = false_positives / false_positives[-1], true_positives / true_positives[-1]
    return x, y, float(np.trapezoid(y, x))


def _collect_outcomes(data: Dataset, theta: np.ndarray) -> np.ndarray:
    counts = _get_shares(data) * (1 if data.weight is None else data.weight[:, None])
    return np.stack([data.predict(theta, core.PROBABILITIES).T, counts.T])


def compute_auc_and_brier(data: AbstractDataset, theta: np.ndarray) -> tuple[float, float]:
    probabilities, counts = np.concatenate(data.map_partitions(_collect_outcomes, theta), axis=2)
    weight, first_class, areas, brier = counts.sum(axis=0), int(data.n_outputs == 1), [], 0.0
    for p, events in zip(probabilities[first_class:], counts[first_class:], strict=True):
        areas.append(compute_roc_curve(p, events, weight - events)[2])
        brier += events @ (1 - p) ** 2 + (weight - events) @ p**2
    return float(np.mean(areas)), float(brier / data.total_weight)
