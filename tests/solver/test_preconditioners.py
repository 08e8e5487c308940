"""L-BFGS's history and preconditioners, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlogreg._kernels import core
from fastlogreg._solver.preconditioners.cholesky import Cholesky
from fastlogreg._solver.preconditioners.low_rank import LowRankSolver


def run_two_loop_recursion(gradient, pairs, scale):
    gradient, weights = gradient.copy(), []
    for displacement, change in reversed(pairs):
        weights.append(displacement @ gradient / (displacement @ change))
        gradient -= weights[-1] * change
    step = scale * gradient
    for displacement, change in pairs:
        step += (weights.pop() - change @ step / (displacement @ change)) * displacement
    return step


@pytest.mark.parametrize("size", [3, 1025, 70_001])
@pytest.mark.parametrize("capacity", [2, 5, 11])
def test_lbfgs_history_matches_the_two_loop_recursion(size, capacity):
    rng = np.random.default_rng(size)
    history, pairs = core.LbfgsHistory(capacity, size, 2), []
    theta, gradient = rng.standard_normal((2, size))
    for step in range(14):
        displacement = rng.standard_normal(size)
        change = displacement * rng.uniform(1, 3, size) * (-1 if step == 6 else 1)
        history.add(
            theta, gradient, theta := theta + displacement, gradient := gradient + change, False
        )
        is_accepted = step != 6  # that pair has negative curvature
        pairs = pairs[1 - capacity :] + [(displacement, change)] * is_accepted
        if step == 9:
            history.add_ridge(np.full(size, 0.5))
            pairs = [(displacement, change + 0.5 * displacement) for displacement, change in pairs]
        next_theta, expected = (
            history.reduce(gradient).copy(),
            run_two_loop_recursion(gradient, pairs, 0.3),
        )
        decrement = history.restore(next_theta, 0.3, theta, gradient)
        assert_allclose(theta - next_theta, expected, atol=1e-9)
        assert decrement == pytest.approx(expected @ gradient)


@pytest.mark.parametrize("outputs", [1, 3, 9])
def test_diagonal_preconditioner_centers_the_columns(outputs):
    rng = np.random.default_rng(outputs)
    (gradient, probe), inverse = rng.standard_normal((2, 13, outputs)), rng.random((13, outputs))
    mean, centering = np.append(rng.standard_normal(12), 0), np.eye(13)
    centering[:, -1] -= mean
    step, quadratic_form = core.solve_diagonal(gradient, probe, mean, inverse, outputs)
    assert_allclose(step.reshape(13, -1), centering.T @ (inverse * (centering @ gradient)))
    assert quadratic_form == pytest.approx((inverse * (centering @ probe) ** 2).sum())


@pytest.mark.parametrize("count", [1, 5])
def test_preconditioner_blocks_invert_their_matrix(count):
    rng = np.random.default_rng(count)
    loadings, diagonal = rng.standard_normal((4, 30)), rng.uniform(0.1, 1, 30)
    matrix = loadings.T @ loadings + np.diag(diagonal)
    right_sides, probes = rng.standard_normal((2, 30, count))
    for block in LowRankSolver(loadings, diagonal), Cholesky(matrix.copy()):
        solved, quadratic_forms = block.solve_with_forms(right_sides, probes)
        assert_allclose(matrix @ solved, right_sides)
        assert_allclose(quadratic_forms, np.diag(probes.T @ np.linalg.solve(matrix, probes)))
