"""Solves with a symmetric matrix that rounding may have left indefinite."""

import numpy as np
from scipy.linalg.blas import dtrsm, dtrsv

from ..._kernels import core


class Cholesky:
    def __init__(self, matrix: np.ndarray) -> None:
        """It overwrites `matrix`."""
        core.factorize(matrix)
        self.factor = matrix

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return core.solve_with_factor(self.factor, vector)

    def solve_with_forms(
        self, table: np.ndarray, probes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The solution for each column of `table`, and p' inverse p for each column of `probes`."""
        halves, count = self._solve_triangular(np.hstack([table, probes]), 0), table.shape[1]
        solution = self._solve_triangular(halves[:, :count], 1)
        return solution, np.square(halves[:, count:]).sum(axis=0)

    def _solve_triangular(self, table: np.ndarray, transposed: int) -> np.ndarray:
        lower = self.factor.T
        if table.shape[1] > 3:  # with fewer, dtrsm spends its time copying the factor
            return dtrsm(1.0, lower, table, lower=1, trans_a=transposed)
        return np.array([dtrsv(lower, x, lower=1, trans=transposed) for x in table.T]).T
