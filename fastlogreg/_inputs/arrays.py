"""Arrays and sparse matrices."""

from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from .._data.design_matrix import DesignMatrix, SparseRows
from .._data.threads import sum_ranges
from .typed_columns import Kind, wrap_column

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def _get_exact_float(dtype: np.dtype) -> type:
    """float32 if it holds every value of `dtype` exactly, else float64."""
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64


def read_array(X: Any) -> DesignMatrix:
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype not in FLOATS or not X.size:
        if hasattr(X, "to_scipy_sparse"):  # an array of the `sparse` package
            X = X.to_scipy_sparse()
        if sp.issparse(X):
            return _read_sparse(X)
        X = _convert_to_floats(X)
        if not X.shape[1]:
            return DesignMatrix(X.shape[0], 0, np.empty(X.shape))
    flags = X.flags
    if not (flags.aligned and (flags.forc or (X.itemsize in X.strides and min(X.strides) > 0))):
        X = X.copy(order="K")
    return DesignMatrix(X.shape[0], X.shape[1], X)


def unwrap_container(X: Any) -> Any:
    """The array inside an xarray.DataArray, or the frame inside a Narwhals LazyFrame."""
    if isinstance(X, nw.LazyFrame):
        return X.to_native()
    return X.data if hasattr(type(X), "dims") and hasattr(type(X), "data") else X


def convert_to_numpy(values: Any) -> np.ndarray:
    """Any array or column, with NaN for a missing number, and float32 for bfloat16 and its like."""
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        return np.ma.filled(values.astype(np.float64), np.nan)
    column = None if isinstance(values, np.ndarray | list) else wrap_column(values)
    if column is not None and column.kind in (Kind.NUMBER, Kind.SPARSE, Kind.VECTOR):
        return column.to_numbers()
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.from_dlpack(values, device="cpu")
    array = np.asarray(values)
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32)
    return array


def _convert_to_floats(X: Any) -> np.ndarray:
    X = convert_to_numpy(X)
    if X.dtype.kind in "mMSUVT":
        raise TypeError(
            f"X holds {X.dtype} values, not numbers. Pass text and categories in a data frame."
        )
    if X.dtype.kind in "biuf" and X.ndim == 2 and len(X):
        return X.astype(_get_exact_float(X.dtype), copy=False)
    return check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X")


def _read_sparse(X: Any) -> DesignMatrix:
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        check_array(X, accept_sparse=True, input_name="X")  # for its message
        raise ValueError(f"X must be a 2-D matrix of numbers, not {X.dtype} of shape {X.shape}")
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]:,} columns, and the limit is {2**31 - 1:,}")
    _check_indices(X)  # before SciPy's conversions, which trust them
    rows = SparseRows.from_scipy(X.tocsr())
    if X.dtype not in FLOATS and rows.values is not None:
        rows = rows._replace(values=rows.values.astype(_get_exact_float(X.dtype)))
    return DesignMatrix(X.shape[0], X.shape[1], sparse=rows)


def _check_indices(X: Any) -> None:
    if X.format == "coo":
        for indices, limit in zip(X.coords, X.shape, strict=True):
            _check_range(indices, limit)
    elif X.format in ("csr", "csc", "bsr"):
        shape = X.shape[::-1] if X.format == "csc" else X.shape
        n_major, limit = np.floor_divide(shape, X.blocksize) if X.format == "bsr" else shape
        starts = X.indptr
        if (
            len(starts) != n_major + 1
            or starts[0] != 0
            or starts[-1] > min(len(X.indices), len(X.data))
            or (n_major > 1 and (starts[1:] < starts[:-1]).any())
            or starts[-1] < 0
        ):
            raise ValueError("X is not a valid sparse matrix: its indptr is out of order or range")
        _check_range(X.indices[: starts[-1]], limit)


def _check_range(indices: np.ndarray, limit: int) -> None:
    unsigned = indices.view(f"u{indices.itemsize}")  # a negative index becomes a large unsigned one

    def count_invalid(start: int, stop: int) -> int:
        return int(unsigned[start:stop].max(initial=0) >= limit)

    if sum_ranges(count_invalid, len(indices), len(indices) / 6, None):
        index = indices[(unsigned >= limit).argmax()]
        raise ValueError(f"X is not a valid sparse matrix: index {index} is out of range {limit}")
