"""Sandwich errors where they are fragile: few clusters, a leverage of 1, and joint tests."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make
from scipy import stats
from scipy.special import expit

from fastlogreg import Logit, SeparationWarning

sm = pytest.importorskip("statsmodels.api")

X, y = make(400, 2)
SITES = np.arange(400) // 20


def test_three_clusters_use_t_on_two_df_as_statsmodels_use_t():
    clusters = np.arange(400) % 3
    model = Logit(cov_type="cluster").fit(X, y, clusters=clusters)
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(
        tol=1e-13, cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True
    )
    summary, effects = model.summary(), model.marginal_effects(X)
    assert_allclose(summary.p_value, expected.pvalues, rtol=1e-6)
    assert_allclose(np.c_[summary.ci_low, summary.ci_high], expected.conf_int(), rtol=1e-6)
    assert summary.n_clusters == 3 and "3 clusters, t on 2 df" in str(summary)
    assert summary.lr_p_value == pytest.approx(expected.f_test(np.eye(3)[1:]).pvalue, rel=1e-6)
    assert model.wald_test("x1").p_value == pytest.approx(summary.p_value[2])
    assert_allclose(effects.p_value, 2 * stats.t.sf(abs(effects.z), 2))
    assert_allclose(model.predict_interval([[0, 0]])[0], expit(expected.conf_int()[0]), rtol=1e-6)


def test_joint_test_of_more_terms_than_clusters_is_nan():
    model = Logit(cov_type="cluster").fit(X, y, clusters=np.arange(400) % 2)
    with pytest.warns(UserWarning, match="2 clusters are too few"):
        assert np.isnan(model.wald_test(["x0", "x1"]).p_value)
    assert "Wald test: NaN, since 2 clusters" in str(model.summary())


# R 4.2, without arm c: sqrt(diag(vcovHC(glm(cbind(k, 30 - k) ~ arm, binomial), type = cov_type)))
@pytest.mark.parametrize(
    ("cov_type", "expected"),
    [("HC0", [0.1756787034, 0.2821975285]), ("HC3", [0.2635180551, 0.4232962927])],
)
@pytest.mark.parametrize("events_in_c", [22, 15])
def test_hat_value_of_one_gives_nan_for_dependent_terms(cov_type, expected, events_in_c):
    frame, events = pd.DataFrame({"arm": list("aaabbbc")}), [7, 9, 5, 15, 12, 19, events_in_c]
    with pytest.warns(UserWarning, match=r"NaN for 'arm\[c\]':.*hat value is 1"):
        model = Logit(cov_type=cov_type).fit(frame, events, trials=30)
    summary = model.summary()
    assert_allclose(summary.std_err, [*expected, np.nan], rtol=1e-7)
    assert np.isfinite(summary.coef).all() and "hat value is 1" in str(summary)
    assert_array_equal(np.isnan(model.predict_interval(frame)[:, 0]), frame.arm == "c")
    assert_array_equal(np.isnan(model.marginal_effects(frame).std_err), [False, True])
    with pytest.warns(UserWarning, match="hat value"):
        model.set_params(reference={"arm": "c"}).fit(frame, events, trials=30)
    assert np.isnan(model.summary().std_err).all()


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("column_count", [0, 2])
def test_site_as_column_and_cluster_has_nan_errors(class_count, column_count):
    labels = np.random.default_rng(0).integers(0, class_count, 400)
    frame = pd.DataFrame(X[:, :column_count]).add_prefix("x").assign(site=pd.Categorical(SITES))
    with pytest.warns(UserWarning, match=r"NaN for 'intercept', 'site\[1\]'.*one cluster"):
        model = Logit(cov_type="cluster").fit(frame, labels, clusters=SITES)
    summary, slopes = model.summary(), np.arange(1, 1 + column_count)
    assert np.isnan(np.delete(summary.p_value, slopes, axis=-1)).all()
    assert np.isnan(summary.lr_p_value) and np.isnan(model.predict_interval(frame)).all()
    matrix = sm.add_constant(pd.get_dummies(frame, drop_first=True, dtype=float).to_numpy())
    expected = sm.MNLogit(labels, matrix).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": SITES}
    )
    assert_allclose(np.atleast_2d(summary.std_err)[:, slopes], expected.bse[slopes].T, rtol=1e-6)


def test_only_terms_confined_to_one_cluster_have_nan_errors():
    indicators = np.c_[SITES == 3, (SITES == 5) | (SITES == 6), (SITES == 9) * X[:, 0]]
    with pytest.warns(UserWarning, match="NaN for 'x2', 'x4':"):
        summary = Logit(cov_type="cluster").fit(np.c_[X, indicators], y, clusters=SITES).summary()
    assert_array_equal(np.isnan(summary.std_err), [0, 0, 0, 1, 0, 1])


def test_slopes_keep_their_cluster_errors_beside_separated_sites():
    frame, labels = pd.DataFrame({"x": X[:, 0], "site": pd.Categorical(SITES)}), y * (SITES > 2)
    with pytest.warns(SeparationWarning):
        model = Logit(cov_type="cluster").fit(frame, labels, clusters=SITES)
    with pytest.warns(UserWarning, match="one cluster"):
        rest = Logit(cov_type="cluster").fit(frame[60:], labels[60:], clusters=SITES[60:])
    ratio = (20 / 19 * 399 / 379) / (17 / 16 * 339 / 322)  # of the small-sample corrections
    assert model.cov_[1, 1] == pytest.approx(ratio * rest.cov_[1, 1], rel=1e-6)


@pytest.mark.parametrize("design", ["nonrobust", "HC0", "HC1", "HC3", "cluster", "sampling"])
def test_true_null_hypotheses_are_rejected_at_the_nominal_rate(design):
    """The data break the model's variance assumption in the way that each covariance allows."""
    rng, p_values = np.random.default_rng(0), []
    for _ in range(400):
        X, rate = rng.standard_normal((400, 2)), 0.4
        model, arguments = Logit(), {}
        if design == "cluster":
            clusters = np.arange(400) // 4
            X, rate = X[clusters] + X / 2, rng.beta(1, 1, 100)[clusters]
            model, arguments = Logit(cov_type=design), {"clusters": clusters}
        elif design == "sampling":
            model, arguments = Logit(weight_type=design), {"sample_weight": rng.uniform(1, 9, 400)}
        elif design != "nonrobust":
            model, arguments, rate = Logit(cov_type=design), {"trials": 10}, rng.beta(2, 2, 400)
        events = rng.binomial(arguments.get("trials", 1), rate, 400)
        summary = model.fit(X, events, **arguments).summary()
        p_values.append([*summary.p_value[1:], summary.lr_p_value])
    assert summary.model_test == ("likelihood-ratio" if design == "nonrobust" else "Wald")
    assert_allclose(np.mean(np.array(p_values) < 0.05, axis=0), 0.05, atol=0.035)
