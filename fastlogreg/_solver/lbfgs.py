"""Preconditioned L-BFGS, for a smooth penalty on too many parameters for Newton's method."""

import math

import numpy as np

from .._data.abstract_dataset import AbstractDataset, Evaluation
from .._kernels import core
from .._objective.penalties import RidgePenalty
from . import cost_model
from .duality_gap import DualityGap
from .preconditioners import class_blocks
from .preconditioners.class_blocks import ClassBlockPreconditioner
from .preconditioners.kronecker import KroneckerPreconditioner
from .types import Iterate

INITIAL_SCALE = 0.1  # of a first Kronecker step, which the correlations that it omits make too long
MIN_HISTORY_SIZE = 6  # it keeps as many more pairs as cost a small part of a pass
STALLED_DECREMENT = (
    1e-7  # times the target; if the gap is still open here, only a Hessian closes it
)
MIN_BUDGET = 6  # iterations that a preconditioner may cost; it grows with the passes so far


class LbfgsMethod:
    extrapolation_slope = 0.9  # the history corrects a short step at no cost

    def __init__(
        self, data: AbstractDataset, penalty: RidgePenalty, seed: int, is_warm_start: bool
    ) -> None:
        self.data, self.penalty, self.seed, self.is_warm_start = data, penalty, seed, is_warm_start
        self.oracle = core.CallbackOracle(data, self._evaluate)
        size = int((data.pass_cost + 5e5) / (6 * data.n_parameters))
        self.history = core.LbfgsHistory(
            max(size, MIN_HISTORY_SIZE), data.n_parameters, data.n_jobs
        )
        self.preconditioner: KroneckerPreconditioner | ClassBlockPreconditioner | None = None
        self.last_moments: Evaluation | None = (
            None  # from a pass that the preconditioner has not used
        )
        self.means = np.zeros(data.n_columns)  # of the columns, weighted by curvature
        self.has_fallback = cost_model.estimate_hessian_cost(data) < cost_model.FALLBACK_COST
        self.set_penalty(penalty)

    def set_penalty(self, penalty: RidgePenalty) -> None:
        extra = penalty.curvatures - self.penalty.curvatures
        self.history.add_ridge(extra.repeat(self.data.n_outputs) if len(self.history) else None)
        self.penalty, self.duality_gap = penalty, DualityGap(self.data, penalty)
        ridge = penalty.curvatures[:-1]
        self.inverse_ridge = np.divide(1, ridge, out=np.zeros_like(ridge), where=ridge > 0)
        self.has_unpenalized = not ridge.all()
        self.pass_count = self.rebuild_due = self.built_at = 0
        self.built_value = self.decrement = math.inf
        self.is_stalled = False
        self.gap_ratio = 1.0  # of the last duality gap to its estimate

    def _evaluate(self, theta: np.ndarray) -> Evaluation:
        """The moments for a new preconditioner cost little as part of a pass."""
        has_moments, self.pass_count = self.pass_count >= self.rebuild_due, self.pass_count + 1
        evaluation = self.data.evaluate(theta, has_moments)
        self.last_moments = evaluation if has_moments else None
        return evaluation

    def compute_direction(
        self, state: tuple, target: float, is_last: bool, next_theta: np.ndarray
    ) -> tuple[float, bool]:
        iterate, gap = Iterate(*state), math.inf
        if self.is_warm_start and self.decrement <= target and len(self.history) > 2:
            return self.decrement, False  # only an estimate, but such a fit is never returned
        estimate = self._estimate_gap(iterate, target)
        if is_last or self.gap_ratio * estimate <= target:
            gap = self.duality_gap.compute(iterate, None, target)
            if gap <= target or is_last or self.duality_gap.needs_relaxation:
                return gap, self.duality_gap.needs_relaxation
            self.gap_ratio = min(gap, 30 * target) / max(estimate, 1e-290)
        if self.has_fallback and self.decrement < STALLED_DECREMENT * target:
            next_theta[:], self.is_stalled = iterate.theta, True
            return gap, False
        if self.last_moments is not None or self.preconditioner is None:
            self._rebuild_preconditioner(iterate)
        elif iterate.value < 0.97 * self.built_value:  # the curvature has changed too
            self.rebuild_due = min(self.rebuild_due, 2 * self.built_at + self._get_min_age())
        assert self.preconditioner is not None
        reduced = self.history.reduce(iterate.gradient)
        change, curvature = self.history.get_latest() if len(self.history) else (reduced, None)
        next_theta[:], form = self.preconditioner.solve(reduced, change)
        scale = (
            1.0 if form is None else curvature / max(form, 1e-290) if curvature else INITIAL_SCALE
        )
        self.decrement = self.history.restore(next_theta, scale, iterate.theta, iterate.gradient)
        return gap, False

    def _estimate_gap(self, iterate: Iterate, target: float) -> float:
        """The ridge's bound, with the means of an earlier point for the intercept's correction."""
        if self.decrement > 30 * target and self.pass_count > 1:
            return math.inf
        table = iterate.gradient.reshape(-1, self.data.n_outputs)
        # The square of table - means * intercepts, expanded so that no temporary has theta's size.
        slopes, intercepts, weighted = table[:-1], table[-1], self.means * self.inverse_ridge
        estimate = np.einsum("jk,jk->j", slopes, slopes) @ self.inverse_ridge
        estimate += (weighted @ self.means * intercepts - 2 * (weighted @ slopes)) @ intercepts
        estimate = abs(float(estimate)) / 2
        return estimate + self.decrement if self.has_unpenalized else estimate

    def _get_min_age(self) -> int:
        return 12 if cost_model.is_mostly_dense(self.data) else 3

    def _rebuild_preconditioner(self, iterate: Iterate) -> None:
        data, point = self.data, self.last_moments
        if point is None or not np.array_equal(point.theta, iterate.theta):
            point = data.evaluate(iterate.theta.copy(), moments=True)
        if not np.isfinite(point.moments).all():
            raise core.NotFiniteError
        budget = cost_model.estimate_iteration_cost(data) * max(MIN_BUDGET, self.pass_count / 2)
        self.seed += 1
        if class_blocks.is_worthwhile(data, point, self.pass_count):
            self.preconditioner = ClassBlockPreconditioner(data, self.penalty, point, self.seed)
            self.history.clear()
        else:
            self.preconditioner = KroneckerPreconditioner(
                data, self.penalty, point, budget, self.seed, self.preconditioner
            )
        self.means = point.moments[:, 0] * (data.intercept / max(point.curvature, 1e-290))
        self.built_at, self.built_value, self.last_moments = self.pass_count, iterate.value, None
        self.rebuild_due = 6 * self.built_at + self._get_min_age()

    def observe_step(self, old: tuple, new: tuple, length: float) -> None:
        self.history.add(*old[:2], *new[:2])
        if length < 1 and isinstance(self.preconditioner, ClassBlockPreconditioner):
            # Some class has more curvature than its block shows.
            age = math.ceil(class_blocks.count_build_iterations(self.data) / 2)
            self.rebuild_due = min(self.rebuild_due, self.built_at + age)

    def escalate(self) -> bool:
        """Restart once with a new preconditioner."""
        has_history, self.preconditioner = len(self.history) > 1, None
        self.history.clear()
        self.duality_gap.has_magnitudes = True
        return has_history and not self.is_stalled and self.decrement > 1e-20 * self.built_value
