"""Finds the cone of separating directions, and the coefficients whose sign is constant on it.

A direction separates if it lowers no row's margin against any wrong class, and raises one. The
search is confined to the null space of the overlapping pairs, and generates constraints as needed.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, eigh, null_space, solve_triangular

from .._data.abstract_dataset import AbstractDataset
from .collinearity import compute_weighted_gram, has_full_rank
from .farkas import SignProver
from .linear_algebra import factorize_regularized
from .pairs import (
    compute_margin_gram,
    compute_overlap_gram,
    find_distinct_rows,
    find_violated_pairs,
    normalize_rows,
)
from .screening import SignCounts

MARGIN_TOLERANCE = 1e-7  # for unit pairs and directions
VANISHED_TERM = 0.1  # of exp(-margin); an equality's is at least 1 in some pair
MAX_NEWTON_ITERATIONS = 200
PAIR_BATCH_SIZE = 300  # pairs added at a time, beyond a multiple of the cone's dimension
SIGN_BUDGET = 2e10  # floating-point operations for the proofs of signs: about half a second


class Separation(NamedTuple):
    """Coefficients are ordered by `get_identified_indices`."""

    span: np.ndarray  # columns that span the separating directions; empty if not computed
    signs: np.ndarray  # of each coefficient: 0 if finite, +-1 if infinite, NaN if undetermined
    sign_counts: SignCounts | None = None  # of all columns, for the warning


def find_separation(
    data: AbstractDataset, theta: np.ndarray, max_sign_dimension: float
) -> Separation | None:
    """`data` has weights of 0 or 1 and no offset, and `theta` is its converged fit.

    Signs stay undetermined if the cone has more than `max_sign_dimension` dimensions.
    """
    overlap_gram = data.sum_partitions(compute_overlap_gram, theta)
    if has_full_rank(overlap_gram):  # on its own scale, which an outlier elsewhere cannot distort
        return None
    gram = compute_weighted_gram(data, np.arange(data.n_columns))
    factor = factorize_regularized(gram)
    # In whitened coordinates the columns are orthonormal, so thresholds are independent of units.
    whitener = solve_triangular(factor, np.eye(len(gram)), lower=True).T

    def multiply_by_class(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        blocks = vectors.reshape(len(data.class_weights) - 1, len(gram), -1)
        return (matrix @ blocks).reshape(vectors.shape)

    basis = np.eye(len(overlap_gram))
    if overlap_gram.any():
        rounding = 1e-14 * (gram.diagonal() / factor.diagonal() ** 2).max()
        whitened = multiply_by_class(whitener.T, multiply_by_class(whitener.T, overlap_gram).T)
        eigenvalues, basis = eigh(whitened, driver="evd")
        basis = basis[:, eigenvalues < max(1e-8, rounding)]
        if not basis.size:
            return None
        # Rounding error hides small eigenvalues of a Gram matrix, so recompute them from the data.
        margin_gram = data.sum_partitions(
            compute_margin_gram, theta, multiply_by_class(whitener, basis)
        )
        eigenvalues, rotation = eigh(margin_gram, driver="evd")
        threshold = max(1e-20, 1e6 * rounding**2, 1e-14 * eigenvalues[-1])
        basis = basis @ rotation[:, eigenvalues < threshold]
        if not basis.size:
            return None
    table = theta.reshape(-1, data.n_outputs)
    table = table if data.n_outputs == 1 else table[:, 1:] - table[:, :1]
    whitened_fit = factor.T @ table[np.arange(-data.intercept, data.n_columns)]
    cone = _Cone(data, theta, multiply_by_class(whitener, basis))
    interior = cone.find_interior_point(whitened_fit.T.ravel() @ basis)
    if interior is None:
        return None
    to_origin = np.eye(len(gram))
    if data.intercept:
        to_origin[0, 1:] = -data.center
    to_origin /= np.linalg.norm(to_origin @ whitener, axis=1, keepdims=True)
    coefficients = multiply_by_class(to_origin, cone.basis)
    is_unbounded = np.linalg.norm(coefficients, axis=1) > 10 * MARGIN_TOLERANCE
    signs = np.where(is_unbounded, np.nan, 0.0)
    if len(interior) <= max_sign_dimension:
        signs[is_unbounded] = cone.find_signs(coefficients[is_unbounded], interior)
    return Separation(cone.basis, signs)


class _Cone:
    """The directions `basis @ point` that lower no margin, bounded by a growing list of pairs."""

    def __init__(self, data: AbstractDataset, theta: np.ndarray, basis: np.ndarray) -> None:
        self.data, self.theta, self.basis = data, theta, basis
        self.pairs = np.empty((0, basis.shape[1]))  # unit rows

    def _add_violated_pairs(
        self, points: np.ndarray, min_margin: float, priority: np.ndarray
    ) -> np.ndarray:
        """Return which rows of `points` violate a pair; all false if no pair is new."""
        count = PAIR_BATCH_SIZE + 3 * len(priority)
        pairs, is_violated = find_violated_pairs(
            self.data, self.theta, self.basis, points.T, min_margin, priority, count
        )
        old_count, pairs = len(self.pairs), np.vstack([self.pairs, pairs])
        self.pairs = pairs[find_distinct_rows(pairs)]
        return is_violated & (len(self.pairs) > old_count)

    def find_interior_point(self, point: np.ndarray) -> np.ndarray | None:
        """Return a point that raises every margin that any can; shrink `basis` to their span."""
        while len(point):
            point = point / max(np.linalg.norm(point), 1e-300)
            has_new_pairs = self._add_violated_pairs(point[None], np.inf, point).any()
            if not len(self.pairs):
                break
            if (self.pairs @ point).min() > (MARGIN_TOLERANCE if has_new_pairs else 0):
                return point
            while len(point):
                point, is_equality = _maximize_margins(self.pairs)
                if not is_equality.any():
                    break
                triangle = np.linalg.qr(self.pairs[is_equality], mode="r")
                subspace = null_space(triangle, MARGIN_TOLERANCE)
                self.basis, point = self.basis @ subspace, point @ subspace
                self.pairs = normalize_rows(self.pairs[~is_equality] @ subspace, MARGIN_TOLERANCE)
        return None

    def find_signs(self, coefficients: np.ndarray, interior: np.ndarray) -> np.ndarray:
        """Return the sign of each row of `coefficients` on the cone; NaN where it is not proved."""
        coefficients = normalize_rows(coefficients, 0.0)
        values = coefficients @ interior
        signs = np.sign(values)
        if len(interior) == 1:
            return signs
        undecided = np.flatnonzero(abs(values) > MARGIN_TOLERANCE)
        is_proved, prover = np.zeros(len(signs), bool), SignProver(interior, SIGN_BUDGET)
        pair_count = self.data.n_rows * (len(self.data.class_weights) - 1)
        while len(undecided):
            targets = signs[undecided, None] * coefficients[undecided]
            is_proved[undecided], points = prover.prove(self.pairs, targets)
            # A counterexample to the listed pairs must be checked against all pairs.
            has_point = points.any(axis=1)
            undecided, points = undecided[has_point], points[has_point]
            prover.budget -= 4 * min(pair_count, 50_000) * points.size
            if prover.budget < 0 or not len(points):
                break
            undecided = undecided[self._add_violated_pairs(points, -MARGIN_TOLERANCE, interior)]
        return np.where(is_proved, signs, np.nan)


def _maximize_margins(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a point where every margin is positive, or else some pairs that must be equalities.

    Newton's method minimises sum(exp(-margins)). The term of a pair vanishes if any point of the
    cone gives it a positive margin. A ridge rules out margins under MARGIN_TOLERANCE.
    """
    ridge = MARGIN_TOLERANCE**2
    point, margins = np.zeros(pairs.shape[1]), np.zeros(len(pairs))
    for _ in range(MAX_NEWTON_ITERATIONS):
        terms = np.exp(-margins)
        if not (terms > VANISHED_TERM).any():
            break
        scaled = pairs * np.sqrt(terms)[:, None]
        factor = factorize_regularized(scaled.T @ scaled + ridge * np.eye(len(point)))
        descent = terms @ pairs - ridge * point
        step = cho_solve((factor, True), descent)
        if step @ descent < 1e-7:
            break
        changes, lengths = pairs @ step, 2.0 ** np.arange(-24, 4)[:, None]
        values = np.exp(np.minimum(-margins - lengths * changes, 600)).sum(axis=1)
        values += ridge / 2 * np.square(point + lengths * step).sum(axis=1)
        point = point + lengths[values.argmin()] * step
        margins = pairs @ point
    return point, np.exp(-margins) > VANISHED_TERM
