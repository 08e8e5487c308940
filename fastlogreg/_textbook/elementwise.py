"""The sigmoid and its logarithm, on arrays of any shape."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._inputs.arrays import FLOATS
from .._kernels import core


def sigmoid(z: Any) -> Any:
    """`1 / (1 + exp(-z))` with no overflow. Like a ufunc: any shape, and float32 stays float32."""
    result = core.try_fast_sigmoid(z)
    return _convert_and_apply(core.try_fast_sigmoid, z) if result is None else result


def log_sigmoid(z: Any) -> Any:
    """`log(sigmoid(z))`, within 2 ulp for every z."""
    result = core.try_fast_log_sigmoid(z)
    return _convert_and_apply(core.try_fast_log_sigmoid, z) if result is None else result


def logistic_loss(z: Any, y: Any) -> Any:
    """The loss `-y log(p) - (1 - y) log(1 - p)` of each score `z`, for `y` from 0 to 1.

    The two broadcast as in NumPy, so a column of scores needs a column of labels.
    """
    scores, labels = _as_float_array("z", z), _as_float_array("y", y)
    if np.count_nonzero((labels >= 0) & (labels <= 1)) < labels.size:
        raise ValueError("y must be between 0 and 1")
    if scores.shape != labels.shape:
        shape = np.broadcast_shapes(scores.shape, labels.shape)
        scores, labels = np.broadcast_to(scores, shape), np.broadcast_to(labels, shape)
    if labels.dtype != scores.dtype or not labels.flags.carray:
        labels = np.array(labels, scores.dtype, order="C")
    result = core.try_fast_logistic_loss(scores, labels)
    return (
        _convert_and_apply(core.try_fast_logistic_loss, scores, labels)
        if result is None
        else result
    )


def _as_float_array(name: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype in FLOATS:
        return array
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array.astype(
        np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
    )


def _convert_and_apply(kernel: Callable, z: Any, *others: np.ndarray) -> Any:
    z = _as_float_array("z", z)
    if z.flags.fnc and not others:
        return _convert_and_apply(kernel, z.T).T
    flat = np.require(z, None, ("C", "A")).reshape(-1)
    return kernel(flat, *others).reshape(z.shape)[()]
