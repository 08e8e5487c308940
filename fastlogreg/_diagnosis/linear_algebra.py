"""Factors and inverses of symmetric matrices that rounding error may have made indefinite."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from .._kernels import core
from .._solver.minimize import NotFiniteError


def factorize_regularized(matrix: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor, with the smallest diagonal inflation that permits one."""
    diagonal = matrix.diagonal()
    for inflation in (0.0, *np.logspace(-14, -2, 7)):
        inflated = matrix.copy()
        np.fill_diagonal(inflated, np.where(diagonal > 1e-290, diagonal * (1 + inflation), 1.0))
        factor, error_code = dpotrf(inflated.T, lower=1, overwrite_a=1)
        if not error_code and np.isfinite(factor.diagonal()).all():
            return factor
    raise NotFiniteError


def invert_regularized(matrix: np.ndarray) -> np.ndarray:
    inverse = matrix.copy()
    if not matrix.size or (matrix.diagonal().min() > 1e-290 and core.invert(inverse) > -np.inf):
        return inverse
    lower = dpotri(factorize_regularized(matrix), lower=1)[0]
    return lower + np.tril(lower, -1).T
