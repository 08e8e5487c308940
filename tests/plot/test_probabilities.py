import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from fastlogreg import Descent, LogisticRegression

SCORES = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "F1": metrics.f1_score,
    "accuracy": metrics.accuracy_score,
}


@pytest.mark.parametrize("name", SCORES)
def test_threshold_curves_are_the_scores_of_predict(plot, binary, lines, name):
    X, y = binary
    model = LogisticRegression(threshold=0.3).fit(X, y)
    drawn = lines(plot.thresholds(model, X, y))
    assert_allclose(drawn["threshold 0.3"][:, 0], 0.3)
    for threshold, value in drawn[name][:-20:45]:
        predicted = model.set_params(threshold=threshold).predict(X)
        assert value == pytest.approx(SCORES[name](y, predicted))


def test_a_tie_is_an_event_and_precision_ends_with_the_last_predicted_event(plot, lines):
    drawn = lines(plot.thresholds(Descent([0.0]), [[1.0], [2.0]], [0, 1]))
    cuts, recall = drawn["recall"].T
    assert_allclose(recall, cuts <= 0.5)
    assert_allclose(drawn["precision"][:, 1], np.where(cuts <= 0.5, 0.5, np.nan))


def test_thresholds_of_one_class_among_several(plot, three, lines):
    X, y = three
    model = LogisticRegression().fit(X, y)
    cuts, recall = lines(plot.thresholds(model, X, y, class_="c"))["recall"].T
    assert_allclose(recall, (model.predict_proba(X)[y == "c", 2:] >= cuts).mean(axis=0))
    with pytest.raises(ValueError, match="class_ must be one of 'a', 'b', 'c'"):
        plot.thresholds(model, X, y)
    with pytest.raises(ValueError, match="no row of the class 'c'"):
        plot.thresholds(model, X[y != "c"], y[y != "c"], class_="c")


def test_calibration_points_and_intervals(plot, binary, lines):
    X, y = binary
    model = LogisticRegression().fit(X, y)
    ax = plot.calibration(model, X, y, bins=5)
    shares, means = calibration_curve(
        y, model.predict_proba(X)[:, 1], n_bins=5, strategy="quantile"
    )
    assert_allclose(lines(ax)["1"], np.c_[means, shares])
    expected = [binomtest(round(60 * s), 60).proportion_ci(method="wilson") for s in shares]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 1], expected, atol=1e-7)


def test_calibration_keeps_tied_rows_together(plot, lines):
    X, y = np.repeat([[0.0], [np.log(3)]], 4, axis=0), [0, 0, 0, 1, 1, 1, 1, 1]
    assert_allclose(lines(plot.calibration(Descent([1.0]), X, y))["1"], [[0.5, 0.25], [0.75, 1]])


def test_calibration_has_a_curve_for_each_class(plot, three, lines):
    X, y = three
    model = LogisticRegression().fit(X, y)
    drawn = lines(plot.calibration(model, X, y, bins=5))
    for label, p in zip("abc", model.predict_proba(X).T, strict=True):
        shares, means = calibration_curve(y == label, p, n_bins=5, strategy="quantile")
        assert_allclose(drawn[label], np.c_[means, shares])


def test_offsets_are_used_and_labels_stay_literal(plot, binary, lines, rendered):
    X, y = binary[0], np.array(["$a$", "_b $c$"])[binary[1]]
    model = LogisticRegression().fit(X, y, offset=X[:, 0])
    ax = plot.calibration(model, X, y, bins=1, offset=X[:, 0])
    assert_allclose(lines(ax)["_b $c$"], binary[1].mean(), rtol=1e-6)
    assert "_b $c$" in rendered(ax)
    ax = plot.thresholds(model, X, y, offset=X[:, 0])
    assert "threshold on the probability of _b $c$" in rendered(ax)


@pytest.mark.parametrize("low_count", [950, 500, 50])
def test_calibration_keeps_a_small_group_beside_many_ties(plot, lines, low_count):
    p = np.repeat([0.1, 0.8], [low_count, 1000 - low_count])
    y = (np.arange(1000) < low_count * 14 // 100) * 1
    model = LogisticRegression().fit([[0], [1]], [0, 1])
    model.coef_, model.intercept_ = np.ones((1, 1)), 0.0
    points = lines(plot.calibration(model, np.log(p / (1 - p))[:, None], y))["1"]
    np.testing.assert_allclose(points, [[0.1, 0.14], [0.8, 0]])


def test_calibration_draws_only_the_named_class(plot, three, lines):
    model = LogisticRegression().fit(*three)
    curves = lines(plot.calibration(model, *three, class_="b"))
    assert "a" not in curves
    np.testing.assert_array_equal(curves["b"], lines(plot.calibration(model, *three))["b"])
