"""The fit of a model with absorbed fixed effects, and the covariance of its slopes."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._data.dataset import Dataset
from .._data.panel import Panel, compute_outcome_flags
from .._diagnosis.collinearity import has_full_rank
from .._diagnosis.level_graph import LevelGraph, drop_constant_levels
from .._diagnosis.panel_rank import (
    SlopeRank,
    find_free_levels,
    find_redundant_slopes,
    partial_out_effects,
)
from .._diagnosis.panel_separation import PanelFit, find_slope_signs, fit_panel
from .._diagnosis.screening import count_signs
from .._diagnosis.separation import Separation
from .._inputs.absorbed import Levels
from .._inputs.names import format_names
from .._solver.minimize import NotFiniteError
from .anova import JointTest
from .clusters import list_cluster_ways
from .covariance import Sandwich, estimate_sandwich
from .distribution import HypothesisTest
from .estimate import Estimate, build_distribution, build_information
from .fit_statistics import compute_fit_statistics

COVARIANCE_TOLERANCE = 1e-8  # of the regression of the slopes' columns on the fixed effects
LEVERAGE_SAMPLE_ROWS = 2000


class AbsorbedEstimate(NamedTuple):
    """Each list has an item for each dimension."""

    estimate: Estimate  # of the slopes
    rank: SlopeRank  # its `data` has the rows that were kept
    levels: list[np.ndarray]  # the codes of those that were kept
    effects: list[np.ndarray]  # of those levels
    rounds: list[np.ndarray]  # as from `drop_constant_levels`
    labels: np.ndarray  # of the kept rows, in their original order


def build_panel(
    data: Dataset, levels: dict[str, Levels]
) -> tuple[Panel, list[np.ndarray], np.ndarray]:
    """Return the informative rows, the rounds of `drop_constant_levels`, and the rows' flags."""
    if not np.isfinite(data.evaluate(np.zeros(data.n_parameters)).gradient).all():
        raise NotFiniteError  # also for a row that is dropped
    codes, flags = [column.codes for column in levels.values()], compute_outcome_flags(data)
    rounds = drop_constant_levels(codes, flags)
    if not flags.any():
        raise ValueError(
            f"absorb leaves no rows: y never varies within the levels of {format_names(levels)}"
        )
    return Panel(data, codes, flags), rounds, flags


def fit_absorbed(
    data: Dataset, levels: dict[str, Levels], level: float, cov_type: str, weight_type: str | None
) -> AbsorbedEstimate:
    panel, rounds, flags = build_panel(data, levels)
    graph, columns = LevelGraph(panel, panel.flags), np.arange(panel.slope_count)
    fit, separation = fit_panel(graph, columns), None
    is_free, rank = fit.is_free, fit.rank
    if fit.separated_count:
        is_free = find_free_levels(graph)
        if rank.redundant:
            rank = find_redundant_slopes(graph, is_free, columns)
    if len(fit.rank.columns) < len(rank.columns):
        fit = fit_panel(graph, rank.columns) if rank.redundant else fit
        assert fit.rank.null_space is not None
        signs = find_slope_signs(graph, rank, fit)
        separation = Separation(fit.rank.null_space, signs, count_signs(data))
    absorbed_count = len(panel.shifts) + int(np.count_nonzero(is_free[panel.slope_count :]))
    if weight_type == "sampling" and cov_type == "nonrobust":
        cov_type = "HC0"
    parameter_count, result = absorbed_count + len(rank.columns), fit.result
    null_model = panel.slopes.replace(intercept=True)
    statistics = compute_fit_statistics(null_model, result.loss, parameter_count, weight_type)
    options = cov_type, weight_type == "frequency", statistics["n_obs"]
    sandwich = _estimate_covariance(panel, fit, options, parameter_count - len(fit.rank.columns))
    active_count = data.n_rows if data.weight is None else np.count_nonzero(data.weight)
    statistics |= {
        "cov_type": cov_type,
        "lr_df": len(rank.columns),
        "lr_statistic": math.nan,  # the summary tests the slopes
        "cluster_counts": sandwich.way_counts,
        "absorbed": dict(zip(levels, graph.sizes, strict=True)),
        "n_absorbed": absorbed_count,
        "n_constant": int(active_count) - panel.data.n_rows,
        "n_determined": int(fit.separated_count if separation is None else fit.determined_count),
    }
    estimate = Estimate(
        np.append(result.theta[: panel.slope_count], 0.0),
        result.values,
        result.converged and separation is None,
        build_distribution(rank, level, sandwich, separation),
        separation,
        statistics,
        relative_gap=result.relative_gap,
    )
    effects = panel.split_effects(result.theta)
    graph.normalize_effects(effects)
    return AbsorbedEstimate(estimate, rank, panel.levels, effects, rounds, data.y[flags > 0])


def _estimate_covariance(
    panel: Panel, fit: PanelFit, options: tuple[str, bool, float], absorbed_count: int
) -> Sandwich:
    """`options` are those of `estimate_sandwich`."""
    count = panel.slope_count
    if fit.schur is None or not len(fit.rank.columns):
        return Sandwich(np.zeros((count, count)), np.empty((count, 0)))
    scores = panel.compute_scores(fit.result.theta, panel.data.offset)
    rows, theta = panel.slopes.replace(offset=scores), np.zeros(count + 1)
    # The Hessian is one negligible step old, and the information is stationary in the regression.
    data = partial_out_effects(fit.schur, rows, COVARIANCE_TOLERANCE, ~fit.is_free[:count])
    information = build_information(fit.rank, data.compute_hessian(theta), None)
    if options[0] == "nonrobust":
        return Sandwich(information.inverse, information.inverse[:, :0])
    sandwich = estimate_sandwich(data, theta, information, *options, absorbed_count)
    if _excludes_unit_leverage(rows, fit.rank.columns):
        return sandwich
    # A column that is zero outside one cluster no longer is, once the effects are partialled out.
    information = build_information(fit.rank, rows.compute_hessian(theta), None)
    directions = estimate_sandwich(rows, theta, information, *options).degenerate_directions
    directions = np.hstack([sandwich.degenerate_directions, directions])
    return sandwich._replace(degenerate_directions=directions)


def _excludes_unit_leverage(rows: Dataset, columns: np.ndarray) -> bool:
    """Whether the columns have full rank in each of two samples that share no cluster or row."""
    stride = rows.n_rows // max(LEVERAGE_SAMPLE_ROWS, 8 * len(columns)) + 1
    sample = np.arange(0, rows.n_rows, stride)
    halves = [rows.extras[name][sample] % 2 for name in list_cluster_ways(rows)]
    if not halves and "trials" not in rows.extras:
        return True  # a row of one trial that determines a coefficient is separated
    matrix = rows.design.take_rows(sample).to_centered_array()[:, columns]
    parities = halves or [np.arange(len(sample)) % 2]
    grams = ((part := matrix[p == half]).T @ part for p in parities for half in (0, 1))
    return all(has_full_rank(gram.toarray() if sp.issparse(gram) else gram) for gram in grams)


def create_absorbed_test(graph: LevelGraph) -> JointTest:
    """As `create_likelihood_test`; every reduced model keeps the fixed effects."""

    def test_jointly(terms: frozenset[int]) -> HypothesisTest:
        columns = np.delete(np.arange(graph.panel.slope_count), list(terms))
        fit = fit_panel(graph, columns)
        rank = fit.rank
        if fit.separated_count and rank.redundant:
            rank = find_redundant_slopes(graph, find_free_levels(graph), columns)
        return HypothesisTest(2 * fit.result.loss, -len(rank.columns), math.nan)

    return test_jointly
