"""Each operation on a binned block equals the same on its dense expansion."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlogreg._data import products
from fastlogreg._data.dataset import Dataset, concatenate_datasets
from fastlogreg._data.design_matrix import DesignMatrix
from fastlogreg._data.repack import transpose_columns
from fastlogreg._inputs.schema import InputTable, Schema

pd = pytest.importorskip("pandas")

ROW_COUNT = 333
KNOTS = np.array([-1.0, -0.3, 0.0, 0.4, 2.0]), np.array([0.0, 1.0, 3.0])


@pytest.fixture(params=[(2, False), (2, True), (3, False), (6, True)], ids=str)
def pair(request):
    """A binned data set with dense and sparse columns too, and its expansion."""
    class_count, is_compact = request.param
    rng = np.random.default_rng(class_count)
    a, linear = rng.normal(size=(2, ROW_COUNT))
    b, level = rng.integers(5, size=ROW_COUNT), rng.choice(["p", "q"], ROW_COUNT)
    frame = pd.DataFrame({"a": a, "level": level, "linear": linear, "b": b})
    knots = KNOTS[0], None, None, KNOTS[1]
    schema = Schema(4, tuple(frame), {1: {"p": 0, "q": 1}}, knots=knots)
    design = schema.build_design_matrix(InputTable(frame))
    ramps = [
        ((x[:, None] - k[:-1]) / np.diff(k)).clip(0, 1) for x, k in zip((a, b), KNOTS, strict=True)
    ]
    if is_compact:
        ramps = [ramp.astype(np.float32) for ramp in ramps]
        binned = design.binned._replace(
            segments=design.binned.segments.astype(np.uint16),
            fractions=design.binned.fractions.astype(np.float32),
        )
        design = replace(design, binned=binned)
    X = np.column_stack([ramps[0], level == "p", level == "q", linear, ramps[1]])
    y = rng.integers(class_count, size=ROW_COUNT).astype(np.uint8)
    binned = Dataset(design, y, class_count, rng.integers(3, size=ROW_COUNT) * 1.0, n_jobs=1)
    return binned, binned.replace(design=DesignMatrix(*X.shape, X))


def draw_theta(data, seed=0):
    return np.random.default_rng(seed).normal(size=data.n_parameters) / 2


def assert_equal_results(pair, function):
    assert_allclose(*map(function, pair), rtol=1e-10, atol=1e-10)


def test_gradient_and_moments_equal_the_expansion(pair):
    assert_equal_results(pair, lambda data: data.evaluate(draw_theta(data), moments=True).sums)
    assert_equal_results(pair, products.compute_column_moments)
    assert_equal_results(pair, products.compute_column_means)


@pytest.mark.parametrize("columns", [None, [1, 3, 5, 8], [0, 2, 6, 7], [4]])
def test_hessian_equals_the_expansion(pair, columns):
    columns = columns and np.array(columns)
    assert_equal_results(pair, lambda data: data.compute_hessian(draw_theta(data), columns))


def test_hessian_root_squares_to_the_hessian(pair):
    theta = draw_theta(pair[0])
    root = pair[0].approximate_hessian((theta, 1.0, None, 0, 0.0, True))
    assert_allclose(root @ root.T, pair[1].compute_hessian(theta), atol=1e-9)


@pytest.mark.parametrize("fraction", [1.0, 0.4])
def test_dual_correction_and_magnitudes_equal_the_expansion(pair, fraction):
    theta, direction, earlier = (draw_theta(pair[0], seed) for seed in range(3))
    spec = earlier, fraction, None, 0, 0.0, False
    assert_equal_results(pair, lambda data: data.correct_dual(theta, direction / 99, True, spec))


@pytest.mark.parametrize("columns", [[1, 3, 5, 8], [0, 2, 6, 7], [4, 6], [3]])
def test_subsets_equal_the_expansion(pair, columns):
    def evaluate_subset(data):
        data = concatenate_datasets([data.take_rows(np.arange(5, 200, 3)), data])
        data = data.take_columns(np.array(columns))
        return data.evaluate(draw_theta(data)).sums[: data.n_parameters + 1]

    assert_equal_results(pair, evaluate_subset)


def test_copies_equal_the_expansion(pair):
    def transpose(data):
        return transpose_columns(data.design, data.center, 1).to_scipy(ROW_COUNT).toarray()

    assert_equal_results(pair, transpose)
    assert_equal_results(pair, lambda data: products.compute_row_gram(data, np.arange(9.0)))
