import re
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make
from scipy.optimize import linprog
from sklearn.datasets import load_digits

from fastlogreg import (
    CollinearityWarning,
    LogisticRegression,
    Logit,
    SeparationWarning,
    logistic_path,
)

ESTIMATORS = [Logit(), LogisticRegression(alpha=0)]
SIZES = [200, 100_000]


@pytest.mark.parametrize("model", ESTIMATORS, ids=type)
@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_complete_separation_warns_and_classifies_every_row(model, n, container):
    X, _ = make(n, 3)
    y = X[:, 1] > 0.5
    X[:, 1] += y
    with pytest.warns(SeparationWarning, match=r"separated by 'x1':.*penalty.*firth"):
        model.fit(container(X), y)
    assert np.isfinite(model.coef_).all() and not model.converged_
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_partial_separation_leaves_the_other_terms_at_their_limits(n, cov_type):
    X, y = make(n, 3)
    is_rare = np.isin(np.arange(n), np.flatnonzero(y == 0)[3:8])
    with pytest.warns(SeparationWarning, match="by 'x3':"):
        model = Logit(cov_type=cov_type).fit(np.c_[X, is_rare], y)
    summary, expected = (
        model.summary(),
        Logit(cov_type=cov_type).fit(X[~is_rare], y[~is_rare]).summary(),
    )
    assert summary.coef[4] == -np.inf and np.isnan(summary.p_value[4])
    assert_allclose(
        [summary.coef[:4], summary.std_err[:4]], [expected.coef, expected.std_err], rtol=1e-6
    )
    limits = model.predict_interval(np.c_[X, is_rare])
    assert (limits[is_rare] == [0, 1]).all() and (np.ptp(limits[~is_rare], axis=1) < 0.9).all()
    with pytest.warns(SeparationWarning, match="by 'x3':"):
        LogisticRegression(penalty_factor=[1, 1, 1, 0]).fit(np.c_[X, is_rare], y)


@pytest.mark.parametrize("model", ESTIMATORS, ids=type)
@pytest.mark.parametrize("n", SIZES)
def test_separation_of_a_few_rows_by_a_combination_is_found(model, n):
    X, y = make(n, 3)
    X[:, 2] = X[:, 0] + np.isin(np.arange(n), np.flatnonzero(y)[:3])
    with pytest.warns(SeparationWarning, match="by 'x0', 'x2':"):
        model.fit(X, y)


def test_separated_baseline_level_is_named_in_the_warning():
    X, y = make(300, 1)
    frame = pd.DataFrame({"x": X[:, 0], "g": np.array(list("abc"))[np.arange(300) % 3]})
    with pytest.warns(SeparationWarning, match=r"by 'g\[a\]':.*reference=\{'g': '[bc]'\}"):
        coef = Logit().fit(frame, y * (frame.g != "a")).summary().coef
    assert_array_equal(coef[[0, 2, 3]], [-np.inf, np.inf, np.inf])
    assert np.isfinite(coef[1])


def test_level_without_one_of_three_classes_has_one_infinite_coefficient():
    X, y = make(300, 2, 3)
    with pytest.warns(SeparationWarning, match="by 'x2':"):
        coef = Logit().fit(np.c_[X, (y < 2) & (np.arange(300) < 60)], y).summary().coef
    assert coef[1, 3] == -np.inf and np.isfinite(coef).sum() == 7


@pytest.mark.parametrize("model", ESTIMATORS, ids=type)
@pytest.mark.parametrize("n", SIZES)
def test_steep_overlapping_classes_get_no_warning(model, n):
    x = np.linspace(-50, 50, n)
    y = x > 0
    y[[n // 2 - 1, n // 2]] = True, False
    assert model.fit(x[:, None], y).converged_
    assert model.predict_proba([[-50]])[0, 1] < 1e-15


@pytest.mark.parametrize("model", ESTIMATORS, ids=type)
@pytest.mark.parametrize("size", [1e12, -1e12, 1e100, -1e100])
def test_outlier_causes_no_separation_warning(model, size):
    X, y = make(300, 3)
    X[5, 1] = size
    assert model.fit(X, y).converged_


def test_row_of_zero_weight_does_not_prevent_separation():
    X, y = np.c_[[-2.0, -1, 1, 2, 3]], [0, 0, 1, 1, 0]
    with pytest.warns(SeparationWarning):
        LogisticRegression(alpha=0).fit(X, y, [1, 1, 1, 1, 0])
    assert LogisticRegression(alpha=0).fit(X, y, [1, 1, 1, 1, 1e-6]).converged_


def compute_limits_by_linear_programs(Z, y):
    """The oracle: HiGHS minimises and maximises each coefficient over the separating cone."""
    codes = np.eye(y.max() + 1)[:, 1:]
    margins = np.array(
        [np.kron(codes[label] - code, z) for z, label in zip(Z, y, strict=True) for code in codes]
    )
    limits = []
    for unit in np.eye(margins.shape[1]):
        decreases, increases = (
            linprog(sign * unit, -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun < -1e-7
            for sign in (1, -1)
        )
        limits.append([[0, np.inf], [-np.inf, np.nan]][int(decreases)][int(increases)])
    return limits


@pytest.mark.filterwarnings("ignore::fastlogreg.SeparationWarning")
@pytest.mark.parametrize("design", ["numbers", "classes", "levels", "steep"])
@pytest.mark.parametrize("seed", range(2))
def test_signs_of_many_terms_agree_with_linear_programs(design, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 16 if design == "numbers" else 6))
    y = (X.sum(axis=1) > 0) * 1
    if design == "classes":
        y = X[:, :4].argmax(axis=1)
    elif design == "levels":
        first, second = np.arange(200) % 20, rng.integers(0, 6, 200)
        X = np.c_[X[:, 0], np.eye(20)[first, 1:], np.eye(6)[second, 1:]]
        y = np.where((first < 6) | (second == 3), 0, y) | ((first > 15) & (second != 3))
    elif design == "steep":  # classes 1 and 2 overlap slightly, and class 0 is separated
        y = (X[:, 5] > -0.5) * (1 + (X[:, :5].sum(axis=1) > 0.2 * rng.logistic(size=200)))
    coef = Logit().fit(X, y).summary().coef.ravel()
    expected = compute_limits_by_linear_programs(np.c_[np.ones(200), X], y)
    assert_array_equal(np.where(np.isfinite(coef), 0, coef), expected)


def test_separated_levels_of_a_panel_give_the_fit_without_them():
    """The layout of wooldridge's wagepan: 8 rows a person, many of whom never change."""
    rng, person = np.random.default_rng(0), np.arange(2400) // 8
    frame = pd.DataFrame({"x": rng.standard_normal(2400), "person": pd.Categorical(person)})
    y = rng.logistic(size=2400) < frame.x + 3 * rng.standard_normal(300)[person]
    y[:2] = True, False
    rate = y.groupby(person).mean()
    with pytest.warns(SeparationWarning):
        summary = Logit().fit(frame, y).summary()
    assert_array_equal(summary.coef[2:] == np.inf, rate[1:] == 1)
    assert_array_equal(summary.coef[2:] == -np.inf, rate[1:] == 0)
    varies = (rate % 1 > 0).to_numpy()[person]
    expected = Logit().fit(frame[varies], y[varies]).summary()
    assert_allclose(summary.z[:2], expected.z[:2], rtol=1e-6)


def test_separated_digits_are_reported():
    X, y = load_digits(return_X_y=True)
    with pytest.warns(SeparationWarning), pytest.warns(CollinearityWarning):
        model = Logit().fit(X[:600], y[:600])
    assert not np.isfinite(model.summary().coef).any() and model.score(X[:600], y[:600]) == 1


@pytest.mark.parametrize("design", ["overlap", "column", "complete"])
def test_checks_degrade_beyond_the_size_of_a_covariance_matrix(design, monkeypatch):
    monkeypatch.setattr("fastlogreg._diagnosis.free.MAX_MATRIX_SIZE", 3)
    monkeypatch.setattr("fastlogreg._diagnosis.free.MIN_SCREENED_SIZE", 3)
    X, y = make(300, 4, 3)
    if design == "column":
        X[:, 2] = abs(X[:, 2]) * (y != 1) * (np.arange(300) < 50)
    y = X[:, :3].argmax(axis=1) if design == "complete" else y
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = LogisticRegression(alpha=0).fit(X, y)
    expected = {"overlap": [], "column": ["'x2'"], "complete": ["'x0', 'x1', 'x2', 'x3'"]}[design]
    assert [re.search("separated by (.*?):", str(w.message))[1] for w in caught] == expected
    assert model.converged_ == (design == "overlap")


def test_unpenalised_fit_has_no_limit_on_coefficients():
    X = sp.eye_array(200, 20_000, format="csr")
    with pytest.warns(SeparationWarning):
        model = LogisticRegression(C=np.inf).fit(X, np.arange(200) % 2)
    assert_array_equal(model.predict(X), np.arange(200) % 2)


@pytest.mark.parametrize("seed", range(150))
def test_signs_agree_with_linear_programs_on_all_rows(seed):
    rng = np.random.default_rng(seed)
    n, d, classes = rng.integers(8, 40), rng.integers(1, 5), rng.choice([2, 2, 3])
    X, y = make(n, d, classes, seed, signal=rng.choice([1, 4]))
    X = np.where(rng.random(d) < 0.6, rng.random(d) < X, X.round(1))
    Z = np.c_[np.ones(n), X]
    if np.linalg.matrix_rank(Z) <= d:
        with pytest.warns(CollinearityWarning), warnings.catch_warnings():
            warnings.simplefilter("ignore", SeparationWarning)
            Logit().fit(X, y)
        return
    expected = compute_limits_by_linear_programs(Z, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        coef = Logit().fit(X, y).summary().coef.ravel()
    assert_array_equal(np.where(np.isfinite(coef), 0, coef), expected)
    assert [w.category for w in caught] == [SeparationWarning] * bool(np.any(expected))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sum_of_other_columns_is_left_out(n, classes, dtype):
    X, y = make(n, 3, classes)
    redundant_X = np.c_[X[:, :2], X[:, 0] + 2 * X[:, 1] + 1, X[:, 2], np.full(n, 5)].astype(dtype)
    message = "'x2' is a combination of 'x0', 'x1'; 'x4' is constant"
    with pytest.warns(CollinearityWarning, match=message):
        summary = Logit().fit(redundant_X, y).summary()
    expected = Logit().fit(X.astype(dtype), y).summary()
    assert (
        np.isnan(summary.coef[..., [3, 5]]).all() and np.isnan(summary.std_err[..., [3, 5]]).all()
    )
    assert_allclose(summary.std_err[..., [0, 1, 2, 4]], expected.std_err)
    assert summary.aic == pytest.approx(expected.aic)
    with pytest.warns(CollinearityWarning, match=message):
        model = LogisticRegression(alpha=0).fit(redundant_X, y)
    assert model.converged_ and not model.coef_[:, [2, 4]].any()


def test_powers_of_a_year_are_not_redundant():
    X, y = make(500, 1)
    year = 2000 + 10 * X
    raw, scaled = (
        Logit().fit(year ** [1, 2, 3], y).summary(),
        Logit().fit(X ** [1, 2, 3], y).summary(),
    )
    assert raw.deviance == pytest.approx(scaled.deviance, rel=1e-8)
    assert raw.z[3] == pytest.approx(scaled.z[3], rel=1e-4)


def test_a_path_warns_once():
    X, y = make()
    with pytest.warns(SeparationWarning) as caught:
        logistic_path(np.c_[X, y], y, alphas=[3, 2, 1], penalty_factor={"x5": 0})
    assert len(caught) == 1
