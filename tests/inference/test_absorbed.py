"""Absorbed fixed effects and multiway clusters, against R and against the model with dummies.

The R calls (sandwich 3.1, fixest 0.14) continue those of the `births` fixture:

    d$person <- i^2 %% 101; d$wave <- i %% 5; d$n <- 1 + i %% 3
    d$k <- pmin(d$n, d$low * (1 + i %% 2))
    e <- d[obs(feglm(low ~ age + lwt + smoke | person + wave, d, "logit")), ]
    g <- glm(low ~ age + lwt + smoke + factor(person) + factor(wave), binomial, e)
"""

import datetime
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone

from fastlogreg import CollinearityWarning, Logit, SeparationWarning, compare_models
from fastlogreg._solver.panel import cost_model

FORMULA, ABSORB = "low ~ age + lwt + smoke", ["person", "wave"]
COEF = [-0.08722492996, -0.01485876296, 0.85213157814]


@pytest.fixture
def panel(births):
    i = np.arange(len(births))
    events = np.minimum(1 + i % 3, births.low * (1 + i % 2))
    return births.assign(person=i**2 % 101, wave=i % 5, n=1 + i % 3, k=events)


@pytest.fixture(params=[1e9, -1e9], ids=["factored", "iterative"])
def each_solver(request, monkeypatch):
    monkeypatch.setattr(cost_model, "TYPICAL_CG_ITERATIONS", request.param)


def generate_panel(person_count, wave_count, seed=0, slope=0.7):
    rng, rows = np.random.default_rng(seed), np.arange(person_count * wave_count)
    frame = pd.DataFrame({"person": rows // wave_count, "wave": rows % wave_count})
    effects = rng.normal(size=person_count)[frame.person]
    frame["x"], frame["z"] = rng.normal(size=(2, len(rows))) + effects / 2
    return frame.assign(y=1 * (rng.logistic(size=len(rows)) < slope * frame.x + effects))


def select_kept_rows(model, frame):
    return frame[np.all([frame[c].isin(e) for c, e in model.fixed_effects_.items()], axis=0)]


def assert_score_equations_hold(model, frame, columns):
    residuals = frame.y - model.predict_proba(frame)[:, 1]
    assert_allclose(residuals @ frame[columns], 0, atol=1e-6)
    for name in model.absorb:
        assert_allclose(residuals.groupby(frame[name]).sum(), 0, atol=1e-6)


def test_estimates_and_likelihoods_match_glm_with_dummies(panel, each_solver):
    model = Logit(FORMULA, absorb=ABSORB).fit(panel)
    summary, effects = model.summary(), model.fixed_effects_
    assert summary.terms.tolist() == ["age", "lwt", "smoke[yes]"] and model.intercept_ == 0
    assert_allclose(summary.coef, COEF, rtol=1e-7)
    assert_allclose(summary.std_err, [0.047399642391, 0.007998727807, 0.43360245494], rtol=1e-7)
    actual = summary.log_likelihood, summary.null_deviance, summary.aic, summary.bic
    assert_allclose(actual, [-88.46818441, 199.04814084, 264.93636881, 396.81370886])
    assert (summary.n_obs, model.n_dropped_, summary.n_dropped) == (148, 41, 41)
    assert model.converged_ and 0 <= model.relative_gap_ < 1e-10
    waves = [0, 0.2717416161, 0.2570697451, -0.0292347646, -0.4918152405]
    assert effects["wave"] == pytest.approx(dict(enumerate(waves)), abs=1e-6)
    assert len(effects["person"]) == 37 and effects["person"][5] == pytest.approx(2.8534730695)
    assert "person (37), wave (5)" in str(summary) and "never varies: 41" in str(summary)


# vcovHC(g, type), and vcovCL(g, cluster, type="HC1")
@pytest.mark.parametrize(
    ("cov_type", "clusters", "expected"),
    [
        ("HC0", None, [0.046073062727, 0.008473035303, 0.437672719219]),
        ("HC1", None, [0.05496184097, 0.01010772003, 0.52211198837]),
        ("cluster", "person", [0.0601361057, 0.01322417489, 0.59036371804]),
        ("cluster", ABSORB, [0.028836130166, 0.009302160768, 0.371656570224]),
    ],
)
def test_robust_errors_match_sandwich(panel, each_solver, cov_type, clusters, expected):
    model = Logit(FORMULA, absorb=ABSORB, cov_type=cov_type).fit(panel, clusters=clusters)
    assert_allclose(model.summary().std_err, expected, rtol=1e-6)
    assert_allclose(model.compute_anova(panel).statistic, model.summary().z ** 2)


def test_trials_weights_and_offset_match_glm(panel, each_solver):
    """glm(cbind(k, n - k) ~ ... + offset(ui / 2), weights=w), on persons whose outcome varies."""
    model = Logit("k ~ age + lwt + smoke", absorb=ABSORB, weight_type="frequency")
    summary = model.fit(panel, None, "w", panel.ui / 2, trials="n").summary()
    assert_allclose(summary.coef, [-0.09716253382, -0.00695970615, 0.41120568729], rtol=1e-6)
    assert_allclose(summary.std_err, [0.020877150018, 0.003316520571, 0.194830344642], rtol=1e-6)
    actual = summary.log_likelihood, summary.deviance, summary.null_deviance
    assert_allclose(actual, [-485.3522888, 783.8821081, 960.2475867])


def test_likelihood_ratio_tests_match_drop1(panel):
    model = Logit(FORMULA, absorb=ABSORB).fit(panel)
    assert_allclose(model.compute_anova(panel).statistic, [3.616626376, 3.666687453, 3.966684634])
    comparison = compare_models(Logit(FORMULA, absorb="person").fit(panel), model)
    assert (comparison.statistic, comparison.df) == (pytest.approx(1.21828414), 4)
    with pytest.raises(ValueError, match="needs the data of the fit"):
        model.compute_anova(panel.assign(age=panel.age[::-1].to_numpy()))


def test_multiway_clusters_without_absorb_match_vcovcl_in_every_form(panel):
    model, X = Logit(FORMULA, cov_type="cluster"), panel[ABSORB]
    for clusters in ABSORB, X, X.to_numpy(), pl.from_pandas(X), (panel.person, "wave"):
        summary = model.fit(panel, clusters=clusters).summary()
        assert_allclose(summary.std_err, [0.96208206718, 0.02351193655, 0.00473404786, 0.26479855])
    assert (summary.cluster_counts, summary.residual_df) == ((51, 5), 4)
    summary = model.fit(panel, clusters=[*ABSORB, "unit"]).summary()
    assert_allclose(summary.std_err, [1.21607363876, 0.02037400881, 0.00380151689, 0.17830515646])
    with pytest.raises(ValueError, match="at most 4 ways"):
        model.fit(panel, clusters=[*ABSORB, "unit", "w", "n"])


def test_negative_two_way_variance_gives_nan(panel):
    i = np.arange(len(panel))
    with pytest.warns(UserWarning, match=r"NaN for 'smoke\[yes\]': the variance is negative"):
        model = Logit(FORMULA, cov_type="cluster").fit(panel, clusters=[i % 2, i // 2 % 2])
    expected = [4.777969805, 6.256690782e-03, 6.316216727e-05, np.nan]
    assert_allclose(model.summary().std_err ** 2, expected, rtol=1e-6)
    assert np.isnan(model.estimate_contrast({"smoke[yes]": 2}).std_err)


def test_two_way_clusters_do_not_depend_on_the_blocks_of_rows(monkeypatch):
    frame = generate_panel(150, 8).assign(site=np.arange(1200) % 7)
    model = Logit("y ~ x + z", absorb=ABSORB, cov_type="cluster")
    expected = model.fit(frame, clusters=["site", "wave"]).cov_
    monkeypatch.setattr("fastlogreg._data.row_blocks.BLOCK_ROWS", 1)
    assert_allclose(model.fit(frame[::-1], clusters=["site", "wave"]).cov_, expected)


@pytest.mark.parametrize("seed", range(12))
def test_irregular_panels_match_the_model_with_dummies(seed, each_solver):
    """Their effects are nested, disconnected or redundant, and many are separated."""
    rng = np.random.default_rng(seed)
    frame = generate_panel(24, 4, seed).sample(frac=0.9, random_state=seed)
    moves = rng.random(len(frame)) < 0.1 * (seed % 3)
    frame["firm"] = np.where(moves, rng.integers(8, size=len(frame)), frame.person // 3)
    frame["age"] = frame.wave + frame.person % 3
    frame["arm"] = rng.choice(list("abc"), len(frame), p=[0.6, 0.34, 0.06])
    absorb = [["firm", "person"], ["wave", "person", "firm"], ["person", "wave", "age"]][seed % 3]
    terms = ["x + z", "x + arm", "x + x:arm", "x + I(x + wave)"][seed % 4]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SeparationWarning)
        warnings.simplefilter("ignore", CollinearityWarning)
        model = Logit(f"y ~ {terms}", absorb=absorb, baseline=seed % 2).fit(frame)
        kept = select_kept_rows(model, frame).astype({"arm": pd.CategoricalDtype(list("abc"))})
        dummies = "".join(f"C({name}) + " for name in absorb)
        full = Logit(f"y ~ {dummies}{terms}", baseline=seed % 2).fit(kept)
    actual, expected = model.summary().to_pandas(), full.summary().to_pandas()
    shared = actual.index.intersection(expected.index)
    assert_allclose(actual.loc[shared, ["coef", "std_err"]], expected.loc[shared].iloc[:, :2], 1e-4)
    assert model.summary().aic == pytest.approx(full.summary().aic)
    assert_allclose(model.predict_proba(kept), full.predict_proba(kept), atol=1e-5)
    assert model.n_dropped_ == len(frame) - len(kept)


def test_levels_are_dropped_repeatedly_and_predict_their_outcome():
    # Person 90 has no events. Without it, wave 9 has only events, and then person 91 has none.
    extra = {"person": [90, 90, 91, 91], "wave": [0, 9, 9, 0], "y": [0, 0, 1, 0], "x": 0.0}
    frame = select_kept_rows(Logit("y ~ x", absorb=ABSORB).fit(f := generate_panel(40, 6)), f)
    extended = pd.concat([frame, pd.DataFrame(extra)])
    model = Logit("y ~ x", absorb=ABSORB).fit(extended)
    assert model.n_dropped_ == 4 and not {90, 91} & model.fixed_effects_["person"].keys()
    assert_allclose(model.coef_, Logit("y ~ x", absorb=ABSORB).fit(frame).coef_)
    assert_array_equal(model.predict_proba(extended)[-4:, 1], extra["y"])
    assert_array_equal(model.decision_function(extended)[-4:], [-np.inf, -np.inf, np.inf, -np.inf])


def test_score_is_the_slopes_plus_the_fixed_effects_for_either_baseline(panel):
    for baseline in 0, 1:
        model = Logit("low ~ age", absorb=ABSORB, baseline=baseline).fit(panel, offset="ui")
        kept = select_kept_rows(model, panel)
        expected = kept.age * model.coef_[0, 0] + kept.ui * (1 - 2 * baseline)
        expected += sum(kept[name].map(effects) for name, effects in model.fixed_effects_.items())
        assert_allclose(model.decision_function(kept), expected)
        assert_allclose(model.predict_proba(kept.iloc[0].to_dict())[0, 1], expit(expected.iloc[0]))


def test_slope_that_the_effects_determine_is_named_and_left_out(panel, each_solver):
    panel = panel.assign(cohort=panel.person / 7, trend=panel.age + panel.wave)
    message = (
        "'cohort' is a combination of the fixed effects.*'trend' is a combination of 'age' and"
    )
    with pytest.warns(CollinearityWarning, match=message):
        model = Logit(FORMULA + " + cohort + trend", absorb=ABSORB).fit(panel)
    assert_allclose(model.summary().coef, [*COEF, np.nan, np.nan], rtol=1e-6)


def test_column_that_separates_only_within_levels_is_named(each_solver):
    frame = generate_panel(60, 6)
    frame["marker"] = frame.person + frame.y * (frame.person < 20)
    with pytest.warns(SeparationWarning, match="separated by 'marker' within the levels"):
        model = Logit("y ~ x + marker", absorb=ABSORB).fit(frame)
    expected = Logit("y ~ x", absorb=ABSORB).fit(frame[frame.person >= 20]).summary()
    assert_allclose(model.summary().coef, [*expected.coef, np.inf])
    assert_allclose(model.summary().std_err, [*expected.std_err, np.nan])
    assert not model.converged_ and model.score(frame[frame.person < 20]) == 1


def test_single_treated_cluster_has_no_cluster_error():
    frame = generate_panel(60, 8).assign(site=lambda f: f.person // 6)
    frame["treated"] = (frame.site == 0) & (frame.wave >= 4)
    with pytest.warns(UserWarning, match="NaN for 'treated'"):
        model = Logit("y ~ x + treated", absorb=ABSORB, cov_type="cluster")
        model.fit(frame, clusters="site")
    assert_array_equal(np.isnan(model.summary().std_err), [False, True])


def test_heavy_tailed_column_is_certified_without_a_warning():
    rng, frame = np.random.default_rng(0), generate_panel(1500, 4)
    frame["x"] = 3 * rng.standard_cauchy(len(frame))
    frame["y"] = 1 * (rng.logistic(size=len(frame)) < frame.x)
    model = Logit("y ~ x", absorb=ABSORB).fit(frame)
    assert model.converged_ and model.relative_gap_ < 1e-9
    assert_score_equations_hold(model, frame, ["x"])


def test_chain_of_firms_meets_the_score_equations():
    frame = generate_panel(2400, 10).assign(firm=np.arange(24_000) % 703)
    model = Logit("y ~ x + z", absorb=[*ABSORB, "firm"]).fit(frame)
    assert model.converged_
    assert_score_equations_hold(model, frame, ["x", "z"])


def test_level_means_and_offsets_of_any_size_are_absorbed(panel):
    shifted = panel.assign(age=panel.age + 1e9 * panel.person, o=500.0 * panel.wave - panel.person)
    assert_allclose(Logit(FORMULA, absorb=ABSORB).fit(shifted, offset="o").coef_[0], COEF, 1e-7)


def test_memory_grows_with_rows_plus_levels():
    frame = generate_panel(20_000, 5).assign(
        firm=np.random.default_rng(0).integers(9000, size=10**5)
    )
    model = Logit(absorb=["person", "firm", "wave"], cov_type="cluster")
    tracemalloc.start()
    model.fit(frame, "y", clusters=["person", "firm"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_ and peak < 500 * len(frame)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_text_and_date_levels_in_any_frame(panel, convert):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(panel.wave, "D")
    X = panel[["age", "lwt", "smoke"]].assign(person="p" + panel.person.astype(str), wave=dates)
    model = Logit(absorb=ABSORB).fit(convert(X), panel.low)
    assert_allclose(model.coef_[0], COEF, rtol=1e-7)
    assert model.fixed_effects_["wave"][datetime.datetime(2020, 1, 1)] == 0
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_proba(X), model.predict_proba(convert(X)))
    assert str(restored.summary()) == str(model.summary()) and clone(model).absorb == ABSORB
    assert not hasattr(model.set_params(absorb=None).fit(X[["age"]], panel.low), "fixed_effects_")


def test_missing_levels_and_zero_weights_are_dropped_rows(panel):
    is_kept = panel.index % 10 > 0
    expected = Logit(FORMULA, absorb=ABSORB).fit(panel[is_kept])
    incomplete = panel.assign(wave=panel.wave.where(is_kept))
    model = Logit(FORMULA, absorb=ABSORB, missing="drop").fit(incomplete)
    assert_allclose(model.cov_, expected.cov_)
    assert model.n_dropped_ == expected.n_dropped_ + 19
    assert_array_equal(np.isnan(model.predict_proba(incomplete)[:, 0]), ~is_kept)
    model = Logit(FORMULA, absorb=ABSORB, weight_type="frequency").fit(panel, None, is_kept)
    assert_allclose(model.cov_, expected.cov_)
    with pytest.raises(ValueError, match="column 'wave' has a missing value"):
        model.fit(incomplete)


def test_model_without_slopes_gives_each_level_its_share(panel):
    model = Logit("low ~ 1", absorb="person").fit(panel)
    assert_allclose(model.predict_proba(panel)[:, 1], panel.groupby("person").low.transform("mean"))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"firth": True}, "absorb is not supported with firth"),
        ({"intervals": "profile"}, "absorb is not supported with intervals"),
        ({"cov_type": "HC3"}, "absorb is not supported with cov_type='HC3'"),
        ({"formula": "size ~ age"}, "Only binary .* absorb"),
        ({"absorb": "clinic"}, "'clinic': no such column"),
        ({"absorb": ["wave", "wave"]}, "twice"),
        ({"absorb": "low"}, "y never varies within the levels of 'low'"),
    ],
)
def test_fit_rejects_unsupported_combinations(panel, parameters, message):
    with pytest.raises(ValueError, match=message):
        Logit(FORMULA, absorb=ABSORB).set_params(**parameters).fit(panel)


def test_calls_that_need_the_effects_errors_are_refused(panel):
    model = Logit(FORMULA, absorb=ABSORB).fit(panel)
    for name in "marginal_effects", "predict_interval", "compute_diagnostics":
        with pytest.raises(ValueError, match=f"{name} does not support a model with absorb"):
            getattr(model, name)(panel)
    with pytest.raises(ValueError, match="absorb"):
        model.to_sklearn()
    with pytest.raises(ValueError, match="'person' has levels that were not seen"):
        model.predict(panel.assign(person=-1))
