"""`trials=` and `proba=` give the fit of one weighted row for each class."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import linear_model

import fastlogreg as fl


def generate_shares(class_count, row_count=120, column_count=4):
    rng = np.random.default_rng(class_count)
    X = rng.normal(size=(row_count, column_count))
    scores = X[:, :4] @ rng.normal(size=(4, class_count))
    shares = softmax(scores + rng.normal(size=scores.shape), axis=1)
    shares[shares < 0.08] = 0
    return X, shares / shares.sum(axis=1, keepdims=True), rng.integers(3, size=row_count)


def expand_rows(X, shares, weight=1):
    weighted = (shares.T * weight).T
    rows, labels = weighted.nonzero()
    return X[rows], labels, weighted[rows, labels]


def assert_same_fit(actual, expected, atol=1e-7):
    assert_allclose(actual.coef_, expected.coef_, atol=atol)
    assert_allclose(actual.intercept_, expected.intercept_, atol=atol)
    assert_array_equal(actual.classes_, expected.classes_)


@pytest.mark.parametrize("class_count", [2, 5])
def test_proba_matches_scikit_learn_on_expanded_rows(class_count):
    X, shares, weight = generate_shares(class_count)
    expected = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    expected.fit(*expand_rows(X, shares, weight))
    assert_same_fit(fl.LogisticRegression().fit(X, None, weight, proba=shares), expected)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0},
        {"l1_ratio": 1, "standardize": True},
        {"class_weight": "balanced"},
        {"class_weight": {0: 0, 1: 2}},
        {"bounds": (0, None), "fit_intercept": False},
    ],
)
def test_proba_equals_expanded_rows_under_each_option(class_count, options):
    X, shares, weight = generate_shares(class_count)
    expected = fl.LogisticRegression(**options).fit(*expand_rows(X, shares, weight))
    model = fl.LogisticRegression(**options).fit(sp.csr_array(X), None, weight, proba=shares)
    assert_same_fit(model, expected)
    assert model.converged_


@pytest.mark.parametrize(("shape", "l1_ratio"), [((17_000, 5), 0), ((60, 300), 0), ((80, 150), 1)])
def test_proba_is_certified_on_tall_and_wide_data(shape, l1_ratio):
    X, shares, _ = generate_shares(3, *shape)
    model = fl.LogisticRegression(l1_ratio=l1_ratio).fit(X, proba=shares.astype(np.float32))
    expected = fl.LogisticRegression(l1_ratio=l1_ratio).fit(*expand_rows(X, shares))
    assert model.converged_
    assert model.costs_[-1] == pytest.approx(expected.costs_[-1], rel=2e-6)


def test_proba_reports_separation_and_keeps_a_class_with_no_share():
    X, shares, _ = generate_shares(3)
    model = fl.LogisticRegression().fit(X, proba=np.insert(shares, 1, 0, axis=1))
    expected = fl.LogisticRegression().fit(X, proba=shares).predict_proba(X)
    assert_allclose(model.predict_proba(X), np.insert(expected, 1, 0, axis=1), atol=1e-9)
    with pytest.warns(fl.SeparationWarning, match="x4"):
        fl.LogisticRegression(alpha=0).fit(np.column_stack([X, shares[:, 0] == 0]), proba=shares)


def test_trials_match_logit_and_may_be_named_columns():
    X, shares, trials = generate_shares(2)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(n=trials * 3)
    frame["k"] = np.random.default_rng(0).binomial(frame.n, shares[:, 1])
    model = fl.LogisticRegression(alpha=0).fit(frame, "k", trials="n")
    assert_same_fit(model, fl.Logit().fit(frame, "k", trials="n"))
    frame["share"] = frame.k / frame.n  # NaN where there is no trial
    by_share = fl.LogisticRegression(formula="~ a + b + c + d", alpha=0, missing="drop")
    assert_same_fit(by_share.fit(frame, sample_weight="n", proba="share"), model)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("scoring", ["auto", "accuracy"])
def test_cross_validation_scores_each_share_as_a_weighted_row(class_count, scoring):
    X, shares, _ = generate_shares(class_count)
    folds, expanded_folds = np.arange(len(X)) % 3, shares.nonzero()[0] % 3

    def create_model(folds):
        cv = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]
        return fl.LogisticRegressionCV(alphas=[10, 1], cv=cv, scoring=scoring)

    model = create_model(folds).fit(X, proba=shares)
    expected = create_model(expanded_folds).fit(*expand_rows(X, shares))
    assert_allclose(model.scores_, expected.scores_, atol=1e-8)
    assert_same_fit(model, expected)


def test_default_folds_accept_shares_that_seldom_exceed_one_half():
    X, shares, _ = generate_shares(2)
    rare = np.append(0.9, shares[1:, 1] / 5)
    assert fl.LogisticRegressionCV(alphas=5).fit(X, proba=rare).converged_


def test_path_takes_proba_and_trials():
    X, shares, weight = generate_shares(3)
    path = fl.logistic_path(X, proba=shares, alphas=5)
    rows, labels, row_weights = expand_rows(X, shares)
    expected = fl.logistic_path(rows, labels, sample_weight=row_weights, alphas=5)
    assert_allclose(path.alphas, expected.alphas)
    assert_allclose(path.coefs, expected.coefs, atol=1e-6)
    by_trials = fl.logistic_path(X, weight, trials=2, alphas=[1])
    expected = fl.logistic_path(X, proba=weight / 2, sample_weight=2, alphas=[1])
    assert_allclose(by_trials.coefs, expected.coefs, atol=1e-9)


def test_proba_in_dask_chunks_gives_the_fit_in_memory():
    da = pytest.importorskip("dask.array")
    X, shares, _ = generate_shares(3)
    model = fl.LogisticRegression().fit(da.from_array(X, (50, 4)), proba=da.from_array(shares, 50))
    assert_same_fit(model, fl.LogisticRegression().fit(X, proba=shares))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"proba": [[0.5, 0.5], [0.2, 0.7]]}, "must sum to 1, but row 1 sums to 0.9"),
        ({"proba": [0.5, 1.5]}, r"proba is not between 0 and 1 \(1.5\) in row 1"),
        ({"proba": [[0.5, 0.5], [np.nan, 1]]}, "proba has a missing value"),
        ({"proba": [0.5, 0.1, 0.2]}, "X has 2 rows, but proba has 3"),
        ({"proba": 0.5}, "must have the shape"),
        ({"y": [0, 1], "proba": [0.5, 0.1]}, "y or proba, not both"),
        ({"proba": [0.5, 0.1], "trials": 3}, "trials goes with counts"),
        ({"y": [1, 4], "trials": 3}, "more events than there are trials in row 1"),
        ({"y": [0.5, 0.1]}, "Pass shares as proba="),
    ],
)
def test_fit_rejects_invalid_shares_and_counts(arguments, message):
    with pytest.raises(ValueError, match=message):
        fl.LogisticRegression().fit([[0.0], [1.0]], **arguments)
