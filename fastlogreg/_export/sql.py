"""A model's probabilities as SQL expressions, with no subquery."""

import math
from collections import Counter
from typing import Any

import numpy as np

from .._inputs import parameters
from .._inputs.names import format_names
from .description import (
    Category,
    Curve,
    ModelDescription,
    classify_levels,
    compute_ordinal_factors,
    describe_model,
)
from .expressions import Node, UnsupportedError, name_export

DIALECTS = ("duckdb", "postgres", "sqlite")
MAX_CHAIN_LENGTH = 30  # of a sum without parentheses; databases limit the depth of an expression
_FUNCTIONS = {"log": "LN"}


def to_sql(model: Any, dialect: str) -> str | list[str]:
    dialect = parameters.check_choice("dialect", dialect, DIALECTS)
    with name_export("to_sql"):
        return _SqlWriter(describe_model(model), dialect).write_probabilities()


class _SqlWriter:
    def __init__(self, description: ModelDescription, dialect: str) -> None:
        self.description, self.dialect = description, dialect
        names = {*description.names, *(category.name for category in description.list_categories())}
        counts = Counter(str(name).encode().lower() for name in names)
        clashes = sorted(str(name) for name in names if counts[str(name).encode().lower()] > 1)
        if clashes and dialect != "postgres":
            raise UnsupportedError(f"the names {format_names(clashes)}, which {dialect} equates")

    def quote_name(self, name: Any) -> str:
        if not (name := _check_text(str(name))):
            raise UnsupportedError("a column whose name is empty")
        # SQLite reads a name in double quotes as text if the table has no such column.
        quote = "`" if self.dialect == "sqlite" else '"'
        return quote + name.replace(quote, 2 * quote) + quote

    def quote_text(self, text: str) -> str:
        quoted = "'" + _check_text(text).replace("'", "''") + "'"
        # Only E'' means the same under either value of standard_conforming_strings.
        is_escaped = self.dialect == "postgres" and "\\" in text
        return "E" + quoted.replace("\\", "\\\\") if is_escaped else quoted

    def write_constant(self, value: float) -> str:
        if math.isnan(value):
            return "CAST(NULL AS DOUBLE PRECISION)"
        text = repr(float(value)) if math.isfinite(value) else f"{math.copysign(1, value)}e308"
        text += "::float8" if self.dialect == "postgres" else "e0" * ("e" not in text)
        return f"({text})" if text[0] == "-" else text

    def read_number(self, name: Any) -> str:
        """The column as a double, with NULL for NaN."""
        column = self.quote_name(name)
        if self.dialect == "sqlite":
            return f"CAST({column} AS REAL)"
        if self.dialect == "duckdb":
            return f"NULLIF(CAST({column} AS DOUBLE), 'NaN')"
        # PostgreSQL has no cast from boolean to float8, and the column's type is unknown here.
        return (
            f"NULLIF(CASE pg_typeof({column})::oid WHEN 16 THEN {column}::text::boolean::int"
            f" WHEN 700 THEN {column}::text::real ELSE {column}::text::float8 END, 'NaN')"
        )

    def write_node(self, node: Node) -> str:
        name, *arguments = node
        if name == "constant":
            return self.write_constant(arguments[0])
        if name == "number":
            number = self.read_number(self.description.names[arguments[0]])
            if math.isnan(fill_value := self.description.fill_values[arguments[0]]):
                return number
            return f"COALESCE({number}, {self.write_constant(fill_value)})"
        if name == "where":
            if_true, if_false = map(self.write_node, arguments[1:])
            return self.write_choice(arguments[0], if_true, if_false)
        if name in ("<", "<=", ">", ">=", "="):
            return self.write_choice(node, self.write_constant(1), self.write_constant(0))
        operands = map(self.write_node, arguments)
        if name.isalpha():
            return f"{_FUNCTIONS.get(name, name.upper())}({', '.join(operands)})"
        return "(" + f" {name} ".join(operands) + ")"

    def write_choice(self, comparison: Node, if_true: str, if_false: str) -> str:
        """NULL where the comparison is NULL."""
        condition = f" {comparison[0]} ".join(map(self.write_node, comparison[1:]))
        return f"CASE {condition} WHEN TRUE THEN {if_true} WHEN FALSE THEN {if_false} END"

    def write_curve(self, curve: Curve, values: np.ndarray) -> str:
        x, write = self.write_node(("number", curve.number_index)), self.write_constant
        slopes = np.diff(values) / np.diff(curve.knots)
        branches = [f"WHEN {x} <= {write(curve.knots[0])} THEN {write(values[0])}"] + [
            f"WHEN {x} < {write(end)} THEN {write(value)} + {write(slope)} * ({x} - {write(start)})"
            for start, end, value, slope in zip(
                curve.knots, curve.knots[1:], values, slopes, strict=False
            )
        ]
        return f"CASE {' '.join(branches)} ELSE {write(values[-1])} END"

    def write_lookup(self, categories: list[Category], table: np.ndarray) -> str:
        if not categories or not table.any():
            return self.write_constant(table.flat[0])
        category, column = categories[0], self.quote_name(categories[0].name)
        if classify_levels(category) is str:
            key, literals = f"CAST({column} AS TEXT)", [*map(self.quote_text, category.levels)]
        elif max(map(abs, category.levels)) > 2**53:  # a double would merge such integers
            key, literals = column, [*map(repr, category.levels)]
        else:
            key, literals = (
                self.read_number(category.name),
                [*map(self.write_constant, category.levels)],
            )
        *entries, missing, unseen = (self.write_lookup(categories[1:], entry) for entry in table)
        branches = [
            f"WHEN {k} THEN {v}" for k, v in zip(literals, entries, strict=True) if v != unseen
        ]
        lookup = f"CASE {key} {' '.join(branches)} ELSE {unseen} END" if branches else unseen
        if missing == unseen:
            return lookup
        return f"CASE WHEN {key} IS NULL THEN {missing} ELSE {lookup} END"

    def write_score(self, weights: np.ndarray, shift: float = 0.0) -> str:
        """The combination `scores @ weights + shift`."""
        description, write = self.description, self.write_constant
        terms = [write(description.intercept @ weights + shift)]
        slopes, missing_effects = (
            description.slopes @ weights,
            description.missing_effects @ weights,
        )
        for j, name in enumerate(description.names):
            if slopes[j] or description.drops_missing:
                terms.append(f"{write(slopes[j])} * {self.write_node(('number', j))}")
            if missing_effects[j]:
                effect, number = write(missing_effects[j]), self.read_number(name)
                terms.append(f"CASE WHEN {number} IS NULL THEN {effect} ELSE {write(0)} END")
        terms += [self.write_curve(curve, curve.values @ weights) for curve in description.curves]
        for numbers, categories, table in description.effects:
            lookup = self.write_lookup(categories, table @ weights)
            terms.append(" * ".join([lookup, *map(self.write_node, numbers)]))
        return _write_sum(terms)

    def write_exp(self, score: str) -> str:
        if self.dialect != "postgres":
            return f"EXP({score})"
        # Its EXP raises on overflow and underflow, and its LEAST would turn NULL into a number.
        return f"EXP(float8smaller(float8larger({score}, -690), 690))"

    def write_sigmoid(self, weights: np.ndarray, shift: float = 0.0) -> str:
        return f"(1 / (1 + {self.write_exp(self.write_score(-weights, -shift))}))"

    def write_probabilities(self) -> str | list[str]:
        link, units = self.description.link, np.eye(len(self.description.intercept))
        if link == "logistic":
            return self.write_sigmoid(units[0])
        if link == "multilabel":
            return [self.write_sigmoid(unit) for unit in units]
        if self.description.cutpoints is not None:
            factors = compute_ordinal_factors(self.description.cutpoints)
            return [
                f"({self.write_sigmoid(units[0], -lower)} * {self.write_sigmoid(-units[0], upper)}"
                f" * {self.write_constant(factor)})"
                for lower, upper, factor in zip(*factors, strict=True)
            ]
        expressions = []
        for k, unit in enumerate(units):
            others = np.delete(units, k, axis=0) - unit
            ratios = [self.write_exp(self.write_score(weights)) for weights in others]
            expressions.append(f"(1 / (1 + {_write_sum(ratios)}))")
        return expressions


def _check_text(text: str) -> str:
    if "\0" in text:
        raise UnsupportedError(f"the NUL character in {text!r}")
    return text


def _write_sum(terms: list[str]) -> str:
    while len(terms) > MAX_CHAIN_LENGTH:
        starts = range(0, len(terms), MAX_CHAIN_LENGTH)
        terms = [f"({_write_sum(terms[i : i + MAX_CHAIN_LENGTH])})" for i in starts]
    return "\n  + ".join(terms)
