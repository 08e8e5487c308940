"""Runs the fits of a batch: on threads, with progress, and with each failure isolated.

Each fit has one thread, and the chunks depend only on the data. So the results have the same bits
on any number of threads.
"""

__lazy_modules__ = ["concurrent.futures"]

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import pairwise
from typing import Any

import numpy as np

from ..._data.memory import check_memory_limit
from ..._data.threads import limit_blas_threads
from ..._inputs.names import format_names
from ..._kernels import core
from ..._solver.batch import BatchResult
from ..progress import track_progress
from ..warnings import collected_warnings, warn_caller

# Approximate nanoseconds. A chunk repays its Python, and leaves every thread several chunks.
MIN_CHUNK_COST, MAX_CHUNK_COST, CHUNK_COUNT = 3e6, 1e8, 8
MIN_THREADED_COST = 1e6  # of a task; shorter ones would mostly wait for the GIL
MAX_LISTED_CAUSES = 5


class Fits:
    """The coefficients of a batch, which are NaN until a fit stores them."""

    def __init__(self, count: int, output_count: int, term_count: int, copies: int = 1) -> None:
        """`copies` is the number of arrays of the size of `coef` that the caller needs."""
        size = count * (8.0 * copies * output_count * (term_count + 1) + 24)
        check_memory_limit(size, f"{count:,} models of {output_count * term_count:,} coefficients")
        self.coef = np.full((count, output_count, term_count), np.nan)
        self.intercept = np.full((count, output_count), np.nan)
        self.converged = np.zeros(count, bool)
        self.n_iter = np.zeros(count, np.int32)
        self.errors: dict[int, Exception] = {}
        self.warnings: dict[int, list[Warning]] = {}

    def store_chunk(self, indices: np.ndarray, result: BatchResult) -> np.ndarray:
        """Return the mask of the `indices` that were solved."""
        is_solved = result.n_iter > 0
        solved = indices[is_solved]
        self.coef[solved] = result.coef[is_solved]
        self.intercept[solved] = result.intercept[is_solved]
        self.converged[solved], self.n_iter[solved] = True, result.n_iter[is_solved]
        return is_solved

    def warn(self, noun: str, names: Any, other_causes: dict[int, str] | None = None) -> None:
        """Give one warning for all fits that failed or warned, or an error if all failed."""
        if len(self.errors) == len(self.converged):
            self.errors[0].add_note(f"All {noun} failed. This error is the first one's.")
            raise self.errors[0]
        failures = {index: str(error) for index, error in self.errors.items()}
        failures |= other_causes or {}
        notes = {i: str(found[0]) for i, found in self.warnings.items() if i not in failures}
        parts = [
            f"{len(causes):,} of {len(names):,} {noun} {outcome}. {_list_causes(causes, names)}"
            for causes, outcome in ((failures, "failed, and are NaN"), (notes, "had warnings"))
            if causes
        ]
        categories = {type(warning) for found in self.warnings.values() for warning in found}
        if parts:
            is_uniform = len(categories) == 1 and not failures
            warn_caller("\n".join(parts), categories.pop() if is_uniform else UserWarning)


def _list_causes(causes: dict[int, str], names: Any) -> str:
    by_cause: dict[str, list] = {}
    for index in sorted(causes):
        by_cause.setdefault(causes[index], []).append(names[index])
    listed = list(by_cause.items())
    lines = [f"{format_names(found, 20)}: {cause}" for cause, found in listed[:MAX_LISTED_CAUSES]]
    if others := [name for _, found in listed[MAX_LISTED_CAUSES:] for name in found]:
        lines.append(f"{format_names(others, 20)}: other causes")
    return "".join(f"\n  {line}" for line in lines)


def run_batch(
    fits: Fits,
    costs: np.ndarray,
    is_chunked: np.ndarray | bool,
    solve_chunk: Callable[[np.ndarray], object],
    solve_one: Callable[[int], object],
    n_jobs: int | None,
    verbose: int,
    chunks: list[np.ndarray] | None = None,
) -> None:
    """Call `solve_chunk` on chunks of the fits in `is_chunked`, then `solve_one` on each fit left.

    Both store their results in `fits`. `costs` has the estimated time of each fit.
    """

    def solve_isolated(indices: np.ndarray) -> None:
        index, found = int(indices[0]), list[Warning]()
        collected_warnings.set(found)
        try:
            solve_one(index)
        except (ValueError, TypeError, ArithmeticError) as error:
            fits.errors[index] = error.with_traceback(None)  # its frames hold the rows
        if found:
            fits.warnings[index] = found

    if chunks is None:
        chunks = split_chunks(np.flatnonzero(np.broadcast_to(is_chunked, costs.shape)), costs)
    with track_progress(int((~fits.converged).sum()), verbose) as advance:
        run_tasks(
            solve_chunk, chunks, n_jobs, lambda chunk: advance(int(fits.converged[chunk].sum()))
        )
        remaining = np.flatnonzero(~fits.converged)
        is_costly = len(remaining) > 0 and costs[remaining].mean() > MIN_THREADED_COST
        run_tasks(
            solve_isolated, remaining[:, None], n_jobs if is_costly else 1, lambda _: advance()
        )


def split_chunks(indices: np.ndarray, costs: np.ndarray) -> list[np.ndarray]:
    """Return runs of `indices` with about equal sums of `costs[indices]`."""
    if not len(indices):
        return []
    ends = costs[indices].cumsum()
    count = min(max(ends[-1] / MAX_CHUNK_COST, CHUNK_COUNT), ends[-1] / MIN_CHUNK_COST)
    count = min(2 * round(count / 2) or 1, len(indices))
    edges = ends.searchsorted(np.arange(1, count) * (ends[-1] / count), "right")
    return [indices[a:b] for a, b in pairwise([0, *edges.tolist(), len(indices)]) if a < b]


def run_tasks(
    function: Callable[[Any], object],
    tasks: Any,
    n_jobs: int | None,
    report: Callable[[Any], object] = lambda task: None,
) -> None:
    """Call `function(task)` for each task on some thread, and then `report(task)` on this one."""
    context = copy_context()

    def run_task(task: Any) -> Any:
        context.copy().run(run_on_one_thread, function, task)
        return task

    thread_count = min(core.get_thread_count(n_jobs), len(tasks))
    with limit_blas_threads():
        if thread_count <= 1:
            for task in tasks:
                report(run_task(task))
            return
        executor = ThreadPoolExecutor(thread_count, "fastlogreg")
        try:
            for task in executor.map(run_task, tasks):
                report(task)
        except BaseException:  # Ctrl-C does not wait for the tasks that have begun
            executor.shutdown(wait=False, cancel_futures=True)
            raise
        executor.shutdown()


def run_on_one_thread[Result](function: Callable[..., Result], *args: Any) -> Result:
    previous = core.get_thread_limit(False)
    core.set_thread_limit(1, False)
    try:
        return function(*args)
    finally:
        core.set_thread_limit(previous, False)
