"""The other libraries, each as `fit(problem, tol) -> (coef, intercept)`."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model

from .problems import Problem
from .timing import is_installed

THREAD_COUNT = os.process_cpu_count()
MAX_HESSIAN_SIZE = 2000  # coefficients, for the solvers that store a Hessian


def fit_sklearn(solver: str, problem: Problem, tol: float) -> tuple:
    return fit_sklearn_path(solver, problem, [problem.alpha], tol)[0]


def fit_sklearn_path(solver: str, problem: Problem, alphas: Any, tol: float) -> list[tuple]:
    model = linear_model.LogisticRegression(
        l1_ratio=problem.l1_ratio, solver=solver, tol=tol, max_iter=10**5, warm_start=True
    )
    fits = []
    for alpha in alphas:
        model.alpha = alpha
        model.fit(problem.X, problem.y, problem.weight)
        fits.append((model.coef_.copy(), model.intercept_.copy()))
    return fits


def fit_glum(problem: Problem, tol: float) -> tuple:
    from glum import GeneralizedLinearRegressor

    options = {
        "alpha": problem.alpha / problem.total_weight,
        "l1_ratio": problem.l1_ratio,
        "gradient_tol": tol,
    }
    model = GeneralizedLinearRegressor(family="binomial", **options)
    model.fit(problem.X, problem.y, sample_weight=problem.weight)
    return model.coef_, model.intercept_


def fit_liblinear(problem: Problem, tol: float) -> tuple:
    from liblinear.liblinearutil import train

    flags = [
        "-q",
        "-R",
        "-B",
        1,
        "-s",
        6 * int(problem.l1_ratio),
        "-c",
        1 / problem.alpha,
        "-e",
        tol,
    ]
    model = train(
        problem.y,
        sp.csr_matrix(problem.X, dtype=float),
        " ".join(map(str, [*flags, "-m", THREAD_COUNT])),
    )
    return model.get_decfun(model.get_labels().index(1))


def fit_adelie_path(problem: Problem, alphas: Any, tol: float) -> list[tuple]:
    import adelie

    X = (
        adelie.matrix.sparse(problem.X.tocsc())
        if sp.issparse(problem.X)
        else np.asfortranarray(problem.X)
    )
    state = adelie.grpnet(
        X,
        adelie.glm.binomial(problem.y.astype(problem.X.dtype)),
        lmda_path=np.divide(alphas, len(problem.y)),
        alpha=problem.l1_ratio,
        tol=tol**2,
        irls_tol=tol**2,
        n_threads=THREAD_COUNT,
        early_exit=False,
        progress_bar=False,
    )
    return list(zip(state.betas.toarray(), state.intercepts, strict=True))


def fit_skglm_path(problem: Problem, alphas: Any, tol: float) -> list[tuple]:
    from skglm import SparseLogisticRegression

    model, fits = SparseLogisticRegression(l1_ratio=problem.l1_ratio, tol=tol, warm_start=True), []
    X = problem.X.tocsc() if sp.issparse(problem.X) else np.asfortranarray(problem.X)
    for alpha in alphas:
        model.set_params(alpha=alpha / len(problem.y)).fit(X, problem.y)
        fits.append((model.coef_.copy(), model.intercept_))
    return fits


def select_sklearn_solvers(problem: Problem) -> list[str]:
    """Return those that apply, the usually fastest first. Its liblinear penalizes the intercept."""
    if problem.l1_ratio:
        return ["newton-cd-gram"] * has_small_hessian(problem) + ["newton-cd", "saga"]
    return ["newton-cholesky"] * has_small_hessian(problem) + ["newton-cg", "lbfgs"]


def select_peers(problem: Problem) -> dict[str, Callable[[Problem, float], tuple]]:
    """Return the installed peers that can solve `problem`, the usually fastest first."""
    is_unweighted_binary = problem.class_count == 2 and problem.weight is None
    peers: dict[str, Callable] = {}
    if problem.l1_ratio and is_unweighted_binary and is_installed("adelie"):
        peers["adelie"] = lambda problem, tol: fit_adelie_path(problem, [problem.alpha], tol)[-1]
    if problem.l1_ratio in (0, 1) and is_unweighted_binary and is_installed("liblinear"):
        peers["liblinear"] = fit_liblinear
    for solver in select_sklearn_solvers(problem):
        peers[f"scikit-learn {solver}"] = partial(fit_sklearn, solver)
    if problem.class_count == 2 and has_small_hessian(problem) and is_installed("glum"):
        peers["glum"] = fit_glum
    return peers


def has_small_hessian(problem: Problem) -> bool:
    output_count = 1 if problem.class_count == 2 else problem.class_count
    return problem.X.shape[1] * output_count <= MAX_HESSIAN_SIZE


def import_peers() -> None:
    """Import them before forking, so that no timeout includes an import."""
    for module in filter(is_installed, ("glum", "liblinear")):
        import_module(module)
