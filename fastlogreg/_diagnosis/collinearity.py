"""Columns that are linear combinations of earlier columns."""

from typing import Protocol

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.products import compute_gram
from .._kernels import core
from .._solver.minimize import NotFiniteError

# Thresholds on 1 - R^2, for the regression of a column on the earlier columns.
FULL_RANK_THRESHOLD = 1e-9  # well above the rounding error of a Gram matrix
REDUNDANCY_THRESHOLD = 1e-13  # below this, the Hessian is numerically singular


class ColumnRank(Protocol):
    data: AbstractDataset
    columns: np.ndarray  # those that were not left out
    redundant: dict[int, np.ndarray]  # as from `find_redundant_columns`
    null_space: np.ndarray | None


def compute_weighted_gram(data: AbstractDataset, columns: np.ndarray) -> np.ndarray:
    """Return X' W X for the intercept's column, if any, followed by `columns`."""
    gram = data.sum_partitions(_compute_partition_gram, columns)
    if not np.isfinite(gram).all():
        raise NotFiniteError
    order = np.arange(-data.intercept, len(columns))
    return gram.take(order, axis=0).take(order, axis=1)


def _compute_partition_gram(data: Dataset, columns: np.ndarray) -> np.ndarray:
    return compute_gram(data, data.weight, None if len(columns) == data.n_columns else columns)


def has_full_rank(gram: np.ndarray) -> bool:
    factor, error_code = dpotrf(gram, 1, 0)
    pivots = factor.diagonal() ** 2
    return not error_code and bool((pivots > FULL_RANK_THRESHOLD * gram.diagonal()).all())


def find_redundant_columns(
    data: AbstractDataset, columns: np.ndarray, gram: np.ndarray
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """Map each redundant column to the earlier columns that it is a combination of.

    Also return a basis of the null space of `gram`, with one vector for each redundant column.
    """
    indices = np.append(np.full(int(data.intercept), data.n_columns), columns)
    norms = np.sqrt(np.maximum(gram.diagonal(), 1e-290))
    cosines = gram / norms / norms[:, None]
    # An upper Cholesky factor of `cosines` that skips zero pivots: one row for each kept column.
    factor = np.zeros((min(len(gram), data.n_rows + 1), len(gram)))
    kept: list[int] = []
    redundant = []
    for j in range(len(gram)):
        rows = factor[: len(kept)]
        pivot = cosines[j, j] - rows[:, j] @ rows[:, j] if len(kept) < data.n_rows else 0.0
        if REDUNDANCY_THRESHOLD / 10 < pivot < FULL_RANK_THRESHOLD:
            # Rounding error in `gram` may dominate this pivot, so recompute it from the data.
            combination = np.zeros(data.n_columns + 1)
            combination[indices[kept]] = solve_triangular(rows[:, kept], rows[:, j]) / norms[kept]
            combination[indices[j]] = -1 / norms[j]
            pivot = data.sum_partitions(_sum_squared_scores, combination)
        if pivot < REDUNDANCY_THRESHOLD:
            redundant.append(j)
        else:
            factor[len(kept), j:] = (cosines[j, j:] - rows[:, j] @ rows[:, j:]) / np.sqrt(pivot)
            kept.append(j)
    rows = factor[: len(kept)]
    loadings = solve_triangular(rows[:, kept], rows[:, redundant]) if kept else rows[:, redundant]
    null_space = np.zeros((len(gram), len(redundant)))
    null_space[kept] = loadings * norms[redundant] / norms[kept, None]
    null_space[redundant, np.arange(len(redundant))] = -1
    is_column = indices[kept] < data.n_columns
    dependencies = {
        int(indices[j]): indices[kept][(abs(loading) > 1e-6) & is_column]
        for j, loading in zip(redundant, loadings.T, strict=True)
    }
    return dependencies, null_space


def _sum_squared_scores(data: Dataset, combination: np.ndarray) -> float:
    coef, intercept = combination[:-1], combination[-1:]
    scores = data.design.predict(coef, intercept, None, core.SCORES, data.n_jobs, data.center)[0]
    squares = scores[:, 0] ** 2
    return float(squares.sum() if data.weight is None else (squares * data.weight).sum())
