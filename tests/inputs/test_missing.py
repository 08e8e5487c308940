"""`missing`, `handle_unknown` and columns by name, against frames prepared with pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import PredefinedSplit

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path

rng = np.random.default_rng(0)
COMPLETE = pd.DataFrame(
    {
        "age": rng.normal(40, 9, 300),
        "job": rng.choice(["clerk", "nurse", "vet"], 300),
        "inc": rng.normal(size=300),
        "late": rng.choice(["no", "yes"], 300),
        "weight": rng.uniform(1, 2, 300),
    }
)
FRAME = COMPLETE.mask(rng.random(COMPLETE.shape) < 0.05)
FEATURES = ["age", "job", "inc"]
CONTAINERS = [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.convert_dtypes()]


def create_model(**options):
    return LogisticRegression(tol=1e-13, **options)


@pytest.mark.parametrize("convert", CONTAINERS)
def test_a_named_column_is_no_feature(convert):
    model = create_model().fit(convert(COMPLETE), "late", sample_weight="weight", offset="inc")
    X, rows = COMPLETE[["age", "job"]], (COMPLETE.late, COMPLETE.weight, COMPLETE.inc)
    expected = create_model().fit(X, *rows)
    assert model.feature_names_in_.tolist() == ["age", "job"]
    assert_allclose(model.predict_proba(convert(COMPLETE)), expected.predict_proba(X, COMPLETE.inc))
    assert model.score(convert(COMPLETE), sample_weight="weight") == expected.score(X, *rows)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


def test_an_unknown_column_or_option_is_named():
    with pytest.raises(ValueError, match="sample_weight names 'w': no such column"):
        create_model().fit(COMPLETE, "late", "w")
    with pytest.raises(TypeError, match="y='late' names a column, so X must be a data frame"):
        create_model().fit(np.eye(3), "late")
    for option in ("missing", "handle_unknown"):
        with pytest.raises(ValueError, match=f"{option} must be one of"):
            create_model(**{option: "skip"}).fit(COMPLETE, "late")


@pytest.mark.parametrize("formula", [None, "~ I(age > 40) + job * inc"])
def test_the_default_error_lists_every_column_and_both_remedies(formula):
    with pytest.raises(ValueError, match=r"are 'age', 'inc'\..*'drop'.*'indicator'"):
        create_model(formula=formula).fit(FRAME[FEATURES], COMPLETE.late)


@pytest.mark.parametrize("formula", [None, "late ~ bs(age, df=4) + job * inc"])
@pytest.mark.parametrize("convert", CONTAINERS)
def test_drop_gives_the_fit_of_the_complete_rows(convert, formula):
    model = create_model(formula=formula, missing="drop").fit(convert(FRAME), "late", "weight")
    expected = create_model(formula=formula).fit(FRAME.dropna(), "late", "weight")
    assert (model.n_dropped_, expected.n_dropped_) == (300 - len(FRAME.dropna()), 0)
    assert model.levels_ == {"job": ["clerk", "nurse", "vet"]}
    probabilities, is_missing = (
        model.predict_proba(convert(FRAME)),
        FRAME[FEATURES].isna().any(axis=1),
    )
    assert np.isnan(probabilities[is_missing]).all()
    assert_allclose(probabilities[~is_missing], expected.predict_proba(FRAME[~is_missing]), 1e-6)
    assert model.score(FRAME, "late", "weight") == expected.score(FRAME.dropna(), "late", "weight")
    assert np.isnan(model.decision_function({"age": None, "job": "vet", "inc": 1})).all()
    with pytest.raises(ValueError, match=f"Row {is_missing.argmax()} of X has a missing value"):
        model.predict(FRAME)


def test_drop_reads_only_the_variables_of_the_formula():
    model = create_model(formula="I(inc > 0) ~ age", missing="drop").fit(FRAME)
    assert model.n_dropped_ == FRAME[["inc", "age"]].isna().any(axis=1).sum()
    with pytest.raises(ValueError, match="y has a missing value"):
        model.set_params(missing="raise").fit(FRAME.assign(age=COMPLETE.age))


def test_a_column_with_no_values_is_an_error():
    for missing, message in (("drop", "leaves no rows"), ("indicator", "every row lacks 'inc'")):
        with pytest.raises(ValueError, match=message):
            create_model(missing=missing).fit(COMPLETE.assign(inc=np.nan), "late")


@pytest.mark.parametrize("formula", [None, "~ age + job + inc"])
def test_indicator_imputes_the_weighted_training_mean(formula):
    X, weight = FRAME[FEATURES].assign(inc=COMPLETE.inc), COMPLETE.weight
    mean = np.average(X.age.dropna(), weights=weight[X.age.notna()])
    by_hand = X.fillna({"age": mean}).assign(**{"age[missing]": X.age.isna()})
    model = create_model(formula=formula, missing="indicator").fit(X, COMPLETE.late, weight)
    expected = create_model().fit(by_hand, COMPLETE.late, weight)
    assert sorted(model.terms_) == sorted(expected.terms_)
    assert_allclose(model.predict_proba(X), expected.predict_proba(by_hand), rtol=1e-6)
    imputed = by_hand.assign(inc=np.average(X.inc, weights=weight))
    assert_allclose(
        model.predict_proba(X.assign(inc=np.nan)), expected.predict_proba(imputed), 1e-6
    )
    with pytest.raises(ValueError, match="to_sklearn cannot carry"):
        model.to_sklearn()


@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
@pytest.mark.parametrize("missing", ["drop", "indicator"])
def test_an_array_gives_the_fit_of_a_frame(convert, missing):
    X, y = FRAME[["age", "inc"]], COMPLETE.late.tolist()
    array = convert(X.to_numpy())
    model, expected = (create_model(missing=missing).fit(Z, y) for Z in (array, X))
    assert_allclose(model.predict_proba(array), expected.predict_proba(X), rtol=1e-6)
    assert_array_equal(array.toarray() if sp.issparse(array) else array, X)
    assert model.terms_[1] == {"drop": "x1", "indicator": "x0[missing]"}[missing]


@pytest.mark.parametrize("scoring", ["auto", "roc_auc"])
@pytest.mark.parametrize("splitter", ["count", "groups", "predefined"])
def test_cross_validation_drops_rows_from_every_fold(splitter, scoring):
    def fit_search(frame, missing):
        cv = PredefinedSplit(frame.index % 3) if splitter == "predefined" else 3
        search = LogisticRegressionCV(alphas=[9, 1], cv=cv, scoring=scoring, missing=missing)
        if splitter == "groups":
            return search.fit(frame.assign(site=frame.index % 7), "late", "weight", groups="site")
        return search.fit(frame, "late", "weight")

    model, expected = fit_search(FRAME, "drop"), fit_search(FRAME.dropna(), "raise")
    assert_allclose(model.scores_, expected.scores_)
    assert model.score(FRAME, "late", "weight") == expected.score(FRAME.dropna(), "late", "weight")


def test_the_path_drops_rows():
    path = logistic_path(FRAME, "late", missing="drop", alphas=3)
    assert_allclose(path.coefs, logistic_path(FRAME.dropna(), "late", alphas=3).coefs)


@pytest.mark.parametrize(
    "options", [{"handle_unknown": "error"}, {"alpha": 0, "fit_intercept": False}]
)
def test_an_unseen_level_is_an_error_except_in_rows_of_zero_weight(options):
    model = create_model(**options).fit(COMPLETE, "late")
    changed = COMPLETE.assign(job=COMPLETE.job.mask(COMPLETE.index == 0, "cook"))
    with pytest.raises(ValueError, match="not seen in training: 'cook'"):
        model.predict(changed)
    assert model.score(changed, sample_weight=changed.index > 0) == model.score(COMPLETE[1:])
