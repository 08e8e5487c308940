"""Rows in groups, under the conditional loss of src/losses/conditional.pxi."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._kernels import core
from .dataset import Dataset
from .likelihood_dataset import MAX_EXCLUDED_PROBABILITY, LikelihoodDataset

ROW_COST = 25.0  # nanoseconds, beyond those of a logistic loss


class GroupLayout(NamedTuple):
    """The groups that have both events and non-events of positive weight."""

    rows: np.ndarray  # by group, with the events first
    starts: np.ndarray  # of each group in `rows`, and their end
    event_counts: np.ndarray
    sizes: np.ndarray
    max_size: int
    n_dropped_groups: int  # the others, and their rows of positive weight
    n_dropped_rows: int


def arrange_groups(codes: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> GroupLayout:
    """`codes` has each row's group, and `y` is 1 for an event and 0 otherwise."""
    size = int(codes.max()) + 2
    rows, starts, counts = (np.empty(n, np.int64) for n in (len(y), size, size))
    group_count, *totals = core.arrange_groups(
        codes.astype(np.int32), y, weight, rows, starts, counts
    )
    starts = starts[: group_count + 1]
    return GroupLayout(
        rows[: starts[-1]], starts, counts[:group_count], starts[1:] - starts[:-1], *totals
    )


class ConditionalDataset(LikelihoodDataset):
    """`rows.extras["groups"]` has the group codes. A group's positive weights are all equal."""

    def __init__(self, rows: Dataset, layout: GroupLayout | None = None) -> None:
        super().__init__(rows)
        self.layout = layout = layout or arrange_groups(rows.extras["groups"], rows.y, rows.weight)
        self.n_parameters, self.n_estimates = self.n_columns + 1, self.n_columns
        self.n_rows = max(len(layout.rows), 1)
        if rows.weight is None:
            self.group_weights = np.ones(len(layout.sizes))
        else:
            first_rows = layout.rows.take(layout.starts[:-1])
            self.group_weights = rows.weight.take(first_rows)
        self.total_weight = float(self.group_weights.dot(layout.sizes))
        event_weight = self.group_weights.dot(layout.event_counts)
        self.class_weights = np.array([self.total_weight - event_weight, event_weight])
        self.newton_oracle = core.LikelihoodOracle(
            core.ConditionalTask,
            self._create_examples(rows.y, None),
            (*layout[:3], layout.max_size),
            self.n_parameters,
            self.n_rows,
            ROW_COST,
        )

    def replace_rows(self, rows: Dataset) -> ConditionalDataset:
        return ConditionalDataset(rows, self.layout if rows.weight is self.weight else None)

    def draw_sample(self, size: int, seed: int) -> ConditionalDataset:
        """Whole groups, or all of them if they are too few or there are sparse columns."""
        layout, stride = self.layout, self.n_rows // size
        if stride < 2 or len(layout.sizes) < 100 * stride or self.rows.entries_per_row:
            return self
        groups = np.arange(seed % stride, len(layout.sizes), stride)
        sizes = layout.sizes[groups]
        indices = layout.rows[list_ranges(layout.starts[groups], sizes)]
        sample = self.rows.take_rows(indices, np.full(len(indices), float(stride)))
        codes = np.arange(len(groups)).repeat(sizes)
        return ConditionalDataset(sample.replace(extras={"groups": codes}))

    def compute_null_theta(self) -> np.ndarray:
        return np.zeros(self.n_parameters)

    def compute_null_loss(self) -> float:
        if self.has_offset:
            return -math.inf
        return self.evaluate(self.compute_null_theta()).loss

    def compute_margin_scale(self) -> float:
        # R^2 <= 2 min(k, n - k) S and d' H d = k (n - k) S / (n (n - 1)), for a sum of squares S.
        return 4.0 * self.layout.max_size

    def compute_probabilities(self, theta: np.ndarray) -> np.ndarray:
        """Return [row, 2], given each group's count of events. Other groups' rows have `y`."""
        probabilities = np.column_stack([1.0 - self.rows.y, self.rows.y])
        if not math.isfinite(self.newton_oracle.write_row_probabilities(theta, probabilities)):
            raise core.NotFiniteError
        return probabilities

    def compute_wrong_probabilities(self, theta: np.ndarray) -> np.ndarray:
        """Return each row's probability of the outcome that it does not have."""
        probabilities = self.compute_probabilities(theta)
        return np.where(self.rows.y, probabilities[:, 0], probabilities[:, 1])

    def create_score_function(self, theta: np.ndarray) -> Callable[[Dataset, int], Any]:
        residuals = self.compute_wrong_probabilities(theta) * np.where(self.rows.y, -1.0, 1.0)
        residuals *= 1.0 if self.weight is None else self.weight

        def compute_scores(block: Dataset, start: int) -> Any:
            matrix = block.design.build_model_matrix(block.center, False)
            scores = matrix * residuals[start : start + block.n_rows, None]
            return scores.tocsr() if sp.issparse(scores) else scores

        return compute_scores

    def exclude_outcomes(self, theta: np.ndarray, threshold: float) -> ConditionalDataset:
        """To drop a row is to condition on its outcome, which can only raise the likelihood."""
        wrong = self.compute_wrong_probabilities(theta)
        weight = np.ones(len(wrong)) if self.weight is None else self.weight
        is_kept = (wrong * weight >= threshold) | (wrong >= MAX_EXCLUDED_PROBABILITY)
        return self.replace(weight=weight * is_kept)


def list_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + length)` for each pair."""
    return (starts - (lengths.cumsum() - lengths)).repeat(lengths) + np.arange(lengths.sum())
