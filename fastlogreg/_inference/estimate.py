"""Unpenalised fits to full precision, with everything that a summary needs from the rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from .._data.products import compute_column_moments
from .._diagnosis.collinearity import ColumnRank
from .._diagnosis.free import UnpenalizedColumns
from .._diagnosis.linear_algebra import invert_regularized
from .._diagnosis.overlap import get_identified_indices
from .._diagnosis.separation import Separation
from .._solver.minimize import FULL_PRECISION, NotFiniteError, Solver, SolverSettings
from .covariance import Information, Sandwich, estimate_sandwich
from .distribution import SamplingDistribution
from .firth import TEST_TOLERANCE, FirthObjective
from .fit_statistics import compute_fit_statistics
from .likelihood_profile import compute_profile_limits
from .profile import Profile
from .survey import estimate_survey_sandwich


class Estimate(NamedTuple):
    theta: np.ndarray
    values: list[float]  # the objective after each iteration
    converged: bool
    distribution: SamplingDistribution
    separation: Separation | None
    statistics: dict[str, Any]
    profiles: np.ndarray | None = None  # lower limits, upper limits and, for Firth, p-values
    relative_gap: float | None = None  # Firth's objective is not convex, and has no duality gap


def fit_maximum_likelihood(
    free: UnpenalizedColumns, level: float, cov_type: str, weight_type: str | None, intervals: str
) -> Estimate:
    data = free.data
    result = Solver(data, SolverSettings(FULL_PRECISION)).minimize(free.pin(free.penalty))
    theta = result.theta
    if free.redundant:
        theta[free.pinned_entries] = 0
    hessian = data.compute_hessian(theta)
    separation = free.find_separation(theta, hessian=hessian)[1]
    information = build_information(free, hessian, separation)
    statistics = compute_fit_statistics(data, result.loss, len(information.matrix), weight_type)
    if weight_type == "sampling" and cov_type == "nonrobust":
        cov_type = "HC0"
    statistics["cov_type"], statistics["intervals"] = cov_type, intervals
    sandwich = Sandwich(information.inverse, information.inverse[:, :0])
    if cov_type == "survey":
        sandwich = estimate_survey_sandwich(data, theta, information, statistics["n_obs"])
        statistics["n_strata"] = sandwich.stratum_count
    elif cov_type != "nonrobust":
        options = cov_type, weight_type == "frequency", statistics["n_obs"]
        sandwich = estimate_sandwich(data, theta, information, *options)
        statistics["cluster_counts"] = sandwich.way_counts
    distribution = build_distribution(free, level, sandwich, separation)
    profiles = None
    if intervals == "profile":
        profiles = compute_profile_limits(data, theta, hessian, information, distribution)
    converged = result.converged and separation is None
    return Estimate(
        theta,
        result.values,
        converged,
        distribution,
        separation,
        statistics,
        profiles,
        result.relative_gap,
    )


def _get_kept_indices(free: ColumnRank) -> np.ndarray:
    """Return the indices of the coefficients that were not left out."""
    data = free.data
    class_count, size = len(data.class_weights), data.n_columns + data.intercept
    if not free.redundant:
        return np.arange((class_count - 1) * size)
    terms = np.concatenate(([0], free.columns + 1)) if data.intercept else free.columns
    return (np.arange(class_count - 1)[:, None] * size + terms).ravel()


def build_information(
    free: ColumnRank, hessian: np.ndarray, separation: Separation | None
) -> Information:
    data, kept = free.data, _get_kept_indices(free)
    theta_indices = get_identified_indices(data, free.columns)
    matrix = hessian.take(theta_indices, axis=0).take(theta_indices, axis=1)
    if separation is not None:
        # Any generalised inverse gives the right covariance for the terms that stay finite.
        scales = np.sqrt(matrix.diagonal()) + 1e-150
        basis = np.linalg.qr(separation.span * scales[:, None])[0] * scales[:, None]
        matrix += basis @ basis.T
    inverse = kept_inverse = invert_regularized(matrix)
    if free.redundant:
        size = (data.n_columns + data.intercept) * (len(data.class_weights) - 1)
        inverse = np.zeros((size, size))
        inverse[np.ix_(kept, kept)] = kept_inverse
    return Information(matrix, theta_indices, kept, inverse)


def build_distribution(
    free: ColumnRank, level: float, sandwich: Sandwich, separation: Separation | None
) -> SamplingDistribution:
    data, size = free.data, len(sandwich.covariance)
    scales, limits = np.ones(data.n_columns + data.intercept), np.zeros(size)
    null_space, directions = np.empty((len(scales), 0)), np.empty((size, 0))
    if free.redundant or separation is not None:
        squares = data.sum_partitions(compute_column_moments)[:, 1] / data.total_weight
        scales[int(data.intercept) :] = np.sqrt(np.where(squares > 1e-290, squares, 1.0))
        kept, limits = _get_kept_indices(free), np.full(size, np.nan)
        limits[kept] = 0 if separation is None else separation.signs
        if free.null_space is not None:
            null_space = np.linalg.qr(free.null_space * scales[:, None])[0]
        if separation is not None:
            directions = np.zeros((size, separation.span.shape[1]))
            directions[kept] = separation.span
    return SamplingDistribution(
        covariance=sandwich.covariance,
        level=level,
        limits=limits,
        separating_directions=directions,
        degenerate_directions=sandwich.degenerate_directions,
        term_scales=scales,
        null_space=null_space,
        cluster_count=sandwich.cluster_count,
        residual_df=sandwich.residual_df,
        is_indefinite=bool(sandwich.way_counts),
    )


def fit_firth(free: UnpenalizedColumns, level: float, weight_type: str | None) -> Estimate:
    data = free.data
    indices = get_identified_indices(data, np.arange(data.n_columns))
    kept, identity = _get_kept_indices(free), np.eye(data.n_parameters)
    objective = FirthObjective(data, np.delete(np.arange(data.n_parameters), indices[kept]))
    modes, values = objective.find_modes(data.compute_null_theta())
    best = modes[0]
    if not best.value < math.inf:
        raise NotFiniteError
    covariance = best.covariance[np.ix_(indices, indices)]
    distribution = build_distribution(free, level, Sandwich(covariance, covariance[:, :0]), None)
    z, profiles = distribution.get_critical_value(), np.full((3, len(indices)), np.nan)
    for term in kept.tolist():
        is_intercept = indices[term] == data.n_columns
        contrast = np.append(-data.center, 1.0) if is_intercept else identity[indices[term]]
        profile = Profile(objective, modes, contrast)
        limits = profile.find_limit(-z), profile.find_limit(z)
        profiles[:, term] = *limits, chdtrc(1, profile.compute_statistic_at_zero())
    statistics = compute_fit_statistics(data, best.loss, len(kept), weight_type)
    null = objective.minimize(data.compute_null_theta(), identity[free.columns], TEST_TOLERANCE)[0]
    statistics["lr_statistic"] = max(2 * (null.value - best.value), 0.0) * bool(len(free.columns))
    statistics["cov_type"], statistics["intervals"] = "nonrobust", "profile"
    converged = best.decrement <= 1e-8
    theta = best.next_theta if converged else best.theta
    values = values or [best.value]
    return Estimate(theta, values, converged, distribution, None, statistics, profiles)
