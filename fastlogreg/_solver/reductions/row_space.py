"""With more columns than rows, a ridge fit lies in the rows' span: a square problem."""

import math

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from ..._data.abstract_dataset import AbstractDataset
from ..._data.dataset import Dataset
from ..._data.design_matrix import DesignMatrix
from ..._data.products import compute_column_moments, compute_row_gram, multiply_transposed
from ..._kernels import core
from ..._objective.penalties import RidgePenalty, build_penalty
from .. import cost_model
from ..methods import FULL_PRECISION, MethodSequence
from ..types import Tolerance

MAX_NORM_RATIO = (
    1e5  # a column this far above the usual would swamp the others in the rows' products
)


def solve_in_row_space(
    data: AbstractDataset, penalty: RidgePenalty, max_iter: int, seed: int
) -> tuple[np.ndarray | None, list[float]]:
    """Return a start that the full problem must still certify, and the iterations' objectives."""
    if not (penalty.is_smooth and isinstance(data, Dataset) and cost_model.prefers_row_space(data)):
        return None, []
    if np.count_nonzero(penalty.find_unpenalized()) > data.n_rows / 2:
        return None, []
    reduction, tolerance = RowSpaceReduction(data, penalty), Tolerance(FULL_PRECISION, math.inf)
    methods = MethodSequence(reduction.data, seed)
    solution = methods.solve(reduction.penalty, None, tolerance, min(max_iter, 100))
    return reduction.expand_solution(solution.theta), solution.values


class RowSpaceReduction:
    """The same problem on L, where L L' = X diag(1 / ridge) X', beside any kept columns."""

    def __init__(self, data: Dataset, penalty: RidgePenalty) -> None:
        self.original, ridge = data, penalty.curvatures[:-1]
        with np.errstate(all="ignore"):
            norms = np.where(ridge > 0, compute_column_moments(data)[:, 1] / ridge, np.inf)
        is_kept = norms > MAX_NORM_RATIO * max(np.partition(norms, -data.n_rows)[-data.n_rows], 1.0)
        self.kept_columns = np.flatnonzero(is_kept)
        self.inverse_ridge = np.where(is_kept, 0, 1 / np.where(is_kept, 1, ridge))
        products = compute_row_gram(data, self.inverse_ridge)
        if not np.isfinite(products).all():
            raise core.NotFiniteError
        factor, pivots, rank, _ = dpstrf(products, lower=1)
        factor = np.tril(factor)[:, :rank]
        self.pivots, self.triangle = pivots[:rank] - 1, factor[:rank]
        X = np.empty((data.n_rows, rank + len(self.kept_columns)))
        X[pivots - 1, :rank] = factor
        if len(self.kept_columns):
            kept = data.design.take_columns(self.kept_columns)
            kept = kept.to_centered_array(data.center[self.kept_columns])
            X[:, rank:] = kept.toarray() if sp.issparse(kept) else kept
        self.data = data.replace(
            design=DesignMatrix(len(X), X.shape[1], X), center=np.zeros(X.shape[1])
        )
        self.penalty = build_penalty(self.data, np.append(np.ones(rank), ridge[self.kept_columns]))

    def expand_solution(self, reduced_theta: np.ndarray) -> np.ndarray:
        """The theta that gives the same scores and penalty in the original problem."""
        data, rank = self.original, len(self.pivots)
        table = reduced_theta.reshape(-1, data.n_outputs)
        duals = np.zeros((data.n_rows, data.n_outputs))
        duals[self.pivots] = solve_triangular(self.triangle, table[:rank], trans="T", lower=True)
        theta = multiply_transposed(data, duals).reshape(-1, data.n_outputs)
        theta[:-1] *= self.inverse_ridge[:, None]
        theta[self.kept_columns], theta[-1] = table[rank:-1], table[-1]
        return theta.ravel()
