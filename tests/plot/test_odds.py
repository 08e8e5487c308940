import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlogreg import CollinearityWarning, Logit, SeparationWarning


def get_tick_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize("intercept", [True, False])
def test_points_and_intervals_are_drawn_without_the_intercept(plot, binary, lines, intercept):
    summary = Logit(level=0.9, fit_intercept=intercept).fit(*binary).summary()
    ax = plot.odds_ratios(summary)
    assert get_tick_labels(ax) == ["x0", "x1"]
    assert_allclose(lines(ax)["1"], np.c_[summary.odds_ratio[-2:], [0, 1]])
    limits = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(np.log(limits), np.c_[summary.ci_low, summary.ci_high][-2:])
    assert ax.get_xscale() == "log"
    assert "90% interval" in ax.get_xlabel()


def test_each_class_is_drawn_against_the_first(plot, three, lines, legend):
    summary = Logit().fit(*three).summary()
    ax = plot.odds_ratios(summary)
    assert legend(ax) == ["b", "c"]
    assert ax.get_legend().get_title().get_text() == "against a"
    assert_allclose([lines(ax)[label][:, 0] for label in "bc"], summary.odds_ratio[:, 1:])
    assert (lines(ax)["b"][:, 1] < lines(ax)["c"][:, 1]).all()


def test_terms_stay_literal(plot, binary, rendered):
    X = pytest.importorskip("pandas").DataFrame(binary[0], columns=["$x$", "_a"])
    assert {"$x$", "_a"} <= rendered(plot.odds_ratios(Logit().fit(X, binary[1]).summary()))


def test_long_term_is_shortened(plot, binary):
    X = pytest.importorskip("pandas").DataFrame(binary[0], columns=["a" * 3000, "b"])
    labels = get_tick_labels(plot.odds_ratios(Logit().fit(X, binary[1]).summary()))
    assert len(labels[0]) <= 40 and labels[1] == "b"


def test_a_separated_term_gets_a_note(plot, binary, lines):
    X, y = binary
    with pytest.warns(SeparationWarning):
        summary = Logit().fit(np.c_[X, y * (np.arange(300) < 20)], y).summary()
    ax = plot.odds_ratios(summary)
    assert [(note.get_text(), note.get_position()[1]) for note in ax.texts] == [("infinite →", 2)]
    assert_allclose(lines(ax)["1"][:, 0], summary.odds_ratio[1:3])


def test_a_collinear_term_gets_a_note(plot, binary):
    X, y = binary
    with pytest.warns(CollinearityWarning):
        summary = Logit().fit(np.c_[X, X.sum(axis=1)], y).summary()
    assert [note.get_text() for note in plot.odds_ratios(summary).texts] == ["not estimable"]


def test_a_column_in_tiny_units_is_off_the_scale(plot, binary):
    summary = Logit().fit(binary[0] * [1, 0.005], binary[1]).summary()
    assert [note.get_text() for note in plot.odds_ratios(summary).texts] == ["← off the scale"]


def test_model_is_rejected_in_place_of_a_summary(plot, binary):
    with pytest.raises(TypeError, match=r"Logit\.summary\(\), got Logit"):
        plot.odds_ratios(Logit().fit(*binary))
