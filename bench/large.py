"""Dask on two worker processes, and 12 GB from disk. It needs 13 GB of temporary space."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from distributed import Client, LocalCluster, wait
from scipy.optimize import fmin_l_bfgs_b

from fastlogreg import LogisticRegression

from .growth import measure_peak_memory
from .problems import make_dense
from .timing import MAX_GAP, is_installed, measure_seconds, print_times

COLUMN_COUNT, PARTITION_ROWS, PARTITION_COUNT = 28, 540_000, 100  # 12.1 GB
READERS: dict = {"polars": pl.scan_parquet, "arrow": ds.dataset, "duckdb": duckdb.read_parquet}


def start_cluster() -> LocalCluster:
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def time_against_dask_glm() -> None:
    problem = make_dense(10**7, COLUMN_COUNT)
    in_memory = measure_seconds(lambda: LogisticRegression().fit(problem.X, problem.y), 3)
    optimum = LogisticRegression(tol=1e-10).fit(problem.X, problem.y).costs_[-1] * len(problem.y)
    with tempfile.TemporaryDirectory() as directory, start_cluster() as cluster, Client(cluster):
        np.save(path := Path(directory) / "X.npy", problem.X)
        rows = len(problem.y) // 8
        X = da.map_blocks(
            partial(_read_rows, path, rows), chunks=((rows,) * 8, (COLUMN_COUNT,)), dtype=float
        ).persist()
        y = da.from_array(problem.y * 1.0, rows).persist()
        wait([X, y])
        own_seconds = measure_seconds(lambda: LogisticRegression().fit(X, y), 6)
        print_times("Dask 10,000,000 x 28", own_seconds, {"fastlogreg in memory": in_memory})
        if not is_installed("dask_glm"):
            return
        from dask_glm import algorithms, families

        # dask-glm 0.4 passes an argument that SciPy has dropped.
        algorithms.fmin_l_bfgs_b = lambda *args, iprint, **options: fmin_l_bfgs_b(*args, **options)

        X = da.hstack([X, da.ones((len(y), 1), chunks=(rows, 1))]).rechunk({1: -1}).persist()
        wait(X)
        times: dict[str, float] = {}
        for solver in ("lbfgs", "newton"):  # its first-order solvers take far longer
            for tol in 10.0 ** np.arange(-1, -9, -1) * (1e4 if solver == "lbfgs" else 1):
                start = time.perf_counter()
                beta = getattr(algorithms, solver)(
                    X, y, family=families.Logistic, tol=tol, regularizer="l2", lamduh=1.0
                )
                elapsed_seconds = time.perf_counter() - start
                if problem.compute_objective(beta[:-1], beta[-1]) / optimum - 1 <= MAX_GAP:
                    times[f"dask-glm {solver} {tol:.0e}"] = elapsed_seconds
                    break
        print_times("Dask 10,000,000 x 28", own_seconds, times)


def _read_rows(path: Path, rows: int, block_id: Any = None) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[block_id[0] * rows :][:rows])


def _generate_partitions() -> Any:
    rng = np.random.default_rng(0)
    w = rng.standard_normal(COLUMN_COUNT) / 3
    for _ in range(PARTITION_COUNT):
        X = rng.random((PARTITION_ROWS, COLUMN_COUNT)) * 3.4
        yield X, (X - 1.7) @ w > rng.logistic(size=PARTITION_ROWS)


def _measure_fit(
    name: str, fit: Callable[[], Any], pids: tuple = ("self",), peers: dict | None = None
) -> None:
    start, models = time.perf_counter(), []
    peak = measure_peak_memory(lambda: models.append(fit()), pids)
    note = f"{models[0].n_iter_[0]} iterations; peak {peak / 1e9:.2f} GB in any one process"
    print_times(name, time.perf_counter() - start, peers or {}, note)


def time_memory_map() -> None:
    with tempfile.TemporaryDirectory() as directory:
        labels = []
        with open(path := Path(directory) / "X", "wb") as file:
            for X, y in _generate_partitions():
                X.tofile(file)
                labels.append(y)
        os.sync()
        X, y = np.memmap(path, float, "r").reshape(-1, COLUMN_COUNT), np.concatenate(labels)
        for n in (len(y) // 10, len(y)) * 2:  # the first fits also map the pages
            _measure_fit(
                f"memory map {X[:n].nbytes / 1e9:.1f} GB",
                partial(LogisticRegression().fit, X[:n], y[:n]),
            )


def _write_parquet(directory: str, count: int) -> list[str]:
    paths = [f"{directory}/{i}.parquet" for i in range(count)]
    for path, (X, y) in zip(paths, _generate_partitions(), strict=False):
        frame = pl.DataFrame(X).with_columns(y=y).to_arrow()
        pq.write_table(frame, path, compression=None, use_dictionary=False)
    os.sync()
    return paths


def _time_reader(name: str, paths: list[str], peers: dict[str, float]) -> None:
    label = f"{sum(map(os.path.getsize, paths)) / 1e9:.1f} GB of Parquet, {name}"
    if name in READERS:
        _measure_fit(
            label, partial(LogisticRegression().fit, READERS[name](paths), "y"), peers=peers
        )
        return
    with start_cluster() as cluster, Client(cluster) as client:
        pids = ("self", *client.run(os.getpid).values())
        fit = partial(LogisticRegression().fit, dd.read_parquet(paths), "y")
        _measure_fit(label, fit, pids, peers)


def time_lazy_tables(paths: list[str], names: list[str]) -> None:
    scan = pl.scan_parquet(paths)
    scan.sum().collect()  # fills the page cache
    peers = {"Polars, sum of each column": measure_seconds(lambda: scan.sum().collect(), 4)}
    for name in names:  # each in a new process, since a reader's allocator keeps its memory
        process = get_context("spawn").Process(target=_time_reader, args=(name, paths, peers))
        process.start()
        process.join()


def main(is_selected: Callable[[str], bool]) -> None:
    if names := [name for name in (*READERS, "dask") if is_selected(f"parquet_{name}")]:
        with tempfile.TemporaryDirectory() as directory:
            time_lazy_tables(_write_parquet(directory, PARTITION_COUNT), names)
    for group in (time_memory_map, time_against_dask_glm):
        if is_selected(group.__name__):
            group()
