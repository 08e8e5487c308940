"""Finishes a coordinate-descent solve by conjugate gradients on the free coefficients.

A lasso's dual point must meet the KKT conditions to the relative tolerance itself, which is twice
the digits that the objective needs. Sweeps take hundreds of passes on one thread to get there.
"""

from collections.abc import Callable

import numpy as np

from .._objective.penalties import ElasticNetPenalty

MAX_ITERATIONS = 150


def refine_on_face(
    penalty: ElasticNetPenalty,
    multiply_hessian: Callable[[np.ndarray], np.ndarray],
    diagonal: np.ndarray,
    x: np.ndarray,
    slope: np.ndarray,
    is_accurate: Callable[[np.ndarray, float], bool],
) -> bool:
    """Move `x` toward the minimum of a quadratic whose smooth part has this `slope` at `x`.

    `penalty` has one column per entry of `x`. A step ends where a coefficient becomes active, and
    active ones are released once their KKT residuals are the larger (Dostal and Schoberl, 2005).
    Return whether `is_accurate(residuals, gain of the last step)` was reached.
    """
    direction, previous, gain = np.zeros(len(x)), 0.0, np.inf
    residuals, lower, upper = (np.empty(len(x)) for _ in range(3))
    for _ in range(MAX_ITERATIONS):
        penalty.kernel.describe_face(x, slope, residuals, lower, upper)
        if is_accurate(residuals, gain):
            return True
        scaled = residuals / diagonal
        free_part = scaled * ((lower < x) & (x < upper))
        norm, free_norm = float(residuals @ scaled), float(residuals @ free_part)
        if norm > 2 * free_norm or not previous:
            direction, previous = -scaled, norm
        else:
            direction, previous = direction * (free_norm / previous) - free_part, free_norm
        product = multiply_hessian(direction)
        descent, curvature = -float(residuals @ direction), float(direction @ product)
        if not descent > 0:
            return False
        with np.errstate(divide="ignore", invalid="ignore"):
            limits = np.where(direction > 0, upper, lower)
            lengths = np.where(direction != 0, (limits - x) / direction, np.inf)
        blocked = int(lengths.argmin())
        length = min(descent / curvature if curvature > 0 else np.inf, lengths[blocked])
        if length == np.inf:
            return False
        np.clip(x + length * direction, lower, upper, out=x)
        slope += length * product
        gain = length * descent / 2
        if length == lengths[blocked]:
            x[blocked], previous, gain = limits[blocked], 0.0, np.inf
    return False
