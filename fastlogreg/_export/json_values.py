"""Python values as strict JSON, and back, bit for bit.

None, booleans, integers, finite floats, text and lists stand for themselves. Any other value is an
object with the one key "$" + its type; so is a dict, since JSON's objects have no order. Decoding
calls only the constructors that are listed here.
"""

import datetime
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from inspect import signature
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import scipy.sparse as sp
from narwhals.dependencies import get_pandas

from .._data.memory import check_memory_limit
from .expressions import UnsupportedError

_SPLITTERS = (
    *("KFold", "GroupKFold", "StratifiedKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
    *("RepeatedKFold", "RepeatedStratifiedKFold", "PredefinedSplit"),
    *("ShuffleSplit", "GroupShuffleSplit", "StratifiedShuffleSplit"),
    *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
)


def encode_value(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float) and not isinstance(value, np.generic):
        return float(value) if math.isfinite(value) else {"$float": _format_special_float(value)}
    if type(value) in (list, range):
        return [*map(encode_value, value)]
    if isinstance(value, np.ndarray | np.generic):
        return {"$array" if isinstance(value, np.ndarray) else "$scalar": _encode_array(value)}
    name, arguments = _split_value(value)
    return {f"${name}": encode_value(arguments)}


def _format_special_float(value: float) -> str:
    return "-" * (math.copysign(1, value) < 0) + ("nan" if math.isnan(value) else "inf")


def _encode_array(array: Any) -> dict[str, Any]:
    array, kind = np.asarray(array), array.dtype.kind
    order: Any = "F" if array.flags.fnc else "C"
    if kind not in "biufmMOSU" or (kind == "f" and array.itemsize > 8):
        raise UnsupportedError(f"an array of {array.dtype}")
    flat = array.ravel(order)
    values = (flat.astype(np.int64) if kind in "mM" else flat).tolist()
    if kind in "OS":
        values = encode_value(values)
    elif kind == "f":
        for index in np.flatnonzero(~np.isfinite(flat)).tolist():
            values[index] = _format_special_float(values[index])
    return {"dtype": array.dtype.str, "shape": [*array.shape], "order": order, "values": values}


def _split_value(value: Any) -> tuple[str, list]:
    """Return the name of the value's constructor in `_CONSTRUCTORS`, and its arguments."""
    value_type, pandas = type(value), get_pandas()
    name = value_type.__name__
    if value_type in (tuple, set, frozenset):
        return name, list(value)
    if isinstance(value, Mapping):
        return "dict", [list(value), list(value.values())]
    if value_type is bytes:
        return name, [value.hex()]
    if value_type in (Decimal, UUID, datetime.date, datetime.time):
        return name, [str(value)]
    if value_type is datetime.timedelta:
        return name, [value.days, value.seconds, value.microseconds]
    if value_type is datetime.datetime or (pandas and value_type is pandas.Timestamp):
        return name, [value.isoformat(), getattr(value.tzinfo, "key", None)]
    if pandas and value_type is pandas.Timedelta:
        return name, [value.to_timedelta64()]
    if pandas and value_type is pandas.Interval:
        return name, [value.left, value.right, value.closed]
    if pandas and value_type is pandas.Series:
        return name, [value.to_numpy(), value.index.tolist()]
    if value_type in (sp.csr_array, sp.csr_matrix):
        return name, [value.data, value.indices, value.indptr, value.shape]
    if value_type is np.random.RandomState:
        return name, list(value.get_state())
    if value_type.__module__.startswith("sklearn.model_selection") and name in _SPLITTERS:
        fields = getattr(value, "cvargs", {}) | vars(value)
        return "splitter", [name, {key: fields[key] for key in signature(value_type).parameters}]
    raise UnsupportedError(f"a value of the type {name}")


def decode_value(value: Any) -> Any:
    if type(value) is list:
        return [decode_value(item) if type(item) in (list, dict) else item for item in value]
    if type(value) is not dict:
        return value
    fields = {key: decode_value(item) for key, item in value.items()}
    if len(fields) != 1 or (key := next(iter(fields)))[:1] != "$":
        return fields
    if key[1:] not in _CONSTRUCTORS:
        raise ValueError(f"it has a value of the unknown type {key[1:]!r}")
    arguments = fields[key]
    return _CONSTRUCTORS[key[1:]](*arguments if type(arguments) is list else [arguments])


def _decode_array(fields: dict[str, Any]) -> np.ndarray:
    dtype, values = np.dtype(str(fields["dtype"])), fields["values"]
    if dtype.kind not in "biufmMOSU" or type(values) is not list:
        raise ValueError(f"it has an array of {dtype} that is not valid")
    check_memory_limit(dtype.itemsize * len(values), "An array in this file")
    if dtype.kind == "O":
        flat = np.fromiter(values, object, len(values))
    elif dtype.kind in "mM":
        flat = np.array(values, np.int64).astype(dtype)
    else:
        # NumPy would read None as NaN, and truncate a fraction in an array of integers.
        types: dict[str, set] = {"f": {float, int, str}, "U": {str}, "S": {bytes}, "b": {bool}}
        if not types.get(dtype.kind, {int}).issuperset(map(type, values)):
            raise ValueError(f"an array of {dtype} has a value of another type")
        flat = np.array(values, dtype)
    return flat.reshape(fields["shape"], order=fields["order"])


def _decode_sparse(array_type: type) -> Callable:
    def decode(values: Any, indices: Any, starts: Any, shape: tuple) -> Any:
        matrix = array_type((values, indices, starts), shape)
        matrix.check_format(full_check=True)
        return matrix

    return decode


def _decode_datetime(text: str, zone: str | None) -> datetime.datetime:
    value = datetime.datetime.fromisoformat(text)
    return value.astimezone(ZoneInfo(zone)) if zone else value


def _decode_timestamp(text: str, zone: str | None) -> Any:
    value = _import_pandas().Timestamp(text)
    return value.tz_convert(ZoneInfo(zone)) if zone else value


def _decode_random_state(*state: Any) -> np.random.RandomState:
    if not 0 <= state[2] <= len(state[1]):
        raise ValueError(f"its random_state has the position {state[2]}")
    generator = np.random.RandomState(0)
    generator.set_state(state)  # type: ignore[arg-type]
    return generator


def _decode_splitter(name: str, arguments: dict[str, Any]) -> Any:
    from sklearn import model_selection

    if name not in _SPLITTERS:
        raise ValueError(f"it has the unknown splitter {name!r}")
    return getattr(model_selection, name)(**arguments)


def _import_pandas() -> Any:
    import pandas

    return pandas


_CONSTRUCTORS: dict[str, Callable] = {
    "float": float,
    "array": _decode_array,
    "scalar": lambda fields: _decode_array(fields)[()],
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "bytes": bytes.fromhex,
    "Decimal": Decimal,
    "UUID": UUID,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "datetime": _decode_datetime,
    "Timestamp": _decode_timestamp,
    "Timedelta": lambda value: _import_pandas().Timedelta(value),
    "Interval": lambda left, right, closed: _import_pandas().Interval(left, right, closed),
    "Series": lambda values, index: _import_pandas().Series(values, index),
    "csr_array": _decode_sparse(sp.csr_array),
    "csr_matrix": _decode_sparse(sp.csr_matrix),
    "RandomState": _decode_random_state,
    "splitter": _decode_splitter,
}
