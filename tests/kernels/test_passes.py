"""Every storage, at sizes around the vector and block widths, against NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracles import Objective, fit_checked, make, make_sparse

from fastlogreg import Logit, cost, cost_and_gradient, reference
from fastlogreg._data.dataset import Dataset
from fastlogreg._data.design_matrix import DesignMatrix, SparseRows
from fastlogreg._data.products import compute_column_moments, compute_gram, multiply_transposed
from fastlogreg._data.repack import repack_for_fitting
from fastlogreg._inputs.arrays import read_array
from fastlogreg._kernels import core

SHAPES = [(1, 1), (3, 2), (7, 3), (9, 8), (33, 5), (70, 17), (261, 4), (530, 31), (300, 101)]
STORAGES = ["C", "F", "C32", "F32", "csr", "csr32", "codes", "mixed"]


def build_design(X, storage):
    """The design, and the values that it holds."""
    X = X.astype(np.float32) if storage.endswith("32") else X
    if storage[0] in "CF":
        return read_array(np.array(X, order=storage[0])), X
    X = (X > 0.5) * 1.0 if storage == "codes" else X * (X > 0)
    rows = SparseRows.from_scipy(sp.csr_array(X))
    if storage != "mixed":
        return DesignMatrix(
            *X.shape, sparse=rows._replace(values=None) if storage == "codes" else rows
        ), X
    positions = np.arange(0, X.shape[1], 2)
    sparse_part = SparseRows.from_scipy(sp.csr_array(X * (np.arange(X.shape[1]) % 2)))
    return DesignMatrix(*X.shape, X[:, positions], positions, sparse_part), X


def check_dual_correction(data, oracle, theta, rng):
    hessian_theta, direction = (
        theta + rng.standard_normal(len(theta)) / 10,
        rng.standard_normal(len(theta)),
    )
    sums = data.correct_dual(theta, direction, True, (hessian_theta, 1.0, None, 0, 0.0, False))
    p, hessian_p, K = np.exp(oracle.log_p(theta)), np.exp(oracle.log_p(hessian_theta)), oracle.K
    u = np.column_stack([np.zeros((len(p), int(K == 1))), oracle.X @ direction.reshape(-1, K)])
    change = hessian_p * (u - (hessian_p * u).sum(axis=1, keepdims=True))
    product, totals, magnitudes, _ = np.split(sums, np.cumsum([len(theta), 8, len(theta) - K]))
    np.testing.assert_allclose(product, oracle.hessian(hessian_theta) @ direction, atol=1e-10)
    assert totals[core.CHI_SQUARED] == pytest.approx(oracle.weight @ (change**2 / p).sum(axis=1))
    assert (
        1 - 1e-9 <= totals[core.SHRINKAGE] / (-change / p).max() ** 4 <= 64
    )  # one for each thread
    residuals = abs(p - np.eye(p.shape[1])[oracle.y])[:, -K:] * oracle.weight[:, None]
    np.testing.assert_allclose(
        magnitudes, (abs(oracle.X[:, :-1]).T @ residuals).ravel(), atol=1e-11
    )


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("classes", [2, 3, 5, 9])
def test_pass_results_match_numpy(storage, classes):
    for seed, (n, d) in enumerate(SHAPES):
        if n < classes or d * classes > 400:
            continue
        rng = np.random.default_rng(seed)
        X, y = make(n, d, classes, seed)
        design, X = build_design(X, storage)
        K = 1 if classes == 2 else classes
        weight = rng.random(n) if seed % 2 else None
        offset = rng.standard_normal((n, K)) if seed % 3 == 0 else None
        data = Dataset(
            design, y.astype(np.int32 if seed % 2 else np.uint8), classes, weight, offset
        )
        oracle = Objective(X, y, 0.0, sample_weight=weight, offset=offset)
        oracle.X[:, :-1] = X - data.center
        theta = rng.standard_normal((d + 1) * K) / 2
        evaluation, hessian = data.evaluate(theta, moments=True), oracle.hessian(theta)
        diagonal = hessian.diagonal().reshape(-1, K).sum(axis=1)
        assert evaluation.loss == pytest.approx(oracle.value(theta), rel=1e-13)
        assert evaluation.curvature == pytest.approx(diagonal[-1], rel=1e-12)
        np.testing.assert_allclose(evaluation.gradient, oracle.gradient(theta), atol=1e-11)
        np.testing.assert_allclose(evaluation.moments[:, 1], diagonal[:-1], atol=1e-11)
        np.testing.assert_allclose(data.compute_hessian(theta), hessian, atol=1e-11)
        columns = np.flatnonzero(rng.random(d) < 0.6)
        entries = (np.append(columns, d)[:, None] * K + np.arange(K)).ravel()
        submatrix = hessian[np.ix_(entries, entries)]
        np.testing.assert_allclose(data.compute_hessian(theta, columns), submatrix, atol=1e-11)
        root = data.approximate_hessian((theta, 1.0, None, 0, 0.0, True))
        np.testing.assert_allclose(root @ root.T, hessian, atol=1e-11)
        check_dual_correction(data, oracle, theta, rng)
        values = rng.standard_normal((n, K))
        np.testing.assert_allclose(
            multiply_transposed(data, values), (oracle.X.T @ values).ravel(), atol=1e-11
        )
        gram = (oracle.X.T * oracle.weight) @ oracle.X
        np.testing.assert_allclose(compute_gram(data, weight), gram, atol=1e-11)
        moments = np.column_stack([gram[-1], gram.diagonal()])[:-1]
        np.testing.assert_allclose(compute_column_moments(data), moments, atol=1e-11)
        log_p = oracle.log_p(theta)
        np.testing.assert_allclose(data.predict(theta, core.LOG_PROBABILITIES), log_p, atol=1e-13)
        np.testing.assert_allclose(
            data.predict(theta, core.PROBABILITIES), np.exp(log_p), rtol=1e-12
        )


@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cost_and_gradient_match_the_reference(loss, convert, dtype):
    for seed, (n, d) in enumerate([*SHAPES, (40_001, 13)]):
        rng = np.random.default_rng(seed)
        X, y, w = rng.standard_normal((n, d)).astype(dtype), rng.random(n), rng.standard_normal(d)
        options = dict(lambda_=seed, loss=loss, sample_weight=rng.random(n) if seed % 2 else None)
        actual = cost_and_gradient(convert(X), y, w, 0.3, **options)
        expected = reference.cost_and_gradient(X.astype(float), y, w, 0.3, **options)
        np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), rtol=1e-11, atol=1e-13)
        assert cost(convert(X), y, w, 0.3, **options) == actual[0]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(150_003, 3), (20_011, 29), (2_509, 301), (90_001, 49)])
def test_streamed_passes_match_numpy(shape, dtype):
    n, d = shape
    rng = np.random.default_rng(n)
    X, y = make(n, d)
    X, weight, offset = X.astype(dtype), rng.random(n), rng.standard_normal((n, 1))
    rows, columns = (
        Dataset(read_array(convert(X)), y.astype(np.uint8), 2, weight, offset, n_jobs=1)
        for convert in (np.ascontiguousarray, np.asfortranarray)
    )
    oracle = Objective(X, y, 0.0, sample_weight=weight, offset=offset)
    oracle.X[:, :-1] = X - rows.center
    base_theta = rng.standard_normal(d + 1) / d**0.5
    for theta in (3 * base_theta, base_theta * (np.arange(d + 1) % 100 == 1)):
        evaluation, column_major_evaluation = (
            data.evaluate(theta, moments=True) for data in (rows, columns)
        )
        assert evaluation.loss == pytest.approx(oracle.value(theta), rel=1e-12)
        np.testing.assert_allclose(evaluation.gradient, oracle.gradient(theta), atol=1e-8)
        np.testing.assert_allclose(
            evaluation.sums, column_major_evaluation.sums, rtol=1e-9, atol=1e-8
        )
        log_p = rows.predict(theta, core.LOG_PROBABILITIES)
        np.testing.assert_allclose(log_p, oracle.log_p(theta), atol=1e-12)
        scores = rows.predict(theta, core.SCORES)[:, 0]
        np.testing.assert_allclose(scores, log_p[:, 1] - log_p[:, 0], atol=1e-12)
        sampled_hessians = (
            data.approximate_hessian((theta, 0.05, None, 0, 0.0, False)) for data in (rows, columns)
        )
        np.testing.assert_allclose(*sampled_hessians, rtol=1e-9, atol=1e-8)


def test_small_losses_keep_relative_accuracy():
    X = np.full((100, 1), 80.0)
    J, dw, _ = cost_and_gradient(X, np.ones(100), [1.0])
    assert pytest.approx(np.exp(-80), rel=1e-14, abs=0) == J
    assert dw[0] == pytest.approx(-80 * np.exp(-80), rel=1e-14, abs=0)


@pytest.mark.parametrize("classes", [2, 4])
def test_sampled_hessian_approximates_the_exact_hessian(classes):
    X, y = make(20_000, 4, classes)
    data = Dataset(read_array(X), y.astype(np.uint8), classes)
    theta = np.random.default_rng(0).standard_normal(data.n_parameters) / 2
    exact = data.compute_hessian(theta)
    for scales in (None, np.ones(5)):
        error = data.approximate_hessian((theta, 0.2, scales, 0, 0.0, False)) - exact
        assert 0 < np.linalg.norm(error) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_repacking_dummies_preserves_values(order, dtype):
    rng = np.random.default_rng(0)
    X = np.array((rng.random((5003, 45)) < 0.03) * rng.integers(1, 3, 45), dtype, order=order)
    X[:, 7] = rng.standard_normal(len(X))
    packed = repack_for_fitting(read_array(X), None)
    assert packed.positions.tolist() == [7]
    np.testing.assert_array_equal(packed.to_centered_array().toarray(), X)


@pytest.mark.parametrize("classes", [2, 3])
def test_solver_kernels_reach_the_optimum(classes):
    fit_checked(*make(60, 4, classes))
    fit_checked(*make(300, 9, classes), l1_ratio=1.0, alpha=3.0)
    fit_checked(*make_sparse(3000, 120, 8, classes), l1_ratio=0.9, alpha=0.5)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    X, y = np.repeat([[0.0], [1.0]], 10, axis=0), np.repeat([0, 1, 1], [7, 3, 10])
    for convert in (X, sp.csr_array(X)):
        slope = Logit(firth=True).fit(convert, y).coef_[0, 0]
        assert slope == pytest.approx(np.log(10.5 / 0.5 / (3.5 / 7.5)), rel=1e-9)
