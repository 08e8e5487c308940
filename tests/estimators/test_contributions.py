"""`predict_contributions`, against Shapley values from their definition."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from fastlogreg import (
    ConditionalLogit,
    LogisticRegression,
    LogisticRegressionCV,
    Logit,
    OrdinalLogit,
    fit_groups,
)


def make_frame(class_count=2):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical(rng.integers(3, size=120), ordered=True),
            "age": rng.normal(50, 9, 120),
            "debt": np.where(rng.random(120) < 0.2, np.nan, rng.exponential(size=120)),
        }
    )
    return frame, rng.integers(class_count, size=120), rng.integers(1, 4, 120)


def compute_shapley_values(model, background, weight, row):
    orders = list(permutations(background))
    values = dict.fromkeys(background, 0.0)
    for order in orders:
        frame = background.copy()
        for name in order:
            before = np.average(model.decision_function(frame), 0, weight)
            frame[name] = background[name].iloc[[row] * len(frame)].array
            values[name] += np.average(model.decision_function(frame), 0, weight) - before
    return np.array(list(values.values())) / len(orders)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        Logit(missing="indicator"),
        LogisticRegression(missing="indicator", class_weight="balanced"),
        LogisticRegression(formula="~ grade + bs(age, df=4) + debt", missing="indicator"),
        LogisticRegressionCV(alphas=[1, 2], bins=4, monotonic_cst={"grade": -1}),
    ],
    ids=["Logit", "class_weight", "formula", "bins"],
)
def test_values_are_the_shapley_values(model, class_count):
    frame, y, weight = make_frame(class_count)
    frame, y = frame.iloc[np.arange(120).repeat(weight)].reset_index(drop=True), y.repeat(weight)
    result = model.fit(frame, y).predict_contributions(frame)
    assert result.columns.tolist() == list(frame)
    assert_allclose(result.values.sum(axis=1) + result.base, model.decision_function(frame))
    row = int(frame.debt.isna().argmax())
    assert_allclose(result.values[row], compute_shapley_values(model, frame, None, row), atol=1e-10)
    assert_allclose(model.predict_contributions(frame[7:8]).values, result.values[7:8], atol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("shape", [(50, 3), (30_000, 8)])
def test_array_values_are_against_the_weighted_means(container, shape):
    rng = np.random.default_rng(0)
    X, weight = rng.poisson(2, shape) * 1.0, rng.random(shape[0])
    for weights in None, weight:
        model = LogisticRegression().fit(container(X), weight > 0.5, weights)
        expected = (X[:9] - np.average(X, 0, weights)) * model.coef_
        assert_allclose(model.predict_contributions(container(X[:9])).values, expected, atol=1e-12)


def test_interaction_is_divided_equally_and_offset_joins_the_base():
    frame, y, offset = make_frame()
    model = Logit("~ age:debt", missing="drop").fit(frame, y, offset=offset)
    result = model.predict_contributions(frame, offset)
    assert_allclose(result.values[:, 0], result.values[:, 1])
    assert_allclose(result.values.sum(axis=1) + result.base, model.decision_function(frame, offset))
    assert (np.isnan(result.values[:, 0]) == frame.debt.isna()).all()


def test_model_without_training_means_uses_those_of_the_rows():
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.array([[2.0]]), np.ones(1), np.arange(2)
    with pytest.warns(UserWarning, match="no training means"):
        result = model.predict_contributions([[1.0], [3.0]])
    assert (result.values.tolist(), result.base) == ([[-2], [2]], 5)


def test_absorbed_effects_join_the_base():
    frame, y, _ = make_frame()
    model = Logit("~ age", absorb="grade").fit(frame, y)
    result = model.predict_contributions(frame)
    assert_allclose(result.values[:, 0], (frame.age - frame.age.mean()) * model.coef_[0, 0])
    assert_allclose(result.values[:, 0] + result.base, model.decision_function(frame))


@pytest.mark.parametrize("estimator", [OrdinalLogit, ConditionalLogit])
def test_other_likelihoods_have_centered_values_that_sum_to_the_score(estimator):
    frame, y, _ = make_frame(3 if estimator is OrdinalLogit else 2)
    arguments = {} if estimator is OrdinalLogit else {"groups": np.arange(len(y)) // 10}
    model = estimator(missing="indicator").fit(frame, y, **arguments)
    result = model.predict_contributions(frame)
    assert_allclose(result.values.mean(axis=0), 0, atol=1e-12)
    predict = model.predict_score if estimator is OrdinalLogit else model.decision_function
    assert_allclose(result.values.sum(axis=1) + result.base, predict(frame))


def test_a_group_has_its_own_training_means():
    frame, y, weight = make_frame()
    X, groups = frame[["age", "grade"]], np.arange(len(y)) % 2
    fits = fit_groups(LogisticRegression(), X, y, groups=groups, sample_weight=weight)
    expected = LogisticRegression().fit(X[1::2], y[1::2], weight[1::2]).predict_contributions(X)
    assert_allclose(fits[1].predict_contributions(X).values, expected.values, atol=1e-6)


def test_each_label_has_the_values_of_its_own_fit():
    frame, y, _ = make_frame(3)
    model = LogisticRegression(bins=3, monotonic_cst={"age": 1})
    values = model.fit(frame, y[:, None] == range(3)).predict_contributions(frame).values
    expected = model.fit(frame, y == 2).predict_contributions(frame).values
    assert_allclose(values[..., 2], expected, atol=1e-6)


def test_missing_value_is_rejected_as_in_prediction():
    model = LogisticRegression().fit([[0.0], [1.0]], [0, 1])
    with pytest.raises(ValueError, match="missing value"):
        model.predict_contributions([[np.nan]])
