"""Rao's score test of adding one column to a two-class model, for many columns.

With curvatures W and residuals r, a column g has the score U = g'r and the variance
V = g'Wg - |Q' W^(1/2) g|^2, where Q is an orthonormal basis of W^(1/2) X. The statistic is U^2 / V.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.dataset import Dataset

TILE_CELLS = 2**15  # converted to float64 at a time, so that they stay in cache
MIN_VARIANCE_RATIO = 1e-11  # to g'Wg; a column with less is a combination of the model's terms


class ScoreTest:
    def __init__(
        self, data: Dataset, theta: np.ndarray, matrix: np.ndarray, is_kept: np.ndarray | None
    ) -> None:
        """`matrix` is the model matrix, of full rank. Columns have a row for each of `is_kept`."""
        curvatures = data.compute_row_curvatures(theta)
        residuals, roots = data.compute_residuals(theta)[1][:, 0], np.sqrt(curvatures)[:, None]
        basis = np.linalg.qr(roots * matrix)[0]
        # The efficient score: without its part in the model's terms, which is zero at the optimum.
        whitened = np.divide(residuals, roots[:, 0], out=np.zeros(len(roots)), where=curvatures > 0)
        residuals = residuals - roots[:, 0] * (basis @ (whitened @ basis))
        table = np.column_stack([curvatures, residuals, roots * basis])
        if is_kept is not None:
            table, kept = np.zeros((len(is_kept), table.shape[1])), table
            table[is_kept] = kept
        self.curvatures, self.factors = table[:, 0].copy(), table[:, 1:].copy()
        self.is_used = None if (is_used := table.any(axis=1)).all() else is_used
        # Beside an intercept a shift changes nothing, and keeps a large mean out of the sums.
        self.shift_row = int(self.curvatures.argmax()) if data.intercept else None

    @np.errstate(all="ignore")
    def compute_statistics(self, columns: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's statistic, and whether all of its values are finite."""
        sum_products = self._sum_sparse if sp.issparse(columns) else self._sum_dense
        squares, products = sum_products(columns)
        variances = squares - np.einsum("kj,kj->j", products[1:], products[1:])
        is_estimable = variances > MIN_VARIANCE_RATIO * squares
        return np.where(is_estimable, products[0] ** 2 / variances, np.nan), np.isfinite(squares)

    def _sum_sparse(self, columns: Any) -> tuple[np.ndarray, np.ndarray]:
        transposed = columns.T.astype(np.float64)
        transposed.sum_duplicates()
        if self.is_used is not None:
            transposed.data[~self.is_used[transposed.indices]] = 0
        products = (transposed @ self.factors).T
        transposed.data **= 2
        return transposed @ self.curvatures, products

    def _sum_dense(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_count, count = columns.shape
        squares, products = np.zeros(count), np.zeros((self.factors.shape[1], count))
        is_column_major = abs(columns.strides[0]) < abs(columns.strides[1])
        width = min(count, 32 if is_column_major else 256)
        height = TILE_CELLS // width
        for first in range(0, count, width):
            strip = slice(first, first + width)
            for start in range(0, row_count, height):
                rows = slice(start, start + height)
                tile = columns[rows, strip].astype(np.float64)
                if self.shift_row is not None and columns.itemsize > 1:
                    tile -= columns[self.shift_row, strip]
                if self.is_used is not None:
                    tile[~self.is_used[rows]] = 0
                products[:, strip] += self.factors[rows].T @ tile
                squares[strip] += self.curvatures[rows] @ np.square(tile, out=tile)
        return squares, products
