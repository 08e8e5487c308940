"""The other public calls, each against the peers that offer it."""

import io
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastlogreg import LogisticRegression, Logit, plot

from . import peers
from .paths import compare_cross_validation, compare_paths
from .problems import Problem, make_dense, make_frame, make_text
from .timing import (
    compare_solvers,
    is_installed,
    measure_seconds,
    print_comparison,
    print_times,
    run_in_subprocess,
)

MAX_TIMEOUT = 5.0  # seconds for one call of a peer


def time_predictions() -> None:
    problem, multiclass, text = (
        make_dense(10**6, 20),
        make_dense(10**6, 20, 5),
        make_text(200_000, 50_000, 40),
    )
    numbers = pd.DataFrame(problem.X).add_prefix("x")
    mixed, outcome = make_frame(10**6)
    encoder = make_column_transformer(
        (OneHotEncoder(), list(mixed)[3:]),
        remainder=StandardScaler(with_mean=False, with_std=False),
    )
    cases = {
        "array": (problem.X, problem.y),
        "array, 5 classes": (multiclass.X, multiclass.y),
        "sparse": (text.X, text.y),
    }
    for library, convert in {
        "pandas": pd.DataFrame,
        "Polars": pl.from_pandas,
        "Arrow": pa.table,
    }.items():
        cases[f"{library} numbers"] = convert(numbers), problem.y
        cases[f"{library} categories"] = convert(mixed), outcome
    for name, (X, y) in cases.items():
        own_model, peer_model = LogisticRegression(), linear_model.LogisticRegression(max_iter=5)
        peer_model = make_pipeline(encoder, peer_model) if "categories" in name else peer_model
        for model in (own_model, peer_model):
            model.fit(X[:50_000], y[:50_000])
        for rows in (X[:1], X):
            own_seconds, peer_seconds = (
                measure_seconds(partial(m.predict_proba, rows)) for m in (own_model, peer_model)
            )
            print_times(
                f"predict_proba {name}, {rows.shape[0]:,}",
                own_seconds,
                {"scikit-learn": peer_seconds},
            )


def time_frames() -> None:
    frame, y = make_frame(330_000)
    problem = Problem(pd.get_dummies(frame).to_numpy(float), y)

    def fit_frame(**options: float) -> tuple:
        model = LogisticRegression(**options).fit(frame, y)
        return model.coef_, model.intercept_

    def fit_dummies(tol: float) -> tuple:
        dummies = replace(problem, X=pd.get_dummies(frame).to_numpy(float))
        return peers.fit_sklearn("newton-cholesky", dummies, tol)

    peers.import_peers()
    fits = (
        {"glum": partial(peers.fit_glum, replace(problem, X=frame))} if is_installed("glum") else {}
    )
    fits["scikit-learn"] = fit_dummies
    comparison = compare_solvers(
        fit_frame, fits, lambda fit: problem.compute_objective(*fit), MAX_TIMEOUT
    )
    print_comparison("frame 330,000 x 7", comparison)


def time_paths() -> None:
    for problem in (
        make_dense(50_000, 100, active_count=20, l1_ratio=1),
        make_dense(300, 10_000, active_count=20, l1_ratio=1),
    ):
        print_comparison(
            f"L1 path {problem.format_shape()}", compare_paths(problem, 100, MAX_TIMEOUT)
        )


def time_cross_validation() -> None:
    for problem, alphas in (
        (make_dense(50_000, 50), np.geomspace(1e4, 1e-2, 20)),
        (make_text(10_000, 20_000, 50), np.geomspace(1e2, 1e-2, 20)),
        (make_dense(50_000, 50, active_count=10, l1_ratio=1), np.geomspace(3e3, 1, 20)),
        (make_text(10_000, 20_000, 50, l1_ratio=1), np.geomspace(30, 0.3, 20)),
    ):
        name = f"CV, L{2 - problem.l1_ratio:.0f} {problem.format_shape()}"
        print_comparison(name, compare_cross_validation(problem, alphas, MAX_TIMEOUT))


def time_summaries() -> None:
    for problem in (make_dense(500, 5), make_dense(10**6, 30)):
        times = {}
        if is_installed("statsmodels"):
            import statsmodels.api as sm

            times["statsmodels"] = measure_seconds(
                lambda problem=problem: str(
                    sm.Logit(problem.y, sm.add_constant(problem.X)).fit(disp=0).summary()
                )
            )
        own_seconds = measure_seconds(
            lambda problem=problem: str(Logit().fit(problem.X, problem.y).summary())
        )
        print_times("fit and summary {:,} x {}".format(*problem.X.shape), own_seconds, times)


def time_firth() -> None:
    def fit_firthmodels(problem: Problem, backend: str) -> None:
        from firthmodels import FirthLogisticRegression

        FirthLogisticRegression(backend=backend).fit(problem.X, problem.y).lrt().conf_int(
            method="pl"
        )

    backends = ["numpy", "numba"][: is_installed("firthmodels") * (1 + is_installed("numba"))]
    for problem in (make_dense(250, 6), make_dense(5000, 20)):
        for backend in backends:
            fit_firthmodels(problem, backend)
        times = {
            f"firthmodels {b}": measure_seconds(partial(fit_firthmodels, problem, b))
            for b in backends
        }
        own_seconds = measure_seconds(
            lambda problem=problem: Logit(firth=True).fit(problem.X, problem.y).summary()
        )
        print_times("Firth with intervals {:,} x {}".format(*problem.X.shape), own_seconds, times)


def time_plots() -> None:
    problem = make_dense(10**6, 2)
    model = LogisticRegression().fit(problem.X, problem.y)
    for draw in (plot.decision_boundary, plot.thresholds, plot.calibration):
        own_seconds = measure_seconds(
            lambda draw=draw: draw(model, problem.X, problem.y).figure.savefig(io.BytesIO())
        )
        print_times(f"plot.{draw.__name__} 1,000,000", own_seconds, {})


def time_imports() -> None:
    own_seconds, peer_seconds = (
        min(
            measure_seconds(partial(subprocess.run, [sys.executable, "-c", f"import {name}"]), 0)
            for _ in range(3)
        )
        for name in ("fastlogreg", "sklearn.linear_model")
    )
    print_times("import", own_seconds, {"scikit-learn": peer_seconds})


def main(is_selected: Callable[[str], bool]) -> None:
    for group in (
        time_predictions,
        time_frames,
        time_paths,
        time_cross_validation,
        time_summaries,
        time_firth,
        time_plots,
        time_imports,
    ):
        if is_selected(group.__name__):
            run_in_subprocess(group)
