"""Tests many candidate columns, each added alone to a fitted `Logit`."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import erfc

from ..._data.dataset import Dataset
from ..._data.design_matrix import DesignMatrix
from ..._data.memory import check_memory_limit
from ..._diagnosis.free import UnpenalizedColumns
from ..._inference.estimate import fit_maximum_likelihood
from ..._inference.score_test import ScoreTest
from ..._inputs import parameters
from ..._inputs.candidates import Candidates
from ..._inputs.columns import check_index_alignment
from ..._inputs.in_memory import read_in_memory
from ..._inputs.names import format_names
from ..._objective.penalties import build_penalty
from ..._reports.batches import Scan
from ..._solver.batch import BatchSolver, is_supported
from ..logit_state import LogitState
from ..problem import guard_solver
from ..progress import track_progress
from ..warnings import warn_caller
from .driver import run_on_one_thread, run_tasks, split_chunks

MAX_STRIP_CELLS = 2**22  # of a frame, whose strips are copies


class ScanMethods(LogitState):
    def scan_features(
        self,
        X: Any,
        y: Any = None,
        candidates: Any = None,
        *,
        refit_below: float = 0.01,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> Scan:
        """Test each column of `candidates` as one more term of this model, by the score test.

        `X`, `y` and the per-row arguments are those of `fit`. `candidates` is an array of any
        numeric dtype, a memory map, a sparse matrix or a frame, with a row for each row of `X`.
        Each candidate whose p-value is under `refit_below` gets a full fit.
        """
        self._check_scan(candidates)
        X = read_in_memory(X, "scan_features")
        refit_below = parameters.check_real("refit_below", refit_below)
        n_jobs, verbose = (
            parameters.check_n_jobs(n_jobs),
            parameters.check_integer("verbose", verbose),
        )
        check_index_alignment(X, candidates=candidates)
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset, "trials": trials}
        training, theta = self._read_training_again("scan_features", X, rows)
        data, is_kept = training.data, training.is_kept
        assert isinstance(data, Dataset)
        source = Candidates(candidates, data.n_rows if is_kept is None else len(is_kept))
        check_memory_limit(40.0 * data.n_rows * (data.n_parameters + 1), "scan_features")
        with guard_solver(training):
            scanner = run_on_one_thread(_Scanner, data, theta, is_kept, source, refit_below)
        entry_counts = source.get_entry_counts()
        costs = entry_counts * (1 + data.n_parameters / 8) + refit_below * 20 * data.pass_cost
        chunks = split_chunks(np.arange(source.count), costs)
        with track_progress(source.count, verbose) as advance:
            run_tasks(scanner.scan_chunk, chunks, n_jobs, lambda chunk: advance(len(chunk)))
        names = source.get_names()
        causes = {
            "have a missing or infinite value, and are NaN": ~scanner.is_finite,
            "have no finite estimate, as they separate the classes": scanner.is_separating,
        }
        if notes := [
            f"The candidates {format_names(names[mask])} {cause}."
            for cause, mask in causes.items()
            if mask.any()
        ]:
            warn_caller(" ".join(notes))
        return Scan(names, *scanner.columns)

    def _check_scan(self, candidates: Any) -> None:
        if len(self.coef_) > 1:
            raise ValueError(f"scan_features needs two classes, but there are {len(self.classes_)}")
        if candidates is None:
            raise TypeError("scan_features needs candidates: a column for each term to test")
        options = {
            "firth=True": self._statistics["firth"],
            "absorb": getattr(self, "absorb", None) is not None,
            "weight_type='sampling'": self._weight_type == "sampling",
            f"cov_type={self._statistics['cov_type']!r}": self._statistics["cov_type"]
            != "nonrobust",
        }
        for option, is_set in options.items():
            if is_set:
                raise ValueError(
                    f"scan_features does not support {option}: its score test uses the model's own"
                    " information matrix"
                )


class _Scanner:
    def __init__(
        self,
        data: Dataset,
        theta: np.ndarray,
        is_kept: np.ndarray | None,
        source: Candidates,
        refit_below: float,
    ) -> None:
        self.source, self.refit_below = source, refit_below
        self.columns = np.full((4, source.count), np.nan)  # those of a Scan
        self.is_finite, self.is_separating = np.zeros((2, source.count), bool)
        kept = UnpenalizedColumns(data, build_penalty(data, 0.0)).columns
        data, theta = data.take_columns(kept), theta[np.append(kept, -1)]
        matrix = data.build_model_matrix()
        matrix = matrix.toarray() if sp.issparse(matrix) else matrix
        self.test = ScoreTest(data, theta, matrix, is_kept)
        # The refits have the rows of positive weight, with the candidate as the last column.
        rows = np.arange(data.n_rows) if data.weight is None else np.flatnonzero(data.weight)
        self.source_rows = rows if is_kept is None else np.flatnonzero(is_kept)[rows]
        dense = np.zeros((len(rows), len(kept) + 1), order="F")
        dense[:, :-1] = matrix[rows, int(data.intercept) :]
        design = DesignMatrix(*dense.shape, dense)
        self.data = data.take_rows(rows).replace(design=design, center=np.zeros(dense.shape[1]))
        self.start = np.insert(theta, -1, 0.0)
        self.solver = BatchSolver(build_penalty(self.data, 0.0))

    def scan_chunk(self, indices: np.ndarray) -> None:
        statistics, p_values = self.columns[:2]
        is_view = self.source.frame is None
        step = len(indices) if is_view else 1 + MAX_STRIP_CELLS // self.source.row_count
        data = None
        for start in indices[::step].tolist():
            span = slice(start, min(start + step, int(indices[-1]) + 1))
            strip = self.source.read_strip(span.start, span.stop)
            statistics[span], self.is_finite[span] = self.test.compute_statistics(strip)
            p_values[span] = erfc(np.sqrt(statistics[span] / 2))  # of chi-square(1)
            for j in np.flatnonzero(p_values[span] < self.refit_below).tolist():
                data = data or self._copy_data()
                column = strip[:, [j]].toarray()[:, 0] if sp.issparse(strip) else strip[:, j]
                self.columns[2:, start + j] = self._refit(data, column[self.source_rows], start + j)

    def _copy_data(self) -> Dataset:
        design = self.data.design
        return self.data.replace(design=replace(design, dense=np.copy(design.dense)))  # type: ignore[arg-type]

    def _refit(self, data: Dataset, column: np.ndarray, index: int) -> tuple[float, float]:
        """Return the coefficient of `column`, and its standard error."""
        assert data.design.dense is not None
        data.design.dense[:, -1] = column
        data.design.dense[:, -1] -= data.design.dense[:, -1].mean() * data.intercept
        if is_supported(data):
            edges = np.array([0, data.n_rows])
            result = self.solver.solve(data, edges=edges, start=self.start, needs_covariance=True)
            if result.n_iter[0]:
                return result.coef[0, 0, -1], result.covariance[0, -2, -2] ** 0.5
        with np.errstate(all="ignore"):
            data = data.replace()  # without the caches of the previous column
            free = UnpenalizedColumns(data, self.solver.penalty)
            estimate = fit_maximum_likelihood(free, 0.95, "nonrobust", None, "wald")
        if (limit := estimate.distribution.limits[-1]) != 0:
            self.is_separating[index] = estimate.separation is not None
            return limit * np.inf, np.nan
        return estimate.theta[-2], estimate.distribution.covariance[-1, -1] ** 0.5
