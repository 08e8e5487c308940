"""Solves a panel's weighted normal equations, after the primary fixed effects are eliminated.

With Z the reduced columns, D the primary indicators and B = D' W Z, the block D' W D is diagonal,
so the Schur complement S = Z' W Z - B' (D' W D)^-1 B costs one pass. A small S is factorized, and
a large one, whose block of fixed effects is sparse, is solved by conjugate gradients.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrs, dpstrf

from ..._data.panel import GramBlocks, Panel
from ..._kernels import core

MIN_TOTAL = 1e-290  # a level with less weight has no invertible diagonal entry
MIN_PIVOT = 2e-14  # relative to the diagonal before the elimination; a smaller one is rounding


class PivotedCholesky:
    """A basic solution of a semidefinite system, in the `is_free` unknowns."""

    def __init__(
        self, matrix: np.ndarray, diagonal: np.ndarray, is_free: np.ndarray, min_pivot: float
    ) -> None:
        """A pivot is zero if it is under `min_pivot` times that entry of `diagonal`."""
        is_usable = matrix.diagonal() > np.maximum(min_pivot * diagonal, MIN_TOTAL)
        self.indices = indices = (is_free & is_usable).nonzero()[0]
        if len(indices):
            scales = diagonal[indices, None] ** -0.5
            scaled = matrix.take(indices, axis=0).take(indices, axis=1) * scales * scales.T
            factor, pivots, rank, _ = dpstrf(scaled.T, min_pivot, 1, 1)
            order = pivots[:rank] - 1
            self.indices, self.scales = indices[order], scales[order]
            self.factor = np.asfortranarray(factor[:rank, :rank])

    def solve(self, right_sides: np.ndarray) -> np.ndarray:
        solutions = np.zeros(right_sides.shape)
        if len(self.indices) and right_sides.size:
            scaled = right_sides[self.indices] * self.scales
            solutions[self.indices] = dpotrs(self.factor, scaled, 1)[0] * self.scales
        return solutions


class SchurComplement(ABC):
    """Vectors are laid out as theta is. Reduced columns that are not `is_free` stay zero."""

    slope_columns: np.ndarray  # of S
    level_factor: Any = None  # a preconditioner, which also suits similar weights

    def __init__(
        self,
        panel: Panel,
        weight: np.ndarray,
        is_free: np.ndarray,
        min_diagonal: np.ndarray | None = None,
    ) -> None:
        """A fixed effect's diagonal entry is raised to `min_diagonal`, which damps its step."""
        self.panel, self.is_free, self.n_jobs = panel, is_free, panel.data.n_jobs
        blocks = panel.compute_gram_blocks(weight)
        if not np.isfinite(blocks.slopes).all():
            raise core.NotFiniteError
        self.sums_view, self.totals = blocks.sums.create_kernel_view(None, False), blocks.totals
        totals = np.concatenate([blocks.level_totals, blocks.totals])
        if min_diagonal is not None:
            totals = np.maximum(totals, min_diagonal[panel.slope_count : -1])
        level_count = len(blocks.level_totals)
        self.diagonal = np.concatenate([blocks.slopes.diagonal(), totals[:level_count]])  # Z' W Z
        totals = totals[level_count:]
        self.inverse_totals = (totals > MIN_TOTAL) / np.maximum(totals, MIN_TOTAL)
        self._build(blocks)

    @abstractmethod
    def _build(self, blocks: GramBlocks) -> None: ...

    @abstractmethod
    def _solve_reduced(
        self, right_sides: np.ndarray, has_slopes: bool, tolerance: float
    ) -> np.ndarray:
        """Solve with S, or with its block of fixed effects, for [reduced column, system]."""

    def has_min_diagonal(self, min_diagonal: np.ndarray) -> bool:
        count = self.panel.slope_count
        return bool((np.append(self.diagonal[count:], self.totals) >= min_diagonal[count:-1]).all())

    def _average_by_level(self, reduced: np.ndarray, sums_view: Any = None) -> np.ndarray:
        """Return each primary level's weighted mean of Z `reduced`, as [level, system]."""
        means, intercepts = (
            np.empty((len(self.totals), reduced.shape[1])),
            np.zeros(reduced.shape[1]),
        )
        if means.size:
            view = sums_view or self.sums_view
            core.predict(view, reduced, intercepts, None, core.SCORES, means, self.n_jobs)
            means *= self.inverse_totals[:, None]
        return means

    def _sum_levels(self, means: np.ndarray, sums_view: Any = None) -> np.ndarray:
        """Return B' `means`."""
        if not means.size:
            return np.empty((self.panel.reduced_size, 0))
        sums = core.multiply_transposed(sums_view or self.sums_view, means, self.n_jobs)
        return sums.reshape(-1, means.shape[1])[:-1]

    def solve(self, right_side: np.ndarray, tolerance: float) -> np.ndarray:
        """An iterative solver stops at a residual of `tolerance` times the first."""
        size, solution = self.panel.reduced_size, np.zeros(len(right_side))
        means = right_side[size:-1] * self.inverse_totals
        reduced = right_side[:size, None] - self._sum_levels(means[:, None])
        reduced = self._solve_reduced(reduced, True, tolerance)
        solution[:size] = reduced[:, 0]
        solution[size:-1] = means - self._average_by_level(reduced)[:, 0]
        return solution

    def regress_slopes(self, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """Regress each slope's column on the fixed effects.

        Return the coefficients as [reduced column, slope], and the residuals' Gram matrix.
        """
        effects = self._solve_reduced(self.slope_columns, False, tolerance)
        count = self.panel.slope_count
        return effects, self.slope_columns[:count] - self.slope_columns.T @ effects

    def append_primary_effects(self, effects: np.ndarray) -> np.ndarray:
        """Complete the coefficients of `regress_slopes`."""
        combinations = np.eye(*effects.shape) - effects
        return np.concatenate([effects, self._average_by_level(combinations)])


class FactoredSchurComplement(SchurComplement):
    def _build(self, blocks: GramBlocks) -> None:
        count, (first, second) = self.panel.slope_count, self.panel.level_pairs
        gram = np.diag(self.diagonal)
        gram[:count, :count], gram[count:, :count] = blocks.slopes, blocks.coupling
        gram[:count, count:], levels = blocks.coupling.T, gram[count:, count:]
        levels[first, second] = levels[second, first] = blocks.pair_totals
        between = core.compute_gram(self.sums_view, self.inverse_totals, None, None, self.n_jobs)
        gram -= between[:-1, :-1]
        self.matrix, self.slope_columns = gram, gram[:, :count]

    def factorize(self, has_slopes: bool, min_pivot: float = MIN_PIVOT) -> PivotedCholesky:
        is_free = self.is_free.copy()
        is_free[: self.panel.slope_count] &= has_slopes
        return PivotedCholesky(self.matrix, self.diagonal, is_free, min_pivot)

    @cached_property
    def _joint_factor(self) -> PivotedCholesky:
        return self.factorize(True)

    def _solve_reduced(
        self, right_sides: np.ndarray, has_slopes: bool, tolerance: float
    ) -> np.ndarray:
        return (self._joint_factor if has_slopes else self.factorize(False)).solve(right_sides)
