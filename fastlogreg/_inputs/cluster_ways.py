"""The forms of `clusters` that cluster in several ways."""

from typing import Any

import numpy as np

from .frames import as_frame
from .lazy_tables import get_column_names

MAX_CLUSTER_WAYS = 4  # each subset of them needs its own sums


def list_cluster_columns(clusters: Any) -> list[str] | None:
    """Return the names in a list of ways that has only names."""
    is_list = isinstance(clusters, list | tuple)
    return [*map(str, clusters)] if is_list and all(isinstance(c, str) for c in clusters) else None


def _list_ways(X: Any, clusters: Any) -> list | None:
    if isinstance(clusters, list | tuple):
        if not clusters:
            raise ValueError("clusters is an empty list")
        first = clusters[0]
        if not isinstance(first, str | bytes | tuple) and hasattr(first, "__len__"):
            return list(clusters)
        columns = X if isinstance(X, dict) else get_column_names(X)
        if not (isinstance(first, str) and len(columns)):
            return None
        if len(clusters) > MAX_CLUSTER_WAYS:  # probably a label for each row
            return list(clusters) if len(set(clusters) & set(columns)) == len(clusters) else None
        is_label_list = first not in columns and len(set(clusters)) < len(clusters)
        return None if is_label_list else list(clusters)
    if isinstance(clusters, np.ndarray):
        return list(clusters.T) if clusters.ndim == 2 and clusters.size else None
    if not hasattr(clusters, "columns"):
        return None
    if hasattr(clusters, "iloc"):  # a Series keeps its index, for the check of its alignment
        return [clusters[name] for name in clusters.columns]
    frame = as_frame(clusters)
    return None if frame is None else [column.data for column in frame.columns]


def split_cluster_ways(X: Any, rows: dict[str, Any]) -> dict[str, Any]:
    """Replace a list of names or of arrays, or a table, by "clusters", "clusters[1]" and so on."""
    if (ways := _list_ways(X, rows["clusters"])) is None:
        return rows
    if len(ways) > MAX_CLUSTER_WAYS:
        raise ValueError(
            f"clusters has {len(ways):,} columns, but errors can be clustered in at most"
            f" {MAX_CLUSTER_WAYS} ways"
        )
    return rows | {f"clusters[{i}]" if i else "clusters": way for i, way in enumerate(ways)}
