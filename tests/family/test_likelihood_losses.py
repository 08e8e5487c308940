"""The two compiled losses and their duality gaps, against plain NumPy."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from scipy.special import expit

from fastlogreg import CollinearityWarning, ConditionalLogit, OrdinalLogit, SeparationWarning
from fastlogreg._data.conditional_dataset import ConditionalDataset
from fastlogreg._data.dataset import Dataset
from fastlogreg._data.design_matrix import DesignMatrix, SparseRows
from fastlogreg._data.ordinal_dataset import OrdinalDataset


def compute_conditional_loss(scores, y, groups):
    """By the recursion over elementary symmetric polynomials, in logarithms."""
    loss = -scores @ y
    for group in np.unique(groups):
        logs = np.append(0.0, np.full(int(y[groups == group].sum()), -np.inf))
        for score in scores[groups == group]:
            logs[1:] = np.logaddexp(logs[1:], logs[:-1] + score)
        loss += logs[-1]
    return loss


def compute_ordinal_loss(scores, y, cutpoints):
    bounds = np.concatenate(([-np.inf], cutpoints, [np.inf]))
    return -np.log(expit(bounds[y + 1] - scores) - expit(bounds[y] - scores) + 1e-300).sum()


def create_problem(seed, row_count, group_count, scale=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(5, (row_count, 5)) * (rng.random((row_count, 5)) < 0.7)
    coef, groups = scale * rng.normal(size=5), rng.integers(group_count, size=row_count)
    ranks = np.digitize(X @ coef + rng.logistic(size=row_count), [-1, -0.8, 1]).astype(np.uint8)
    return X, coef, ranks, (ranks > 1).astype(np.uint8), groups


def create_mixed_design(X):
    sparse = SparseRows.from_scipy(sp.csr_array(X * [1, 0, 1, 0, 1]))
    return DesignMatrix(*X.shape, X[:, [1, 3]].copy(), np.array([1, 3]), sparse)


def assert_derivatives_match(data, theta):
    steps = 1e-5 * np.eye(len(theta))
    slopes = [(data.evaluate(theta + s).sums - data.evaluate(theta - s).sums) / 2e-5 for s in steps]
    hessian, slopes = data.compute_hessian(theta), np.array(slopes)
    assert_allclose(data.evaluate(theta).gradient, slopes[:, len(theta)], 1e-6, 1e-5)
    assert_allclose(hessian, slopes[:, : len(theta)], atol=1e-6 * abs(hessian).max())


@pytest.mark.parametrize("scale", [0.0, 1.0, 30.0])
@pytest.mark.parametrize(("row_count", "group_count"), [(300, 70), (400, 5), (2500, 1)])
def test_conditional_loss_matches_the_recursion(row_count, group_count, scale):
    X, coef, _, y, groups = create_problem(0, row_count, group_count)
    data = ConditionalDataset(Dataset(create_mixed_design(X), y, 2, extras={"groups": groups}))
    theta = np.append(scale * coef, 0.0)
    expected = compute_conditional_loss(X @ theta[:-1], y, groups)
    assert data.evaluate(theta).loss == pytest.approx(expected, 1e-12)
    assert_derivatives_match(data, theta)


@pytest.mark.parametrize("row_count", [5, 300, 20_000])
def test_ordinal_loss_matches_its_definition(row_count):
    X, coef, ranks, y, _ = create_problem(1, row_count, 1, 0.5)
    data = OrdinalDataset(Dataset(create_mixed_design(X), y, 2, extras={"ranks": ranks}), 4)
    theta = np.append(coef, [-1.0, 0.0, 0.1])
    expected = compute_ordinal_loss((X - data.center) @ coef, ranks, theta[5:])
    assert data.evaluate(theta).loss == pytest.approx(expected, 1e-11)
    assert_derivatives_match(data, theta)


def assert_gaps_bound_the_excess(fit, compute_loss, get_parameters, start):
    optimum = minimize(compute_loss, start, method="BFGS", options={"gtol": 1e-6}).fun
    gaps = []
    for max_iter in range(20):
        model = fit(max_iter)
        loss = compute_loss(get_parameters(model))
        assert model.relative_gap_ >= (loss - optimum) / loss - 1e-12
        gaps.append(model.relative_gap_)
        if model.converged_ and model.n_iter_ < max_iter:
            break
    assert gaps[-1] < 1e-9 and any(1e-9 < gap < np.inf for gap in gaps)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(6))
def test_ordinal_gap_bounds_the_excess_at_every_max_iter(seed):
    X, _, y, _, _ = create_problem(seed, 250, 1, 0.1 * 2.0 ** (seed % 4))
    assert_gaps_bound_the_excess(
        lambda max_iter: OrdinalLogit(max_iter=max_iter).fit(X, y),
        lambda t: compute_ordinal_loss(X @ t[:5], y, t[5] + np.append(0, np.exp(t[6:]).cumsum())),
        lambda m: np.concatenate([m.coef_[0], m.cutpoints_[:1], np.log(np.diff(m.cutpoints_))]),
        np.zeros(8),
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(6))
def test_conditional_gap_bounds_the_excess_at_every_max_iter(seed):
    X, _, _, y, groups = create_problem(seed, 120, [3, 6, 30][seed % 3], 0.2 + seed % 2 / 3)
    assert_gaps_bound_the_excess(
        lambda max_iter: ConditionalLogit(max_iter=max_iter).fit(X, y, groups=groups),
        lambda coef: compute_conditional_loss(X @ coef, y, groups),
        lambda model: model.coef_[0],
        np.zeros(5),
    )


@pytest.mark.parametrize("value", [1e4, 1e12, 1e100])
def test_a_huge_cell_that_agrees_with_its_outcome_changes_nothing(value):
    X, coef, ranks, y, groups = create_problem(2, 300, 30)
    row, column = ranks.argmax(), abs(coef).argmax()
    changed = X.copy()
    changed[row, column] = value * np.sign(coef[column])
    is_kept = np.arange(300) != row
    model = OrdinalLogit().fit(changed, ranks)
    assert model.converged_
    assert_allclose(model.coef_, OrdinalLogit().fit(X[is_kept], ranks[is_kept]).coef_, 1e-4)
    model = ConditionalLogit().fit(changed, y, groups=groups)
    expected = ConditionalLogit().fit(X[is_kept], y[is_kept], groups=groups[is_kept])
    assert model.converged_
    assert_allclose(model.coef_, expected.coef_, 1e-4)


def assert_warnings_match_the_constraints(constraints, fit):
    """A direction separates if it lowers none of the `constraints`, and raises one."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit()
    program = linprog(-constraints.sum(0), -constraints, np.zeros(len(constraints)), bounds=(-1, 1))
    expected = {
        SeparationWarning: program.fun < -1e-7,
        CollinearityWarning: np.linalg.matrix_rank(constraints) < constraints.shape[1],
    }
    assert {w.category for w in caught} == {kind for kind, holds in expected.items() if holds}


@pytest.mark.parametrize("seed", range(24))
def test_warnings_match_a_linear_program(seed):
    X, _, ranks, y, groups = create_problem(seed, 14 + seed, 1 + seed % 5, 1 + seed % 3)
    X[:, 3:] = X[:, 3:] > 1
    ranks = np.unique(ranks, return_inverse=True)[1]
    scaled = (sp.csr_array if seed % 2 else np.array)(X * [1e4, 1, 1e-3, 1, 10])
    cutpoints, lower, upper = np.eye(ranks.max()), ranks > 0, ranks < ranks.max()
    constraints = [[X[lower], -cutpoints[ranks[lower] - 1]], [-X[upper], cutpoints[ranks[upper]]]]
    assert_warnings_match_the_constraints(
        np.block(constraints), lambda: OrdinalLogit().fit(scaled, ranks)
    )
    events, others = np.nonzero((groups[:, None] == groups) & (y[:, None] > y))
    assert_warnings_match_the_constraints(
        X[events] - X[others], lambda: ConditionalLogit().fit(scaled, y, groups=groups)
    )
