"""Where few of many dense columns can leave zero, solves on a copy of just those.

A dual point of that problem is one of the whole problem if no other column violates its constraint.
"""

import math
from collections import deque
from functools import cached_property

import numpy as np

from ..._data.dataset import Dataset
from ..._data.products import compute_column_moments, multiply_transposed
from ..._kernels import core
from ..._objective.penalties import ElasticNetPenalty, RidgePenalty, get_parameter_indices
from ..methods import MethodSequence
from ..types import Report, Solution, Tolerance
from .relaxation import solve_with_relaxation

MAX_FRACTION = 0.4  # of the columns; beyond it a copy saves too little
GROWTH = (
    2.0,
    60,
)  # the columns that may be in use after a round: a factor on those now, plus a number
SPARE = 1.2, 20  # the same for the size of a working set, on the columns that it needs
ROUGH_GAP = 1e-3  # relative, for a working set that is known to be too small
HISTORY_SIZES = 3, 6  # the fewest passes from which to bound a gradient, and the most
MAX_UNCERTAIN_FRACTION = 0.03  # of the columns; beyond it a pass is faster than gathering them


class WorkingSet:
    def __init__(self, data: Dataset, seed: int) -> None:
        self.data, self.seed, self.inactive = data, seed, InactiveColumns(data)
        self.columns = np.empty(0, np.int64)
        self.methods: MethodSequence | None = None
        self.gradient: np.ndarray | None = None  # the latest; it only guides the choice of columns

    def solve(
        self,
        penalty: RidgePenalty,
        start: np.ndarray | None,
        tolerance: Tolerance,
        max_iter: int,
        report: Report | None,
    ) -> tuple[Solution, bool]:
        """Also return whether the solution is final. It is not if too many columns are needed."""
        assert isinstance(penalty, ElasticNetPenalty)
        data = self.data
        theta = penalty.project(data.compute_null_theta() if start is None else start)
        if self.gradient is None:
            self.gradient = data.evaluate(theta).gradient
            if not np.isfinite(self.gradient).all():
                raise core.NotFiniteError
        solution, is_rough = Solution(theta, math.nan, math.nan, [], math.inf, core.STOPPED), True
        while True:
            violations = penalty.compute_kkt_violations(theta, self.gradient).max(axis=1)
            violations[theta.reshape(-1, data.n_outputs)[:-1].any(axis=1)] = np.inf
            needed = int(np.count_nonzero(violations > 0))
            is_covered = np.count_nonzero(violations[self.columns] > 0) == needed
            if is_covered and not is_rough:
                return solution, True
            if len(solution.values) >= max_iter and not math.isnan(solution.value):
                return solution._replace(gap=math.inf, status=core.STOPPED), True
            if self.methods is None or not is_covered:
                in_use = int(np.count_nonzero(violations == np.inf))
                count = int(SPARE[0] * min(needed, GROWTH[0] * in_use + GROWTH[1])) + SPARE[1]
                # Once a round has been solved in full the set only grows, so that it cannot cycle.
                if not is_rough:
                    violations[self.columns], count = (
                        np.inf,
                        max(count, len(self.columns) + SPARE[1]),
                    )
                if count > MAX_FRACTION * data.n_columns:
                    return solution, False
                self.columns = np.sort(np.argpartition(-violations, count)[:count])
                self.methods = MethodSequence(data.take_columns(self.columns), self.seed, True)
                is_covered = needed <= count
            is_rough = is_rough and not is_covered
            solution = self._solve_round(penalty, solution, tolerance, is_rough, max_iter, report)
            theta = solution.theta

    def _solve_round(
        self,
        penalty: ElasticNetPenalty,
        previous: Solution,
        tolerance: Tolerance,
        is_rough: bool,
        max_iter: int,
        report: Report | None,
    ) -> Solution:
        """Solve on the working set, and update `gradient` from the dual point."""
        assert self.methods is not None and isinstance(self.methods.data, Dataset)
        indices = get_parameter_indices(self.data, self.columns)

        def expand_solution(theta: np.ndarray) -> np.ndarray:
            expanded = np.zeros(self.data.n_parameters)
            expanded[indices] = theta
            return expanded

        solution = solve_with_relaxation(
            self.methods,
            penalty.take_columns(self.columns),
            previous.theta[indices],
            tolerance._replace(relative=ROUGH_GAP, absolute=math.inf) if is_rough else tolerance,
            max_iter - len(previous.values),
            report and (lambda theta, value: report(expand_solution(theta), value)),
        )
        if solution.gap < math.inf and solution.compute_dual_residuals:
            residuals = solution.compute_dual_residuals()
        else:
            residuals = self.methods.data.compute_residuals(solution.theta)[1]
        theta = expand_solution(solution.theta)
        self.gradient = self.inactive.compute_gradient(theta, residuals, self.columns, penalty)
        return solution._replace(theta=theta).prepend_values(previous.values)


class InactiveColumns:
    """Checks the columns outside a working set, along a path mostly without reading them.

    The gradient is X' r. If the residuals r are a combination of those of earlier passes plus e, it
    is the same combination of their gradients, to within |x| |e| in each column.
    """

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=HISTORY_SIZES[1])

    @cached_property
    def norms(self) -> np.ndarray:
        return np.sqrt(compute_column_moments(self.data.replace(weight=None))[:, 1])

    def compute_gradient(
        self,
        theta: np.ndarray,
        residuals: np.ndarray,
        columns: np.ndarray,
        penalty: ElasticNetPenalty,
    ) -> np.ndarray:
        """Outside `columns`, the result is exact wherever a KKT condition could be violated."""
        data = self.data
        if len(self.history) >= HISTORY_SIZES[0]:
            earlier, gradients = map(np.array, zip(*self.history, strict=True))
            weights = np.linalg.lstsq(earlier.T, residuals.ravel(), 1e-6)[0]
            gradient = weights @ gradients
            violations = penalty.compute_kkt_violations(theta, gradient).max(axis=1)
            error = np.linalg.norm(residuals.ravel() - weights @ earlier)
            violations[columns] = -np.inf
            uncertain = np.flatnonzero(violations > -error * self.norms)
            if len(uncertain) <= MAX_UNCERTAIN_FRACTION * data.n_columns:
                if len(uncertain):
                    exact = multiply_transposed(data.take_columns(uncertain), residuals)
                    gradient[get_parameter_indices(data, uncertain)] = exact
                return gradient
        gradient = multiply_transposed(data, residuals)
        if (
            data.n_rows < data.n_columns / 2
        ):  # with more rows the bound is loose, and a pass is cheap
            self.history.append((residuals.ravel(), gradient))
        return gradient
