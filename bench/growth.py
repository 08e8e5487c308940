"""How each call's time and memory grow for ten times the rows."""

import os
import threading
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import fastlogreg as fl

from .problems import make_dense, make_frame, make_text
from .timing import measure_seconds

CALLS: dict[str, Callable[[Any, Any], Any]] = {
    "cost_and_gradient": lambda X, y: fl.cost_and_gradient(X, y, X[0]),
    "gradient_descent": lambda X, y: fl.gradient_descent(X, y, n_iter=5, tol=0),
    "fit": lambda X, y: fl.LogisticRegression().fit(X, y),
    "fit L1": lambda X, y: fl.LogisticRegression(alpha=len(y) / 100, l1_ratio=1).fit(X, y),
    "predict_proba": lambda X, y: fl.Descent(X[0]).predict_proba(X),
    "path": lambda X, y: fl.logistic_path(X, y, alphas=10),
    "cross-validation": lambda X, y: fl.LogisticRegressionCV(alphas=[1e3, 1], cv=3).fit(X, y),
    "summary": lambda X, y: fl.Logit().fit(X, y).summary(),
    "summary HC3": lambda X, y: fl.Logit(cov_type="HC3").fit(X, y).summary(),
}


def get_anonymous_memory(pid: int | str = "self") -> int:
    """Resident bytes that no file backs, on Linux."""
    resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def measure_peak_memory(call: Callable[[], Any], pids: tuple = ("self",)) -> int:
    """Return the largest anonymous memory of any of `pids` during `call`."""
    peak, done = 0, threading.Event()

    def poll_memory() -> None:
        nonlocal peak
        while not done.is_set():
            peak = max(peak, *map(get_anonymous_memory, pids))
            time.sleep(0.002)

    poller = threading.Thread(target=poll_memory)
    poller.start()
    try:
        call()
    finally:
        done.set()
        poller.join()
    return peak


def compare_sizes(name: str, calls: list[Callable[[], Any]]) -> None:
    small_bytes, large_bytes = (measure_traced_peak(call) for call in calls)
    small_seconds, large_seconds = map(measure_seconds, calls)
    print(
        f"{name:20} {large_seconds * 1e3:8.1f} ms, {large_seconds / small_seconds:4.1f}x the time;"
        f" {large_bytes / 1e6:6.1f} MB of arrays, {large_bytes / small_bytes:4.1f}x the memory"
    )


def measure_traced_peak(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(is_selected: Callable[[str], bool]) -> None:
    problem = make_dense(2_000_000, 60)
    before = get_anonymous_memory()
    fit = partial(CALLS["fit"], problem.X, problem.y)
    added = max(
        measure_peak_memory(fit) - before, measure_traced_peak(fit)
    )  # reused heap is not newly resident
    print(f"a fit of 2,000,000 x 60 adds {added / 1e6:.0f} MB, {added / problem.X.nbytes:.1%} of X")
    for name in filter(is_selected, CALLS):
        compare_sizes(
            name, [partial(CALLS[name], problem.X[:n], problem.y[:n]) for n in (200_000, 2_000_000)]
        )
    problem = make_text(1_000_000, 50_000, 20)
    for name, (X, y) in {
        "fit sparse": (problem.X, problem.y),
        "fit frame": make_frame(2_000_000),
    }.items():
        if is_selected(name):
            compare_sizes(
                name, [partial(CALLS["fit"], X[:n], y[:n]) for n in (len(y) // 10, len(y))]
            )
