"""A panel's slope columns, minus their regression on the fixed effects.

By the Frisch-Waugh-Lovell theorem, these columns have the slopes' information and scores. They are
dense, so each block of rows is computed only while a pass needs it.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from .dataset import Dataset
from .design_matrix import DesignMatrix
from .panel import Panel
from .row_blocks import sum_row_blocks


class PartialledDataset:
    """It has the part of AbstractDataset's interface that covariances and rank checks use."""

    def __init__(
        self, panel: Panel, rows: Dataset, effects: np.ndarray, is_absorbed: np.ndarray
    ) -> None:
        """`rows` is `panel.slopes` with any weights and offset, and `effects` is [column, slope].

        The slopes in the mask `is_absorbed` become exactly zero.
        """
        self.n_rows, self.n_columns, self.intercept = rows.n_rows, rows.n_columns, False
        self.class_weights, self.total_weight = rows.class_weights, rows.total_weight
        self._panel, self._rows, self._effects, self._is_absorbed = (
            panel,
            rows,
            effects,
            is_absorbed,
        )
        self._transforms: list[tuple[Callable[..., Dataset], tuple]] = []

    def _build_block(self, block: Dataset, start: int) -> Dataset:
        columns = block.design.to_centered_array()
        columns = columns.toarray() if sp.issparse(columns) else columns
        for codes, span in zip(self._panel.codes, self._panel.spans, strict=True):
            columns -= self._effects[span].take(codes[start : start + block.n_rows], axis=0)
        if self._is_absorbed.any():
            columns[:, self._is_absorbed] = 0
        block = block.replace(design=DesignMatrix(block.n_rows, self.n_columns, columns))
        for function, args in self._transforms:
            block = function(block, *args)
        return block

    def map_partitions[Result](self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return self.sum_partitions(lambda block: [function(block, *args)])

    def sum_partitions(self, function: Callable[..., Any], *args: Any) -> Any:
        def apply(block: Dataset, start: int) -> Any:
            return function(self._build_block(block, start), *args)

        return sum_row_blocks(self._rows, apply, width=self.n_columns - self._rows.design.n_dense)

    def transform_partitions(self, function: Callable[..., Any], *args: Any) -> Self:
        transformed = copy(self)
        transformed._transforms = [*self._transforms, (function, args)]
        return transformed

    def compute_hessian(self, theta: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        return self.sum_partitions(Dataset.compute_hessian, theta, columns)
