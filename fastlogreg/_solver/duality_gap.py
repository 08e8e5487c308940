"""Dual points for the methods other than Newton's. src/solvers/duality_gap.pxi has the gap."""

import math
from typing import Any

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._kernels import core
from .._objective.penalties import RidgePenalty, get_parameter_indices
from .types import Iterate

MAX_BLOCK_SIZE = 2000  # unpenalized parameters that a Newton correction can make feasible
MAX_REFINEMENTS = 2
MAX_MARGIN_FAILURES = 3  # before a relaxation is requested


def compute_divergence(weight: np.ndarray, q: np.ndarray, log_ratio: np.ndarray) -> float:
    """sum(weight * KL(q || p)) from log(q / p), in terms that are never negative."""
    divergence = float((weight * q * (log_ratio + np.expm1(-log_ratio))).sum())
    return math.inf if math.isnan(divergence) else divergence


class BlockModel:
    """The quadratic model at `theta` in some columns and the intercepts, with its factorization."""

    def __init__(
        self,
        data: AbstractDataset,
        penalty: RidgePenalty,
        columns: np.ndarray,
        hessian: np.ndarray,
        theta: np.ndarray,
    ) -> None:
        self.indices, penalty = get_parameter_indices(data, columns), penalty.take_columns(columns)
        self.model, self.ridge = core.QuadraticModel(penalty.kernel), penalty.curvatures
        self.model.load_hessian(hessian, False)
        self.origin = self.minimizer = theta[self.indices]

    def minimize(self, gradient: np.ndarray, sufficient_gain: float) -> float:
        """Set `minimizer`, roughly if it gains over `sufficient_gain`. Return the decrement."""
        arguments = self.origin, gradient[self.indices], core.Start.FACE, sufficient_gain
        _, self.minimizer, decrement = self.model.solve(*arguments)
        return float(decrement)

    def refine(self, slope: np.ndarray) -> np.ndarray:
        """Return the step, to full relative precision, that corrects a dual point of this slope."""
        change = (self.minimizer - self.origin).reshape(len(self.ridge), -1)
        block_slope = slope[self.indices] + (self.ridge[:, None] * change).ravel()
        step = np.zeros(len(slope))
        arguments = self.minimizer, block_slope, core.Start.REFINEMENT
        step[self.indices], self.minimizer, _ = self.model.solve(*arguments)
        return step


class DualityGap:
    """Corrects q = p along a given direction, then by Newton steps in unpenalized columns."""

    def __init__(self, data: AbstractDataset, penalty: RidgePenalty, oracle: Any = None) -> None:
        """A LocalOracle, if given, computes the corrections and can record them."""
        self.data, self.penalty, self.oracle = data, penalty, oracle
        self.block = np.flatnonzero(penalty.find_unpenalized())
        self.has_magnitudes = len(self.block) > 0
        if len(self.block) * data.n_outputs > MAX_BLOCK_SIZE:
            self.block = self.block[:0]  # then the gradient itself must vanish, up to rounding
        self.allows_relaxation, self.margin_failures = True, 0

    @property
    def needs_relaxation(self) -> bool:
        return self.allows_relaxation and self.margin_failures >= MAX_MARGIN_FAILURES

    def compute(
        self,
        iterate: Iterate,
        direction: np.ndarray | None,
        target: float,
        block: BlockModel | None = None,
    ) -> float:
        """`block`, if given, serves for the Newton steps in place of the unpenalized columns."""
        dual = core.DualPoint(self.penalty.kernel, iterate.gradient)
        if self.oracle:
            self.oracle.begin_dual_point(iterate.theta)
        correct = self.oracle.compute_correction if self.oracle else self.data.correct_dual
        spec = iterate.theta.copy(), 1.0, None, 0, 0.0, False
        gap, is_refined = math.inf, block is not None
        for refinement in range(1 + MAX_REFINEMENTS):
            if is_block_step := direction is None:
                block = block or self._build_block(iterate)
                direction = block.refine(dual.get_slope())
            has_magnitudes = self.has_magnitudes and not refinement
            dual.add_correction(correct(spec[0], direction, has_magnitudes, spec))
            gap, direction = dual.compute_gap(iterate.theta, iterate.loss), None
            if dual.divergence == math.inf:
                self.margin_failures += 1
                break
            is_final = gap < math.inf and (is_block_step or not len(self.block))
            if gap <= target or (is_final and not is_refined):
                break
        # After a failure, the rounding error of columns in huge units may be the obstacle.
        self.has_magnitudes |= gap > 1e3 * target
        return gap

    def _build_block(self, iterate: Iterate) -> BlockModel:
        if iterate.curvature and self.data.n_outputs == 1 and not len(self.block):
            hessian = np.array([iterate.curvature * self.data.intercept])
        else:
            hessian = self.data.compute_hessian(iterate.theta.copy(), self.block)
        return BlockModel(self.data, self.penalty, self.block, hessian, iterate.theta)
