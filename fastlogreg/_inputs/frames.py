"""Data frames and records of any library, as named typed columns."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from .arrays import FLOATS
from .typed_columns import Column, Kind, wrap_column

_NUMERIC_KINDS = (Kind.NUMBER, Kind.SPARSE)


class Frame:
    """A fixed-size list column `v` appears as the numeric columns `v[0]`, `v[1]` and so on."""

    def __init__(self, names: list, columns: Iterable, n_rows: int, native: Any = None) -> None:
        """`native` is a frame whose `to_numpy` can return all of its floats without a copy."""
        self.n_rows, self._native = n_rows, native
        self.names: list = []
        self.columns: list[Column] = []
        for name, values in zip(names, columns, strict=True):
            column = Column(values) if type(values) is np.ndarray else wrap_column(values)
            assert column is not None
            if column.kind is Kind.VECTOR:
                components = column.to_numbers().T
                self.names += (f"{name}[{i}]" for i in range(len(components)))
                self.columns += map(Column, components)
                self._native = None
            else:
                self.names.append(name)
                self.columns.append(column)
        if len(set(self.names)) < len(self.names):
            repeated = [name for name, count in Counter(self.names).items() if count > 1]
            raise ValueError(f"X has more than one column named {', '.join(map(repr, repeated))}")

    def select_columns(self, indices: list[int]) -> Frame:
        selected = Frame([], [], self.n_rows)
        selected.names = [self.names[j] for j in indices]
        selected.columns = [self.columns[j] for j in indices]
        return selected

    def numeric(self) -> list[bool]:
        """Whether each column has a numeric or boolean dtype."""
        return [column.kind in _NUMERIC_KINDS for column in self.columns]

    def numbers(self, indices: list[int]) -> np.ndarray:
        """Numeric columns as one float array, with NaN for a missing value."""
        if self._native is not None and indices == list(range(len(self.columns))):
            dtypes = {column.get_dtype() for column in self.columns}
            if len(dtypes) == 1 and _is_float_dtype(dtypes.pop()):
                numbers = self._native.to_numpy()
                if numbers.dtype in FLOATS:  # pandas' nullable floats may give objects
                    return numbers
        return stack_columns([self.columns[j].to_numbers() for j in indices], self.n_rows)


def _is_float_dtype(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):  # its str() takes several microseconds
        return dtype in FLOATS
    return str(dtype).lower() in ("float64", "float32")


def stack_columns(columns: list[np.ndarray], n_rows: int) -> np.ndarray:
    is_float32 = all(column.dtype == np.float32 for column in columns)
    stacked = np.empty((len(columns), n_rows), np.float32 if is_float32 else np.float64)
    for j, column in enumerate(columns):
        stacked[j] = column
    return stacked.T


def as_frame(X: Any) -> Frame | None:
    """None unless `X` is a data frame, a dict of values or of columns, or a list of dicts."""
    if isinstance(X, np.ndarray) or sp.issparse(X):  # a DOK matrix is a dict
        return None
    if isinstance(X, Frame):
        return X
    if isinstance(X, list | tuple):
        return read_records(X) if X and isinstance(X[0], Mapping) else None
    if (pandas := get_pandas()) and isinstance(X, pandas.DataFrame):
        # The public accessors build a Series for each column, which takes ten times as long.
        arrays = map(X._mgr.iget_values, range(len(names := _list_column_names(X.columns))))
        return Frame(names, arrays, len(X.index), X)
    if (polars := get_polars()) and isinstance(X, polars.DataFrame):
        return Frame(X.columns, X.get_columns(), len(X), X)
    if (pa := get_pyarrow()) and isinstance(X, pa.Table | pa.RecordBatch):
        return Frame(X.column_names, X.columns, len(X))
    if isinstance(X, dict):
        return _read_dict(X)
    if isinstance(X, nw.DataFrame):
        return as_frame(X.to_native())
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame: collect it first")
    return as_frame(frame.to_arrow()) if isinstance(frame, nw.DataFrame) else None


def _list_column_names(index: Any) -> list:
    """`index.tolist()`, which for Arrow strings takes longer than reading ten columns."""
    if type(values := index._values) is get_pandas().arrays.ArrowStringArray:
        names = values.__arrow_array__().to_pylist()
        if None not in names:
            return names
    return index.tolist()


def read_records(records: list | tuple) -> Frame:
    """Each mapping is a row."""
    names = list(records[0])
    for row, record in enumerate(records):
        if not isinstance(record, Mapping) or record.keys() != records[0].keys():
            raise ValueError(f"Row {row} of X is not a dict with the keys of row 0")
    columns = (np.fromiter((r[name] for r in records), object, len(records)) for name in names)
    return Frame(names, columns, len(records))


def _read_dict(X: dict) -> Frame:
    if not any(np.iterable(v) and not isinstance(v, str | bytes) for v in X.values()):
        return read_records([X])
    columns = [v if wrap_column(v) else np.array(v, object) for v in X.values()]
    if any(getattr(column, "ndim", 1) != 1 for column in columns) or (
        len({len(column) for column in columns}) > 1
    ):
        raise ValueError("A dict as X must hold only scalars, or only 1-D columns of one length")
    return Frame(list(X), columns, len(columns[0]))
