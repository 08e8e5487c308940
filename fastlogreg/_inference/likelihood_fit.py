"""Fits of the ordinal and conditional models, with all that a summary needs from the rows."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._data.conditional_dataset import ConditionalDataset
from .._data.dataset import Dataset
from .._data.likelihood_dataset import LikelihoodDataset
from .._data.row_blocks import map_row_blocks, sum_row_blocks
from .._diagnosis.linear_algebra import invert_regularized
from .._diagnosis.margins import (
    Rank,
    compute_null_hessian,
    compute_scales,
    find_likelihood_separation,
    find_rank,
    minimize_likelihood,
)
from .._diagnosis.screening import SignCounts
from .._diagnosis.separation import Separation
from .anova import JointTest
from .clusters import ClusterSums, sum_by_cluster, sum_outer_products
from .covariance import (
    Information,
    Sandwich,
    count_repeats,
    count_residual_df,
    estimate_sandwich,
    find_single_cluster_directions,
)
from .distribution import HypothesisTest, SamplingDistribution
from .estimate import Estimate, build_information
from .fit_statistics import summarize_losses
from .likelihood_profile import compute_profile_limits


class FitOptions(NamedTuple):
    level: float
    cov_type: str
    weight_type: str | None
    intervals: str
    max_iter: int


def fit_likelihood(full: LikelihoodDataset, options: FitOptions) -> tuple[Rank, Estimate]:
    """The estimate's theta has the slopes, and then any cutpoints at the center.

    Its separation is over all the slopes, and its profile limits are NaN for the cutpoints.
    """
    null_hessian = compute_null_hessian(full)
    rank, kept = find_rank(full, null_hessian), np.arange(full.n_estimates)
    data = full.select_columns(rank.columns)
    if rank.redundant:
        kept = np.append(rank.columns, kept[full.n_columns :])
        null_hessian = null_hessian[np.ix_(kept, kept)]
    null_loss = data.compute_null_loss()
    if data.has_offset:
        null_loss = minimize_likelihood(data.select_columns(kept[:0])).loss
    result, size = minimize_likelihood(data, options.max_iter), data.n_estimates
    hessian = data.compute_hessian(result.theta)
    matrix, indices = hessian[:size, :size], np.arange(size)
    limits, directions, separation = np.zeros(size), np.empty((size, 0)), None
    if found := find_likelihood_separation(data, result.theta, matrix, null_hessian):
        free, separation = found
        information = build_information(free, matrix, separation)
        limits = _expand(separation.signs, free.columns, size, np.nan)
        directions = _expand(separation.span, free.columns, size)
    else:
        information = Information(matrix, indices, indices, invert_regularized(matrix))
    is_frequency = options.weight_type == "frequency"
    count = count_observations(data, is_frequency)
    statistics = summarize_losses(
        result.loss, null_loss, count, size, data.n_columns, options.weight_type
    )
    cov_type = options.cov_type
    if options.weight_type == "sampling" and cov_type == "nonrobust":
        cov_type = "HC0"
    sandwich = Sandwich(information.inverse, information.inverse[:, :0])
    if cov_type != "nonrobust":
        sandwich = _estimate_sandwich(data, result.theta, information, cov_type, is_frequency)
    statistics |= {"cov_type": cov_type, "intervals": options.intervals}
    statistics["cluster_counts"] = sandwich.way_counts
    distribution = SamplingDistribution(
        covariance=sandwich.covariance,
        level=options.level,
        limits=limits,
        separating_directions=directions,
        degenerate_directions=sandwich.degenerate_directions,
        term_scales=np.ones(size) if separation is None else compute_scales(data),
        null_space=directions[:, :0],
        cluster_count=sandwich.cluster_count,
        residual_df=sandwich.residual_df,
        is_indefinite=bool(sandwich.way_counts),
    )
    theta, profiles = result.theta[:size], None
    if options.intervals == "profile":
        slopes = distribution._replace(limits=np.where(indices < data.n_columns, limits, np.nan))
        profiles = compute_profile_limits(data, result.theta, hessian, information, slopes)
        profiles = _expand(profiles.T, kept, full.n_estimates, np.nan).T
    if rank.redundant:
        theta = _expand(theta, kept, full.n_estimates)
        distribution = _restore_redundant(distribution, rank, kept, compute_scales(full))
    if separation is not None:
        separation = _select_slopes(separation, limits, rank, full.n_columns)
    converged = result.converged and separation is None
    fields = distribution, separation, statistics, profiles, result.relative_gap
    return rank, Estimate(theta, result.values, converged, *fields)


def _expand(values: np.ndarray, indices: np.ndarray, size: int, fill: float = 0.0) -> np.ndarray:
    expanded = np.full((size, *values.shape[1:]), fill)
    expanded[indices] = values
    return expanded


def _restore_redundant(
    distribution: SamplingDistribution, rank: Rank, kept: np.ndarray, scales: np.ndarray
) -> SamplingDistribution:
    size = len(scales)
    return distribution._replace(
        covariance=_expand(_expand(distribution.covariance, kept, size).T, kept, size),
        limits=_expand(distribution.limits, kept, size, np.nan),
        separating_directions=_expand(distribution.separating_directions, kept, size),
        degenerate_directions=_expand(distribution.degenerate_directions, kept, size),
        term_scales=scales,
        null_space=np.linalg.qr(rank.null_space * scales.reshape(-1, 1)).Q,
    )


def _select_slopes(
    separation: Separation, limits: np.ndarray, rank: Rank, column_count: int
) -> Separation:
    """Return what a warning needs: signs of `rank.columns`, counts of all columns."""
    assert separation.sign_counts is not None
    *by_column, total = separation.sign_counts
    positive, negative = (
        _expand(counts[: len(rank.columns)], rank.columns, column_count) for counts in by_column
    )
    return Separation(
        np.empty((0, 0)), limits[: len(rank.columns)], SignCounts(positive, negative, total)
    )


def count_observations(data: LikelihoodDataset, is_frequency: bool) -> float:
    if is_frequency:
        return data.total_weight
    if data.weight is None or isinstance(data, ConditionalDataset):
        return float(data.n_rows)
    return float(np.count_nonzero(data.weight))


def _estimate_sandwich(
    data: LikelihoodDataset,
    theta: np.ndarray,
    information: Information,
    cov_type: str,
    is_frequency: bool,
) -> Sandwich:
    """The independent observations are the rows, or the groups of a conditional model."""
    count, rows = count_observations(data, is_frequency), data.rows
    total_weight = data.total_weight
    if isinstance(data, ConditionalDataset):
        total_weight = float(data.group_weights.sum())
        count = total_weight if is_frequency else len(data.group_weights)
        weight = np.zeros(rows.n_rows)  # so that clusters of dropped groups are not counted
        weight[data.layout.rows] = data.group_weights.repeat(data.layout.sizes)
        data = ConditionalDataset(rows := rows.replace(weight=weight), data.layout)
    mean_weight = total_weight / count
    if cov_type == "cluster":
        return estimate_sandwich(
            data, theta, information, cov_type, is_frequency, count, mean_weight=mean_weight
        )
    residual_df = count_residual_df(cov_type, count, len(information.matrix))
    meat, bread = _sum_meat(data, theta, is_frequency), information.inverse
    units = rows.extras.get("groups", np.arange(rows.n_rows))
    clustered = data.replace(extras=rows.extras | {"clusters": units})
    directions = find_single_cluster_directions(
        clustered, theta, information, meat / mean_weight, np.arange(int(units.max()) + 1)
    )
    meat *= count / residual_df if cov_type == "HC1" else 1
    return Sandwich(bread @ meat @ bread, directions * np.sqrt(mean_weight))


def _sum_meat(data: LikelihoodDataset, theta: np.ndarray, is_frequency: bool) -> np.ndarray:
    compute_scores = data.create_score_function(theta)

    def compute_unit_scores(block: Dataset, start: int) -> np.ndarray:
        scores = compute_scores(block, start)
        if not is_frequency:
            return scores
        repeats = count_repeats(block, True)
        return sp.diags_array(np.where(repeats > 0, repeats, 1) ** -0.5) @ scores

    def sum_groups(block: Dataset, start: int) -> ClusterSums:
        return sum_by_cluster([block.extras["groups"]], compute_unit_scores(block, start))

    def sum_rows(block: Dataset, start: int) -> np.ndarray:
        scores = compute_unit_scores(block, start)
        meat = scores.T @ scores
        return meat.toarray() if sp.issparse(meat) else meat

    if isinstance(data, ConditionalDataset):
        return sum_outer_products(map_row_blocks(data.rows, sum_groups))[0]
    return sum_row_blocks(data.rows, sum_rows)


def create_reduced_model_test(data: LikelihoodDataset) -> JointTest:
    """The rank is found again in each reduced model, where a redundant column may be needed."""

    def test_jointly(terms: frozenset[int]) -> HypothesisTest:
        reduced = data.select_columns(np.delete(np.arange(data.n_columns), list(terms)))
        columns = find_rank(reduced, compute_null_hessian(reduced)).columns
        loss = minimize_likelihood(reduced.select_columns(columns)).loss
        return HypothesisTest(2 * loss, -len(columns), np.nan)

    return test_jointly
