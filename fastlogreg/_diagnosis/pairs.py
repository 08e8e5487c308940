"""Passes over the (row, wrong class) pairs, whose margins are the constraints of separation.

A pair overlaps if the converged fit gives its wrong class a non-negligible probability. Every
separating direction has a zero margin on such a pair. The other pairs are the candidates.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.row_blocks import map_row_blocks, sum_row_blocks
from .._kernels import core
from .screening import get_class_membership

OVERLAP_PROBABILITY = 1e-3  # far above the objective's gap, which bounds it for a separable pair
MIN_PAIR_NORM = 1e-11  # whitened rows have norms near 1 / sqrt(n); this is a rounded zero


def _group_pairs(data: Dataset, theta: np.ndarray, overlapping: bool) -> list[tuple[int, int, Any]]:
    """Return (class, wrong class, model matrix rows) for the overlapping or the candidate pairs."""
    probabilities, matrix = data.predict(theta, core.PROBABILITIES), data.build_model_matrix()
    membership = get_class_membership(data)
    is_selected = ((probabilities > OVERLAP_PROBABILITY) | membership) == overlapping
    groups = []
    for label in range(data.n_classes):
        rows = np.flatnonzero(membership[:, label])
        for wrong_label in range(data.n_classes if len(rows) else 0):
            if wrong_label != label and len(selected := rows[is_selected[rows, wrong_label]]):
                groups.append((label, wrong_label, matrix[selected]))
    return groups


def compute_overlap_gram(data: Dataset, theta: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of the overlapping pairs' constraint vectors."""
    class_count, size = data.n_classes, data.n_columns + data.intercept

    def compute_block_gram(block: Dataset, start: int) -> np.ndarray:
        total = np.zeros((class_count, size, class_count, size))
        for label, wrong_label, rows in _group_pairs(block, theta, True):
            gram = rows.T @ rows
            gram = gram.toarray() if sp.issparse(gram) else gram
            total[label, :, label] += gram
            total[wrong_label, :, wrong_label] += gram
            total[label, :, wrong_label] -= gram
            total[wrong_label, :, label] -= gram
        return total[1:, :, 1:].reshape((class_count - 1) * size, -1)

    return sum_row_blocks(data, compute_block_gram)


def _compute_margins(
    data: Dataset, theta: np.ndarray, directions: np.ndarray, overlapping: bool
) -> np.ndarray:
    """Return [pair, direction]."""
    by_class = np.split(directions, data.n_classes - 1)
    by_class.insert(0, np.zeros(by_class[0].shape))
    margins = [
        rows @ (by_class[label] - by_class[wrong_label])
        for label, wrong_label, rows in _group_pairs(data, theta, overlapping)
    ]
    return np.concatenate([np.empty((0, directions.shape[1])), *margins])


def compute_margin_gram(data: Dataset, theta: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of the overlapping pairs' margins along `directions`."""

    def compute_block_gram(block: Dataset, start: int) -> np.ndarray:
        margins = _compute_margins(block, theta, directions, True)
        return margins.T @ margins

    return sum_row_blocks(data, compute_block_gram, width=directions.shape[1])


def normalize_rows(rows: np.ndarray, min_norm: float) -> np.ndarray:
    """Scale the rows to unit length, and drop those whose norm is at most `min_norm`."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if not (is_kept := norms > min_norm).all():
        rows, norms = rows[is_kept], norms[is_kept]
    return rows / norms[:, None]


def find_distinct_rows(unit_rows: np.ndarray) -> np.ndarray:
    """Return the index of one of each set of equal rows, by hashing a random projection."""
    projection: Any = np.random.default_rng(0).standard_normal(unit_rows.shape[1])
    return np.unique((unit_rows @ projection).round(12), return_index=True)[1]


def find_violated_pairs(
    data: AbstractDataset,
    theta: np.ndarray,
    basis: np.ndarray,
    points: np.ndarray,
    min_margin: float,
    priority: np.ndarray,
    max_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return candidate pairs with a margin under `min_margin` at some column of `points`.

    Pairs are distinct unit rows in the coordinates of `basis`: the `max_count` with the lowest
    margin at `priority`. The second result tells which of `points` have such a pair.
    """

    def merge(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        pairs = parts[0][0] if len(parts) == 1 else np.concatenate([part[0] for part in parts])
        distinct = find_distinct_rows(pairs)
        lowest = distinct[np.argsort((pairs @ priority)[distinct])[:max_count]]
        return pairs[lowest], np.any([part[1] for part in parts], axis=0)

    def scan_block(block: Dataset, start: int) -> tuple[np.ndarray, np.ndarray]:
        pairs = normalize_rows(_compute_margins(block, theta, basis, False), MIN_PAIR_NORM)
        is_violated = pairs @ points < min_margin
        return merge([(pairs[is_violated.any(axis=1)], is_violated.any(axis=0))])

    def scan_partition(partition: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return merge(map_row_blocks(partition, scan_block, width=basis.shape[1] // 8))

    return merge(data.map_partitions(scan_partition))
