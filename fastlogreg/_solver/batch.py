"""Solves many small problems in one compiled call, each to a certified and unique optimum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._kernels import core
from .._objective.penalties import RidgePenalty, get_parameter_indices
from .minimize import ABSOLUTE_FACTOR, DEFAULT_TOL, FULL_PRECISION, ROUNDING, VANISHED_LOSS

MAX_PARAMETERS = 400
HESSIANS_PER_FIT, PASSES_PER_FIT, FIT_OVERHEAD = 3, 8, 5000


class BatchResult(NamedTuple):
    """Each array has a first axis of problems."""

    coef: np.ndarray  # [problem, output, column]
    intercept: np.ndarray  # at the origin
    center: np.ndarray
    class_weights: np.ndarray
    values: np.ndarray  # the objective after each iteration, and then zeros
    n_iter: np.ndarray  # 0 for a problem that is left to the general solver
    loss: np.ndarray
    relative_gap: np.ndarray
    covariance: np.ndarray  # the inverse Hessian at `center`, in theta's order; empty if not needed


@dataclass
class BatchSolver:
    penalty: RidgePenalty
    tol: float = FULL_PRECISION
    max_iter: int = 1000
    is_standardized: np.ndarray | None = None  # the mask of the columns whose penalty is scaled
    is_balanced: bool = False  # whether each problem's classes get equal weights

    def solve(
        self,
        data: Dataset,
        *,
        edges: np.ndarray | None = None,
        labels: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        start: np.ndarray | None = None,
        needs_covariance: bool = False,
    ) -> BatchResult:
        """Problem i has the rows `edges[i]` to `edges[i + 1]`, `labels[i]` and `weights[i]`.

        Each of those may be None for the data set's own. `start` is a theta for all problems;
        without it, each range of rows gets its own center.
        """
        if edges is None:
            count, max_rows = len(next(a for a in (labels, weights) if a is not None)), data.n_rows
        else:
            count, max_rows = len(edges) - 1, max(int(np.diff(edges).max()), 1)
        view = data.replace()  # the kernel overwrites its pointers and center
        penalty, n_outputs = self.penalty, data.n_outputs
        tol = max(min(self.tol, DEFAULT_TOL), ROUNDING)
        solver = core.BatchSolver(
            view.examples, max_rows, penalty.kernel,
            penalty.take_columns(np.arange(data.n_columns)).kernel,
            self.is_standardized, self.is_balanced, self._list_unchecked_parameters(data),
            (tol, ABSOLUTE_FACTOR * tol, 0.0, VANISHED_LOSS), tol <= FULL_PRECISION, self.max_iter,
        )  # fmt: skip
        recenters = edges is not None and start is None
        arrays = solver.solve(count, edges, labels, weights, start, recenters, needs_covariance)
        theta, center, class_weights, values, n_iter, loss, gap, covariance = (
            array.reshape(count, -1) for array in arrays
        )
        table = theta.reshape(count, -1, n_outputs).transpose(0, 2, 1)
        intercept = table[:, :, -1] - np.einsum("ikj,ij->ik", table[:, :, :-1], center)
        if n_outputs > 1:
            intercept -= intercept.mean(axis=1, keepdims=True)
        side = data.n_parameters * needs_covariance
        return BatchResult(
            table[:, :, :-1], intercept, center, class_weights, values, n_iter[:, 0].astype(int),
            loss[:, 0], gap[:, 0], covariance.reshape(count, side, side),
        )  # fmt: skip

    def _list_unchecked_parameters(self, data: Dataset) -> np.ndarray:
        """A ridge makes a coefficient unique. The others need a Hessian of full rank."""
        columns = np.flatnonzero(self.penalty.curvatures[:-1] == 0)
        is_checked = np.zeros(data.n_parameters, bool)
        is_checked[get_parameter_indices(data, columns)] = len(columns) > 0
        is_checked[-data.n_outputs :] &= data.intercept
        if data.n_outputs > 1:
            is_checked[:: data.n_outputs] = False
        return np.flatnonzero(~is_checked)


def is_supported(data: Dataset) -> bool:
    has_byte_codes = data.y.dtype == np.uint8
    return data.n_parameters <= MAX_PARAMETERS and (data.n_outputs == 1 or has_byte_codes)


def estimate_fit_cost(data: Dataset, row_count: int | np.ndarray) -> np.ndarray:
    """Of one problem with so many of the data set's rows, by Newton's method on all of them."""
    row_cost = PASSES_PER_FIT * data.pass_cost / data.n_rows
    row_cost += HESSIANS_PER_FIT * data.estimate_hessian_row_cost(data.n_columns)
    fixed_cost = FIT_OVERHEAD + HESSIANS_PER_FIT * core.get_factor_cost(data.n_parameters)
    return np.multiply(row_count, row_cost) + fixed_cost
