"""Sufficient conditions for separation that need one pass and no Hessian."""

from typing import NamedTuple

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.row_blocks import sum_row_blocks
from .._kernels import core


class SignCounts(NamedTuple):
    """Numbers of rows with positive weight. A row of `trials` may count for both classes."""

    positive: np.ndarray  # [column, class]
    negative: np.ndarray  # [column, class]
    total: np.ndarray  # [class]


def get_class_membership(data: Dataset) -> np.ndarray:
    """Return whether each row has an observation of each class, as [row, class]."""
    if data.n_outputs == 1:
        membership = np.column_stack([data.y < 1, data.y > 0])
    elif data.y.ndim == 2:
        membership = data.y > 0
    else:
        membership = data.y[:, None] == np.arange(data.n_classes)
    return membership if data.weight is None else membership & (data.weight > 0)[:, None]


def count_signs(data: AbstractDataset) -> SignCounts:
    counts = data.sum_partitions(sum_row_blocks, _count_block_signs)
    return SignCounts(counts[: data.n_columns], counts[data.n_columns : -1], counts[-1])


def _count_block_signs(data: Dataset, start: int) -> np.ndarray:
    matrix, membership = data.design.to_centered_array(), get_class_membership(data) * 1.0
    return np.vstack(
        [(matrix > 0).T @ membership, (matrix < 0).T @ membership, membership.sum(axis=0)]
    )


def find_single_column_signs(counts: SignCounts) -> np.ndarray:
    """Return [column, class]: +-1 if that coefficient alone separates in that direction, else 0."""

    def can_increase(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
        is_confined = (positive == positive.sum(axis=1, keepdims=True)) & (negative == 0)
        return is_confined & (positive + negative).any(axis=1, keepdims=True)

    increases = can_increase(counts.positive, counts.negative)
    return increases * 1.0 - can_increase(counts.negative, counts.positive)


def is_completely_separated(data: AbstractDataset, theta: np.ndarray) -> bool:
    """Return whether `theta` gives every row's class a strictly higher score than all others."""
    return not data.sum_partitions(sum_row_blocks, _count_misclassified_rows, theta)


def _count_misclassified_rows(data: Dataset, start: int, theta: np.ndarray) -> int:
    probabilities = data.predict(theta, core.PROBABILITIES)
    return int(np.count_nonzero(get_class_membership(data) & ~(probabilities > 0.501)))
