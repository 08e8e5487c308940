"""A primal-dual interior-point method, for problems on which Newton's method fails.

With huge scores the loss is nearly piecewise linear: a very improbable class has no curvature,
yet it blocks the step. Here the dual probabilities q are variables of their own, held positive by a
logarithmic barrier (Mehrotra, 1992). The central path, for a barrier weight mu, is

    log q - log p(theta) = slack + a constant for each row,     weight * q * slack = mu,

with theta optimal for the linear loss theta . X' W (q - y).
"""

import math
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._data.products import multiply_transposed
from .._kernels import core
from .._objective.penalties import RidgePenalty
from . import cost_model
from .duality_gap import compute_divergence
from .types import Solution, Tolerance

MAX_ITERATIONS = 150
MAX_FINAL_ITERATIONS = 30  # at the least barrier weight, where only rounding keeps the gap open
MIN_CENTERING = 0.03  # the least factor on the barrier weight in one iteration
BOUNDARY_FRACTION = 0.98
REFINEMENTS = 2  # of each linear solve


class Direction(NamedTuple):
    step: np.ndarray
    next_theta: np.ndarray  # theta + step, exactly at any active point
    q_change: np.ndarray
    slack_change: np.ndarray
    max_length: float  # at which a probability or a slack reaches zero


def solve_by_interior_point(
    data: Dataset, penalty: RidgePenalty, tolerance: Tolerance
) -> Solution | None:
    """Return a certified solution, which counts as one iteration, or None."""
    if data.weight is not None and not data.weight.all():
        data = data.take_rows(np.flatnonzero(data.weight))
    method, final_count = InteriorPointMethod(data, penalty), 0
    for _ in range(MAX_ITERATIONS):
        loss, value, gap = method.evaluate()
        target = tolerance.get_target(value)
        if gap <= target:
            return Solution(method.theta, loss, value, [value], gap, core.CERTIFIED)
        min_barrier = 0.1 * target / method.q.size
        final_count += method.compute_barrier(method.q, method.slack) < 3 * min_barrier
        if not min_barrier > 1e-100 or final_count > MAX_FINAL_ITERATIONS:
            break
        try:
            method.take_step(min_barrier)
        except core.NotFiniteError:
            break
    return None


class InteriorPointMethod:
    """`q`, `slack` and their changes are [row, class]. The penalty stays in the quadratic model."""

    def __init__(self, data: Dataset, penalty: RidgePenalty) -> None:
        self.data, self.penalty, self.linear = data, penalty, data.replace(offset=None)
        self.weight = data.get_row_weights()[:, None]
        self.ridge = penalty.curvatures.repeat(data.n_outputs)
        self.zero = np.zeros(data.n_parameters)
        self.theta, self.is_on_face = penalty.project(self.zero), True
        self.q = np.full((data.n_rows, data.n_classes), 1 / data.n_classes)
        self.slack = self.weight.mean() / (self.weight * self.q)
        self.model = core.QuadraticModel(penalty.kernel)
        self.is_root = cost_model.prefers_root(data, penalty.is_smooth)
        self.spec = self.zero, 1.0, None, 0, 0.0, self.is_root

    def compute_barrier(self, q: np.ndarray, slack: np.ndarray) -> float:
        return float((self.weight * q * slack).mean())

    @np.errstate(all="ignore")
    def evaluate(self) -> tuple[float, float, float]:
        """Return the loss, the objective and the duality gap at the dual point q."""
        data, theta, q = self.data, self.theta, self.q
        residuals = self.weight * data.loss.compute_residuals(q, data.y)
        self.gradient = multiply_transposed(data, residuals)
        self.log_ratio = np.log(q) - data.predict(theta, core.LOG_PROBABILITIES)
        sums = self._reweight(q).correct_dual(self.zero, self.zero, True, self.spec)
        slope = self.gradient.copy()
        penalty_value = self.penalty.kernel.add_ridge_gradient(theta, slope)
        dual = core.DualPoint(self.penalty.kernel, slope)
        dual.add_correction(sums)
        if data.n_outputs > 1:
            # X' W (q - y) sums to zero over the classes. A solve would spread the rounding error
            # of that sum over classes whose own tolerance is far smaller.
            magnitudes = np.split(sums, 2)[1][: len(theta)].reshape(-1, data.n_outputs) + 1e-290
            table = self.gradient.reshape(magnitudes.shape)
            table -= magnitudes * (table.sum(axis=1) / magnitudes.sum(axis=1))[:, None]
        loss = data.compute_loss(theta)
        gap = compute_divergence(self.weight, q, self.log_ratio) + dual.compute_gap(theta, loss)
        return loss, loss + penalty_value, gap if self.is_on_face else math.inf

    @np.errstate(all="ignore")
    def take_step(self, min_barrier: float) -> None:
        q, slack = self.q, self.slack
        self.curvatures = q / (1 + slack)
        hessian = self._reweight(self.curvatures).approximate_hessian(self.spec)
        self.model.load_hessian(hessian, self.is_root)
        predictor = self._compute_direction(0 * q)
        length = min(predictor.max_length, 1.0)
        q_change, slack_change = length * predictor.q_change, length * predictor.slack_change
        barrier = self.compute_barrier(q, slack)
        ratio = self.compute_barrier(q + q_change, slack + slack_change) / barrier
        barrier = max(barrier * max(ratio * ratio, MIN_CENTERING), min_barrier)
        products = barrier / self.weight - q_change * predictor.slack_change
        direction = self._compute_direction(products)
        length = min(BOUNDARY_FRACTION * direction.max_length, 1.0)
        self.theta = direction.next_theta if length == 1 else self.theta + length * direction.step
        self.is_on_face = length == 1 or self.penalty.is_smooth
        self.q, self.slack = (
            q + length * direction.q_change,
            slack + length * direction.slack_change,
        )
        self.q /= self.q.sum(axis=1, keepdims=True)

    def _compute_direction(self, products: np.ndarray) -> Direction:
        """Newton's direction toward q * slack = `products`."""
        q_change = self._multiply_covariance(products / self.q - self.log_ratio)
        step, next_theta = self.zero, self.theta
        for refinement in range(1 + REFINEMENTS):
            weighted = (self.weight * q_change)[:, -self.data.n_outputs :]
            slope = self.gradient + multiply_transposed(self.data, weighted)
            slope += self.ridge * (self.theta + step)
            change, next_theta, _ = self.model.solve(
                next_theta, slope, core.Start.REFINEMENT if refinement else core.Start.SWEEPS
            )
            scores = np.zeros(self.q.shape)
            scores[:, -self.data.n_outputs :] = self.linear.predict(change, core.SCORES).reshape(
                len(scores), -1
            )
            step, q_change = step + change, q_change + self._multiply_covariance(scores)
        slack_change = (products - self.slack * q_change) / self.q - self.slack
        rate = max((-q_change / self.q).max(), (-slack_change / self.slack).max(), 1e-9)
        return Direction(step, next_theta, q_change, slack_change, 1 / rate)

    def _multiply_covariance(self, scores: np.ndarray) -> np.ndarray:
        """Scores are taken relative to the top class, whose own change would cancel."""
        shares = self.curvatures
        scores = scores - np.take_along_axis(scores, shares.argmax(axis=1, keepdims=True), axis=1)
        return shares * (scores - np.average(scores, 1, shares, keepdims=True))

    def _reweight(self, shares: np.ndarray) -> Dataset:
        """The data set whose weighted probabilities at zero coefficients are weight * `shares`."""
        logs = np.log(shares)
        return self.data.replace(
            weight=self.weight[:, 0] * shares.sum(axis=1),
            offset=logs if self.data.n_outputs > 1 else logs[:, 1] - logs[:, 0],
        )
