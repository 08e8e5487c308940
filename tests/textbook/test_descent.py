import numpy as np
import pytest
import scipy.sparse as sp
from oracles import make
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge

from fastlogreg import (
    Descent,
    LogisticRegression,
    cost,
    cost_and_gradient,
    gradient_descent,
    reference,
)

X, y = make(150, 3)


@pytest.mark.parametrize("rate", ["auto", 0.3])
@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_steps_match_the_reference(rate, loss, container):
    options = dict(learning_rate=rate, n_iter=20, tol=0, lambda_=2.0, loss=loss, w=[1, 0, 0], b=1)
    options["sample_weight"] = np.arange(150) % 3
    actual, expected = (
        gradient_descent(container(X), y, **options),
        reference.gradient_descent(container(X), y, **options),
    )
    assert len(actual.costs) == 21
    np.testing.assert_allclose(actual.costs, expected.costs, rtol=1e-11)
    np.testing.assert_allclose([*actual.w, actual.b], [*expected.w, expected.b], rtol=1e-10)


def test_gradient_descent_converges_to_the_estimator_fit():
    descent, model = gradient_descent(X, y, lambda_=1.0, tol=1e-10), LogisticRegression().fit(X, y)
    assert descent.converged
    np.testing.assert_allclose(descent.predict_proba(X), model.predict_proba(X), atol=1e-8)
    np.testing.assert_array_equal(descent.predict(X), model.predict(X))
    assert descent.costs[-1] == pytest.approx(model.costs_[-1])


def test_the_squared_loss_is_ridge_regression():
    target = X @ [1, 2, 3] + y
    descent = gradient_descent(X, target, lambda_=5.0, loss="squared", tol=1e-10)
    np.testing.assert_allclose(descent.predict(X), Ridge(5.0).fit(X, target).predict(X), atol=1e-8)


@pytest.mark.parametrize("d", [3, 250])
def test_auto_learning_rate_decreases_the_cost_on_unscaled_columns(d):
    X, y = make(100, d)
    assert (np.diff(gradient_descent(1000 * X + 500, y, tol=0, n_iter=50).costs) < 0).all()


def test_non_convergence_and_divergence_name_the_parameter():
    with pytest.warns(ConvergenceWarning, match=r"n_iter=2 steps.*tol=1e-06"):
        assert not gradient_descent(X, y, n_iter=2).converged
    with pytest.warns(ConvergenceWarning, match="reduce learning_rate=100"):
        gradient_descent(X, y, learning_rate=100, n_iter=10, tol=0)
    with pytest.raises(ValueError, match="learning_rate=100 is too high"):
        gradient_descent(X, y, learning_rate=100, loss="squared")


def test_descent_constructed_from_coefficients_predicts():
    assert Descent([1, 1], -3).predict([[1, 1], [1, 2], [3, 3]]).tolist() == [0, 1, 1]


def test_initial_weights_are_not_mutated():
    w = np.ones(3)
    gradient_descent(X, y, w=w, tol=0, n_iter=3)
    assert (w == 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.where(np.arange(450).reshape(150, 3) == 16, np.nan, X)}, "NaN.*row 5, column 1"),
        ({"y": 2 * y - 1}, "y is not between 0 and 1"),
        ({"y": y[1:]}, "150 rows, but y has 149"),
        ({"w": np.ones(4)}, "3 columns"),
        ({"w": [0, np.inf, 0]}, "w has infinity"),
        ({"lambda_": -1}, "lambda_"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"sample_weight": -np.ones(150)}, "sample_weight is negative"),
        ({"sample_weight": np.zeros(150)}, "all zero"),
    ],
)
def test_cost_rejects_invalid_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        cost_and_gradient(**({"X": X, "y": y * 1.0, "w": np.zeros(3)} | changes))


def test_exam_fit_matches_published_results(shared_data):
    table = np.loadtxt(shared_data / "exam.csv", delimiter=",")
    X, y = table[:, :2], table[:, 2]
    model = LogisticRegression(alpha=0).fit(X, y)
    assert cost(X, y, [0, 0]) == pytest.approx(np.log(2))
    assert np.append(model.intercept_, model.coef_).round(3).tolist() == [-25.161, 0.206, 0.201]
    assert round(model.costs_[-1], 4) == 0.2035
    assert model.score(X, y) == 0.89
    assert model.predict_proba([[45, 85]])[0, 1].round(3) == 0.776
