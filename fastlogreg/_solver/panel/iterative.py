"""Solves with a large Schur complement, by preconditioned conjugate gradients."""

__lazy_modules__ = ["scipy.sparse.csgraph", "scipy.sparse.linalg"]

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from ..._data.panel import GramBlocks, Panel
from ..._kernels import core
from .schur_complement import MIN_PIVOT, MIN_TOTAL, PivotedCholesky, SchurComplement

CG_DAMPING = 1e-13  # of the diagonal: bounds the step along a redundancy that is not pinned
FACTOR_SHIFT = 1e-9  # of the diagonal: keeps the pivots of such a redundancy positive
FORMATION_COST = 2  # of a multiplication in a sparse matrix product, in entries of a product by B
PRODUCT_BLOCK = 2**22  # multiplications in one block of that product, which bound its memory
ENVELOPE_COST = 300  # multiplications for each row of the panel that a factorization may take
MAX_ENVELOPE_FILL = 10  # times the block's entries


class IterativeSchurComplement(SchurComplement):
    """The preconditioner is the slopes' block of S, and the diagonal of the rest.

    Where levels are poorly connected, as firms are by few movers, that takes many iterations.
    But then their block is far smaller than B, so it is formed, and if possible factorized.
    """

    def _build(self, blocks: GramBlocks) -> None:
        count, size = self.panel.slope_count, self.panel.reduced_size
        between = self._sum_levels(self._average_by_level(np.eye(size, count)))
        self.slope_columns = np.vstack([blocks.slopes, blocks.coupling]) - between
        self.slope_factor = PivotedCholesky(
            self.slope_columns[:count], self.diagonal[:count], self.is_free[:count], MIN_PIVOT
        )
        self.sparse_sums = replace(blocks.sums, dense=None, positions=None)
        self.sparse_view = self.sparse_sums.create_kernel_view(None, False)
        squares = core.compute_moments(self.sparse_view, self.inverse_totals, self.n_jobs)[:, 1]
        self.level_totals = self.diagonal[count:, None] * (1 + CG_DAMPING)
        self.level_diagonal = self.level_totals - squares[count:, None]
        self.pairs = self.formed_block = None
        if len(blocks.pair_totals):
            indices = np.hstack([self.panel.level_pairs, self.panel.level_pairs[::-1]])
            entries = np.tile(blocks.pair_totals, 2), tuple(indices)
            self.pairs = sp.coo_array(entries, (size - count, size - count))
        # The iterations that cost as much as forming the block; infinite once that was tried.
        self.budget = 12 + FORMATION_COST * count_mean_entries(self.panel)

    def _multiply_levels(self, vectors: np.ndarray) -> np.ndarray:
        """The fixed effects' block of S times `vectors`."""
        if self.formed_block is not None:
            return self.formed_block @ vectors
        count, view = self.panel.slope_count, self.sparse_view
        padded = np.concatenate([np.zeros((count, vectors.shape[1])), vectors])
        product = self.level_totals * vectors
        product -= self._sum_levels(self._average_by_level(padded, view), view)[count:]
        return product if self.pairs is None else product + self.pairs @ vectors

    def _form_level_block(self) -> Any:
        """Return None if its products would be the slower."""
        sums = self.sparse_sums.to_centered_array()
        block = sp.diags_array(self.level_totals[:, 0], format="csr")
        block = block if self.pairs is None else block + self.pairs.tocsr()
        max_entries, products = block.nnz + sums.nnz, sums.nnz * count_mean_entries(self.panel)
        row_count = max(int(sums.shape[0] * PRODUCT_BLOCK / products), 1)
        for start in range(0, sums.shape[0], row_count):
            rows = slice(start, start + row_count)
            part = sums[rows, self.panel.slope_count :]
            part.data *= np.sqrt(self.inverse_totals[rows]).repeat(np.diff(part.indptr))
            block = block - part.T.tocsr() @ part
            if block.nnz > max_entries:
                return None
        return block

    def _solve_reduced(
        self, right_sides: np.ndarray, has_slopes: bool, tolerance: float
    ) -> np.ndarray:
        count, columns = self.panel.slope_count, self.slope_columns
        is_usable = self.is_free[count:] & (self.level_diagonal[:, 0] > MIN_TOTAL)
        inverses = is_usable[:, None] / np.maximum(self.level_diagonal, MIN_TOTAL)
        inverses = inverses.repeat(right_sides.shape[1], axis=1)

        def precondition_levels(residuals: np.ndarray) -> np.ndarray:
            result = inverses * residuals
            if self.level_factor is not None:
                levels, factor = self.level_factor
                result[levels] = factor.solve(residuals[levels])
            return result

        def multiply(vectors: np.ndarray) -> np.ndarray:
            levels = self._multiply_levels(vectors[count:]) + columns[count:] @ vectors[:count]
            return np.concatenate([columns.T @ vectors, levels])

        def precondition(residuals: np.ndarray) -> np.ndarray:
            slopes = self.slope_factor.solve(residuals[:count])
            return np.concatenate([slopes, precondition_levels(residuals[count:])])

        system = (
            (multiply, precondition) if has_slopes else (self._multiply_levels, precondition_levels)
        )
        solutions, rows = np.zeros(right_sides.shape), slice(0 if has_slopes else count, None)
        arrays = solutions[rows], right_sides[rows].copy(), np.full(len(solutions.T), tolerance)
        if not _run_conjugate_gradients(*system, *arrays, self.budget):
            self.budget, self.formed_block = math.inf, self._form_level_block()
            if self.formed_block is not None:
                max_cost = max(ENVELOPE_COST * self.panel.data.n_rows, 1e7)
                self.level_factor = _factorize_envelope(self.formed_block, is_usable, max_cost)
            _run_conjugate_gradients(*system, *arrays, self.budget)
        return solutions


def _factorize_envelope(block: Any, is_usable: np.ndarray, max_cost: float) -> Any:
    """Return an order of the levels and their sparse factor; None if it would have much fill.

    A narrow envelope is typical of chains of levels, where conjugate gradients are slowest.
    """
    degrees = np.diff(block.indptr)
    is_dense = degrees > 10 * np.median(degrees[is_usable]) + 20  # such as years beside firms
    levels = (is_usable & ~is_dense).nonzero()[0]
    levels = levels[reverse_cuthill_mckee(block[levels][:, levels], symmetric_mode=True)]
    levels = np.append(levels, (is_usable & is_dense).nonzero()[0])
    ordered = block[levels][:, levels]
    widths = np.arange(len(levels)) - np.minimum.reduceat(ordered.indices, ordered.indptr[:-1])
    dense_count = np.count_nonzero(is_usable & is_dense)
    if (
        widths.sum() > MAX_ENVELOPE_FILL * block.nnz
        or ((widths[: len(levels) - dense_count] + float(dense_count)) ** 2).sum() > max_cost
    ):
        return None
    shifted = ordered + sp.diags_array(FACTOR_SHIFT * ordered.diagonal())
    return levels, splu(shifted.tocsc(), "NATURAL", 0.0, options={"SymmetricMode": True})


def _run_conjugate_gradients(
    multiply: Callable[[np.ndarray], np.ndarray],
    precondition: Callable[[np.ndarray], np.ndarray],
    solutions: np.ndarray,
    residuals: np.ndarray,
    tolerances: np.ndarray,
    max_iterations: float,
) -> bool:
    """Update the arrays, for a later run, and return whether the `tolerances` were met.

    Each column is a system of its own. SciPy's solver would take a product for each.
    """
    directions = precondition(residuals)
    norms = np.einsum("ij,ij->j", residuals, directions)
    targets = tolerances**2 * norms
    is_active = norms > targets
    for _ in range(int(min(max_iterations, 100 + 5 * len(residuals)))):
        if not is_active.any():
            break
        products = multiply(directions)
        curvatures = np.einsum("ij,ij->j", directions, products)
        is_active &= curvatures > 0
        lengths = np.where(is_active, norms / curvatures, 0.0)
        solutions += lengths * directions
        residuals -= lengths * products
        preconditioned, old_norms = precondition(residuals), norms
        norms = np.einsum("ij,ij->j", residuals, preconditioned)
        is_active &= norms > targets
        directions *= np.where(is_active, norms / old_norms, 0.0)
        directions += preconditioned
    tolerances[:] = np.where(is_active, np.sqrt(targets / norms), 1.0)
    return not is_active.any()


def count_mean_entries(panel: Panel) -> float:
    """The mean length of the sparse row of B that an entry is in."""
    lengths = np.diff(panel.entry_starts).astype(np.float64)
    return float(lengths @ lengths) / max(lengths.sum(), 1)
