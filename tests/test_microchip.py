"""The published results for the microchip data: monomials of degree 1 to 6, and lambda = 1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

from fastlogreg import LogisticRegression, cost, gradient_descent

COST, ACCURACY = pytest.approx(0.529003, abs=5e-7), pytest.approx(0.831, abs=5e-4)


@pytest.fixture
def microchip(shared_data):
    table = np.loadtxt(shared_data / "microchip.csv", delimiter=",")
    return PolynomialFeatures(6, include_bias=False).fit_transform(table[:, :2]), table[:, 2]


def test_gradient_descent_matches_published_results(microchip):
    X, y = microchip
    descent = gradient_descent(X, y, lambda_=1.0)
    assert descent.converged
    assert descent.costs[0] == pytest.approx(np.log(2))
    assert descent.costs[-1] == COST
    assert np.mean(descent.predict(X) == y) == ACCURACY


def test_estimator_matches_published_results(microchip):
    X, y = microchip
    model = LogisticRegression(alpha=1.0).fit(X, y)
    assert model.coef_.shape == (1, 27)
    assert model.costs_[-1] == COST
    assert cost(X, y, model.coef_[0], model.intercept_[0], lambda_=1.0) == COST
    assert model.score(X, y) == ACCURACY


def test_gradient_descent_and_estimator_find_the_same_weights(microchip):
    descent = gradient_descent(*microchip, lambda_=1.0, tol=1e-10, n_iter=10_000)
    model = LogisticRegression(alpha=1.0).fit(*microchip)
    assert_allclose([*descent.w, descent.b], [*model.coef_[0], *model.intercept_], atol=1e-6)
