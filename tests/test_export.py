"""to_sklearn gives the same model in scikit-learn's classes, and that one converts to ONNX."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, linear_model
from sklearn.exceptions import NotFittedError

from fastlogreg import LogisticRegression
from fastlogreg._export import scikit_learn as export
from fastlogreg._export.scikit_learn import to_sklearn

ROWS = 400
LABELS = {"flags": [False, True], "texts": ["no", "yes"], "three": [3, 5, 9]}


def make_labels(kind="texts"):
    return np.random.default_rng(1).choice(LABELS[kind], ROWS)


def make_numbers():
    return np.random.default_rng(2).normal(size=(ROWS, 4)) * [1, 10, 0.1, 1]


def draw_values(values, seed=3):
    return [values[i] for i in np.random.default_rng(seed).integers(len(values), size=ROWS)]


def make_people():
    """Numbers between the categories, so that the encoder has to reorder the terms."""
    X = make_numbers()
    return pd.DataFrame(
        {
            "job": pd.Categorical(
                draw_values(["vet", "cook", "None", None]), ["vet", "cook", "None"]
            ),
            "age": X[:, 0],
            "floor": pd.Categorical(draw_values([7, 1, 3], seed=4), [7, 1, 3]),
            "pay": X[:, 1],
            "town": draw_values(["Ely", "Ayr", "Rye"], seed=5),
        }
    )


def assert_same(model, X):
    exported = to_sklearn(model)
    saved = pickle.dumps(exported)
    assert b"fastlogreg" not in saved
    for other in (exported, pickle.loads(saved)):
        assert_allclose(other.predict_proba(X), model.predict_proba(X), rtol=1e-11)
        assert_array_equal(other.predict(X), model.predict(X))
        assert_array_equal(other.classes_, model.classes_)
    return exported


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(
    "container", [np.asarray, sp.csr_array, pd.DataFrame, lambda X: pl.DataFrame(X, list("abcd"))]
)
def test_numbers_need_only_a_logistic_regression(kind, container):
    X = container(make_numbers())
    exported = assert_same(LogisticRegression(standardize=True).fit(X, make_labels(kind)), X)
    assert type(exported) is linear_model.LogisticRegression


def test_the_export_shares_no_memory_with_the_model():
    model = LogisticRegression().fit(make_numbers(), make_labels())
    exported = to_sklearn(model)
    for name in ("coef_", "intercept_", "classes_"):
        assert not np.shares_memory(getattr(model, name), getattr(exported, name))


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("alpha", [0.0, 1.0], ids=["baselines", "all levels"])
def test_export_encodes_categories(kind, alpha):
    X = make_people()
    model = LogisticRegression(alpha=alpha).fit(X, make_labels(kind))
    assert_same(model, X)
    assert_same(model, X[X.columns[::-1]])
    if alpha:  # a new level of an unpenalized column is an error
        assert_same(model, X[["job", "age", "floor", "pay"]].assign(town="Wick"))
    assert_same(model, X.iloc[:1])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(draw_values(["a", "b", None]), dtype=object),
        pd.Series(draw_values(["a", "b", np.nan, None]), dtype=object),
        pd.Series(draw_values(["a", "b", None]), dtype="string"),
        pd.Series(draw_values(["a", "b", None]), dtype="category"),
        pd.Series(draw_values([5, 2, None]), dtype="category"),
        pd.Series(draw_values([0.5, -1.5]), dtype="category"),
        pd.Series(draw_values([True, False]), dtype="category"),
        pd.Series(draw_values([True, False, None]), dtype="category"),
        pd.Series(draw_values(["a", 1, None]), dtype="category"),
        pd.Series(pd.cut(make_numbers()[:, 0], [-1, 0, 1, 2])),
        pl.Series(draw_values(["a", "b", None])),
        pl.Series(draw_values(["a", "b", None]), dtype=pl.Categorical),
        pl.Series(draw_values(["a", "b", None]), dtype=pl.Enum(["b", "a"])),
    ],
)
@pytest.mark.parametrize("alpha", [0.0, 1.0], ids=["baselines", "all levels"])
def test_every_type_of_level_and_of_missing_value(column, alpha):
    library = pl if isinstance(column, pl.Series) else pd
    X = library.DataFrame(
        {"level": column, "flag": draw_values([True, False], 6), "n": draw_values([1, 4], 7)}
    )
    assert_same(LogisticRegression(alpha=alpha).fit(X, make_labels()), X)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_missing_value_that_training_lacked_has_no_term(dtype):
    model = LogisticRegression().fit(make_people()[["town"]], make_labels())
    assert_same(model, pd.DataFrame({"town": pd.Series(["Ely", None], dtype=dtype)}))


def test_columns_whose_names_are_not_text():
    X = make_people().set_axis([10, 0, 3, 2, 1], axis=1)
    assert_same(LogisticRegression().fit(X, make_labels()), X)


def test_polars_is_enough(monkeypatch):
    X = pl.DataFrame({"job": draw_values(["a", "b", None])})
    model = LogisticRegression().fit(X, make_labels())
    monkeypatch.setattr(export, "find_spec", lambda name: name == "polars")
    assert b"pandas" not in pickle.dumps(assert_same(model, X))
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match="pandas or Polars"):
        to_sklearn(model)


@pytest.mark.parametrize("X", [make_numbers(), make_people()], ids=["array", "frame"])
@pytest.mark.parametrize("kind", ["flags", "texts"])
@pytest.mark.parametrize("threshold", [0.0, 0.47, 1.0])
def test_export_keeps_the_threshold(X, kind, threshold):
    assert_same(LogisticRegression(threshold=threshold).fit(X, make_labels(kind)), X)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_export_ignores_the_global_transform_output(output):
    X = make_people().assign(town=draw_values([f"town{i}" for i in range(30)]))
    model = LogisticRegression().fit(X, make_labels())
    exported = to_sklearn(model)
    with config_context(transform_output=output):
        assert_same(model, X)
        assert_allclose(exported.predict_proba(X), model.predict_proba(X))


def test_a_score_of_zero_is_still_the_event():
    model = LogisticRegression(fit_intercept=False).fit(make_numbers(), make_labels())
    assert assert_same(model, np.zeros((1, 4))).predict(np.zeros((1, 4))) == ["yes"]


def test_export_rejects_unfitted_models_offsets_and_dates():
    with pytest.raises(NotFittedError):
        to_sklearn(LogisticRegression())
    with pytest.raises(ValueError, match="fitted with an offset"):
        to_sklearn(
            LogisticRegression().fit(
                make_numbers(), make_labels(), offset=make_numbers()[:, 0] ** 2
            )
        )
    days = pd.DataFrame(
        {"day": pd.Categorical(pd.to_datetime(draw_values(["2020-01-01", "2020-01-02"])))}
    )
    with pytest.raises(ValueError, match="'day' has dates or times"):
        to_sklearn(LogisticRegression().fit(days, make_labels()))


@pytest.fixture
def skl2onnx():
    pytest.importorskip("onnxruntime")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecations among skl2onnx, onnx and scikit-learn
        import skl2onnx

        yield skl2onnx


@pytest.fixture
def run_onnx(skl2onnx):
    import onnxruntime

    def run(exported, inputs):
        """The labels and probabilities, for a dict of 2-d arrays."""
        types = skl2onnx.common.data_types
        kinds = {
            "f": types.FloatTensorType,
            "i": types.Int64TensorType,
            "U": types.StringTensorType,
        }
        declared = [(name, kinds[x.dtype.kind]([None, x.shape[1]])) for name, x in inputs.items()]
        graph = skl2onnx.to_onnx(exported, initial_types=declared, options={"zipmap": False})
        return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)

    return run


@pytest.mark.parametrize("kind", LABELS)
def test_onnx_from_an_array(run_onnx, kind):
    X = make_numbers().astype(np.float32)
    model = LogisticRegression().fit(X, make_labels(kind))
    predicted, probabilities = run_onnx(to_sklearn(model), {"X": X})
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-6)
    assert_array_equal(predicted, model.predict(X))


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("alpha", [0.0, 1.0], ids=["baselines", "all levels"])
def test_onnx_from_a_frame(run_onnx, kind, alpha):
    X = make_people()
    model = LogisticRegression(alpha=alpha).fit(X, make_labels(kind))
    if alpha:
        X.loc[:9, "town"] = "Wick"
    types = {"job": str, "age": np.float32, "floor": np.int64, "pay": np.float32, "town": str}
    inputs = {name: np.array(X[name].tolist(), dtype)[:, None] for name, dtype in types.items()}
    assert "nan" in inputs["job"]  # which is how ONNX is told of a missing text
    predicted, probabilities = run_onnx(to_sklearn(model), inputs)
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-6)
    assert_array_equal(predicted, model.predict(X))


def test_onnx_with_a_threshold(run_onnx):
    X = make_numbers().astype(np.float32)
    model = LogisticRegression(threshold=0.47).fit(X, make_labels("flags"))
    _, probabilities = run_onnx(to_sklearn(model).estimator_, {"X": X})
    assert_array_equal(probabilities[:, 1] >= 0.47, model.predict(X))
