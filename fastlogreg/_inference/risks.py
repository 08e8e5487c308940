"""Mean probabilities of counterfactual rows, and their comparisons by the delta method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._data.products import multiply_transposed
from .._data.row_blocks import sum_row_blocks
from .._kernels import core
from .distribution import SamplingDistribution

RELATIVE_STEP = 1e-6  # of a finite difference
MIN_JUMP = 1e-4  # in log odds: over such a step, a larger one-sided change is a discontinuity


class Average(NamedTuple):
    """Weighted sums over the rows. Each is linear in the weights, so they can be subtracted."""

    risk: np.ndarray  # [class]
    gradient: np.ndarray  # [class, coefficient]
    row: np.ndarray  # of the model matrix

    def subtract(self, other: Average) -> Average:
        return Average(*map(np.subtract, self, other, strict=True))


def compute_average(data: Dataset, theta: np.ndarray, weight: np.ndarray) -> Average:
    class_count, size = data.n_classes, data.n_columns + data.intercept
    k, m = np.triu_indices(class_count, 1)

    def sum_block(block: Dataset, start: int) -> np.ndarray:
        probabilities = block.predict(theta, core.PROBABILITIES)
        block_weight = weight[start : start + block.n_rows]
        factors = np.ones((block.n_rows, len(k) + 1))
        np.multiply(probabilities[:, k], probabilities[:, m], out=factors[:, 1:])
        factors *= block_weight[:, None]
        return np.append(block_weight @ probabilities, multiply_transposed(block, factors))

    sums = sum_row_blocks(data, sum_block, width=class_count)
    moments = sums[class_count:].reshape(-1, len(k) + 1)[np.arange(size) - data.intercept].T
    # dp_k / dz_m is -p_k p_m for k != m, and its sum over m is zero.
    gradient, diagonal = np.zeros((class_count, class_count, size)), np.arange(class_count)
    gradient[k, m] = gradient[m, k] = -moments[1:]
    gradient[diagonal, diagonal] = -gradient.sum(axis=1)
    return Average(sums[:class_count], gradient[:, 1:].reshape(class_count, -1), moments[0])


def compute_average_slope(
    build_dataset: Callable[[np.ndarray], Dataset],
    values: np.ndarray,
    theta: np.ndarray,
    weight: np.ndarray,
    average: Callable[[Dataset, np.ndarray, np.ndarray], Average],
) -> Average:
    """Differentiate in a variable whose `values` the terms are any function of.

    Differences are central, but one-sided at the ends of the range, where a spline or a logarithm
    may be undefined, and beside a discontinuity. A missing value has a slope of zero.
    """
    known = values[np.isfinite(values) & (weight > 0)]
    known = known if len(known) else np.zeros(1)
    lowest, highest = known.min(), known.max()
    scale = known.std() if highest > lowest else abs(highest) or 1.0
    step = RELATIVE_STEP * abs(values).clip(1e-3 * scale, scale)
    ends = [values - step, values + step]
    if highest > lowest:
        ends = [end.clip(lowest, highest) for end in ends]
    datasets = [build_dataset(end) for end in ends]
    scores = build_dataset(values).predict(theta, core.SCORES)
    changes = [abs(data.predict(theta, core.SCORES) - scores).max(axis=1) for data in datasets]
    for side in range(2):
        if (is_jump := ~(changes[side] <= 100 * changes[1 - side] + MIN_JUMP)).any():
            # At an end of the range the other side has no step, which is no sign of a jump.
            is_jump &= (ends[1 - side] != values) | ~(changes[side] <= 100 * MIN_JUMP)
            ends[side] = np.where(is_jump, values, ends[side])
            datasets[side] = build_dataset(ends[side])
    widths = ends[1] - ends[0]
    weight = np.divide(weight, widths, out=np.zeros(len(weight)), where=widths > 0)
    low, high = (average(data, theta, weight) for data in datasets)
    return high.subtract(low)


def _expand_rows(rows: np.ndarray, distribution: SamplingDistribution) -> np.ndarray:
    """Return [row, class, coefficient]: the gradient of each class's score at each row."""
    identity = np.eye(len(distribution.covariance) // rows.shape[1])
    return np.einsum("km,ij->ikmj", identity, rows).reshape(len(rows), len(identity), -1)


def _find_unbounded_rows(rows: np.ndarray, distribution: SamplingDistribution) -> np.ndarray:
    gradients = _expand_rows(rows, distribution).reshape(-1, len(distribution.covariance))
    is_unbounded = distribution.find_unbounded(gradients).reshape(len(rows), -1).any(axis=1)
    return is_unbounded & (abs(rows / distribution.term_scales).max(axis=1) > 1e-10)


def estimate_changes(
    changes: list[Average], distribution: SamplingDistribution
) -> tuple[np.ndarray, np.ndarray]:
    """Return differences or slopes of the risk, and their errors, as [class, change].

    A change is undefined if the change of the log odds that it causes is.
    """
    effects, gradients, rows = map(np.array, zip(*changes, strict=True))
    flat_gradients = gradients.reshape(-1, gradients.shape[2])
    errors = distribution.compute_standard_errors(flat_gradients).reshape(effects.shape)
    is_undefined = distribution.find_inestimable(flat_gradients).reshape(effects.shape).any(axis=1)
    is_undefined |= _find_unbounded_rows(rows, distribution)
    score_gradients = _expand_rows(rows, distribution)
    score_errors = distribution.apply_delta_method(score_gradients[..., 0], score_gradients)[1]
    effects[is_undefined] = errors[is_undefined | np.isnan(score_errors).any(axis=1)] = np.nan
    return effects.T, errors.T


def estimate_levels(
    averages: list[Average], observed: Average, distribution: SamplingDistribution
) -> tuple[np.ndarray, np.ndarray]:
    """Return the risks and their errors, as [class, average]."""
    risks, gradients, rows = map(np.array, zip(*averages, strict=True))
    risks, errors = distribution.apply_delta_method(risks, gradients)
    # Rows that were moved along a separating direction have a probability of 0 or 1.
    is_moved = _find_unbounded_rows(rows - observed.row, distribution)
    errors[is_moved & _find_unbounded_rows(rows, distribution)] = np.nan
    return risks.T, errors.T


@np.errstate(divide="ignore", invalid="ignore")
def compare_risks(
    averages: list[Average], observed: Average, distribution: SamplingDistribution
) -> dict[str, np.ndarray]:
    """Return the arrays of a `Risks`, as [class, average]."""
    first = averages[0]
    risks, errors = estimate_levels(averages, observed, distribution)
    columns = {"risk": risks} | distribution.compute_test_columns(risks, errors)
    del columns["z"], columns["p_value"]
    differences = [average.subtract(first) for average in averages]
    log_ratios = [
        Average(
            np.log(risk / first.risk),
            gradient / risk[:, None] - first.gradient / first.risk[:, None],
            row - first.row,
        )
        for risk, gradient, row in averages
    ]
    for kind, changes in {"difference": differences, "ratio": log_ratios}.items():
        estimates, errors = estimate_changes(changes, distribution)
        tests = distribution.compute_test_columns(estimates, errors)
        del tests["z"]
        if kind == "ratio":
            estimates = np.exp(estimates)
            tests |= {name: np.exp(tests[name]) for name in ("ci_low", "ci_high")}
            tests["std_err"] = errors * estimates
        columns |= {kind: estimates} | {f"{kind}_{name}": array for name, array in tests.items()}
    return columns
