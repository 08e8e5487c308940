"""Marginal effects, intervals and tests: against finite differences, and under redundancy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make
from scipy.special import expit, logsumexp, softmax

from fastlogreg import CollinearityWarning, Logit, SeparationWarning

sm = pytest.importorskip("statsmodels.api")


def apply_delta_method(function, model):
    """Return a function of coef[class, term] and its errors, by central differences."""
    coef = np.atleast_2d(model.summary().coef)
    steps = 1e-5 * np.eye(coef.size).reshape(-1, *coef.shape)
    gradients = np.array([function(coef + h) - function(coef - h) for h in steps]) / 2e-5
    variances = np.einsum("i...,ij,j...->...", gradients, model.cov_, gradients)
    return function(coef), np.sqrt(variances)


def compute_scores(matrix, coef):
    return np.c_[np.zeros(len(matrix)), matrix @ coef.T]


@pytest.mark.parametrize(
    ("class_count", "level_count", "intercept"),
    [(2, 3, True), (2, 3, False), (2, 40, True), (3, 3, True), (4, 3, False)],
)
def test_weighted_effects_match_finite_differences(class_count, level_count, intercept):
    row_count, rng = 40 * level_count + 200, np.random.default_rng(0)
    X, y = make(row_count, 3, class_count, signal=0.5)
    levels, weight = (
        pd.Categorical(np.arange(row_count) % level_count),
        rng.uniform(1, 3, row_count),
    )
    frame = pd.DataFrame({"x": X[:, 0] + 2, "on": X[:, 1] > -1, "v": X[:, 2], "g": levels})
    model = Logit(weight_type="sampling", fit_intercept=intercept).fit(frame, y, weight)
    dummies = pd.get_dummies(frame, drop_first=intercept).to_numpy(float)
    matrix = np.c_[np.ones((row_count, int(intercept))), dummies]
    unit = np.eye(matrix.shape[1])[int(intercept) :]

    def compute_effects(coef):
        scores = compute_scores(matrix, coef)
        shifts = compute_scores(unit, coef)

        def average(scores):
            return weight @ softmax(scores, axis=1) / weight.sum()

        p = softmax(scores, axis=1)
        slopes = [weight @ (p * (b - p @ b[:, None])) / weight.sum() for b in shifts[[0, 2]]]
        off, no_level = scores - dummies[:, 1:2] * shifts[1], scores - dummies[:, 3:] @ shifts[3:]
        baseline = average(no_level if intercept else no_level + shifts[3])
        changes = [average(no_level + shift) - baseline for shift in shifts[3:]]
        switch = average(off + shifts[1]) - average(off)
        return np.transpose([slopes[0], switch, slopes[1], *changes])[1 if len(coef) == 1 else ...]

    effects = model.marginal_effects(frame, sample_weight=weight)
    expected = apply_delta_method(compute_effects, model)
    assert_allclose([effects.effect, effects.std_err], expected, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_effect_of_a_binary_column_matches_statsmodels_dummy_option(container):
    X, y = make(400, 3)
    X[:, 1], X[:-1, 2] = X[:, 1] > 0, X[:-1, 2] > 0  # the last row keeps x2 continuous
    model = Logit().fit(container(X), y)
    effects, fitted = model.marginal_effects(container(X)), sm.Logit(y, sm.add_constant(X))
    expected = fitted.fit(disp=0).get_margeff(dummy=True)
    assert_allclose([effects.effect, effects.std_err], [expected.margeff, expected.margeff_se])
    p = model.predict_proba(X[:1])[0]
    assert model.marginal_effects(X[:1]).effect[2] == pytest.approx(p.prod() * model.coef_[0, 2])


@pytest.mark.parametrize("argument", ["sample_weight", "trials"])
def test_effects_after_a_weighted_fit_require_the_weights(argument):
    X, y = make(200, 2)
    counts = np.arange(200) % 4
    labels = y * counts if argument == "trials" else y
    model = Logit(weight_type="frequency").fit(X, labels, **{argument: counts})
    with pytest.raises(ValueError, match=f"fitted with {argument}"):
        model.marginal_effects(X)
    repeated = X.repeat(counts, axis=0)
    assert_allclose(
        model.marginal_effects(X, **{argument: counts}).to_pandas(),
        Logit().fit(repeated, y.repeat(counts)).marginal_effects(repeated).to_pandas(),
        rtol=1e-6,
    )


@pytest.mark.parametrize(("class_count", "level_count"), [(3, 2), (5, 2), (2, 30), (3, 30)])
def test_intervals_match_finite_differences(class_count, level_count):
    X, y = make(1500, 1, class_count)
    frame = pd.DataFrame({"x": X[:, 0], "g": pd.Categorical(np.arange(1500) % level_count)})
    model = Logit().fit(frame, y)
    rows = frame[:4].assign(x=[0.5, -1, 3, 40])
    matrix = np.c_[np.ones(4), pd.get_dummies(rows, drop_first=True).to_numpy(float)]

    def compute_log_odds(coef):
        scores = compute_scores(matrix, coef)
        return scores - logsumexp(scores[:, None], axis=2, b=1 - np.eye(class_count))

    log_odds, errors = apply_delta_method(compute_log_odds, model)
    expected = expit(log_odds[..., None] + 1.959963985 * errors[..., None] * [-1, 1])
    expected = expected[:, 1] if class_count == 2 else expected
    assert_allclose(model.predict_interval(rows), expected, rtol=1e-6)


@pytest.mark.parametrize("columns", [["x", "region", "clinic"], ["clinic", "region", "x"]])
@pytest.mark.parametrize("class_count", [2, 3])
def test_nested_categories_give_nan_where_not_estimable(columns, class_count):
    X, y = make(600, 1, class_count)
    clinic = np.arange(600) % 6
    frame = pd.DataFrame({"x": X[:, 0], "clinic": clinic, "region": clinic // 2})
    frame = frame.astype({"clinic": "category", "region": "category"})[columns]
    with pytest.warns(CollinearityWarning):
        model = Logit().fit(frame, y)
    reduced = Logit().fit(frame[["x", "clinic"]], y)
    effects, is_x = model.marginal_effects(frame), model.terms_ == "x"
    assert np.isnan(effects.effect[..., ~is_x]).all()
    assert_allclose(effects.z[..., is_x], reduced.marginal_effects(frame).z[..., :1], rtol=1e-6)
    assert_allclose(model.predict_interval(frame), reduced.predict_interval(frame), rtol=1e-6)
    assert np.isnan(model.predict_interval(frame.assign(region=np.roll(frame.region, 2)))).all()
    assert model.wald_test("clinic").df == 3 * (class_count - 1)
    with pytest.warns(UserWarning, match="no combination of the terms is estimable"):
        assert np.isnan(model.wald_test("region").p_value)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_effects_of_collinear_numbers_are_nan(dtype):
    X, y = make(400, 3)
    X = np.c_[X * [1e4, 1, 1e-4], 1e-4 * X[:, 0] + 2e-4 * X[:, 1], np.full(400, 7)].astype(dtype)
    with pytest.warns(CollinearityWarning):
        model = Logit().fit(X, y)
    assert_array_equal(np.isnan(model.marginal_effects(X).effect), [1, 1, 0, 1, 1])
    assert np.isfinite(model.predict_interval(X)).all()
    assert np.isnan(model.predict_interval(X + np.eye(5)[4])).all()


@pytest.mark.parametrize("columns", [["a", "b", "cell"], ["cell", "a", "b"], ["b", "cell", "a"]])
def test_interaction_column_is_tested_on_its_rank_as_in_statsmodels(columns):
    rng = np.random.default_rng(0)
    a, b, y = rng.integers(0, 3, 600), rng.integers(0, 3, 600), rng.integers(0, 2, 600)
    frame = pd.DataFrame({"a": a, "b": b, "cell": 3 * a + b}).astype("category")
    with pytest.warns(CollinearityWarning):
        model = Logit().fit(frame[columns], y)
    A, B = np.eye(3)[a, 1:], np.eye(3)[b, 1:]
    matrix = np.c_[np.ones(600), A, B, (A[:, :, None] * B[:, None]).reshape(600, 4)]
    expected = sm.Logit(y, matrix).fit(disp=0).wald_test(np.eye(9)[5:], scalar=True)
    assert model.wald_test("cell") == pytest.approx((expected.statistic, 4, expected.pvalue))


def test_wald_test_of_a_separating_term_is_nan():
    X, y = make(200, 1)
    with pytest.warns(SeparationWarning):
        model = Logit().fit(np.c_[X, y * (np.arange(200) < 20)], y)
    with pytest.warns(UserWarning, match="separation"):
        assert np.isnan(model.wald_test("x1").statistic)
    assert model.wald_test("x0").p_value == pytest.approx(model.summary().p_value[1])
