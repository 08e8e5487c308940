"""Seeded property tests: equivalent inputs give the same coefficients, term by term."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

from fastlogreg import LogisticRegression, Logit

MODELS = {
    "ridge": LogisticRegression(tol=1e-12),
    "standardized": LogisticRegression(standardize=True, class_weight="balanced", tol=1e-12),
    "elastic net": LogisticRegression(l1_ratio=0.5, tol=1e-12),
    "unpenalised column": LogisticRegression(penalty_factor={"job": 0}, tol=1e-12),
    "logit": Logit(weight_type="frequency"),
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture(params=range(4))
def problem(request):
    """A frame, labels of two or three classes, and the generator."""
    rng = np.random.default_rng(request.param)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 70, 300),
            "job": rng.choice(["clerk", "nurse", "smith", None], 300),
            "pay": rng.standard_normal(300),
            "town": rng.choice(["north", "south"], 300),
            "vip": rng.random(300) < 0.4,
        }
    )
    scores = (frame.pay + (frame.job == "nurse")).to_numpy() / 2 + rng.logistic(size=300)
    return frame, np.digitize(scores, [[0], [-0.7, 0.7]][request.param % 2]), rng


def fit_terms(model, X, y, sample_weight=None):
    fitted = clone(model).fit(X, y, sample_weight)
    table = np.vstack([fitted.intercept_, fitted.coef_.T])
    return pd.DataFrame(table, ["intercept", *fitted.terms_]).sort_index()


def assert_same_terms(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-4)


def test_fit_is_invariant_to_row_and_column_order(model, problem):
    frame, y, rng = problem
    rows, columns = rng.permutation(len(frame)), rng.permutation(frame.shape[1])
    actual = fit_terms(model, frame.iloc[rows, columns], y[rows])
    assert_same_terms(actual, fit_terms(model, frame, y))


def test_fit_is_invariant_to_label_spelling(model, problem):
    frame, y, _ = problem
    expected, words = fit_terms(model, frame, y), np.array(["a", "b" * 20, "c"])[y]
    numbers = [7 * y - 3, y.astype(np.float32), y.astype(object)]
    arrays = [words, words.astype(object), words.astype("S"), words.astype("T"), words.tolist()]
    columns = [pd.Series(words), pd.Categorical(words), pl.Series(words), pa.array(words)]
    for labels in numbers + arrays + columns:
        assert_same_terms(fit_terms(model, frame, labels), expected)


def test_fit_is_invariant_to_the_container(model, problem):
    frame, y, _ = problem
    expected, table = fit_terms(model, frame, y), pa.table(frame)
    for X in (
        table,
        table.to_batches()[0],
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame(table),
        pl.DataFrame(table).cast({"job": pl.Categorical}),
        frame.astype(object),
        frame.convert_dtypes(),
        frame.astype({"job": "category", "town": "string[python]"}),
    ):
        assert_same_terms(fit_terms(model, X, y), expected)


def test_integer_weights_equal_repeated_rows(model, problem):
    frame, y, rng = problem
    weight = rng.integers(4, size=len(frame))
    rows = np.arange(len(frame)).repeat(weight)
    assert_same_terms(
        fit_terms(model, frame, y, weight), fit_terms(model, frame.iloc[rows], y[rows])
    )


def test_rows_of_zero_weight_equal_dropped_rows(model, problem):
    frame, y, rng = problem
    extra = frame.sample(500, replace=True, random_state=rng).assign(
        age="unknown", job="actor", pay=9_999_999.0, town=[f"{i}" for i in range(500)]
    )
    rows = rng.permutation(800)
    padded = pd.concat([frame, extra]).iloc[rows]
    labels = np.append(y, rng.choice(y, 500))[rows]
    assert_same_terms(fit_terms(model, padded, labels, rows < 300), fit_terms(model, frame, y))
