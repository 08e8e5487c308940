"""The intervals, marginal effects and adjusted risks of a fitted `Logit`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.threads import limit_blas_threads
from .._inference.effects import Factor, compute_marginal_effects, find_binary_columns
from .._inference.intervals import compute_intervals
from .._inference.risks import (
    Average,
    compare_risks,
    compute_average,
    compute_average_slope,
    estimate_changes,
)
from .._inputs.formula_schema import FormulaSchema
from .._inputs.names import format_levels, format_names
from .._inputs.schema import Schema
from .._inputs.variables import VariableTable
from .._reports.effects import MarginalEffects, Risks
from .logit_state import LogitState

type Effects = tuple[np.ndarray, np.ndarray]  # estimates and errors, as [class, row of the table]


class EffectMethods(LogitState):
    def predict_interval(self, X: Any, offset: Any = None) -> np.ndarray:
        """The lower and upper limits of the event's probability, as [row, 2].

        The event is the class that is not the baseline. With more than two classes the limits are
        [row, class, 2], in the order of `classes_`. They are symmetric in the log odds, and NaN
        for a row whose probability is not estimable, or that `missing="drop"` leaves out.
        """
        self._refuse_absorbed("predict_interval")
        table = self._read_variables(X, offset=offset)
        data = self._build_finite_dataset(table)
        limits = np.zeros((data.n_rows, len(self.classes_), 2))
        with limit_blas_threads():
            limits[:, self._class_order] = self._compute_intervals(data)
        if table.is_kept is not None:
            kept_limits, limits = limits, np.full((len(table.is_kept), *limits.shape[1:]), np.nan)
            limits[table.is_kept] = kept_limits
        return limits[:, self._class_order[1]] if len(self.classes_) == 2 else limits

    def _compute_intervals(self, data: Dataset) -> np.ndarray:
        return compute_intervals(data, self._compute_theta(data), self._distribution)

    def _compute_average(self, data: Dataset, theta: np.ndarray, weight: np.ndarray) -> Average:
        return compute_average(data, theta, weight)

    def _read_population(
        self, method: str, X: Any, offset: Any, sample_weight: Any, trials: Any
    ) -> Population:
        self._refuse_absorbed(method)
        rows = {"offset": offset, "sample_weight": sample_weight, "trials": trials}
        rows = self._add_column_names(X, rows)
        table = self._read_variables(X, **rows)
        if self._needs_weights and rows["sample_weight"] is None:
            raise ValueError(
                f"This model was fitted with sample_weight, so {method} needs it too."
                " Pass sample_weight=1 for an unweighted average."
            )
        if self._needs_trials and rows["trials"] is None and rows["sample_weight"] is None:
            raise ValueError(
                f"This model was fitted with trials, so {method} needs them too."
                " Pass trials=1 for an unweighted average."
            )
        return Population(self, table)

    def _select_reported_classes(self) -> tuple[np.ndarray, Any]:
        """Return a result's `classes`, and its index into arrays that are in `_class_order`."""
        order = np.array(self._class_order)
        if len(order) == 2:
            return self.classes_[order], -1
        return self.classes_[np.sort(order)], order.argsort()

    def marginal_effects(
        self, X: Any, offset: Any = None, sample_weight: Any = None, trials: Any = None
    ) -> MarginalEffects:
        """Each variable's effect on the probabilities through all its terms, averaged over `X`.

        For a number it is the derivative, for a level the change from its baseline, and for a
        variable that held only 0 and 1 the change from 0 to 1. If `fit` had `sample_weight` or
        `trials`, they are required here too.
        """
        with limit_blas_threads():
            population = self._read_population("marginal_effects", X, offset, sample_weight, trials)
            terms, (effects, errors) = self._compute_variable_effects(population)
        (classes, rows), distribution = self._select_reported_classes(), self._distribution
        return MarginalEffects(
            terms,
            classes,
            effects[rows],
            level=distribution.level,
            n_clusters=distribution.cluster_count,
            residual_df=distribution.residual_df,
            **distribution.compute_test_columns(effects[rows], errors[rows]),
        )

    def _compute_term_effects(self, population: Population, spans: Iterable[range]) -> Effects:
        """In closed form, which is valid only in `spans`: the terms of plain variables."""
        data, coef = population.data, self._compute_class_coefficients()
        is_binary = find_binary_columns(data) if self._is_binary is None else self._is_binary
        is_used = np.zeros(data.n_columns, bool)
        is_used[[j for span in spans for j in span]] = True
        factors = list_factors(self._schema, is_binary & is_used, self._has_intercept)
        factors = [factor for factor in factors if is_used[factor.terms[0] - data.intercept]]
        lacks_error = np.isnan(self.cov_.diagonal()).reshape(-1, len(coef)).any(axis=0)
        return compute_marginal_effects(
            data, population.theta, coef, factors, self._distribution, lacks_error, is_used
        )

    def _compute_variable_effects(self, population: Population) -> tuple[np.ndarray, Effects]:
        schema = population.table.schema
        spans, first_class = _find_plain_variables(schema), int(len(self._class_order) == 2)
        if isinstance(schema, Schema) and not schema.missing_columns:
            return self.terms_, self._compute_term_effects(population, spans.values())
        if spans:
            term_effects = np.array(self._compute_term_effects(population, spans.values()))
        names, parts = [], [np.empty((2, len(self._class_order) - first_class, 0))]
        for name, levels in schema.get_variables().items():
            if levels is not None and len(levels) < 2:
                continue
            labels = [str(name)] if levels is None else format_levels(name, levels)[1:]
            names += labels
            if name in spans:
                parts.append(term_effects[..., spans[name][-len(labels) :]])
                continue
            if (values := levels or self._get_binary_values(population.table, name)) is None:
                changes = [population.compute_slope(name)]
            else:
                first, *others = (population.compute_average({name: value}) for value in values)
                changes = [average.subtract(first) for average in others]
            parts.append(np.array(estimate_changes(changes, self._distribution))[:, first_class:])
        effects, errors = np.concatenate(parts, axis=2)
        return np.array(names, object), (effects, errors)

    def _get_binary_values(self, table: VariableTable, name: Any) -> list[int] | None:
        """Return [0, 1] for a variable with no other values: in `fit` if it is a term, or in X."""
        group = table.schema.get_term_groups().get(name)
        if group is not None and self._is_binary is not None:
            return [0, 1] if self._is_binary[group.indices[0]] else None
        return [0, 1] if set(np.unique(get_known_values(table, name)).tolist()) == {0, 1} else None

    def _list_values(self, table: VariableTable, name: Any) -> list:
        """Return a category's levels, or 0 and 1, or else a number's quartiles."""
        known = get_known_values(table, name)
        values = table.schema.get_variables()[name] or self._get_binary_values(table, name)
        return values or np.unique(np.quantile(known, [0.25, 0.5, 0.75])).tolist()

    def estimate_risks(
        self,
        X: Any,
        variable: Any,
        values: Any = None,
        *,
        offset: Any = None,
        sample_weight: Any = None,
        trials: Any = None,
    ) -> Risks:
        """The mean probability over `X` with `variable` set to each of `values` in every row.

        The default values are a category's levels, 0 and 1, or a number's quartiles. Each is
        compared with the first. If `fit` had `sample_weight` or `trials`, they are required.
        """
        with limit_blas_threads():
            population = self._read_population("estimate_risks", X, offset, sample_weight, trials)
            table, distribution = population.table, self._distribution
            values = self._list_values(table, variable) if values is None else values
            values = check_values(table, variable, values)
            averages = [population.compute_average({variable: value}) for value in values]
            columns = compare_risks(averages, population.compute_average({}), distribution)
        classes, rows = self._select_reported_classes()
        return Risks(
            variable,
            values,
            classes,
            level=distribution.level,
            residual_df=distribution.residual_df,
            **{name: array[rows] for name, array in columns.items()},
        )


class Population:
    """The rows that an effect is averaged over, with any of their variables replaced."""

    def __init__(self, model: EffectMethods, table: VariableTable) -> None:
        self.model, self.table = model, table
        self.data = data = model._build_finite_dataset(table)
        if not data.total_weight:
            raise ValueError("sample_weight or trials is zero in every row")
        self.theta = model._compute_theta(data)
        self.weight = data.get_row_weights() / data.total_weight

    def compute_average(self, replacements: dict) -> Average:
        data = self.model._build_dataset(self.table, replacements) if replacements else self.data
        average = self.model._compute_average(data, self.theta, self.weight)
        if not np.isfinite(average.row).all():
            raise ValueError(f"The model's terms are not finite at {replacements}")
        return average

    def compute_slope(self, name: Any) -> Average:
        def build_dataset(values: np.ndarray) -> Dataset:
            return self.model._build_dataset(self.table, {name: values})

        values = np.asarray(self.table.get_values(name), np.float64)
        average = self.model._compute_average
        return compute_average_slope(build_dataset, values, self.theta, self.weight, average)


def get_known_values(table: VariableTable, name: Any) -> np.ndarray:
    """Return a variable's values in the rows of positive weight, without NaN for a number."""
    values = table.get_values(name)
    values = values if table.table.is_active is None else values[table.table.is_active]
    return values[~np.isnan(values)] if values.dtype.kind == "f" else values


def check_values(table: VariableTable, name: Any, values: Any) -> np.ndarray:
    """Return the values that a variable is to be set to: objects for a category, else numbers."""
    variables = table.schema.get_variables()
    if name not in variables:
        raise ValueError(f"{name!r} is not a variable of the model: {format_names(variables, 20)}")
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"values must be a non-empty list of values of {name!r}, got {values!r}")
    if (levels := variables[name]) is not None:
        if unknown := [value for value in values if value not in levels]:
            raise ValueError(
                f"values has {format_names(unknown)}, but the levels of {name!r} are"
                f" {format_names(levels)}"
            )
        return np.fromiter(values, object)
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
        raise ValueError(f"values of {name!r} must be finite numbers, got {format_names(values)}")
    return numbers


def _find_plain_variables(schema: Schema | FormulaSchema) -> dict[Any, range]:
    """Return the terms of each variable that the model uses once, unchanged and on its own."""
    if isinstance(schema, Schema):
        groups, imputed = schema.get_term_groups(), {*map(schema.get_name, schema.missing_columns)}
        return {n: groups[n].indices for n in schema.get_variables() if n not in imputed}
    uses: dict[Any, list[range | None]] = {}
    for term, group in zip(schema.interactions, schema.get_term_groups().values(), strict=True):
        for expression in (schema.factors[i].expression for i in term.factors):
            is_plain = len(term.factors) == 1 and expression.code is None
            for name in expression.variables:
                uses.setdefault(name, []).append(group.indices if is_plain else None)
    return {name: spans[0] for name, spans in uses.items() if len(spans) == 1 and spans[0]}


def list_factors(schema: Schema, is_binary: np.ndarray, intercept: bool) -> list[Factor]:
    """Return the category columns, and then the numeric columns that hold only 0 and 1."""
    factors, is_binary = [], is_binary.copy()
    spans = schema.find_terms([schema.get_name(column) for column in schema.levels], "X")
    for span, levels in zip(spans, schema.levels.values(), strict=True):
        if span:
            is_binary[span] = False
            factors.append(Factor(np.array(span) + intercept, len(span) < len(levels)))
    return factors + [Factor(terms + intercept, True) for terms in np.argwhere(is_binary)]
