"""Dispatch of Dask collections and lazy tables to their readers, which are imported on use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import parameters
from .arrays import unwrap_container
from .lazy_tables import LazyTable, create_size_error, wrap_lazy_table
from .missing import MISSING_RULES
from .schema import Schema
from .training import TrainingData, get_row_columns, read_training
from .variables import get_named_column


def is_dask(X: Any) -> bool:
    return type(X) is not np.ndarray and hasattr(type(unwrap_container(X)), "__dask_graph__")


def is_lazy(X: Any) -> bool:
    """Whether X is a Dask collection or a lazy table."""
    return type(X) not in (np.ndarray, dict, list) and (
        is_dask(X) or wrap_lazy_table(X) is not None
    )


def read_source(
    X: Any,
    rows: dict[str, Any],
    intercept: bool,
    n_jobs: int | None,
    set_baselines: Callable[[Schema], Schema],
    allow_no_columns: bool = False,
    *,
    formula: str | None = None,
    missing: str = "raise",
    **curves: Any,
) -> TrainingData:
    """A value in `rows` may name a column of X. There is no intercept if `formula` removes it.

    `curves` are `bins` and `monotonic_cst`.
    """
    table = None if type(X) is np.ndarray else wrap_lazy_table(X)
    if table is not None:
        X, is_complete = table.read_head()
        table = None if is_complete else table
    if type(X) is np.ndarray or not (table or is_dask(X)):
        return read_training(
            X, rows, intercept, n_jobs, set_baselines, allow_no_columns, formula, missing, **curves
        )
    if formula is not None or curves.get("bins") is not None:
        raise _create_streaming_error("bins" if formula is None else "formula", table)
    from .chunk_survey import ReadOptions

    missing = parameters.check_choice("missing", missing, MISSING_RULES)
    options = ReadOptions(intercept, n_jobs, set_baselines, allow_no_columns, missing)
    if table is None:
        return _read_dask(X, rows, options)
    from .batches import read_large_table

    return read_large_table(table, X, rows, options)


def _create_streaming_error(option: str, table: LazyTable | None) -> TypeError:
    if table is not None:
        return create_size_error(option)
    return TypeError(
        f"{option} is not supported for a Dask X: prepare the columns in Dask, or compute X"
    )


def _read_dask(X: Any, rows: dict[str, Any], options: Any) -> TrainingData:
    from .chunks import read_chunks

    features = X = unwrap_container(X)
    named = {argument: name for argument, name in rows.items() if isinstance(name, str)}
    columns = rows | {argument: get_named_column(X, argument, n) for argument, n in named.items()}
    if named:
        features = X.drop(columns=list(dict.fromkeys(named.values())))
    return read_chunks(features, columns, options)._replace(row_columns=get_row_columns(rows))


def predict_lazily(
    method: Callable, X: Any, offset: Any, width: int | None, empty: np.ndarray
) -> Any:
    """A Dask array for a Dask X. A lazy table gives a NumPy array, in the query's row order."""
    if (table := wrap_lazy_table(X)) is not None:
        from .batches import predict_batches

        return predict_batches(method, table, offset)
    from .chunks import map_chunks

    return map_chunks(method, unwrap_container(X), offset, width, empty)
