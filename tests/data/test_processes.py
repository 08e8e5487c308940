import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_array_equal
from oracles import make, make_sparse
from threadpoolctl import threadpool_info, threadpool_limits

from fastlogreg import LogisticRegression, LogisticRegressionCV, Logit, build_info
from fastlogreg._data import memory
from fastlogreg._data.threads import limit_blas_threads, sum_ranges

X, y = make(60_000, 20)

PREAMBLE = """
import os, threading, time, warnings, numpy as np, scipy.linalg, threadpoolctl
def get_blas_thread_counts():
    return {i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"}
"""


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def count_ranges():
    """The number of threads that a large job uses."""
    return sum_ranges(lambda start, stop: 1, 1000, 1e7, None)


def run_on_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def three_blas_threads():
    """Also makes the main thread threadpoolctl's controlling thread for OpenBLAS."""
    with threadpool_limits(3, user_api="blas"):
        if get_blas_thread_counts() != {3}:
            pytest.skip("needs a BLAS that threadpoolctl controls")
        yield


@pytest.fixture
def multiple_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # Dask's LocalCluster leaves it at 1
    if build_info()["threads"] < 2:
        pytest.skip("needs two CPUs")


needs_two_threads = pytest.mark.usefixtures("multiple_threads")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run_script(script):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", PREAMBLE + script],
        capture_output=True,
        text=True,
        timeout=120,
        env=environment,
    )
    assert result.returncode == 0 and not result.stderr, result.stderr


@pytest.mark.parametrize(
    "make_model",
    [
        LogisticRegression,
        lambda: LogisticRegression(l1_ratio=1),
        Logit,
        lambda: LogisticRegressionCV(alphas=2, cv=2),
    ],
)
def test_threads_and_repeats_give_the_same_bits(make_model):
    model = make_model().fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        for other in pool.map(lambda _: make_model().fit(X, y), range(4)):
            assert_array_equal(other.coef_, model.coef_)
        for p in pool.map(model.predict_proba, [X] * 4):
            assert_array_equal(p, model.predict_proba(X))


@pytest.mark.parametrize("n_jobs", [1, 3, -1])
def test_any_number_of_threads_reaches_the_optimum(n_jobs):
    costs = [LogisticRegression(n_jobs=n).fit(X, y).costs_[-1] for n in (None, n_jobs)]
    assert costs[0] == pytest.approx(costs[1], rel=1e-6)


@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_ranges_cover_the_rows_in_order_and_propagate_errors(n_jobs):
    def list_rows(start, stop, failing_row):
        if start <= failing_row < stop:
            raise ArithmeticError(failing_row)
        return list(range(start, stop))

    for cost in (1e3, 1e7, 1e10):
        for failing_row in (0, 1002):
            with pytest.raises(ArithmeticError, match=str(failing_row)):
                sum_ranges(list_rows, 1003, cost, n_jobs, failing_row)
        assert sum_ranges(list_rows, 1003, cost, n_jobs, -1) == list(range(1003))


def test_idle_workers_use_no_cpu():
    run_script("""
import fastlogreg
fastlogreg.sigmoid(np.zeros(10**6))
time.sleep(0.5)
before = time.process_time()
time.sleep(0.5)
assert time.process_time() - before < 0.1
""")


@needs_fork
def test_import_and_fit_preserve_process_state_and_fit_works_after_fork():
    run_script("""
def get_state():
    return get_blas_thread_counts(), np.float64(5e-324) * 2 > 0, np.geterr()
before = get_state()
from fastlogreg import LogisticRegression
assert get_state() == before
rng = np.random.default_rng(0)
X, y = rng.standard_normal((30_000, 80)), rng.random(30_000) < 0.5
coef = LogisticRegression().fit(X, y).coef_
assert get_state() == before
for _ in range(3):
    with warnings.catch_warnings(record=True, action="always") as caught:
        if not os.fork():
            os._exit(int((LogisticRegression().fit(X, y).coef_ != coef).any()))
    assert os.wait()[1] == 0 and not caught, [str(warning) for warning in caught]
    assert (LogisticRegression().fit(X, y).coef_ == coef).all()
""")


@needs_fork
def test_fork_during_another_threads_fit_restores_blas_in_the_child():
    run_script("""
from fastlogreg._data.threads import limit_blas_threads, sum_ranges
warnings.simplefilter("ignore")  # this test's own thread makes fork warn
threadpoolctl.threadpool_limits(3, user_api="blas")
expected, running, forked = get_blas_thread_counts(), threading.Barrier(3), threading.Event()
def wait_for_fork(start, stop):
    running.wait(60)
    return forked.wait(60)
def hold_blas_and_workers():
    with limit_blas_threads():
        sum_ranges(wait_for_fork, 1000, 1e7, 2)
thread = threading.Thread(target=hold_blas_and_workers)
thread.start()
running.wait(60)
if not os.fork():
    restored = get_blas_thread_counts() == expected
    with limit_blas_threads():
        limited = get_blas_thread_counts() <= {1}
        total = sum_ranges(lambda start, stop: stop - start, 1000, 1e7, 2)
    os._exit(not (restored and limited and total == 1000 and get_blas_thread_counts() == expected))
forked.set()
thread.join()
assert os.wait()[1] == 0 and get_blas_thread_counts() == expected
""")


def test_blas_is_limited_on_any_thread_until_the_last_fit_ends(three_blas_threads):
    first, second = limit_blas_threads(), limit_blas_threads()
    run_on_thread(first.__enter__)
    assert get_blas_thread_counts() == {1}
    with second:
        run_on_thread(lambda: first.__exit__(None, None, None))
        assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == {3}


def test_concurrent_fits_restore_blas_and_give_the_same_bits(three_blas_threads):
    wide, labels = make(2_000, 300)
    expected = LogisticRegression().fit(wide, labels).coef_
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(lambda _: LogisticRegression().fit(wide, labels), range(8)):
            assert_array_equal(model.coef_, expected)
    assert get_blas_thread_counts() == {3}


def test_threadpool_limits_works_on_another_thread_after_a_fit():
    def apply_limit():
        with threadpool_limits(3, user_api="blas"):
            return get_blas_thread_counts()

    Logit().fit(*make(500, 80))
    assert run_on_thread(apply_limit) <= {3}


def test_blas_is_restored_if_an_interrupt_skips_exit(three_blas_threads):
    limit = limit_blas_threads()
    limit.__enter__()
    assert get_blas_thread_counts() == {1}
    del limit
    assert get_blas_thread_counts() == {3}


def test_blas_limit_set_during_a_fit_is_kept(three_blas_threads):
    with limit_blas_threads():
        threadpool_limits(2, user_api="blas")
    assert get_blas_thread_counts() == {2}


@needs_two_threads
def test_threadpool_limits_governs_the_kernels():
    default_count, expected = count_ranges(), LogisticRegression(n_jobs=1).fit(X, y).coef_
    with threadpool_limits(1):
        assert count_ranges() == run_on_thread(count_ranges) == build_info()["threads"] == 1
        assert_array_equal(LogisticRegression().fit(X, y).coef_, expected)
        assert sum_ranges(lambda start, stop: 1, 1000, 1e7, 2) == 2  # n_jobs has precedence
    assert count_ranges() == default_count > 1
    with threadpool_limits(1, user_api="blas"):
        assert count_ranges() == default_count


@needs_two_threads
def test_threadpool_limits_on_another_thread_governs_that_thread_and_its_tasks():
    def get_nested_thread_counts():
        return sum_ranges(lambda start, stop: [build_info()["threads"]], 1000, 1e7, 2)

    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 1, "fastlogreg").result()
        assert pool.submit(count_ranges).result() == 1 < count_ranges()
        assert pool.submit(get_nested_thread_counts).result() == [1, 1]
        pool.submit(limiter.restore_original_limits).result()
        assert pool.submit(count_ranges).result() == count_ranges()


@needs_two_threads
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs sched_setaffinity")
def test_thread_count_and_workers_follow_the_current_affinity():
    run_script("""
from fastlogreg import build_info
from fastlogreg._data.threads import sum_ranges
def get_task_affinities():
    barrier = threading.Barrier(2)  # so that a worker runs one of the tasks
    def get_affinity(start, stop):
        barrier.wait(60)
        return [os.sched_getaffinity(0)]
    return sum_ranges(get_affinity, 1000, 1e7, 2)
all_cpus = os.sched_getaffinity(0)
for _ in range(2):
    os.sched_setaffinity(0, {min(all_cpus)})
    assert build_info()["threads"] == 1 and get_task_affinities() == [{min(all_cpus)}] * 2
    with threadpoolctl.threadpool_limits(1):
        os.sched_setaffinity(0, all_cpus)
        assert build_info()["threads"] == 1
    assert build_info()["threads"] > 1 and get_task_affinities() == [all_cpus] * 2
""")


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="needs sysconf")
@pytest.mark.parametrize(
    ("membership", "limit_files"),
    [
        ("0::/", {"memory.max": 10**8}),
        ("0::/pod/job", {"pod/memory.max": 10**8, "pod/job/memory.max": "max"}),
        ("0::/pod/job", {"pod/memory.max": 10**9, "pod/job/memory.max": 10**8}),
        ("4:cpu:/\n3:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": 10**8}),
    ],
)
def test_fit_raises_memory_error_above_the_cgroup_limit(
    tmp_path, monkeypatch, membership, limit_files
):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limit_files.items()}
    for name, content in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_read_memory_limit", partial(memory._read_memory_limit, tmp_path))
    memory.check_memory_limit(10**8, "A result")
    with pytest.raises(MemoryError, match=r"container's \(cgroup\) memory limit is 0\.1 GB"):
        LogisticRegression().fit(X, np.arange(len(X)) % 500)


def test_joblib_workers_and_omp_num_threads_limit_the_thread_count(monkeypatch):
    worker_infos = (
        Parallel(n_jobs=os.cpu_count() + 1, max_nbytes=None)([delayed(build_info)()])
        if os.cpu_count() <= 8
        else []
    )
    assert all(info["threads"] == 1 for info in worker_infos)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert build_info()["threads"] == 1


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_ctrl_c_interrupts_the_fit_and_the_next_fit_works(l1_ratio):
    blas_thread_counts = get_blas_thread_counts()
    wide, labels = make_sparse(100_000, 20_000, 30, classes=10)
    model, signal_times = LogisticRegression(alpha=1e-4, l1_ratio=l1_ratio, max_iter=10**6), []

    def send_interrupt():
        signal_times.append(time.process_time())
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, send_interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(wide, labels)
    signal.signal(signal.SIGINT, previous)
    # CPU time, which does not depend on the machine's load.
    assert time.process_time() - signal_times[0] < build_info()["threads"]
    assert not hasattr(model, "coef_")
    assert get_blas_thread_counts() == blas_thread_counts
    assert model.set_params(alpha=1).fit(X, y).converged_ and np.isfinite(model.coef_).all()
