"""Dask input, on two worker processes on loopback."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make, make_sparse

from fastlogreg import (
    LogisticRegression,
    LogisticRegressionCV,
    Logit,
    SeparationWarning,
    logistic_path,
)

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph", "ignore::ResourceWarning")

CHUNKS = (9000, 0, 3, 14_000, 6997)


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def make_sorted_problem(classes=2):
    X, y = make(sum(CHUNKS), 5, classes)
    return X[y.argsort()] + [1e6, 0, 0, 0, 0], np.sort(y)


def to_chunks(values):
    return da.from_array(values, (CHUNKS, *values.shape[1:]), asarray=False)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 1, "alpha": 300, "standardize": True},
        {"bounds": (0, 0.3), "class_weight": "balanced"},
        {"alpha": 0},
    ],
    ids=str,
)
def test_uneven_empty_and_sorted_chunks_give_the_local_fit(classes, options):
    X, y = make_sorted_problem(classes)
    labels, weight = np.array(list("abc"))[y], np.arange(len(y)) % 3
    local = LogisticRegression(**options).fit(X, labels, weight)
    model = LogisticRegression(**options).fit(to_chunks(X), to_chunks(labels), weight)
    assert model.converged_
    assert model.costs_[-1] == pytest.approx(local.costs_[-1], rel=1e-6)
    assert_array_equal(model.coef_ == 0, local.coef_ == 0)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_sparse_chunks_give_the_local_fit(l1_ratio):
    X, y = make_sparse(sum(CHUNKS), 3000, 5)
    model = LogisticRegression(alpha=3, l1_ratio=l1_ratio)
    local = model.fit(X, y).costs_[-1]
    assert model.fit(to_chunks(sp.csr_matrix(X)), y).costs_[-1] == pytest.approx(local, rel=1e-6)


def test_predictions_are_lazy():
    X, y = make_sorted_problem()
    model = LogisticRegression().fit(X, y, offset=X[:, 1])
    for name in ("decision_function", "predict", "predict_proba", "predict_log_proba"):
        lazy, expected = (
            getattr(model, name)(to_chunks(X), to_chunks(X[:, 1])),
            getattr(model, name)(X, X[:, 1]),
        )
        assert isinstance(lazy, da.Array) and lazy.shape == expected.shape
        assert_allclose(lazy.compute(), expected)
    assert model.score(to_chunks(X), to_chunks(y), offset=0) == model.score(X, y, offset=0)


@pytest.fixture
def parquet(tmp_path):
    X, y = make(6000, 3)
    towns = np.array(list("abcd"))[np.digitize(X[:, 0], [-1, 0, 1])]
    frame = pd.DataFrame({"x": X[:, 1], "town": towns, "kind": (X[:, 2] > 0) * 1, "y": y})
    frame = frame.assign(group=np.arange(6000) % 50).sort_values("town", ascending=False)
    for i, rows in enumerate(np.split(np.arange(6000), [500, 500, 3000])):
        part = frame.iloc[rows].assign(kind=lambda f: pd.Categorical(np.array(["u", "v"])[f.kind]))
        part.to_parquet(tmp_path / f"{i}.parquet", index=False)
    return dd.read_parquet(tmp_path), frame.assign(kind=np.array(["u", "v"])[frame.kind])


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}, {"cov_type": "cluster"}], ids=str)
def test_logit_on_parquet_files_with_different_levels(parquet, options, monkeypatch):
    monkeypatch.setattr("fastlogreg._inputs.chunks.CACHED_BYTES", 0)
    tables = []
    for frame in parquet:
        clusters = frame.group if options.get("cov_type") == "cluster" else None
        model = Logit(**options).fit(frame[["x", "town", "kind"]], frame.y, clusters=clusters)
        tables.append(model.summary().to_pandas())
    pd.testing.assert_frame_equal(*tables, rtol=1e-7)
    assert_allclose(model.predict_proba(parquet[0]).compute(), model.predict_proba(parquet[1]))


def test_firth_trials_paths_and_separation():
    X, y = make(60, 1)
    lazy = da.from_array(X, (30, 1))
    tables = [Logit(firth=True).fit(Z, 2 * y, trials=3).summary().to_pandas() for Z in (X, lazy)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-7)
    assert_allclose(*(logistic_path(Z, y, alphas=3).coefs for Z in (X, lazy)), atol=1e-8)
    X, y = make_sorted_problem()
    X[:, 4] = np.arange(len(X)) < 5
    with pytest.warns(SeparationWarning, match="by 'x4':"):
        Logit().fit(to_chunks(X), to_chunks(y))
    with pytest.raises(TypeError, match="in memory"):
        LogisticRegressionCV().fit(lazy, y)


def count_passes(monkeypatch, before_each=lambda count: None):
    from fastlogreg._data.tasks import DaskPartitions

    calls, tasks = [], DaskPartitions._create_tasks

    def counted(self, *arguments):
        calls.append([group.indices for group in self.groups])
        before_each(len(calls))
        return tasks(self, *arguments)

    monkeypatch.setattr(DaskPartitions, "_create_tasks", counted)
    return calls


def test_a_tall_fit_makes_few_passes(monkeypatch):
    X, y = make(600_000, 10)
    calls = count_passes(monkeypatch)
    LogisticRegression().fit(da.from_array(X, (100_000, 10)), y)
    assert len(calls) + 1 <= 9  # one more finds the classes


def test_chunks_that_are_read_again_take_three_passes(monkeypatch):
    monkeypatch.setattr("fastlogreg._inputs.chunks.CACHED_BYTES", 0)
    X, y = make(200_000, 5)
    calls = count_passes(monkeypatch)
    model = LogisticRegression().fit(da.from_array(X, (20_000, 5)) + 0, y)
    assert len(calls) <= 1 + 3  # the first reads the chunks to start from
    assert model.costs_[-1] == pytest.approx(LogisticRegression().fit(X, y).costs_[-1], rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}], ids=str)
def test_persisted_chunks_of_one_worker_share_a_task(options, monkeypatch):
    X, y = make(120_000, 10)
    lazy = (da.from_array(X, (10_000, 10)) + 0).persist()
    calls = count_passes(monkeypatch)
    model, local = (LogisticRegression(**options).fit(Z, y) for Z in (lazy, X))
    assert model.costs_[-1] == pytest.approx(local.costs_[-1], rel=1e-6)
    assert len(calls[-1]) <= 3
    X[95_000, 2] = np.nan
    with pytest.raises(ValueError, match="row 95000, column 2"):
        model.fit((da.from_array(X, (10_000, 10)) + 0).persist(), y)


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
@pytest.mark.parametrize("scheduler", ["distributed", "threads"])
@pytest.mark.parametrize("kind", ["array", "frame"])
def test_persisted_chunks_accept_labels_with_other_boundaries(kind, scheduler, monkeypatch):
    X, y = make_sorted_problem()
    with dask.config.set(scheduler=scheduler):
        lazy = to_chunks(X) + 0
        lazy = (dd.from_dask_array(lazy, list("abcde")) if kind == "frame" else lazy).persist()
        labels = (da.from_array(y, 7000) + 0).persist()
        model = LogisticRegression().fit(lazy, labels, sample_weight=2.0)
    local = LogisticRegression().fit(X, y, sample_weight=2.0)
    assert model.costs_[-1] == pytest.approx(local.costs_[-1], rel=1e-6)


def test_fit_rejects_mismatched_chunks():
    X, y = make_sorted_problem()
    model = LogisticRegression()
    with pytest.raises(ValueError, match="30,000 rows, but y has 29,999"):
        model.fit(to_chunks(X), da.from_array(y[1:]))
    frame = pd.DataFrame({"a": X[:20, 1], "y": np.arange(20) % 2})
    lazy = dd.from_pandas(frame, 2)
    with pytest.raises(ValueError, match=r"chunk 0.*10 rows, but y has 9"):
        model.fit(lazy[["a"]], lazy.y[lazy.index > 0])
    renamed = dd.from_map(
        lambda i: frame[:10].rename(columns={"a": "ab"[i]}),
        [0, 1],
        meta=frame,
        enforce_metadata=False,
    )
    with pytest.raises(ValueError, match=r"Chunk 1 of X has the columns.*'b'"):
        model.fit(renamed, frame.y)
    X[-5, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*row 29995, column 2"):
        model.fit(to_chunks(X), y)


@pytest.mark.parametrize("persist", [False, True])
def test_fit_survives_a_killed_worker(client, monkeypatch, persist):
    X, y = make_sorted_problem(3)
    lazy = (to_chunks(X) + 0).persist() if persist else to_chunks(X)
    lost = []

    def kill_worker(count):
        if count == 4:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            lost.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(lost[0], 9)

    count_passes(monkeypatch, kill_worker)
    model = LogisticRegression().fit(lazy, to_chunks(y))
    assert lost and model.converged_
    assert model.costs_[-1] == pytest.approx(LogisticRegression().fit(X, y).costs_[-1], rel=1e-6)
    client.wait_for_workers(2)


def test_rows_of_zero_weight_add_no_level_and_move_no_center():
    X, y = make(400, 1)
    is_active = np.arange(400) >= 250
    towns = np.where(is_active, np.array(["b", "c"])[np.arange(400) % 2], "a")
    frame = pd.DataFrame({"x": np.where(is_active, X[:, 0], 9_999_999), "town": towns})
    model = Logit(weight_type="frequency").fit(dd.from_pandas(frame, 2), y, is_active)
    expected = Logit().fit(frame[is_active], y[is_active])
    assert_array_equal(model.terms_, expected.terms_)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
@pytest.mark.parametrize(("scheduler", "method"), [("distributed", "p2p"), ("threads", "disk")])
def test_a_merged_frame_gives_the_right_fit_or_an_error(scheduler, method):
    X, y = make(2000, 1)
    left = dd.from_pandas(pd.DataFrame({"key": np.arange(2000), "x": X[:, 0]}), 3)
    right = dd.from_pandas(pd.DataFrame({"key": np.arange(2000), "y": y}), 3)
    expected = LogisticRegression().fit(X, y).coef_
    with dask.config.set(scheduler=scheduler):
        merged = left.merge(right, on="key", shuffle_method=method)
        persisted, features = merged.persist(), merged[["x"]].persist()
        for Z, labels in (
            (merged[["x"]], merged.y),
            (persisted[["x"]].persist(), persisted.y),
        ):
            assert_allclose(LogisticRegression().fit(Z, labels).coef_, expected, rtol=1e-3)
        for Z, labels in (
            (features, merged.y),
            (merged[["x"]], merged.y.compute().to_numpy()),
            (merged[["x"]].to_dask_array(), merged.y.to_dask_array()),
        ):
            with pytest.raises(ValueError, match="Persist them together"):
                LogisticRegression().fit(Z, labels)
        for labels in (merged.y.persist(), persisted.y):
            with pytest.raises(ValueError, match="Persist them together"):
                LogisticRegression().fit(features, labels)
        for frame in (merged, persisted):
            model = LogisticRegression().fit(frame[["x", "y"]], "y")
            assert_allclose(model.coef_, expected, rtol=1e-3)


def test_fit_rejects_labels_in_memory_beside_a_persisted_shuffle():
    X, y = make(600, 1)
    frame = dd.from_pandas(pd.DataFrame({"key": np.arange(600) % 7, "x": X[:, 0], "y": y}), 3)
    shuffled = frame.shuffle("key", shuffle_method="p2p")
    for labels in (shuffled.y.compute().to_numpy(), shuffled.y.persist()):
        with pytest.raises(ValueError, match="Persist them together"):
            LogisticRegression().fit(shuffled[["x"]].persist(), labels)
    model = LogisticRegression().fit(frame[["x"]].persist(), frame.y.persist())
    assert_allclose(model.coef_, LogisticRegression().fit(X, y).coef_, rtol=1e-3)


def test_arguments_may_name_columns_of_a_dask_frame():
    X, y = make(300, 2)
    frame = pd.DataFrame({"x": X[:, 0], "exposure": X[:, 1], "y": y})
    lazy = dd.from_pandas(frame, 3)
    model = LogisticRegression().fit(lazy, "y", offset="exposure")
    expected = LogisticRegression().fit(X[:, :1], y, offset=X[:, 1])
    assert_allclose(model.predict_proba(lazy), expected.predict_proba(X[:, :1], X[:, 1]), rtol=1e-3)
    assert model.score(lazy, "y") == model.score(frame)
    with pytest.raises(ValueError, match="y names 'label': no such column"):
        model.fit(lazy, "label")


def test_a_formula_model_predicts_on_dask_but_does_not_fit():
    X, y = make(300, 2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    lazy, model = dd.from_pandas(frame, 3), LogisticRegression(formula="y ~ a * center(b)")
    assert_allclose(model.fit(frame).predict_proba(lazy), model.predict_proba(frame))
    with pytest.raises(TypeError, match="formula is not supported for a Dask X"):
        model.fit(lazy)


@pytest.mark.parametrize("missing", ["drop", "indicator"])
def test_missing_values_in_dask_give_the_local_fit(missing):
    X, y = make(300, 2)
    X[:110, 0] = np.nan  # all of the first chunk
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    model, local = (Logit(missing=missing).fit(Z, "y") for Z in (dd.from_pandas(frame, 3), frame))
    assert model.n_dropped_ == local.n_dropped_
    assert_allclose(model.coef_, local.coef_, rtol=1e-6)


def test_fit_rejects_a_pandas_index_in_another_order():
    X, y = make(60, 1)
    with pytest.raises(ValueError, match="same labels in different orders"):
        LogisticRegression().fit(dd.from_pandas(pd.DataFrame(X), 2), pd.Series(y)[::-1])


@pytest.mark.parametrize("library", ["sparse", "xarray"])
def test_arrays_of_other_libraries_give_the_local_fit(library):
    module, (X, y) = pytest.importorskip(library), make(200, 3)
    lazy = da.from_array(X, (70, 2))
    lazy = lazy.map_blocks(module.COO) if library == "sparse" else module.DataArray(lazy)
    expected = LogisticRegression().fit(X, y).predict_proba(X)
    actual = LogisticRegression().fit(lazy, y).predict_proba(lazy).compute()
    assert_allclose(actual, expected, atol=1e-4)


QUERY_PLANNING_SCRIPT = """
import dask.array as da, numpy as np
from fastlogreg import LogisticRegression

X = np.random.default_rng(0).standard_normal((200, 3))
y = X[:, 0] > X[::-1, 1]
expected = LogisticRegression().fit(X, y).predict_proba(X)
lazy = da.from_array(X, (70, 2)) + 0
assert hasattr(lazy, "expr")
for Z, labels in (lazy, da.from_array(y, 70)), (lazy.persist(), da.from_array(y, 50)), (lazy, y):
    actual = LogisticRegression().fit(Z, labels).predict_proba(Z).compute()
    np.testing.assert_allclose(actual, expected, atol=1e-4)
"""


def test_arrays_fit_and_predict_under_query_planning():
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}  # Dask reads it at import
    subprocess.run([sys.executable, "-c", QUERY_PLANNING_SCRIPT], env=environment, check=True)
