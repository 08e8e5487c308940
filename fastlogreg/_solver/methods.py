"""Runs the compiled descent loop with a first-order method, Newton's method, or both in turn."""

from functools import partial
from typing import Any

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._kernels import core
from .._objective.penalties import RidgePenalty
from . import cost_model
from .coordinate_descent import CoordinateDescentMethod
from .lbfgs import LbfgsMethod
from .types import Report, Solution, Tolerance

FULL_PRECISION = 1e-10  # from this relative gap, one more Newton step leaves only rounding error


class MethodSequence:
    """Solves a problem as it is given. It keeps its methods' state for the next penalty."""

    def __init__(
        self,
        data: AbstractDataset,
        seed: int,
        records_dual: bool = False,
        is_warm_start: bool = False,
    ) -> None:
        """`is_warm_start` asks for a rough fit, whose gap is only an estimate."""
        self.data, self.seed = data, seed
        self.records_dual, self.is_warm_start = records_dual, is_warm_start
        if isinstance(data, Dataset):
            self.oracle = core.LocalOracle(data.examples, records_dual)
        elif data.newton_oracle is not None:
            self.oracle = data.newton_oracle
        else:
            self.oracle = core.CallbackOracle(data, data.evaluate)
        self.newton: Any = None
        self.first_order: LbfgsMethod | CoordinateDescentMethod | None = None

    def solve(
        self,
        penalty: RidgePenalty,
        start: np.ndarray | None,
        tolerance: Tolerance,
        max_iter: int,
        report: Report | None = None,
        allows_relaxation: bool = False,
    ) -> Solution:
        values: list[float] = []
        budget = 0.0
        if self.newton is None and self.data.newton_oracle is None:
            budget = cost_model.count_first_order_iterations(self.data, penalty.is_smooth)
        if budget:
            method = self._prepare_first_order(penalty, allows_relaxation)
            has_fallback = (budget < np.inf and self.data.n_parameters < 5000) or budget < max_iter
            limit = int(
                min(budget, max_iter if max_iter < 100 or not has_fallback else max_iter / 2)
            )
            solution = self._run(method, start, tolerance, limit, report, 0.0)
            is_finished = solution.status != core.STOPPED or len(solution.values) >= max_iter
            if is_finished or not has_fallback:
                return solution
            start, values, self.first_order = solution.theta, solution.values, None
        if self.newton is None:
            is_precise = tolerance.relative <= FULL_PRECISION
            self.newton = core.NewtonMethod(
                self.oracle, penalty.kernel, is_precise, self.is_warm_start, self.seed
            )
        else:
            self.newton.set_penalty(penalty.kernel)
        self.newton.allows_relaxation = allows_relaxation
        data, max_decrement = self.data, 0.0
        if penalty.is_smooth and data.intercept and not data.has_offset:
            max_decrement = data.total_weight * (len(data.class_weights) - 1)
        max_iter -= len(values)
        solution = self._run(self.newton, start, tolerance, max_iter, report, max_decrement)
        return solution.prepend_values(values)

    def _prepare_first_order(self, penalty: RidgePenalty, allows_relaxation: bool) -> Any:
        method = self.first_order
        if method is not None and isinstance(method, LbfgsMethod) == penalty.is_smooth:
            method.set_penalty(penalty)
        elif penalty.is_smooth:
            method = LbfgsMethod(self.data, penalty, self.seed, self.is_warm_start)
        else:
            method = CoordinateDescentMethod(self.data, penalty, self.seed, self.oracle)
        method.duality_gap.allows_relaxation = allows_relaxation
        self.first_order = method
        return core.CallbackMethod(method, method.oracle, penalty.kernel)

    def _run(
        self,
        method: Any,
        start: np.ndarray | None,
        tolerance: Tolerance,
        max_iter: int,
        report: Report | None,
        max_decrement: float,
    ) -> Solution:
        data = self.data
        null = data.compute_null_theta(), data.compute_null_loss()
        result = core.minimize(
            method, start, *null, tuple(tolerance), max_iter, max_decrement, report
        )
        solution = Solution(*result)
        if not self.records_dual:
            return solution
        residuals = partial(_compute_dual_residuals, data, *self.oracle.dual_record)
        return solution._replace(compute_dual_residuals=residuals)


def _compute_dual_residuals(data: Any, theta: np.ndarray, changes: np.ndarray) -> np.ndarray:
    return data.compute_residuals(theta)[1] + changes.reshape(data.n_rows, -1)
