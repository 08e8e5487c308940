"""The factors of a formula: what `fit` learns about each, and its values on any rows."""

from typing import Any, NamedTuple

import numpy as np

from .columns import describe
from .formula_parser import Expression, compile_factor
from .frames import Frame
from .levels import LevelCounts, learn_levels
from .missing import create_missing_error
from .names import format_names
from .schema import InputTable, Schema
from .typed_columns import Kind, wrap_column


class Factor(NamedTuple):
    """Plain values only, since it is pickled with the model."""

    text: str
    is_column: bool
    label: str
    state: dict  # the knots and means of its transforms
    levels: list | None = None  # of a category, with the baseline first
    suffixes: tuple[str, ...] = ("",)  # one for each numeric column, such as "[1]" in a spline
    is_indicator: bool = False  # of the rows where the column `text` is missing

    @property
    def expression(self) -> Expression:
        return compile_factor(self.text, self.is_column)

    def with_baseline(self, baseline: Any, argument: str) -> Factor:
        assert self.levels is not None
        if baseline not in self.levels:
            raise ValueError(f"{argument} names the level {baseline!r}, which {self.label!r} lacks")
        levels = list(self.levels)
        return self._replace(levels=[levels.pop(levels.index(baseline)), *levels])


class FactorEvaluator:
    """Evaluates factors on a table whose columns are those of `variables`, in that order."""

    def __init__(self, table: InputTable, variables: Schema) -> None:
        self.table, self.variables = table, variables
        self.indices = {str(name): j for j, name in enumerate(variables.names or ())}
        self._numbers: dict[int, np.ndarray] = {}
        self._results: dict[str, Any] = {}

    def _read_numbers(self, index: int) -> np.ndarray:
        if index not in self._numbers:
            numbers, means = self.table.read_numeric_column(index), self.variables.means
            if (is_missing := np.isnan(numbers)).any():
                if means is None or np.isnan(means[index]):  # a column inside C() has no mean
                    raise self._create_missing_error(index, int(is_missing.argmax()))
                numbers = np.where(is_missing, means[index], numbers)
            self._numbers[index] = numbers
        return self._numbers[index]

    def _create_missing_error(self, index: int, row: int) -> ValueError:
        names = [
            name
            for name, j in self.indices.items()
            if j == index
            or (
                j not in self.variables.levels and np.isnan(self.table.read_numeric_column(j)).any()
            )
        ]
        return create_missing_error(row, repr(self.variables.get_name(index)), names)

    def _read_arguments(self, expression: Expression) -> list[np.ndarray]:
        return [
            self.table.read_level_column(j)
            if j in self.variables.levels and not _are_plain_numbers(self.variables.levels[j])
            else self._read_numbers(j)
            for j in map(self.indices.__getitem__, expression.variables)
        ]

    def learn_factor(self, text: str, is_column: bool) -> Factor:
        expression, is_active = compile_factor(text, is_column), self.table.is_active
        factor = Factor(text, is_column, expression.category_label or text, {})
        if expression.code is None:
            index = self.indices[expression.variables[0]]
            factor = factor._replace(label=expression.variables[0])
            if index not in self.variables.levels or (
                is_column and self.table.has_numeric_dtype(index)
            ):
                return factor
            return _order_levels(factor, list(self.variables.levels[index]))
        arguments = self._read_arguments(expression)
        if is_active is not None:  # rows of zero weight must not move knots and means
            expression.evaluate([values[is_active] for values in arguments], factor.state)
        result = expression.evaluate(arguments, factor.state)
        self._results[text] = columns = _split_columns(result, text, len(arguments[0]))
        if not expression.is_row_wise:
            _check_row_independence(factor, arguments, columns)
        column = wrap_column(next(iter(columns.values())))
        assert column is not None
        if expression.category_label is None and column.kind is Kind.NUMBER:
            return factor._replace(suffixes=tuple(columns))
        if len(columns) > 1 or column.kind is Kind.UNSUPPORTED:
            raise TypeError(f"The formula's {text!r} must give numbers or one column of levels")
        coded = column.factorize()
        counts = LevelCounts(coded.values, coded.count_rows(is_active), Kind.CATEGORY)
        return _order_levels(factor, learn_levels(text, [counts]) or [])

    def _evaluate_columns(self, factor: Factor) -> list[np.ndarray]:
        if (columns := self._results.pop(factor.text, None)) is None:
            arguments = self._read_arguments(factor.expression)
            result = factor.expression.evaluate(arguments, factor.state)
            columns = _split_columns(result, factor.text, len(arguments[0]))
        return list(columns.values())

    def evaluate_numbers(self, factor: Factor) -> list[np.ndarray]:
        expression = factor.expression
        if expression.code is None:
            read = self.table.read_numeric_column if factor.is_indicator else self._read_numbers
            numbers = read(self.indices[expression.variables[0]])
            return [np.isnan(numbers).astype(np.float64) if factor.is_indicator else numbers]
        columns = [np.asarray(column, np.float64) for column in self._evaluate_columns(factor)]
        for column in columns:
            if not (is_finite := np.isfinite(column)).all():
                row = is_finite.argmin()
                raise ValueError(
                    f"The formula's {factor.text!r} gives {describe(column[row])} in row {row}"
                )
        return columns

    def encode_levels(self, factor: Factor, strict: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's code, and each code's index in `levels`: negative if unseen."""
        table, index = self.table, self.indices[factor.expression.variables[0]]
        if factor.expression.code is not None:
            frame = Frame([factor.label], self._evaluate_columns(factor), table.n_rows)
            table, index = InputTable(frame, table.is_active), 0
        levels = {level: i for i, level in enumerate(factor.levels or ())}
        codes, level_indices = table.encode_levels(index, levels, strict)
        return codes, np.array(level_indices, np.int32)


def _are_plain_numbers(levels: dict) -> bool:
    return all(isinstance(level, int | float) for level in levels)


def _order_levels(factor: Factor, levels: list) -> Factor:
    # A column of integers becomes floats where it has a missing value. The names must not change.
    levels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]
    expression = factor.expression
    if expression.levels is not None:
        ranks = {level: i for i, level in enumerate((*expression.levels, None))}
        if unlisted := [level for level in levels if level not in ranks]:
            raise ValueError(
                f"The formula's {factor.text!r} omits the levels {format_names(unlisted)}"
            )
        levels.sort(key=ranks.__getitem__)
    factor = factor._replace(levels=levels)
    if expression.baseline is None:
        return factor
    return factor.with_baseline(expression.baseline, "The formula")


def _split_columns(result: Any, text: str, n_rows: int) -> dict[str, np.ndarray]:
    """Return {suffix: column} for the value of an expression."""
    result = getattr(result, "__wrapped__", result)  # Formulaic's FactorValues is a proxy
    if isinstance(result, dict):
        columns = {f"[{key}]": np.asarray(values) for key, values in result.items()}
    elif (array := np.asarray(result)).ndim == 2:
        columns = {f"[{j}]": values for j, values in enumerate(array.T, 1)}
    else:
        columns = {"": array}
    if not columns or any(values.shape != (n_rows,) for values in columns.values()):
        raise ValueError(f"The formula's {text!r} must give a value for each of {n_rows:,} rows")
    return columns


def _check_row_independence(factor: Factor, arguments: list, columns: dict) -> None:
    """Reject code such as `x - x.mean()`, whose value for a row would change at prediction."""
    n_rows = len(arguments[0])
    for row in {0, n_rows // 2, n_rows - 1, *(_find_extreme_rows(arguments[0]))}:
        result = factor.expression.evaluate([v[row : row + 1] for v in arguments], factor.state)
        single_row = _split_columns(result, factor.text, 1)
        for suffix, column in columns.items():
            expected, actual = column[row], single_row.get(suffix, [np.nan])[0]
            is_float = column.dtype.kind == "f"
            if not (
                np.isclose(actual, expected, 1e-9, 0, True) if is_float else actual == expected
            ):
                raise ValueError(
                    f"The formula's {factor.text!r} computes a row from other rows, so it would"
                    " change at prediction. Use center() or scale(), or add it to X as a column."
                )


def _find_extreme_rows(values: np.ndarray) -> tuple[int, ...]:
    return (int(values.argmin()), int(values.argmax())) if values.dtype.kind == "f" else ()
