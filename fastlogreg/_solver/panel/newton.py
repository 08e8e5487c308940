"""Newton's method for a panel, as a method of the one descent loop."""

import math
from collections.abc import Callable

import numpy as np

from ..._data.panel import Panel
from ..._data.products import multiply_transposed
from ..._kernels import core
from ..._objective.penalties import PINNING_RIDGE, build_penalty
from ..minimize import ABSOLUTE_FACTOR, DEFAULT_TOL, FULL_PRECISION, Result, Solver, SolverSettings
from ..types import Iterate, Solution
from .cost_model import choose_schur_complement
from .schur_complement import SchurComplement

MAX_ITERATIONS = 200
MAX_LEVEL_STEP = 3.0  # in log odds, from a level's own gradient: Newton's step can overshoot
SATURATED_TOTAL = 0.01  # a level with less curvature, in rows of least weight, has only sure rows
VANISHED_TOTAL = 1e-14  # the same, where its loss is below any target
MAX_OFFSET_RANGE = 10.0  # in log odds; the start cancels as much of a wider offset as it can
SETTLED_CHANGE = 2e-5  # of a typical score, from one slope's last step
MAX_UNSETTLED = 12  # further iterations for that
MAX_REFINEMENTS = 4  # of a dual point; each removes most of the last solve's residual
REFINEMENT_TOLERANCE = 1e-5
TAIL_DECREMENT = 1e-7  # of the objective: from here, a step that stays long suggests separation

# From theta, the Newton step and its decrement, to whether the step reveals separation.
type SeparationTest = Callable[[np.ndarray, np.ndarray, float], bool]


class BlockEliminationMethod:
    extrapolation_slope = 0.9  # never lengthens a step along a separating direction

    def __init__(
        self,
        panel: Panel,
        weight: np.ndarray | None,
        is_free: np.ndarray,
        is_separated: SeparationTest,
    ) -> None:
        """The reduced columns that are not `is_free` are held at zero."""
        self.panel, self.is_free, self.is_separated = panel, is_free, is_separated
        self.data = data = panel.data if weight is None else panel.data.replace(weight=weight)
        ridge = np.zeros(data.n_columns)
        ridge[: len(is_free)][~is_free] = PINNING_RIDGE
        self.penalty, self.oracle = build_penalty(data, ridge), core.LocalOracle(data.examples)
        self.schur_type = choose_schur_complement(panel)
        self.min_weight = 1.0
        if data.weight is not None:
            self.min_weight = data.weight.min(where=data.weight > 0, initial=math.inf)
        self.forcing = 0.02  # the relative residual of the next iterative solve
        self.theta, self.step = self._estimate_start(), np.zeros(data.n_parameters)
        self.curvatures = self.oracle.get_row_curvatures(self.theta)  # each pass overwrites them
        self.schur = self.schur_type(panel, self.curvatures, is_free)
        squares = self.schur.diagonal[: panel.slope_count]
        self.slope_scales, self.unsettled_count = np.sqrt(squares / self.schur.totals.sum()), 0

    def _update_hessian(self, theta: np.ndarray, gradient: np.ndarray) -> None:
        min_diagonal = abs(gradient) / MAX_LEVEL_STEP
        if np.array_equal(theta, self.theta) and self.schur.has_min_diagonal(min_diagonal):
            return
        level_factor = self.schur.level_factor
        del self.schur  # before the next one takes as much memory
        self.theta, self.curvatures = theta.copy(), self.oracle.get_row_curvatures(theta)
        self.schur = self.schur_type(self.panel, self.curvatures, self.is_free, min_diagonal)
        self.schur.level_factor = level_factor

    def minimize(self) -> Result:
        """Fit to full precision. `schur` and `curvatures` are left at the last step's start."""
        data, kernel = self.data, self.penalty.kernel
        tolerance = Solver(data, SolverSettings(FULL_PRECISION)).tolerance
        method = core.CallbackMethod(self, self.oracle, kernel)
        arguments = None, self.theta, -math.inf, tuple(tolerance), MAX_ITERATIONS, 0.0, None
        theta, loss, _, values, gap, status, _ = Solution(*core.minimize(method, *arguments))
        if status == core.CERTIFIED and np.array_equal(theta, self.theta):
            next_loss = data.compute_loss(theta + self.step)  # it leaves only rounding error
            if next_loss <= loss * (1 + 1e-13):
                theta, loss, gap = theta + self.step, next_loss, gap + max(next_loss - loss, 0)
        promise = min(DEFAULT_TOL * loss, ABSOLUTE_FACTOR * DEFAULT_TOL * min(self.min_weight, 1))
        converged = status == core.CERTIFIED or gap <= promise
        return Result(theta, loss, values or [loss], converged, gap / loss if loss else math.inf)

    def _estimate_start(self) -> np.ndarray:
        """Give each primary level its smoothed log odds."""
        data, panel, theta = self.data, self.panel, np.zeros(self.data.n_parameters)

        def sum_by_level(values: np.ndarray) -> np.ndarray:
            values = values if data.weight is None else values * data.weight
            return np.add.reduceat(values, panel.row_starts[:-1], dtype=np.float64)

        events, non_events = sum_by_level(data.y), sum_by_level(1 - data.y)
        smoothing = 1e-3 * (events + non_events) + 1e-300
        effects = np.log((events + smoothing) / (non_events + smoothing))
        if data.offset is not None and np.ptp(data.offset) > MAX_OFFSET_RANGE:
            weight = data.get_row_weights()
            sums = multiply_transposed(data, (weight * data.offset)[:, None])
            theta -= self.schur_type(panel, weight, self.is_free).solve(sums, 1e-8)
        elif data.offset is not None:
            effects -= sum_by_level(data.offset) / (events + non_events + 1e-300)
        theta[panel.spans[panel.primary]] += effects
        return theta

    def compute_direction(
        self, current: tuple, target: float, is_last: bool, next_theta: np.ndarray
    ) -> tuple[float, bool]:
        iterate = Iterate(*current)
        self._update_hessian(iterate.theta, iterate.gradient)
        theta, gradient, schur = self.theta, iterate.gradient, self.schur
        self.step = step = schur.solve(-gradient, self.forcing)
        decrement, gap = -float(gradient @ step), math.inf
        self.forcing = min(max(math.sqrt(abs(decrement) / iterate.value), 1e-5), self.forcing)
        if is_last or (decrement < 1.5 * target and self._is_settled(step)):
            gap = self._compute_gap(iterate)
        limit = min(max(TAIL_DECREMENT * iterate.value / self.min_weight, 1e-6), 1e-3)
        is_tail = gap > target and decrement < limit * self.min_weight
        is_long = is_tail and abs(self.panel.compute_scores(step)).max() > 0.5
        if is_long and self.is_separated(theta, step, decrement):
            return math.inf, True
        np.add(theta, self.step, out=next_theta)
        self._extend_saturated_steps(schur, gradient, next_theta)
        return gap, False

    def _is_settled(self, step: np.ndarray) -> bool:
        """A slope that few rows determine can still move, and change its error, within the gap."""
        self.unsettled_count += 1
        changes = abs(step[: self.panel.slope_count]) * self.slope_scales
        return self.unsettled_count > MAX_UNSETTLED or bool((changes < SETTLED_CHANGE).all())

    def _compute_gap(self, iterate: Iterate) -> float:
        """Replace `step` by the correction that gives the dual point, which is more accurate.

        The rows of a level whose loss has vanished leave q no margin. Without them the objective
        is lower everywhere, so its gap plus their loss is a gap of the whole.
        """
        theta, oracle, schur, step = self.theta, self.oracle, self.schur, self.step
        gradient, loss = iterate.gradient, iterate.loss
        if (is_kept := self._find_unsaturated_rows()) is not None:
            weight = is_kept * (1.0 if self.data.weight is None else self.data.weight)
            relaxed = self.data.replace(weight=weight)
            evaluation, oracle = relaxed.evaluate(theta), core.LocalOracle(relaxed.examples)
            schur = self.schur_type(self.panel, self.curvatures * is_kept, self.is_free)
            gradient, loss = evaluation.gradient, evaluation.loss
            step = schur.solve(-gradient, self.forcing)
        dual, correction = core.DualPoint(self.penalty.kernel, gradient), step
        spec = theta, 1.0, None, 0, 0.0, False
        for index in range(1 + MAX_REFINEMENTS):
            if index:
                correction = schur.solve(-dual.get_slope(), REFINEMENT_TOLERANCE)
                step = step + correction
            dual.add_correction(oracle.compute_correction(theta, correction, not index, spec))
            gap = dual.compute_gap(theta, loss)
            if gap < math.inf:
                self.step = step
            if gap < math.inf or dual.divergence == math.inf:
                break
        return gap + max(iterate.loss - loss, 0)

    def _find_unsaturated_rows(self) -> np.ndarray | None:
        """Return None for all rows."""
        panel, data = self.panel, self.data
        is_saturated = np.append(self.schur.diagonal, self.schur.totals) < (
            VANISHED_TOTAL * self.min_weight
        )
        if not is_saturated[panel.slope_count :].any():
            return None
        is_dropped = np.zeros(data.n_rows, bool)
        for codes, span in zip(panel.codes, panel.spans, strict=True):
            is_dropped |= is_saturated[span][codes]
        if data.weight is not None and not data.weight[is_dropped].any():
            return None
        return ~is_dropped | (panel.compute_margins(self.theta, data.offset) <= 0)

    def _extend_saturated_steps(
        self, schur: SchurComplement, gradient: np.ndarray, next_theta: np.ndarray
    ) -> None:
        """Where a level's loss is a exp(t) + b exp(-t), Newton's step is tanh of the exact one."""
        totals = schur.totals / self.min_weight
        if len(levels := (totals < SATURATED_TOTAL).nonzero()[0]):
            indices = levels + self.panel.reduced_size
            steps, limits = -gradient[indices] * schur.inverse_totals[levels], 4 * totals[levels]
            is_tail = abs(steps) < 1 + limits + 1e-9  # otherwise a row is misclassified
            steps = steps.clip(limits - 1 + 1e-12, 1 - limits - 1e-12)
            next_theta[indices] += is_tail * (np.arctanh(steps) - steps)

    def observe_step(self, old: tuple, new: tuple, length: float) -> None:
        """Each iteration builds a new Hessian, so there is no state to update."""

    def escalate(self) -> bool:
        is_inexact, self.forcing = self.forcing > 1e-8, 1e-8
        return is_inexact
