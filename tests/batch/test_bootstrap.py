"""`fit_bootstrap` and `validate_model` against the same models fitted one by one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import linear_model, metrics
from sklearn.base import clone

import fastlogreg as fl

FEATURES = ["a", "b", "c", "level"]


def test_resamples_equal_weighted_fits_under_each_option(frame, options):
    estimator, X = fl.LogisticRegression(**options), frame[FEATURES]
    result = fl.fit_bootstrap(estimator, X, frame.y, 3, sample_weight=frame.w, offset=frame.o)
    for index in range(3):
        weight = result.compute_weights(index) * frame.w
        expected = clone(estimator).fit(X, frame.y, weight, frame.o)
        assert_allclose(result.coef[index], expected.coef_[0], atol=1e-6)
        assert_allclose(result.intercept[index], expected.intercept_[0], 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("estimator", "label"),
    [
        (fl.Logit(), "y"),
        (fl.Logit(cov_type="HC1", baseline=2), "k"),
        (fl.Logit(firth=True), "y"),
        (fl.Logit(missing="drop"), "y"),
        (fl.LogisticRegression(missing="indicator"), "y"),
        (fl.LogisticRegression(l1_ratio=1), "k"),
    ],
    ids=repr,
)
def test_resamples_equal_fits_of_the_repeated_rows(frame, estimator, label):
    if estimator.missing != "raise":
        frame.loc[::9, "a"] = np.nan
    result = fl.fit_bootstrap(estimator, frame[[*FEATURES, label]], label, 2)
    rows = frame.loc[frame.index.repeat(result.compute_weights(1))]
    expected = clone(estimator).fit(rows[FEATURES], rows[label])
    assert len(rows) == (frame.a.count() if estimator.missing == "drop" else len(frame))
    assert_allclose(result.coef[1], expected.coef_.squeeze(), atol=1e-6)
    assert len(result.to_pandas()) == expected.coef_.size


def test_resamples_are_uniform_and_give_the_model_errors(frame):
    result = fl.fit_bootstrap(fl.Logit(level=0.9), frame[FEATURES], frame.y, 400, random_state=1)
    counts = np.array([result.compute_weights(index) for index in range(400)])
    assert 0.001 < stats.chisquare(counts.sum(axis=0)).pvalue < 0.999
    assert counts.var(axis=0).mean() == pytest.approx(1, abs=0.02)
    summary = fl.Logit().fit(frame[FEATURES], frame.y).summary()
    assert_allclose(result.std_err, summary.std_err[1:], rtol=0.15)
    assert_allclose([result.ci_low, result.ci_high], np.percentile(result.coef, [5, 95], axis=0))
    assert "5%" in repr(result)
    other = fl.fit_bootstrap(fl.Logit(), frame[FEATURES], frame.y, 1, random_state=2)
    assert not np.array_equal(other.compute_weights(0), counts[0])


def test_selected_is_the_share_of_nonzero_coefficients(frame):
    lasso = fl.LogisticRegression(l1_ratio=1, alpha=12)
    result = fl.fit_bootstrap(lasso, frame[["a", "c"]], frame.y, 50)
    assert_array_equal(result.selected, (result.coef != 0).mean(axis=0))
    assert result.selected[0] == 1 > result.selected[1] > 0


def test_clusters_are_drawn_whole_and_frequencies_by_the_repeat(frame):
    result = fl.fit_bootstrap(fl.Logit(), frame[["a", "g"]], frame.y, 2, clusters="g")
    counts = frame.assign(count=result.compute_weights(0)).groupby("g")["count"]
    assert (counts.nunique() == 1).all() and counts.first().sum() == 5
    assert result.terms.tolist() == ["a"]
    model = fl.Logit(weight_type="frequency")
    result = fl.fit_bootstrap(model, frame[["a"]], frame.y, 100, sample_weight=50 * frame.w)
    expected = model.fit(frame[["a"]], frame.y, 50 * frame.w).summary().std_err[1:]
    assert_allclose(result.std_err, expected, rtol=0.25)


def test_resamples_without_a_class_are_nan():
    X, y = np.arange(12.0)[:, None], np.arange(12) == 5
    with pytest.warns(UserWarning, match="of 30 resamples failed"):
        result = fl.fit_bootstrap(fl.Logit(), X, y, 30)
    lacks_event = [not result.compute_weights(index)[5] for index in range(30)]
    assert_array_equal(np.isnan(result.coef[:, 0]), lacks_event)
    assert np.isfinite(result.ci_low).all()


def test_a_result_too_large_for_memory_is_refused_with_its_size(frame):
    with pytest.raises(MemoryError, match=r"would need [\d,.]+ GB"):
        fl.fit_bootstrap(fl.Logit(), frame[["a"]], frame.y, 10**12)


def measure_model(model, frame, weight):
    scores = model.decision_function(frame)
    line = linear_model.LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    line.fit(scores[:, None], frame.y, weight)
    return np.array([
        metrics.roc_auc_score(frame.y, scores, sample_weight=weight),
        metrics.brier_score_loss(frame.y, model.predict_proba(frame)[:, 1], sample_weight=weight),
        line.intercept_[0],
        line.coef_[0, 0],
    ])  # fmt: skip


@pytest.mark.parametrize(
    "estimator",
    [
        fl.Logit("y ~ w + level"),  # with tied scores
        fl.LogisticRegression(formula="y ~ scale(a) + c", alpha=20),
    ],
    ids=repr,
)
def test_validation_follows_the_definition_of_optimism(frame, estimator):
    result = fl.validate_model(estimator, frame, n_resamples=3, random_state=4)
    resamples = fl.fit_bootstrap(estimator, frame, n_resamples=3, random_state=4)
    differences = []
    for weight in map(resamples.compute_weights, range(3)):
        if isinstance(estimator, fl.Logit):
            model = clone(estimator).fit(frame.loc[frame.index.repeat(weight)])
        else:
            model = clone(estimator).fit(frame, sample_weight=weight)
        differences.append(measure_model(model, frame, weight) - measure_model(model, frame, None))
    apparent, optimism = measure_model(estimator.fit(frame), frame, None), np.mean(differences, 0)
    expected = np.column_stack([apparent, optimism, apparent - optimism])
    assert_allclose(result.to_pandas(), expected, atol=1e-7)
    assert list(result.corrected) == ["auc", "brier", "calibration_intercept", "calibration_slope"]
    assert "3 resamples" in repr(result)


def test_validation_rejects_several_classes(frame):
    with pytest.raises(ValueError, match="needs two classes, but y has 3"):
        fl.validate_model(fl.Logit(), frame[["a"]], frame.k)
