"""Compares paths and cross-validation with the peers, with every fit at equal accuracy."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold

from fastlogreg import LogisticRegressionCV, logistic_path

from . import peers
from .problems import Problem
from .timing import Comparison, Fit, compare_solvers, is_installed


def compute_path_objectives(problem: Problem, alphas: np.ndarray, fits: Iterable) -> np.ndarray:
    pairs = zip(alphas, fits, strict=True)
    return np.array([replace(problem, alpha=alpha).compute_objective(*fit) for alpha, fit in pairs])


def compare_paths(problem: Problem, alpha_count: int, max_timeout: float) -> Comparison:
    """All solvers get the grid that `logistic_path` chooses."""

    def fit_path(**options: float) -> list[tuple]:
        path = logistic_path(problem.X, problem.y, alphas=alpha_count, l1_ratio=ratio, **options)
        return list(zip(path.coefs, path.intercepts, strict=True))

    ratio = problem.l1_ratio
    alphas = logistic_path(problem.X, problem.y, alphas=alpha_count, l1_ratio=ratio).alphas
    fits: dict[str, Fit] = {}
    if problem.class_count == 2 and is_installed("adelie"):
        fits["adelie"] = partial(peers.fit_adelie_path, problem, alphas)
    if problem.class_count == 2 and is_installed("skglm"):
        fits["skglm"] = partial(peers.fit_skglm_path, problem, alphas)
        peers.fit_skglm_path(problem, alphas[:1], 0.1)  # compiles it before the fork
    for solver in peers.select_sklearn_solvers(problem):
        fits[f"scikit-learn {solver}"] = partial(peers.fit_sklearn_path, solver, problem, alphas)
    objective = partial(compute_path_objectives, problem, alphas)
    return compare_solvers(fit_path, fits, objective, max_timeout)


def compare_cross_validation(
    problem: Problem, alphas: np.ndarray, max_timeout: float
) -> Comparison:
    """Both libraries get the same decreasing `alphas`, five folds and scoring."""
    splits = list(StratifiedKFold(5).split(problem.X, problem.y))
    folds = [replace(problem, X=problem.X[train], y=problem.y[train]) for train, _ in splits]
    options = {"alphas": alphas, "l1_ratios": [problem.l1_ratio], "scoring": "neg_log_loss"}

    def fit_folds(estimator: type, **settings: Any) -> np.ndarray:
        """Return [fold, alpha, output, column]; the intercept is the last column."""
        model = estimator(cv=splits, **options, **settings).fit(problem.X, problem.y)
        return model.coefs_paths_[:, 0]

    def fit_sklearn_folds(solver: str, tol: float) -> np.ndarray:
        return fit_folds(linear_model.LogisticRegressionCV, solver=solver, tol=tol, max_iter=10**4)

    def compute_objectives(paths: np.ndarray) -> np.ndarray:
        return np.array([
            compute_path_objectives(fold, alphas, zip(path[..., :-1], path[..., -1], strict=True))
            for fold, path in zip(folds, paths, strict=True)
        ])  # fmt: skip

    solvers = peers.select_sklearn_solvers(problem)
    fits: dict[str, Fit] = {f"scikit-learn {s}": partial(fit_sklearn_folds, s) for s in solvers}
    own_fit = partial(fit_folds, LogisticRegressionCV)
    return compare_solvers(own_fit, fits, compute_objectives, max_timeout)
