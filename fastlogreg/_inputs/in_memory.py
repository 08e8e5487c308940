"""The X of a call that cannot work in chunks."""

from typing import Any

from .lazy_tables import collect_small_table
from .source import is_dask


def read_in_memory(X: Any, caller: str) -> Any:
    """Return X, with a small lazy table collected."""
    if is_dask(X):
        raise TypeError(f"{caller} needs X in memory, but X is in Dask")
    return collect_small_table(X, caller)
