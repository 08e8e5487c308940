import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import make
from scipy.optimize import minimize
from scipy.special import chdtrc, expit

from fastlogreg import CollinearityWarning, Logit


def compute_objective(coef, X, y):
    z = X @ coef
    information = (X.T * expit(z) * expit(-z)) @ X
    return np.logaddexp(0, np.where(y, -z, z)).sum() - np.linalg.slogdet(information)[1] / 2


def compute_profile_statistic(coef, j, value, X, y):
    """From several starts, since the objective need not be convex."""

    def compute_constrained_objective(rest):
        return min(compute_objective(np.insert(rest, j, value), X, y), 1e9)

    minimum = min(
        minimize(compute_constrained_objective, size * np.delete(coef, j)).fun
        for size in (0.1, 0.3, 1, 2, 3, 5, 8)
    )
    return 2 * (minimum - compute_objective(coef, X, y))


@pytest.mark.parametrize("seed", range(2, 4))
@pytest.mark.parametrize("signal", [1, 100])
def test_estimates_intervals_and_p_values_meet_their_definitions(seed, signal):
    X, y = make(30, 2, seed=seed, signal=signal)
    summary = Logit(firth=True).fit(X + 1, y).summary()
    Z, coef = np.c_[np.ones(30), X + 1], summary.coef
    slopes = [
        compute_objective(coef + h, Z, y) - compute_objective(coef - h, Z, y)
        for h in 1e-5 * np.eye(3)
    ]
    assert_allclose(np.array(slopes) / 2e-5, 0, atol=1e-7)
    for j in range(3):
        for limit in (summary.ci_low[j], summary.ci_high[j]):
            assert compute_profile_statistic(coef, j, limit, Z, y) == pytest.approx(
                3.841459, abs=1e-5
            )
        assert chdtrc(1, compute_profile_statistic(coef, j, 0, Z, y)) == pytest.approx(
            summary.p_value[j], rel=1e-4
        )


@pytest.mark.parametrize("seed", [102, 107])
def test_a_limit_is_found_on_the_better_branch_of_the_profile(seed):
    X, y = make_small_sample(seed)
    summary, swapped = (Logit(firth=True).fit(X, labels).summary() for labels in (y, ~y))
    statistic = compute_profile_statistic(
        summary.coef, 1, summary.ci_high[1], np.c_[np.ones(len(X)), X], y
    )
    assert statistic == pytest.approx(3.841459, abs=1e-4)
    assert_allclose(summary.ci_high, -swapped.ci_low, rtol=1e-5)


def make_small_sample(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(12, 25)
    X = np.c_[rng.normal(size=(n, 2)), rng.random(n) < 0.3]
    return X, rng.random(n) < expit(X @ [3, 1, 2])


@pytest.mark.parametrize(("seed", "term", "side"), [(101, 1, 1), (113, 3, -1), (135, 0, -1)])
def test_limits_enclose_every_point_of_the_confidence_set(seed, term, side):
    """The oracle is SciPy's SLSQP from random starts, which maximises the term within the set."""
    X, y = make_small_sample(seed)
    Z, summary = np.c_[np.ones(len(X)), X], Logit(firth=True).fit(X, y).summary()
    bound, rng = compute_objective(summary.coef, Z, y) + 3.841459 / 2, np.random.default_rng(0)

    def compute_slack(coef):
        return max(bound - compute_objective(coef, Z, y), -1e3)

    constraint, extremes = {"type": "ineq", "fun": compute_slack}, []
    for _ in range(30):
        start = rng.uniform(1, 4) * (summary.coef + summary.std_err * rng.standard_normal(4))
        coef = minimize(lambda b: -side * b[term], start, constraints=constraint).x
        extremes += [side * coef[term]] * int(compute_slack(coef) > -1e-5)
    limit = (summary.ci_high if side > 0 else summary.ci_low)[term]
    assert side * limit == pytest.approx(max(extremes), abs=1e-3)


def test_inconclusive_search_gives_nan(monkeypatch):
    monkeypatch.setattr("fastlogreg._inference.profile.MAX_STARTS", 5)
    summary = Logit(firth=True).fit(*make_small_sample(101)).summary()
    assert np.isnan([summary.ci_low, summary.ci_high]).all() and "inconclusive" in str(summary)


def test_categories_match_their_dummies_and_a_redundant_column_is_left_out():
    X, y = make(80, 2)
    frame = pd.DataFrame({"x": X[:, 0], "g": pd.cut(X[:, 1], 3)})
    dummies = pd.get_dummies(frame, drop_first=True).assign(twice=2 * frame.x)
    with pytest.warns(CollinearityWarning, match="twice"):
        table = Logit(firth=True).fit(dummies, y).summary().to_pandas()
    assert table.loc["twice"].isna().all()
    assert_allclose(table[:-1], Logit(firth=True).fit(frame, y).summary().to_pandas(), rtol=1e-6)


def test_three_classes_are_refused():
    with pytest.raises(ValueError, match="3 classes"):
        Logit(firth=True).fit(*make(classes=3))
