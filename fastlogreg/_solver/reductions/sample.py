"""Starts a tall fit from the rough fit of a class-balanced sample."""

import math

import numpy as np

from ..._data.abstract_dataset import AbstractDataset
from ..._data.dataset import Dataset
from ..._data.products import compute_column_moments
from ..._data.streamed_dataset import StreamedDataset
from ..._objective.penalties import RidgePenalty
from ..methods import MethodSequence
from ..types import Tolerance

MIN_ROWS, MAX_ROWS = 4_000, 50_000
MAX_ITERATIONS = 30
MAX_PILOT_EXCESS = 5


def solve_on_sample(data: AbstractDataset, penalty: RidgePenalty, seed: int) -> np.ndarray | None:
    """Return theta, or None if a sample would be too small to help or too large to save time."""
    if data.n_rows < 4 * MIN_ROWS:
        return None
    if isinstance(data, StreamedDataset) and data.resident_row_count >= 10 * data.n_columns:
        return _solve_streamed(data, penalty, seed)
    size = max(30 * data.n_columns * data.n_outputs**0.5, data.n_rows / 50, MIN_ROWS)
    size = int(min(size, MAX_ROWS))
    if not 10 * data.n_columns <= size <= data.n_rows / 4:
        return None
    return _fit_sample(data.draw_sample(size, seed), penalty, seed)


def _solve_streamed(data: StreamedDataset, penalty: RidgePenalty, seed: int) -> np.ndarray | None:
    """Start from the pilot rows if they prove typical, so that no pass only draws a sample."""
    pilot = data.pilot
    first = None if pilot is None else _fit_sample(_reweight(pilot, data), penalty, seed)
    del pilot
    if data.resident is None:
        data.evaluate(data.compute_null_theta() if first is None else first)  # which it caches
    sample = data.resident
    assert sample is not None
    second = _fit_sample(sample, penalty, seed)
    if first is None or second is None:
        return first if second is None else second
    # The losses of two typical samples' optima differ by about a row a parameter.
    expected = sample.n_parameters * sample.total_weight / sample.n_rows
    excess = sample.compute_loss(first) - sample.compute_loss(second)
    return first if excess <= MAX_PILOT_EXCESS * expected else second


def _reweight(pilot: Dataset, data: AbstractDataset) -> Dataset:
    weight = pilot.get_row_weights()
    return pilot.replace(weight=weight * (data.total_weight / (pilot.total_weight or 1)))


def _fit_sample(sample: Dataset, penalty: RidgePenalty, seed: int) -> np.ndarray | None:
    if not sample.class_weights.all():
        return None
    # A sample's optimum is about half a row a parameter above ours, so it needs no closer fit.
    mean_weight = sample.total_weight / sample.n_rows
    tolerance = Tolerance(1.0, 0.0, sample.n_parameters / 2 * mean_weight)
    methods = MethodSequence(sample, seed, is_warm_start=True)
    solution = methods.solve(_shrink_rare_levels(sample, penalty), None, tolerance, MAX_ITERATIONS)
    return solution.theta if math.isfinite(solution.value) else None


def _shrink_rare_levels(sample: Dataset, penalty: RidgePenalty) -> RidgePenalty:
    """A rare level has a row or two in a sample. One row's worth of ridge keeps it near zero."""
    if not sample.entries_per_row:
        return penalty
    mean_weight = sample.total_weight / sample.n_rows
    sums, squares = compute_column_moments(sample).T
    with np.errstate(all="ignore"):
        extra = np.nan_to_num(np.fmin(mean_weight * (squares / sums) ** 2, squares))
    extra[sample.dense_columns] = 0
    return penalty.add_ridge(np.append(extra, 0))
