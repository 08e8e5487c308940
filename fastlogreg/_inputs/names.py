"""Names of columns and levels, in terms and in messages."""

from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import Any

import numpy as np


def format_names(names: Iterable, limit: int = 8) -> str:
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return (
        ", ".join(repr(n.item() if isinstance(n, np.generic) else n) for n in names[:limit]) + more
    )


def format_segments(name: Any, knots: np.ndarray) -> list[str]:
    """As in "age[18, 25]", with as many digits as keep the knots distinct."""
    for digits in (6, 9, 12, 17):
        if len(set(labels := [f"{knot:.{digits}g}" for knot in knots.tolist()])) == len(knots):
            break
    return [f"{name}[{low}, {high}]" for low, high in pairwise(labels)]


def format_levels(name: Any, levels: Collection) -> list[str]:
    missing = "<missing>" if "missing" in levels else "missing"
    return [f"{name}[{missing if level is None else level}]" for level in levels]
