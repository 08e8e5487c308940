"""An inexpensive proof that no direction separates the classes.

Along a separating direction with margins u >= 0, the loss has the slope -sum(m u) and a curvature
of at most sum(m u^2), where m are the rows' probabilities of a wrong class. Those two facts imply
decrement * max(x' H^-1 x) >= 1 at every point. So a smaller product anywhere proves overlap.
"""

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._kernels import core

HESSIAN_ROUNDING = 1e-12  # relative: a direction with less curvature is numerically flat


def get_identified_indices(data: AbstractDataset, columns: np.ndarray) -> np.ndarray:
    """Return the indices in theta of the intercept and `columns`, for each class but the first."""
    rows = np.concatenate(([data.n_columns], columns)) if data.intercept else columns
    if data.n_outputs == 1:
        return rows
    return (np.arange(1, data.n_outputs)[:, None] + data.n_outputs * rows).ravel()


def proves_overlap(
    data: AbstractDataset, hessian: np.ndarray, gradient: np.ndarray, gram: np.ndarray
) -> bool:
    """`hessian` and `gradient` are ordered by `get_identified_indices`; `gram` is for one class."""
    inverse = hessian.copy()
    if core.invert(inverse) == -np.inf:
        return False
    size, blocks = len(gram), inverse
    if data.n_outputs > 1:
        blocks = inverse.reshape(-1, size, len(inverse) // size, size).trace(axis1=0, axis2=2)
    min_weight = min(data.map_partitions(_find_min_positive_weight))
    # The sum of x' H^-1 x over the rows is a trace, and bounds the maximum.
    leverage_bound = blocks.ravel().dot(gram.ravel()) * min(data.n_outputs, 2) / min_weight
    decrement = gradient @ inverse @ gradient + HESSIAN_ROUNDING * data.total_weight
    return bool(0 < decrement * leverage_bound < 0.25)


def _find_min_positive_weight(data: Dataset) -> float:
    return 1.0 if data.weight is None else data.weight.min(where=data.weight > 0, initial=np.inf)
