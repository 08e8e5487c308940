"""The total weight of each class, and the `class_weight` parameter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .schema import format_names

MAX_TOTAL_WEIGHT = 1e130
# Stands for minus infinity: the probability is exactly 0, and scores stay finite, in float32 too.
EMPTY_CLASS_INTERCEPT = -1e30


def check_class_weights(data: AbstractDataset, classes: np.ndarray) -> None:
    totals = data.class_weights.tolist()
    if not any(totals):
        raise ValueError("The weights are all zero: a fit needs a row with a non-zero weight")
    if sum(totals) > MAX_TOTAL_WEIGHT:
        raise ValueError(f"The weights add up to more than {MAX_TOTAL_WEIGHT:g}; scale them down")


def apply_class_weights(
    data: AbstractDataset, classes: np.ndarray, class_weight: Any
) -> AbstractDataset:
    if class_weight is None:
        return data
    factors = compute_class_factors(data.class_weights, classes, class_weight)
    data = data.transform_partitions(_scale_row_weights, factors)
    check_class_weights(data, classes)
    return data


def compute_class_factors(totals: np.ndarray, classes: np.ndarray, class_weight: Any) -> np.ndarray:
    """Return the factor on each class's rows, from each class's total weight."""
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        unknown = [label for label in class_weight if label not in labels]
        if unknown and any(label not in class_weight for label in labels):
            raise ValueError(
                f"class_weight names {format_names(unknown)},"
                f" but the classes are {format_names(labels)}"
            )
        factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"class_weight must be finite and not negative, got {class_weight}")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}")
    return factors


def _scale_row_weights(data: Dataset, factors: np.ndarray) -> Dataset:
    y = data.y
    if y.dtype.kind == "f":  # a row with shares stands for one row of each class
        shares = get_class_shares(y) * factors
        weight = shares.sum(axis=1)
        y = _normalize_shares(shares, weight)
    else:
        weight = factors[y]
    if data.weight is not None:
        weight *= data.weight
    return data.replace(y=y, weight=weight)


def get_class_shares(y: np.ndarray) -> np.ndarray:
    """Return a data set's soft labels as [row, class]."""
    return y if y.ndim == 2 else np.column_stack([1 - y, y])


def _normalize_shares(shares: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return `shares / totals` as a data set's `y`."""
    totals = np.where(totals > 0, totals, 1.0)
    return shares[:, 1] / totals if shares.shape[1] == 2 else shares / totals[:, None]


def drop_empty_classes(
    data: AbstractDataset, classes: np.ndarray
) -> tuple[AbstractDataset, np.ndarray | None]:
    """Return the dataset of the classes with positive weight, and their mask over `classes`.

    The mask is None if no class is dropped. `expand_coefficients` restores the dropped classes.
    """
    if all(data.class_weights.tolist()):
        return data, None
    class_mask = data.class_weights > 0
    if class_mask.sum() < 2:
        raise ValueError(
            f"Every row of the class {format_names(classes[~class_mask])} has zero weight, which"
            " leaves only one class; a fit needs two or more"
        )
    return data.transform_partitions(select_classes, class_mask), class_mask


def select_classes(data: Dataset, class_mask: np.ndarray) -> Dataset:
    """Renumber the classes in `class_mask`. Rows of the other classes must have zero weight.

    Soft labels lose their shares of the other classes, and that share of their weight.
    """
    class_count = int(class_mask.sum())
    codes = np.where(class_mask, class_mask.cumsum() - 1, 0)
    offset = data.offset
    if offset is not None:
        offset = offset.compress(class_mask, axis=1)
        offset = offset[:, 1] - offset[:, 0] if class_count == 2 else offset
    if data.y.ndim == 2:
        shares = data.y.compress(class_mask, axis=1)
        totals = shares.sum(axis=1)
        weight = totals if data.weight is None else totals * data.weight
        y = _normalize_shares(shares, totals)
        return data.replace(y=y, n_classes=class_count, weight=weight, offset=offset)
    y = codes.astype(np.uint8 if class_count == 2 else data.y.dtype)[data.y]
    return data.replace(y=y, n_classes=class_count, offset=offset)


def expand_coefficients(
    coef: np.ndarray, intercept: np.ndarray, class_mask: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return coef[column, output] and the intercepts for all classes of `class_mask`.

    A dropped class gets probability 0. A binary fit's coefficients go to its second class.
    """
    if class_mask is None:
        return coef, intercept
    full_coef = np.zeros((len(coef), len(class_mask)))
    full_intercept = np.where(class_mask, 0.0, EMPTY_CLASS_INTERCEPT)
    if class_mask.sum() > 1:
        outputs = np.flatnonzero(class_mask)[-len(intercept) :]
        full_coef[:, outputs], full_intercept[outputs] = coef, intercept
    if len(class_mask) == 2:
        return np.diff(full_coef), np.diff(full_intercept)
    return full_coef, full_intercept
