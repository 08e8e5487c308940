"""The `groups` or `clusters` of a batch: a key for each row, or the name of a column."""

from typing import Any

import narwhals as nw
import numpy as np

from ..._inputs.columns import check_index_alignment, check_length, read_clusters
from ..._inputs.missing import find_missing_values
from ..._inputs.schema import InputTable
from ..._inputs.typed_columns import take_values
from ..._inputs.variables import convert_to_indexable, resolve_column_names
from ..splits import make_indexable


def split_key_column(X: Any, argument: str, key: Any, keeps_column: bool) -> tuple[Any, Any]:
    """Return X without the column that `key` names, if it names one, and the key's values."""
    if not isinstance(key, str):
        check_index_alignment(X, **{argument: key})
        return X, key
    values = resolve_column_names(InputTable(X), {argument: key})[argument]
    if keeps_column:
        return X, values
    if isinstance(X, dict):
        return {name: column for name, column in X.items() if name != key}, values
    if isinstance(X, list | tuple):
        return [{k: v for k, v in record.items() if k != key} for record in X], values
    return nw.from_native(make_indexable(X)).drop(key).to_native(), values


def selects_columns(estimator: Any) -> bool:
    """Whether a formula names each column that the estimator uses, so that X may have others."""
    formula = getattr(estimator, "formula", None)
    return isinstance(formula, str) and "." not in formula


def encode_keys(
    argument: str, keys: Any, row_count: int, allows_missing: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct keys, and each row's index among them: -1 for a missing key."""
    if (values := convert_to_indexable(keys)) is None:
        raise TypeError(f"{argument} must be a column's name or have one value a row, got {keys!r}")
    check_length(argument, values, row_count)
    if not (allows_missing and (is_missing := find_missing_values(values)).any()):
        return _factorize_keys(argument, values, row_count)
    codes, rows = np.full(row_count, -1), np.flatnonzero(~is_missing)
    distinct, codes[rows] = _factorize_keys(argument, take_values(values, rows), len(rows))
    return distinct, codes


def _factorize_keys(argument: str, values: Any, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    codes = read_clusters(values, row_count, True, argument)
    rows = np.empty(int(codes.max()) + 1 if row_count else 0, np.int64)
    rows[codes] = np.arange(row_count)  # any row of each key
    return read_clusters(take_values(values, rows), len(rows), False, argument), codes
