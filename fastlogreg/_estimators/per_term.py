"""Parameters with a value for each column or term: `penalty_factor`, `bounds`, `monotonic_cst`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._inputs.curves import read_monotonic_signs
from .._inputs.schema import Schema, format_names


def read_penalty_factors(penalty_factor: Any, schema: Schema) -> np.ndarray:
    factors = read_per_term("penalty_factor", penalty_factor, schema, 1.0)
    if not np.all((factors >= 0) & (factors < np.inf)):
        raise ValueError("penalty_factor must be finite and not negative")
    return factors


def read_bounds(bounds: Any, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(bounds, Mapping) and all(np.shape(pair) == (2,) for pair in bounds.values()):
        bounds = [{name: pair[side] for name, pair in bounds.items()} for side in (0, 1)]
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (lower, upper), got {bounds!r}")
    lower = read_per_term("bounds", bounds[0], schema, -np.inf)
    upper = read_per_term("bounds", bounds[1], schema, np.inf)
    if (is_infeasible := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        terms = format_names(schema.get_terms()[is_infeasible])
        raise ValueError(f"bounds are crossed, leaving no feasible value for {terms}")
    return lower, upper


def add_monotonic_bounds(
    bounds: tuple[np.ndarray, np.ndarray] | None, monotonic_cst: Any, schema: Schema
) -> tuple[np.ndarray, np.ndarray] | None:
    """Bound the sign of each slope, segment, and step between ordered levels."""
    if not (column_signs := read_monotonic_signs(monotonic_cst, schema)).any():
        return bounds
    if unordered := [j for j in schema.levels if column_signs[j] and j not in schema.ordered]:
        names = format_names(map(schema.get_name, unordered))
        raise ValueError(f"monotonic_cst on the category {names} needs X in memory")
    counts = schema.get_term_counts()
    signs, ends = column_signs.repeat(counts), counts.cumsum()
    signs[ends[list(schema.missing_columns)] - 1] = 0
    for j in schema.ordered:
        if not schema.has_baseline(j):
            signs[ends[j] - counts[j]] = 0  # the first level's term is no step
        if None in schema.levels[j] and counts[j]:
            signs[ends[j] - 1] = 0
    lower, upper = bounds or (-np.inf, np.inf)
    lower = np.maximum(lower, np.where(signs > 0, 0.0, -np.inf))
    upper = np.minimum(upper, np.where(signs < 0, 0.0, np.inf))
    if (is_infeasible := lower > upper).any():
        terms = format_names(schema.get_terms()[is_infeasible])
        raise ValueError(f"bounds and monotonic_cst leave no feasible value for {terms}")
    return lower, upper


def read_per_term(name: str, argument: Any, schema: Schema, default: float) -> np.ndarray:
    """Return a value for each term, from a scalar, a value for each column or term, or a dict."""
    term_counts = schema.get_term_counts()
    term_count = int(term_counts.sum())
    if hasattr(argument, "to_dict") and getattr(argument, "index", None) is not None:
        is_labeled = argument.index.inferred_type == "string"  # a pandas Series, by column
        argument = argument.to_dict() if is_labeled else argument
    if isinstance(argument, Mapping):
        values = np.full(term_count, default)
        for indices, value in zip(
            schema.find_terms(argument, name), argument.values(), strict=True
        ):
            values[indices] = _read_floats(name, value, default)
        return values
    values = _read_floats(name, argument, default)
    if values.shape == (schema.n_features,):
        return np.repeat(values, term_counts)
    if values.shape not in ((), (term_count,)):
        terms = f" and {term_count} terms" * (term_count != schema.n_features)
        raise ValueError(
            f"{name} has the shape {values.shape}, but X has {schema.n_features} columns{terms}"
        )
    return np.broadcast_to(values, term_count)


def _read_floats(name: str, argument: Any, default: float) -> np.ndarray:
    if isinstance(argument, list | tuple):
        argument = [default if value is None else value for value in argument]
    try:
        values = np.array(default if argument is None else argument, np.float64)
    except TypeError, ValueError:
        raise TypeError(f"{name} must hold numbers, got {argument!r}") from None
    if np.isnan(values).any():
        raise ValueError(f"{name} has a missing value (NaN)")
    return values
