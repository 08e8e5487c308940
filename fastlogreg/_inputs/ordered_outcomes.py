"""The order of an ordinal outcome's classes."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from .columns import get_declared_order
from .names import format_names


def order_classes(classes: np.ndarray, y: Any) -> np.ndarray | None:
    """Return the indices of the sorted `classes` from the lowest; None if that is their order."""
    if type(y) is np.ndarray and classes.dtype.kind in "biuf":
        return None
    declared = get_declared_order(y)
    # The levels of a pandas category have a sequence even if nobody has declared one.
    native = nw.to_native(y, pass_through=True)
    dtype = native.dtypes.iloc[0] if is_pandas_dataframe(native) else getattr(native, "dtype", None)
    if declared and getattr(dtype, "ordered", True):
        ranks = {label: rank for rank, label in enumerate(declared)}
        return np.argsort([ranks[label] for label in classes.tolist()])
    if classes.dtype.kind not in "biuf":
        raise ValueError(
            f"y has the labels {format_names(classes)}, which have no declared order. Pass whole"
            " numbers, a pandas Categorical with its categories in order and ordered=True, or a"
            " Polars Enum."
        )
    return None
