"""Learned curves against an explainable boosting machine, on real tables, and their memory."""

import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import numpy as np
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.base import clone
from sklearn.metrics import log_loss

from fastlogreg import LogisticRegression, LogisticRegressionCV

from . import datasets, real
from .timing import measure_seconds, print_times, run_in_subprocess

TABLES: dict[str, Callable[[], datasets.Table]] = {
    "credit": partial(datasets.load_r_table, "modeldata/credit_data", "Status"),
    "telecom": partial(datasets.load_r_table, "modeldata/mlc_churn", "churn"),
    "mortgages": partial(datasets.load_r_table, "AER/HMDA", "deny"),
    "attrition": partial(datasets.load_r_table, "modeldata/attrition", "Attrition"),
    "cells": partial(datasets.load_r_table, "modeldata/cells", "class", "case"),
    **{
        name: real.TABLES[name]
        for name in (
            "pensions", "loans", "churn", "arrests", "email", "biopsy", "german", "spam",
            "packages",
        )
    },
    **{
        name: partial(datasets.load_keel_table, name)
        for name in ("pima", "phoneme", "banana", "magic", "vehicle")
    },
}  # fmt: skip
MEMORY_SHAPE = 1_000_000, 30


def compare_with_ebm(name: str, table: datasets.Table) -> tuple[float, float, float]:
    """Hold out every fourth row. Return the ratio of the log losses, and two speed-ups.

    The second is on one thread, as EBM runs on two cores: by default it leaves one core free.
    """
    X, y = table
    is_test = np.arange(len(y)) % 4 == 0
    train = X[~is_test], y[~is_test]
    model, peer = LogisticRegressionCV(bins="auto"), ExplainableBoostingClassifier(interactions=0)
    own_seconds = measure_seconds(lambda: model.fit(*train))
    serial_seconds = measure_seconds(lambda: clone(model).set_params(n_jobs=1).fit(*train))
    start = time.perf_counter()
    peer.fit(*train)
    peer_seconds = time.perf_counter() - start
    loss, peer_loss = (log_loss(y[is_test], m.predict_proba(X[is_test])) for m in (model, peer))
    note = f"log loss {loss:.4f} against {peer_loss:.4f}: {loss / peer_loss:.3f}"
    print_times(f"{name}, {len(y):,} x {X.shape[1]}", own_seconds, {"EBM": peer_seconds}, note)
    return loss / peer_loss, peer_seconds / own_seconds, peer_seconds / serial_seconds


def read_peak_resident_bytes() -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def print_memory(model: LogisticRegression | LogisticRegressionCV) -> None:
    """Run it in a new process. The resident size includes the kernels' own allocations."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=MEMORY_SHAPE)
    y = rng.logistic(size=len(X)) < sum(np.sin(2 * column) for column in X.T) / 3
    before = read_peak_resident_bytes()
    model.fit(X, y)
    growth = (read_peak_resident_bytes() - before) / X.nbytes
    print(f"{model}, {len(X):,} x {X.shape[1]}: the peak grows by {growth:.2f} of X", flush=True)


def main(is_selected: Callable[[str], bool]) -> None:
    models = LogisticRegression(bins="auto"), LogisticRegressionCV(bins="auto", alphas=5)
    for model in models * is_selected("memory"):
        run_in_subprocess(partial(print_memory, model))
    results = [compare_with_ebm(name, TABLES[name]()) for name in filter(is_selected, TABLES)]
    if results:
        ratios, speedups, serial_speedups = zip(*results, strict=True)
        print(
            f"Geometric means of {len(results)} tables: log loss {geometric_mean(ratios):.3f} of"
            f" EBM's (at worst {max(ratios):.3f}), speed-up {geometric_mean(speedups):.1f}x"
            f" ({geometric_mean(serial_speedups):.1f}x with n_jobs=1)"
        )
