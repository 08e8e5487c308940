"""The linearised covariance of a stratified design, whose units are sampled with replacement.

A sampling unit is a cluster within a stratum, or else a row. Units of zero weight stay in the
design with a score of zero, which is what the analysis of a subpopulation needs.
"""

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .covariance import (
    Information,
    Sandwich,
    find_single_cluster_directions,
    sum_cluster_scores,
    sum_meat,
)
from .row_products import arrange_by_term


def estimate_survey_sandwich(
    data: AbstractDataset, theta: np.ndarray, information: Information, row_count: float
) -> Sandwich:
    """`row_count` is the number of rows with positive weight."""
    bread, class_count = information.inverse, len(data.class_weights)
    strata, row_counts = _count_values(data, "strata")
    has_clusters = all(data.map_partitions(_has_clusters))
    if has_clusters:
        clusters = _count_values(data, "clusters")[0]
        data = data.transform_partitions(_nest_clusters, strata, clusters)
        unit_counts = np.bincount(_count_values(data, "clusters")[0] // len(clusters))
        units, scores = sum_cluster_scores(data, theta)
        unit_strata = units // len(clusters)
        active_strata, starts = np.unique(unit_strata, return_index=True)
        totals, unit_count = np.add.reduceat(scores, starts), len(units)
    else:
        data = data.transform_partitions(_nest_clusters, strata, None)
        active_strata, totals = sum_cluster_scores(data, theta)
        unit_counts, unit_count = row_counts, int(row_count)
    if single_count := np.count_nonzero(unit_counts[active_strata] == 1):
        unit = "cluster" if has_clusters else "row"
        raise ValueError(
            f"{single_count} of the {len(active_strata)} strata have only one {unit}, so their"
            " variance is undefined. Merge each with a similar stratum."
        )
    factors = unit_counts / np.maximum(unit_counts - 1, 1)
    directions = bread[:, :0]
    if has_clusters:
        meat, mean_weight = scores.T * factors[unit_strata] @ scores, data.total_weight / row_count
        directions = np.sqrt(mean_weight) * find_single_cluster_directions(
            data, theta, information, meat / mean_weight, units
        )
    else:
        scaled = data.transform_partitions(_scale_weights, np.sqrt(factors))
        options = theta, arrange_by_term(bread, class_count), False, False
        meat = scaled.sum_partitions(sum_meat, *options)[:-1].reshape(bread.shape)
    meat -= totals.T * (factors / unit_counts)[active_strata] @ totals
    term_count = len(information.matrix) // (class_count - 1)
    return Sandwich(
        bread @ meat @ bread,
        directions,
        unit_count if has_clusters else None,
        max(unit_count - len(active_strata) + 1 - term_count, 0),
        len(active_strata),
    )


def _has_clusters(data: Dataset) -> bool:
    return "clusters" in data.extras


def _get_values(data: Dataset, name: str) -> np.ndarray:
    """A design without `strata` has one stratum."""
    return data.extras[name] if name in data.extras else np.zeros(data.n_rows, np.int8)


def _count_partition_values(data: Dataset, name: str) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(_get_values(data, name), return_counts=True)


def _count_values(data: AbstractDataset, name: str) -> tuple[np.ndarray, np.ndarray]:
    parts = data.map_partitions(_count_partition_values, name)
    values, counts = map(np.concatenate, zip(*parts, strict=True))
    values, codes = np.unique(values, return_inverse=True)
    return values, np.bincount(codes, counts)


def _nest_clusters(data: Dataset, strata: np.ndarray, clusters: np.ndarray | None) -> Dataset:
    """Replace the clusters by codes of (stratum, cluster) pairs, or of the strata alone."""
    codes = strata.searchsorted(_get_values(data, "strata"))
    if clusters is not None:
        codes = codes * len(clusters) + clusters.searchsorted(data.extras["clusters"])
    return data.replace(extras=data.extras | {"clusters": codes})


def _scale_weights(data: Dataset, factors: np.ndarray) -> Dataset:
    weight = factors[data.extras["clusters"]]
    return data.replace(weight=weight if data.weight is None else weight * data.weight)
