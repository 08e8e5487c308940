"""Removes the wrong classes that a fit has all but ruled out, when they prevent a dual point.

Beside a huge cell, or along a direction that separates the classes, a Newton step takes such a
probability to zero, which leaves the dual point no margin. Without those classes the objective is
lower everywhere, so its lower bound holds for the original, and its optimum is often better.
"""

import numpy as np

from ..._data.abstract_dataset import AbstractDataset
from ..._data.dataset import Dataset
from ..._data.likelihood_dataset import LikelihoodDataset
from ..._data.row_blocks import map_row_blocks
from ..._kernels import core
from ..._objective.penalties import RidgePenalty
from ..methods import MethodSequence
from ..types import Report, Solution, Tolerance

MAX_RELAXED_ITERATIONS = 30
# On the target: the largest weighted probability to remove. Each attempt tries its factors in turn.
# Later attempts remove less, in case the first removed a class that holds a coefficient back.
THRESHOLD_FACTORS = (1e-1, 1e-3, 1e-5), (1e-7,), (1e-14,), (1e-1, 1e-3, 1e-5)


def solve_with_relaxation(
    methods: MethodSequence,
    penalty: RidgePenalty,
    start: np.ndarray | None,
    tolerance: Tolerance,
    max_iter: int,
    report: Report | None,
) -> Solution:
    values: list[float] = []
    for factors in (*THRESHOLD_FACTORS, ()):
        remaining = max_iter - len(values)
        solution = methods.solve(penalty, start, tolerance, remaining, report, bool(factors))
        solution = solution.prepend_values(values)
        has_stalled = solution.status == core.STOPPED and len(solution.values) < max_iter
        if not (
            solution.status == core.NEEDS_RELAXATION or (has_stalled and solution.gap == np.inf)
        ):
            break
        start, values = solution.theta, solution.values
        relaxed = _solve_relaxed(methods, penalty, solution, tolerance, factors)
        if relaxed is None:
            continue
        loss = methods.data.evaluate(relaxed.theta).loss
        value = relaxed.value + (loss - relaxed.loss)
        if value < solution.value and len(values) < max_iter:
            start, values = relaxed.theta, [*values, value]
            solution = solution._replace(theta=start, loss=loss, value=value, values=values)
        gap = max(solution.value - relaxed.value, 0.0) + relaxed.gap
        if gap <= tolerance.get_target(solution.value):
            return Solution(*solution[:4], gap, core.CERTIFIED, relaxed.compute_dual_residuals)
    return solution


def _solve_relaxed(
    methods: MethodSequence,
    penalty: RidgePenalty,
    solution: Solution,
    tolerance: Tolerance,
    factors: tuple[float, ...],
) -> Solution | None:
    target = tolerance.get_target(solution.value)
    for factor in factors:
        arguments = solution.theta, factor * target
        if isinstance(methods.data, LikelihoodDataset):
            data: AbstractDataset = methods.data.exclude_outcomes(*arguments)
        else:
            data = methods.data.transform_partitions(_exclude_classes, *arguments)
        if solution.loss - data.evaluate(solution.theta).loss <= target / 2:
            tighter = tolerance._replace(relative=tolerance.relative / 4, absolute=target / 4)
            relaxed = MethodSequence(data, methods.seed, methods.records_dual)
            return relaxed.solve(penalty, solution.theta, tighter, MAX_RELAXED_ITERATIONS)
    return None


def _exclude_classes(data: Dataset, theta: np.ndarray, threshold: float) -> Dataset:
    def compute_offsets(block: Dataset, start: int) -> np.ndarray:
        p = block.predict(theta, core.PROBABILITIES)
        weighted = p if block.weight is None else p * block.weight[:, None]
        return block.loss.exclude_classes((weighted < threshold) & (p < 0.01), block.y)

    offset = np.concatenate(map_row_blocks(data, compute_offsets))
    if data.offset is not None:
        offset += data.offset.reshape(offset.shape)
    return data.replace(offset=offset)
