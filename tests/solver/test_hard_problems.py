import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracles import Objective, fit_checked, gap, make, make_sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer

from fastlogreg import LogisticRegression, LogisticRegressionCV, Logit
from fastlogreg._solver import minimize

ESTIMATORS = [LogisticRegression(), Logit(), LogisticRegressionCV(alphas=[1.0], cv=2)]


def test_unscaled_breast_cancer_reaches_the_known_optimum():
    X, y = load_breast_cancer(return_X_y=True)
    assert fit_checked(X, y).costs_[-1] * len(y) == pytest.approx(53.79461123048, rel=1e-9)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_fit_converges_with_mixed_scales_and_indicators(l1_ratio):
    X, y = make(30_000, 6)
    X = np.column_stack([X[:, 0] * 3e4 + 1e5, X[:, 1] * 10 + 40, X[:, 2:] > 1])
    fit_checked(X, y, l1_ratio=l1_ratio)


@pytest.mark.parametrize("model", ESTIMATORS, ids=type)
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n", [300, 60_000])
def test_large_means_give_the_fit_of_the_centered_data(model, convert, n):
    X, y = make(n, 3)
    shifted = X + np.array([1e9, -1e6, 0])
    centered = model.fit(shifted - [1e9, -1e6, 0], y).predict_proba(X)
    np.testing.assert_allclose(
        model.fit(convert(shifted), y).predict_proba(shifted),
        centered,
        atol=2e-3 if n > 300 else 1e-6,
    )


def test_fit_of_uncentered_columns_is_invariant_to_row_order():
    rng = np.random.default_rng(0)
    X, y, order = rng.random((300, 200)) * 100, rng.random(300) < 0.5, rng.permutation(300)
    assert fit_checked(X, y).costs_[-1] == pytest.approx(fit_checked(X[order], y[order]).costs_[-1])


@pytest.mark.parametrize("alpha", [1.0, 1e-4, 0.0])
def test_fit_estimates_a_rare_indicator_in_sorted_rows(alpha):
    X, y = make(1_000_000, 4)
    X, y = X[y.argsort()], np.sort(y)
    X[:, 3] = 0
    X[[5, -2, -3, -4, -5], 3] = 1
    model = fit_checked(X, y, alpha=alpha)
    oracle = Objective(X, y, alpha)
    optimum = oracle.improve(oracle.theta(model.coef_, model.intercept_))
    assert model.coef_[0, 3] == pytest.approx(optimum[3], abs=0.05)


@pytest.mark.parametrize("classes", [2, 3])
def test_fit_converges_with_quasi_separation_and_a_weak_penalty(classes):
    X, y = make(200_000, 4, classes)
    X[:, 3] = 0
    X[np.flatnonzero(y != 0)[100:106], 3] = 1
    fit_checked(X, y, alpha=1e-5)


def test_fit_converges_with_rare_events():
    X, _ = make(300_000, 5)
    y = np.random.default_rng(1).random(len(X)) < 5e-5 * np.exp(X[:, 0])
    fit_checked(X, y)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_fit_converges_with_constant_zero_and_duplicated_columns(classes, l1_ratio):
    X, y = make(400, 3, classes)
    fit_checked(
        np.column_stack([X, np.full(400, 7.0), np.zeros(400), X[:, 0]]), y, l1_ratio=l1_ratio
    )


@pytest.mark.parametrize("n", [200, 100_000])
@pytest.mark.parametrize("size", [1e6, 1e12, 1e100])
@pytest.mark.parametrize("columns", [0, slice(None)])
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_correctly_classified_outlier_does_not_change_the_objective(n, size, columns, l1_ratio):
    X, y = make(n, 3, signal=2)
    without_outlier = LogisticRegression(l1_ratio=l1_ratio).fit(X[:-1], y[:-1])
    X[-1, columns] = size
    y[-1] = without_outlier.predict(X[-1:])[0]
    model = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert model.converged_
    assert model.costs_[-1] * n == pytest.approx(without_outlier.costs_[-1] * (n - 1), rel=2e-6)


@pytest.mark.parametrize("n", [200, 100_000])
@pytest.mark.parametrize("size", [1e12, 1e100])
def test_misclassified_outlier_gives_the_objective_without_its_column(n, size):
    X, y = make(n, 3, signal=2)
    X[-1, 0] = size
    y[-1] = 1 - LogisticRegression().fit(X[:-1], y[:-1]).predict(X[-1:])[0]
    without_column = LogisticRegression().fit(X[:-1, 1:], y[:-1])
    model = LogisticRegression().fit(X, y)
    assert model.costs_[-1] * n == pytest.approx(without_column.costs_[-1] * (n - 1), rel=2e-6)


@pytest.mark.parametrize("model", ESTIMATORS, ids=type)
def test_fit_accepts_tiny_values_and_rejects_overflowing_values(model):
    X, y = make()
    X[3, 1] = 1e-208
    assert np.isfinite(model.fit(X, y).coef_).all()
    X[3, 1] = 1e200
    with pytest.raises(ValueError, match="row 3, column 1"):
        model.fit(X, y)


@pytest.mark.parametrize("X", [np.zeros((40, 3)), sp.csr_array((40, 3))])
def test_zero_matrix_gives_the_intercept_only_model(X):
    model = LogisticRegression().fit(X, np.arange(40) < 10)
    assert not model.coef_.any()
    assert model.intercept_[0] == pytest.approx(np.log(1 / 3))


def test_float32_input_accumulates_no_rounding_error():
    X, y = make(2_000_000, 3)
    fit_checked((X + 100).astype(np.float32), y)


@pytest.mark.parametrize("alpha", [1e15, 1e300])
def test_large_penalty_gives_the_intercept_only_model(alpha):
    X, y = make()
    model = LogisticRegression(alpha=alpha).fit(X + 50, y)
    assert abs(model.coef_).max() < 1e-12
    assert model.intercept_[0] == pytest.approx(np.log(y.mean() / (1 - y.mean())))


def test_l1_converges_on_separable_classes_with_a_tiny_tol():
    X, _ = make()
    y = X[:, 0] > 0
    model = LogisticRegression(alpha=1e-6, l1_ratio=1, tol=1e-300).fit(X, y)
    assert model.converged_ and model.n_iter_[0] < 200
    assert gap(model, X, y, alpha=1e-6, l1_ratio=1) <= 1


@pytest.mark.parametrize("shape", [(200, 5), (30_000, 20), (60, 400)])
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_fit_warns_at_max_iter_and_resumes_with_warm_start(shape, l1_ratio):
    X, y = make(*shape, signal=3)
    model = LogisticRegression(max_iter=1, warm_start=True, l1_ratio=l1_ratio)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert not model.fit(X, y).converged_
    assert model.n_iter_[0] == 1
    assert model.set_params(max_iter=1000).fit(X, y).converged_
    assert gap(model, X, y, l1_ratio=l1_ratio) <= 1


def test_warm_start_from_other_data_reaches_the_optimum():
    X, y = make(signal=5)
    model = LogisticRegression(warm_start=True).fit(X, y).fit(1e4 * X, 1 - y)
    assert gap(model, 1e4 * X, 1 - y) <= 1


@pytest.mark.parametrize("n", [200, 40_000])
def test_fit_converges_with_large_offsets(n):
    X, y = make(n)
    fit_checked(X, y, offset=np.full(n, 300.0))
    fit_checked(X, y, offset=np.random.default_rng(0).standard_normal(n) * 100)


def test_tol_tightens_and_never_loosens():
    X, y = make(50_000, 20)
    assert gap(LogisticRegression(tol=0.1).fit(X, y), X, y) <= 1
    model, oracle = LogisticRegression(tol=1e-14).fit(X, y), Objective(X, y)
    assert abs(oracle.gradient(oracle.theta(model.coef_, model.intercept_))).max() < 1e-6


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("factor", [1.0, np.arange(500) % 250])
def test_fit_converges_with_more_columns_than_rows(classes, factor):
    X, y = make(80, 500, classes)
    X[:, 7] *= 1e6
    fit_checked(X + 3, y, penalty_factor=factor)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(1, 0), (1e-3, 0), (0.3, 1)])
def test_sparse_fit_converges_without_a_full_hessian(classes, alpha, l1_ratio):
    fit_checked(*make_sparse(2000, 1500 // classes, 12, classes), alpha=alpha, l1_ratio=l1_ratio)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5}, {"bounds": (0.01, 5)}], ids=str)
def test_fit_is_invariant_to_empty_columns(classes, options):
    X, y = make_sparse(400, 60, 6, classes)
    indices = np.sort(np.random.default_rng(0).choice(5000, 60, replace=False))
    padded = sp.csr_array((X.data, indices[X.indices], X.indptr), (400, 5000))
    narrow, wide = fit_checked(X, y, **options), LogisticRegression(**options).fit(padded, y)
    assert wide.converged_
    np.testing.assert_allclose(wide.coef_[:, indices], narrow.coef_, atol=0.01)
    assert (np.delete(wide.coef_, indices, axis=1) == options.get("bounds", [0])[0]).all()


@pytest.mark.parametrize("seed", [0, 4])
def test_weak_l1_penalty_converges_on_correlated_words(shared_data, seed):
    reviews = pd.read_csv(shared_data / "movie_reviews.csv.gz").sample(3000, random_state=seed)
    X = TfidfVectorizer().fit_transform(reviews.text)
    models = (LogisticRegression(C=50, l1_ratio=1, tol=tol) for tol in (1e-6, 1e-9))
    baseline, optimum = (model.fit(X, reviews.label).costs_[-1] for model in models)
    assert baseline <= optimum * (1 + 1e-6)


def test_fit_is_invariant_to_sparse_column_order():
    X, y = make_sparse(40_000, 30_000, 30)
    order, factors = np.random.default_rng(0).permutation(30_000), 1.0 + np.arange(30_000) % 3
    baseline = LogisticRegression(penalty_factor=factors, tol=1e-10).fit(X, y)
    permuted = LogisticRegression(penalty_factor=factors[order], tol=1e-10).fit(X[:, order], y)
    np.testing.assert_allclose(permuted.coef_, baseline.coef_[:, order], atol=2e-3)


def test_fit_converges_with_many_classes_and_columns():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # from reading the file
        X, y = load_digits(return_X_y=True)
    fit_checked(X, y)


def make_low_rank_problem(n, d, rank, noise, seed):
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, rank))
    X = factors @ rng.standard_normal((rank, d)) + noise * rng.standard_normal((n, d))
    return X, factors.sum(axis=1) / rank**0.5 > rng.logistic(size=n)


@pytest.mark.parametrize("rank", [5, 20, 60])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_fit_converges_on_nearly_low_rank_columns(rank, noise):
    fit_checked(*make_low_rank_problem(1100, 1000, rank, noise, rank), alpha=0.1)


def test_low_rank_structure_needs_few_iterations():
    X, y = make_low_rank_problem(2500, 1200, 3, 0.5, 0)
    assert fit_checked(X, y).n_iter_[0] < 80


@pytest.mark.parametrize("classes", [3, 4])
@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 0.5}, {"bounds": (-0.3, 1)}, {"fit_intercept": False}],
    ids=str,
)
def test_multinomial_coordinate_descent_converges(classes, options, monkeypatch):
    monkeypatch.setattr(
        "fastlogreg._solver.cost_model.count_first_order_iterations", lambda *_: np.inf
    )
    X, y = make_sparse(1500, 250, 20, classes)
    weight = np.arange(len(y)) % 3
    assert fit_checked(X, y, weight, **{"l1_ratio": 1, **options}).n_iter_[0] < 20


@pytest.mark.parametrize("seed", range(8))
def test_fit_converges_if_an_outlier_constrains_only_some_classes(seed):
    X, y = make(800, 40, 5, seed, signal=3)
    X[seed + 10, 3] = 3e6
    model, precise = (LogisticRegression(tol=tol).fit(X, y) for tol in (1e-6, 1e-14))
    assert model.costs_[-1] <= precise.costs_[-1] * (1 + 1e-6)
    assert gap(model, X, y) <= 1


def test_integer_weights_are_held_to_the_absolute_gap_of_repeated_rows():
    X, y = make(40_000, 12, 2)
    counts = np.random.default_rng(1).integers(1, 5000, len(y))
    model = LogisticRegression().fit(X, y, counts)
    assert model.converged_
    assert model.relative_gap_ * model.costs_[-1] * counts.sum() <= 0.01


def test_memory_limit_does_not_count_empty_hashed_columns(monkeypatch):
    requested = []
    monkeypatch.setattr(minimize, "check_memory_limit", lambda size, _: requested.append(size))
    X, y = make_sparse(600, 3000, 10, 40)
    hashed = sp.csr_array((X.data, 50 * X.indices, X.indptr), (600, 150_000))
    assert LogisticRegression().fit(hashed, y).converged_
    assert max(requested, default=0) <= minimize.WORKSPACE_BYTES * 3001 * 40


def test_inactive_bounds_give_the_unbounded_fit_in_as_many_iterations():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(150, 1)) + rng.normal(0, 0.2, (150, 700)), np.arange(150) % 4
    unbounded = fit_checked(X, y, alpha=0.05)
    bounded = LogisticRegression(alpha=0.05, bounds=(-1e4, 1e4)).fit(X, y)
    assert bounded.converged_
    assert bounded.n_iter_[0] <= unbounded.n_iter_[0] + 1
    np.testing.assert_allclose(bounded.coef_, unbounded.coef_, atol=1e-4)
