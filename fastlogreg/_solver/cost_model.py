"""Chooses methods and reductions by shape, from the costs in src/costs.pxi.

These choices change the time of a fit, never its guarantee.
"""

import math

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._kernels import core

MAX_HESSIAN_SIZE = 10_000  # parameters
MAX_GATHERED_CELLS = 3e7  # that a sample of a partitioned data set may bring into this process
MAX_EXPANDED_CELLS = 1e7  # coordinate descent copies a curve as a column for each segment
# A Hessian is used from the start if it costs at most so many first-order iterations. Dense columns
# are seldom nearly independent, so they repay more.
DENSE_HESSIAN_BUDGET, SPARSE_HESSIAN_BUDGET = 24, 6
CHEAP_HESSIAN_COST = 1e6
FALLBACK_COST = 5e8  # of a Hessian that may finish a stalled first-order fit
DUAL_ASCENT_PASSES = 0.55  # that do the work of one L-BFGS iteration
MAX_ROOT_PRODUCTS = 4e8
FACE_CHANGES = 30  # in one iteration under L1 or bounds; each needs another QR factorization
HESSIANS_PER_FIT = 3
ROW_SPACE_ITERATIONS = 60  # that a wide ridge fit takes without that reduction
MAX_ROW_SPACE_SIZE = 4000
WORKING_SET_BUDGET = 8  # iterations: a costlier Hessian is restricted to a working set


def is_mostly_dense(data: AbstractDataset) -> bool:
    return len(data.dense_columns) > data.n_columns / 2


def estimate_iteration_cost(data: AbstractDataset) -> float:
    """Of a first-order method."""
    return data.pass_cost + core.PYTHON_ITERATION_COST + core.PARAMETER_COST * data.n_parameters


def estimate_hessian_cost(data: AbstractDataset) -> float:
    """Of a first Hessian of all columns, with its factorization."""
    if data.n_parameters > MAX_HESSIAN_SIZE:
        return math.inf
    row_cost = data.estimate_hessian_row_cost(data.n_columns)
    rows = core.get_hessian_sample_size(
        data.n_rows, data.n_columns, data.n_outputs, data.pass_cost, row_cost
    )
    return min(rows, data.n_rows) * row_cost + core.get_factor_cost(data.n_parameters)


def count_first_order_iterations(data: AbstractDataset, is_smooth: bool) -> float:
    """How many iterations to take before Newton's method: 0, or about as many as it would cost."""
    if data.n_parameters < 64:
        return 0
    cost = estimate_hessian_cost(data)
    is_large_copy = data.has_curves and data.n_rows * data.n_columns > MAX_EXPANDED_CELLS
    if is_large_copy and not is_smooth and cost < math.inf:
        return 0
    iteration_cost = estimate_iteration_cost(data)
    if not is_smooth and data.n_rows >= data.n_columns:
        # An iteration of coordinate descent is several sweeps, on one thread of this process.
        sweep_cost = iteration_cost
        if not isinstance(data, Dataset):
            shape = len(data.dense_columns), data.entries_per_row, data.n_outputs
            sweep_cost = data.n_rows * core.get_pass_row_cost(*shape)
        iteration_cost += 7 * sweep_cost
    iterations = cost / iteration_cost
    budget = DENSE_HESSIAN_BUDGET if is_mostly_dense(data) else SPARSE_HESSIAN_BUDGET
    return (
        0 if iterations <= budget or cost <= CHEAP_HESSIAN_COST else HESSIANS_PER_FIT * iterations
    )


def prefers_exact_solve(
    data: AbstractDataset, row_count: int, column_count: int, swept_entries: float
) -> bool:
    """Whether a Hessian of this shape costs less than sweeps over so many entries in all."""
    size = (column_count + 1) * data.n_outputs
    if size > MAX_HESSIAN_SIZE:
        return False
    hessian = row_count * data.estimate_hessian_row_cost(column_count)
    return hessian + 3 * core.get_factor_cost(size) < core.SWEPT_ENTRY_COST * swept_entries


def prefers_row_space(data: AbstractDataset) -> bool:
    n = data.n_rows
    if data.n_columns < 1.5 * n or n > MAX_ROW_SPACE_SIZE:
        return False
    depth = len(data.dense_columns) / 2 + 5 * data.entries_per_row
    cost = core.get_product_cost(n, n, depth) + 10 * core.get_factor_cost(n)
    return cost < ROW_SPACE_ITERATIONS * estimate_iteration_cost(data)


def prefers_dual_ascent(data: AbstractDataset) -> bool:
    """With more rows than columns the dual problem is the worse conditioned one."""
    if data.n_rows > 2 * data.n_columns or not count_first_order_iterations(data, True):
        return False
    return _compare_with_dual_ascent(data) > DUAL_ASCENT_PASSES


def count_dual_ascent_passes(data: AbstractDataset, coupling: float) -> float:
    """As many as cost what L-BFGS would, for rows of this weight * squared norm / ridge."""
    return 18 * (1 + coupling) ** 0.35 * _compare_with_dual_ascent(data)


def _compare_with_dual_ascent(data: AbstractDataset) -> float:
    cost = core.get_dual_ascent_pass_cost(data.n_rows, data.entries_per_row, data.n_outputs)
    return estimate_iteration_cost(data) / cost


def prefers_working_set(data: AbstractDataset) -> bool:
    """Sparse columns gain little from one: those that matter hold most of the entries."""
    if len(data.dense_columns) < 100:
        return False
    return estimate_hessian_cost(data) > WORKING_SET_BUDGET * estimate_iteration_cost(data)


def allows_interior_point(data: AbstractDataset) -> bool:
    if not isinstance(data, Dataset):
        return False
    hessian_cost = data.n_rows * data.estimate_hessian_row_cost(data.n_columns)
    return hessian_cost + core.get_factor_cost(data.n_parameters) < FALLBACK_COST


def limits_newton(data: AbstractDataset, is_smooth: bool) -> bool:
    """Whether the method is Newton's, with the interior-point method to take over if it is slow."""
    return allows_interior_point(data) and not count_first_order_iterations(data, is_smooth)


def prefers_root(data: AbstractDataset, is_smooth: bool) -> bool:
    """Whether to factorize every Hessian of the interior-point method by QR."""
    size = data.n_parameters
    rows = data.n_rows * data.n_outputs + (0 if is_smooth else FACE_CHANGES * size)
    return rows * size**2 < MAX_ROOT_PRODUCTS


def count_gathered_rows(data: AbstractDataset) -> int:
    return int(MAX_GATHERED_CELLS / (len(data.dense_columns) + data.entries_per_row + 1))
