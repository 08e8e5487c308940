"""Fits along a grid of penalties, each started from the one before."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.dataset import Dataset
from .._data.memory import check_memory_limit
from .._inputs import parameters
from .._objective.penalties import ElasticNetPenalty, build_penalty
from .._solver.minimize import FULL_PRECISION, NotFiniteError, Result, Solver, SolverSettings
from .problem import Problem, guard_solver
from .progress import track_progress
from .warm_start import extrapolate_path

MAX_DENSE_SIZE = 2**20  # coefficients; a larger path is stored sparse if that is smaller
L1_RANGE = 1e-4, 1e-2  # of a default grid: with more rows than columns, and with fewer
MIN_SCORE_RATIO = 0.25  # to the largest score statistic, for a column that the grid must reach
L2_RANGE = 10.0, 1e-3  # times the columns' total curvature, and times its tenth percentile
# Segments and levels have no unit, so their best ridge is seldom under that of a unit normal prior.
CURVE_MIN_ALPHA = 1.0


@dataclass(eq=False, repr=False)
class Path:
    """The fits along a grid of penalties, strongest first.

    Attributes
    ----------
    alphas : ndarray
        The penalties.
    coefs : ndarray
        `coefs[i]` is the `coef_` at `alphas[i]`. A large, mostly zero path builds it on first use.
    sparse_coefs : csr_array
        The same without a dense copy: row `i` is `coefs[i].ravel()`.
    intercepts : ndarray
        `intercepts[i]` is the `intercept_` there.
    terms : ndarray
        The name of each column of a `coef_`.
    classes : ndarray
        The sorted labels.
    l1_ratio : float
        The L1 share of the penalty.
    relative_gaps : ndarray
        `relative_gaps[i]` is the `relative_gap_` there; infinite for the folds' mean path.
    """

    alphas: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    terms: np.ndarray
    classes: np.ndarray
    l1_ratio: float
    relative_gaps: np.ndarray = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.relative_gaps is None:
            self.relative_gaps = np.full(len(self.alphas), np.inf)
        if sp.issparse(vars(self).get("coefs")):
            self._sparse_coefs = vars(self).pop("coefs")

    def __getattr__(self, name: str) -> np.ndarray:
        if name != "coefs" or "_sparse_coefs" not in vars(self):
            raise AttributeError(f"'Path' object has no attribute {name!r}")
        check_memory_limit(8.0 * self.intercepts.size * len(self.terms), "The dense coefs")
        self.coefs = self._sparse_coefs.toarray().reshape(*self.intercepts.shape, -1)
        return self.coefs

    @property
    def sparse_coefs(self) -> Any:
        if "coefs" in vars(self):
            return sp.csr_array(self.coefs.reshape(len(self.alphas), -1))
        return self._sparse_coefs

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A path of pickle format 1 has no gaps."""
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        span = f"{self.alphas[0]:.3g} to {self.alphas[-1]:.3g}"
        return f"Path({len(self.alphas)} alphas from {span}, {len(self.terms)} terms)"


def logistic_path(
    X: Any,
    y: Any = None,
    *,
    formula: str | None = None,
    alphas: Any = 100,
    l1_ratio: float = 1.0,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    proba: Any = None,
    fit_intercept: bool = True,
    class_weight: Any = None,
    penalty_factor: Any = None,
    bounds: Any = None,
    bins: Any = None,
    monotonic_cst: Any = None,
    standardize: bool = False,
    missing: str = "raise",
    tol: float = 1e-6,
    max_iter: int = 1000,
    n_jobs: int | None = None,
    verbose: int = 0,
    random_state: Any = None,
) -> Path:
    """Fit at each of `alphas`: a list, or the number of points in a grid chosen from the data.

    With L1 that grid starts at the weakest penalty that zeroes every penalised coefficient. The
    other arguments are those of `LogisticRegression` and its `fit`.
    """
    options = SimpleNamespace(**locals(), handle_unknown="ignore")
    l1_ratio = parameters.check_real("l1_ratio", l1_ratio, 0.0, 1.0)
    alphas = read_alphas("alphas", alphas)
    problem = Problem(options, X, y, sample_weight, offset, trials=trials, proba=proba)
    if isinstance(alphas, int):
        alphas = build_default_grid(problem, [l1_ratio], alphas)
    with track_progress(len(alphas), problem.verbose) as advance:
        if l1_ratio and len(alphas) * problem.data.n_parameters > MAX_DENSE_SIZE:
            return _solve_sparse_path(problem, alphas, l1_ratio, advance)
        results = solve_path(problem, alphas, l1_ratio, None, advance)
    gaps = np.array([result.relative_gap for result in results])
    return create_path(problem, alphas, l1_ratio, stack_coefficients(problem, results), gaps)


def _solve_sparse_path(
    problem: Problem, alphas: np.ndarray, l1_ratio: float, advance: Callable[[], object]
) -> Path:
    """Keep only the non-zero coefficients of each point."""
    rows, intercepts, gaps, start, entry_count = [], [], [], None, 0
    with guard_solver(problem.training):
        for alpha in alphas.tolist():
            result = problem.solve(alpha, l1_ratio, start)
            start, result = result.theta, problem.canonicalize(result, alpha, l1_ratio)
            coef, intercept = problem.to_coefficients(result.theta)
            columns = np.flatnonzero(values := coef.T.ravel())
            rows.append(sp.csr_array((values[columns], columns, [0, len(columns)]), (1, coef.size)))
            check_memory_limit(32 * (entry_count := entry_count + len(columns)), "The path")
            intercepts.append(intercept)
            gaps.append(result.relative_gap)
            advance()
    coefs, terms = sp.vstack(rows, format="csr"), problem.schema.get_terms()
    if entry_count > len(alphas) * coef.size / 2:
        coefs = coefs.toarray().reshape(len(alphas), -1, len(terms))
    return Path(
        alphas, coefs, np.array(intercepts), terms, problem.classes, l1_ratio, np.array(gaps)
    )


def read_alphas(name: str, alphas: Any) -> int | np.ndarray:
    """Return a count, or the values from strongest to weakest."""
    if isinstance(alphas, Integral):
        return parameters.check_integer(name, alphas, 1)
    if np.ndim(alphas) != 1 or not len(alphas):
        raise ValueError(f"{name} must be a count or a list of numbers, got {alphas!r}")
    return -np.sort([-parameters.check_real(name, alpha) for alpha in alphas])


def solve_path(
    problem: Problem,
    alphas: np.ndarray,
    l1_ratio: float,
    start: np.ndarray | None,
    advance: Callable[[], object],
) -> list[Result]:
    """Return the solver's result at each alpha, calling `advance` after each."""
    check_memory_limit(24 * len(alphas) * problem.data.n_parameters, "The path")
    results: list[Result] = []
    with guard_solver(problem.training):
        for alpha in alphas.tolist():
            if problem.data.has_curves and not l1_ratio and len(results) > 2:
                start = extrapolate_path(alphas, results)
            result = problem.solve(alpha, l1_ratio, start)
            start = result.theta  # the solver can reuse its last pass at this point
            results.append(problem.canonicalize(result, alpha, l1_ratio))
            advance()
    return results


def stack_coefficients(problem: Problem, results: list[Result]) -> np.ndarray:
    """Return [alpha, output, column] for all classes, with the intercept as the last column."""
    table = np.empty((len(results), problem.rows.n_outputs, problem.rows.n_columns + 1))
    for row, result in zip(table, results, strict=True):
        row.T[:-1], row[:, -1] = problem.to_coefficients(result.theta)
    return table


def create_path(
    problem: Problem, alphas: np.ndarray, l1_ratio: float, table: np.ndarray, gaps: Any = None
) -> Path:
    coefs, intercepts = np.ascontiguousarray(table[..., :-1]), table[..., -1].copy()
    return Path(
        alphas, coefs, intercepts, problem.schema.get_terms(), problem.classes, l1_ratio, gaps
    )


def build_default_grid(problem: Problem, l1_ratios: list[float], count: int) -> np.ndarray:
    data, output_count = problem.data, problem.data.n_outputs
    strength = np.broadcast_to(problem.factors * problem.scales, data.n_columns)
    is_penalized = strength > 0
    if data.n_columns and not is_penalized.any():
        raise ValueError("Every penalty_factor is zero, so there is no penalty to choose")
    arbitrary_grid = np.geomspace(1e2, 1e-2, count)  # where every alpha gives the same fit
    if problem.has_one_class or not data.n_columns:  # a constant binned column has no term
        return arbitrary_grid
    with guard_solver(problem.training):
        theta = _fit_unpenalized_columns(problem, is_penalized)
        point = data.evaluate(theta, moments=True)
        if not np.isfinite(point.sums).all():
            raise NotFiniteError
    penalty = build_penalty(data, 0.0, 1e-300, problem.bounds)
    assert isinstance(penalty, ElasticNetPenalty)
    # A column that its bounds hold fixed has a hugely negative KKT violation.
    violations = penalty.compute_kkt_violations(theta, point.gradient).max(axis=1).clip(0)
    max_alpha = (violations[is_penalized] / strength[is_penalized]).max() * (1 + 1e-7)
    sums, squares = point.moments.T
    curvatures = (squares - data.intercept * sums**2 / point.curvature) / output_count
    varies = is_penalized & (curvatures > 1e-13 * squares)
    if not varies.any():
        return arbitrary_grid
    # A column in large units sets the largest alpha, and the grid must still reach the others.
    scores = violations[varies] / np.sqrt(curvatures[varies])
    entry_alphas = violations[varies] / strength[varies]
    entry_alphas = entry_alphas[(scores >= MIN_SCORE_RATIO * scores.max()) & (entry_alphas > 0)]
    is_wide = sum(data.map_partitions(_count_weighted_rows)) <= data.n_columns
    half_range = L1_RANGE[is_wide] ** 0.5
    curvatures = curvatures[varies] / (strength * problem.scales)[varies]
    ends = []
    for l1_ratio in l1_ratios:
        if l1_ratio and max_alpha > 0:
            min_alpha = entry_alphas.min(initial=max_alpha * half_range) * half_range
            ends += [max_alpha / l1_ratio, min_alpha]
        else:
            total, min_alpha = curvatures.sum(), L2_RANGE[1] * np.quantile(curvatures, 0.1)
            if data.has_curves and not len(data.dense_columns):
                ends += [total, max(min_alpha, min(CURVE_MIN_ALPHA, L2_RANGE[1] * total))]
            else:
                ends += [L2_RANGE[0] * total, min_alpha]
    return np.geomspace(max(ends), max(min(ends), 1e-14 * max(ends)), count)


def _count_weighted_rows(data: Dataset) -> int:
    return data.n_rows if data.weight is None else int(np.count_nonzero(data.weight))


def _fit_unpenalized_columns(problem: Problem, is_penalized: np.ndarray) -> np.ndarray:
    """Return theta with the penalized columns held at zero, or as near it as their bounds allow."""
    data = problem.data
    if is_penalized.all() and problem.bounds is None and not data.has_offset:
        return data.compute_null_theta()
    lower, upper = problem.bounds or (-np.inf, np.inf)
    nearest = np.clip(0.0, lower, upper)
    bounds = np.where(is_penalized, nearest, lower), np.where(is_penalized, nearest, upper)
    solver = Solver(data, SolverSettings(FULL_PRECISION))
    return solver.minimize(build_penalty(data, 0.0, None, bounds)).theta
