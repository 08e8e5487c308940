"""Sums of scores within clusters, and within the intersections of several ways of clustering."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._data.dataset import Dataset
from .._data.ranks import rank_values
from .._kernels import core


class ClusterSums(NamedTuple):
    keys: list[np.ndarray]  # each cluster's value in each way, in lexicographic order
    sums: np.ndarray


def list_cluster_ways(data: Dataset) -> list[str]:
    """Return the names in `extras`."""
    return [name for name in data.extras if name.startswith("clusters")]


def list_intersections(way_count: int) -> list[tuple[int, ...]]:
    """Return the non-empty sets of ways, beginning with the single ones."""
    ways = range(way_count)
    return [subset for size in ways for subset in combinations(ways, size + 1)]


def _encode_keys(keys: list[np.ndarray]) -> tuple[np.ndarray, int]:
    distinct, codes = rank_values(keys[0])
    for values in keys[1:]:
        inner_values, inner_codes = rank_values(values)
        distinct, codes = rank_values(codes * len(inner_values) + inner_codes)
    return codes, len(distinct)


def sum_by_cluster(
    keys: list[np.ndarray], rows: Any, factors: np.ndarray | None = None
) -> ClusterSums:
    """With `factors` as [row, class], sum each row's Kronecker product with its factors."""
    (codes, count), indices = _encode_keys(keys), np.arange(rows.shape[0] + 1)
    sums, members = [], np.empty(count, np.intp)
    for factor in [np.ones(len(codes))] if factors is None else factors.T:
        if sp.issparse(rows):
            sums.append(
                (sp.csc_array((factor, codes, indices), (count, len(codes))) @ rows).toarray()
            )
        else:
            sums.append(np.zeros((count, rows.shape[1])))
            rows = np.ascontiguousarray(rows)
            core.add_rows_by_group(codes, np.ascontiguousarray(factor), rows, sums[-1])
    members[codes] = indices[:-1]
    return ClusterSums([v[members] for v in keys], sums[0] if len(sums) == 1 else np.hstack(sums))


def merge_cluster_sums(parts: list[ClusterSums]) -> ClusterSums:
    if len(parts) == 1:
        return parts[0]
    keys = [*map(np.concatenate, zip(*(part.keys for part in parts), strict=True))]
    return sum_by_cluster(keys, np.concatenate([part.sums for part in parts]))


def sum_outer_products(parts: list[ClusterSums]) -> tuple[np.ndarray, int]:
    """Return the sum over clusters of s s', and their number.

    An intersection has about as many clusters as there are rows, so only those that may span
    several parts are merged: where each way's value does.
    """
    masks = [np.ones(len(part.sums), bool) for part in parts]
    for way in range(len(parts[0].keys)):
        values, codes = rank_values(np.concatenate([rank_values(p.keys[way])[0] for p in parts]))
        shared = values[np.bincount(codes) > 1]
        for part, mask in zip(parts, masks, strict=True):
            distinct, codes = rank_values(part.keys[way])
            mask &= (shared.searchsorted(distinct, "right") > shared.searchsorted(distinct))[codes]
    shared_parts, total, count = [], 0.0, 0
    for (keys, sums), mask in zip(parts, masks, strict=True):
        shared_parts.append(ClusterSums([key[mask] for key in keys], sums.compress(mask, axis=0)))
        own = sums.compress(~mask, axis=0)
        total, count = total + own.T @ own, count + len(own)
    merged = merge_cluster_sums(shared_parts).sums
    return total + merged.T @ merged, count + len(merged)
