"""What the models of groups or resamples share: an estimator, and its data read once."""

import re
from copy import copy
from inspect import signature
from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._inputs import parameters
from ..._inputs.class_weights import expand_coefficients
from ..._inputs.columns import (
    get_declared_order,
)
from ..._inputs.formula_schema import FormulaSchema
from ..._inputs.label_matrix import is_label_matrix
from ..._inputs.names import format_names
from ..._objective.penalties import build_penalty
from ..._solver.batch import BatchSolver, estimate_fit_cost, is_supported
from ..base import check_threshold
from ..compatibility import SOLVERS
from ..cross_validation import LogisticRegressionCV
from ..logit import Logit
from ..problem import Problem
from ..regression import LogisticRegression
from .driver import Fits
from .penalized import MAX_COMPILED_COST, create_batch_solver

MAX_COMPILED_LOGIT_COST = 5e8  # its own fit needs exact Hessians too; this bounds Ctrl-C's latency
CROSS_VALIDATION_FITS = 50  # about its cost, in single fits


class SharedData:
    """`rows` has the arguments of `fit` as they were given, and `training` has them as read."""

    def __init__(
        self, caller: str, estimator: Any, X: Any, rows: dict[str, Any], n_jobs: Any, verbose: Any
    ) -> None:
        _check_support(caller, estimator, X, rows)
        options = estimator.get_params()
        self.n_jobs = parameters.check_n_jobs(options.get("n_jobs") if n_jobs is None else n_jobs)
        verbose = options.get("verbose", 0) if verbose is None else verbose
        self.verbose = parameters.check_integer("verbose", verbose)
        self.options, self.is_logit = options, isinstance(estimator, Logit)
        self.estimator: Any = type(estimator)(**options)  # `clone` cannot copy an iterator as `cv`
        self.problem: Problem | None = None
        self.penalty: tuple[float, float] | None = None
        self.X, self.rows = X, {"y": None, "sample_weight": None, "offset": None} | rows
        if self.is_logit:
            self._read_for_logit()
        else:
            self._read_for_penalty()
        self.schema, self.classes = self.training.schema, self.training.classes
        self.terms, self.is_kept = self.schema.get_terms(), self.training.is_kept
        assert isinstance(self.training.data, Dataset)
        self.data: Dataset = self.training.data

    def _read_for_logit(self) -> None:
        rows, model = self.rows, self.estimator
        model._check_arguments(rows["sample_weight"], rows.get("clusters"), rows.get("strata"))
        intercept = parameters.check_bool("fit_intercept", model.fit_intercept)
        self.training = model._read_source(self.X, dict(rows), intercept)

    def _read_for_penalty(self) -> None:
        model, is_penalized = self.estimator, True
        model.n_jobs, model.verbose = 1, 0
        model.random_state = parameters.derive_seed(model.random_state)
        if isinstance(model, LogisticRegression):
            self.penalty = model._read_penalty()
            is_penalized = self.penalty[0] > 0
            parameters.check_choice("solver", model.solver, SOLVERS)
        else:
            model.cv = model._get_cv()
        self.problem = Problem(model, self.X, is_penalized=is_penalized, **self.rows)
        check_threshold(model.threshold, len(self.problem.classes))
        self.training = self.problem.training._replace(data=self.problem.rows)

    @property
    def row_count(self) -> int:
        """Of X, with any rows that `missing="drop"` leaves out."""
        return self.data.n_rows if self.is_kept is None else len(self.is_kept)

    @property
    def has_fixed_terms(self) -> bool:
        """Whether a row's terms are the same whichever other rows a fit has."""
        variables = self.schema.variables
        if variables.missing_columns or variables.knots or variables.ordered:
            return False
        factors = self.schema.factors if isinstance(self.schema, FormulaSchema) else []
        return all(factor.expression.is_row_wise and not factor.state for factor in factors)

    def estimate_costs(self, row_counts: np.ndarray) -> np.ndarray:
        is_tuned = isinstance(self.estimator, LogisticRegressionCV)
        return estimate_fit_cost(self.data, row_counts) * (CROSS_VALIDATION_FITS if is_tuned else 1)

    @property
    def max_compiled_cost(self) -> float:
        return MAX_COMPILED_LOGIT_COST if self.is_logit else MAX_COMPILED_COST

    def create_solver(self, row_count: float) -> tuple[BatchSolver | None, Dataset]:
        """Return the compiled solver, if it gives the estimator's `coef_`, and its data."""
        data, solver = self.data, None
        if not self.has_fixed_terms:
            return None, data
        if self.is_logit:
            has_plain_offset = not data.has_offset or self._has_sorted_baseline()
            if is_supported(data) and has_plain_offset and not self.options["firth"]:
                solver = BatchSolver(build_penalty(data, 0.0))
        elif self.problem is not None and self.penalty is not None:
            solver = create_batch_solver(self.problem, *self.penalty, row_count)
            if solver is not None and not solver.is_balanced:
                assert isinstance(self.problem.data, Dataset)
                data = self.problem.data
        return solver, data

    def _has_sorted_baseline(self) -> bool:
        y = self.training.rows["y"]
        return self.options["baseline"] is None and get_declared_order(y) is None

    def create_model(self) -> Any:
        return copy(self.estimator)

    def restore_options(self, model: Any) -> Any:
        """Give a fitted model the parameters that the caller's estimator has."""
        for name in self.options.keys() & {"n_jobs", "verbose", "random_state"}:
            setattr(model, name, self.options[name])
        return model

    def store_model(self, fits: Fits, index: int, model: Any) -> None:
        """Store the coefficients of a model that has its own levels and classes."""
        coef, intercept = model._get_coefficients()
        if len(model.classes_) < len(self.classes):
            mask = np.isin(self.classes, model.classes_)
            coef, intercept = expand_coefficients(coef, intercept, mask)
        fits.coef[index] = self.align_terms(model, coef.T, np.nan if self.is_logit else 0.0)
        fits.intercept[index] = np.nan if self._list_changed_baselines(model) else intercept
        fits.converged[index] = model.converged_

    def align_terms(self, model: Any, values: np.ndarray, fill: float) -> np.ndarray:
        """Return the model's values[..., term] for `terms`, with `fill` for those that it lacks.

        Terms that the model compares with another baseline are NaN, as are segments between knots.
        """
        if not (self.schema.names or self.schema.has_term_groups):
            return values
        own = {term: j for j, term in enumerate(model.terms_.tolist())}
        padded = np.append(values, np.full((*values.shape[:-1], 1), fill), axis=-1)
        aligned = padded[..., [own.get(term, -1) for term in self.terms.tolist()]]
        term_groups = self.schema.get_term_groups()
        for j in self.schema.variables.get_knots():
            aligned[..., term_groups[self.schema.get_name(j)].indices] = np.nan
        groups = term_groups.values()
        for name in self._list_changed_baselines(model):
            pattern = re.compile(rf"(?<!\w){re.escape(str(name))}(?!\w)")
            changed = [g.factors for g in groups if any(map(pattern.search, g.factors))]
            for group in groups:
                if any(group.factors <= factors for factors in changed):
                    aligned[..., group.indices] = np.nan
        return aligned

    def _list_changed_baselines(self, model: Any) -> list:
        """Return the unpenalized category columns whose first level the model's rows lack."""
        if not self.schema.variables.levels:
            return []
        own, schema = model.levels_, self.schema
        if isinstance(schema, FormulaSchema):
            names = {
                name
                for term in schema.interactions
                for factor, has_baseline in zip(term.factors, term.has_baseline, strict=True)
                if has_baseline
                for name in schema.factors[factor].expression.variables
            }
        else:
            names = {schema.get_name(j) for j in schema.levels if schema.has_baseline(j)}
        pooled = schema.get_variables()
        return [name for name in names & own.keys() if own[name][0] != (pooled[name] or [None])[0]]


def _check_support(caller: str, estimator: Any, X: Any, rows: dict[str, Any]) -> None:
    if not isinstance(estimator, LogisticRegression | LogisticRegressionCV | Logit):
        raise TypeError(
            f"{caller} takes fastlogreg's LogisticRegression, LogisticRegressionCV or Logit,"
            f" but estimator is {estimator!r}"
        )
    if getattr(estimator, "absorb", None) is not None:
        raise ValueError(f"{caller} does not support absorb")
    if "_skl_callbacks" in vars(estimator):
        raise ValueError(f"{caller} does not support callbacks; verbose=1 shows its progress")
    if is_label_matrix(rows["y"]):
        raise ValueError(f"{caller} does not support a label matrix: pass one column of y")
    accepted = signature(estimator.fit).parameters.keys() - {"X", "params"}
    if unknown := rows.keys() - accepted:
        raise TypeError(
            f"{caller} got {format_names(sorted(unknown))}, which"
            f" {type(estimator).__name__}.fit does not take"
        )
