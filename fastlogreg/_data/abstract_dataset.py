"""What the solver may ask of data, wherever and however it is stored.

Parameters are passed as `theta`, a flat [column, output] array whose last row holds the intercepts.
The intercepts are those at `center`, so that large means never enter a sum.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._kernels import core
from .._objective.losses import Loss

# theta, the fraction of rows, the columns' scales, the seed, the damping, and whether it is a root
type HessianSpec = tuple[np.ndarray, float, np.ndarray | None, int, float, bool]


class Evaluation:
    """The sums of one pass over the rows."""

    __slots__ = ("gradient", "loss", "sums", "theta", "value")

    def __init__(self, theta: np.ndarray, sums: np.ndarray) -> None:
        size = len(theta)
        self.theta, self.sums, self.gradient = theta, sums, sums[:size]
        self.value = self.loss = sums.item(
            size + core.LOSS
        )  # a caller may add a penalty to `value`

    @property
    def curvature(self) -> float:
        """The sum of the rows' curvatures, if the pass computed moments."""
        return float(self.sums[len(self.theta) + core.CURVATURE])

    @property
    def moments(self) -> np.ndarray:
        """Each column's curvature-weighted sum and sum of squares; empty unless requested."""
        return self.sums[len(self.theta) + core.N_TOTALS :].reshape(-1, 2)


class AbstractDataset(ABC):
    """Rows with labels, in one or more partitions. Each partition is a Dataset."""

    n_rows: int
    n_columns: int
    n_outputs: int  # scores for each row: 1 for two classes
    n_parameters: int
    loss: Loss
    intercept: bool
    center: np.ndarray
    class_weights: np.ndarray  # the total weight of each class
    total_weight: float
    has_offset: bool
    dense_columns: np.ndarray
    entries_per_row: float  # in the other columns
    has_curves: bool = False  # whether some columns are the segments of binned ones
    pass_cost: float
    n_jobs: int | None
    newton_oracle: Any = None  # a compiled Oracle, for a loss that only Newton's method minimises

    @abstractmethod
    def map_partitions[Result](self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """`function(partition, *args)` for each partition, in order."""

    @abstractmethod
    def sum_partitions(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum of the same."""

    @abstractmethod
    def transform_partitions(self, function: Callable[..., Any], *args: Any) -> Self:
        """The data set whose partitions are `function(partition, *args)`, left where they are."""

    @abstractmethod
    def evaluate(self, theta: np.ndarray, moments: bool = False) -> Evaluation:
        """The loss and its gradient."""

    @abstractmethod
    def compute_hessian(self, theta: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """The loss's Hessian in `columns` (None for all) and the intercept."""

    def approximate_hessian(self, spec: HessianSpec) -> np.ndarray:
        """The Hessian of a sample of the rows, or its column-major triangular root."""
        raise NotImplementedError  # this and the next are not needed with a `newton_oracle`

    def correct_dual(
        self, theta: np.ndarray, direction: np.ndarray, has_magnitudes: bool, spec: HessianSpec
    ) -> np.ndarray:
        """The sums of src/losses/dual.pxi, on the rows of `approximate_hessian(spec)`."""
        raise NotImplementedError

    @abstractmethod
    def draw_sample(self, size: int, seed: int) -> Any:
        """A Dataset of about `size` rows, balanced by class and weighted to stand for all."""

    def estimate_hessian_row_cost(self, n_columns: int, n_outputs: int | None = None) -> float:
        """Of one row's part in the Hessian of so many of the heaviest columns."""
        storage = len(self.dense_columns), self.entries_per_row
        n_outputs = n_outputs or self.n_outputs
        products = core.get_gram_row_cost(n_columns, self.n_columns, *storage, n_outputs)
        return self.pass_cost / max(self.n_rows, 1) + products

    def compute_null_theta(self) -> np.ndarray:
        """Coefficients of zero, with the intercepts that match the classes' shares."""
        theta = np.zeros(self.n_parameters)
        if self.intercept:
            theta[-self.n_outputs :] = self.loss.compute_null_intercepts(self.class_weights)
        return theta

    def compute_null_loss(self) -> float:
        """The loss at `compute_null_theta`, or -inf if it depends on an offset."""
        if self.has_offset:
            return -math.inf
        total = self.total_weight
        if not self.intercept:
            return total * math.log(len(self.class_weights))
        return -sum([weight * math.log(weight / total) for weight in self.class_weights.tolist()])

    def to_coefficients(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """coef[column, output] and the intercepts at the origin, which sum to zero over classes."""
        table = theta.reshape(-1, self.n_outputs)
        intercepts = table[-1] - self._compute_center_scores(table[:-1])
        return table[:-1], intercepts if self.n_outputs == 1 else intercepts - intercepts.mean()

    def to_theta(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        return np.append(coef, (intercept + self._compute_center_scores(coef)) * self.intercept)

    def _compute_center_scores(self, coef: np.ndarray) -> np.ndarray:
        if coef.size < 1000:
            return self.center.dot(coef)
        # Not by BLAS, whose threads would keep spinning after the fit.
        columns = self.dense_columns if self.entries_per_row else slice(None)
        return np.einsum("j,jk", self.center[columns], coef[columns])
