"""The records that the solver's modules exchange."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Tolerance(NamedTuple):
    """The duality gap at which to stop: within both `relative` and `absolute`, or `sufficient`."""

    relative: float
    absolute: float
    sufficient: float = 0.0
    vanished_loss: float = 0.0  # an objective below this shows that the classes are separated

    def get_target(self, value: float) -> float:
        return max(min(self.relative * value, self.absolute), self.sufficient)


class Iterate(NamedTuple):
    theta: np.ndarray
    gradient: np.ndarray  # of the loss plus the ridge
    loss: float
    value: float  # the objective
    curvature: float  # the sum of the rows' curvatures; 0 if the pass did not compute it


class Solution(NamedTuple):
    theta: np.ndarray
    loss: float
    value: float  # the objective
    values: list[float]  # the objective after each iteration
    gap: float  # an upper bound on value - optimum; infinite if no dual point was found
    status: int  # a member of core.Status
    # W (q - y) at the dual point that gives `gap`, as [row, output], if it was recorded
    compute_dual_residuals: Callable[[], np.ndarray] | None = None

    def prepend_values(self, values: list[float]) -> Solution:
        return self._replace(values=values + self.values) if values else self


# Called with theta and the objective after each iteration.
type Report = Callable[[np.ndarray, float], object]
