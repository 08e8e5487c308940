import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracles import make
from scipy import stats
from scipy.special import expit

from fastlogreg import Logit

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    sm = pytest.importorskip("statsmodels.api")

X, y = make(400, 3)
X = X * [1, 30, 0.1] + [0, 100, 0]
rng = np.random.default_rng(1)
counts, offset, clusters = (
    rng.integers(0, 4, 400),
    rng.standard_normal(400),
    rng.integers(0, 30, 400),
)


def assert_same_table(summary, expected):
    assert_allclose(summary.coef, np.transpose(expected.params), rtol=1e-6)
    assert_allclose(summary.std_err, np.transpose(expected.bse), rtol=1e-6)
    assert_allclose(summary.p_value, np.transpose(expected.pvalues), rtol=1e-5)
    limits = np.stack([summary.ci_low, summary.ci_high], axis=-1)
    assert_allclose(limits, expected.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("n", "classes"), [(300, 2), (60_000, 2), (500, 4), (20_000, 3)])
def test_the_table_agrees_with_statsmodels(container, n, classes):
    X, y = make(n, 4, classes, signal=10 / np.sqrt(n))
    summary = Logit().fit(container(X + 2), y).summary()
    expected = (sm.Logit if classes == 2 else sm.MNLogit)(y, sm.add_constant(X + 2)).fit(disp=0)
    assert_same_table(summary, expected)
    actual = [summary.log_likelihood, summary.aic, summary.bic, summary.n_obs, summary.lr_df]
    assert_allclose(
        actual, [expected.llf, expected.aic, expected.bic, n, expected.df_model], rtol=1e-9
    )
    assert_allclose(
        [summary.pseudo_r2, summary.lr_p_value],
        [expected.prsquared, expected.llr_pvalue],
        rtol=1e-3,
    )
    assert_allclose(summary.odds_ratio, np.exp(summary.coef))


def test_fit_without_intercept_agrees_with_statsmodels():
    assert_same_table(Logit(fit_intercept=False).fit(X, y).summary(), sm.Logit(y, X).fit(disp=0))


def test_weights_and_offsets_stay_in_the_null_deviance():
    summary = Logit(weight_type="frequency").fit(X, y, counts, offset).summary()
    options = {"family": sm.families.Binomial(), "freq_weights": counts, "offset": offset}
    expected = sm.GLM(y, sm.add_constant(X), **options).fit(tol=1e-13)
    null = sm.GLM(y, np.ones(400), **options).fit(tol=1e-13)
    assert_same_table(summary, expected)
    assert_allclose(
        [summary.deviance, summary.null_deviance, summary.aic],
        [expected.deviance, null.deviance, expected.aic],
    )
    assert summary.n_obs == counts.sum()


def test_trials_agree_with_statsmodels_glm():
    trials = counts + 1
    events = np.random.default_rng(2).binomial(trials, expit(X[:, 0]))
    summary = Logit().fit(X, events, trials=trials).summary()
    expected = sm.GLM(
        np.c_[events, trials - events], sm.add_constant(X), sm.families.Binomial()
    ).fit(tol=1e-13)
    assert_same_table(summary, expected)
    assert_allclose(
        [summary.deviance, summary.null_deviance, summary.aic],
        [expected.deviance, expected.null_deviance, expected.aic],
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_hc0_and_clusters_agree_with_statsmodels(classes, container):
    X, y = make(400, 3, classes)
    expected = (sm.Logit if classes == 2 else sm.MNLogit)(y, sm.add_constant(X))
    assert_same_table(
        Logit(cov_type="HC0").fit(container(X), y).summary(), expected.fit(disp=0, cov_type="HC0")
    )
    summary = (
        Logit(cov_type="cluster").fit(container(X), y, clusters=clusters.astype(str)).summary()
    )
    options = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}, "use_t": True}
    expected = expected.fit(disp=0, **options)
    assert_allclose(summary.std_err, np.transpose(expected.bse), rtol=1e-6)
    assert_allclose(summary.p_value, 2 * stats.t.sf(abs(expected.tvalues.T), 29), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "cluster"])
def test_sampling_weights_follow_the_sandwich_formulas(classes, cov_type):
    X, y = make(400, 2, classes)
    weight = counts + 0.5
    groups = {"clusters": clusters} if cov_type == "cluster" else {}
    model = Logit(cov_type=cov_type, weight_type="sampling").fit(X, y, weight, **groups)
    p, identity = model.predict_proba(X)[:, 1:], np.eye(classes - 1)
    rows = [np.kron(identity, [1, *x]) for x in X]
    curvatures = [w * (np.diag(q) - np.outer(q, q)) for w, q in zip(weight, p, strict=True)]
    bread = np.linalg.inv(sum(Z.T @ W @ Z for Z, W in zip(rows, curvatures, strict=True)))
    scores = np.zeros((400, len(bread)))
    for i, (Z, W) in enumerate(zip(rows, curvatures, strict=True)):
        residual = weight[i] * (p[i] - np.eye(classes)[y[i], 1:])
        if cov_type == "HC3":
            residual = np.linalg.solve(identity - W @ Z @ bread @ Z.T, residual)
        scores[clusters[i] if groups else i] += Z.T @ residual
    residual_df = 400 - len(bread)
    correction = {"HC1": 400 / residual_df, "cluster": 30 / 29 * 399 / residual_df}.get(cov_type, 1)
    assert_allclose(model.cov_, correction * bread @ scores.T @ scores @ bread, rtol=1e-8)
    assert np.isnan(model.summary().aic)


@pytest.mark.parametrize(
    "options",
    [{"cov_type": k} for k in ("HC0", "HC1", "HC3", "cluster")] + [{"firth": True}],
    ids=str,
)
def test_frequency_weights_are_repeated_rows(options):
    def fit_table(rows, weight):
        groups = clusters[rows] if options.get("cov_type") == "cluster" else None
        model = Logit(weight_type="frequency", **options).fit(
            X[rows], y[rows], weight, clusters=groups
        )
        return model.summary().to_pandas()

    pd.testing.assert_frame_equal(
        fit_table(np.arange(400), counts), fit_table(np.arange(400).repeat(counts), None), rtol=1e-6
    )


@pytest.mark.parametrize("design", ["plain", "sampling", "cluster"])
def test_intervals_have_nominal_coverage(design):
    rng, truth, covered = np.random.default_rng(0), np.array([-0.5, 1.0, 0.0]), []
    for _ in range(500):
        X, uniform = rng.standard_normal((800, 2)), rng.random(800)
        model, rows = Logit(), {}
        if design == "cluster":  # rows of a cluster share x and noise, yet each follows the model
            groups = np.arange(800) // 8
            X, uniform = (
                X[8 * groups],
                np.where(rng.random(800) < 0.7, uniform[8 * groups], uniform),
            )
            model, rows = Logit(cov_type="cluster"), {"clusters": groups}
        y = uniform < expit(truth[0] + X @ truth[1:])
        if design == "sampling":
            inclusion_probability = np.where(y & (X[:, 1] > 0), 1.0, 0.4)
            kept = rng.random(800) < inclusion_probability
            X, y, model, rows = (
                X[kept],
                y[kept],
                Logit(weight_type="sampling"),
                {"sample_weight": 1 / inclusion_probability[kept]},
            )
        summary = model.fit(X, y, **rows).summary()
        covered.append((summary.ci_low < truth) & (truth < summary.ci_high))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.025)


def test_intervals_of_probabilities_agree_with_statsmodels():
    expected = (
        sm.GLM(y, sm.add_constant(X), sm.families.Binomial())
        .fit(tol=1e-13)
        .get_prediction()
        .conf_int(alpha=0.1)
    )
    assert_allclose(Logit(level=0.9).fit(X, y).predict_interval(X), expected, rtol=1e-6)
    shifted = X + np.array([1e9, 0, 0])
    assert_allclose(Logit(level=0.9).fit(shifted, y).predict_interval(shifted), expected, rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_marginal_effects_of_numbers_agree_with_statsmodels(classes):
    X, y = make(400, 3, classes)
    effects = Logit().fit(X + 1, y).marginal_effects(X + 1)
    expected = (
        (sm.Logit if classes == 2 else sm.MNLogit)(y, sm.add_constant(X + 1))
        .fit(disp=0)
        .get_margeff()
    )
    assert_allclose(effects.effect, expected.margeff.T, rtol=1e-6)
    assert_allclose(effects.std_err, expected.margeff_se.T, rtol=1e-6)


def test_wald_test_of_a_category_agrees_with_statsmodels():
    frame = pd.DataFrame({"x": X[:, 0], "g": pd.Categorical(counts)})
    model = Logit().fit(frame, y)
    dummies = sm.add_constant(pd.get_dummies(frame, drop_first=True, dtype=float))
    expected = sm.Logit(y, dummies).fit(disp=0).wald_test(np.eye(5)[2:], scalar=True)
    assert model.wald_test("g") == pytest.approx((expected.statistic, 3, expected.pvalue))
    assert model.wald_test(["g[1]"]).p_value == pytest.approx(model.summary().p_value[2])
    with pytest.raises(ValueError, match="'h'"):
        model.wald_test("h")


def test_names_stay_text():
    name = "<script>alert('&')</script>"
    summary = Logit().fit(pd.DataFrame({name: X[:, 0]}), np.array(["<b>", "<i>"])[y]).summary()
    assert not {"<script>", "<b>", "<i>"} & {
        tag for tag in ("<script>", "<b>", "<i>") if tag in summary._repr_html_()
    }
    assert "&lt;script&gt;" in summary._repr_html_()
    table = str(summary).splitlines()[1:4]
    assert table[2].startswith(name) and len(set(map(len, table))) == 1


def test_the_model_keeps_no_rows():
    sizes = [len(pickle.dumps(Logit(cov_type="HC3").fit(*make(n, 3)))) for n in (300, 30_000)]
    assert abs(sizes[1] - sizes[0]) < 100


def test_too_many_terms_are_refused_with_the_size():
    with pytest.raises(MemoryError, match=r"2,000\.0 GB"):
        Logit().fit(sp.eye_array(200, 500_000, format="csr"), np.arange(200) % 2)


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({}, {"sample_weight": counts}, "weight_type"),
        ({"cov_type": "cluster"}, {}, "clusters"),
        ({}, {"clusters": clusters}, "cov_type"),
        ({"cov_type": "cluster"}, {"clusters": np.zeros(400)}, "one cluster"),
        (
            {"cov_type": "cluster"},
            {"clusters": np.where(counts, 1, np.nan)},
            "clusters has a missing",
        ),
        ({"cov_type": "HC2"}, {}, "cov_type"),
        ({"level": 95}, {}, "level"),
        ({"firth": True, "cov_type": "HC0"}, {}, "firth"),
        ({"reference": {"job": "a"}}, {}, "job"),
        ({}, {"trials": 0}, "more events than"),
        ({}, {"trials": 1.5}, "whole counts"),
    ],
)
def test_fit_rejects_invalid_arguments(options, rows, message):
    with pytest.raises(ValueError, match=message):
        Logit(**options).fit(X, y, **rows)
