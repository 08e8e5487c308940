"""Wide sparse ridge fits, against the gradient of an independent objective."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import log_softmax

from fastlogreg import LogisticRegression


def make_documents(seed, class_count):
    rng = np.random.default_rng(seed)
    y, lengths = np.arange(400) % class_count, rng.integers(0, 60, 400)
    rows = np.arange(400).repeat(lengths)
    words = (rng.zipf(1.2, len(rows)) + 7 * y[rows] * rng.integers(2, size=len(rows))) % 1500
    return sp.csr_array((np.ones(len(rows)), (rows, words)), (400, 1500)), y, rng


def compute_objective(theta, X, y, weight, alpha):
    table = theta.reshape(X.shape[1] + 1, -1)
    scores = X @ table[:-1] + table[-1]
    log_p = log_softmax(np.hstack([0 * scores, scores]) if table.shape[1] == 1 else scores, axis=1)
    residuals = weight[:, None] * (np.exp(log_p) - np.eye(log_p.shape[1])[y])[:, -table.shape[1] :]
    gradient = np.vstack([X.T @ residuals + alpha * table[:-1], residuals.sum(axis=0)])
    value = alpha * np.sum(table[:-1] ** 2) / 2 - weight @ log_p[np.arange(len(y)), y]
    return value, gradient.ravel()


@pytest.mark.parametrize("class_count", [2, 3, 26])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gap_bounds_what_an_independent_solver_gains(class_count, dtype):
    X, y, rng = make_documents(class_count, class_count)
    weight, alpha = rng.integers(3, size=len(y)).astype(float), 5.0
    X = sp.hstack([X, X[:, ::-1] * 0.5], format="csr").tocsr()
    X, y, weight = sp.block_diag([X] * 4, format="csr"), np.tile(y, 4), np.tile(weight, 4)
    model = LogisticRegression(alpha=alpha).fit(X.astype(dtype), y, weight)
    assert model.converged_
    assert model.n_iter_[0] == 1, "expected dual ascent, which counts as one iteration"
    theta = np.append(model.coef_.T, model.intercept_)
    value = compute_objective(theta, X, y, weight, alpha)[0]
    options = {"maxiter": 25, "ftol": 0, "gtol": 0}
    best = minimize(
        compute_objective, theta, (X, y, weight, alpha), "L-BFGS-B", True, options=options
    )
    assert 0 <= value - best.fun <= model.relative_gap_ * value <= 1e-6 * value
    assert model.costs_[-1] * weight.sum() == pytest.approx(value, rel=1e-12)
