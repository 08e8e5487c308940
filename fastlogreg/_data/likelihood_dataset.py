"""Rows with one score each, under a loss that has its own compiled oracle.

theta has a slope for each column, and then the loss's own parameters.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._kernels import core
from .abstract_dataset import AbstractDataset, Evaluation
from .dataset import Dataset
from .design_matrix import DesignMatrix

# A relaxation excludes no likelier outcome, however small its weight.
MAX_EXCLUDED_PROBABILITY = 0.01


class LikelihoodDataset(AbstractDataset):
    """It is its own single partition."""

    n_outputs, intercept = 1, False
    entries_per_row = 0.0  # for the solver's samples, which are drawn only from dense columns
    n_estimates: int  # the leading parameters; any other has no effect, and is held at zero

    def __init__(self, rows: Dataset) -> None:
        """`rows` holds the columns, weights, offsets and extras, as a data set of two classes."""
        self.rows, self.weight, self.extras = rows, rows.weight, rows.extras
        self.n_rows, self.n_columns, self.center = rows.n_rows, rows.n_columns, rows.center
        self.has_offset, self.n_jobs = rows.has_offset, rows.n_jobs

    def _create_examples(self, labels: np.ndarray, center: np.ndarray | None) -> Any:
        rows, matrix = self.rows, self.rows.design.create_kernel_view(center, False)
        return core.Examples(
            matrix, core.LOGISTIC, 1, labels, rows.weight, rows.offset, rows.n_jobs
        )

    def replace(self, **changes: Any) -> Self:
        """The same loss on `rows.replace(**changes)`."""
        return self.replace_rows(self.rows.replace(**changes))

    def map_partitions[Result](self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return [function(self, *args)]

    def sum_partitions(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(self, *args)

    def transform_partitions(self, function: Callable[..., Dataset], *args: Any) -> Self:
        return self.replace_rows(function(self.rows, *args))

    def evaluate(self, theta: np.ndarray, moments: bool = False) -> Evaluation:
        return Evaluation(theta, self.newton_oracle.compute_sums(theta))

    def compute_hessian(self, theta: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        assert columns is None
        return self.newton_oracle.compute_exact_hessian(theta)

    def select_columns(self, columns: np.ndarray) -> Self:
        if len(columns) == self.n_columns:
            return self
        if len(columns):
            return self.replace_rows(self.rows.take_columns(columns))
        return self.replace(design=DesignMatrix(self.rows.n_rows, 0), center=np.empty(0))

    @abstractmethod
    def replace_rows(self, rows: Dataset) -> Self:
        """The same loss on other columns, weights or offsets of the same rows."""

    @abstractmethod
    def exclude_outcomes(self, theta: np.ndarray, threshold: float) -> Self:
        """A loss that is lower everywhere: without the terms under `threshold` at theta."""

    @abstractmethod
    def create_score_function(self, theta: np.ndarray) -> Callable[[Dataset, int], Any]:
        """From a block of `rows` and its start, to each row's term in the loss's gradient."""

    @abstractmethod
    def compute_margin_scale(self) -> float:
        """A factor f with R(d)^2 <= f d' H d, for the Hessian H of the null model without offsets.

        Along a separating direction d, R(d) bounds the ratio of the curvature to the slope, for
        rows whose weight is at least 1.
        """
