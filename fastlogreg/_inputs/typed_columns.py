"""One column of any container, as numbers or as codes of levels.

Frames, labels and clusters all pass through `wrap_column`. The adapters call their libraries
directly, because a Narwhals call for each column would cost as much as a small fit.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from .._kernels import core


class Kind(Enum):
    NUMBER = auto()
    SPARSE = auto()  # numbers, of which only the nonzeros are stored
    VECTOR = auto()  # a fixed-size list of numbers in each row
    TEXT = auto()  # strings, or Python objects of any type
    CATEGORY = auto()
    ORDERED = auto()  # a category with a declared order
    UNSUPPORTED = auto()


class CodedColumn(NamedTuple):
    codes: np.ndarray  # int32 indices into `values`
    values: list  # None is a missing value, and is always last too, so that code -1 selects it

    def count_rows(self, is_active: np.ndarray | None = None) -> list[int]:
        return core.count_codes(self.codes, len(self.values), is_active)

    def has_missing_code(self) -> bool:
        """Whether any row selects the last of `values`."""
        return core.has_missing_code(self.codes, len(self.values))


class Column:
    """A NumPy array, and the interface of the other adapters."""

    __slots__ = ("data", "kind")
    declares_levels = True  # whether a category's values are a list that its type carries

    def __init__(self, data: Any) -> None:
        self.data = data
        self.kind = _NUMPY_KINDS.get(data.dtype.kind, Kind.UNSUPPORTED)

    def get_dtype(self) -> Any:
        return self.data.dtype

    def to_numbers(self) -> np.ndarray:
        """The values in a real or boolean dtype, with NaN for a missing value."""
        return self.data

    def factorize(self) -> CodedColumn:
        return factorize_array(self.data)


_NUMPY_KINDS = dict.fromkeys("biuf", Kind.NUMBER) | dict.fromkeys("OSUT", Kind.TEXT)


class _PandasColumn(Column):
    """An extension array that Arrow does not back."""

    __slots__ = ()

    def __init__(self, data: Any) -> None:
        self.data, dtype, pandas = data, data.dtype, get_pandas()
        if type(dtype) is pandas.CategoricalDtype:
            self.kind = Kind.ORDERED
        elif type(dtype) is pandas.PeriodDtype or dtype.kind in "mMc":
            self.kind = Kind.UNSUPPORTED
        elif dtype.kind not in "biuf":
            self.kind = Kind.TEXT
        elif type(dtype) is pandas.SparseDtype and _is_mostly_zero(data):
            self.kind = Kind.SPARSE
        else:
            self.kind = Kind.NUMBER

    def to_numbers(self) -> np.ndarray:
        if np.asarray(self.data.isna()).any():
            return self.data.to_numpy(np.float64, na_value=np.nan)
        return np.asarray(self.data, getattr(self.data.dtype, "numpy_dtype", None))

    def factorize(self) -> CodedColumn:
        if self.kind is Kind.ORDERED:
            return _create_coded_column(self.data.codes, self.data.dtype.categories.tolist())
        codes, values = self.data.factorize()
        return _create_coded_column(codes, values.tolist())


def _is_mostly_zero(data: Any) -> bool:
    fill_value = data.fill_value
    return not is_missing(fill_value) and fill_value == 0 and 2 * data.npoints <= len(data)


class _ArrowColumn(Column):
    """A chunked array."""

    __slots__ = ()

    def __init__(self, data: Any) -> None:
        self.data, self.kind = data, Kind.TEXT
        pa, dtype = get_pyarrow(), data.type
        types = pa.types
        if _is_arrow_string(dtype):
            return
        if types.is_run_end_encoded(dtype):
            import pyarrow.compute as pc

            _ArrowColumn.__init__(self, pc.run_end_decode(data))
        elif getattr(dtype, "extension_name", None) in _TRANSPARENT_EXTENSIONS:
            storage = pa.chunked_array([chunk.storage for chunk in data.chunks], dtype.storage_type)
            is_boolean = dtype.extension_name == "arrow.bool8"
            _ArrowColumn.__init__(self, storage.cast(pa.bool_()) if is_boolean else storage)
        elif types.is_dictionary(dtype) and not types.is_nested(dtype.value_type):
            self.kind = Kind.ORDERED if dtype.ordered else Kind.CATEGORY
        elif _is_arrow_number(dtype):
            self.kind = Kind.NUMBER
        elif types.is_fixed_size_list(dtype) and _is_arrow_number(dtype.value_type):
            self.kind = Kind.VECTOR
        elif types.is_temporal(dtype) or not (
            types.is_null(dtype) or "binary" in str(dtype).partition("<")[0]
        ):
            self.kind = Kind.UNSUPPORTED

    def get_dtype(self) -> Any:
        return self.data.type

    def to_numbers(self) -> np.ndarray:
        data, pa = self.data, get_pyarrow()
        if self.kind is Kind.VECTOR:
            values = pa.chunked_array([c.flatten() for c in data.chunks], data.type.value_type)
            numbers = _ArrowColumn(values).to_numbers().reshape(-1, data.type.list_size)
            if not data.null_count:
                return numbers
            padded = np.full((len(data), data.type.list_size), np.nan)  # flatten skips null rows
            padded[data.is_valid().to_numpy()] = numbers
            return padded
        if data.null_count or pa.types.is_decimal(data.type):
            data = data.cast(pa.float64(), safe=False)
        return data.to_numpy()

    def factorize(self) -> CodedColumn:
        data = self.data
        if _is_arrow_string(data.type):
            return _factorize_strings(data)
        if self.kind is Kind.NUMBER and not data.null_count:
            return factorize_array(data.to_numpy())
        if self.kind not in (Kind.CATEGORY, Kind.ORDERED):
            return factorize_array(np.fromiter(data.to_pylist(), object, len(data)))
        # Arrow's own unification fails on null entries, and where the union outgrows the indices.
        code_by_value: dict = {}
        parts, dictionary = [np.empty(0, np.int32)], None
        for chunk in data.chunks:
            if dictionary is None or not chunk.dictionary.equals(dictionary):
                dictionary = chunk.dictionary
                values = dictionary.to_pylist()
                codes = [code_by_value.setdefault(value, len(code_by_value)) for value in values]
                new_codes = np.array([*codes, -1], np.int32)
            indices = chunk.indices
            if indices.null_count:
                indices = indices.cast("int64").fill_null(-1)
            parts.append(new_codes[indices.to_numpy()])
        return _create_coded_column(np.concatenate(parts), list(code_by_value))


class _ArrowStringColumn(_ArrowColumn):
    """The chunked array of pandas' `str` dtype, whose Arrow type needs no inspection."""

    __slots__ = ()

    def __init__(self, data: Any) -> None:
        self.data, self.kind = data, Kind.TEXT

    def factorize(self) -> CodedColumn:
        return _factorize_strings(self.data)


_TRANSPARENT_EXTENSIONS = ("arrow.bool8", "arrow.fixed_shape_tensor", "arrow.json", "arrow.uuid")


def _is_arrow_string(dtype: Any) -> bool:
    types = get_pyarrow().types
    return types.is_large_string(dtype) or types.is_string(dtype) or types.is_string_view(dtype)


def _is_arrow_number(dtype: Any) -> bool:
    types = get_pyarrow().types
    return (
        types.is_floating(dtype)
        or types.is_integer(dtype)
        or types.is_boolean(dtype)
        or types.is_decimal(dtype)
    )


class _PolarsColumn(Column):
    __slots__ = ()

    def __init__(self, data: Any) -> None:
        self.data, dtype, pl = data, data.dtype, get_polars()
        if type(dtype) in (pl.String, pl.Binary, pl.Null, pl.Object):
            self.kind = Kind.TEXT
        elif dtype.is_numeric() or type(dtype) is pl.Boolean:
            self.kind = Kind.NUMBER
        elif type(dtype) is pl.Array and (dtype.inner.is_numeric() or dtype.inner == pl.Boolean):
            self.kind = Kind.VECTOR
        else:
            kinds = {pl.Enum: Kind.ORDERED, pl.Categorical: Kind.CATEGORY}
            self.kind = kinds.get(type(dtype), Kind.UNSUPPORTED)

    @property
    def declares_levels(self) -> bool:  # type: ignore[override]
        return self.kind is Kind.ORDERED

    def to_numbers(self) -> np.ndarray:
        data, pl = self.data, get_polars()
        if self.kind is Kind.VECTOR:
            if not data.dtype.inner.is_float():
                data = data.cast(pl.Array(pl.Float64, data.dtype.size))
        elif data.null_count() or type(data.dtype) in (pl.Decimal, pl.Int128, pl.UInt128):
            data = data.cast(pl.Float64)
        return data.to_numpy()

    def factorize(self) -> CodedColumn:
        data, pl = self.data, get_polars()
        if self.kind is Kind.ORDERED:
            codes = data.to_physical()
            codes = codes.cast(pl.Int32).fill_null(-1) if data.null_count() else codes
            return _create_coded_column(codes.to_numpy(), data.dtype.categories.to_list())
        if self.kind is Kind.CATEGORY:
            return _factorize_strings(data.cast(pl.String))
        if type(data.dtype) is pl.String:
            return _factorize_strings(data)
        if self.kind is Kind.NUMBER and not data.null_count():
            return factorize_array(self.to_numbers())
        return factorize_array(np.fromiter(data.to_list(), object, len(data)))


def wrap_column(values: Any) -> Column | None:
    """The adapter of a NumPy, pandas, Polars, Arrow or Narwhals column; None for anything else."""
    if type(values) is np.ndarray:
        return Column(values)
    if pandas := get_pandas():
        if type(values) is pandas.arrays.ArrowStringArray:
            return _ArrowStringColumn(values.__arrow_array__())
        if isinstance(values, pandas.Series | pandas.Index):
            values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
            return wrap_column(values)
        if isinstance(values, pandas.arrays.ArrowExtensionArray):
            return _ArrowColumn(values.__arrow_array__())
        if isinstance(values, pandas.arrays.NumpyExtensionArray):
            return Column(np.asarray(values))
        if isinstance(values, pandas.api.extensions.ExtensionArray):
            return _PandasColumn(values)
    if (polars := get_polars()) and isinstance(values, polars.Series):
        return _PolarsColumn(values)
    if (pa := get_pyarrow()) and isinstance(values, pa.ChunkedArray | pa.Array):
        return _ArrowColumn(pa.chunked_array([values]) if isinstance(values, pa.Array) else values)
    return wrap_column(values.to_native()) if isinstance(values, nw.Series) else None


def take_values(values: Any, rows: np.ndarray) -> Any:
    """Some rows of a column's `data`, in the same container."""
    if isinstance(values, np.ndarray):
        return values[rows]
    if (pa := get_pyarrow()) and isinstance(values, pa.ChunkedArray):
        is_view = pa.types.is_string_view(values.type)  # Arrow cannot take from these
        return (values.cast(pa.large_string()) if is_view else values).take(rows)
    return values[rows]


def factorize_array(values: np.ndarray) -> CodedColumn:
    if values.dtype.kind in "OT":
        codes = np.empty(len(values), np.int32)
        distinct = core.factorize_objects(np.ascontiguousarray(values, object), codes)
        if values.dtype.kind == "T" and hasattr(values.dtype, "na_object"):
            distinct = [None if v is values.dtype.na_object else v for v in distinct]
        return _create_coded_column(codes, distinct)
    distinct, codes = factorize_fixed_width(values)
    return _create_coded_column(codes, distinct.tolist())


def factorize_fixed_width(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The items with distinct bytes, in order of first appearance, and each row's int32 code."""
    codes = np.empty(len(values), np.int32)
    distinct = core.factorize_fixed_width(np.ascontiguousarray(values), codes)
    return np.frombuffer(distinct, values.dtype), codes


def _factorize_strings(column: Any) -> CodedColumn:
    codes = np.empty(len(column), np.int32)
    values = core.factorize_arrow_strings(column.__arrow_c_stream__(), codes)
    return CodedColumn(codes, [*values, None])


def _create_coded_column(codes: np.ndarray, values: list) -> CodedColumn:
    values = [value if type(value) is str else _normalize_value(value) for value in values]
    return CodedColumn(np.ascontiguousarray(codes, np.int32), [*values, None])


def _normalize_value(value: Any) -> Any:
    if is_missing(value):
        return None
    is_plain = isinstance(value, np.generic) and value.dtype.kind in "biufSU"
    return value.item() if is_plain else value


def is_missing(value: Any) -> bool:
    """Whether `value` is None, or unequal to itself as NaN, NaT and pandas' NA are."""
    is_equal = value == value
    return value is None or (is_equal is not True and is_equal is not np.True_)
