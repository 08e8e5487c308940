"""A `y` with a 0/1 column for each label."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.memory import check_memory_limit
from .arrays import _check_indices, convert_to_numpy
from .frames import as_frame
from .source import is_dask


def is_label_matrix(y: Any) -> bool:
    """One column is a vector of labels, as in scikit-learn."""
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], list | tuple | np.ndarray) and np.size(y[0]) > 1
    shape: tuple[int, ...] = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] != 1


def read_label_matrix(y: Any) -> Any:
    """Return [row, label]: a uint8 array, or a CSC array if `y` is sparse."""
    if is_dask(y):
        raise TypeError("A label matrix must be in memory: fit each column of y on its own")
    if sp.issparse(y):
        _check_indices(y)
        matrix = sp.csc_array(y, copy=True)
        matrix.sum_duplicates()
        values = matrix.data
    elif (frame := as_frame(y)) is not None and all(frame.numeric()):
        check_memory_limit(8.0 * frame.n_rows * len(frame.names), "The label matrix")
        matrix = values = frame.numbers(list(range(len(frame.names))))
    else:
        matrix = values = convert_to_numpy(y)
    if not matrix.shape[1]:
        raise ValueError(f"y has no columns: its shape is {matrix.shape}")
    is_on = values == 1
    if not (is_valid := is_on | (values == 0)).all():
        index = int(is_valid.argmin())
        row, column = divmod(index, matrix.shape[1])
        if sp.issparse(matrix):
            row, column = matrix.indices[index], matrix.indptr.searchsorted(index, "right") - 1
        remedy = "Pass shares as proba=, or counts of events with trials="
        raise ValueError(
            "y should be a 1d array of labels, or a label matrix of 0 and 1, but it has"
            f" {values.item(index)!r} in row {row}, column {column}. {remedy}"
        )
    return matrix.astype(np.uint8) if sp.issparse(matrix) else is_on.view(np.uint8)


def take_labels(matrix: Any, labels: Any) -> np.ndarray:
    """Return some columns as a contiguous [label, row]."""
    columns = matrix[:, labels].T
    return columns.toarray(order="C") if sp.issparse(matrix) else np.ascontiguousarray(columns)
