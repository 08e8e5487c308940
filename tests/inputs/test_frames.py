import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracles import make

from fastlogreg import LogisticRegression, LogisticRegressionCV, Logit, cost

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}


@pytest.fixture(params=LIBRARIES)
def make_frame(request):
    return LIBRARIES[request.param]


def make_columns(n=200, classes=2, seed=0):
    X, y = make(n, 4, classes, seed)
    jobs = np.array(["nurse", "clerk", None, "smith"])[np.digitize(X[:, 0], [-1, 0, 1])]
    towns = np.array(["b", "a"])[(X[:, 2] > 0) * 1]
    table = {
        "age": (40 + 9 * X[:, 1]).astype(int),
        "job": jobs,
        "pay": X[:, 3],
        "town": towns,
        "vip": X[:, 3] > 1,
    }
    return {name: values.tolist() for name, values in table.items()}, y


def build_dummies(table):
    frame = pd.DataFrame(table)
    parts = [
        frame.age,
        pd.get_dummies(frame.job, dummy_na=True),
        frame.pay,
        pd.get_dummies(frame.town),
        frame.vip,
    ]
    return pd.concat(parts, axis=1).to_numpy(float)


@pytest.mark.parametrize("seed", range(8))
def test_frames_arrays_and_sparse_matrices_give_the_same_probabilities(make_frame, seed):
    table, y = make_columns([150, 9000][seed % 2], classes=2 + seed % 3, seed=seed)
    model = LogisticRegression(alpha=2.0, l1_ratio=seed // 4 / 2, tol=1e-12)
    dense = build_dummies(table)
    expected = model.fit(dense, y).predict_proba(dense)
    for X in (sp.csr_array(dense), make_frame(table)):
        assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-6)
    assert model.terms_.tolist() == [
        "age", "job[clerk]", "job[nurse]", "job[smith]", "job[missing]",
        "pay", "town[a]", "town[b]", "vip",
    ]  # fmt: skip
    assert model.feature_names_in_.tolist() == list(table) and model.n_features_in_ == 5


@pytest.mark.parametrize(
    "model", [LogisticRegression(), Logit(), LogisticRegressionCV(alphas=3)], ids=type
)
def test_prediction_matches_columns_and_levels_by_name(make_frame, model):
    table, y = make_columns()
    table.pop("vip")
    full = model.fit(pd.DataFrame(table).astype({"job": "category"}), y).predict_proba(
        make_frame(table)
    )
    missing = table["job"].index(None)
    for rows in ([3], [missing], [9, 2, 5]):
        part = {name: [table[name][i] for i in rows] for name in reversed(table)}
        assert_allclose(model.predict_proba(make_frame(part | {"extra": rows})), full[rows])
    reordered = pd.DataFrame(table).astype({"town": pd.CategoricalDtype(["z", "b", "a"])})
    assert_allclose(model.predict_proba(reordered), full)
    with pytest.raises(ValueError, match=r"lacks.*'pay'"):
        model.predict(make_frame({name: table[name] for name in ("age", "job", "town")}))
    with pytest.raises(TypeError, match="'pay' held numbers"):
        model.predict(make_frame(table | {"pay": table["town"]}))
    with pytest.raises(TypeError, match="data frame"):
        model.predict(np.zeros((1, 4)))


def test_an_unseen_level_adds_nothing_or_is_rejected(make_frame):
    table, y = make_columns()
    table, new = {"town": table["town"]}, make_frame({"town": ["q"]})
    model = LogisticRegression().fit(make_frame(table), y)
    assert model.decision_function(new) == model.intercept_
    with pytest.raises(ValueError, match=r"'town'.*'q'"):
        Logit().fit(make_frame(table), y).predict(new)


def test_levels_are_in_their_declared_order_or_sorted():
    values, y = ["mid", "low", "high"] * 20, np.arange(60) % 2
    order = ["low", "unused", "mid", "high"]
    declared = pd.DataFrame({"a": pd.Categorical(values, order, ordered=True)})
    for X in (declared, pa.table(declared), pl.DataFrame({"a": values}, {"a": pl.Enum(order)})):
        assert Logit().fit(X, y).terms_.tolist() == ["a[mid]", "a[high]"]
    chunks = pa.chunked_array(
        [pa.array(values[:31]).dictionary_encode(), pa.array(values[31:]).dictionary_encode()]
    )
    for X in (pa.table({"a": chunks}), pl.DataFrame({"a": values}, {"a": pl.Categorical})):
        assert Logit().fit(X, y).terms_.tolist() == ["a[low]", "a[mid]"]
    assert Logit(reference={"a": "mid"}).fit(declared, y).terms_.tolist() == ["a[low]", "a[high]"]
    assert len(Logit(fit_intercept=False).fit(declared, y).terms_) == 3


def test_categories_of_numbers_may_arrive_as_numbers(make_frame):
    ranks, y = np.arange(60) % 3, np.arange(60) % 4 == 0
    model = LogisticRegression().fit(pd.DataFrame({"rank": pd.Categorical(ranks)}), y & (ranks > 0))
    assert_allclose(
        model.decision_function(make_frame({"rank": [2, 0]})),
        model.coef_[0, [2, 0]] + model.intercept_,
    )


def test_penalties_and_bounds_accept_names():
    table, y = make_columns()
    model = LogisticRegression(
        alpha=1e4, l1_ratio=1, penalty_factor={"job": 0}, bounds=({"town[b]": 0.5}, None)
    )
    coef = dict(zip(model.fit(pd.DataFrame(table), y).terms_, model.coef_[0], strict=True))
    assert [term for term in coef if coef[term]] == [
        "job[nurse]",
        "job[smith]",
        "job[missing]",
        "town[b]",
    ]
    assert coef["town[b]"] == 0.5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "12", "n/a"] * 20, "mostly holds numbers"),
        ([f"id-{i}" for i in range(60)], "like an id"),
        (["2020-01-31", "2021-02-01"] * 30, "dates"),
        ([datetime.date(2020, 1, 1)] * 60, "date"),
        ([datetime.datetime(2020, 1, 1)] * 60, "date"),
        ([[1, 2]] * 60, "list"),
        ([1.5] * 7 + [None] * 53, "row 7"),
    ],
)
def test_unusable_columns_are_refused_by_name(make_frame, values, message):
    with pytest.raises((TypeError, ValueError), match="'bad'") as error:
        LogisticRegression().fit(make_frame({"x": np.arange(60), "bad": values}), np.arange(60) % 2)
    assert message in str(error.value).lower()


def test_pandas_numeric_dtypes_give_the_same_fit():
    X, y = make(60, 1)
    values = X[:, 0].round()
    expected = LogisticRegression().fit(values[:, None], y).coef_
    for dtype in ("Int64", "Float32", object, "int64[pyarrow]", pd.SparseDtype(float, 0)):
        frame = pd.DataFrame({"a": values}).astype(dtype)
        assert_allclose(LogisticRegression().fit(frame, y).coef_, expected)
    with pytest.raises(ValueError, match="row 2, column 'a'"):
        LogisticRegression().fit(pd.DataFrame({"a": pd.array([1, 2, pd.NA])}), [0, 1, 1])
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        LogisticRegression().fit(pd.DataFrame(np.eye(2), columns=["a", "a"]), [0, 1])


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_fit_rejects_a_permuted_index(name):
    X, y = make()
    arguments = {"y": y, name: pd.Series(y)[::-1]}
    with pytest.raises(ValueError, match=rf"{name}\.loc\[X\.index\].*{name}\.to_numpy"):
        LogisticRegression().fit(pd.DataFrame(X), **arguments)


@pytest.mark.parametrize("index", [np.arange(200, 0, -1), np.arange(200)[::-1] // 2])
def test_other_indexes_are_matched_by_position(index):
    X, y = make()
    fitted = LogisticRegression().fit(pd.DataFrame(X), pd.Series(y, index=index))
    assert_allclose(fitted.coef_, LogisticRegression().fit(X, y).coef_)


def test_cost_accepts_frames(make_frame):
    table, y = make_columns()
    w = np.linspace(-0.1, 0.1, 9)
    assert cost(make_frame(table), y, w) == pytest.approx(cost(build_dummies(table), y, w))


def test_the_adult_file_needs_no_preparation(shared_data):
    frame = pd.read_csv(shared_data / "adult.csv.gz", header=None)
    model = LogisticRegression().fit(frame.iloc[:, :-1], frame.iloc[:, -1])
    assert model.costs_[-1] * len(frame) == pytest.approx(10309.6586067, rel=1e-6)


@pytest.mark.parametrize("given", [["1", "2"], pd.cut([1, 2], 2)], ids=["text", "intervals"])
def test_levels_of_another_kind_are_refused(given):
    model = LogisticRegression().fit(pd.DataFrame({"a": pd.Categorical([1, 2] * 5)}), [0, 1] * 5)
    with pytest.raises(TypeError, match="'a' had levels of numbers"):
        model.predict(pd.DataFrame({"a": given}))
    assert len(model.predict(pd.DataFrame({"a": [3.0, None]}))) == 2


def test_a_level_named_missing_keeps_its_own_term():
    frame = pd.DataFrame({"a": ["missing", "x", None] * 4})
    terms = LogisticRegression().fit(frame, [0, 1] * 6).terms_
    assert list(terms) == ["a[missing]", "a[x]", "a[<missing>]"]
