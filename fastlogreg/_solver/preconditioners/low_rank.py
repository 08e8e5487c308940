"""A few directions along which many dense columns vary together, estimated from a few rows.

In embeddings, images and spectra their curvature is thousands of times that of the rest, which a
diagonal cannot show and L-BFGS takes many steps to learn.
"""

from typing import NamedTuple

import numpy as np

from ..._data.dataset import Dataset
from ..._kernels import core

MIN_ROWS, MAX_ROWS = 16, 600
MIN_PASS_COST = (
    3e5  # below this, the Python around the factors costs more than the passes they save
)
MIN_EIGENVALUE_RATIO = 3.0  # to the median eigenvalue, which is that of sampling noise
MIN_UNIQUE_FRACTION = 1e-3  # of a column's variance that the factors leave to it


class Factors(NamedTuple):
    """The columns' covariance is about loadings' loadings + diag(variance)."""

    loadings: np.ndarray  # [factor, column]
    variance: np.ndarray


def estimate_factors(
    data: Dataset,
    theta: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    ridge: np.ndarray,
    budget: float,
    seed: int,
) -> Factors | None:
    """For columns of this curvature-weighted mean and variance; None if no factor stands out."""
    if len(data.dense_columns) < data.n_columns or data.pass_cost < MIN_PASS_COST:
        return None
    count = MIN_ROWS
    while count < min(MAX_ROWS, data.n_rows) and _estimate_cost(count, data.n_columns) < budget:
        count += count // 5
    curvatures = data.compute_row_curvatures(theta)
    rows, inflation = core.draw_rows(curvatures, count, seed)
    if len(rows) < MIN_ROWS / 2:
        return None
    scale = np.sqrt(variance + ridge)
    drawn = data.design.take_rows(rows).to_centered_array(data.center + mean)
    drawn *= np.sqrt(inflation * curvatures[rows])[:, None]
    drawn /= np.where(scale > 0, scale, np.inf)
    values, vectors = np.linalg.eigh(drawn @ drawn.T)
    noise = max(np.median(values), 1e-9)
    is_factor = values > MIN_EIGENVALUE_RATIO * noise
    if not is_factor.any():
        return None
    loadings = (vectors[:, is_factor] * np.sqrt(1 - noise / values[is_factor])).T @ drawn
    explained, total = (np.einsum("ij,ij->j", part, part) for part in (loadings, drawn))
    unique = 1 - explained / np.maximum(total, 1e-290)
    # So few rows cannot show that one column is much better explained than the others.
    floor = max(unique.mean() / 2, MIN_UNIQUE_FRACTION)
    return Factors(loadings * scale, variance * np.maximum(unique, floor))


def _estimate_cost(n_rows: int, n_columns: int) -> float:
    """Of the copy, the Gram matrix of the rows, and its eigenvectors."""
    return 3 * n_rows * n_columns + core.get_product_cost(
        n_rows, n_rows, n_columns / 2 + 2500 + 3 * n_rows
    )


class LowRankSolver:
    """Solves with loadings' loadings + diag(diagonal), by Woodbury's identity."""

    def __init__(self, loadings: np.ndarray, diagonal: np.ndarray) -> None:
        self.inverse = 1 / np.where(diagonal > 1e-290, diagonal, np.inf)[:, None]
        scaled = loadings * self.inverse.T
        inner = np.linalg.cholesky(scaled @ loadings.T + np.eye(len(loadings)))
        self.correction = np.linalg.inv(inner) @ scaled

    def solve_with_forms(
        self, table: np.ndarray, probes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As Cholesky's."""
        forms = np.einsum("jk,jk->k", probes, self.inverse * probes)
        forms -= np.square(self.correction @ probes).sum(axis=0)
        return self.inverse * table - self.correction.T @ (self.correction @ table), forms
