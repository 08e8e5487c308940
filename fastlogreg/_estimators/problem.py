"""The arguments that all penalized fits share, validated and converted for the solver."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.products import compute_column_moments
from .._data.threads import limit_blas_threads
from .._diagnosis.free import UnpenalizedColumns
from .._inputs import parameters
from .._inputs.class_weights import apply_class_weights, drop_empty_classes, expand_coefficients
from .._inputs.formula_schema import FormulaSchema
from .._inputs.schema import Schema
from .._inputs.source import read_source
from .._inputs.training import TrainingData, raise_for_invalid_cell
from .._objective.penalties import RidgePenalty, build_penalty
from .._solver.minimize import NotFiniteError, Result, Solver, SolverSettings
from .canonical import LassoCanonicalizer
from .per_term import add_monotonic_bounds, read_bounds, read_penalty_factors
from .warnings import warn_not_converged, warn_redundant, warn_separated

MAX_NAMED_DIRECTIONS = 60  # beyond this, finding each separating column's sign costs too much

MAX_TIE_INCREASE = 1e-11  # of the loss, relatively, between lasso optima that count as equal


class Problem:
    """Training data, and a penalty of any strength on it.

    `options` has the attributes of `LogisticRegression` other than `alpha` and `l1_ratio`.
    `rows` has every class and no class weights; `data` is what the solver gets.
    `other_rows` are any of `fit`'s trials, proba and groups.
    """

    def __init__(
        self,
        options: Any,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        is_penalized: bool = True,
        **other_rows: Any,
    ) -> None:
        intercept = parameters.check_bool("fit_intercept", options.fit_intercept)
        self.standardize = parameters.check_bool("standardize", options.standardize)
        self.class_weight = options.class_weight
        self.verbose = parameters.check_integer("verbose", options.verbose)
        self.settings = SolverSettings(
            parameters.check_real("tol", options.tol),
            parameters.check_integer("max_iter", options.max_iter),
            parameters.derive_seed(options.random_state),
        )
        self.factors: Any = 1.0
        self.has_unpenalized_columns = False

        def set_baselines(schema: Any) -> Any:
            if type(schema) is FormulaSchema:
                return self._set_contrasts(schema, options.penalty_factor, is_penalized)
            if options.penalty_factor is None and (is_penalized or not schema.levels):
                return schema
            factors = read_penalty_factors(options.penalty_factor, schema)
            edges = np.append(0, schema.get_term_counts().cumsum())
            unpenalized = [
                column
                for column in schema.levels
                if not (is_penalized and factors[edges[column] : edges[column + 1]].any())
            ]
            baselines = unpenalized[not intercept :]
            self.factors = np.delete(factors, edges[baselines])  # a baseline has no term
            self.has_unpenalized_columns = not self.factors.all()
            return schema.with_baselines(baselines)._replace(unpenalized=tuple(unpenalized))

        n_jobs = parameters.check_n_jobs(options.n_jobs)
        per_row = {"y": y, "sample_weight": sample_weight, "offset": offset}
        for name, values in other_rows.items():
            if values is not None:
                per_row[name] = values
        if options.handle_unknown != "ignore":
            parameters.check_choice("handle_unknown", options.handle_unknown, ("ignore", "error"))
        curves = {}
        if options.bins is not None or options.monotonic_cst is not None:
            curves = {"bins": options.bins, "monotonic_cst": options.monotonic_cst}
        self._training = training = read_source(
            X, per_row, intercept, n_jobs, set_baselines,
            formula=options.formula, missing=options.missing, **curves,
        )  # fmt: skip
        self.rows, self.classes, self.schema = training.data, training.classes, training.schema
        self.bounds = None if options.bounds is None else read_bounds(options.bounds, self.schema)
        if curves:
            self.bounds = add_monotonic_bounds(self.bounds, options.monotonic_cst, self.schema)
        if isinstance(self.class_weight, Mapping) and 0 in self.class_weight.values():
            # Rows of a class with zero weight must not count in scales and folds either.
            is_kept = {label: float(factor != 0) for label, factor in self.class_weight.items()}
            self.rows = apply_class_weights(self.rows, self.classes, is_kept)
        self.set_rows(self.rows)

    def _set_contrasts(
        self, schema: FormulaSchema, penalty_factor: Any, is_penalized: bool
    ) -> FormulaSchema:
        """Give baselines to the categories in the formula's unpenalized terms."""
        if not schema.n_features:
            raise ValueError("formula has no terms: for an intercept alone, use Logit")
        if penalty_factor is None:
            return schema if is_penalized else schema.with_contrasts(range(schema.n_features))
        factors = read_penalty_factors(penalty_factor, cast(Schema, schema))
        groups = enumerate(schema.get_term_groups().values())
        coded = schema.with_contrasts(
            [j for j, group in groups if not (is_penalized and factors[group.indices].any())]
        )
        factor_by_term = dict(zip(schema.get_terms(), factors, strict=True))
        self.factors = np.array([factor_by_term[term] for term in coded.get_terms()])
        self.has_unpenalized_columns = not self.factors.all()
        return coded

    def set_rows(self, rows: AbstractDataset, is_fold: bool = False) -> None:
        """Class weights and scales are computed from `rows`, so each fold has its own."""
        data = apply_class_weights(rows, self.classes, self.class_weight)
        self.has_one_class = sum(map(bool, data.class_weights.tolist())) == 1
        self.class_mask: np.ndarray | None
        if self.has_one_class:
            self.data, self.class_mask = data, data.class_weights > 0
        else:
            self.data, self.class_mask = drop_empty_classes(data, self.classes)
        self.scales = _compute_scales(rows, self.schema) if self.standardize else 1.0
        self.is_fold = is_fold  # redundancy or separation in a fold gives no warning
        self._solver = Solver(self.data, self.settings)
        self._canonicalizer: LassoCanonicalizer | None = None
        self._unpenalized: dict[bool, UnpenalizedColumns] = {}  # by whether alpha is 0
        self._is_separated: dict[bool, bool] = {}

    @property
    def training(self) -> TrainingData:
        training = self._training
        if training.data is self.data:
            return training
        return training._replace(data=self.data, population=training.data)

    @property
    def source_rows(self) -> AbstractDataset:
        """The rows as they were read, whatever `class_weight` is."""
        return self._training.data

    @property
    def local_rows(self) -> Dataset:
        """`rows`, for a caller that has refused Dask input."""
        assert isinstance(self.rows, Dataset)
        return self.rows

    def to_coefficients(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return coef[column, output] and the intercepts, for all classes."""
        return expand_coefficients(*self.data.to_coefficients(theta), self.class_mask)

    def build_penalty(self, alpha: float, l1_ratio: float, scales: Any) -> RidgePenalty:
        strength = alpha * self.factors * scales
        l1 = strength * l1_ratio if alpha * l1_ratio else None
        return build_penalty(self.data, strength * scales * (1 - l1_ratio), l1, self.bounds)

    def solve(self, alpha: float, l1_ratio: float, start: np.ndarray | None = None) -> Result:
        """Return any optimum; `canonicalize` selects one where there are several."""
        if self.has_one_class:
            return self._solve_one_class()
        penalty = self.build_penalty(alpha, l1_ratio, self.scales)
        if alpha and not self.has_unpenalized_columns:
            try:
                result = self._solver.minimize(penalty, start)
            except NotFiniteError:
                raise_for_invalid_cell(self.data, self.schema)
        else:
            with guard_solver(self.training):
                result, is_separated = self._solve_unpenalized(penalty, start, alpha == 0)
            if is_separated:
                return result._replace(converged=False)
        if not result.converged:
            warn_not_converged(len(result.values), self.settings.max_iter, result.relative_gap)
        return result

    def canonicalize(self, result: Result, alpha: float, l1_ratio: float) -> Result:
        if l1_ratio != 1 or not alpha or self.has_one_class:
            return result
        if self._canonicalizer is None:
            l1 = np.full(self.data.n_columns, self.factors * self.scales)
            self._canonicalizer = LassoCanonicalizer(self.data, l1, self.bounds)
        theta = self._canonicalizer.canonicalize(result.theta)
        if np.array_equal(theta, result.theta):
            return result
        # Columns that share huge values can pass for duplicates, so a pass verifies the move.
        increase = self.data.evaluate(theta).loss - result.loss
        if not increase <= MAX_TIE_INCREASE * result.loss:
            return result
        if increase > 0:
            result = result._replace(relative_gap=result.relative_gap + increase / result.loss)
        return result._replace(theta=theta)

    def _solve_one_class(self) -> Result:
        """The class gets probability 1 from its intercept, which is the infimum of the loss."""
        theta = np.zeros(self.data.n_parameters)
        with guard_solver(self.training):
            if not np.isfinite(self.data.evaluate(theta).gradient).all():
                raise NotFiniteError
        return create_result(theta, [0.0], converged=True)

    def _solve_unpenalized(
        self, penalty: RidgePenalty, start: np.ndarray | None, is_alpha_zero: bool
    ) -> tuple[Result, bool]:
        """Return the result, and whether the unpenalized columns separate the classes."""
        if (unpenalized := self._unpenalized.get(is_alpha_zero)) is None:
            unpenalized = self._unpenalized[is_alpha_zero] = UnpenalizedColumns(self.data, penalty)
            if unpenalized.redundant and not self.is_fold:
                warn_redundant(unpenalized.redundant, self.schema)
        if start is not None and unpenalized.redundant:
            start = start.copy()
            start[unpenalized.pinned_entries] = 0
        result = self._solver.minimize(unpenalized.pin(penalty), start)
        result.theta[unpenalized.pinned_entries] = 0
        if is_alpha_zero not in self._is_separated and not self.is_fold:
            columns, separation = unpenalized.find_separation(result.theta, MAX_NAMED_DIRECTIONS)
            self._is_separated[is_alpha_zero] = separation is not None
            if separation is not None:
                warn_separated(separation, columns, self.data.intercept, self.schema)
        return result, self._is_separated.get(is_alpha_zero, False)


def create_result(theta: np.ndarray, values: list[float], converged: bool) -> Result:
    """Return a result for coefficients that the solver did not return."""
    return Result(theta, np.nan, values, converged, 0.0 if converged else np.inf)


@contextmanager
def guard_solver(training: TrainingData) -> Iterator[None]:
    """Limit BLAS to one thread, and report the invalid cell behind a sum that is not finite."""
    try:
        with limit_blas_threads(), np.errstate(all="ignore"):
            yield
    except NotFiniteError:
        raise_for_invalid_cell(training.data, training.schema)


def _compute_scales(data: AbstractDataset, schema: Schema) -> np.ndarray:
    """Return weighted standard deviations; 1 for levels, segments and constant columns."""
    with np.errstate(all="ignore"):
        means, squares = (data.sum_partitions(compute_column_moments) / data.total_weight).T
        variances = squares - means**2
        varies = (variances > 1e-13 * squares) & (variances < np.inf)
    if schema.names is not None or schema.knots:
        varies &= ~schema.find_level_terms()
    return np.sqrt(np.where(varies, variances, 1.0))
