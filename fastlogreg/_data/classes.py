"""Class weights, and the strides of a stratified sample."""

import numpy as np

from .memory import BLOCK_ROWS


def sum_class_weights(y: np.ndarray, n_classes: int, weight: np.ndarray | None) -> np.ndarray:
    if y.ndim == 2:
        return y.sum(axis=0) if weight is None else np.einsum("i,ik->k", weight, y)
    if n_classes == 2 and weight is None:
        events = y.sum() if y.dtype.kind == "f" else np.count_nonzero(y)
        return np.array([len(y) - events, events], np.float64)
    totals = np.zeros(n_classes)
    for start in range(0, len(y), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        weights = None if weight is None else weight[rows]
        if n_classes == 2:
            totals += (weights * (1 - y[rows])).sum(), (weights * y[rows]).sum()
        else:
            totals += np.bincount(y[rows], weights, n_classes)
    return totals


def compute_class_strides(counts: np.ndarray, size: int) -> np.ndarray:
    """Return each class's sampling stride. Quota that rare classes leave is shared by the rest."""
    sorted_counts = np.sort(counts)
    quota = (
        (size - (sorted_counts.cumsum() - sorted_counts)) / np.arange(len(counts), 0, -1)
    ).max()
    return np.maximum(np.rint(counts / quota), 1).astype(np.int64)
