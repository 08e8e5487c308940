"""Rows with an ordered outcome, under the cumulative logit loss of src/losses/ordinal.pxi."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, xlogy

from .._kernels import core
from .classes import sum_class_weights
from .dataset import Dataset
from .likelihood_dataset import MAX_EXCLUDED_PROBABILITY, LikelihoodDataset

ROW_COST = 6.0  # nanoseconds, beyond those of a logistic loss


class OrdinalDataset(LikelihoodDataset):
    """theta ends with the cutpoints at `center`. `rows.extras["ranks"]` has the class codes."""

    def __init__(
        self,
        rows: Dataset,
        class_count: int,
        relaxation: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """`relaxation` has the weight of each barrier, and a mask [row, side] to exclude."""
        super().__init__(rows)
        self.ranks, self.total_weight = rows.extras["ranks"], rows.total_weight
        self.class_weights = sum_class_weights(self.ranks, class_count, rows.weight)
        self.n_parameters = self.n_estimates = self.n_columns + class_count - 1
        self.newton_oracle = core.LikelihoodOracle(
            core.OrdinalTask,
            self._create_examples(self.ranks, self.center),
            relaxation or (self.class_weights, None),
            self.n_parameters,
            self.n_rows,
            ROW_COST,
        )

    def replace_rows(self, rows: Dataset) -> OrdinalDataset:
        return OrdinalDataset(rows, len(self.class_weights))

    def draw_sample(self, size: int, seed: int) -> OrdinalDataset:
        """All rows if there are sparse columns, whose rare levels would separate a sample."""
        if size >= self.n_rows or self.rows.entries_per_row:
            return self
        indices = np.sort(np.random.default_rng(seed).integers(self.n_rows, size=size))
        sample = self.rows.take_rows(indices, np.full(size, self.n_rows / size))
        return self.replace_rows(sample.replace(extras={"ranks": self.ranks[indices]}))

    def compute_null_theta(self) -> np.ndarray:
        theta, weights = np.zeros(self.n_parameters), self.class_weights
        theta[self.n_columns :] = np.log(weights[:-1].cumsum() / weights[:0:-1].cumsum()[::-1])
        if self.rows.offset is not None:
            theta[self.n_columns :] += np.average(self.rows.offset, weights=self.weight)
        return theta

    def compute_null_loss(self) -> float:
        if self.has_offset:
            return -math.inf
        return -float(xlogy(self.class_weights, self.class_weights / self.total_weight).sum())

    def compute_margin_scale(self) -> float:
        # A logistic term has the curvature p (1 - p), and a barrier W m (1 + m) for R = (1 + m) dc.
        return 2 * self.total_weight / min(self.class_weights.tolist())

    def compute_wrong_probabilities(self, theta: np.ndarray, rows: Dataset) -> np.ndarray:
        """Return [row, 2]: the probabilities of a class below, and above, each of these `rows`."""
        scores = rows.predict(np.append(theta[: self.n_columns], 0.0), core.SCORES)[:, 0]
        cutpoints = np.concatenate(([-np.inf], theta[self.n_columns :], [np.inf]))
        ranks = rows.extras["ranks"]
        return expit(np.column_stack([cutpoints[ranks] - scores, scores - cutpoints[1:][ranks]]))

    def compute_barrier_means(self, theta: np.ndarray) -> np.ndarray:
        """Return minus the slope of each class's barrier in its width, which is 0 at both ends."""
        return np.concatenate(([0.0], 1 / np.expm1(np.diff(theta[self.n_columns :])), [0.0]))

    def create_score_function(self, theta: np.ndarray) -> Callable[[Dataset, int], Any]:
        means, cutpoint_count = self.compute_barrier_means(theta), len(self.class_weights) - 1

        def compute_scores(block: Dataset, start: int) -> Any:
            wrong, ranks = self.compute_wrong_probabilities(theta, block), block.extras["ranks"]
            weight = np.ones((block.n_rows, 1)) if block.weight is None else block.weight[:, None]
            residuals = weight * (wrong[:, 1:] - wrong[:, :1])
            values = weight * (wrong + means[ranks, None]) * [1, -1]
            indices = (ranks[:, None] + np.array([-1, 0])).clip(0, cutpoint_count - 1)
            entries = values.ravel(), indices.ravel(), np.arange(0, values.size + 1, 2)
            cutpoints = sp.csr_array(entries, (block.n_rows, cutpoint_count))
            slopes = block.design.build_model_matrix(block.center, False) * residuals
            if sp.issparse(slopes) or cutpoint_count > 50 + self.n_columns:
                return sp.hstack([sp.csr_array(slopes), cutpoints], format="csr")
            return np.hstack([slopes, cutpoints.toarray()])

        return compute_scores

    def exclude_outcomes(self, theta: np.ndarray, threshold: float) -> OrdinalDataset:
        def find_negligible(probabilities: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
            return (probabilities * weight < threshold) & (probabilities < MAX_EXCLUDED_PROBABILITY)

        weight = 1.0 if self.weight is None else self.weight[:, None]
        is_excluded = find_negligible(self.compute_wrong_probabilities(theta, self.rows), weight)
        has_barrier = ~find_negligible(self.compute_barrier_means(theta), self.class_weights)
        relaxation = self.class_weights * has_barrier, is_excluded
        return OrdinalDataset(self.rows, len(self.class_weights), relaxation)
