import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from fastlogreg import Descent, LogisticRegression


def find_artists(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def get_boundary(ax):
    paths = [path for contour in find_artists(ax, "boundary") for path in contour.get_paths()]
    return np.concatenate([path.vertices for path in paths])


def get_pixels(ax):
    """The shading, and the point that each of its values stands for."""
    (image,) = ax.images
    values, (left, right, bottom, top) = np.asarray(image.get_array()), image.get_extent()
    assert image.origin == "lower"
    xs, ys = np.linspace(left, right, values.shape[1]), np.linspace(bottom, top, len(values))
    return values, np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize("threshold", [0.5, 0.1, 0.9])
def test_boundary_lies_at_the_models_threshold(plot, binary, threshold):
    model = LogisticRegression(threshold=threshold).fit(*binary)
    ax = plot.decision_boundary(model, *binary)
    assert_allclose(model.predict_proba(get_boundary(ax))[:, 1], threshold)


def test_shading_is_the_probability_and_points_are_the_rows(plot, binary, legend):
    X, y = binary
    model = LogisticRegression().fit(X, y)
    ax = plot.decision_boundary(model, X, y)
    values, points = get_pixels(ax)
    assert_allclose(values.ravel(), model.predict_proba(points)[:, 1])
    assert ax.images[0].get_clim() == (0, 1)
    for label, dots in enumerate(find_artists(ax, "rows")):
        assert_array_equal(dots.get_offsets(), X[y == label])
    assert legend(ax) == ["0", "1"]
    assert ax.figure.axes[1].get_ylabel() == "probability of 1"


@pytest.mark.parametrize("steepness", [1, 300])
def test_a_descent_on_squares_draws_the_unit_circle(plot, binary, steepness):
    model = Descent([steepness, steepness], -steepness)
    points = get_boundary(plot.decision_boundary(model, *binary, transform=np.square))
    assert_allclose(np.hypot(*points.T), 1, atol=1e-3)
    assert_allclose(np.ptp(points, axis=0), 2, atol=1e-2)


def test_a_search_over_a_pipeline_gives_its_curve_and_threshold(plot, binary):
    model = make_pipeline(PolynomialFeatures(3), LogisticRegression(threshold=0.3))
    search = GridSearchCV(model, {"logisticregression__alpha": [1, 2]}, cv=2).fit(*binary)
    points = get_boundary(plot.decision_boundary(search, *binary))
    assert_allclose(search.predict_proba(points)[:, 1], 0.3, atol=1e-3)


def test_threshold_and_offset_arguments(plot, binary):
    model = LogisticRegression().fit(*binary, offset=binary[0][:, 0])
    points = get_boundary(plot.decision_boundary(model, *binary, threshold=0.7, offset=1.0))
    assert_allclose(model.predict_proba(points, offset=1.0)[:, 1], 0.7)


@pytest.mark.parametrize(("b", "threshold"), [(100, 0.5), (0, 0.0), (0, 1.0)])
def test_no_line_where_the_prediction_never_changes(plot, binary, b, threshold):
    ax = plot.decision_boundary(Descent([1, 1], b), *binary, threshold=threshold)
    assert not find_artists(ax, "boundary")
    assert len(find_artists(ax, "rows")) == 2


def test_several_classes_meet_where_the_likeliest_two_tie(plot, three, legend):
    model = LogisticRegression().fit(*three)
    ax = plot.decision_boundary(model, *three)
    p = np.sort(model.predict_proba(get_boundary(ax)))
    assert_allclose(p[:, -1], p[:, -2], atol=0.02)
    assert legend(ax) == ["a", "b", "c"]
    values, points = get_pixels(ax)
    colours = np.array([dots.get_facecolor()[0, :3] for dots in find_artists(ax, "rows")])
    hues = (1 - colours) / np.linalg.norm(1 - colours, axis=1, keepdims=True)
    shaded_as = ((1 - values.reshape(-1, 3)) @ hues.T).argmax(axis=1)
    assert_array_equal(model.classes_[shaded_as], model.predict(points))


def test_one_feature_gives_the_s_curve(plot, binary):
    X, y = binary[0][:, :1], binary[1]
    ax = plot.decision_boundary(Descent([2], -1), X, y, threshold=0.8)
    ((x, p),) = [line.get_data() for line in find_artists(ax, "probability")]
    assert_allclose(p, 1 / (1 + np.exp(1 - 2 * x)))
    (line,) = find_artists(ax, "boundary")
    assert_allclose(line.get_xdata(), (np.log(4) + 1) / 2)
    assert_array_equal(find_artists(ax, "rows")[1].get_offsets(), np.c_[X, y][y == 1])


def test_one_feature_and_several_classes(plot, three):
    X, y = three[0][:, :1], three[1]
    model = LogisticRegression().fit(X, y)
    ax = plot.decision_boundary(model, X, y)
    curves = find_artists(ax, "probability")
    expected = model.predict_proba(curves[0].get_xdata()[:, None])
    assert_allclose([curve.get_ydata() for curve in curves], expected.T)
    cuts = sorted(line.get_xdata()[0] for line in find_artists(ax, "boundary"))
    assert_allclose(cuts, -np.diff(model.intercept_) / np.diff(model.coef_[:, 0]))


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames_name_the_axes_literally(plot, binary, rendered, library):
    module = pytest.importorskip(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    X = make({"$x$": binary[0][:, 0], r"_a $\bad{$": binary[0][:, 1]})
    y = np.array(["$y$", "_b $z$"])[binary[1]]
    ax = plot.decision_boundary(LogisticRegression().fit(X, y), X, y)
    assert {"$x$", r"_a $\bad{$", "$y$", "_b $z$", "probability of _b $z$"} <= rendered(ax)


def test_the_caller_can_still_set_a_formula(plot, binary, rendered):
    ax = plot.decision_boundary(Descent([1, 1]), *binary)
    ax.set_xlabel("$x_1$")
    assert "x1" in rendered(ax)
    assert "$x_1$" not in rendered(ax)


def test_a_pipeline_can_pick_columns_by_name(plot, binary):
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(binary[0], columns=["u", "v"])
    model = make_pipeline(make_column_transformer((StandardScaler(), ["v"])), LogisticRegression())
    ax = plot.decision_boundary(model.fit(X, binary[1]), X, binary[1])
    assert np.ptp(get_boundary(ax)[:, 1]) < 1e-9
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "v")


def test_many_rows_are_thinned_but_a_rare_class_stays(plot):
    X = np.random.default_rng(0).normal(size=(1_000_000, 2))
    y = np.arange(len(X)) < 7
    ax = plot.decision_boundary(Descent([1, 1]), X, y)
    assert [len(dots.get_offsets()) for dots in find_artists(ax, "rows")] == [2999, 7]
    assert ax.get_legend().get_title().get_text() == "3,006 of 1,000,000 rows"
    assert ax.get_xlim()[1] > X[:, 0].max()


def test_sparse_rows_a_constant_column_and_the_callers_axes(plot, plt):
    own = plt.Figure().subplots()
    X = sp.csr_array([[0.0, 5.0], [2.0, 5.0]])
    assert plot.decision_boundary(Descent([1, 0], -1), X, [0, 1], own) is own
    assert_allclose(get_boundary(own)[:, 0], 1)
    assert own.get_ylim() == (4, 6)
    assert not plt.get_fignums()


def test_bad_input_is_named_and_opens_no_figure(plot, plt, binary, three):
    X, y = binary
    model = Descent([1, 1])
    with pytest.raises(ValueError, match="one or two columns"):
        plot.decision_boundary(model, np.c_[X, X], y)
    with pytest.raises(ValueError, match="y holds 2, but the classes are 0, 1"):
        plot.decision_boundary(model, X, y + 1)
    with pytest.raises(ValueError, match="300 rows, but y has 299"):
        plot.decision_boundary(model, X, y[1:])
    with pytest.raises(ValueError, match="row 1, column 'x0'"):
        plot.decision_boundary(model, [[0, 0], [np.nan, 0]], [0, 1])
    with pytest.raises(ValueError, match="threshold applies to two classes"):
        plot.decision_boundary(LogisticRegression().fit(*three), *three, threshold=0.3)
    with pytest.raises(NotFittedError):
        plot.decision_boundary(LogisticRegression(), X, y)
    pd = pytest.importorskip("pandas")
    with pytest.raises(TypeError, match="unlike 'job'"):
        plot.decision_boundary(model, pd.DataFrame({"age": [1, 2], "job": ["a", "b"]}), [0, 1])
    assert not plt.get_fignums()
