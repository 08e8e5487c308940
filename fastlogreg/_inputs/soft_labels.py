"""The `proba` argument of `fit`: each row's shares of the classes."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.memory import check_memory_limit
from .arrays import convert_to_numpy
from .columns import read_numbers

MAX_SUM_ERROR = 1e-4  # allows for shares that were computed in float32


def read_soft_labels(rows: dict[str, Any], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes 0, 1, ..., and the shares: of the event, or as [row, class]."""
    if rows["y"] is not None:
        raise ValueError("Pass y or proba, not both: proba replaces the labels")
    if rows.get("trials") is not None:
        raise ValueError(
            "trials goes with counts of events in y, not with proba: pass the trials as"
            " sample_weight"
        )
    proba = rows["proba"]
    if sp.issparse(proba):
        check_memory_limit(8.0 * proba.shape[0] * proba.shape[-1], "proba")
        proba = proba.toarray()
    proba = convert_to_numpy(proba)
    if proba.ndim not in (1, 2) or proba.shape[1:] == (0,):
        raise ValueError(
            f"proba must have the shape (rows,) or (rows, classes), but it has {proba.shape}"
        )
    if proba.shape[1:] in ((), (1,)):
        return np.arange(2), read_numbers("proba", proba, (n_rows,), 0.0, 1.0)
    shares = read_numbers("proba", proba, (n_rows, proba.shape[1]), 0.0, 1.0)
    totals = shares.sum(axis=1)
    errors = abs(totals - 1)
    if errors.max(initial=0) > MAX_SUM_ERROR:
        row = (errors > MAX_SUM_ERROR).argmax()
        raise ValueError(f"Each row of proba must sum to 1, but row {row} sums to {totals[row]:g}")
    classes = np.arange(shares.shape[1])
    if len(classes) == 2:
        return classes, shares[:, 1] / totals
    # The solver's dual point needs the classes' residuals to sum to zero, up to rounding.
    return classes, shares / totals[:, None] if errors.max(initial=0) > 1e-15 else shares
