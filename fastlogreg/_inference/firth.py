"""Firth's penalised likelihood for two classes: loss - log(det(H)) / 2. It is not convex."""

import math
from collections.abc import Iterator

import numpy as np

from .._data.abstract_dataset import AbstractDataset, Evaluation
from .._data.dataset import Dataset
from .._data.products import compute_gram
from .._kernels import core

TEST_TOLERANCE = 1e-11  # of the Newton decrement, for a test statistic
SEARCH_TOLERANCE = 5e-7  # the same, for a local minimum from a random start
SCREENING_TOLERANCE = 1e-3  # the same, to recognise a known minimum
MIN_IMPROVEMENT = 1e-5  # local minima whose objectives are closer than this count as one
ROUNDING = 2e-15  # relative error of the objective
MAX_ITERATIONS = 500
MAX_STALLED_ITERATIONS = 8
MIN_EVENTS_PER_COEFFICIENT = 5  # with fewer, the objective may have several local minima
RESTART_FACTORS = 0.0, 2.0, 4.0  # multiples of the estimates, tried before the random starts
MAX_RANDOM_STARTS = 24
RANDOM_START_BUDGET = 2e5  # of rows times squared coefficients, over the starts of one search


class FirthPoint(Evaluation):
    """A point with its constrained Newton step.

    `tangent` and `slope` are the derivatives of the constrained minimiser and of the constrained
    minimum in the last constraint's value.
    """

    __slots__ = ("decrement", "next_theta", "slope", "tangent")
    decrement: float
    next_theta: np.ndarray
    slope: float
    tangent: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        size = len(self.theta)
        return self.sums[-size * size :].reshape(size, size)


class FirthObjective:
    """Its Hessian approximation is the information with each row weighted by 1 + its hat value."""

    def __init__(self, data: AbstractDataset, fixed_indices: np.ndarray) -> None:
        """The entries of theta at `fixed_indices` stay at zero."""
        self.data, self.fixed_indices = data, fixed_indices
        size = data.n_parameters
        self.has_few_events = data.class_weights.min() < MIN_EVENTS_PER_COEFFICIENT * size
        self.has_few_rows = data.total_weight < max(30, 8 * size)
        self.random_start_count = 0
        if self.has_few_events:
            cost = data.n_rows * size**2
            self.random_start_count = min(MAX_RANDOM_STARTS, int(RANDOM_START_BUDGET / cost))
        # The determinant is largest where every probability is 1/2, so the objective is >= 0.
        max_information = data.sum_partitions(_compute_max_information)
        self.max_log_determinant = core.invert(max_information, fixed_indices)

    def evaluate(self, theta: np.ndarray, constraints: np.ndarray) -> FirthPoint:
        """The objective is infinite where the probabilities have rounded to 0 and 1."""
        inverse = self.data.compute_hessian(theta)
        penalty = (self.max_log_determinant - core.invert(inverse, self.fixed_indices)) / 2
        point = FirthPoint(theta, self.data.sum_partitions(Dataset.firth_sums, theta, inverse))
        point.next_theta, point.decrement, point.tangent, point.slope = core.constrained_step(
            theta, point.sums, self.fixed_indices, constraints
        )
        point.value += penalty if point.decrement >= 0 else math.inf
        return point

    def minimize(
        self, theta: np.ndarray, constraints: np.ndarray, tolerance: float
    ) -> tuple[FirthPoint, list[float]]:
        """Newton's method with step halving, which keeps `constraints @ theta` constant.

        Return the last point, and the objective after each iteration.
        """
        point, stall_count = self.evaluate(theta, constraints), 0
        values: list[float] = []
        while (
            point.value < math.inf
            and point.decrement > max(tolerance, ROUNDING / 8 * point.value)
            and len(values) < MAX_ITERATIONS
            and stall_count < MAX_STALLED_ITERATIONS
            and (next_point := self._search_line(point, constraints)) is not None
        ):
            stall_count = stall_count + 1 if next_point.value >= point.value * (1 - ROUNDING) else 0
            point = next_point
            values.append(point.value)
        return point, values

    def _search_line(self, point: FirthPoint, constraints: np.ndarray) -> FirthPoint | None:
        # The objective is not negative, so a predicted decrease far beyond it is an overshoot.
        length = min(1.0, 8 * point.value / point.decrement)
        for _ in range(60):
            theta = point.next_theta
            theta = theta if length == 1 else point.theta + length * (theta - point.theta)
            trial, predicted_decrease = self.evaluate(theta, constraints), length * point.decrement
            if trial.value <= point.value * (1 + ROUNDING) - 1e-4 * predicted_decrease:
                return trial
            if predicted_decrease <= ROUNDING * point.value:
                break
            length /= 2
        return None

    def generate_starts(self, best: FirthPoint) -> Iterator[np.ndarray]:
        """Yield multiples of `best`, then seeded random points around such multiples."""
        yield from (factor * best.theta for factor in RESTART_FACTORS)
        eigenvalues, eigenvectors = np.linalg.eigh(best.covariance)
        root = eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
        root[self.fixed_indices] = 0
        rng = np.random.default_rng(0)
        while True:
            factor, noise = 10 ** rng.uniform(-0.2, 1), root @ rng.standard_normal(len(root))
            # Opposite pairs make the search symmetric under a swap of the two labels.
            yield from (factor * (best.theta + noise), factor * (best.theta - noise))

    def find_new_minimum(
        self, start: np.ndarray, constraints: np.ndarray, known: list[FirthPoint]
    ) -> FirthPoint | None:
        """Return the local minimum that `start` leads to, unless it is one of `known`."""
        for tolerance in (SCREENING_TOLERANCE, SEARCH_TOLERANCE):
            point = self.minimize(start, constraints, tolerance)[0]
            uncertainty = 5 * min(point.decrement, tolerance) + MIN_IMPROVEMENT
            if not point.value < math.inf or any(
                -MIN_IMPROVEMENT < point.value - other.value < uncertainty for other in known
            ):
                return None
            start = point.theta
        return point

    def find_modes(self, start: np.ndarray) -> tuple[list[FirthPoint], list[float]]:
        """Return the local minima found, lowest first, and the objectives on the way to it."""
        no_constraints = np.empty((0, len(start)))
        best, values = self.minimize(start, no_constraints, 0.0)
        modes = [best]
        if self.random_start_count and best.value < math.inf:
            starts = self.generate_starts(best)
            for _ in range(len(RESTART_FACTORS) + 2 * self.random_start_count):
                if point := self.find_new_minimum(next(starts), no_constraints, modes):
                    modes.append(point)
            modes.sort(key=lambda mode: mode.value)
            if modes[0] is not best:
                modes[0], more_values = self.minimize(modes[0].theta, no_constraints, 0.0)
                values += more_values
        return modes, values


def _compute_max_information(data: Dataset) -> np.ndarray:
    return compute_gram(data, data.weight) / 4
