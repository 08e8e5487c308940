"""Limits and tests from the profile of Firth's penalised likelihood."""

import math

import numpy as np

from .firth import (
    RESTART_FACTORS,
    SEARCH_TOLERANCE,
    TEST_TOLERANCE,
    FirthObjective,
    FirthPoint,
)

MAX_NONLINEARITY = 0.08  # of the signed root, relative: beyond it the profile counts as skewed
MAX_STARTS = 300  # of one search for other branches


class Profile:
    """The minimum of the objective at each value of one coefficient, `theta @ contrast`."""

    def __init__(
        self, objective: FirthObjective, modes: list[FirthPoint], contrast: np.ndarray
    ) -> None:
        self.objective, self.contrast, self.constraints = objective, contrast, contrast[None]
        self.best, *self.other_modes = modes
        self.estimate = float(self.best.theta.dot(contrast))
        covariances = self.best.covariance.dot(contrast)
        self.error = math.sqrt(covariances.dot(contrast))
        self.tangent = covariances / self.error**2  # of the minimiser, at the estimate
        # From the previous limit: the minimiser's quadratic term, the distance at which it was
        # measured, and the signed root as a u + b u^2.
        self.curvature, self.curvature_distance = 0 * covariances, 0.0
        self.root_coefficients = 1 / self.error, 0.0

    def _continue_branch(
        self, theta: np.ndarray, tangent: np.ndarray, change: float, tolerance: float
    ) -> FirthPoint:
        """Return the minimiser after a `change` of the coefficient, in stages if it is large."""
        while True:
            stage = change
            for _ in range(60):
                start = theta + stage * tangent
                point = self.objective.minimize(start, self.constraints, tolerance)[0]
                if point.value < math.inf:
                    break
                stage /= 2
            if stage == change or not point.value < math.inf:
                return point
            theta, tangent, change = point.next_theta, point.tangent, change - stage

    def _continue_from_estimate(self, change: float, tolerance: float) -> FirthPoint:
        trusted_change = math.copysign(min(abs(change), 3 * self.curvature_distance), change)
        tangent = self.tangent + trusted_change * self.curvature
        return self._continue_branch(self.best.theta, tangent, change, tolerance)

    def _get_statistic(self, point: FirthPoint) -> float:
        return max(2 * (point.value - self.best.value) - point.decrement, 0.0)

    def _search_branches(self, point: FirthPoint) -> FirthPoint | None:
        """Return the lowest local minimum at the same value of the coefficient.

        The search ends after a run of starts with no new local minimum, whose length grows with
        the number found. If it does not end within MAX_STARTS, the result is None.
        """
        objective = self.objective
        if not objective.has_few_events:
            return point
        value, root = float(point.theta.dot(self.contrast)), math.sqrt(self._get_statistic(point))
        nonlinearity = abs(abs(value - self.estimate) / self.error - root)
        is_skewed = nonlinearity > MAX_NONLINEARITY * root + 1e-3
        if not (is_skewed or (objective.has_few_rows and objective.random_start_count)):
            return point
        minima, lowest, starts = [point], point, objective.generate_starts(self.best)
        remaining = len(RESTART_FACTORS) + objective.random_start_count
        for _ in range(MAX_STARTS):
            start = next(starts)
            start += (value - start.dot(self.contrast)) * self.tangent
            remaining -= 1
            if other := objective.find_new_minimum(start, self.constraints, minima):
                minima.append(other)
                lowest = other if other.value < lowest.value else lowest
                if other.decrement <= SEARCH_TOLERANCE and other.value < lowest.value + 2:
                    remaining = max(remaining, len(minima) * objective.random_start_count)
            if not remaining:
                return lowest
        return None

    def compute_statistic_at_zero(self) -> float:
        """Return the likelihood-ratio statistic for a coefficient of zero."""
        tolerance = 1e-6 * min(1.0, (self.estimate / self.error) ** 2) + TEST_TOLERANCE
        point = self._search_branches(self._continue_from_estimate(-self.estimate, tolerance))
        return math.nan if point is None else self._get_statistic(point)

    def find_limit(self, z: float) -> float:
        """Return the outermost value on the side of `z` where the statistic is z^2, or NaN."""
        sign, (a, b) = math.copysign(1, z), self.root_coefficients
        is_nearly_linear = abs(b * z) < a * a / 5 and a > 0
        scale = 2 / (a + math.sqrt(a * a + 4 * b * z)) if is_nearly_linear else self.error
        distance = self._solve_limit(z, self._continue_from_estimate(z * scale, 1e-2), 0.0)
        # The confidence set may be disconnected, and then each part contains a mode.
        for mode in self.other_modes:
            mode_distance = sign * (mode.theta.dot(self.contrast) - self.estimate)
            if mode_distance > distance and self._get_statistic(mode) < z * z:
                point = self.objective.evaluate(mode.theta, self.constraints)
                distance = self._solve_limit(z, point, mode_distance)
        return self.estimate + sign * distance

    def _solve_limit(self, z: float, point: FirthPoint, inside: float) -> float:
        """Return the limit's distance from the estimate, by Newton's method on the signed root.

        `inside` is a distance at which the statistic is known to be under z^2.
        """
        sign, outside = math.copysign(1, z), math.inf
        distance = sign * (point.theta.dot(self.contrast) - self.estimate)
        for _ in range(200):
            if not point.value < math.inf:
                break
            root = math.sqrt(self._get_statistic(point))
            residual, slope = abs(z) - root, sign * point.slope
            if point.decrement < abs(residual) * 0.1:  # accurate enough to know the side
                inside, outside = (distance, outside) if residual > 0 else (inside, distance)
            next_distance = distance + residual * root / slope if slope > 0 else math.inf
            is_root = abs(residual) < 1e-3 and point.decrement < 1e-6 and slope > 0
            if is_root or outside - inside < 1e-7 * inside:  # or a jump between two branches
                if (lowest := self._search_branches(point)) is None:
                    break
                if lowest is point and is_root:
                    self._record_shape(point, sign * distance, root, slope)
                    return next_distance
                if lowest is point and residual <= 0:
                    return outside
                point, outside = lowest, math.inf
                continue
            if not inside < next_distance < min(outside, 4 * distance):
                next_distance = (inside + outside) / 2 if outside < math.inf else 2 * distance
            tolerance = max(min(residual * residual, 1e-2), SEARCH_TOLERANCE)
            change, distance = sign * (next_distance - distance), next_distance
            point = self._continue_branch(point.next_theta, point.tangent, change, tolerance)
            if not point.value < math.inf:
                point = self._continue_from_estimate(sign * distance, tolerance)
        return math.nan

    def _record_shape(self, point: FirthPoint, change: float, root: float, slope: float) -> None:
        """Fit quadratics through one limit, to start the other closer to its solution."""
        secant, derivative = root / abs(change), slope / root
        if abs(secant * self.error - 1) < MAX_NONLINEARITY and not self.objective.has_few_events:
            self.curvature = (
                point.next_theta - self.best.theta - change * self.tangent
            ) / change**2
            self.curvature_distance = abs(change)
            self.root_coefficients = 2 * secant - derivative, (derivative - secant) / change
