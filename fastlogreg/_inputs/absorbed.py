"""The columns of fixed effects. They travel as per-row arguments, and so are not features."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .columns import _read_discrete_values, factorize_values
from .levels import check_level_types, match_levels
from .names import format_names
from .training import TrainingData


class Levels(NamedTuple):
    values: np.ndarray  # sorted
    codes: np.ndarray  # int32, for each row


def convert_to_objects(values: np.ndarray) -> list:
    """As `tolist`, which would convert dates and times in nanoseconds to integers."""
    if values.dtype.kind not in "mM" or values.dtype == "M8[D]":
        return values.tolist()
    rounded = values.astype(f"{values.dtype.kind}8[us]")
    return rounded.tolist() if (rounded == values).all() else list(values)


def read_absorbed_names(absorb: Any) -> list[str]:
    names = [absorb] if isinstance(absorb, str) else absorb
    is_list = isinstance(names, list | tuple) or getattr(names, "ndim", 0) == 1
    if not (is_list and all(isinstance(name, str) for name in names)):
        raise TypeError(f"absorb must be a column name or a list of them, got {absorb!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"absorb names a column twice: {format_names(names)}")
    return [*map(str, names)]


def name_absorbed_arguments(names: Iterable[str]) -> dict[str, str]:
    return {f"absorb[{index}]": name for index, name in enumerate(names)}


def factorize_absorbed(rows: dict[str, Any], names: Iterable[str]) -> dict[str, Levels]:
    """`rows` has the columns that `name_absorbed_arguments` names."""
    levels = {}
    for argument, name in name_absorbed_arguments(names).items():
        label = f"The absorbed column {name!r}"
        values, codes = factorize_values(_read_discrete_values(rows[argument], label), label)
        levels[name] = Levels(values, codes.astype(np.int32, copy=False))
    return levels


def read_absorbed_levels(training: TrainingData, names: list[str]) -> dict[str, Levels]:
    if len(training.classes) > 2:
        raise ValueError(
            "Only binary classification is supported with absorb, but y has"
            f" {len(training.classes)} classes"
        )
    return factorize_absorbed(training.rows, names)


def resolve_levels(
    name: str, levels: Levels, known: Iterable[Mapping], is_active: np.ndarray | None
) -> list:
    """Return the key in `known` of each level. Only a row of zero weight may have a new one."""
    values, known = convert_to_objects(levels.values), list(known)
    unseen = [i for i, value in enumerate(values) if not any(value in keys for keys in known)]
    if not unseen:
        return values
    keys = [key for mapping in known for key in mapping]
    check_level_types(name, keys, values)
    matches = match_levels([values[i] for i in unseen], keys)
    counts = np.bincount(levels.codes, is_active, len(values))
    if new := [values[i] for i in unseen if counts[i] and values[i] not in matches]:
        raise ValueError(
            f"Column {name!r} has levels that were not seen in training: {format_names(new)}."
            " A new level of an absorbed column has no estimate."
        )
    return [matches.get(value, value) for value in values]
