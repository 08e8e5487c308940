"""The paths and held-out scores of all folds."""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._data.memory import check_memory_limit
from .._inputs.class_weights import get_class_shares, select_classes
from .._solver.minimize import Result
from .path import solve_path, stack_coefficients
from .problem import Problem
from .progress import track_progress
from .splits import Split

MIN_RELATIVE_GAIN = 1e-5  # of the score at the smallest alpha, for the grid to be extended
SCORED_CELLS = 2**19  # held-out cells gathered at a time
MAX_ROW_LOSS = -np.log(np.finfo(np.float64).eps)  # as scikit-learn's log_loss clips it

type FoldScorer = Callable[[Problem, np.ndarray, list[Result]], np.ndarray]


class PathSegment(NamedTuple):
    """Consecutive fits of one fold and l1_ratio, without the columns that are zero in all."""

    fold: int
    ratio_index: int
    first_alpha: int
    columns: np.ndarray
    values: np.ndarray  # [alpha, output, column]; the intercept is the last column


class Folds:
    """A fold is a weight for each row, so all share one X."""

    def __init__(
        self, problem: Problem, splits: list[Split], l1_ratios: list[float], scorer: FoldScorer
    ) -> None:
        self.problem, self.splits, self.l1_ratios, self.scorer = problem, splits, l1_ratios, scorer
        self.rows = problem.local_rows
        self.alphas = np.empty(0)
        self.scores = np.empty((len(splits), len(l1_ratios), 0))
        self.iteration_counts = np.empty(self.scores.shape, np.int32)
        self.has_all_classes = np.ones(len(splits), bool)
        self.converged = True
        self.segments: list[PathSegment] = []
        self._last_thetas: dict[tuple[int, int], np.ndarray] = {}

    def extend_grid(self, alphas: np.ndarray) -> None:
        """Fit and score these penalties, which are smaller than all before."""
        scores = np.empty((*self.scores.shape[:2], len(alphas)))
        iteration_counts = np.empty(scores.shape, np.int32)
        with track_progress(scores.size, self.problem.verbose) as advance:
            for fold, (train, test) in enumerate(self.splits):
                problem = self._create_fold_problem(train)
                self.has_all_classes[fold] = np.array_equal(
                    problem.class_mask,  # type: ignore[arg-type]
                    self.problem.class_mask,  # type: ignore[arg-type]
                )
                for index, l1_ratio in enumerate(self.l1_ratios):
                    start = self._last_thetas.get((fold, index))
                    results = solve_path(problem, alphas, l1_ratio, start, advance)
                    self._last_thetas[fold, index] = results[-1].theta
                    self.converged &= all(result.converged for result in results)
                    scores[fold, index] = self.scorer(problem, test, results)
                    iteration_counts[fold, index] = [len(result.values) for result in results]
                    self._store_segment(fold, index, stack_coefficients(problem, results))
        self.alphas = np.append(self.alphas, alphas)
        self.scores = np.append(self.scores, scores, axis=2)
        self.iteration_counts = np.append(self.iteration_counts, iteration_counts, axis=2)

    def _create_fold_problem(self, train: np.ndarray) -> Problem:
        weight = np.bincount(train, minlength=self.rows.n_rows).astype(np.float64)
        if self.rows.weight is not None:
            weight *= self.rows.weight
        problem = copy(self.problem)
        problem.set_rows(self.rows.replace(weight=weight), is_fold=True)
        return problem

    def _store_segment(self, fold: int, ratio_index: int, table: np.ndarray) -> None:
        columns = np.flatnonzero(table.any(axis=(0, 1)))
        path_count = len(self.splits) * len(self.l1_ratios)
        check_memory_limit(8 * table[..., 0].size * len(columns) * path_count, "coefs_paths_")
        self.segments.append(
            PathSegment(fold, ratio_index, len(self.alphas), columns, table[..., columns])
        )

    def compute_mean_path(self, ratio_index: int) -> np.ndarray:
        """Return [alpha, output, column] averaged over the folds that have all classes, if any."""
        is_used = self.has_all_classes | (not self.has_all_classes.any())
        mean = np.zeros((len(self.alphas), self.rows.n_outputs, self.rows.n_columns + 1))
        for fold, index, first, columns, values in self.segments:
            if index == ratio_index and is_used[fold]:
                mean[first : first + len(values), :, columns] += values / is_used.sum()
        return mean

    def average_best_fits(self) -> tuple[float, float, np.ndarray]:
        """Return the means of each fold's best alpha, l1_ratio and [output, column]."""
        folds = np.flatnonzero(self.has_all_classes & self._find_scored_folds())
        if not len(folds):
            raise ValueError("refit=False needs a fold whose training rows have every class")
        best = {fold: _find_best(self.scores[fold]) for fold in folds.tolist()}
        mean = np.zeros((self.rows.n_outputs, self.rows.n_columns + 1))
        for fold, index, first, columns, values in self.segments:
            if fold in best and best[fold][0] == index and 0 <= best[fold][1] - first < len(values):
                mean[:, columns] += values[best[fold][1] - first] / len(best)
        ratio_indices, alpha_indices = np.array(list(best.values())).T
        l1_ratio = np.take(self.l1_ratios, ratio_indices).mean()
        return float(self.alphas[alpha_indices].mean()), float(l1_ratio), mean

    def _find_scored_folds(self) -> np.ndarray:
        """Leave out folds whose score is undefined, such as the AUC of a single class."""
        is_scored = ~np.isnan(self.scores).all(axis=(1, 2))
        if not is_scored.any():
            raise ValueError("scoring gave NaN on every fold; the test rows may each lack a class")
        return is_scored

    def improves_at_smallest_alpha(self) -> bool:
        ratio_index, alpha_index = self.select_penalty("best")
        if not alpha_index or alpha_index < len(self.alphas) - 1:
            return False
        previous, last = self.scores[self._find_scored_folds(), ratio_index, -2:].mean(axis=0)
        return bool(last - previous > MIN_RELATIVE_GAIN * abs(last))

    def select_penalty(self, rule: str) -> tuple[int, int]:
        """Return the indices of the l1_ratio and of the alpha."""
        scores = self.scores[self._find_scored_folds()]
        means = scores.mean(axis=0)
        ratio_index, alpha_index = _find_best(means)
        if rule == "1se" and len(scores) > 1:
            error = scores[:, ratio_index, alpha_index].std(ddof=1) / np.sqrt(len(scores))
            alpha_index = int(
                (means[ratio_index] >= means[ratio_index, alpha_index] - error).argmax()
            )
        return ratio_index, alpha_index


def _find_best(scores: np.ndarray) -> tuple[int, int]:
    """Return the indices of the best of scores[l1_ratio, alpha]. Ties go to the larger alpha."""
    alpha_index, ratio_index = divmod(int(np.fmax(scores.T, -np.inf).argmax()), len(scores))
    return ratio_index, alpha_index


def compute_neg_log_loss(
    rows: Dataset, problem: Problem, test: np.ndarray, results: list[Result]
) -> np.ndarray:
    """Return minus the mean loss of the `test` rows, for each fit of a fold's `problem`."""
    losses, mask = np.zeros(len(results)), problem.class_mask
    weight = np.ones(len(test)) if rows.weight is None else rows.weight[test]
    is_evaluated = weight > 0
    if mask is not None:
        y = rows.y[test]
        unseen = get_class_shares(y)[:, ~mask].sum(axis=1) if y.dtype.kind == "f" else ~mask[y]
        losses += MAX_ROW_LOSS * (weight * unseen).sum()
        is_evaluated &= (unseen < 1) & (not problem.has_one_class)
    test = test[is_evaluated]
    row_cells = len(rows.dense_columns) + rows.entries_per_row + 1
    step = max(1, int(max(SCORED_CELLS, 20 * rows.n_parameters) / row_cells))
    for first in range(0, len(test), step):
        block = rows.take_rows(test[first : first + step])
        block = block if mask is None else select_classes(block, mask)
        losses += [block.compute_loss(result.theta) for result in results]
    return -losses / weight.sum()
