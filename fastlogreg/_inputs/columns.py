"""Arguments with one value a row: labels, weights and offsets."""

import sys
import warnings
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas
from sklearn.exceptions import DataConversionWarning

from .._data.ranks import rank_narrow_integers
from .._kernels import core
from .arrays import convert_to_numpy
from .frames import as_frame
from .typed_columns import Column, Kind, factorize_fixed_width, wrap_column

PACKAGE_PATHS = (str(Path(__file__).parents[1]),)  # warnings point at the caller's line
MAX_FLOAT = sys.float_info.max
MAX_FIXED_WIDTH = 64  # characters; longer labels stay objects, or each prediction would be as wide
_BINARY_SCAN_DTYPES = {np.dtype(name) for name in ("bool", "uint8", "int64", "float64")}


def read_labels(y: Any, n_rows: int) -> np.ndarray:
    """The labels in the dtype of `classes_`."""
    labels = _read_label_column(y, n_rows)
    if isinstance(labels, np.ndarray) and labels.dtype.kind not in "OT":
        return labels
    classes, codes = _factorize_labels(labels, y)
    return classes.take(codes)


def read_classes(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of `y`, and each row's index among them."""
    labels = _read_label_column(y, n_rows)
    if isinstance(labels, np.ndarray) and labels.dtype in _BINARY_SCAN_DTYPES:
        codes = np.empty(len(labels), np.uint8)
        class_rows = core.encode_binary_labels(
            labels if labels.flags.carray else np.require(labels, None, ("C", "A")), codes
        )
        is_integral = labels.dtype.kind != "f"
        if class_rows and (is_integral or all(labels[row].is_integer() for row in class_rows)):
            return labels.take(class_rows), codes
    classes, codes = _factorize_labels(labels, y)
    if (
        classes.dtype.kind in "fc"
        and not (np.isfinite(classes) & (classes == classes.round())).all()
    ):
        raise ValueError(
            "Unknown label type: continuous. y must hold class labels, but it has"
            f" {len(classes):,} distinct values, with fractions or infinity among them."
            " Pass shares as proba=, or counts of events with trials=."
        )
    return classes, codes


def _read_label_column(y: Any, n_rows: int) -> np.ndarray | Column:
    if type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind != "V":
        return y
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None")
    labels = _read_discrete_values(y, "y")
    if isinstance(labels, Column):
        check_length("y", labels.data, n_rows)
    elif labels.shape[1:] not in ((), (1,)) or not labels.ndim:
        remedy = ". For counts of events, pass trials=" * (labels.shape[1:] == (2,))
        raise ValueError(
            f"y should be a 1d array of labels, but its shape is {labels.shape}{remedy}"
        )
    else:
        check_length("y", labels, n_rows)
    if len(getattr(y if isinstance(labels, Column) else labels, "shape", ())) == 2:
        message = "A column-vector y was passed when a 1d array was expected. It is read as one."
        warnings.warn(message, DataConversionWarning, skip_file_prefixes=PACKAGE_PATHS)
    return labels if isinstance(labels, Column) else labels.reshape(n_rows)


def _read_discrete_values(values: Any, name: str) -> np.ndarray | Column:
    """Text and categories keep their container, which factorizes without an object a row."""
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise ValueError(f"{name} has a missing value in row {values.mask.argmax()}")
    if isinstance(values, list | tuple):
        # NumPy would pad every string to the longest, and turn a NaN among them into "nan".
        types = set(map(type, values))
        has_text = any(issubclass(t, str | bytes | list | tuple) for t in types)
        return np.array(values, object if has_text else None)
    column = _wrap_single_column(values)
    if column is not None and column.kind in (Kind.TEXT, Kind.CATEGORY, Kind.ORDERED):
        return column.data if type(column) is Column else column
    return convert_to_numpy(values)


def _wrap_single_column(values: Any) -> Column | None:
    """The adapter of a column, or of a frame's only column."""
    if isinstance(values, np.ndarray | list | tuple):
        return None
    if (column := wrap_column(values)) is not None:
        return column
    frame = as_frame(values) if hasattr(values, "columns") else None
    return frame.columns[0] if frame is not None and len(frame.columns) == 1 else None


def _factorize_labels(labels: np.ndarray | Column, y: Any) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = factorize_values(labels, "y")
    if isinstance(y, list | tuple) and classes.dtype == object:
        is_short = (isinstance(c, str | bytes) and len(c) <= MAX_FIXED_WIDTH for c in classes)
        classes = np.array(classes.tolist()) if all(is_short) else classes
    return classes, codes


def check_length(name: str, values: Any, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but {name} has {len(values):,}")


def get_code_dtype(n_classes: int) -> type:
    return np.uint8 if n_classes <= 256 else np.int32


def factorize_values(values: np.ndarray | Column, name: str) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, but in one scan, and a missing value is an error."""
    if isinstance(values, Column) or values.dtype.kind in "OT":
        return _factorize_column(values if isinstance(values, Column) else Column(values), name)
    if len(values) > 1000 and (ranked := rank_narrow_integers(values)):  # such as person numbers
        return ranked[0], ranked[1].astype(get_code_dtype(len(ranked[0])))
    distinct, codes = factorize_fixed_width(values)
    if distinct.dtype.kind in "fmM" and np.isnan(distinct).any():
        raise ValueError(f"{name} has a missing value (NaN) in row {np.isnan(values).argmax()}")
    ordered = np.sort(distinct)
    if distinct.dtype.kind in "bfc":  # equal values, such as 0.0 and -0.0, can differ in bytes
        ordered = np.unique(ordered)
    return ordered, _remap_codes(codes, ordered.searchsorted(distinct), len(ordered))


def _factorize_column(column: Column, name: str) -> tuple[np.ndarray, np.ndarray]:
    coded = column.factorize()
    counts = coded.count_rows()
    present = {value for value, count in zip(coded.values, counts, strict=True) if count}
    if None in present:
        row = np.array([value is None for value in coded.values])[coded.codes].argmax()
        raise ValueError(f"{name} has a missing value in row {row}")
    try:
        ordered = sorted(present)
    except TypeError:
        types = sorted({type(value).__name__ for value in present})
        raise TypeError(f"{name} mixes values of the types {', '.join(types)}") from None
    indices = {value: i for i, value in enumerate(ordered)}
    new_codes = np.array([indices.get(value, 0) for value in coded.values])
    is_numeric = all(isinstance(value, int | float) for value in ordered)
    distinct = np.array(ordered) if is_numeric else np.fromiter(ordered, object, len(ordered))
    return distinct, _remap_codes(coded.codes, new_codes, len(ordered))


def _remap_codes(codes: np.ndarray, new_codes: np.ndarray, n_values: int) -> np.ndarray:
    # Unlike `take`, indexing does not copy the codes to 64 bits, but it is slower on few rows.
    table: np.ndarray = new_codes.astype(get_code_dtype(n_values))
    return table.take(codes) if len(codes) < 2**17 else table[codes]


def read_numbers(
    name: str,
    values: Any,
    shape: tuple[int, ...],
    low: float = -MAX_FLOAT,
    high: float = MAX_FLOAT,
) -> np.ndarray:
    """A contiguous float64 array of this shape, within these limits. It may be the caller's own."""
    numbers = _convert_to_floats(name, values)
    if numbers.shape != shape:
        if numbers.ndim == 0:
            numbers = np.full(shape, numbers)
        elif numbers.shape == (*shape, 1):
            numbers = numbers[..., 0]
        else:
            if numbers.ndim == len(shape):
                check_length(name, numbers, shape[0])
            raise ValueError(f"{name} has the shape {numbers.shape}, but it must be {shape}")
    if not numbers.flags.carray:
        numbers = np.require(numbers, None, ("C", "A"))
    if not core.is_within(numbers, numbers.size, low, high):
        index = np.argwhere(~((numbers >= low) & (numbers <= high)))[0]
        value, where = numbers[tuple(index)], " and column ".join(map(str, index))
        problem = "is negative" if high == MAX_FLOAT else f"is not between {low:g} and {high:g}"
        problem = f"{problem} ({value:g})" if np.isfinite(value) else f"has {describe(value)}"
        raise ValueError(f"{name} {problem} in row {where}")
    return numbers


def _convert_to_floats(name: str, values: Any) -> np.ndarray:
    is_plain = type(values) is np.ndarray and values.dtype.kind != "V"
    numbers = values if is_plain else convert_to_numpy(values)
    if numbers.dtype.kind == "O" and hasattr(values, "fillna"):
        numbers = values.to_numpy(na_value=np.nan)  # pandas' NA has no float value
    try:
        return numbers.astype(
            np.float64, copy=False, casting="unsafe" if numbers.dtype.kind == "O" else "same_kind"
        )
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None


def describe(value: float) -> str:
    return "a missing value (NaN)" if value != value else f"infinity ({value})"


def read_weights(weights: Any, n_rows: int) -> np.ndarray | None:
    return None if weights is None else read_numbers("sample_weight", weights, (n_rows,), low=0.0)


def read_offset(offset: Any, n_rows: int, n_outputs: int) -> np.ndarray | None:
    shape = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
    return None if offset is None else read_numbers("offset", offset, shape)


def read_counts(name: str, counts: Any, n_rows: int) -> np.ndarray:
    numbers = read_numbers(name, counts, (n_rows,), low=0.0)
    if (is_fractional := numbers != numbers.round()).any():
        row = is_fractional.argmax()
        raise ValueError(f"{name} must hold whole counts, but row {row} has {numbers[row]:g}")
    return numbers


def combine_weights(rows: dict[str, Any], n_rows: int) -> np.ndarray | None:
    weight = read_weights(rows.get("sample_weight"), n_rows)
    if rows.get("trials") is None:
        return weight
    return read_counts("trials", rows["trials"], n_rows) * (1.0 if weight is None else weight)


def find_active_rows(rows: dict[str, Any], n_rows: int) -> np.ndarray | None:
    """The mask of the rows with a nonzero weight and number of trials; None if all have."""
    weight = combine_weights(rows, n_rows)
    return None if weight is None or weight.all() else weight > 0


def read_clusters(clusters: Any, n_rows: int, as_codes: bool, name: str = "clusters") -> np.ndarray:
    """Codes are faster to group by, but chunks that are read separately can only share values."""
    values = _read_discrete_values(clusters, name)
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise ValueError(f"{name} must have one value a row, but its shape is {values.shape}")
    check_length(name, values.data if isinstance(values, Column) else values, n_rows)
    distinct, codes = factorize_values(values, name)
    return codes if as_codes else distinct.take(codes)


def get_declared_order(y: Any) -> list | None:
    """The levels of a pandas category, a Polars Enum or an ordered Arrow dictionary, in order.

    Levels that no row has are included. Any other `y` gives None.
    """
    if hasattr(y, "_meta"):  # a Dask collection, which may not know its categories
        return get_declared_order(y._meta) if getattr(getattr(y, "cat", y), "known", 0) else None
    column = _wrap_single_column(y)
    if column is None or column.kind is not Kind.ORDERED:
        return None
    return [value for value in column.factorize().values if value is not None]


def check_index_alignment(X: Any, **per_row_arguments: Any) -> None:
    """Reject pandas arguments whose unique indexes hold the same labels in different orders.

    Rows are matched by position, which in that case alone is almost certainly unintended.
    """
    first_name, first_index = "X", _get_pandas_index(X)
    for name, values in per_row_arguments.items():
        if (index := _get_pandas_index(values)) is None:
            continue
        if first_index is None:
            first_name, first_index = name, index
        elif (
            len(index) == len(first_index)
            and not index.equals(first_index)
            and index.nlevels == first_index.nlevels
            and index.is_unique
            and first_index.is_unique
            and index.isin(first_index).all()
        ):
            raise ValueError(
                f"The indexes of {first_name} and {name} hold the same labels in different orders."
                f" Pass {name}.loc[{first_name}.index] to match the rows by label, or"
                f" {name}.to_numpy() to match them by position."
            )


def _get_pandas_index(values: Any) -> Any:
    if values is None or type(values) is np.ndarray or (pandas := get_pandas()) is None:
        return None
    if isinstance(values, nw.DataFrame | nw.Series):
        values = values.to_native()
    return values.index if isinstance(values, pandas.Series | pandas.DataFrame) else None
