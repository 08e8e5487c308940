"""The two ways to solve a `LogisticRegression`'s problem on other labels, weights or rows."""

from copy import copy

import numpy as np

from ..._data.dataset import Dataset
from ..._solver.batch import BatchSolver, is_supported
from ..._solver.minimize import FULL_PRECISION, SMALL_CELLS, Result
from ..problem import Problem
from .driver import Fits

MAX_COMPILED_COST = 5e6  # of a fit; beyond it, the general solver's sampling repays its Python


def create_batch_solver(
    problem: Problem, alpha: float, l1_ratio: float, row_count: float, has_labels: bool = False
) -> BatchSolver | None:
    """Return None if the compiled loop does not apply. A dict of class weights is the caller's.

    With `has_labels`, the caller's class codes will replace those of the problem.
    """
    rows, is_balanced = problem.local_rows, isinstance(problem.class_weight, str)
    has_class_ties = rows.n_outputs > 1 and l1_ratio == 1
    has_class_factors = problem.class_weight is not None and not is_balanced
    if (
        not is_supported(rows)
        or problem.class_mask is not None
        or has_class_ties
        or (is_balanced and rows.y.dtype != np.uint8 and not has_labels)
        or (has_class_factors and problem.standardize)
    ):
        return None
    is_small, tol = row_count * rows.n_parameters <= SMALL_CELLS, problem.settings.tol
    return BatchSolver(
        problem.build_penalty(alpha, l1_ratio, 1.0),
        min(tol, FULL_PRECISION) if is_small else tol,
        problem.settings.max_iter,
        ~problem.schema.find_level_terms() if problem.standardize else None,
        is_balanced,
    )


def solve_on_rows(
    fits: Fits,
    index: int,
    problem: Problem,
    rows: Dataset,
    penalty: tuple[float, float],
    start: np.ndarray | None,
) -> Result:
    """Store the general solver's fit of `rows`, for `penalty = (alpha, l1_ratio)`."""
    problem = copy(problem)
    problem.set_rows(rows.replace(n_jobs=1))
    start = start if problem.class_mask is None else None
    result = problem.canonicalize(problem.solve(*penalty, start), *penalty)
    coef, fits.intercept[index] = problem.to_coefficients(result.theta)
    fits.coef[index], fits.converged[index] = coef.T, result.converged
    fits.n_iter[index] = len(result.values)
    return result
