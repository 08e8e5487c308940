import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path


def test_path_draws_each_coefficient_against_alpha(plot, binary, lines):
    path = logistic_path(*binary, alphas=8)
    ax = plot.path(path)
    assert ax.get_xscale() == "log"
    assert list(lines(ax)) == ["x0", "x1"]
    for j, drawn in enumerate(lines(ax).values()):
        assert_array_equal(drawn, np.c_[path.alphas, path.coefs[:, 0, j]])


def test_only_the_largest_are_named_and_the_lines_are_capped(plot, binary, legend):
    X = np.c_[np.random.default_rng(1).normal(size=(300, 600)), binary[0]]
    ax = plot.path(logistic_path(X, binary[1], alphas=[30, 20], l1_ratio=0), n_labels=2)
    assert legend(ax) == ["x600", "x601"]
    assert len(ax.collections[0].get_segments()) == 498


def test_path_of_several_classes(plot, three, lines):
    path = logistic_path(*three, alphas=5)
    drawn = lines(plot.path(path))
    assert len(drawn) == 6
    assert_array_equal(drawn["x1 (b)"][:, 1], path.coefs[:, 1, 1])
    drawn = lines(plot.path(path, class_="c"))
    assert sorted(drawn) == ["x0", "x1"]
    assert_array_equal(drawn["x0"][:, 1], path.coefs[:, 2, 0])


def test_terms_stay_literal(plot, binary, rendered):
    X = pytest.importorskip("pandas").DataFrame(binary[0], columns=["$x$", "_a"])
    assert {"$x$", "_a"} <= rendered(plot.path(logistic_path(X, binary[1], alphas=3)))


def test_an_alpha_of_zero_is_on_the_axis(plot, binary):
    ax = plot.path(logistic_path(*binary, alphas=[10, 1, 0]))
    assert ax.get_xscale() == "symlog"
    assert ax.get_xlim()[0] <= 0


def test_a_pipeline_names_the_terms_and_marks_the_choice(plot, binary, lines):
    search = LogisticRegressionCV(alphas=6)
    model = make_pipeline(PolynomialFeatures(2, include_bias=False), search).fit(*binary)
    drawn = lines(plot.path(model))
    assert_array_equal(drawn["x0 x1"][:, 1], search.path_.coefs[:, 0, 3])
    assert_array_equal(drawn[f"chosen alpha {search.alpha_:.3g}"][:, 0], search.alpha_)


def test_validation_curve_draws_means_and_standard_errors(plot, binary, lines):
    model = LogisticRegressionCV(alphas=6, l1_ratios=[0.0, 1.0], cv=4).fit(*binary)
    ax = plot.validation_curve(model)
    drawn = lines(ax)
    for i, name in enumerate(["l1_ratio 0", "l1_ratio 1"]):
        scores = model.scores_[:, i]
        mean, error = scores.mean(axis=0), scores.std(axis=0, ddof=1) / 2
        assert_allclose(drawn[name], np.c_[model.alphas_, mean])
        x, y = ax.collections[i].get_paths()[0].vertices.T
        assert_allclose([y[x == alpha].max() for alpha in model.alphas_], mean + error)
        assert_allclose([y[x == alpha].min() for alpha in model.alphas_], mean - error)
    assert_array_equal(drawn[f"chosen alpha {model.alpha_:.3g}"][:, 0], model.alpha_)
    assert ax.get_ylabel() == "held-out neg_log_loss"


@pytest.mark.parametrize("name", ["path", "validation_curve"])
def test_other_models_are_refused(plot, binary, name):
    with pytest.raises(TypeError, match="LogisticRegressionCV, got LogisticRegression"):
        getattr(plot, name)(LogisticRegression().fit(*binary))
    with pytest.raises(NotFittedError):
        getattr(plot, name)(LogisticRegressionCV())


def test_long_names_are_shortened_and_keep_the_layout(plot, binary, legend):
    X, y = pd.DataFrame(binary[0], columns=["a" * 3000 + "[end]", "b\n" * 1500]), binary[1]
    path_axes = plot.path(logistic_path(X, y, alphas=3))
    assert any(label.endswith("[end]") for label in legend(path_axes))
    for ax in (path_axes, plot.decision_boundary(LogisticRegression().fit(X, y), X, y)):
        ax.figure.canvas.draw()
        assert min(ax.get_position().size) > 0.3
