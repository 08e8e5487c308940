"""Results do not depend on the spelling of labels, rows of zero weight, or the grouping of rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make
from scipy.special import expit

from fastlogreg import CollinearityWarning, Logit, SeparationWarning


def assert_same_inference(model, expected, X, **arguments):
    summaries = model.summary(), expected.summary()
    assert_allclose(*(summary.to_pandas() for summary in summaries), rtol=1e-6)
    for name in ("n_obs", "deviance", "null_deviance", "bic", "lr_statistic", "lr_p_value"):
        assert_allclose(*(getattr(summary, name) for summary in summaries), rtol=1e-6)
    assert summaries[0].n_clusters == summaries[1].n_clusters
    effects = [m.marginal_effects(X, **arguments).to_pandas() for m in (model, expected)]
    assert_allclose(*(np.sort(table, axis=0) for table in effects), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"firth": True}, {"cov_type": "HC3"}], ids=str)
@pytest.mark.parametrize("is_declared", [True, False])
def test_baseline_class_gives_the_fit_of_zero_one_labels(options, is_declared):
    X, y = make(200, 2)
    offset, labels = np.sin(np.arange(200)), np.array(["control", "case"])[y]
    if is_declared:
        model = Logit(**options).fit(X, pd.Categorical(labels, ["control", "case"]), offset=offset)
    else:
        model = Logit(baseline="control", **options).fit(X, labels, offset=offset)
    model, expected = pickle.loads(pickle.dumps(model)), Logit(**options).fit(X, y, offset=offset)
    assert_same_inference(model, expected, X, offset=offset)
    assert "Log odds of case against control" in str(model.summary())
    assert_allclose(model.predict_interval(X, offset), expected.predict_interval(X, offset))
    assert model.classes_.tolist() == ["case", "control"]
    assert_allclose(model.coef_, -expected.coef_)
    assert_allclose(model.predict_proba(X, offset), expected.predict_proba(X, offset)[:, ::-1])


def test_baseline_overrides_the_declared_order_of_three_classes():
    X, y = make(300, 2, 3)
    offset, order = np.sin(np.arange(900)).reshape(300, 3), [1, 2, 0]
    labels = pd.Categorical(np.array(["low", "mid", "high"])[y], ["mid", "unused", "high", "low"])
    model = Logit(baseline="low").fit(X, labels, offset=offset)
    expected = Logit().fit(X, y, offset=offset[:, order])
    assert model.summary().classes.tolist() == ["low", "mid", "high"]
    assert_allclose(model.summary().to_pandas(), expected.summary().to_pandas(), rtol=1e-6)
    assert_allclose(model.coef_[order], expected.coef_, rtol=1e-6)
    assert_allclose(
        model.predict_interval(X, offset)[:, order], expected.predict_interval(X, offset[:, order])
    )
    assert_allclose(
        model.marginal_effects(X, offset).z[order], expected.marginal_effects(X, offset[:, order]).z
    )


def test_baseline_sets_the_sign_of_an_infinite_coefficient():
    X, y = make(200, 1)
    with pytest.warns(SeparationWarning):
        summary = Logit(baseline=1).fit(np.c_[X, y * (np.arange(200) < 20)], y).summary()
    assert summary.coef[2] == -np.inf


def test_unknown_baseline_is_rejected():
    with pytest.raises(ValueError, match=r"baseline='b' is not one of the classes.*0, 1"):
        Logit(baseline="b").fit(*make())


@pytest.mark.parametrize("weight_type", ["frequency", "sampling"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "cluster"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_rows_of_zero_weight_equal_dropped_rows(weight_type, cov_type, class_count):
    """They hold a sentinel value, and clusters and a first class of their own."""
    X, y = make(400, 3, class_count)
    X[:, 2] = X[:, 2] > 0
    weight, clusters = (np.arange(400) % 3 + 1.0) * (np.arange(400) >= 250), np.arange(400) // 10
    X[:250], y[:250] = 9_999_999, -1

    def fit_rows(rows):
        model = Logit(cov_type=cov_type, weight_type=weight_type)
        groups = clusters[rows] if cov_type == "cluster" else None
        return model.fit(X[rows], y[rows], weight[rows], clusters=groups)

    model, expected = fit_rows(slice(None)), fit_rows(slice(250, None))
    assert_same_inference(model, expected, X, sample_weight=weight)
    limits = model.predict_interval(X[250:])
    assert not limits[:, 0].any() and not model.predict_proba(X[250:])[:, 0].any()
    limits = limits[:, 2] if class_count == 2 else limits[:, 1:]
    assert_allclose(limits, expected.predict_interval(X[250:]), rtol=1e-6)


def test_level_of_zero_weight_is_ignored_by_weighted_effects():
    frame, weight = pd.DataFrame({"g": list("abc")}), [0, 1, 1]
    model = Logit(weight_type="frequency").fit(frame, [4, 10, 30], weight, trials=40)
    assert_allclose(model.summary().coef, [np.log(1 / 3), np.log(9)])
    assert_allclose(model.marginal_effects(frame, sample_weight=weight).effect, [0.5])


def test_rows_of_zero_weight_add_no_rank():
    X, y = make(200, 2)
    X[50:, 1] = 3 * X[50:, 0]
    with pytest.warns(CollinearityWarning, match="'x1' is a combination of 'x0'"):
        Logit(weight_type="frequency").fit(X, y, np.arange(200) >= 50)


@pytest.mark.parametrize("seed", range(3))
def test_order_of_rows_and_columns_changes_nothing(seed):
    X, y = make(300, 3, 2 + seed % 2, seed)
    rng = np.random.default_rng(seed)
    frame, rows = pd.DataFrame(X).assign(g=rng.choice(list("abc"), 300)), rng.permutation(300)
    frame.columns, clusters = list("uvwg"), np.arange(300) % 17
    model = Logit(cov_type="cluster")
    expected = model.fit(frame, y, clusters=clusters).summary().to_pandas()
    table = (
        model.fit(frame.iloc[rows, ::-1], y[rows], clusters=clusters[rows]).summary().to_pandas()
    )
    assert_allclose(table.loc[expected.index], expected, rtol=1e-6)


def test_mcfadden_r2_is_that_of_the_ungrouped_rows():
    dose, events, trials = np.c_[[0.0, 1, 2, 3]], np.array([2, 5, 11, 17]), 20
    grouped = Logit().fit(dose, events, trials=trials).summary()
    labels = (np.arange(trials) < events[:, None]).ravel()
    ungrouped = Logit().fit(dose.repeat(trials, axis=0), labels).summary()
    assert grouped.pseudo_r2 == pytest.approx(1 - ungrouped.deviance / ungrouped.null_deviance)


@pytest.mark.parametrize("X", [np.empty((50, 0)), pd.DataFrame(index=range(50))], ids=type)
def test_model_without_columns_has_the_closed_form(X):
    y = np.arange(50) < 15
    model = Logit().fit(X, y)
    summary = model.summary()
    assert_allclose(
        [summary.coef, summary.std_err], [[np.log(15 / 35)], [(1 / 15 + 1 / 35) ** 0.5]]
    )
    assert summary.pseudo_r2 == 0 and "intercept" in str(summary)
    assert_allclose(model.predict_proba(X)[:, 1], 0.3)
    assert_allclose(model.predict_interval(X)[0], expit(np.r_[summary.ci_low, summary.ci_high]))
    assert_array_equal(model.marginal_effects(X).effect, [])
    assert_allclose(Logit(cov_type="HC0").fit(X, y).summary().std_err, summary.std_err)
    assert_allclose(Logit(firth=True).fit(X, y).summary().coef, np.log(15.5 / 35.5))
    with pytest.raises(ValueError, match="nothing to estimate"):
        Logit(fit_intercept=False).fit(X, y)
