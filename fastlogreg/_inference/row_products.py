"""Row-wise products of a dense or sparse model matrix."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.design_matrix import DesignMatrix

MAX_SPARSE_DENSITY = 1 / 8  # beyond this, quadratic forms are faster with dense rows


def multiply_rowwise(factors: np.ndarray, matrix: Any) -> Any:
    """Return the Kronecker product of each row of `factors` with the same row of `matrix`."""
    if sp.issparse(matrix):
        return sp.hstack([sp.diags_array(factor) @ matrix for factor in factors.T], format="csr")
    return (factors[:, :, None] * matrix[:, None]).reshape(len(matrix), -1)


def arrange_by_term(covariance: np.ndarray, class_count: int) -> np.ndarray:
    """Reshape a covariance to [term, term, class, class], without the baseline class."""
    size = len(covariance) // (class_count - 1)
    blocks = covariance.reshape(class_count - 1, size, class_count - 1, size)
    return np.ascontiguousarray(blocks.transpose(1, 3, 0, 2))


def estimate_row_width(design: DesignMatrix, class_count: int) -> int:
    """Return the temporary values for each row and class in `compute_score_covariances`."""
    entry_count = design.n_dense + design.entries_per_row + 1
    size = min(design.n_columns + 1, entry_count**2)
    return int(class_count + min(size * class_count, size**2 / class_count))


def compute_score_covariances(matrix: Any, covariance: np.ndarray) -> np.ndarray:
    """Return [row, class, class], for a `covariance` from `arrange_by_term`."""
    (row_count, size), score_count = matrix.shape, covariance.shape[2]
    if sp.issparse(matrix) and matrix.nnz > MAX_SPARSE_DENSITY * row_count * size:
        matrix = matrix.toarray()
    if sp.issparse(matrix):
        result = _square_sparse_rows(matrix) @ covariance.reshape(size**2, -1)
    elif size < score_count**2:
        result = multiply_rowwise(matrix, matrix) @ covariance.reshape(size**2, -1)
    else:
        products = (matrix @ covariance.reshape(size, -1)).reshape(row_count, size, -1)
        result = matrix[:, None] @ products
    return result.reshape(row_count, score_count, score_count)


def _square_sparse_rows(matrix: Any) -> Any:
    """Return the Kronecker product of each CSR row with itself."""
    lengths = np.diff(matrix.indptr).astype(np.int64)
    repeats = lengths.repeat(lengths)
    left = np.arange(matrix.nnz).repeat(repeats)
    shifts = repeats.cumsum() - repeats - matrix.indptr[:-1].repeat(lengths)
    right = np.arange(len(left)) - shifts.repeat(repeats)
    size = matrix.shape[1]
    columns = matrix.indices[left].astype(np.int64) * size + matrix.indices[right]
    starts = np.append(0, (lengths**2).cumsum())
    values = matrix.data[left] * matrix.data[right]
    return sp.csr_array((values, columns, starts), shape=(len(lengths), size**2))
