"""The order of the classes in a summary, which begins with the baseline class."""

from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._inputs.schema import format_names


def choose_class_order(
    classes: np.ndarray, class_mask: np.ndarray | None, declared_order: list | None, baseline: Any
) -> list[int]:
    """Return the indices in `classes` of those in `class_mask`, in declared or sorted order."""
    labels = classes.tolist()
    order = [k for k in range(len(labels)) if class_mask is None or class_mask[k]]
    if declared_order is not None:
        ranks = {label: rank for rank, label in enumerate(declared_order)}
        order.sort(key=lambda k: ranks.get(labels[k], len(ranks)))
    if baseline is not None:
        fitted_labels = [labels[k] for k in order]
        if np.ndim(baseline) or baseline not in fitted_labels:
            raise ValueError(
                f"baseline={baseline!r} is not one of the classes of y that have positive weight:"
                f" {format_names(fitted_labels)}"
            )
        order.insert(0, order.pop(fitted_labels.index(baseline)))
    return order


def reorder_classes(data: Dataset, order: list[int]) -> Dataset:
    """Renumber the classes. Rows of a class that `order` lacks must have zero weight.

    With two classes the offset is unchanged: it belongs to the log odds against the baseline.
    """
    if data.n_classes == 2:
        return data.replace(y=1 - data.y) if order[0] else data
    codes = np.zeros(data.n_classes, np.uint8 if len(order) == 2 else data.y.dtype)
    codes[order] = np.arange(len(order))
    offset = None if data.offset is None else data.offset.take(order, axis=1)
    if offset is not None and len(order) == 2:
        offset = offset[:, 1] - offset[:, 0]
    return data.replace(y=codes[data.y], n_classes=len(order), offset=offset)


def restore_sorted_order(theta: np.ndarray, order: list[int]) -> np.ndarray:
    """Return the theta of the same model with the classes of `order` sorted."""
    if len(order) == 2:
        return theta if order[0] < order[1] else 0.0 - theta
    return theta.reshape(-1, len(order))[:, np.argsort(order)].ravel()
