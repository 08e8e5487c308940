"""Rows of zero weight equal dropped rows. The oracle is the fit without those rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import make
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path


@pytest.mark.parametrize("class_count", [3, 4])
@pytest.mark.parametrize("estimator", [LogisticRegression, LogisticRegressionCV])
@pytest.mark.parametrize("empty", [0, 2])
def test_a_class_of_zero_weight_gets_probability_zero(class_count, estimator, empty):
    X, y = make(90, 3, class_count)
    is_kept = y != empty
    expected = estimator(standardize=True).fit(X[is_kept], y[is_kept]).predict_proba(X)
    for model in (
        estimator(standardize=True).fit(X, y, is_kept),
        estimator(standardize=True, class_weight={empty: 0}).fit(X, y),
    ):
        assert model.classes_.tolist() == list(range(class_count))
        assert_allclose(model.predict_proba(X), np.insert(expected, empty, 0, axis=1), rtol=1e-6)
        assert_allclose(model.to_sklearn().predict_proba(X), model.predict_proba(X))


def test_offsets_balanced_weights_and_warm_starts_skip_an_empty_class():
    X, y = make(90, 3, 3)
    offset, is_kept = np.random.default_rng(0).normal(size=(90, 3)), y != 1
    difference = offset[:, 2] - offset[:, 0]
    model = LogisticRegression(class_weight="balanced", warm_start=True)
    expected = model.fit(X[is_kept], y[is_kept], offset=difference[is_kept])
    expected = expected.predict_proba(X, difference)
    assert_allclose(model.fit(X, y, is_kept, offset).predict_proba(X, offset)[:, ::2], expected)
    assert_allclose(model.fit(X, y).coef_, model.set_params(warm_start=False).fit(X, y).coef_, 1e-6)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("label", [0, 1])
def test_the_only_class_with_weight_gets_probability_one(class_count, label):
    X, y = make(40, 2, class_count)
    model = LogisticRegression().fit(X, y, y == label)
    assert (model.predict_proba(X) == np.eye(class_count)[label]).all()
    assert not logistic_path(X, y, alphas=2, sample_weight=y == label).coefs.any()


def test_bagging_fits_a_rare_class():
    X, y = make(200, 3)[0], np.repeat([0, 1, 2], [99, 99, 2])
    bagging = BaggingClassifier(LogisticRegression(), n_estimators=20, random_state=0).fit(X, y)
    assert any(not model.predict_proba(X)[:, 2].any() for model in bagging.estimators_)
    assert_allclose(bagging.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0), LeaveOneOut()], ids=str)
@pytest.mark.parametrize("scoring", ["auto", "accuracy"])
def test_folds_and_scales_ignore_rows_of_zero_weight(cv, scoring):
    X, y = make(30, 3)
    is_kept = np.arange(30) % 7 != 3
    X[~is_kept] = 9_999_999
    options = {"cv": cv, "scoring": scoring, "standardize": True, "alphas": 3, "l1_ratios": [1]}
    expected = LogisticRegressionCV(**options).fit(X[is_kept], y[is_kept])
    model = LogisticRegressionCV(**options).fit(X, y, is_kept)
    for name in ("alphas_", "scores_", "coef_"):
        assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-6)


@pytest.mark.parametrize("class_count", [2, 3, 4])
def test_a_training_fold_may_lack_classes(class_count):
    X, y = make(120, 3, class_count)
    y[:30], y[30:60] = 0, y[30:60] % 2
    model = LogisticRegressionCV(alphas=[5, 1], cv=TimeSeriesSplit(3)).fit(X, y)
    for fold, (train, test) in enumerate(TimeSeriesSplit(3).split(X)):
        weight = np.isin(np.arange(120), train)
        p = LogisticRegression().fit(X, y, weight).predict_proba(X[test])
        expected = -log_loss(y[test], p, labels=range(class_count))
        assert model.scores_[fold, 0, 1] == pytest.approx(expected, rel=1e-6)
    assert_allclose(model.coef_, LogisticRegression(alpha=model.alpha_).fit(X, y).coef_, atol=1e-6)
    assert abs(model.path_.intercepts).max() < 10
