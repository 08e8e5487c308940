"""Many models in one call, against a Python loop over single fits."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import statsmodels.api as sm
from sklearn import linear_model
from threadpoolctl import threadpool_limits

import fastlogreg as fl

from .timing import measure_seconds, print_times

LABEL_COUNT = 48
LOOP_SECONDS = 0.5  # a peer's loop is timed for this long, and scaled to its whole length
# liblinear is left out, since it penalizes the intercept and so fits another model.
SOLVERS = "lbfgs", "newton-cholesky"

type Case = tuple[Callable[[], Any], dict[str, Callable[[int], Any]], int]


def generate_rows(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    scores = X @ rng.normal(size=column_count) / column_count**0.5
    return X, 1 * (scores > rng.logistic(size=row_count))


def create_groups(group_count: int, row_count: int, column_count: int) -> Case:
    X, y = generate_rows(group_count * row_count, column_count)
    groups = np.random.default_rng(1).permutation(len(y)) % group_count
    rows = groups.argsort(kind="stable").reshape(group_count, -1)

    def fit_group(solver: str, index: int) -> None:
        linear_model.LogisticRegression(solver=solver).fit(X[rows[index]], y[rows[index]])

    peers = {f"scikit-learn {solver}": partial(fit_group, solver) for solver in SOLVERS}
    return lambda: fl.fit_groups(fl.LogisticRegression(), X, y, groups), peers, group_count


def create_bootstrap(count: int, row_count: int, column_count: int) -> Case:
    X, y = generate_rows(row_count, column_count)
    exog, rng = sm.add_constant(X), np.random.default_rng(1)

    def fit_resample(index: int) -> None:
        rows = rng.integers(row_count, size=row_count)
        sm.Logit(y[rows], exog[rows]).fit(disp=False)

    return lambda: fl.fit_bootstrap(fl.Logit(), X, y, count), {"statsmodels": fit_resample}, count


def create_labels(row_count: int, column_count: int, words_per_row: int = 0) -> Case:
    """Correlated dense columns, or tf-idf of words with Zipf's frequencies."""
    rng = np.random.default_rng(0)
    X: Any
    if words_per_row:
        words = (column_count ** rng.random(row_count * words_per_row)).astype(int) - 1
        rows = np.arange(row_count).repeat(words_per_row)
        X = sp.csr_array((np.ones(len(rows)), (rows, words)), (row_count, column_count))
        X.data = np.log1p(X.data) * np.log(row_count / np.bincount(X.indices).clip(1))[X.indices]
        X = sp.csr_array(X / np.sqrt((X * X).sum(axis=1))[:, None])
    else:
        X = rng.normal(size=(row_count, column_count))
        X[:, 1:] += 0.5 * X[:, :-1]
    scores = X @ rng.normal(size=(column_count, LABEL_COUNT))
    scores = 2 * (scores - scores.mean(axis=0)) / scores.std(axis=0)
    Y = scores - np.linspace(0, 5, LABEL_COUNT) > rng.logistic(size=scores.shape)
    columns = Y.T.copy()
    peers = {"fastlogreg, one label": lambda index: fl.LogisticRegression().fit(X, columns[index])}
    return lambda: fl.LogisticRegression().fit(X, Y), peers, LABEL_COUNT


def create_scan(count: int, row_count: int, column_count: int) -> Case:
    X, y = generate_rows(row_count, column_count)
    candidates = np.random.default_rng(1).integers(3, size=(row_count, count), dtype=np.int8)
    exog = sm.add_constant(X)

    def fit_candidate(index: int) -> None:
        sm.Logit(y, np.column_stack([exog, candidates[:, index]])).fit(disp=False)

    def scan() -> None:
        fl.Logit().fit(X, y).scan_features(X, y, candidates)

    return scan, {"statsmodels": fit_candidate}, count


CASES = {
    "groups: 100 of 60 x 5": partial(create_groups, 100, 60, 5),
    "groups: 2,000 of 60 x 5": partial(create_groups, 2000, 60, 5),
    "groups: 2,000 of 60 x 10": partial(create_groups, 2000, 60, 10),
    "groups: 200 of 5,000 x 20": partial(create_groups, 200, 5000, 20),
    "bootstrap: 500 of 200 x 4": partial(create_bootstrap, 500, 200, 4),
    "bootstrap: 500 of 2,000 x 9": partial(create_bootstrap, 500, 2000, 9),
    "bootstrap: 100 of 100,000 x 20": partial(create_bootstrap, 100, 100_000, 20),
    "labels: 500 x 20": partial(create_labels, 500, 20),
    "labels: 5,000 x 50": partial(create_labels, 5000, 50),
    "labels: 100,000 x 20": partial(create_labels, 100_000, 20),
    "labels: 20,000 x 300": partial(create_labels, 20_000, 300),
    "labels: sparse 2,000 x 5,000": partial(create_labels, 2000, 5000, 40),
    "labels: sparse 30,000 x 50,000": partial(create_labels, 30_000, 50_000, 80),
    "scan: 1,000 on 500 x 10": partial(create_scan, 1000, 500, 10),
    "scan: 20,000 on 5,000 x 10": partial(create_scan, 20_000, 5000, 10),
}


def measure_loop(fit: Callable[[int], Any], count: int) -> float:
    """Return the seconds for all `count` fits, from a random sample of them."""
    fit(0)
    start, done = time.perf_counter(), 0
    for done, index in enumerate(np.random.default_rng(0).permutation(count), 1):
        fit(index)
        if done >= 6 and time.perf_counter() - start > LOOP_SECONDS:
            break
    return (time.perf_counter() - start) / done * count


def main(is_selected: Callable[[str], bool]) -> None:
    for name in filter(is_selected, CASES):
        call, peers, count = CASES[name]()
        own_seconds = measure_seconds(call)
        with threadpool_limits(1, "blas"):  # at these sizes, more BLAS threads slow the peers down
            seconds = {peer: measure_loop(fit, count) for peer, fit in peers.items()}
        print_times(name, own_seconds, seconds)
