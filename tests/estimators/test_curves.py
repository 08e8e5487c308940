"""`bins` and `monotonic_cst`, against fits of the dense ramps."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import linear_model
from sklearn.base import clone

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path


def make_data(row_count=400, class_count=2, seed=0):
    """A smooth column, one with a spike at zero and a heavy tail, and one with ties."""
    rng = np.random.default_rng(seed)
    spike = rng.pareto(0.7, row_count) * (rng.random(row_count) < 0.4)
    X = np.column_stack([rng.normal(size=row_count), spike, rng.integers(-2, 3, row_count)])
    score = 2 * np.sin(2 * X[:, 0]) + np.tanh(spike) - X[:, 2] ** 2 / 3
    score += rng.logistic(size=row_count)
    return X, np.quantile(score, np.arange(1, class_count) / class_count).searchsorted(score)


def expand_ramps(X, model):
    ramps = [
        ((x[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
        for x, knots in zip(X.T, model.knots_.values(), strict=True)
    ]
    return np.hstack(ramps)


@pytest.mark.parametrize("class_count", [2, 3])
def test_ridge_fit_equals_scikit_learn_on_ramps(class_count):
    X, y = make_data(class_count=class_count)
    model = LogisticRegression(bins=8, alpha=2).fit(X, y)
    expected = linear_model.LogisticRegression(alpha=2, solver="newton-cholesky", tol=1e-12)
    expected.fit(expand_ramps(X, model), y)
    assert model.converged_ and model.relative_gap_ <= 1e-6
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    beyond = 3 * make_data(seed=1)[0]
    probabilities = expected.predict_proba(expand_ramps(beyond, model))
    assert_allclose(model.predict_proba(beyond), probabilities, atol=1e-6)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "options",
    [{"l1_ratio": 1}, {"l1_ratio": 0.5}, {"fit_intercept": False}, {"class_weight": "balanced"}],
    ids=str,
)
@pytest.mark.parametrize(("row_count", "bins"), [(500, 6), (40, 39), (3000, 150)])
def test_objective_equals_that_of_dense_ramps(class_count, options, row_count, bins):
    X, y = make_data(row_count, class_count)
    model = LogisticRegression(bins=bins // (class_count // 2), **options).fit(X, y)
    expected = LogisticRegression(**options).fit(expand_ramps(X, model), y)
    assert model.converged_
    assert model.costs_[-1] == pytest.approx(expected.costs_[-1], rel=2e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_sparse_fit_equals_that_of_sparse_indicators(l1_ratio):
    X = sp.random_array((300, 3000), density=0.01, format="csr", rng=0).astype(bool)
    y = X[:, :500].sum(axis=1) > 5
    model = LogisticRegression(bins=2, l1_ratio=l1_ratio).fit(7.0 * X, y)
    expected = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert model.costs_[-1] == pytest.approx(expected.costs_[-1], rel=2e-6)


def test_unpenalized_fit_equals_that_of_dense_ramps():
    X, y = make_data()
    model = LogisticRegression(bins=3, alpha=0).fit(X, y)
    expected = LogisticRegression(alpha=0).fit(expand_ramps(X, model), y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)


def test_monotonic_fit_is_the_bounded_optimum():
    X, y = make_data()
    model = LogisticRegression(bins=6, monotonic_cst=[1, -1, 0]).fit(X, y)
    ramps = expand_ramps(X, model)

    def compute_objective(theta):
        z = ramps @ theta[1:] + theta[0]
        value = (np.logaddexp(0, z) - y * z).sum() + theta[1:] @ theta[1:] / 2
        return value, np.append((expit(z) - y).sum(), (expit(z) - y) @ ramps + theta[1:])

    limits = np.repeat(
        [(0, np.inf), (-np.inf, 0), (-np.inf, np.inf)],
        [len(knots) - 1 for knots in model.knots_.values()],
        axis=0,
    )
    expected = minimize(
        compute_objective, np.zeros(len(limits) + 1), jac=True, tol=1e-14,
        bounds=[(None, None), *limits],
    )  # fmt: skip
    assert_allclose(model.coef_[0], expected.x[1:], atol=1e-5)
    assert (model.coef_ == 0).any()


def test_constraint_bounds_a_column_without_bins():
    X, y = make_data()
    assert LogisticRegression().fit(X, y).coef_[0, 0] > 0
    assert LogisticRegression(monotonic_cst={"x0": -1}).fit(X, y).coef_[0, 0] == 0


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_constraint_on_ordered_category_orders_its_effects(alpha):
    rates = {"low": 10, "mid": 40, "high": 20, "top": 70, None: 5}
    grade = pd.Categorical(np.repeat(list(rates), 100), list(rates)[:-1], ordered=True)
    y = np.concatenate([np.arange(100) < rate for rate in rates.values()])
    X = pd.DataFrame({"grade": grade})
    model = LogisticRegression(alpha=alpha, monotonic_cst={"grade": 1}).fit(X, y)
    pooled_rates = [0.1, 0.3, 0.3, 0.7, 0.05]
    assert_allclose(model.predict_proba(X[::100])[:, 1], pooled_rates, atol=1e-7 + 0.03 * alpha)


@pytest.mark.parametrize("bins", [1, 2, 7, 64, "auto"])
def test_knots_increase_over_the_training_range(bins):
    X, y = make_data(2000)
    X = np.column_stack([X, np.ones(len(X)), 1e9 + X[:, 0] * 1e-4])
    X[0, 0] = 1e100
    model = LogisticRegression(bins=bins).fit(X, y)
    for x, knots in zip(X.T, model.knots_.values(), strict=True):
        assert (knots[0], knots[-1]) == (x.min(), x.max())
        assert (np.diff(knots) > 0).all() and (bins == "auto" or len(knots) <= bins + 1)
    assert len(set(model.terms_)) == model.coef_.shape[1]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_whole_weights_equal_repeated_rows(container):
    X, y = make_data()
    counts = np.random.default_rng(0).integers(4, size=len(y))
    X[counts == 0] *= 100
    weighted = LogisticRegression(bins="auto").fit(container(X), y, counts)
    repeated = LogisticRegression(bins="auto").fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_array_equal(weighted.terms_, repeated.terms_)
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-6)


def convert_to_sparse_frame(X):
    return pd.DataFrame(X).astype({1: pd.SparseDtype(float, 0), 2: pd.SparseDtype(float, 0)})


@pytest.mark.parametrize(
    "container",
    [
        np.asfortranarray, np.float32, sp.csc_array, pd.DataFrame, convert_to_sparse_frame,
        pl.DataFrame, lambda X: pa.table(list(X.T), list("abc")),
    ],
)  # fmt: skip
def test_containers_give_the_same_fit(container):
    X, y = make_data()
    X = X.astype(np.float32).astype(np.float64)
    X[::9, 1] = np.nan
    expected = LogisticRegression(bins=5).fit(X, y).decision_function(X)
    model = LogisticRegression(bins=5).fit(container(X), y)
    assert_allclose(model.decision_function(container(X)), expected, atol=1e-8)


def test_missing_values_get_the_mean_and_an_indicator():
    X, y = make_data()
    X[::7, 0] = X[::5, 2] = np.nan
    frame = pd.DataFrame(X, columns=list("abc")).assign(level=np.where(X[:, 1], "p", "q"))
    model = LogisticRegression(bins={"a": 2}, missing="indicator").fit(frame, y)
    assert model.terms_[2:].tolist() == [
        "a[missing]",
        "b",
        "c",
        "c[missing]",
        "level[p]",
        "level[q]",
    ]
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    columns = [expand_ramps(filled[:, :1], model), np.isnan(X[:, 0]), filled[:, 1:]]
    dense = np.column_stack([*columns, np.isnan(X[:, 2]), X[:, 1] != 0, X[:, 1] == 0])
    assert_allclose(model.coef_, LogisticRegression().fit(dense, y).coef_, atol=1e-7)
    with pytest.raises(ValueError, match=r"missing value .* column 'c'"):
        LogisticRegression(bins={"a": 2}).fit(frame, y)
    assert LogisticRegression(bins=2, missing="drop").fit(frame, y).n_dropped_ == 126


def test_constant_columns_leave_the_intercept():
    model = LogisticRegressionCV(bins="auto").fit(np.ones((20, 2)), np.arange(20) < 5)
    assert_allclose(model.predict_proba([[0, 7]]), [[0.75, 0.25]])


def test_standardize_leaves_segments_unscaled():
    X, y = make_data()
    model = LogisticRegression(bins=4, standardize=True).fit(X, y)
    assert_allclose(model.coef_, LogisticRegression(bins=4).fit(X, y).coef_)


def test_path_and_cross_validation_equal_single_fits():
    X, y = make_data()
    options = {"bins": 5, "monotonic_cst": {1: 1}}
    path = logistic_path(X, y, alphas=5, **options)
    single = LogisticRegression(alpha=path.alphas[2], l1_ratio=1, **options).fit(X, y)
    assert_allclose(path.coefs[2], single.coef_, atol=1e-6)
    model = pickle.loads(pickle.dumps(clone(LogisticRegressionCV(**options)).fit(X, y)))
    single = LogisticRegression(alpha=model.alpha_, **options).fit(X, y)
    assert_allclose(model.decision_function(X), single.decision_function(X), atol=1e-6)


def test_large_fit_needs_less_memory_than_its_input():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80_000, 30))
    y = rng.random(len(X)) < expit(np.abs(X[:, 0]) - 1)
    tracemalloc.start()
    model = LogisticRegression(bins=4).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_ and peak < X.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 0}, "bins must be at least 1, got 0"),
        ({"bins": {"a": -1}}, r"bins\['a'\] must be at least 1"),
        ({"bins": "many"}, "bins must be 'auto' or an integer"),
        ({"bins": {"z": 3}}, "bins names 'z': no such column"),
        ({"bins": {"level": 3}}, "bins names 'level': a category"),
        ({"bins": 3, "formula": "~ a"}, "bins cannot be combined with formula"),
        ({"monotonic_cst": {"z": 1}}, "monotonic_cst names 'z': no such column"),
        ({"monotonic_cst": {"a": 2}}, r"monotonic_cst\['a'\] must be -1, 0 or 1"),
        ({"monotonic_cst": [1]}, "one value for each of the 2 columns"),
        ({"monotonic_cst": {"level": 1}}, "'level', whose levels have no order"),
        ({"monotonic_cst": {"a": 1}, "bounds": {"a": (-2, -1)}}, "no feasible value for 'a'"),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    X = pd.DataFrame({"a": np.arange(6.0), "level": list("ppqqrr")})
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options).fit(X, [0, 1] * 3)


def test_infinity_is_rejected_with_its_cell():
    X, y = make_data()
    model = LogisticRegression(bins=4).fit(X, y)
    X[1, 0], X[7, 2] = np.nan, -np.inf
    for call in model.predict, lambda X: clone(model).fit(X, y):
        with pytest.raises(ValueError, match=r"infinity \(-inf\) in row 7, column 2"):
            call(X)
