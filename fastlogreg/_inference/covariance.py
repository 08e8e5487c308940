"""Sandwich estimates of the covariance, and the directions in which they are degenerate.

If a row or a cluster alone determines a direction of the coefficients (its leverage is 1), its
score along that direction is zero for any outcomes. The sandwich then omits that variance.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh, solve_triangular

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.likelihood_dataset import LikelihoodDataset
from .._data.row_blocks import map_row_blocks, sum_row_blocks
from .._diagnosis.linear_algebra import factorize_regularized
from .._kernels import core
from .clusters import (
    ClusterSums,
    list_cluster_ways,
    list_intersections,
    merge_cluster_sums,
    sum_by_cluster,
    sum_outer_products,
)
from .row_products import (
    arrange_by_term,
    compute_score_covariances,
    estimate_row_width,
    multiply_rowwise,
)

MAX_LEVERAGE = 1 - 1e-7  # a hat value beyond this is 1, up to rounding error
MIN_MEAT_EIGENVALUE = 1e-4  # relative to the information; above a converged fit's residual score


class Information(NamedTuple):
    matrix: np.ndarray  # of the coefficients that were not left out
    theta_indices: np.ndarray  # of those coefficients
    term_indices: np.ndarray  # of the same, among all coefficients
    inverse: np.ndarray  # over all coefficients, with zeros for those left out


class Sandwich(NamedTuple):
    covariance: np.ndarray
    degenerate_directions: np.ndarray  # D, where D D' approximates the omitted covariance
    cluster_count: int | None = None
    residual_df: int | None = None
    stratum_count: int | None = None
    way_counts: tuple[int, ...] = ()  # of the clusters in each way, if there are several


def count_repeats(data: Dataset, is_frequency: bool) -> np.ndarray:
    """Return the number of observations that each row represents."""
    if data.weight is None:
        return np.ones(data.n_rows)
    if not is_frequency:
        return (data.weight > 0) * 1.0
    trials = data.extras.get("trials", 1.0)
    return np.divide(data.weight, trials, out=np.zeros(data.n_rows), where=data.weight > 0)


def count_residual_df(cov_type: str, observation_count: float, rank: int) -> float:
    if cov_type != "HC0" and observation_count <= rank:
        raise ValueError(
            f"cov_type={cov_type!r} needs more observations than the {rank} coefficients"
        )
    return observation_count - rank


def estimate_sandwich(
    data: AbstractDataset,
    theta: np.ndarray,
    information: Information,
    cov_type: str,
    is_frequency: bool,
    observation_count: float,
    absorbed_count: int = 0,
    mean_weight: float | None = None,  # of an observation, if that is not a row
) -> Sandwich:
    """`absorbed_count` is the number of estimated coefficients that `information` lacks."""
    bread, rank = information.inverse, len(information.matrix) + absorbed_count
    residual_df = count_residual_df(cov_type, observation_count, rank)
    mean_weight, counts = mean_weight or data.total_weight / observation_count, list[int]()
    if cov_type == "cluster":
        meat, directions, counts = _compute_cluster_meat(data, theta, information, mean_weight)
        meat *= (observation_count - 1) / residual_df
    else:
        options = theta, arrange_by_term(bread, len(data.class_weights)), is_frequency
        sums = data.sum_partitions(sum_meat, *options, cov_type == "HC3")
        meat, directions = sums[:-1].reshape(bread.shape), np.empty((len(bread), 0))
        if sums[-1]:
            directions = bread @ np.vstack(data.map_partitions(_find_saturated_rows, *options)).T
        meat *= observation_count / residual_df if cov_type == "HC1" else 1
    cluster_count = min(counts, default=None)
    return Sandwich(
        bread @ meat @ bread,
        directions * np.sqrt(mean_weight),
        cluster_count,
        cluster_count and cluster_count - 1,
        way_counts=tuple(counts) if len(counts) > 1 else (),
    )


def _compute_cluster_meat(
    data: AbstractDataset, theta: np.ndarray, information: Information, mean_weight: float
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Return the meat, its degenerate directions, and the number of clusters in each way.

    Several ways are combined by inclusion and exclusion (Cameron, Gelbach and Miller, 2011).
    """
    scores = _collect_cluster_scores(data, theta)
    total, directions, counts = np.zeros(information.inverse.shape), [], []
    for index, parts in enumerate(scores):
        way_count = len(parts[0].keys)
        if way_count > 1:
            meat, count = sum_outer_products(parts)
        else:
            (clusters,), sums = merge_cluster_sums(parts)
            if (count := len(sums)) < 2:
                raise ValueError("clusters has only one cluster; robust errors need at least two")
            meat = sums.T @ sums
            arguments = information, meat / mean_weight, clusters, index
            directions.append(find_single_cluster_directions(data, theta, *arguments))
            counts.append(count)
        total -= (-1) ** way_count * count / (count - 1) * meat
    return total, np.hstack(directions), counts


def compute_residuals(data: Dataset, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    probabilities, residuals = data.compute_residuals(theta)
    return probabilities, residuals if data.n_outputs == 1 else residuals[:, 1:]


def compute_curvatures(probabilities: np.ndarray) -> np.ndarray:
    """Return each row's unweighted Hessian in its scores, without the baseline class."""
    curvatures = -probabilities[:, :, None] * probabilities[:, None]
    diagonal = np.arange(probabilities.shape[1])
    curvatures[:, diagonal, diagonal] = 0
    curvatures[:, diagonal, diagonal] = -curvatures.sum(axis=2)  # p (1 - p), accurate near p = 1
    return curvatures[:, 1:, 1:]


def _compute_hat_values(
    data: Dataset, matrix: Any, probabilities: np.ndarray, bread: np.ndarray, is_frequency: bool
) -> np.ndarray:
    """Return [row, class, class] without the baseline class, for one observation of each row."""
    hat_values = compute_curvatures(probabilities) @ compute_score_covariances(matrix, bread)
    if data.weight is not None:
        repeats = count_repeats(data, is_frequency)
        hat_values *= (data.weight / np.where(repeats > 0, repeats, 1))[:, None, None]
    return hat_values


def sum_meat(
    data: Dataset, theta: np.ndarray, bread: np.ndarray, is_frequency: bool, is_hc3: bool
) -> np.ndarray:
    """Return the flat meat, followed by the number of rows whose hat value is 1."""

    def sum_block(block: Dataset, start: int) -> np.ndarray:
        probabilities, residuals = compute_residuals(block, theta)
        matrix, saturated_count = block.build_model_matrix(), 0
        # Without trials, a zero residual means separation, so HC0 and HC1 need no hat values.
        if is_hc3 or "trials" in block.extras:
            hat_values = _compute_hat_values(block, matrix, probabilities, bread, is_frequency)
            if block.n_outputs == 1:
                is_saturated = hat_values[:, 0] > MAX_LEVERAGE
                residuals /= np.where(is_saturated, np.inf, 1 - is_hc3 * hat_values[:, 0])
                saturated_count = int(np.count_nonzero(is_saturated))
            else:
                complements = np.eye(block.n_classes - 1) * (1 + 1e-14) - hat_values
                residuals = np.linalg.solve(complements, residuals[:, :, None])[:, :, 0]
        if is_frequency:
            repeats = count_repeats(block, True)
            residuals = residuals / np.sqrt(np.where(repeats > 0, repeats, 1))[:, None]
        scores = multiply_rowwise(residuals, matrix)
        meat = scores.T @ scores
        return np.append(meat.toarray() if sp.issparse(meat) else meat, saturated_count)

    width = estimate_row_width(data.design, data.n_classes) if is_hc3 else 1
    return sum_row_blocks(data, sum_block, width=width)


def _find_saturated_rows(
    data: Dataset, theta: np.ndarray, bread: np.ndarray, is_frequency: bool
) -> np.ndarray:
    """Return the model matrix rows whose hat value is 1, each scaled so that x' H^-1 x = 1."""

    def scan_block(block: Dataset, start: int) -> np.ndarray:
        matrix, probabilities = block.build_model_matrix(), block.predict(theta, core.PROBABILITIES)
        hat_values = _compute_hat_values(block, matrix, probabilities, bread, is_frequency)
        rows = matrix[np.flatnonzero(hat_values > MAX_LEVERAGE)]
        rows = rows.toarray() if sp.issparse(rows) else rows
        return rows / np.sqrt((rows @ bread[:, :, 0, 0] * rows).sum(axis=1, keepdims=True))

    return np.vstack(map_row_blocks(data, scan_block))


def find_single_cluster_directions(
    data: AbstractDataset,
    theta: np.ndarray,
    information: Information,
    meat: np.ndarray,
    clusters: np.ndarray,
    way: int = 0,
) -> np.ndarray:
    """Return a basis of the directions that change the scores in one cluster only.

    Give each cluster a distinct factor u, and let H(u) be the Hessian with rows weighted by it.
    Those directions span the null space of H(u^2) - H(u) H^-1 H(u), which is semidefinite.
    """
    indices, theta_indices = information.term_indices, information.theta_indices
    meat = meat[np.ix_(indices, indices)]
    if core.invert(meat - MIN_MEAT_EIGENVALUE * information.matrix) > -np.inf:
        return np.empty((len(information.inverse), 0))
    factor = factorize_regularized(information.matrix)
    whitener = solve_triangular(factor, np.eye(len(factor)), lower=True)
    factors = np.random.default_rng(0).permutation(np.linspace(1, 2, len(clusters)))

    def compute_whitened_hessian(power: int) -> np.ndarray:
        hessian = data.sum_partitions(_compute_scaled_hessian, theta, clusters, factors**power, way)
        return whitener @ hessian[np.ix_(theta_indices, theta_indices)] @ whitener.T

    first_moment = compute_whitened_hessian(1)
    variance = compute_whitened_hessian(2) - first_moment @ first_moment
    # The meat excludes a direction that two clusters with nearly equal factors share.
    variance += MIN_MEAT_EIGENVALUE * (whitener @ meat @ whitener.T)
    condition = (information.matrix.diagonal() / factor.diagonal() ** 2).max()
    eigenvalues, eigenvectors = eigh(variance, driver="evd")
    eigenvectors = eigenvectors[:, eigenvalues < np.clip(1e-14 * condition, 1e-9, 1e-5)]
    directions = np.zeros((len(information.inverse), eigenvectors.shape[1]))
    directions[indices] = whitener.T @ eigenvectors
    return directions


def _compute_scaled_hessian(
    data: Dataset, theta: np.ndarray, clusters: np.ndarray, factors: np.ndarray, way: int
) -> np.ndarray:
    # A cluster that `clusters` lacks has zero weight, so its factor is arbitrary.
    values = data.extras[list_cluster_ways(data)[way]]
    weight = factors.take(clusters.searchsorted(values), mode="clip")
    weight = weight if data.weight is None else weight * data.weight
    return data.replace(weight=weight).compute_hessian(theta)


def sum_cluster_scores(data: AbstractDataset, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted clusters that have positive weight, and the sum of each one's scores."""
    keys, sums = merge_cluster_sums(_collect_cluster_scores(data, theta)[0])
    return keys[0], sums


def _collect_cluster_scores(data: AbstractDataset, theta: np.ndarray) -> list[list[ClusterSums]]:
    """Return each partition's sums of scores, for each of `list_intersections`."""
    return [*map(list, zip(*data.map_partitions(_sum_cluster_scores, theta), strict=True))]


def _sum_cluster_scores(data: Dataset | LikelihoodDataset, theta: np.ndarray) -> list[ClusterSums]:
    compute_scores = None
    if isinstance(data, LikelihoodDataset):
        compute_scores = data.create_score_function(theta)
        data = data.rows
    ways = list_cluster_ways(data)

    def sum_block(block: Dataset, start: int) -> list[ClusterSums]:
        if compute_scores is None:
            residuals, matrix = compute_residuals(block, theta)[1], block.build_model_matrix()
        else:
            residuals, matrix = np.ones((block.n_rows, 1)), compute_scores(block, start)
        keys = [block.extras[name] for name in ways]
        if block.weight is not None and not (rows := block.weight > 0).all():
            residuals, matrix, keys = residuals[rows], matrix[rows], [key[rows] for key in keys]
        return [
            sum_by_cluster([keys[way] for way in subset], matrix, residuals)
            for subset in list_intersections(len(ways))
        ]

    parts = zip(*map_row_blocks(data, sum_block), strict=True)
    return [merge_cluster_sums(list(blocks)) for blocks in parts]
