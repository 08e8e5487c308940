"""Where the lasso has many optima, the fit is the one with the smallest norm."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from fastlogreg import LogisticRegression, logistic_path


def make_table(class_count, level_count, seed=0, row_count=400):
    rng = np.random.default_rng(seed)
    codes, x = rng.integers(level_count, size=row_count), rng.normal(size=row_count)
    scores = 1.5 * rng.normal(size=(level_count, class_count))[codes]
    scores += np.outer(x, rng.normal(size=class_count))
    return x, codes, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def fit_lasso(X, y, weight=None, **options):
    return LogisticRegression(alpha=0.5, l1_ratio=1, tol=1e-12, **options).fit(X, y, weight)


def solve_minimum_norm(X, model):
    """The oracle: CVXPY, over coefficients with the model's probabilities and its L1 norm."""
    cp = pytest.importorskip("cvxpy")
    output_count = len(model.coef_)
    coef, intercept = cp.Variable(model.coef_.T.shape), cp.Variable((1, output_count))
    ones = np.ones((len(X), 1)) * model.fit_intercept
    change = X @ (coef - model.coef_.T) + ones @ intercept
    same_scores = change == 0 if output_count == 1 else change[:, 1:] == change[:, :-1]
    objective = cp.Minimize(1e3 * cp.sum(cp.abs(coef)) + cp.sum_squares(coef))
    tolerances = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-11)
    cp.Problem(objective, [same_scores]).solve("CLARABEL", canon_backend="SCIPY", **tolerances)
    return coef.value.T


@pytest.mark.parametrize("class_count", [2, 3, 4])
@pytest.mark.parametrize("level_count", [2, 3, 4, 6])
@pytest.mark.parametrize("seed", [0, 1])
def test_dummies_get_the_minimum_norm_optimum(class_count, level_count, seed):
    x, codes, y = make_table(class_count, level_count, seed)
    X = np.column_stack([x, np.eye(level_count)[codes]])
    model = fit_lasso(X, y)
    assert_allclose(model.coef_, solve_minimum_norm(X[:60], model), atol=1e-4)
    loss = -model.predict_log_proba(X)[np.arange(len(y)), y].sum()
    assert loss + 0.5 * abs(model.coef_).sum() == pytest.approx(model.costs_[-1] * len(y), 1e-9)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"bounds": (-0.4, 5)}], ids=str)
def test_a_category_fit_ignores_row_and_level_order(class_count, options):
    x, codes, y = make_table(class_count, 2)
    X = pd.DataFrame({"x": x, "arm": pd.Categorical(codes)})
    expected = fit_lasso(X, y, **options).coef_
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(len(y))
        assert_allclose(fit_lasso(X.iloc[order], y[order], **options).coef_, expected, atol=1e-6)
    reordered = X.assign(arm=pd.Categorical(codes, [1, 0]))
    assert_allclose(fit_lasso(reordered, y, **options).coef_[:, [0, 2, 1]], expected, atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_duplicate_columns_share_one_coefficient_equally(container, fit_intercept):
    x, codes, y = make_table(2, 3)
    X, weight = np.column_stack([x, codes, -x, x]), np.ones(len(y))
    X[0, 3], weight[0] = 7, 0  # a row of zero weight does not tell columns apart
    single = fit_lasso(X[1:, :2], y[1:], fit_intercept=fit_intercept)
    model = fit_lasso(container(X), y, weight, fit_intercept=fit_intercept)
    slope, other = single.coef_[0]
    assert_allclose(model.coef_[0], [slope / 3, other, -slope / 3, slope / 3], atol=1e-6)
    assert_allclose(model.intercept_, single.intercept_, atol=1e-6)


def test_two_dummy_sets_without_an_intercept_get_the_minimum_norm_optimum():
    x, codes, y = make_table(2, 2)
    X = np.column_stack([np.eye(2)[codes], np.eye(2)[(x > 0) * 1]])
    model = fit_lasso(X, y, fit_intercept=False)
    assert_allclose(model.coef_, solve_minimum_norm(X[:60], model), atol=1e-4)


def test_a_path_and_dask_chunks_give_the_same_optimum():
    da = pytest.importorskip("dask.array")
    x, codes, y = make_table(2, 4)
    X = np.column_stack([x, x, np.eye(4)[codes]])
    expected = fit_lasso(X, y).coef_
    assert_allclose(logistic_path(X, y, alphas=[9, 3, 0.5]).coefs[-1], expected, atol=1e-5)
    assert_allclose(fit_lasso(da.from_array(X, (100, -1)), y).coef_, expected, atol=1e-5)


def test_many_sparse_duplicates_share_their_coefficients():
    rng = np.random.default_rng(0)
    words = sp.random_array((600, 3000), density=0.01, format="csc", rng=rng)
    y = rng.integers(2, size=600)
    single, doubled = (fit_lasso(X.tocsr(), y) for X in (3 * words, 3 * sp.hstack([words, words])))
    assert np.count_nonzero(single.coef_) > 100
    assert_allclose(doubled.coef_, np.tile(single.coef_ / 2, 2), atol=1e-4)


def test_columns_with_equal_values_in_different_dask_chunks_are_not_duplicates():
    da = pytest.importorskip("dask.array")
    x, _, y = make_table(2, 2, row_count=200)
    X, y = np.kron(np.eye(2), x[:, None]), np.append(y, 1 - y)
    actual = fit_lasso(da.from_array(X, (200, -1)), y).coef_
    assert_allclose(actual, fit_lasso(X, y).coef_, atol=1e-5)
