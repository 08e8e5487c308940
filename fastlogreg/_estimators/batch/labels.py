"""One binary fit for each column of a label matrix."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..._data.dataset import Dataset
from ..._inputs.class_weights import EMPTY_CLASS_INTERCEPT, compute_class_factors
from ..._inputs.columns import check_index_alignment, read_offset
from ..._inputs.in_memory import read_in_memory
from ..._inputs.label_matrix import read_label_matrix, take_labels
from ..._inputs.schema import InputTable
from ..._solver.batch import estimate_fit_cost
from ..._solver.label_panels import PANEL_WIDTH, PanelSolver, prefers_panels
from ..._solver.minimize import SMALL_CELLS, NotFiniteError
from ..problem import Problem, create_result, guard_solver
from ..warm_start import compute_warm_start
from .driver import Fits, run_batch, run_on_one_thread
from .penalized import MAX_COMPILED_COST, create_batch_solver, solve_on_rows

MIN_PANEL_COST = 6e4  # of one label by Newton's method
PRECISE_TOL = 1e-17  # a panel's gap is a sum of squares, so it can be smaller than rounding error
MIN_ROWS_PER_PARAMETER = 10  # with fewer, L-BFGS takes too many iterations to reach that
MIN_PANEL_MAX_ITER = 100  # a smaller `max_iter` is meant to count a single fit's iterations


class LabelBatch:
    """X is read once. A label that is never or always on has no fit, and predicts 0 or 1."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, rows: dict[str, Any], is_penalized: bool = True
    ) -> None:
        """`rows` has the other arguments of `fit`."""
        if refused := [name for name in ("trials", "proba") if rows.pop(name) is not None]:
            raise ValueError(f"{refused[0]} is not supported with a label matrix as y")
        X = read_in_memory(X, "A label matrix as y")
        check_index_alignment(X, y=y)
        self.source = self.matrix = read_label_matrix(y)
        self.count, self.offsets = self.matrix.shape[1], None
        if np.ndim(rows["offset"]) == 2 and np.shape(rows["offset"])[1] > 1:
            self.offsets = read_offset(rows["offset"], self.matrix.shape[0], self.count)
            rows = rows | {"offset": 0.0}
        # Shares of one half have both classes, whichever rows have weight.
        halves = np.full(self.matrix.shape[0], 0.5)
        self.problem = problem = _create_problem(estimator, X, halves, rows, is_penalized)
        self.source_offsets = self.offsets
        if (is_kept := problem.training.is_kept) is not None:
            self.matrix = self.matrix[is_kept]
            self.offsets = None if self.offsets is None else self.offsets[is_kept]
        assert isinstance(problem.source_rows, Dataset)
        self.data = problem.source_rows.replace(n_jobs=1)
        self.fits = Fits(self.count, 1, self.data.n_columns, 2)
        self.gaps, self.costs = np.zeros(self.count), np.zeros(self.count)
        self._weigh_classes()

    def _weigh_classes(self) -> None:
        """Set `class_weights` and `class_factors`, as [label, class], and fit constant labels."""
        data, fits, matrix = self.data, self.fits, self.matrix
        weight = data.get_row_weights()
        if sp.issparse(matrix):
            events, counts = weight @ matrix, (1.0 * (weight > 0)) @ matrix
        else:
            counts = (matrix if data.weight is None else matrix[weight > 0]).sum(0, np.int64)
            events = counts if data.weight is None else np.einsum("i,ik->k", weight, matrix)
        non_events = np.maximum(data.total_weight - events, 1e-300)
        totals = np.column_stack([non_events * (counts < np.count_nonzero(weight)), events])
        self.class_factors, self.class_weights = None, totals
        if (class_weight := self.problem.class_weight) is not None:
            factors = [compute_class_factors(row, np.arange(2), class_weight) for row in totals]
            self.class_factors, self.class_weights = np.array(factors), totals * factors
        self.is_constant = ~self.class_weights.all(axis=1)
        if self.is_constant.any():
            with guard_solver(self.problem.training):  # no fit may find an invalid cell
                if not np.isfinite(data.evaluate(np.zeros(data.n_parameters)).gradient).all():
                    raise NotFiniteError
        signs = np.where(self.class_weights[self.is_constant, 1:] > 0, -1, 1)
        fits.coef[self.is_constant], fits.converged[self.is_constant] = 0, True
        fits.intercept[self.is_constant] = signs * EMPTY_CLASS_INTERCEPT

    def compute_warm_starts(self, model: Any) -> list:
        """Return a theta or None for each label, from the model's label at the same index."""
        starts: list = [None] * self.count
        coef, intercept = model._get_coefficients()
        single = copy(model)
        single.classes_ = np.arange(2)
        for index in range(min(self.count, len(intercept))):
            single.coef_, single.intercept_ = coef[None, :, index], intercept[index : index + 1]
            starts[index] = compute_warm_start(single, self.problem)
        return starts

    def solve(self, penalty: tuple[float, float], starts: list, n_jobs: int | None) -> None:
        """`starts` has a theta or None for each label."""
        data, problem, fits = self.data, self.problem, self.fits
        cost, chunks, is_chunked = float(estimate_fit_cost(data, data.n_rows)), None, False
        solver = create_batch_solver(problem, *penalty, data.n_rows, has_labels=True)
        kernel_penalty = problem.build_penalty(*penalty, problem.scales)
        labels = np.flatnonzero(~self.is_constant)

        def solve_chunk(indices: np.ndarray) -> None:
            assert solver is not None
            codes, weights = take_labels(self.matrix, indices), None
            if self.class_factors is not None and not solver.is_balanced:
                weights = self.class_factors[0][codes] * (1 if data.weight is None else data.weight)
            result = solver.solve(data.replace(y=codes[0]), labels=codes, weights=weights)
            self.gaps[indices] = result.relative_gap
            self.costs[indices] = result.values[np.arange(len(indices)), result.n_iter - 1]
            fits.store_chunk(indices, result)

        def solve_panel(indices: np.ndarray) -> None:
            factors = None if self.class_factors is None else self.class_factors[indices]
            codes = take_labels(self.matrix, indices)
            results = panels.solve(codes, self.class_weights[indices], factors)
            for index, result in zip(indices.tolist(), results, strict=True):
                if result.converged:
                    coef, fits.intercept[index] = data.to_coefficients(result.theta)
                    fits.coef[index], fits.converged[index] = coef.T, True
                    fits.n_iter[index] = len(result.values)
                    self.gaps[index], self.costs[index] = result.relative_gap, result.values[-1]
                elif result.relative_gap < 1:  # any other label starts as a single fit would
                    starts[index] = result.theta

        def solve_one(index: int) -> None:
            offset = data.offset if self.offsets is None else self.offsets[:, index].copy()
            rows = data.replace(y=take_labels(self.matrix, [index])[0], offset=offset)
            result = solve_on_rows(fits, index, problem, rows, penalty, starts[index])
            self.gaps[index], self.costs[index] = result.relative_gap, sum(result.values[-1:])

        is_shared = self.offsets is None and not any(start is not None for start in starts)
        settings, is_large = problem.settings, cost > MIN_PANEL_COST
        if data.n_rows * data.n_parameters <= SMALL_CELLS:  # a single fit has full precision
            settings = replace(settings, tol=min(settings.tol, PRECISE_TOL))
            is_large &= data.n_rows >= MIN_ROWS_PER_PARAMETER * data.n_parameters
        may_use_panels = is_shared and is_large and problem.settings.max_iter >= MIN_PANEL_MAX_ITER
        if may_use_panels and prefers_panels(data, kernel_penalty, len(labels)):
            shares = self.class_weights[labels, 1] / self.class_weights[labels].sum(axis=1)
            curvatures = shares * (1 - shares)
            with guard_solver(problem.training):
                options = kernel_penalty, settings, float(np.median(curvatures))
                panels = run_on_one_thread(PanelSolver, data, *options)
            ranked = labels[curvatures.argsort(kind="stable")]  # similar labels end together
            chunks = np.array_split(ranked, -(-len(ranked) // PANEL_WIDTH))
        elif is_shared and solver is not None and cost <= MAX_COMPILED_COST:
            is_chunked = ~self.is_constant  # type: ignore[assignment]
        solve = solve_chunk if chunks is None else solve_panel
        costs = np.full(self.count, cost)
        run_batch(fits, costs, is_chunked, solve, solve_one, n_jobs, problem.verbose, chunks)

    def fit_each(self, fit_label: Callable[[np.ndarray, Any], Any], n_jobs: int | None) -> list:
        """Return `fit_label(y, offsets)` for each label, with None for a constant one."""
        models: list[Any] = [None] * self.count

        def solve_one(index: int) -> None:
            offset = None if self.source_offsets is None else self.source_offsets[:, index]
            model = models[index] = fit_label(take_labels(self.source, [index])[0], offset)
            self.fits.coef[index], self.fits.intercept[index] = model.coef_, model.intercept_
            self.fits.converged[index], self.gaps[index] = model.converged_, model.relative_gap_
            self.costs[index] = model.costs_[-1:].sum() * self.class_weights[index].sum()

        costs = np.full(self.count, 200 * self.data.pass_cost)
        run_batch(self.fits, costs, False, len, solve_one, n_jobs, self.problem.verbose)
        return models

    def set_fitted(self, model: Any) -> None:
        """Every label has the same X, so an error is about X or an option, and not the label."""
        fits, data = self.fits, self.data
        if fits.errors:
            raise fits.errors[min(fits.errors)]
        fits.warn("labels", range(self.count))
        result = create_result(np.zeros(data.n_parameters), [], bool(fits.converged.all()))
        model._set_fitted(self.problem.training._replace(data=data), result)
        model.coef_, model.intercept_ = np.asfortranarray(fits.coef[:, 0]), fits.intercept[:, 0]
        model.classes_, model.n_iter_ = np.arange(self.count), fits.n_iter
        model.relative_gap_, model._is_multilabel = float(self.gaps.max()), True
        totals = self.class_weights.sum(axis=1).clip(1e-300)
        model.costs_ = (self.costs / totals).sum(keepdims=True)


def _create_problem(
    estimator: Any, X: Any, halves: np.ndarray, rows: dict[str, Any], is_penalized: bool
) -> Problem:
    if isinstance(formula := estimator.formula, str) and formula.rpartition("~")[0].strip():
        raise ValueError(f"With a label matrix as y, formula={formula!r} must have no left side")
    if (row_count := InputTable(X).n_rows if not hasattr(X, "shape") else X.shape[0]) != len(
        halves
    ):
        raise ValueError(f"X has {row_count:,} rows, but y has {len(halves):,}")
    options = copy(estimator)
    options.n_jobs = 1  # the scales must have the same bits for any number of threads
    return Problem(options, X, None, is_penalized=is_penalized, proba=halves, **rows)
