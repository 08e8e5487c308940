"""A label matrix against one fit for each of its columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone

import fastlogreg as fl

FEATURES = ["a", "b", "c", "level"]


@pytest.fixture
def labels(frame):
    return np.column_stack([frame.y, frame.k == 1, frame.k == 2])


def test_labels_equal_single_fits_under_each_option(frame, labels, options):
    estimator, X = fl.LogisticRegression(**options), frame[FEATURES]
    model = clone(estimator).fit(X, sp.csr_array(labels), frame.w, frame.o)
    probabilities = model.predict_proba(X, frame.o)
    for index, y in enumerate(labels.T):
        expected = clone(estimator).fit(X, y, frame.w, frame.o)
        assert_allclose(model.coef_[index], expected.coef_[0], atol=1e-6)
        assert_allclose(probabilities[:, index], expected.predict_proba(X, frame.o)[:, 1], 1e-6)
    assert model.converged_


def compute_objective(X, y, weight, offset, coef, intercept, alpha):
    scores = X @ coef + intercept + offset
    return weight @ (np.logaddexp(0, scores) - y * scores) + alpha * coef @ coef / 2


@pytest.mark.parametrize(
    ("storage", "options"),
    [
        ("dense", {}),
        ("dense", {"fit_intercept": False, "alpha": 1e-9}),
        ("float32", {"class_weight": "balanced"}),
        ("sparse", {}),
        ("binary", {"class_weight": {0: 0.2}}),
        ("mixed", {"alpha": 0.01}),
    ],
)
def test_large_label_fits_have_a_valid_certificate(storage, options):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1500, 40)) * rng.lognormal(size=40)
    if storage not in ("dense", "float32"):
        X = sp.random_array((1500, 900), density=0.02, format="csr", rng=rng)
        X = (X > 0) * 1.0 if storage == "binary" else X
    scores = X @ rng.normal(size=(X.shape[1], 11))
    Y = 2 * (scores / scores.std(axis=0) - np.arange(11) / 5) > rng.logistic(size=scores.shape)
    if storage == "mixed":
        X = sp.hstack([X, 1e4 + rng.normal(size=(1500, 1))], format="csr")
    X = X.astype(np.float32) if storage == "float32" else X
    weight, offset = (rng.integers(3, size=1500), rng.normal(size=1500)) if options else (None, 0)
    model = fl.LogisticRegression(**options).fit(X, Y, weight, offset)
    assert model.converged_ and model.relative_gap_ <= 1e-6
    for index in (0, 5, 10):
        y, row_weight = Y[:, index], np.ones(1500) if weight is None else weight
        single = fl.LogisticRegression(tol=1e-11, **options).fit(X, y, weight, offset)
        if (factors := options.get("class_weight")) == "balanced":
            row_weight = row_weight * (weight.sum() / 2 / np.bincount(y, weight))[1 * y]
        elif factors:
            row_weight = row_weight * np.where(y, 1, factors[0])
        actual, optimum = (
            compute_objective(X, y, row_weight, offset, m.coef_[k], m.intercept_[k], m.alpha)
            for m, k in ((model, index), (single, 0))
        )
        assert actual - optimum <= (model.relative_gap_ + 1e-12) * actual


def test_constant_labels_predict_zero_or_one_and_threshold_applies(frame, labels):
    Y = pd.DataFrame(labels).assign(never=False, always=True)
    model = pickle.loads(pickle.dumps(fl.LogisticRegression(threshold=0.3).fit(frame[["a"]], Y)))
    probabilities, predicted = model.predict_proba(frame), model.predict(frame)
    assert_array_equal(probabilities[:, 3:], np.tile([0, 1], (400, 1)))
    assert_array_equal(predicted, probabilities >= 0.3)
    assert model.score(frame, Y) == metrics.accuracy_score(Y, predicted)
    assert model.fit(frame[["a"]], frame.y).predict(frame).shape == (400,)


def test_labels_take_missing_rows_their_own_offsets_and_a_warm_start(frame, labels):
    frame.loc[::5, "a"] = np.nan
    offsets, X = np.outer(frame.o, [0, 1, -1]), frame[["a", "c"]]
    estimator = fl.LogisticRegression(missing="drop", warm_start=True)
    model = clone(estimator).fit(X, labels, offset=offsets)
    expected = clone(estimator).fit(X, labels[:, 2], offset=offsets[:, 2])
    assert_allclose(
        model.predict_proba(X, offsets)[:, 2], expected.predict_proba(X, offsets[:, 2])[:, 1]
    )
    assert model.n_dropped_ == 80
    assert model.fit(X, labels, offset=offsets).n_iter_.tolist() == [1, 1, 1]


def test_cross_validation_tunes_each_label_on_its_own(frame, labels):
    estimator = fl.LogisticRegressionCV(alphas=[100, 10, 1], cv=2, scoring="roc_auc")
    model = clone(estimator).fit(frame[FEATURES], np.column_stack([labels[:, :2], np.zeros(400)]))
    for index in range(2):
        expected = clone(estimator).fit(frame[FEATURES], labels[:, index])
        assert model.alpha_[index] == expected.alpha_
        assert_allclose(model.coef_[index], expected.coef_[0])
        assert_allclose(model.coefs_paths_[index], expected.coefs_paths_)
    assert model.path_[2] is None and np.isnan(model.C_[2])
    expected = metrics.roc_auc_score(labels, model.predict_proba(frame))
    assert model.score(frame[FEATURES], labels) == pytest.approx(expected)


def test_label_warnings_are_joined_and_invalid_input_leaves_the_model_unchanged(frame, labels):
    model, X = fl.LogisticRegression(alpha=0), frame[["a"]].to_numpy()
    with pytest.warns(fl.SeparationWarning, match="1 of 4 labels had warnings. \n  3: The cl"):
        coef = model.fit(X, np.column_stack([labels, frame.a > 0])).coef_
    for arguments, message in [
        ((X, 2 * labels), "label matrix of 0 and 1, but it has 2 in row 0"),
        ((X, sp.csc_array(labels) * 0.5), "it has 0.5 in row"),
        ((X, labels[1:]), "X has 400 rows, but y has 399"),
        ((X * np.nan, labels), "X has a missing value"),
        ((X * np.nan, 0 * labels), "X has a missing value"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="trials is not supported with a label matrix"):
        model.fit(X, labels, trials=2)
    assert model.coef_ is coef
