"""Tests, effects and diagnostics against R. The `births` fixture has the R session's set-up."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlogreg import Logit, compare_models

FORMULA = "low ~ age * smoke + log(lwt) + race + ui"  # m <- glm(FORMULA, binomial, d)
MULTINOMIAL = "size ~ age * smoke + race"  # mm <- multinom(MULTINOMIAL, d)
# ms <- glm(SPLINE, binomial, d), with bs(lwt, knots=121, Boundary.knots=c(80, 250)).
# marginaleffects 0.32 has numderiv=list("fdcenter", eps=1e-5), and eps=1e-3 for slopes.
SPLINE = "low ~ age * smoke + I(age**2) + bs(lwt, df=4) + race + ui * smoke + ptl"


def assert_matches(actual, expected):
    assert_allclose(np.ravel(actual), expected, rtol=1e-5, atol=1e-7)


def test_profile_limits_match_confint(births):
    # confint(profile(m, del=0.01, maxsteps=600))
    summary = Logit(FORMULA, intervals="profile").fit(births).summary()
    expected = [
        -0.39350647,
        16.706281,
        -0.14907783,
        0.044221357,
        -3.6765211,
        2.8966144,
        -3.32826,
        0.10707585,
    ]
    expected += [
        -1.3168874,
        0.76276108,
        -2.1945709,
        -0.127422,
        -0.06976207,
        1.7026653,
        -0.077880834,
        0.20120011,
    ]
    assert_matches(np.c_[summary.ci_low, summary.ci_high], expected)


def test_model_comparison_matches_anova(births):
    # anova(glm(low ~ age + smoke, binomial, d), m, test="Chisq")
    test = compare_models(Logit("low ~ age + smoke").fit(births), Logit(FORMULA).fit(births))
    assert_matches([test.df, test.statistic, test.p_value], [5, 16.36135, 0.0058846702])
    # deviance(multinom(size ~ race, d)) - deviance(mm)
    test = compare_models(Logit("size ~ race").fit(births), Logit(MULTINOMIAL).fit(births))
    assert_matches([test.df, test.statistic], [6, 17.544284])


def test_type_two_tests_match_car(births):
    anova = Logit(FORMULA).fit(births).compute_anova(births)  # Anova(m)
    assert anova.terms.tolist() == ["age", "smoke", "log(lwt)", "race", "ui", "age:smoke"]
    assert anova.df.tolist() == [1, 1, 1, 2, 1, 1]
    assert_matches(
        anova.statistic, [0.33396859, 7.1505325, 3.3518085, 6.7966271, 3.2673004, 0.72318452]
    )
    assert_matches(anova.p_value[[0, 3]], [0.563332, 0.033430])
    # Anova(m, test.statistic="Wald", vcov.=vcovHC(m, "HC1"))
    anova = Logit(FORMULA, cov_type="HC1").fit(births).compute_anova(births)
    assert_matches(
        anova.statistic, [0.44809299, 7.4367159, 3.1774266, 6.4071131, 3.1013144, 0.79279635]
    )
    anova = Logit(MULTINOMIAL).fit(births).compute_anova(births)  # Anova(mm)
    assert anova.df.tolist() == [2, 2, 4, 2]
    assert_matches(anova.statistic, [1.1107968, 13.576686, 12.808075, 2.4328611])


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (
            {"smoke[yes]": 1, "age:smoke[yes]": 30},
            [1.4237714, 0.63114021, 0.024078662, 0.18675931, 2.6607835],
        ),
        (
            {"intercept": 1, "age": 25, "log(lwt)": 5, "race[white]": 1},
            [-2.23091, 0.4085079, 4.7314446e-08, -3.0315707, -1.4302492],
        ),
    ],
)
def test_contrast_matches_glht(births, weights, expected):
    # summary(glht(m, weights), test=univariate()); confint(..., calpha=univariate_calpha())
    c = Logit(FORMULA).fit(births).estimate_contrast(weights)
    assert_matches([c.estimate, c.std_err, c.p_value, c.ci_low, c.ci_high], expected)


def test_diagnostics_match_r(births):
    result, rows = Logit(FORMULA).fit(births).compute_diagnostics(births), [0, 1, 130, 188]
    # hatvalues(m), cooks.distance(m), residuals(m), residuals(m, "pearson"), car::vif(m)[, 1]
    assert_matches(result.hat[rows], [0.10716935, 0.048340472, 0.078601456, 0.020269813])
    assert_matches(
        result.cooks_distance[rows], [0.01256591, 0.0010882777, 0.0044981572, 0.006813606]
    )
    assert_matches(result.deviance_residual[rows], [-1.0567161, -0.54972342, 0.81037231, 1.5973179])
    assert_matches(result.pearson_residual[rows], [-0.8647205, -0.40386947, 0.62343981, 1.6066272])
    assert_matches(
        [*result.vif.values()], [2.0850854, 24.625192, 1.1469136, 1.5294531, 1.0518206, 25.531479]
    )
    # pROC::auc(d$low, fitted(m)), mean((d$low - fitted(m))^2)
    assert_matches([result.auc, result.brier], [0.70071708, 0.19155001])


def test_diagnostics_of_trials_match_r(births):
    # The same calls on glm(cbind(k, n - k) ~ race + smoke + ui, binomial), for the first two rows.
    table = births.groupby(["race", "smoke", "ui"]).low.agg(k="sum", n="size").reset_index()
    frame = Logit().fit(table, "k", trials="n").compute_diagnostics(table).to_pandas()
    expected = [0.53202364, 0.25304179, 0.14318116, 0.027159535]
    assert_matches(frame[:2].T, [*expected, -0.55666694, 0.55299033, -0.54285817, 0.54720034])


def test_effects_through_every_term_match_avg_slopes(births):
    effects = Logit(SPLINE).fit(births).marginal_effects(births).to_pandas()  # avg_slopes(ms)
    effects = effects.loc[["age", "lwt", "ptl", "race[other]", "race[white]", "smoke[yes]", "ui"]]
    assert_matches(
        effects.effect,
        [
            -0.0024241061,
            -0.0025210156,
            0.094654865,
            -0.051439667,
            -0.20800599,
            0.17405198,
            0.132193,
        ],
    )
    assert_matches(
        effects.std_err,
        [0.0070889626, 0.0018147834, 0.061507194, 0.11423455, 0.10327142, 0.075920619, 0.097633883],
    )
    effects = Logit(MULTINOMIAL).fit(births).marginal_effects(births)  # avg_slopes(mm)
    assert_matches(
        effects.effect[:, :2].T,
        [-0.0064546056, 0.0059303686, 0.00052423697, 0.22165525, 0.0048938188, -0.22654907],
    )
    assert_matches(
        effects.std_err[:, :2].T,
        [0.0065943802, 0.0066779175, 0.0063850432, 0.072800792, 0.075009259, 0.064828735],
    )


def test_risks_match_avg_predictions(births):
    model = Logit(SPLINE).fit(births)
    r = model.estimate_risks(births, "smoke")  # avg_predictions(ms, variables="smoke")
    assert r.values.tolist() == ["no", "yes"]
    assert_matches(
        [r.risk, r.std_err, r.ci_low],
        [0.24849969, 0.42255166, 0.038992926, 0.060113421, 0.17207495, 0.30473152],
    )
    # avg_comparisons(ms, variables="smoke"), and with comparison="lnratioavg"
    assert_matches([r.difference[1], r.difference_std_err[1]], [0.17405198, 0.075920619])
    assert_matches(np.log([r.ratio[1], r.ratio_ci_low[1]]), [0.53087014, 0.088859999])
    r = model.estimate_risks(births, "age", [20, 30])  # variables=list(age=c(20, 30))
    assert_matches([r.risk, r.std_err], [0.34484849, 0.24878411, 0.040443029, 0.055894871])
    r = Logit(MULTINOMIAL, baseline="b").fit(births).estimate_risks(births, "smoke")
    assert_matches(r.risk, [0.22860056, 0.45025581, 0.34633598, 0.3512298, 0.42506347, 0.1985144])
    assert_matches(
        r.std_err, [0.037542903, 0.059873726, 0.045281241, 0.057276758, 0.046349762, 0.04292054]
    )


@pytest.mark.parametrize(
    ("design", "df", "errors", "p_values"),
    [
        (
            {"clusters": "unit", "strata": "stratum"},
            16,
            [0.89886193, 0.039262187, 0.37880991],
            [0.0011430288, 0.04698984],
        ),
        ({"clusters": "unit"}, 1, [0.72897664, 0.037213559, 0.28335504], [0.11910395, 0.34542213]),
        (
            {"strata": "stratum"},
            181,
            [0.90904883, 0.035434669, 0.41989375],
            [0.00046577421, 0.004543773],
        ),
    ],
)
def test_survey_design_matches_svyglm(births, design, df, errors, p_values):
    # s <- svyglm(low ~ age + smoke + race, svydesign(ids, strata=, weights=~w, nest=TRUE),
    #             family=quasibinomial); summary(s); regTermTest(s, ~race)
    model = Logit("low ~ age + smoke + race", weight_type="sampling")
    summary = model.fit(births, sample_weight="w", **design).summary()
    assert summary.residual_df == df and f"t on {df} df" in str(summary)
    assert_matches(summary.std_err[:3], errors)
    assert_matches([summary.p_value[2], model.compute_anova(births).p_value[2]], p_values)


def test_zero_weights_match_a_subset_of_the_design(births):
    # The first design above, under subset(design, !(stratum == 0 & unit == 0))
    weight = births.w * ((births.stratum > 0) | (births.unit > 0))
    model = Logit("low ~ age + smoke + race", weight_type="sampling")
    summary = model.fit(births, sample_weight=weight, clusters="unit", strata="stratum").summary()
    assert_matches(
        [summary.residual_df, *summary.std_err[:3]], [15, 0.91795081, 0.039831503, 0.40483219]
    )
