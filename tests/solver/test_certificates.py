"""The duality gap against an independent solver. FASTLOGREG_SEEDS=first:stop selects problems."""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import CollinearityWarning, LogisticRegression, SeparationWarning

sys.path.insert(0, str(Path(__file__).parent))
from problems import draw_problem
from reference_solver import build_objective, find_candidates, measure_gap

SEEDS = range(*map(int, os.environ.get("FASTLOGREG_SEEDS", "0:200").split(":")))


def fit_recording_warnings(problem, **options):
    with warnings.catch_warnings(record=True) as caught:
        for category in (ConvergenceWarning, SeparationWarning, CollinearityWarning):
            warnings.simplefilter("always", category)
        model = LogisticRegression(**problem.options, **options)
        model.fit(problem.X, problem.y, **problem.rows)
    return model, {warning.category for warning in caught}


def prepare_oracle(problem, model, categories):
    """A column that is reported as redundant is left out of the model that the gap refers to."""
    problem, objective = build_objective(problem)
    if CollinearityWarning in categories:
        is_free = (objective.ridge == 0) & (objective.l1 == 0)
        is_omitted = is_free & np.append(~model.coef_.any(axis=0), False).repeat(objective.K)
        objective.lower[is_omitted] = objective.upper[is_omitted] = 0
    return objective, find_candidates(problem, objective)


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_is_certified_and_at_the_optimum(seed):
    problem = draw_problem(seed)
    model, categories = fit_recording_warnings(problem)
    assert np.isfinite(model.coef_).all()
    assert model.converged_ != bool(categories - {CollinearityWarning})
    if SeparationWarning in categories:
        assert not np.all(problem.options["alpha"] * problem.options.get("penalty_factor", 1))
        return
    objective, candidates = prepare_oracle(problem, model, categories)
    value, gap = measure_gap(model, objective, candidates)
    assert gap <= model.relative_gap_ * value, "false certificate"
    assert model.converged_, "uncertified"
    assert model.relative_gap_ * value <= min(1e-6 * value, 0.01 * objective.weight.mean()) * 1.001


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_relative_gap_bounds_the_true_gap_at_every_iteration_count(seed):
    problem = draw_problem(seed)
    final, categories = fit_recording_warnings(problem)
    objective, candidates = prepare_oracle(problem, final, categories)
    candidates.append(objective.theta(final.coef_, final.intercept_))
    for max_iter in range(min(final.n_iter_[0], 25)):
        model, categories = fit_recording_warnings(problem, max_iter=max_iter)
        value, gap = measure_gap(model, objective, candidates, polishes=False)
        assert gap <= model.relative_gap_ * value
        assert model.converged_ != bool(categories - {CollinearityWarning})
        assert not model.converged_ or model.relative_gap_ <= 1e-6


def test_fit_terminates_if_line_searches_fail_with_and_without_damping():
    model, categories = fit_recording_warnings(draw_problem(115_063), max_iter=400)
    assert SeparationWarning in categories
    assert np.isfinite(model.coef_).all()


def test_lasso_does_not_treat_columns_with_a_shared_sentinel_as_duplicates():
    problem = draw_problem(116_398)
    model, categories = fit_recording_warnings(problem)
    value, gap = measure_gap(model, *prepare_oracle(problem, model, categories))
    assert gap <= model.relative_gap_ * value
    assert value == pytest.approx(model.costs_[-1] * problem.rows["sample_weight"].sum())


@pytest.mark.parametrize("seed", [108_168, 117_059, 119_439, 126_945, 129_131])
def test_nearly_piecewise_linear_problems_are_certified(seed):
    """Newton's method stalls on these, and the interior-point method finishes them."""
    test_fit_is_certified_and_at_the_optimum(seed)
