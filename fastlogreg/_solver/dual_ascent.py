"""Dual coordinate ascent, for one ridge on all the columns of a sparse matrix."""

import math
from typing import Any

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.products import multiply_transposed
from .._kernels import core
from .._objective.penalties import RidgePenalty
from . import cost_model
from .duality_gap import compute_divergence
from .types import Solution, Tolerance

ROUGH_GAP = 1e-3  # of the null loss; from here the objective can be estimated
MIN_RELATIVE_GAP = 1e-8  # that float32 coefficients reach
MAX_COUPLING = 1e6
CHECKS = 3  # of the rate of convergence, within a budget
MAX_ATTEMPTS = 4  # at a certificate


def is_applicable(data: AbstractDataset, penalty: RidgePenalty) -> bool:
    if not (penalty.is_smooth and isinstance(data, Dataset)):
        return False
    design, ridge = data.design, penalty.curvatures[:-1]
    is_sparse = design.sparse is not None and not design.n_dense and design.binned is None
    if not (is_sparse and not data.has_offset and cost_model.prefers_dual_ascent(data)):
        return False
    return bool(0 < ridge[0] == ridge.min() == ridge.max())


@np.errstate(all="ignore")
def solve_by_dual_ascent(
    data: Dataset, penalty: RidgePenalty, tolerance: Tolerance, seed: int
) -> Solution | None:
    """Return the last point, which counts as one iteration, or None if convergence is too slow."""
    labels = data.loss.expand_labels(data.y)
    ascent = core.DualAscent(data.matrix, labels, data.weight, penalty.curvatures[0], seed)
    if not ascent.coupling < MAX_COUPLING:
        return None
    budget = cost_model.count_dual_ascent_passes(data, ascent.coupling)
    if not _run_within_budget(ascent, ROUGH_GAP * data.compute_null_loss(), budget / 2):
        return None
    # At the optimum, the loss and the ridge add up to -(y + q) . log q / 2.
    q = ascent.get_probabilities()
    weight = data.get_row_weights()[:, None]
    value = -float((weight * (labels + q) * np.log(q)).sum()) / 2
    estimate_ratio = 1.0
    for _ in range(MAX_ATTEMPTS):
        target = max(tolerance.get_target(value), MIN_RELATIVE_GAP * value)
        is_fast = _run_within_budget(ascent, estimate_ratio * target, 1.5 * budget)
        theta = ascent.get_theta()
        loss, value, gap = _evaluate(
            data, penalty, theta, ascent.get_probabilities(), labels, weight
        )
        if not (is_fast and target < gap < math.inf):
            break
        estimate_ratio *= 0.5 * target / gap
    status = core.CERTIFIED if gap <= tolerance.get_target(value) else core.STOPPED
    return Solution(theta, loss, value, [value], gap, status) if math.isfinite(value) else None


def _run_within_budget(ascent: Any, target: float, budget: float) -> bool:
    """Return whether `target` was reached. It stops early if that seems to need more passes."""
    gap = ascent.run(target, 0.0)
    while gap > target:
        last_gap, last_work = gap, ascent.work
        gap = ascent.run(target, last_work + budget / CHECKS)
        rate = math.log(last_gap / gap) / (ascent.work - last_work) if 0 < gap < last_gap else 0.0
        if gap > target and not math.log(gap / target) < rate * (budget - ascent.work):
            return False
    return bool(gap <= target)


def _evaluate(
    data: Dataset,
    penalty: RidgePenalty,
    theta: np.ndarray,
    q: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
) -> tuple[float, float, float]:
    """Return the loss, the objective and the duality gap, recomputed from the rows in float64."""
    if data.intercept:  # a Newton step in the intercepts makes q feasible
        weighted = weight * q
        hessian: np.ndarray = np.diag(weighted.sum(axis=0)) - weighted.T @ q
        residuals = weight * data.loss.compute_residuals(q, data.y)
        descent: np.ndarray = -residuals[:, 1 - data.n_classes :].sum(axis=0)
        shift = np.zeros(data.n_classes)
        shift[1:] = np.linalg.lstsq(hessian[1:, 1:], descent)[0]
        q = q + q * (shift - (q @ shift)[:, None])
    log_p = data.predict(theta, core.LOG_PROBABILITIES)
    loss = -float((weight * labels * log_p).sum())
    gradient = multiply_transposed(data, weight * data.loss.compute_residuals(q, data.y))
    value = loss + penalty.kernel.add_ridge_gradient(theta, gradient)
    gap = core.DualPoint(penalty.kernel, gradient).compute_gap(theta, loss)
    return loss, value, gap + compute_divergence(weight, q, np.log(q) - log_p)
