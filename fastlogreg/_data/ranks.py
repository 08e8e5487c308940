"""`np.unique` with its inverse, without a sort for integers in a narrow range."""

import numpy as np

MAX_SPAN_PER_VALUE = 4


def rank_narrow_integers(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return None for any other `values`."""
    if values.dtype.kind not in "iu" or not len(values):
        return None
    low = values.min()
    if (span := int(values.max()) - int(low) + 1) > MAX_SPAN_PER_VALUE * len(values):
        return None
    shifted, is_used = np.subtract(values, low, dtype=np.intp), np.zeros(span, bool)
    is_used[shifted] = True
    distinct = is_used.nonzero()[0].astype(values.dtype) + low
    return distinct, shifted if len(distinct) == span else (is_used.cumsum() - 1).take(shifted)


def rank_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and each value's index among them."""
    return rank_narrow_integers(values) or np.unique(values, return_inverse=True)
