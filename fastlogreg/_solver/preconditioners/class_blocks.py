"""Keeps each class's own block of the softmax's Hessian, and drops the blocks between classes.

Once a fit is confident, each class is uncertain on its own rows, so no one matrix of the columns
serves them all as it does in the Kronecker approximation.
"""

import numpy as np

from ..._data.abstract_dataset import AbstractDataset, Evaluation
from ..._data.dataset import Dataset
from ..._data.products import estimate_gram
from ..._data.threads import map_items
from ..._kernels import core
from ..._objective.penalties import RidgePenalty
from .. import cost_model
from .cholesky import Cholesky

SAMPLE_ROWS = 2, 500  # drawn for a class: a number for each column, and a number more
CANDIDATE_FACTOR = 4  # rows to draw from, for each one drawn
MAX_CURVATURE_RATIO = 0.5  # to that of the intercepts alone; below it a fit is confident
MAX_ITERATIONS = 100  # that it may cost: about what the Kronecker approximation then needs
SLOW_PASS_COUNT = 40  # after which the Kronecker approximation has proved poor anyway
MAX_CELLS = 5e7


def is_worthwhile(data: AbstractDataset, point: Evaluation, pass_count: int) -> bool:
    if data.n_outputs == 1 or data.n_outputs * (data.n_columns + 1) ** 2 > MAX_CELLS:
        return False
    shares = data.class_weights / data.total_weight
    null_curvature = data.total_weight * (1 - shares @ shares)
    if point.curvature > MAX_CURVATURE_RATIO * null_curvature and pass_count < SLOW_PASS_COUNT:
        return False
    solves = (
        25 * data.n_outputs * (data.n_columns + 1) ** 2 / cost_model.estimate_iteration_cost(data)
    )
    return count_build_iterations(data) + solves < max(MAX_ITERATIONS, pass_count)


def count_build_iterations(data: AbstractDataset) -> float:
    """The cost of the blocks, in iterations."""
    return data.n_outputs * _estimate_block_cost(data) / cost_model.estimate_iteration_cost(data)


def _count_sample_rows(data: AbstractDataset) -> int:
    return SAMPLE_ROWS[0] * data.n_columns + SAMPLE_ROWS[1]


def _estimate_block_cost(data: AbstractDataset) -> float:
    row_cost = data.estimate_hessian_row_cost(data.n_columns, 1)
    return _count_sample_rows(data) * row_cost + core.get_factor_cost(data.n_columns)


class ClassBlockPreconditioner:
    def __init__(
        self, data: AbstractDataset, penalty: RidgePenalty, point: Evaluation, seed: int
    ) -> None:
        row_count, self.n_jobs = _count_sample_rows(data), data.n_jobs
        size = CANDIDATE_FACTOR * row_count * data.n_outputs
        source = (
            data
            if isinstance(data, Dataset) and data.n_rows < size
            else data.draw_sample(size, seed)
        )
        p, source = (
            source.predict(point.theta, core.PROBABILITIES).T.copy(),
            source.replace(n_jobs=1),
        )
        curvatures = p * (1 - p) if source.weight is None else p * (1 - p) * source.weight
        # Rare columns that a sample misses keep a little of their share of the whole diagonal.
        floor = np.append(point.moments[:, 1], 0.0) * (1e-3 / max(point.curvature, 1e-290))

        def factorize_block(k: int) -> Cholesky:
            block = estimate_gram(source, curvatures[k], None, row_count, seed + k)
            np.fill_diagonal(
                block,
                np.maximum(block.diagonal(), floor * curvatures[k].sum()) + penalty.curvatures,
            )
            return Cholesky(block)

        cost = data.n_outputs * _estimate_block_cost(data)
        self.blocks = map_items(factorize_block, data.n_outputs, cost, self.n_jobs)

    def solve(self, gradient: np.ndarray, probe: np.ndarray) -> tuple[np.ndarray, None]:
        """Its scale is right as it is, so it gives no quadratic form of `probe`."""
        table, count = gradient.reshape(-1, len(self.blocks)), len(self.blocks)
        cost = len(table) * table.size / 4
        steps = map_items(lambda k: self.blocks[k].solve(table[:, k]), count, cost, self.n_jobs)
        step = np.column_stack(steps)
        return (step - step.mean(axis=1, keepdims=True)).ravel(), None
