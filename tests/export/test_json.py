"""save_model and load_model. Every later release must load the stored files: never rewrite them."""

import datetime
import json
import os
import pickle
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import RepeatedKFold

from fastlogreg import LogisticRegression, LogisticRegressionCV, Logit, load_model

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def assert_identical(actual, expected):
    assert type(actual) is type(expected) or isinstance(expected, float)
    if isinstance(expected, dict):
        assert_identical(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple) or getattr(expected, "dtype", None) == np.dtype(object):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(expected, np.ndarray | float):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    else:
        assert repr(actual) == repr(expected)


def test_a_model_loads_bit_for_bit(case, path):
    model, table = case
    model.save_model(path)
    json.loads(path.read_bytes(), parse_constant=pytest.fail)  # strict JSON has no NaN
    loaded = load_model(str(path))
    assert_identical(loaded.__getstate__(), model.__getstate__())
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    if hasattr(model, "summary"):
        assert str(loaded.summary()) == str(model.summary())


@pytest.mark.parametrize("stored_path", sorted(STORED.glob("*_format*")), ids=lambda p: p.name)
def test_a_stored_model_loads_whole(stored_path, path):
    """expected.json has the rows, and the results of each model before it was saved."""
    is_json, expected = stored_path.suffix == ".json", (STORED / "expected.json").read_bytes()
    model = load_model(stored_path) if is_json else pickle.loads(stored_path.read_bytes())
    expected = json.loads(expected)
    rows, expected = pd.DataFrame(expected["rows"]), expected[stored_path.stem.split("_")[0]]
    model.save_model(path)
    for loaded in (model, load_model(path)):
        assert loaded.terms_.tolist() == expected["terms"]
        predict_scores = getattr(loaded, "predict_score", loaded.decision_function)  # an ordinal's
        assert_allclose(predict_scores(rows), expected["scores"], rtol=1e-9)
        if "probabilities" in expected:
            assert_allclose(loaded.predict_proba(rows), expected["probabilities"], rtol=1e-9)
        if "std_err" in expected:
            assert_allclose(loaded.summary().std_err, expected["std_err"], rtol=1e-9)


@pytest.mark.parametrize(
    "levels",
    [
        [b"a", b"\xff"],
        [Decimal("0.10"), Decimal(2)],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        pd.date_range("2020", periods=2, tz=ZoneInfo("Europe/Paris")),
        pd.to_timedelta([1, 2], "ns"),
        pd.interval_range(0.0, 1.0, 2),
        pd.Index(["$float", "\ud800", 2**70, (1, "a")], object, tupleize_cols=False),
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_levels_of_any_type_are_stored(path, levels):
    X = pd.DataFrame({"$x": pd.Categorical.from_codes(np.arange(12) % len(levels), levels)})
    model = LogisticRegression().fit(X, np.arange(12) % 5 == 0)
    model.save_model(path)
    assert_identical(load_model(path).levels_, model.levels_)


def test_splitters_random_states_and_sparse_coefficients_are_stored(table, labels, path):
    X, cv = table[["pay", "age"]], RepeatedKFold(n_splits=2, n_repeats=2, random_state=1)
    model = LogisticRegressionCV(alphas=2, cv=cv, random_state=np.random.RandomState(3))
    model.fit(X, labels).sparsify().save_model(path)
    loaded = load_model(path)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.fit(X, labels).scores_, model.fit(X, labels).scores_)


def test_a_failed_save_leaves_the_old_file(table, labels, path, monkeypatch):
    with pytest.raises(NotFittedError):
        Logit().save_model(path)
    model = LogisticRegressionCV(alphas=2, cv=2).fit(table[["pay"]], labels)
    path.write_text("old")
    with pytest.raises(TypeError, match="cannot store scoring"):
        model.set_params(scoring=lambda *arguments: 0).save_model(path)

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        model.set_params(scoring="auto").save_model(path)
    assert (path.read_text(), os.listdir(path.parent)) == ("old", [path.name])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "not written by save_model"),
        (lambda text: '{"learner": {}}', "not written by save_model"),
        (lambda text: text.replace('"format": 1', '"format": 9'), "format 9.*Upgrade"),
        (lambda text: text.replace('"_format": ', '"_format": 9'), "format 9.*Upgrade"),
        (lambda text: text.replace('"Logit"', '"sigmoid"'), "'sigmoid', which this release"),
        (lambda text: text.replace("$tuple", "$eval"), "unknown type 'eval'"),
        (lambda text: text.replace('"intercept_"', '"other"'), "intercept_"),
        (lambda text: text.replace('"cov_"', '"other"'), "damaged"),
        (lambda text: text.replace('"pay"', '"age"'), "damaged"),
    ],
)
def test_load_names_the_fault_of_a_file(table, labels, path, edit, message):
    Logit().fit(table[["pay"]], labels).save_model(path)
    path.write_text(edit(path.read_text()))
    with pytest.raises(ValueError, match=rf"model\.json.*{message}"):
        load_model(path)


@pytest.mark.parametrize(
    "code",
    [
        "open('created', 'w')",
        "I(pay + len(open('created', 'w').name))",
        "np.save('created', pay)",
        "I(pay.tofile('created'))",
        "np.log(pay, pay)",
        "C(pay, open('created', 'w'))",
        "C(pay, contr.treatment(open('created', 'w')))",
        "C(pay, levels=[open('created', 'w')])",
        "C(pay, dir)",
        "bs(pay, df=open('created', 'w'))",
        "I([open('created', 'w') for _ in pay])",
        "I(pay + 9**9**9)",
    ],
)
@pytest.mark.parametrize("key", ["formula", "_formula", "_row_columns"])
def test_load_runs_no_code_from_a_formula(table, labels, path, monkeypatch, code, key):
    monkeypatch.chdir(path.parent)
    model = Logit("~ log(pay)").fit(table, labels)
    factors, *others = model._formula
    values = {
        "formula": f"~ ((.)**2 - .):{code}",
        "_formula": ([(code, *factors[0][1:])], *others),
        "_row_columns": {"y": (code, False)},
    }
    setattr(model, key, values[key])
    model.save_model(path)
    with pytest.raises(ValueError, match="trusted=True"):
        load_model(path)
    assert os.listdir() == [path.name]


def test_a_trusted_file_may_use_any_function(table, labels, path):
    model = Logit("~ np.interp(pay, [0, 1], [0, 2]) + C(job, contr.treatment('vet'))")
    model.fit(table, labels).save_model(path)
    with pytest.raises(ValueError, match=r"np\.interp.*trusted=True"):
        load_model(path)
    loaded = load_model(path, trusted=True)
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
