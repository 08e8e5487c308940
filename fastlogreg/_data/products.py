"""Products of a data set's centered columns."""

import numpy as np
import scipy.sparse as sp

from .._kernels import core
from .abstract_dataset import AbstractDataset
from .dataset import Dataset
from .design_matrix import DesignMatrix
from .threads import sum_ranges

STRIP_COLUMNS = 512  # centered and scaled at a time


def compute_gram(
    data: Dataset, weight: np.ndarray | None, columns: np.ndarray | None = None
) -> np.ndarray:
    """X' diag(weight) X, for `columns` (None for all) and the intercept."""
    return core.compute_gram(data.matrix, weight, columns, None, data.n_jobs)


def estimate_gram(
    data: Dataset, weight: np.ndarray, columns: np.ndarray | None, size: float, seed: int
) -> np.ndarray:
    """The same from about `size` rows, drawn in proportion to `weight`."""
    if size >= data.n_rows:
        return compute_gram(data, weight, columns)
    rows, inflation = core.draw_rows(weight, size, seed)
    return core.compute_gram(data.matrix, weight[rows] * inflation, columns, rows, data.n_jobs)


def multiply_transposed(data: Dataset, values: np.ndarray) -> np.ndarray:
    """X' values for values[row, output], flat as theta is."""
    return core.multiply_transposed(data.matrix, np.ascontiguousarray(values), data.n_jobs)


def multiply_hessian(data: Dataset, p: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The loss's Hessian at the probabilities `p`, times `direction`."""
    return core.multiply_hessian(data.examples, p, direction)


def compute_column_moments(data: Dataset) -> np.ndarray:
    """Each column's weighted sum and sum of squares."""
    return core.compute_moments(data.matrix, data.weight, data.n_jobs)


def compute_column_means(data: AbstractDataset) -> np.ndarray:
    """Each column's weighted mean, without centering."""
    if isinstance(data, Dataset):
        return data.get_column_means()
    return data.sum_partitions(_sum_columns) / data.total_weight


def _sum_columns(data: Dataset) -> np.ndarray:
    return data.get_column_means() * data.total_weight


def compute_group_means(
    design: DesignMatrix, weight: np.ndarray | None, edges: np.ndarray
) -> np.ndarray:
    """[group, column], where group g has the rows from edges[g] to edges[g + 1]."""
    weight = np.ones(design.n_rows) if weight is None else weight
    groups = sp.csr_array((weight, np.arange(design.n_rows), edges))
    sums = groups @ design.to_centered_array()
    return (sums.toarray() if sp.issparse(sums) else sums) / groups.sum(axis=1)[:, None]


def compute_row_gram(data: Dataset, scales: np.ndarray) -> np.ndarray:
    """X diag(scales) X'."""
    design, center, roots = data.design, data.center, np.sqrt(scales)
    if not design.is_dense:
        X = design.to_centered_array(center)
        X = sp.csr_array((X.data * roots[X.indices], X.indices, X.indptr), X.shape)
        return (X @ X.T).toarray()
    dense, n = design.dense, design.n_rows
    assert dense is not None

    def sum_columns(start: int, stop: int) -> np.ndarray:
        total = np.zeros((n, n))
        for first in range(start, stop, STRIP_COLUMNS):
            strip = slice(first, min(first + STRIP_COLUMNS, stop))
            scaled = dense[:, strip] - center[strip]
            scaled *= roots[strip]
            total += scaled @ scaled.T
        return total

    cost = core.get_product_cost(n, n, design.n_columns / 2)
    return sum_ranges(sum_columns, design.n_columns, cost, data.n_jobs, overhead=n * n)
