"""The calls other than a single fit, on real tables of 500 to 50,000 rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import qr
from sklearn import linear_model

from fastlogreg import LogisticRegression, Logit

from . import datasets, real
from .paths import compare_cross_validation, compare_paths
from .problems import Problem
from .timing import is_installed, measure_seconds, print_comparison, print_times, run_in_subprocess

MAX_TIMEOUT = 2.0  # seconds for one call of a peer
BUDGET = 0.05  # seconds of repeated calls for one median
CV_ALPHAS = np.geomspace(1e3, 1e-2, 10)
PATH_LENGTH = 20

TABLES: dict[str, Callable[[], datasets.Table]] = {
    "biopsy": partial(datasets.load_r_table, "MASS/biopsy", "class", "V8 V9"),
    **{name: real.TABLES[name] for name in ("german", "arrests", "churn", "crashes")},
    "election": partial(datasets.load_r_table, "carData/BEPS", "vote"),
    "plebiscite": partial(datasets.load_r_table, "carData/Chile", "vote"),
    "regions": partial(datasets.load_r_table, "AER/CPS1988", "region"),
}


def compare_frame_with_array(features: pd.DataFrame, problem: Problem) -> None:
    frame_seconds, array_seconds = (
        measure_seconds(lambda X=X: LogisticRegression().fit(X, problem.y), BUDGET)
        for X in (features, problem.X)
    )
    note = f" {frame_seconds / array_seconds:.2f}x the time of its dummy array"
    print_times("  fit of the frame (target: at most 1.5x)", frame_seconds, {}, note)


def select_independent_columns(X: np.ndarray) -> np.ndarray:
    """statsmodels needs a design of full rank."""
    centered = X - X.mean(axis=0)
    triangle, order = qr(centered / np.fmax(centered.std(axis=0), 1e-300), mode="r", pivoting=True)
    diagonal = abs(triangle.diagonal())
    return X[:, np.sort(order[diagonal > 1e-8 * diagonal[0]])]


def compare_summaries(problem: Problem) -> None:
    X, y, peers = select_independent_columns(problem.X), problem.y, {}
    if is_installed("statsmodels"):
        import statsmodels.api as sm

        model = sm.Logit if problem.class_count == 2 else sm.MNLogit
        design = sm.add_constant(X)
        peers["statsmodels"] = measure_seconds(
            lambda: str(model(y, design).fit(disp=0).summary()), BUDGET
        )
    own_seconds = measure_seconds(lambda: str(Logit().fit(X, y).summary()), BUDGET)
    print_times("  Logit with summary (target: 5x)", own_seconds, peers)


def compare_predictions(problem: Problem) -> None:
    own_seconds, peer_seconds = (
        measure_seconds(partial(model.fit(problem.X, problem.y).predict_proba, problem.X), BUDGET)
        for model in (LogisticRegression(), linear_model.LogisticRegression(max_iter=5))
    )
    print_times("  predict_proba", own_seconds, {"scikit-learn": peer_seconds})


def compare_calls(name: str) -> None:
    features, y = TABLES[name]()
    is_complete = features.notna().all(axis=1).to_numpy()
    features, y = features[is_complete], y[is_complete]
    problem = Problem(datasets.encode_dummies(features), y)
    print(f"{name}, {problem.format_shape()}", flush=True)
    compare_frame_with_array(features, problem)
    comparison = compare_cross_validation(problem, CV_ALPHAS, MAX_TIMEOUT)
    print_comparison("  cross-validation (target: 10x)", comparison)
    comparison = compare_paths(replace(problem, l1_ratio=1.0), PATH_LENGTH, MAX_TIMEOUT)
    print_comparison("  L1 path", comparison)
    compare_summaries(problem)
    compare_predictions(problem)  # last, because no peer can be forked once OpenMP has run


def main(is_selected: Callable[[str], bool]) -> None:
    for name in filter(is_selected, TABLES):
        run_in_subprocess(partial(compare_calls, name))
