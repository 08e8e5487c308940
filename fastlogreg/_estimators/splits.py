"""The training and test rows of each fold."""

__lazy_modules__ = ["sklearn.model_selection"]

from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold, check_cv

from .._inputs.columns import check_length

MIN_STRATUM_ROWS = 10

type Split = tuple[np.ndarray, np.ndarray]


def assign_strata(y: np.ndarray) -> np.ndarray:
    """Return the class codes that a splitter sees: for soft labels, each row's largest share."""
    if y.dtype.kind != "f":
        return y
    codes = y.argmax(axis=1) if y.ndim == 2 else 1 * (y > 0.5)
    if ((y == 0) | (y == 1)).all():
        return codes
    counts = np.bincount(codes)  # a class that seldom has the largest share is still in every fold
    return np.where(counts[codes] < MIN_STRATUM_ROWS, counts.argmax(), codes)


def split_kept_rows(
    cv: Any,
    X: Any,
    labels: np.ndarray,
    weight: np.ndarray | None,
    params: dict[str, Any],
    is_kept: np.ndarray | None,
) -> list[Split]:
    """`labels`, `weight` and the result are for the rows in `is_kept`; `cv` sees all rows of X."""
    if is_kept is None:
        return split_rows(cv, X, labels, weight, params)
    kept_indices = (is_kept.cumsum() - 1).clip(0)
    weight = is_kept * (1.0 if weight is None else weight.take(kept_indices))

    def take_kept(rows: np.ndarray) -> np.ndarray:
        return kept_indices.take(rows.compress(is_kept.take(rows)))

    return [
        (take_kept(train), take_kept(test))
        for train, test in split_rows(cv, X, labels[kept_indices], weight, params)
    ]


def split_rows(
    cv: Any, X: Any, labels: np.ndarray, weight: np.ndarray | None, params: dict[str, Any]
) -> list[Split]:
    """Return the folds that the rows of positive weight would have on their own."""
    indices, groups = np.arange(len(labels)), params.get("groups")
    is_count = cv is None or isinstance(cv, Integral)
    if groups is not None:
        check_length("groups", groups, len(labels))
        cv = StratifiedGroupKFold(5 if cv is None else cv) if is_count else cv
    # scikit-learn's splitters use only the length of X. Others may read X or hold row indices.
    is_builtin = type(cv).__module__.startswith("sklearn.") and not isinstance(cv, PredefinedSplit)
    if is_count or is_builtin:
        if weight is not None and not weight.all():
            indices = np.flatnonzero(weight)
            params = params if groups is None else params | {"groups": np.asarray(groups)[indices]}
        X = indices
    splitter = check_cv(cv, labels[indices], classifier=True)
    splits = [
        (indices[train], indices[test])
        for train, test in splitter.split(X, labels[indices], **params)
    ]
    if not splits:
        raise ValueError("cv gave no folds")
    splits = [
        split
        for split in splits
        if all(len(rows) and (weight is None or weight[rows].any()) for rows in split)
    ]
    if not splits:
        raise ValueError("cv gave no fold with both training and test rows of positive weight")
    return splits


def make_indexable(X: Any) -> Any:
    """Return X in a container whose rows `_safe_indexing` can select."""
    if sp.issparse(X):
        return X.tocsr()
    if isinstance(X, dict):
        return [dict(zip(X, row, strict=True)) for row in zip(*X.values(), strict=True)]
    X = nw.to_native(X, pass_through=True)
    if (pa := nw.dependencies.get_pyarrow()) and isinstance(X, pa.RecordBatch):
        return pa.table(X)
    is_frame = isinstance(nw.from_native(X, pass_through=True), nw.DataFrame)
    if is_frame or isinstance(X, list | tuple):
        return X
    return np.asarray(X) if hasattr(X, "__array__") else np.from_dlpack(X)
