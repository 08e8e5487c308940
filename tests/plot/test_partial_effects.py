import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from fastlogreg import LogisticRegression, Logit


@pytest.mark.parametrize("estimator", [Logit, LogisticRegression])
def test_partial_effect_draws_mean_predictions(plot, binary, lines, rendered, estimator):
    X, y = binary
    frame = pd.DataFrame({"x": X[:, 0], "v": X[:, 1], "g": np.resize(["$a$", "_b"], len(y))})
    model = estimator(formula="~ x * g + I(x**2) + v").fit(frame, y)
    ax = plot.partial_effect(model, frame, "x", groups="g")
    for x, risk in lines(ax)["_b"][::20]:
        assert_allclose(risk, model.predict_proba(frame.assign(x=x, g="_b"))[:, 1].mean())
    assert len(ax.collections) == 2 * (estimator is Logit)
    assert {"$a$", "_b"} <= rendered(ax) & rendered(plot.partial_effect(model, frame, "g"))
    with pytest.raises(ValueError, match="'z' is not a variable"):
        plot.partial_effect(model, frame, "z")


def test_partial_effects_of_all_classes_sum_to_one(plot, three, lines):
    curves = lines(plot.partial_effect(Logit(baseline="b").fit(*three), three[0], "x0"))
    assert_allclose(sum(curves[label][:, 1] for label in "abc"), 1)
    assert curves["a"][0, 1] > 0.9 and curves["c"][-1, 1] > 0.9


def test_influence_labels_the_largest_cooks_distance(plot, binary):
    model = Logit().fit(*binary)
    ax, result = plot.influence(model, *binary, n_labels=1), model.compute_diagnostics(*binary)
    row = result.cooks_distance.argmax()
    assert [text.get_text() for text in ax.texts] == [str(row)]
    assert_allclose(ax.texts[0].xy, [result.hat[row], result.deviance_residual[row]])


def test_roc_curve_has_the_area_of_scikit_learn(plot, binary, three, legend):
    X, y, weight = binary[0].round(), binary[1], 1 + np.arange(300) % 3
    model = LogisticRegression().fit(X, y)
    ax = plot.roc_curve(model, X, y, sample_weight=weight)
    area = roc_auc_score(y, model.predict_proba(X)[:, 1], sample_weight=weight)
    assert legend(ax) == [f"1: AUC {area:.3f}"]
    assert_allclose(np.trapezoid(*ax.lines[1].get_xydata().T[::-1]), area)
    assert len(legend(plot.roc_curve(Logit().fit(*three), *three))) == 3


@pytest.mark.parametrize("scale", ["linear", "symlog"])
def test_partial_effect_of_a_curve_has_its_knots_and_a_histogram(plot, binary, scale):
    X, y = binary[0].copy(), binary[1]
    X[0, 0], X[1:9, 0] = (1e6 if scale == "symlog" else 0), np.nan
    model = LogisticRegression(bins=5).fit(X, y)
    ax = plot.partial_effect(model, X, "x0")
    curve = dict(ax.lines[0].get_xydata())
    for knot in model.knots_["x0"]:
        rows = np.column_stack([np.full(len(X), knot), X[:, 1]])
        assert_allclose(curve[knot], model.predict_proba(rows)[:, 1].mean())
    heights, edges, _ = ax.patches[0].get_data()
    assert_allclose(heights / heights.sum(), np.histogram(X[:, 0], edges)[0] / (len(X) - 8))
    assert ax.get_xscale() == scale and ax.get_ylim()[0] == 0
