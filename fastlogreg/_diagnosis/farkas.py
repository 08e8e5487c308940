"""Decides whether target @ c >= 0 holds on the whole cone {c: pairs @ c >= 0}.

By Farkas' lemma, either the target is a non-negative combination of the pairs, or some point of
the cone is a counterexample. Douglas-Rachford iterations look for both certificates for all targets
at once, by matrix products. Non-negative least squares decides the remaining targets one by one.
"""

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.optimize import nnls

TOLERANCE = 1e-6  # of the cosine between a target and its counterexample
MIN_ITERATIONS = 3  # enough for a cone with linearly independent pairs, as levels give


class SignProver:
    """`budget` bounds the work of all calls, in floating-point operations at the speed of BLAS."""

    def __init__(self, interior: np.ndarray, budget: float) -> None:
        self.interior, self.budget = interior, budget

    def prove(self, pairs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows of `targets` are proved, and a unit counterexample (or zeros) for each.

        A target has neither if the budget runs out.
        """
        is_proved, counterexamples = np.zeros(len(targets), bool), np.zeros(targets.shape)
        pair_count, size = pairs.shape
        nnls_cost = 40 * pair_count * size**2
        if pair_count >= size and nnls_cost * len(targets) > 1e7:
            self._iterate(pairs, targets, is_proved, counterexamples, nnls_cost)
        for j in np.flatnonzero(~is_proved & ~counterexamples.any(axis=1)):
            if self.budget < nnls_cost:
                break
            self.budget -= nnls_cost
            multipliers = nnls(pairs.T, targets[j], maxiter=100 * pair_count)[0]
            residual = multipliers @ pairs - targets[j]
            is_proved[j] = (norm := np.linalg.norm(residual)) < TOLERANCE
            counterexamples[j] = 0 if is_proved[j] else residual / norm
        return is_proved, counterexamples

    def _iterate(
        self,
        pairs: np.ndarray,
        targets: np.ndarray,
        is_proved: np.ndarray,
        counterexamples: np.ndarray,
        nnls_cost: float,
    ) -> None:
        """Look for multipliers >= 0 with multipliers @ Q = target R^-1; fill in the results."""
        # Scaled so that every margin at `interior` is 1, which makes the cone nearly round.
        Q, R = qr(pairs / (pairs @ self.interior)[:, None], mode="economic")
        pivots = abs(R.diagonal())
        if not pivots.min() > 1e-8 * pivots.max():
            return
        active, center = np.arange(len(targets)), Q.sum(axis=0)
        right_sides = solve_triangular(R, targets.T, trans="T").T
        iterate = correction = np.zeros((len(targets), len(Q)))
        residual = np.zeros(targets.shape)
        iteration_cost = len(Q) * (4 * len(R) + 400)
        self.budget -= iteration_cost * len(R)
        for iteration in range(max(MIN_ITERATIONS, int(nnls_cost / iteration_cost))):
            if not len(active) or (self.budget < 0 and iteration >= MIN_ITERATIONS):
                break
            self.budget -= iteration_cost * len(active)
            old_residual, old_correction = residual, correction
            residual = iterate @ Q - right_sides
            correction = residual @ Q.T
            multipliers = iterate - correction
            is_feasible = multipliers.min(axis=1) >= -1e-9 * multipliers.max(axis=1)
            # If there is no solution, the residual diverges along a counterexample.
            shift = (old_correction - correction).max(axis=1, keepdims=True)
            points = residual - old_residual + shift * center
            is_refuted = ~is_feasible & (np.einsum("ij,ij->i", points, right_sides) < 0)
            if is_refuted.any():
                points = solve_triangular(R, points[is_refuted].T).T
                points /= np.linalg.norm(points, axis=1, keepdims=True)
                is_clear = np.einsum("ij,ij->i", points, targets[active[is_refuted]]) < -TOLERANCE
                is_refuted[is_refuted] = is_clear
                counterexamples[active[is_refuted]] = points[is_clear]
            is_proved[active[is_feasible]] = True
            iterate = np.maximum(multipliers, correction)
            if not (is_open := ~(is_feasible | is_refuted)).all():
                active, right_sides, iterate, residual, correction = (
                    array[is_open] for array in (active, right_sides, iterate, residual, correction)
                )
