"""ConditionalLogit against R's survival::clogit, and against its definition."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats.contingency import odds_ratio
from sklearn.base import clone

from fastlogreg import (
    CollinearityWarning,
    ConditionalLogit,
    Logit,
    SeparationWarning,
    compare_models,
    tabulate_models,
)

FORMULA, MATCHED = "low ~ lwt + smoke + race + ui", "case ~ spontaneous + induced"
COEF = [-0.0090079124, 1.1642635, -0.28445713, -1.1377829, 0.81046483]
ERRORS = [0.0064991534, 0.39637035, 0.55377798, 0.52577586, 0.45131021]


def create_rows(row_count=300, group_count=40, seed=0):
    rng = np.random.default_rng(seed)
    X, groups = rng.normal(size=(row_count, 3)), rng.integers(group_count, size=row_count)
    scores = X @ [1, -0.5, 0] + rng.normal(size=group_count)[groups]
    return X, 1 * (scores > rng.logistic(size=row_count)), groups


def assert_same_summary(first, second, rtol=1e-7):
    for name in ("coef", "std_err", "log_likelihood", "n_obs"):
        assert_allclose(getattr(first.summary(), name), getattr(second.summary(), name), rtol)


def test_groups_with_many_events_match_clogit(births):
    model = ConditionalLogit(FORMULA).fit(births, groups="band")
    summary = model.summary()
    assert_allclose([*model.coef_, summary.std_err], [COEF, ERRORS], 1e-7)
    statistics = -summary.null_deviance / 2, summary.log_likelihood, summary.aic
    assert_allclose(statistics, [-100.38707, -90.348968, 190.69794], 1e-7)
    assert model.converged_ and model.relative_gap_ < 1e-9
    anova = model.compute_anova(births)
    assert_allclose(anova.statistic, [2.0688309, 9.2230767, 6.8906223, 3.1978241], 1e-6)
    smaller = ConditionalLogit("low ~ lwt + smoke + ui").fit(births, groups="band")
    assert compare_models(smaller, model).statistic == pytest.approx(6.8906223)
    assert "3.20 (1.47, 6.97)" in str(tabulate_models(smaller, model))
    with pytest.raises(ValueError, match="same rows"):
        compare_models(smaller, ConditionalLogit(FORMULA).fit(births, groups="site"))


def test_small_groups_with_an_offset_match_clogit(births):
    summary = ConditionalLogit(FORMULA + " - 1").fit(births, offset="o", groups="g").summary()
    coef = [-0.01628628, 1.0740872, -0.60129832, -1.3408295, 0.97771435]
    errors = [0.0068377115, 0.40107631, 0.5544024, 0.52783334, 0.4542389]
    assert_allclose([summary.coef, summary.std_err], [coef, errors], 1e-6)
    assert_allclose([summary.null_deviance, summary.deviance], [150.185468, 126.801814], 1e-7)


def test_matched_sets_give_the_published_fit_and_robust_errors(infert):
    """The robust errors are clogit's with method="breslow", which is exact for one event."""
    summary = ConditionalLogit(MATCHED).fit(infert, groups="stratum").summary()
    assert_allclose([summary.coef, summary.std_err], [[1.98588, 1.40901], [0.35244, 0.36071]], 2e-5)
    robust = ConditionalLogit(MATCHED, cov_type="HC0").fit(infert, groups="stratum")
    assert_allclose(robust.summary().std_err, [0.40197146, 0.38461505], 1e-6)
    robust.set_params(cov_type="cluster").fit(
        infert, clusters=infert.stratum % 10, groups="stratum"
    )
    expected = np.array([0.35526802, 0.37731881]) * np.sqrt(10 / 9 * 82 / 81)
    assert_allclose(robust.summary().std_err, expected, 1e-6)
    weighted = ConditionalLogit(MATCHED, weight_type="sampling")
    summary = weighted.fit(infert, None, 1 + infert.stratum % 3, groups="stratum").summary()
    expected = [[2.0946911, 1.4999225], [0.42966598, 0.43690097]]
    assert_allclose([summary.coef, summary.std_err], expected, 1e-6)


def test_pairs_give_the_fit_of_their_differences():
    X = create_rows()[0] + np.tile([0.5, 0.0], 150)[:, None]
    y, signs = np.tile([1, 0], 150), np.tile([1, -1], 75)
    model = ConditionalLogit(intervals="profile").fit(X, y, groups=np.arange(300) // 2)
    binary = Logit(fit_intercept=False, intervals="profile")
    binary.fit((X[::2] - X[1::2]) * signs[:, None], signs)
    for name in ("coef", "std_err", "ci_low", "ci_high"):
        assert_allclose(getattr(model.summary(), name), getattr(binary.summary(), name), 1e-6)


def test_a_group_of_thousands_gives_fishers_conditional_odds_ratio():
    table = np.array([[4100, 2900], [1300, 5700]])
    x, y = (np.repeat(values, table.ravel()) for values in ([1.0, 1, 0, 0], [1, 0, 1, 0]))
    model = ConditionalLogit().fit(x[:, None], y, groups=np.zeros(len(y)))
    assert model.converged_
    assert np.exp(model.coef_.item()) == pytest.approx(odds_ratio(table).statistic, 1e-9)


def test_groups_with_one_outcome_are_dropped_and_counted():
    X, y, groups = create_rows(group_count=90)
    is_kept = pd.Series(y).groupby(groups).transform("nunique").to_numpy() == 2
    model = ConditionalLogit(cov_type="cluster")
    expected = clone(model).fit(
        X[is_kept], y[is_kept], clusters=groups[is_kept], groups=groups[is_kept]
    )
    assert_same_summary(model.fit(X, y, clusters=groups, groups=groups), expected)
    summary = model.summary()
    assert model.n_dropped_ == (~is_kept).sum() > 0
    assert summary.n_dropped_groups == len(set(groups[~is_kept]))
    assert summary.n_groups == summary.n_clusters == len(set(groups[is_kept]))
    assert f"never varies: {summary.n_dropped_groups} ({model.n_dropped_} rows)" in str(summary)


@pytest.mark.parametrize("convert", [np.asfortranarray, sp.csr_array, pd.DataFrame, np.float32])
def test_containers_and_row_orders_give_the_same_fit(convert):
    X, y, groups = create_rows()
    X = (X * (abs(X) > 0.5)).astype(np.float32).astype(float)
    model, labels = ConditionalLogit(cov_type="HC1"), [f"set {g}" for g in groups[::-1]]
    other = clone(model).fit(convert(X[::-1]), y[::-1], groups=labels)
    assert_same_summary(other, model.fit(X, y, groups=groups))


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_frequency_weights_repeat_groups_and_drop_rows(cov_type):
    X, y, groups = create_rows()
    counts = groups % 3 * (np.arange(300) % 7 > 0)
    rows, copies = (np.arange(2) < counts[:, None]).nonzero()
    model = ConditionalLogit(cov_type=cov_type, weight_type="frequency")
    repeated = clone(model).fit(X[rows], y[rows], groups=2 * groups[rows] + copies)
    assert_same_summary(model.fit(X, y, counts, groups=groups), repeated)


def test_large_differences_between_groups_cost_no_digits():
    X, y, groups = create_rows()
    shifts = 1e9 * groups[:, None]
    X = (X + shifts) - shifts
    shifted = ConditionalLogit().fit(X + shifts, y, groups=groups)
    assert_same_summary(shifted, ConditionalLogit().fit(X, y, groups=groups), 1e-9)


def test_a_declared_baseline_governs_the_summary_and_the_event(infert):
    labels = pd.Categorical(np.where(infert.case, "case", "control"), ["control", "case"])
    frame, model = infert.assign(case=labels), ConditionalLogit(MATCHED)
    plain = clone(model).fit(infert, offset="age", groups="stratum")
    assert_same_summary(model.fit(frame, offset="age", groups="stratum"), plain)
    assert_allclose(model.coef_, -plain.coef_)
    assert_allclose(model.predict_proba(frame), plain.predict_proba(infert)[:, ::-1])
    assert_array_equal(model.predict(frame) == "case", plain.predict(infert))
    assert_allclose(model.compute_anova(frame).statistic, plain.compute_anova(infert).statistic)


def test_predictions_are_conditional_on_the_number_of_events():
    X, y, groups = create_rows()
    model = ConditionalLogit().fit(X, y, groups=groups)
    odds, counts = np.exp(model.decision_function(X)), np.bincount(groups, y)[groups]
    shares = model.predict_proba(X, groups=groups)[:, 1]
    assert_allclose(shares, odds / np.bincount(groups, odds)[groups])
    fitted = model.predict_proba(X, groups=groups, n_events=counts)[:, 1]
    assert_allclose((y - fitted) @ X, 0, atol=1e-7)  # the optimality condition
    predicted = model.predict(X, groups=groups, n_events=counts)
    assert model.score(X, y, groups=groups) == pytest.approx(np.mean(predicted == y))
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_proba(X, groups=groups)[:, 1], shares)
    assert str(restored.summary()) == str(model.summary())


def test_columns_that_are_constant_in_groups_are_named_and_left_out(births):
    frame = births.assign(
        wide=pd.Categorical(births.band // 3), noisy=births.band + births.o / 1e15
    )
    with pytest.warns(CollinearityWarning, match=r"'wide\[2\]' is .* 'groups'.*'noisy' is"):
        model = ConditionalLogit(FORMULA + " + wide + noisy").fit(frame, groups="band")
    assert_allclose(model.summary().std_err, ERRORS + [np.nan] * 3, 1e-7)


@pytest.mark.parametrize("groups", ["band", "g"])
def test_a_separating_column_is_named_and_the_others_reach_their_limits(births, groups):
    frame = births.assign(flag=(births.low == 1) & (births.site < 3))
    with pytest.warns(SeparationWarning, match="separated by 'flag[^,]* within"):
        model = ConditionalLogit(FORMULA + " + flag").fit(frame, groups=groups)
    summary = model.summary()
    expected = ConditionalLogit(FORMULA).fit(frame[~frame.flag], groups=groups).summary()
    assert summary.coef[5] == np.inf and not model.converged_ and model.n_iter_ < 100
    assert_allclose(
        [summary.coef[:5], summary.std_err[:5]], [expected.coef, expected.std_err], 1e-5
    )


@pytest.mark.parametrize(("row_count", "group_count"), [(300, 40), (2000, 2)])
def test_separation_that_holds_only_within_groups_is_found(row_count, group_count):
    X, _, groups = create_rows(row_count, group_count)
    y = X[:, 0] > np.linspace(-1, 1, group_count)[groups]
    with pytest.warns(SeparationWarning, match="'x0'"):
        model = ConditionalLogit().fit(X, y, groups=groups)
    assert model.summary().coef[0] == np.inf and model.score(X, y, groups=groups) == 1


def test_missing_values_follow_the_rule(births):
    frame = births.assign(band=births.band.where(births.g > 0))
    with pytest.raises(ValueError, match="groups has a missing value"):
        ConditionalLogit(FORMULA).fit(frame, groups="band")
    model = ConditionalLogit(FORMULA, missing="drop").fit(frame, groups="band")
    assert_same_summary(model, ConditionalLogit(FORMULA).fit(frame.dropna(), groups="band"))
    assert np.isnan(model.predict_proba(frame)).all(axis=1).sum() == 5
    with pytest.raises(ValueError, match=r"missing value.*'lwt'"):  # in a group that is dropped
        ConditionalLogit(FORMULA).fit(
            births.assign(lwt=births.lwt.where(births.age < 45)), groups="band"
        )


def test_bad_arguments_are_refused_by_name():
    X, y, groups = create_rows()
    model = ConditionalLogit(weight_type="frequency").fit(X, y, groups=groups)
    expected, rows = model.coef_.copy(), np.arange(300)
    for message, arguments in {
        "needs groups": {"groups": None},
        "y has 3 classes": {"y": rows % 3},
        "None of the 2 groups has both outcomes": {"groups": y},
        "sample_weight must be constant within each of the groups": {"sample_weight": 1 + rows},
    }.items():
        with pytest.raises(ValueError, match=message):
            model.fit(X, **{"y": y, "groups": groups} | arguments)
    assert_array_equal(model.coef_, expected)
    with pytest.raises(ValueError, match="clusters must be constant within"):
        ConditionalLogit(cov_type="cluster").fit(X, y, clusters=rows % 9, groups=groups)
    with pytest.raises(ValueError, match="n_events is 99"):
        model.predict(X, groups=groups, n_events=99)
    for method in ("marginal_effects", "predict_interval", "compute_diagnostics", "to_sql"):
        with pytest.raises(TypeError, match=f"{method} is not supported by ConditionalLogit"):
            getattr(model, method)(X)
