"""Confidence limits from the profile of the ordinary likelihood, which is concave."""

import math

import numpy as np

from .._data.abstract_dataset import AbstractDataset, Evaluation
from .._diagnosis.linear_algebra import invert_regularized
from .covariance import Information
from .distribution import SamplingDistribution

MAX_ITERATIONS = 200
DECREMENT_TOLERANCE = 1e-9
ROUNDING = 1e-14  # relative error of the loss
ROOT_TOLERANCE = 1e-4  # of the signed root; one more Newton step then squares the error
MIN_DAMPING = 1e-12  # relative to the Hessian at zero; it bounds steps in separating directions


def compute_profile_limits(
    data: AbstractDataset,
    theta: np.ndarray,
    hessian: np.ndarray,
    information: Information,
    distribution: SamplingDistribution,
) -> np.ndarray:
    """Return [2, coefficient]. An infinite estimate has one finite limit."""
    indices, kept = information.theta_indices, information.term_indices
    size, z = len(distribution.term_scales), distribution.get_critical_value()
    if data.n_outputs > 1:  # the coefficients are differences from those of the baseline class
        theta = theta - theta[:: data.n_outputs].repeat(data.n_outputs)
    pairs, best = np.ix_(indices, indices), data.evaluate(theta)
    metric = data.compute_hessian(np.zeros_like(theta))[pairs]
    hessian = hessian[pairs] + MIN_DAMPING * metric
    limits = np.full((2, len(information.inverse)), np.nan)
    for pivot, term in enumerate(kept.tolist()):
        if math.isnan(infinite_sign := distribution.limits[term]):
            continue
        contrast = np.zeros(len(information.inverse))
        contrast[term] = 1
        if data.intercept and not term % size:
            contrast[term + 1 : term + size] = -data.center
        contrast = contrast[kept]
        profile = _Profile(data, best, indices, contrast, pivot, hessian, metric)
        step = z * math.sqrt(contrast @ information.inverse[np.ix_(kept, kept)] @ contrast)
        if infinite_sign:
            step = max(abs(profile.estimate) / 2, metric[pivot, pivot] ** -0.5)
        for side, sign in enumerate((-1, 1)):
            is_infinite = sign == infinite_sign
            limits[side, term] = (
                sign * math.inf if is_infinite else profile.find_limit(sign * step, z)
            )
    return limits


class _Profile:
    """The minimum of the loss for each value of `contrast @ theta[indices]`.

    `contrast[pivot]` is 1, so that coefficient is eliminated, and the others are free.
    """

    def __init__(
        self,
        data: AbstractDataset,
        best: Evaluation,
        indices: np.ndarray,
        contrast: np.ndarray,
        pivot: int,
        hessian: np.ndarray,
        metric: np.ndarray,
    ) -> None:
        self.data, self.best, self.indices, self.metric = data, best, indices, metric
        self.contrast, self.pivot = contrast, pivot
        self.estimate = float(contrast @ best.theta[indices])
        self.initial_inverse = self._invert_constrained(hessian)
        self.tangent = -self.initial_inverse @ hessian[pivot]
        self.tangent[pivot] += 1

    def _invert_constrained(self, hessian: np.ndarray) -> np.ndarray:
        """Return B (B' H B)^-1 B', where the columns of B are orthogonal to the contrast."""
        contrast, pivot = self.contrast, self.pivot
        reduced = hessian - np.outer(contrast, hessian[pivot])
        reduced -= np.outer(reduced[:, pivot], contrast)
        reduced[pivot, pivot] = 1
        inverse = invert_regularized(reduced)
        inverse[pivot, pivot] = 0
        inverse[pivot] = -contrast @ inverse
        inverse[:, pivot] = -inverse @ contrast
        return inverse

    def _evaluate_step(self, point: Evaluation, step: np.ndarray) -> Evaluation:
        theta = point.theta.copy()
        theta[self.indices] += step
        return self.data.evaluate(theta)

    def _minimize(self, point: Evaluation) -> Evaluation | None:
        """Levenberg-Marquardt, which keeps a Hessian for as long as convergence is fast."""
        inverse, damping, last_decrement = self.initial_inverse, MIN_DAMPING, math.inf
        tolerance, is_fresh = max(DECREMENT_TOLERANCE, ROUNDING * point.loss), False
        for _ in range(MAX_ITERATIONS):
            gradient = point.gradient[self.indices]
            step = -inverse @ gradient
            if (decrement := -step @ gradient) < tolerance:
                return point
            if is_fresh or decrement < last_decrement / 20:
                trial = self._evaluate_step(point, step)
                if trial.loss <= point.loss - 0.1 * decrement + ROUNDING * point.loss:
                    point, last_decrement, is_fresh = trial, decrement, False
                    damping = max(damping / 10, MIN_DAMPING)
                    continue
            if is_fresh:
                damping *= 30
            else:
                hessian = self.data.compute_hessian(point.theta)[np.ix_(self.indices, self.indices)]
            inverse, is_fresh = self._invert_constrained(hessian + damping * self.metric), True
        return None

    def find_limit(self, step: float, z: float) -> float:
        """Return the value on the side of `step` whose likelihood-ratio statistic is z^2, or NaN.

        It is found by Newton's method on the statistic's square root, within a bracket.
        """
        sign, distance = math.copysign(1, step), abs(step)
        start, inside, outside = self.best, 0.0, math.inf
        for _ in range(MAX_ITERATIONS):
            change = sign * (distance - inside) * self.tangent
            if (point := self._minimize(self._evaluate_step(start, change))) is None:
                distance = (inside + distance) / 2
                continue
            root = math.sqrt(max(2 * (point.loss - self.best.loss), 0.0))
            slope = sign * point.gradient[self.indices] @ self.tangent
            next_distance = distance + (z - root) * root / slope if slope > 0 else math.inf
            if abs(z - root) < ROOT_TOLERANCE and slope > 0:
                return self.estimate + sign * next_distance
            if root < z:
                start, inside = point, distance
            else:
                outside = distance
            if not inside < next_distance < min(outside, 2 * distance):
                next_distance = min((inside + outside) / 2, 2 * distance)
            distance = next_distance
        return math.nan
