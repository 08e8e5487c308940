"""Approximates the Hessian by the columns' covariance times the classes' covariance."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ..._data.abstract_dataset import AbstractDataset, Evaluation
from ..._data.dataset import Dataset
from ..._data.products import estimate_gram
from ..._kernels import core
from ..._objective.penalties import RidgePenalty
from .. import cost_model
from .cholesky import Cholesky
from .low_rank import LowRankSolver, estimate_factors

DENSE_ROWS, SPARSE_ROWS = 6, 200  # sampled for each column of the block
# With more columns than rows, most directions have only the ridge's curvature. A diagonal that is
# biased toward the ridge keeps their eigenvalues together, which saves iterations on text.
RIDGE_WEIGHT = 3.0
SIMILAR_LOG_VARIANCE = 1.5
MIN_BLOCK_RANGE = (
    30.0  # of curvature, that a block of only some columns must span to repay its cost
)
CLASS_SAMPLE_ROWS = 2000
SHARED_RANGE = 3.0  # class directions whose curvatures are within this factor share a factorization


class KroneckerPreconditioner:
    """The columns' part is a diagonal, with a dense block for the heaviest or a few common factors.

    The columns are taken about their curvature-weighted means, which decouples the intercept.
    """

    def __init__(
        self,
        data: AbstractDataset,
        penalty: RidgePenalty,
        point: Evaluation,
        budget: float,
        seed: int,
        previous: object,
    ) -> None:
        self.n_outputs, ridge = data.n_outputs, penalty.curvatures[:-1]
        curvature = max(point.curvature, 1e-290)
        sums, squares = point.moments.T
        mean = sums / curvature * data.intercept
        self.mean = np.append(mean, 0.0)  # with a row for the intercept, as in theta
        variance = np.maximum(squares - mean * sums, 1e-14 * squares)
        self.basis, self.shares = _estimate_class_directions(data, point.theta, seed)
        self.block_columns: Any = _select_block_columns(data, variance, ridge, budget)
        self.may_have_factors: bool = getattr(previous, "may_have_factors", True)
        factors = None
        if self.may_have_factors and not _is_nearly_all(len(self.block_columns), data):
            if isinstance(data, Dataset):
                factors = estimate_factors(data, point.theta, mean, variance, ridge, budget, seed)
            self.may_have_factors = factors is not None
        if factors is not None:
            self.block_columns, variance = slice(-1), factors.variance
        if data.n_rows < 2 * len(data.dense_columns):
            # One scale for columns of similar size keeps the steps in the rows' span.
            typical = np.median(variance)
            with np.errstate(all="ignore"):
                is_similar = abs(np.log(variance / typical)) < SIMILAR_LOG_VARIANCE
            variance = np.where(is_similar, typical, variance)
        diagonal = variance[:, None] * self.shares + RIDGE_WEIGHT * ridge[:, None]
        diagonal = np.vstack([diagonal, curvature * self.shares * data.intercept])
        self.inverse = 1 / np.where(diagonal > 1e-290, diagonal, np.inf)
        self.inverse[self.block_columns] = 0
        self.blocks: list[tuple[slice, np.ndarray, Cholesky | LowRankSolver]] = []
        if factors is not None:
            for members, share, correction in _group_shares(self.shares):
                unique = share * variance + RIDGE_WEIGHT * ridge
                solver = LowRankSolver(share**0.5 * factors.loadings, unique)
                self.blocks.append((members, correction, solver))
        elif len(columns := self.block_columns):
            block = _estimate_covariance(data, point.theta, columns, variance[columns], seed)
            for members, share, correction in _group_shares(self.shares):
                factor = Cholesky(share * block + np.diag(ridge[columns]))
                self.blocks.append((members, correction, factor))

    def solve(self, gradient: np.ndarray, probe: np.ndarray) -> tuple[np.ndarray, float]:
        """The step for `gradient`, and probe' inverse probe. One read of the blocks serves both."""
        tables = [vector.reshape(-1, self.n_outputs) for vector in (gradient, probe)]
        if self.basis is not None:
            tables = [table @ self.basis for table in tables]
        step, form = core.solve_diagonal(*tables, self.mean, self.inverse, len(self.shares))
        step = step.reshape(self.inverse.shape)
        if self.blocks:
            columns = self.block_columns
            mean = self.mean[columns]
            slopes, probes = (table[columns] - mean[:, None] * table[-1] for table in tables)
            for members, correction, block in self.blocks:
                solved, forms = block.solve_with_forms(slopes[:, members], probes[:, members])
                slopes[:, members], form = solved * correction, form + float(forms @ correction)
            step[columns] = slopes
            step[-1] -= mean @ slopes
        return (step if self.basis is None else step @ self.basis.T).ravel(), form


def _group_shares(shares: np.ndarray) -> Iterator[tuple[slice, float, np.ndarray]]:
    """Yield runs of the sorted shares that one block serves, its share, and the corrections."""
    levels = np.floor(np.log(shares.max() / shares) / np.log(SHARED_RANGE))
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(levels)) + 1, len(shares)]):
        share = np.exp(np.log(shares[start:stop]).mean())
        yield slice(start, stop), share, np.sqrt(share / shares[start:stop])


def _estimate_class_directions(
    data: AbstractDataset, theta: np.ndarray, seed: int
) -> tuple[Any, np.ndarray]:
    """The eigenvectors of the classes' covariance (None for any), and their shares of curvature."""
    if data.n_outputs == 1:
        return None, np.ones(1)
    sample = data.draw_sample(max(CLASS_SAMPLE_ROWS, 10 * data.n_outputs), seed)
    p = sample.predict(theta, core.PROBABILITIES)
    weighted = p * sample.weight[:, None]
    covariance = np.diag(weighted.sum(axis=0)) - weighted.T @ p
    # Moving the shift of all classes to the top of the spectrum lets it be dropped exactly.
    total = max(np.trace(covariance), 1e-290)
    shares, basis = np.linalg.eigh(covariance / total + 2 / data.n_outputs)
    if shares[-2] < 2 * shares[0]:
        return None, np.full(data.n_outputs, shares[:-1].mean())
    return basis[:, :-1], np.maximum(shares[:-1], 1e-4 / data.n_outputs)


def _select_block_columns(
    data: AbstractDataset, variance: np.ndarray, ridge: np.ndarray, budget: float
) -> np.ndarray:
    """The columns whose curvature exceeds their ridge most: as many as the budget allows."""
    with np.errstate(over="ignore"):
        ratios = variance / np.maximum(ridge, 1e-200)
    budget *= 2 if cost_model.is_mostly_dense(data) else 0.5
    max_solve_cost = max(cost_model.estimate_iteration_cost(data), budget / 10)
    count = min(int((ratios > 4).sum()), 4000)
    while count and (
        _count_block_rows(data, count) * data.estimate_hessian_row_cost(count, 1)
        + 2 * core.get_factor_cost(count)
        > budget
        or count**2 * (1 + data.n_outputs / 8) > max_solve_cost
    ):
        count = int(count * 0.9)
    if not count:
        return np.empty(0, np.int64)
    ranked = np.argpartition(-ratios, count - 1)
    has_range = ratios.max() > MIN_BLOCK_RANGE * ratios.item(ranked.item(count - 1))
    return np.sort(ranked[: count if has_range or _is_nearly_all(count, data) else 0])


def _is_nearly_all(count: int, data: AbstractDataset) -> bool:
    """Whether a block of so many columns, with enough rows to determine it, omits little."""
    return count > 0.7 * data.n_columns and data.n_rows > 2 * count


def _count_block_rows(data: AbstractDataset, count: int) -> float:
    per_column = SPARSE_ROWS if data.entries_per_row else DENSE_ROWS
    return min(data.n_rows, max(per_column * count, 2000))


def _estimate_covariance(
    data: AbstractDataset, theta: np.ndarray, columns: np.ndarray, variance: np.ndarray, seed: int
) -> np.ndarray:
    fraction = _count_block_rows(data, len(columns)) / data.n_rows
    gram = data.sum_partitions(_estimate_curvature_gram, theta, columns, fraction, seed)
    block = gram[:-1, :-1]
    if gram[-1, -1] > 0:
        block = block - np.outer(gram[-1, :-1], gram[-1, :-1] / gram[-1, -1])
    drawn = block.diagonal()
    np.fill_diagonal(block, np.where(drawn < variance / 2, variance, drawn * (1 + 1e-10)))
    return block


def _estimate_curvature_gram(
    data: Dataset, theta: np.ndarray, columns: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    curvatures = data.compute_row_curvatures(theta)
    return estimate_gram(data, curvatures, columns, fraction * data.n_rows, seed)
