"""One description of a fitted model's predictions, which every export translates.

A row's scores are `intercept + numbers @ slopes + is_missing @ missing_effects`, plus the curves,
plus the effects. The last axis of every array has one entry for each score. NaN stands for an
input that the model rejects, or predicts NaN for.
"""

import math
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import Any, Literal, NamedTuple

import numpy as np

from .._inputs.class_weights import EMPTY_CLASS_INTERCEPT
from .._inputs.formula_schema import FormulaSchema
from .._inputs.names import format_names
from .._inputs.schema import Schema
from .expressions import Node, UnsupportedError, translate_factor


class Category(NamedTuple):
    """A table's axis, with an entry for each level, for a missing value and for any other."""

    name: Any
    levels: list  # without None


class Effect(NamedTuple):
    """The product of `numbers` and the entry of `table` that the `categories` select."""

    numbers: list[Node]
    categories: list[Category]
    table: np.ndarray


class Curve(NamedTuple):
    """Linear between the knots, and constant beyond them."""

    number_index: int
    knots: np.ndarray
    values: np.ndarray  # at each knot


@dataclass
class ModelDescription:
    link: Literal["logistic", "softmax", "multilabel", "ordinal"]
    classes: np.ndarray
    threshold: float
    cutpoints: np.ndarray | None  # of the ordinal link, with finite stand-ins for infinity
    is_array: bool  # whether the model was fitted to columns without names
    drops_missing: bool
    intercept: np.ndarray
    names: list = field(default_factory=list)  # of the numeric columns
    fill_values: list[float] = field(default_factory=list)  # that replace their missing values
    slopes: Any = None
    missing_effects: Any = None
    curves: list[Curve] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)

    def list_categories(self) -> list[Category]:
        return [category for effect in self.effects for category in effect.categories]


def describe_model(model: Any) -> ModelDescription:
    """Raise UnsupportedError, which names the cause, for a model that has no description."""
    schema, (coef, intercept) = model._schema, model._get_coefficients()
    if len(coef) != schema.get_term_counts().sum():
        raise UnsupportedError(f"a coef_ of {len(coef)} columns, which do not match terms_")
    cutpoints, link = getattr(model, "cutpoints_", None), "softmax"
    if cutpoints is not None:
        link, cutpoints = (
            "ordinal",
            np.clip(cutpoints, EMPTY_CLASS_INTERCEPT, -EMPTY_CLASS_INTERCEPT),
        )
    elif len(intercept) == 1 or model._is_multilabel:
        link = "multilabel" if model._is_multilabel else "logistic"
    builder = _Builder(model, ModelDescription(
        link, np.asarray(model.classes_), model._get_threshold(), cutpoints,  # type: ignore[arg-type]
        schema.variables.names is None, model._missing == "drop", intercept.copy(),
    ))  # fmt: skip
    if isinstance(schema, FormulaSchema):
        builder.add_formula(schema, coef)
    else:
        builder.add_columns(schema, coef)
    if vars(model).get("_needs_offset"):
        builder.add_offset()
    if getattr(model, "_absorbed", None) is not None:
        builder.add_fixed_effects()
    return builder.finish()


class _Builder:
    def __init__(self, model: Any, description: ModelDescription) -> None:
        self.model, self.description = model, description
        self.variables: Schema = model._schema.variables
        self.indices: dict[Any, int] = {}
        self.slopes: list[tuple[int, np.ndarray]] = []
        self.missing_effects: list[tuple[int, np.ndarray]] = []

    def add_number(self, name: Any, fill_value: float = math.nan) -> int:
        if name not in self.indices:
            self.indices[name] = len(self.indices)
            self.description.names.append(name)
            self.description.fill_values.append(fill_value)
        return self.indices[name]

    def add_variable(self, index: int) -> int:
        means = self.variables.means
        fill_value = math.nan if means is None else float(means[index])
        return self.add_number(self.variables.get_name(index), fill_value)

    def add_effect(
        self, numbers: list[Node], axes: list[tuple[Any, list, bool]], table: np.ndarray
    ) -> None:
        """Each of `axes` has a column's name, its levels, and whether it rejects any other."""
        if not axes and len(numbers) == 1 and numbers[0][0] == "number":
            self.slopes.append((numbers[0][1], table))
            return
        padded = np.pad(table, [(0, 2)] * len(axes) + [(0, 0)])
        categories = []
        for axis, (name, levels, is_strict) in enumerate(axes):
            entries, unseen = np.moveaxis(padded, axis, 0), len(levels)
            entries[-1] = np.nan
            unseen += is_strict or self.model._refuses_new_levels
            missing = len(levels) + 1 if self.description.drops_missing else unseen
            known = [i for i, level in enumerate(levels) if level is not None]
            missing = levels.index(None) if len(known) < len(levels) else missing
            padded = padded.take([*known, missing, unseen], axis)
            categories.append(Category(name, [levels[i] for i in known]))
        self.description.effects.append(Effect(numbers, categories, padded))

    def add_columns(self, schema: Schema, coef: np.ndarray) -> None:
        coef, knots = schema.accumulate_terms(coef), schema.get_knots()
        edges = [0, *accumulate(schema.get_term_counts().tolist())]
        missing_columns = set(schema.missing_columns)
        for j in range(schema.n_features):
            terms = coef[edges[j] : edges[j + 1]]
            if j in schema.levels:
                levels = schema.levels[j]
                table = np.pad(terms, ((0, 1), (0, 0)))[list(levels.values())]  # -1: the baseline
                axis = schema.get_name(j), list(levels), schema.rejects_unseen(j)
                self.add_effect([], [axis], table)
                continue
            index = self.add_variable(j)
            if j in missing_columns:
                self.missing_effects.append((index, terms[-1]))
            if j not in knots:
                self.slopes.append((index, terms[0]))
            elif len(knots[j]) > 1:
                values = np.pad(terms[: len(knots[j]) - 1], ((1, 0), (0, 0)))
                self.description.curves.append(Curve(index, knots[j], values))

    def add_formula(self, schema: FormulaSchema, coef: np.ndarray) -> None:
        columns = {name: j for j, name in enumerate(self.variables.names or ())}

        def read_number(name: str) -> Node:
            levels = self.variables.levels.get(columns[name], ())
            if not all(isinstance(level, int | float) for level in levels):
                raise UnsupportedError(f"an expression of the category {name!r} in the formula")
            return "number", self.add_variable(columns[name])

        strict = {i for term in schema.interactions if term.is_unpenalized for i in term.factors}
        for term, group in zip(schema.interactions, schema.get_term_groups().values(), strict=True):
            factors, terms = [schema.factors[i] for i in term.factors], coef[group.indices]
            if factors[0].is_indicator:
                self.missing_effects.append((self.add_variable(columns[factors[0].text]), terms[0]))
                continue
            # In `terms_` the first factor varies fastest, and a baseline has no term.
            skips = [int(has_baseline) for has_baseline in term.has_baseline]
            widths = [len(f.levels or f.suffixes) - n for f, n in zip(factors, skips, strict=True)]
            table = terms.T.reshape(coef.shape[1], *widths[::-1]).T
            table = np.pad(table, [(n, 0) for n in (*skips, 0)])
            axes, choices = [], []
            for i, factor in zip(term.factors, factors, strict=True):
                if not factor.levels:
                    choices.append(list(enumerate(translate_factor(factor, read_number))))
                elif factor.expression.code is None:
                    axes.append((factor.expression.variables[0], factor.levels, i in strict))
                    choices.append([(slice(None), None)])  # type: ignore[list-item]
                else:
                    raise UnsupportedError(f"the formula's computed category {factor.text!r}")
            for choice in product(*choices):
                numbers = [node for _, node in choice if node is not None]
                self.add_effect(numbers, axes, table[tuple(index for index, _ in choice)])

    def add_offset(self) -> None:
        name, _ = (self.model._row_columns or {}).get("offset", (None, None))
        if name is None:
            raise UnsupportedError("an offset, unless fit read it from a column, as offset='name'")
        # A Logit's offset belongs to the log odds against its baseline.
        sign = -1.0 if vars(self.model).get("_class_order") == [1, 0] else 1.0
        if self.description.link == "softmax" or name in self.indices:
            raise UnsupportedError(
                f"the offset {name!r}, which is a term too or has several classes"
            )
        self.slopes.append((self.add_number(name), np.array([sign])))

    def add_fixed_effects(self) -> None:
        dropped_levels = self.model._absorbed
        if len(names := [name for name, levels in dropped_levels.items() if levels]) > 1:
            raise UnsupportedError(f"absorb with dropped levels in each of {format_names(names)}")
        for name, effects in self.model.fixed_effects_.items():
            dropped = dropped_levels[name].items()
            effects = effects | {k: math.copysign(EMPTY_CLASS_INTERCEPT, r) for k, r in dropped}
            self.add_effect([], [(name, list(effects), True)], np.array([[*effects.values()]]).T)

    def finish(self) -> ModelDescription:
        description = self.description
        shape = len(self.indices), len(description.intercept)
        description.slopes, description.missing_effects = np.zeros((2, *shape))
        for index, values in self.slopes:
            description.slopes[index] += values
        for index, values in self.missing_effects:
            description.missing_effects[index] = values
        return description


def compute_ordinal_factors(cutpoints: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With a score s, P(class) = sigmoid(s - lower) * sigmoid(upper - s) * factor. Return those."""
    edges = np.array([EMPTY_CLASS_INTERCEPT, *cutpoints, -EMPTY_CLASS_INTERCEPT])
    return edges[:-1], edges[1:], -np.expm1(edges[:-1] - edges[1:])


def classify_levels(category: Category) -> type:
    """Return str or float, for the exports that have only those types."""
    if all(isinstance(level, str) for level in category.levels):
        return str
    if all(isinstance(level, int | float) and math.isfinite(level) for level in category.levels):
        return float
    types = " and ".join(sorted({type(level).__name__ for level in category.levels}))
    raise UnsupportedError(
        f"the column {category.name!r}, whose levels are {types}: convert them to text, and refit"
    )
