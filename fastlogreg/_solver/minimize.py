"""The solver's entry point: applies the reductions, and decides convergence by the duality gap."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.memory import check_memory_limit
from .._data.threads import limit_blas_threads
from .._kernels import core
from .._objective.penalties import RidgePenalty
from . import cost_model, dual_ascent
from .interior_point import solve_by_interior_point
from .methods import FULL_PRECISION, MethodSequence
from .reductions.column_order import ColumnOrderReduction, reorder_columns
from .reductions.relaxation import solve_with_relaxation
from .reductions.row_space import solve_in_row_space
from .reductions.sample import solve_on_sample
from .reductions.working_set import WorkingSet
from .types import Report, Solution, Tolerance

__all__ = ["FULL_PRECISION", "NotFiniteError", "Result", "Solver", "SolverSettings"]

NotFiniteError: type[ArithmeticError] = core.NotFiniteError

DEFAULT_TOL = 1e-6  # the promised gap, relative to the objective
ABSOLUTE_FACTOR = 1e4  # times the tolerance is the promised gap in rows of average weight
ROUNDING = 1e-15  # relative; no smaller gap is sought
SMALL_CELLS = 50_000  # problems up to here are solved to full precision
MAX_NEWTON_ITERATIONS = 300  # before other means are tried
VANISHED_LOSS = 1e-11  # in rows of average weight
WORKSPACE_BYTES = 320  # for each parameter: iterates, L-BFGS's history and the threads' sums
MIN_CHECKED_SIZE = 100_000
THREADED_BLAS_SIZE = 64  # parameters; with fewer, a fit's calls to BLAS stay on one thread anyway


@dataclass(slots=True)
class SolverSettings:
    tol: float = DEFAULT_TOL
    max_iter: int = 1000
    seed: int = 0
    report: Report | None = None


class Result(NamedTuple):
    theta: np.ndarray
    loss: float
    values: list[float]  # the objective after each iteration
    converged: bool  # whether the duality gap is within the promise
    relative_gap: float  # an upper bound on (objective - optimum) / objective, or infinity


class Solver:
    """Minimizes a data set's loss plus a penalty. It keeps its state for the next penalty."""

    def __init__(self, data: AbstractDataset, settings: SolverSettings) -> None:
        is_small = data.n_rows * data.n_parameters <= SMALL_CELLS
        if is_small and not isinstance(data, Dataset):
            data = data.draw_sample(data.n_rows * len(data.class_weights), 0)  # all rows
        self.data, self.settings, self.is_small = data, settings, is_small
        self.mean_weight = data.total_weight / data.n_rows
        self.tolerance = self._get_tolerance(min(settings.tol, DEFAULT_TOL), is_small)
        self.column_order: ColumnOrderReduction | None = None
        self.methods: MethodSequence | None = None
        self.working_set: WorkingSet | None = None
        self.has_ascended = False  # whether dual ascent certified the last fit

    def _get_tolerance(self, tol: float, is_precise: bool = False) -> Tolerance:
        # Weights above 1 may be counts, and the repeated rows would be held to the absolute gap.
        absolute = ABSOLUTE_FACTOR * tol * min(self.mean_weight, 1.0)
        absolute = max(absolute, 100 * ROUNDING * self.data.total_weight)
        relative = max(min(tol, FULL_PRECISION) if is_precise else tol, ROUNDING)
        return Tolerance(relative, absolute, 0.0, VANISHED_LOSS * self.mean_weight)

    def minimize(self, penalty: RidgePenalty, start: np.ndarray | None = None) -> Result:
        is_small = self.data.n_parameters < THREADED_BLAS_SIZE
        with nullcontext() if is_small else limit_blas_threads():
            solution = self._solve_in_column_order(penalty, start)
        theta, loss, value, values, gap, *_ = solution
        # Short of max_iter only rounding stops a fit, and then the default promise is enough.
        converged = solution.status == core.CERTIFIED
        if not converged and gap < math.inf:
            is_cut_short = len(values) >= self.settings.max_iter
            tol = min(self.settings.tol, DEFAULT_TOL) if is_cut_short else DEFAULT_TOL
            converged = gap <= self._get_tolerance(tol).get_target(value)
        values = (
            values or [value][: self.settings.max_iter]
        )  # an optimal start counts as one iteration
        return Result(theta, loss, values, converged, gap / value if 0 < gap < math.inf else gap)

    def _solve_in_column_order(self, penalty: RidgePenalty, start: np.ndarray | None) -> Solution:
        if self.methods is None:
            self.column_order = reorder_columns(self.data, penalty)
            data = self.column_order.data if self.column_order else self.data
            if data.n_parameters > MIN_CHECKED_SIZE:
                description = f"A fit of {data.n_parameters:,} coefficients"
                check_memory_limit(WORKSPACE_BYTES * data.n_parameters, description)
            self.methods = MethodSequence(data, self.settings.seed)
        if self.column_order is None:
            return self._solve(self.methods, penalty, start, self.settings.report)
        order = self.column_order
        report = self.settings.report and order.wrap_report(self.settings.report)
        solution = self._solve(self.methods, *order.reduce(penalty, start), report)
        return solution._replace(theta=order.expand_solution(solution.theta))

    def _solve(
        self,
        methods: MethodSequence,
        penalty: RidgePenalty,
        start: np.ndarray | None,
        report: Report | None,
    ) -> Solution:
        data, tolerance, seed = methods.data, self.tolerance, self.settings.seed
        max_iter = self.settings.max_iter
        values: list[float] = []
        # Bounds that turn out inactive should cost nothing, and L-BFGS cannot take them.
        unbounded = penalty.relax_bounds()
        if unbounded and not cost_model.count_first_order_iterations(data, True):
            unbounded = None
        # Along a path dual ascent is faster from its own start than L-BFGS from the last optimum.
        is_cold = start is None or self.has_ascended
        if is_cold and max_iter and dual_ascent.is_applicable(data, penalty):
            first = dual_ascent.solve_by_dual_ascent(cast(Dataset, data), penalty, tolerance, seed)
            self.has_ascended = bool(first and first.status == core.CERTIFIED)
            if first:
                start, values = first.theta, first.values
                if report:
                    report(first.theta, first.value)
                if self.has_ascended:
                    return first
        if start is None and max_iter:
            first_penalty = unbounded or penalty
            start, values = solve_in_row_space(data, first_penalty, max_iter, seed)
            if start is None:
                start = solve_on_sample(data, first_penalty, seed)
        if unbounded:
            solution = solve_with_relaxation(
                methods, unbounded, start, tolerance, max_iter - len(values), report
            ).prepend_values(values)
            if penalty.is_feasible(solution.theta):
                return solution
            start, values = solution.theta, []
        if not penalty.is_smooth and isinstance(data, Dataset):
            if self.working_set is None and cost_model.prefers_working_set(data):
                self.working_set = WorkingSet(data, seed)
            if self.working_set:
                solution, is_final = self.working_set.solve(
                    penalty, start, tolerance, max_iter, report
                )
                if is_final:
                    return solution
                start, values = solution.theta, solution.values
        max_iter -= len(values)
        return self._descend(methods, penalty, start, max_iter, report).prepend_values(values)

    def _descend(
        self,
        methods: MethodSequence,
        penalty: RidgePenalty,
        start: np.ndarray | None,
        max_iter: int,
        report: Report | None,
    ) -> Solution:
        """Solve the problem as it is, and try again by other means if that gives no certificate."""
        data, tolerance = methods.data, self.tolerance
        is_limited = self.is_small or cost_model.limits_newton(data, penalty.is_smooth)
        limit = min(max_iter, MAX_NEWTON_ITERATIONS) if is_limited else max_iter
        solution = solve_with_relaxation(methods, penalty, start, tolerance, limit, report)
        if solution.status == core.CERTIFIED:
            return solution

        def resume(methods: MethodSequence, tolerance: Tolerance) -> Solution:
            remaining = max_iter - len(solution.values)
            return solve_with_relaxation(
                methods, penalty, solution.theta, tolerance, remaining, report
            ).prepend_values(solution.values)

        has_vanished = solution.status == core.LOSS_VANISHED
        if has_vanished and not _is_separated(data, penalty, solution.theta):
            # Penalized columns in huge units made the loss this small, and the optimum is finite.
            tolerance = tolerance._replace(vanished_loss=tolerance.vanished_loss * 1e-50)
            solution = resume(methods, tolerance)
        # Rounding may prevent a tighter gap, so further attempts aim at the promised one.
        promise = self._get_tolerance(DEFAULT_TOL)
        is_promised = solution.gap <= promise.get_target(solution.value)
        if solution.status != core.STOPPED or len(solution.values) >= max_iter or is_promised:
            return solution
        if cost_model.allows_interior_point(data) and (
            central := solve_by_interior_point(cast(Dataset, data), penalty, promise)
        ):
            return central.prepend_values(solution.values)
        return resume(MethodSequence(data, self.settings.seed + 1), promise)


def _is_separated(data: AbstractDataset, penalty: RidgePenalty, theta: np.ndarray) -> bool:
    """Whether the loss stays near zero without the penalized columns."""
    table = theta.reshape(-1, data.n_outputs) * np.append(penalty.find_unpenalized(), True)[:, None]
    return data.evaluate(table.ravel()).loss < 1e-3 * data.total_weight / data.n_rows
