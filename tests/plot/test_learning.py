import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastlogreg import Descent, LogisticRegression, gradient_descent


def test_a_descents_costs_start_at_step_zero(plot, binary):
    descent = gradient_descent(*binary, n_iter=30, tol=0)
    (line,) = plot.learning_curve(descent).lines
    assert_array_equal(line.get_xydata(), np.c_[np.arange(31), descent.costs])


def test_a_models_costs_start_at_iteration_one(plot, binary):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(*binary)
    (line,) = plot.learning_curve(model).lines
    assert_array_equal(line.get_ydata(), model[-1].costs_)
    assert_array_equal(line.get_xdata()[[0, -1]], [1, model[-1].n_iter_[0]])


def test_curves_that_share_axes_differ_and_keep_their_labels(plot, binary, rendered):
    descent = gradient_descent(*binary, n_iter=3, tol=0)
    ax = plot.learning_curve(descent, label="_a")
    first, second = plot.learning_curve(descent, ax, label="$x$").lines
    assert first.get_color() != second.get_color()
    assert first.get_linestyle() != second.get_linestyle()
    assert {"_a", "$x$", "iteration", "cost J"} <= rendered(ax)


def test_what_has_no_costs_is_refused(plot):
    with pytest.raises(ValueError, match="made by hand"):
        plot.learning_curve(Descent([1.0]))
    with pytest.raises(TypeError, match="got list"):
        plot.learning_curve([1.0, 0.5])
