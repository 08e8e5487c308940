"""The methods of a fitted model: on degenerate and bad input, and as formatted tables."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from scipy.stats import chi2
from sklearn.metrics import roc_auc_score

from fastlogreg import (
    CollinearityWarning,
    Logit,
    SeparationWarning,
    compare_models,
    tabulate_models,
)


def compute_profile_deviance(matrix, codes, index, value):
    """The oracle: SciPy's BFGS, with one coefficient fixed."""

    def compute_deviance(free):
        coef = np.insert(free, index, value).reshape(-1, matrix.shape[1])
        scores = np.c_[np.zeros(len(matrix)), matrix @ coef.T]
        return -2 * log_softmax(scores, axis=1)[np.arange(len(codes)), codes].sum()

    return minimize(compute_deviance, np.zeros(matrix.shape[1] * codes.max() - 1)).fun


@pytest.mark.filterwarnings("ignore::fastlogreg.SeparationWarning")
@pytest.mark.parametrize("formula", ["size ~ ptl", "low ~ ptl + rare"])
def test_profile_limits_have_the_critical_deviance(births, formula):
    births["rare"] = 1 * (births.bwt < 1500)
    summary = Logit(formula, intervals="profile").fit(births).summary()
    matrix = np.c_[np.ones(len(births)), births[summary.terms[1:]]]
    codes = births[formula.split()[0]].astype("category").cat.codes.to_numpy()
    limits = np.c_[summary.ci_low.ravel(), summary.ci_high.ravel()]
    assert np.isfinite(limits).sum() == limits.size - ("rare" in formula)
    for index, side in np.argwhere(np.isfinite(limits)):
        deviance = compute_profile_deviance(matrix, codes, index, limits[index, side])
        assert deviance - summary.deviance == pytest.approx(chi2.ppf(0.95, 1), abs=2e-4)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_redundant_columns_have_no_test_contrast_or_risk(births, cov_type):
    X = births[["age", "lwt"]].assign(months=12 * births.age)
    with pytest.warns(CollinearityWarning):
        model = Logit(cov_type=cov_type).fit(X, births.low)
    reduced = Logit(cov_type=cov_type).fit(X[["age", "lwt"]], births.low)
    anova = model.compute_anova(X, births.low)
    expected = reduced.compute_anova(X[["age", "lwt"]], births.low).statistic[1]
    assert_allclose(anova.statistic, [np.nan, expected, np.nan])
    assert np.isnan(model.estimate_contrast({"age": 1}).estimate)
    assert model.estimate_contrast({"age": 1, "months": 12}).z == pytest.approx(
        reduced.summary().z[1]
    )
    assert np.isnan(model.estimate_risks(X, "age").risk).all()
    assert_allclose(
        model.estimate_risks(X, "lwt").std_err, reduced.estimate_risks(X, "lwt").std_err
    )
    assert_allclose([*model.compute_diagnostics(X, births.low).vif.values()][::2], np.inf)


def test_separated_level_has_no_error_but_other_levels_do(births):
    births.loc[births.bwt < 1500, "race"] = "rare"
    with pytest.warns(SeparationWarning):
        model = Logit("low ~ race + age + I(age**2)").fit(births)
    risks = model.estimate_risks(births, "race")
    for errors in (risks.std_err, risks.difference_std_err):
        assert (np.isnan(errors) == (risks.values == "rare")).all()
    assert np.isnan(model.marginal_effects(births).effect).tolist() == [False, True, False, False]
    assert np.isnan(model.estimate_contrast({"race[rare]": 1}).estimate)
    assert np.isfinite(model.compute_anova(births).statistic).all()
    assert model.compute_diagnostics(births).hat.sum() == pytest.approx(6, abs=1e-3)


@pytest.mark.parametrize("formula", ["low ~ race", "low ~ race - 1", "low ~ age - 1"])
def test_anova_of_the_only_term_compares_with_the_empty_model(births, formula):
    model = Logit(formula).fit(births)
    assert_allclose(model.compute_anova(births).statistic, model.summary().lr_statistic)


def test_firth_anova_agrees_with_the_profile_p_values(births):
    model = Logit("low ~ age + smoke + ht", firth=True).fit(births)
    assert_allclose(model.compute_anova(births).p_value, model.summary().p_value[1:], rtol=1e-5)


def test_slope_ignores_a_step_and_stays_in_the_domain(births):
    model = Logit("low ~ I(1.0 * (age > 25)) + log(age - 13.99)").fit(births)
    slopes = model.predict_proba(births).prod(axis=1) * model.coef_[0, 1] / (births.age - 13.99)
    assert_allclose(model.marginal_effects(births).effect, slopes.mean(), rtol=1e-3)


def test_dropped_rows_are_counted_and_keep_their_indices(births):
    complete = births.drop(index=[0, 5])
    births.loc[[0, 5], "age"] = None
    model, expected = (
        Logit("low ~ age * smoke", missing="drop").fit(d) for d in (births, complete)
    )
    assert model.summary().n_dropped == 2 and "missing values: 2" in str(model.summary())
    result = model.compute_diagnostics(births)
    assert result.rows.tolist() == complete.index.tolist()
    assert_allclose(result.hat, expected.compute_diagnostics(complete).hat)
    assert_allclose(model.marginal_effects(births).z, expected.marginal_effects(complete).z)
    assert np.isnan(model.predict_interval(births)[:, 0]).nonzero()[0].tolist() == [0, 5]
    with pytest.raises(ValueError, match="same rows"):
        compare_models(Logit("low ~ smoke").fit(births), model)


@pytest.mark.parametrize("formula", [None, "~ age + race"])
def test_imputed_rows_have_no_slope(births, formula):
    X = births[["age", "race"]].assign(age=births.age.where(births.w > 1))
    model = Logit(formula, missing="indicator").fit(X, births.low)
    effects, slopes = model.marginal_effects(X), model.predict_proba(X).prod(axis=1)
    assert effects.terms.tolist() == ["age", "race[other]", "race[white]"]
    assert_allclose(effects.effect[0], model.coef_[0, 0] * (slopes * X.age.notna()).mean(), 1e-6)


def test_weighted_effects_ignore_unseen_levels_in_rows_of_zero_weight(births):
    model = Logit("low ~ age * race", weight_type="frequency").fit(births, sample_weight="w")
    expected = model.marginal_effects(births[1:]).z
    births.loc[0, ["race", "w"]] = "unseen", 0
    assert_allclose(model.marginal_effects(births).z, expected, rtol=1e-6)


def test_multinomial_diagnostics_agree_with_refits_and_scikit_learn(births):
    model = Logit("size ~ age + smoke").fit(births)
    result = model.compute_diagnostics(births)
    change = (Logit(model.formula).fit(births[1:]).summary().coef - model.summary().coef).ravel()
    assert result.cooks_distance[0] == pytest.approx(
        change @ np.linalg.solve(model.cov_, change) / 6, rel=0.05
    )
    assert_allclose(
        [result.hat.sum(), (result.deviance_residual**2).sum()], [6, model.summary().deviance]
    )
    assert_allclose(
        result.auc, roc_auc_score(births["size"], model.predict_proba(births), multi_class="ovr")
    )


def test_sparse_column_with_a_high_mean_gives_the_dense_results(births):
    X = np.c_[births.age + 5000.0, births.ht, births.ptl]
    dense, sparse = Logit().fit(X, births.low), Logit().fit(sp.csr_array(X), births.low)
    assert_allclose(sparse.predict_interval(sp.csr_array(X)), dense.predict_interval(X), rtol=1e-6)
    risks = sparse.estimate_risks(sp.csr_array(X), "x1")
    assert_allclose(risks.std_err, dense.estimate_risks(X, "x1").std_err, rtol=1e-6)
    assert_allclose(risks.risk[0], expit(dense.decision_function(X * [1, 0, 1])).mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: m.compute_anova(d[1:]), "data of the fit"),
        (lambda m, d: m.compute_diagnostics(d.assign(low=1 - d.low)), "data of the fit"),
        (lambda m, d: m.estimate_contrast({"race": 1}), "'race' has 2"),
        (lambda m, d: m.estimate_contrast({"height": 1}), "'height'"),
        (lambda m, d: m.estimate_contrast({"age": np.nan}), "finite"),
        (lambda m, d: m.estimate_risks(d, "height"), "'height' is not a variable"),
        (lambda m, d: m.estimate_risks(d, "race", ["green"]), "'green'"),
        (lambda m, d: m.estimate_risks(d, "age", ["old"]), "finite numbers"),
        (lambda m, d: compare_models(m, Logit("low ~ age").fit(d)), "more estimable"),
        (lambda m, d: compare_models(Logit("low ~ 1", cov_type="HC0").fit(d), m), "robust"),
        (lambda m, d: compare_models(Logit("ui ~ age").fit(d), m), "same rows"),
        (lambda m, d: tabulate_models(m, Logit("low ~ age", baseline=1).fit(d)), "baseline"),
        (lambda m, d: tabulate_models(m, names=["a", "b"]), "names"),
        (lambda m, d: m.fit(d, strata="stratum"), "strata needs weight_type"),
        (lambda m, d: m.set_params(weight_type="sampling").fit(d, strata="bwt"), "only one row"),
        (lambda m, d: m.set_params(intervals="profile", cov_type="HC1").fit(d), "'profile'"),
        (lambda m, d: m.set_params(intervals="exact").fit(d), "intervals"),
    ],
)
def test_bad_argument_is_named(births, call, message):
    with pytest.raises(ValueError, match=message):
        call(Logit("low ~ age + race").fit(births), births)


def test_model_table_has_reference_rows_and_event_counts(births):
    models = Logit("low ~ smoke").fit(births), Logit("low ~ race + smoke").fit(births)
    table = tabulate_models(*models, names=["crude", "adjusted"])
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.to_markdown().split("\n")
    ]
    # Woolf's interval for the counts 30, 44, 29 and 86.
    assert rows[5][:2] == [r"smoke\[yes\]", "2.02 (1.08, 3.78)"]
    assert [r"race\[black\]", "", "1 (reference)"] in rows and ["Events", "59", "59"] in rows
    assert table.to_pandas().loc["smoke[yes]", ("crude", "odds_ratio")] == pytest.approx(
        30 * 86 / (44 * 29)
    )


@pytest.mark.parametrize("outcome", ["low", "size"])
def test_every_result_keeps_names_as_text(births, outcome):
    name = "<b>$a_1|%&\\x"
    X, y = pd.DataFrame({name: births.smoke, "age": births.age}), births[outcome]
    model = Logit().fit(X, y)
    results = [model.summary(), model.compute_anova(X, y), model.estimate_contrast({name: -2})]
    results += [
        model.marginal_effects(X),
        model.estimate_risks(X, name),
        model.compute_diagnostics(X, y),
    ]
    for result in [*results, tabulate_models(model)]:
        assert name in str(result) and len(result.to_pandas())
        assert "&lt;b&gt;$a_1|%&amp;\\x" in result._repr_html_()
        assert r"&#60;b&#62;&#36;a\_1\|%&#38;\\x" in result.to_markdown()
        assert (
            r"\textless{}b\textgreater{}\$a\_1\textbar{}\%\&\textbackslash{}x" in result.to_latex()
        )
