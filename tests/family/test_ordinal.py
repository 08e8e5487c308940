"""OrdinalLogit against R's ordinal, MASS and sandwich, and against its definition."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import fastlogreg
from fastlogreg import (
    CollinearityWarning,
    Logit,
    OrdinalLogit,
    SeparationWarning,
    compare_models,
    load_model,
    tabulate_models,
)

FORMULA = "size ~ age + smoke + race + ui"
COEF = [0.063124424, -0.48736695, -1.5484631, -0.67001892, -0.69350134]
CUTPOINTS = [-1.0983297, 0.23620907, 1.4313936]
ERRORS = [
    0.026415404, 0.29481252, 0.43685805, 0.41214179, 0.3875006,
    0.70907234, 0.70318455, 0.71444842,
]  # fmt: skip


def create_rows(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    return X, np.digitize(X @ [1, -0.5, 0] + rng.logistic(size=row_count), [-1, 0, 1.5])


def assert_same_summary(first, second, rtol=1e-7):
    for name in ("coef", "std_err", "log_likelihood", "n_obs"):
        assert_allclose(getattr(first.summary(), name), getattr(second.summary(), name), rtol)


def test_fit_matches_clm(births):
    model = OrdinalLogit(FORMULA).fit(births)
    summary = model.summary()
    assert summary.terms.tolist()[-4:] == ["ui", "0|1", "1|2", "2|3"]
    assert_allclose(model.coef_, [COEF], 1e-7)
    assert_allclose(model.cutpoints_, CUTPOINTS, 1e-7)
    assert_allclose([summary.coef, summary.std_err], [COEF + CUTPOINTS, ERRORS], 1e-7)
    statistics = summary.log_likelihood, summary.aic, summary.bic
    assert_allclose(statistics, [-247.32222, 510.64444, 536.57842], 1e-7)
    assert model.converged_ and model.relative_gap_ < 1e-9
    assert "Cutpoints" in str(summary) and summary.to_pandas().shape == (8, 9)


def test_weights_and_offset_match_clm(births):
    model = OrdinalLogit(FORMULA, weight_type="frequency")
    summary = model.fit(births, sample_weight="w", offset="o").summary()
    coef = [
        0.059034098, -0.19390446, -1.1606573, -0.3482371, -0.44688862,
        -0.26546045, 1.0342886, 2.2619869,
    ]  # fmt: skip
    errors = [
        0.018428525, 0.20827343, 0.31352566, 0.29642577, 0.26774879,
        0.50295569, 0.49944539, 0.50738373,
    ]  # fmt: skip
    assert_allclose([summary.coef, summary.std_err], [coef, errors], 1e-6)
    assert_allclose([summary.log_likelihood, summary.null_deviance], [-522.21503, 1082.65448], 1e-7)


@pytest.mark.parametrize(
    ("cov_type", "clusters", "expected"),
    [  # sandwich(m), and vcovCL(m, cluster, type="HC1", multi0=FALSE)
        ("HC0", None, [
            0.027262445, 0.30338933, 0.42957008, 0.39884318, 0.41684818,
            0.75423706, 0.77143284, 0.77779879,
        ]),
        ("cluster", "site", [
            0.019972603, 0.31682153, 0.40067812, 0.56193608, 0.33608751,
            0.63022188, 0.61262683, 0.63994829,
        ]),
        ("cluster", ["site", "g"], [
            0.017671766, 0.28807688, 0.37670195, 0.54331877, 0.31811014,
            0.6181246, 0.60007295, 0.62587412,
        ]),
    ],
)  # fmt: skip
def test_robust_errors_match_sandwich(births, cov_type, clusters, expected):
    summary = OrdinalLogit(FORMULA, cov_type=cov_type).fit(births, clusters=clusters).summary()
    assert_allclose(summary.std_err, expected, 1e-6)
    assert summary.model_test == "Wald" and summary.residual_df == (clusters and 12)


def test_profile_limits_tests_and_intervals_match_clm(births):
    model = OrdinalLogit(FORMULA, intervals="profile").fit(births)
    summary = model.summary()
    low = [0.011951593, -1.0693639, -2.4211935, -1.492285, -1.4641691]
    high = [0.11581259, 0.088323662, -0.70259916, 0.13072508, 0.061716343]
    assert_allclose([summary.ci_low[:5], summary.ci_high[:5]], [low, high], atol=2e-5)
    assert_allclose(summary.ci_high[5:], np.add(CUTPOINTS, 1.959964 * np.array(ERRORS[5:])), 1e-5)
    anova = model.compute_anova(births)
    assert_allclose(anova.statistic, [5.865527, 2.7512938, 14.905542, 3.2384046], 1e-6)
    comparison = compare_models(OrdinalLogit("size ~ age + smoke + ui").fit(births), model)
    assert (comparison.statistic, comparison.df) == (pytest.approx(14.905542), 2)
    assert_allclose(model.predict_proba(births)[0], [0.16739648, 0.26559564, 0.2831756, 0.28383228])
    lower = [0.065144832, 0.16040733, 0.20888904, 0.12224269]
    upper = [0.36711672, 0.40637557, 0.37147543, 0.53003879]
    assert_allclose(model.predict_interval(births)[0].T, [lower, upper], 1e-6)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_declared_order_gives_the_published_fit(housing, library):
    levels = ["Low", "Medium", "High"]
    frame = housing.assign(satisfaction=pd.Categorical(housing.satisfaction, levels, True))
    if library == "polars":
        pl = pytest.importorskip("polars")
        frame = pl.DataFrame(housing.to_dict("list")).cast({"satisfaction": pl.Enum(levels)})
    elif library == "pyarrow":
        frame = pytest.importorskip("pyarrow").table(frame)
    reference = {"influence": "Low", "type": "Tower", "contact": "Low"}
    model = OrdinalLogit(weight_type="frequency", reference=reference)
    model.fit(frame, "satisfaction", "count")
    assert model.classes_.tolist() == levels
    assert_allclose(model.cutpoints_, [-0.49614, 0.69071], atol=1e-5)
    assert model.estimate_contrast({"influence[High]": 1}).estimate == pytest.approx(1.28882, 1e-5)
    assert model.summary().deviance == pytest.approx(3479.149)
    assert model.compute_anova(frame).df.tolist() == [2, 3, 1]
    assert set(model.predict(frame)) <= set(levels) and model.score(frame, None, "count") > 0.4


@pytest.mark.parametrize("convert", [np.array, list, pd.Series, pd.Categorical])
def test_fit_rejects_labels_without_an_order(convert):
    X, y = create_rows()
    with pytest.raises(ValueError, match="no declared order"):
        OrdinalLogit().fit(X, convert(np.array(["low", "mid", "high", "top"])[y].tolist()))


def test_two_classes_give_the_fit_of_logit():
    X, y = create_rows()
    ordinal, binary = (cls(cov_type="HC1").fit(X, y > 1) for cls in (OrdinalLogit, Logit))
    assert_allclose(ordinal.summary().std_err, np.roll(binary.summary().std_err, -1))
    assert_allclose(ordinal.predict_proba(X), binary.predict_proba(X))
    assert_allclose(ordinal.predict_interval(X), binary.predict_interval(X))
    assert_allclose(ordinal.marginal_effects(X).std_err, binary.marginal_effects(X).std_err)


@pytest.mark.parametrize("convert", [np.asfortranarray, sp.csr_array, pd.DataFrame, np.float32])
def test_containers_give_the_same_fit(convert):
    X, y = create_rows()
    X = (X * (abs(X) > 0.5)).astype(np.float32).astype(float)
    model = OrdinalLogit(cov_type="HC1")
    assert_same_summary(clone(model).fit(convert(X), y), model.fit(X, y))


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
@pytest.mark.parametrize("empty_class", [0, 2, 3, None])
def test_frequency_weights_repeat_and_drop_rows(cov_type, empty_class):
    X, y = create_rows()
    counts, clusters = np.arange(300) % 4 * (y != empty_class), np.arange(300) % 20
    rows, clusters = np.arange(300).repeat(counts), clusters if cov_type == "cluster" else None
    model = OrdinalLogit(cov_type=cov_type, weight_type="frequency")
    repeated = clone(model).fit(
        X[rows], y[rows], clusters=None if clusters is None else clusters[rows]
    )
    assert_same_summary(model.fit(X, y, counts, clusters=clusters), repeated)
    assert_allclose(model.predict_proba(X)[:, repeated.classes_], repeated.predict_proba(X))
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert_allclose(model.compute_anova(X, y, counts, None, clusters).df, 1)


def test_large_means_cost_no_digits():
    X, y = create_rows()
    X = (X + 1e9) - 1e9
    plain, shifted = OrdinalLogit().fit(X, y), OrdinalLogit().fit(X + 1e9, y)
    assert_allclose(shifted.summary().std_err[:3], plain.summary().std_err[:3], 1e-9)
    assert_allclose(shifted.predict_interval(X + 1e9), plain.predict_interval(X), 1e-8)


def test_small_probabilities_keep_their_precision():
    model = OrdinalLogit().fit(*create_rows())
    row = np.array([[-2000.0, 0, 0], [-100.0, 0, 0]])
    scores, (low, high) = model.predict_score(row), model.cutpoints_[:2]
    expected = scores + np.log(np.exp(-low) - np.exp(-high))
    assert_allclose(model.predict_log_proba(row)[:, 1], expected, 1e-13)
    assert model.predict_proba(row)[1, 1] == pytest.approx(np.exp(expected[1]), 1e-12, abs=0)


@pytest.mark.parametrize("formula", [FORMULA, "size ~ age * smoke + race + ui"])
def test_effects_match_numerical_derivatives(births, formula):
    model = OrdinalLogit(formula).fit(births)
    count, shifted = model.coef_.size, pickle.loads(pickle.dumps(model))

    def compute_effects(parameters):
        shifted.coef_, shifted.cutpoints_ = parameters[None, :count], parameters[count:]
        changes = [{"age": births.age + d} for d in (-0.005, 0.005)]
        changes += [{"race": "black"}, {"race": "white"}, {"ui": 0}, {"ui": 1}]
        means = np.array([shifted.predict_proba(births.assign(**c)).mean(0) for c in changes])
        return (means[1::2] - means[::2]).T * [100, 1, 1]

    center = model.summary().coef
    steps = 1e-5 * np.eye(len(center))
    gradients = np.array([compute_effects(center + s) - compute_effects(center - s) for s in steps])
    errors = np.sqrt(np.einsum("ikj,im,mkj->kj", gradients, model.cov_, gradients)) / 2e-5
    effects = model.marginal_effects(births)
    columns = [effects.terms.tolist().index(term) for term in ("age", "race[white]", "ui")]
    assert_allclose(effects.effect[:, columns], compute_effects(center), 1e-5)
    assert_allclose(effects.std_err[:, columns], errors, 1e-4)
    assert_allclose(model.estimate_risks(births, "ui").difference_std_err[:, 1], errors[:, 2], 1e-4)


def test_contrast_with_a_cutpoint_is_a_cumulative_log_odds(births):
    model = OrdinalLogit("size ~ age").fit(births)
    contrast, vector = model.estimate_contrast({"1|2": 1, "age": -30}), np.array([-30, 0, 1, 0])
    cumulative = model.predict_proba(births.assign(age=30))[0, :2].sum()
    assert expit(contrast.estimate) == pytest.approx(cumulative)
    assert contrast.std_err == pytest.approx(np.sqrt(vector @ model.cov_ @ vector))
    table = str(tabulate_models(model, OrdinalLogit(FORMULA).fit(births)))
    assert "higher class" in table and "1.07 (1.01, 1.12)" in table and "Events" not in table


def test_redundant_columns_are_named_and_left_out(births):
    frame = births.assign(one=1.0, months=12 * births.age + 3)
    with pytest.warns(CollinearityWarning, match="'one' is constant; 'months' is a comb.* 'age'"):
        model = OrdinalLogit(FORMULA + " + one + months").fit(frame)
    assert_allclose(model.summary().std_err, [*ERRORS[:5], np.nan, np.nan, *ERRORS[5:]], 1e-7)
    assert np.isnan(model.estimate_contrast({"age": 1}).estimate)
    assert np.isfinite(model.predict_interval(frame)).all()
    assert np.isnan(model.predict_interval(frame.assign(one=2.0))).all()


def test_a_separating_column_is_named_and_the_others_reach_their_limits(births):
    frame = births.assign(flag=(births["size"] == 3) & (births.g < 9))
    with pytest.warns(SeparationWarning, match=r"separated by 'flag[^,]*:"):
        model = OrdinalLogit(FORMULA + " + flag").fit(frame)
    summary, expected = model.summary(), OrdinalLogit(FORMULA).fit(frame[~frame.flag]).summary()
    assert summary.coef[5] == np.inf and not model.converged_ and model.n_iter_ < 100
    for name in ("coef", "std_err"):
        assert_allclose(np.delete(getattr(summary, name), 5), getattr(expected, name), 1e-5)


def test_separation_at_one_cutpoint_makes_it_infinite():
    x, y = np.repeat([0.0, 1.0], 20), np.repeat([0, 1, 1, 2], [12, 8, 5, 15])
    with pytest.warns(SeparationWarning, match="'x0'"):
        model = OrdinalLogit().fit(x[:, None], y)
    assert_allclose(model.summary().coef, [np.inf, np.log(12 / 8), np.inf], 1e-6)
    assert model.n_iter_ < 100


def test_complete_separation_classifies_every_row():
    X = create_rows()[0]
    y = np.digitize(X[:, 0], [-1, 0.5])
    with pytest.warns(SeparationWarning, match="'x0'"):
        assert_array_equal(OrdinalLogit().fit(X, y).predict(X), y)


def test_a_level_of_one_row_has_no_robust_error(births):
    frame = births.assign(alone=1.0 * (births.index == births.index[births["size"] == 1][0]))
    with pytest.warns(UserWarning, match="standard error is NaN for 'alone'"):
        OrdinalLogit(FORMULA + " + alone", cov_type="HC0").fit(frame)


def test_missing_values_follow_the_rule(births):
    frame = births.assign(age=births.age.where(births.g > 0))
    with pytest.raises(ValueError, match=r"missing value.*'age'"):
        OrdinalLogit(FORMULA).fit(frame)
    model = OrdinalLogit(FORMULA, missing="drop").fit(frame)
    assert_same_summary(model, OrdinalLogit(FORMULA + " - 1").fit(frame.dropna()))
    assert model.n_dropped_ == 5 == np.isnan(model.predict_proba(frame)).all(axis=1).sum()
    with pytest.raises(ValueError, match="row 0"):
        model.predict(frame)
    assert "age[missing]" in OrdinalLogit(FORMULA, missing="indicator").fit(frame).terms_


def test_a_model_without_columns_has_the_cumulative_log_odds(births):
    model = OrdinalLogit("size ~ 1").fit(births)
    assert_allclose(expit(model.cutpoints_), np.bincount(births["size"]).cumsum()[:-1] / 189)
    assert "0|1" in str(model.summary())


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass():
    expected_failures = {
        "check_classifiers_classes": "text has no order",
        "check_estimators_empty_data_messages": "it fits the cutpoints alone",
        "check_sample_weight_equivalence_on_dense_data": "the classes are separated",
        "check_sample_weight_equivalence_on_sparse_data": "the classes are separated",
    }
    check_estimator(OrdinalLogit(weight_type="frequency"), expected_failed_checks=expected_failures)


def test_plots_show_the_slopes_and_each_class(births):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    model = OrdinalLogit(FORMULA).fit(births)
    labels = fastlogreg.plot.odds_ratios(model.summary()).get_yticklabels()
    assert [label.get_text() for label in labels] == model.terms_.tolist()
    lines = fastlogreg.plot.partial_effect(model, births, "age", values=[20, 30]).lines
    expected = model.predict_proba(births.assign(age=30)).mean(axis=0)
    assert_allclose([line.get_ydata()[1] for line in lines], expected)
    plt.close("all")


def test_cross_validation_and_saved_models_work(tmp_path):
    X, y = create_rows()
    assert (cross_val_score(OrdinalLogit(), X, y, cv=3, scoring="neg_log_loss") > -1.35).all()
    model = OrdinalLogit().fit(X, y)
    model.save_model(tmp_path / "model.json")
    for restored in pickle.loads(pickle.dumps(model)), load_model(tmp_path / "model.json"):
        assert str(restored.summary()) == str(model.summary())
        assert_array_equal(restored.predict_interval(X), model.predict_interval(X))


def test_unsupported_calls_are_refused_by_name():
    X, y = create_rows()
    model = OrdinalLogit().fit(X, y)
    with pytest.raises(TypeError, match="compute_diagnostics is not supported by OrdinalLogit"):
        model.compute_diagnostics(X, y)
    with pytest.raises(ValueError, match="cov_type must be one of"):
        OrdinalLogit(cov_type="HC3").fit(X, y)
    with pytest.raises(ValueError, match="needs a weight_type"):
        OrdinalLogit().fit(X, y, np.ones(300))
    with pytest.raises(ValueError, match="one kind of likelihood"):
        compare_models(model, Logit().fit(X, y))
