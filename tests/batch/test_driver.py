"""What all batches share: the same bits on any number of threads, progress and Ctrl-C."""

import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlogreg as fl
from fastlogreg._estimators.batch import driver

RNG = np.random.default_rng(3)
X = RNG.normal(size=(4000, 20))
Y = X[:, :12] > RNG.logistic(size=(4000, 12))
GROUPS, CANDIDATES = RNG.integers(20, size=4000), RNG.integers(3, size=(4000, 900), dtype=np.int8)
LASSO = fl.LogisticRegression(l1_ratio=1)
CALLS = {
    "labels": lambda **options: fl.LogisticRegression(**options).fit(X, Y).coef_,
    "groups": lambda **options: fl.fit_groups(fl.Logit(), X, Y[:, 0], GROUPS, **options).coef,
    "bootstrap": lambda **options: fl.fit_bootstrap(LASSO, X, Y[:, 0], 12, **options).coef,
    "general": lambda **options: fl.fit_bootstrap(LASSO, X, Y[:, :2].sum(1), 3, **options).coef,
    "validation": lambda **options: fl.validate_model(LASSO, X, Y[:, 0], 12, **options).to_pandas(),
    "scan": lambda **options: (
        fl.Logit().fit(X, Y[:, 0]).scan_features(X, Y[:, 0], CANDIDATES, **options).to_pandas()
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_have_the_same_bits_on_any_number_of_threads(name, capsys):
    pytest.importorskip("tqdm")
    assert_array_equal(CALLS[name](n_jobs=1), CALLS[name](n_jobs=3, verbose=1))
    assert "100%" in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_returns_before_running_tasks_end_and_cancels_the_others():
    release, started = threading.Event(), []

    def run_task(index):
        started.append(index)
        if index == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert release.wait(60)

    with pytest.raises(KeyboardInterrupt):
        driver.run_tasks(run_task, range(50), 2)
    release.set()
    for thread in threading.enumerate():
        if thread.name.startswith("fastlogreg"):
            thread.join()
    assert sorted(started) == [0, 1]
