"""Ridge fits of several labels in lockstep, which share each read of X and a preconditioner."""

import numpy as np

from .._data.dataset import Dataset
from .._data.memory import check_memory_limit
from .._data.products import compute_column_moments, estimate_gram
from .._data.repack import count_column_entries
from .._kernels import core
from .._objective.penalties import RidgePenalty
from . import cost_model
from .minimize import ABSOLUTE_FACTOR, DEFAULT_TOL, Result, SolverSettings
from .reductions.column_order import ColumnOrderReduction, sort_columns_by_frequency

PANEL_WIDTH: int = core.PANEL_WIDTH
MIN_LABELS = 4
MAX_BLOCK_SIZE = 2500
BLOCK_ROWS_PER_COLUMN, MIN_BLOCK_ROWS = 50, 20_000
TYPICAL_CURVATURE = 0.3  # of a fitted label, as a fraction of that at its intercept alone
DENSE_HISTORY, SPARSE_HISTORY = 12, 5


def prefers_panels(data: Dataset, penalty: RidgePenalty, label_count: int) -> bool:
    """A panel's duality gap needs a ridge on every column, and its block every dense column."""
    has_block = len(data.dense_columns) <= min(MAX_BLOCK_SIZE, data.n_rows / 2)
    is_ridge = penalty.is_smooth and not penalty.find_unpenalized().any()
    return is_ridge and has_block and data.design.binned is None and label_count >= MIN_LABELS


class PanelSolver:
    def __init__(
        self, data: Dataset, penalty: RidgePenalty, settings: SolverSettings, curvature: float
    ) -> None:
        """`curvature` is a typical label's p (1 - p) at its intercept alone."""
        self.order, self.settings = None, settings
        if not len(data.dense_columns):
            counts = count_column_entries(data)
            self.order = ColumnOrderReduction(data, sort_columns_by_frequency(counts))
            data, penalty = self.order.data, self.order.reduce(penalty, None)[0]
        self.data, self.penalty = data, penalty
        self.history_size = DENSE_HISTORY if cost_model.is_mostly_dense(data) else SPARSE_HISTORY
        size = (7 + self.history_size) * data.n_parameters + 2 * data.n_rows
        check_memory_limit(8 * PANEL_WIDTH * size, f"A fit of {PANEL_WIDTH} labels")
        sums, squares = compute_column_moments(data).T / data.total_weight
        self.variances = np.maximum(squares - data.intercept * sums**2, 1e-14 * squares)
        ridge = penalty.curvatures[:-1] / (TYPICAL_CURVATURE * curvature * data.total_weight)
        self.block_columns = self._select_block_columns(self.variances / ridge)
        self.block_inverse = self._invert_correlations(ridge[self.block_columns])

    def _select_block_columns(self, ratios: np.ndarray) -> np.ndarray:
        """The dense columns, and as many of the heaviest others as cost little in each solve."""
        data = self.data
        count = min(int((data.n_rows * data.entries_per_row / 16) ** 0.5), int((ratios > 2).sum()))
        ratios[data.dense_columns] = 0
        return np.union1d(data.dense_columns, np.argsort(-ratios, kind="stable")[:count])

    def _invert_correlations(self, ridge: np.ndarray) -> np.ndarray:
        data, columns, count = self.data, self.block_columns, len(self.block_columns)
        weight = data.get_row_weights()
        size = max(BLOCK_ROWS_PER_COLUMN * count, MIN_BLOCK_ROWS)
        gram = estimate_gram(data, weight, columns, size, self.settings.seed) / data.total_weight
        block = gram[:-1, :-1] + np.diag(ridge + 1e-12 * gram.diagonal()[:-1])
        if data.intercept:
            block -= np.outer(gram[-1, :-1], gram[-1, :-1] / gram[-1, -1])
        roots, padded = np.sqrt(block.diagonal()), np.zeros((count + 3, count))
        padded[:count] = block / roots / roots[:, None]
        if count and core.invert(padded[:count]) == -np.inf:
            raise core.NotFiniteError
        return padded

    def solve(
        self, labels: np.ndarray, class_weights: np.ndarray, class_factors: np.ndarray | None
    ) -> list[Result]:
        """Fit labels[label, row]. The others are [label, class], the first with the second applied.

        A result that is not `converged` is a start for the general solver.
        """
        data, lanes = self.data, np.arange(PANEL_WIDTH) % len(labels)
        factors = None if class_factors is None else class_factors[lanes].T.copy()
        panel = core.LabelPanel(
            data.examples, self.penalty.kernel, labels[lanes].T.copy(), factors, self.variances,
            self.block_columns, self.block_inverse, self.history_size,
        )  # fmt: skip
        start, tol = np.zeros((data.n_parameters, PANEL_WIDTH)), min(self.settings.tol, DEFAULT_TOL)
        start[-1] = data.intercept * np.diff(np.log(class_weights[lanes]))[:, 0]
        mean_weights = class_weights[lanes].sum(axis=1) / data.n_rows
        absolute = ABSOLUTE_FACTOR * tol * np.minimum(mean_weights, 1.0)
        table, values, gaps, targets, count = panel.solve(
            start, tol, absolute, self.settings.max_iter
        )
        results = []
        for k, value in enumerate(values[: len(labels)].tolist()):
            theta = self.order.expand_solution(table[:, k]) if self.order else table[:, k].copy()
            gap, converged = float(gaps[k]), bool(gaps[k] <= targets[k] < np.inf)
            results.append(Result(theta, np.nan, [value] * max(count, 1), converged, gap / value))
        return results
