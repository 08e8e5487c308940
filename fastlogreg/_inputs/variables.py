"""The raw variables of a model beside its per-row arguments, which may name columns of X."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.design_matrix import DesignMatrix
from .arrays import convert_to_numpy
from .columns import check_index_alignment, check_length, find_active_rows
from .formula_parser import Expression, compile_factor
from .formula_schema import FormulaSchema
from .missing import find_missing_values
from .names import format_names
from .schema import InputTable, Schema
from .typed_columns import take_values, wrap_column

type AnySchema = Schema | FormulaSchema


def resolve_column_names(table: InputTable, rows: dict[str, Any]) -> dict[str, Any]:
    """Replace each string in `rows` by the column that it names."""
    resolved = dict(rows)
    for argument, name in rows.items():
        if not isinstance(name, str):
            continue
        if table.frame is None:
            raise TypeError(f"{argument}={name!r} names a column, so X must be a data frame")
        if name not in table.frame.names:
            raise create_column_error(argument, [name], table.frame.names)
        resolved[argument] = table.frame.columns[table.frame.names.index(name)].data
    return resolved


def get_named_column(X: Any, argument: str, name: str) -> Any:
    """The column of a Dask frame that an argument names."""
    if not hasattr(X, "columns"):
        raise TypeError(f"{argument}={name!r} names a column, so X must be a data frame")
    if name not in X.columns:
        raise create_column_error(argument, [name], X.columns)
    return X[name]


def create_column_error(argument: str, unknown: list, names: Any) -> ValueError:
    return ValueError(
        f"{argument} names {format_names(unknown)}: no such column in X, which has"
        f" {format_names(names, 20)}"
    )


def read_response(table: InputTable, response: Expression, y: Any) -> Any:
    """The left side of a formula. A `y` may stand in for it, but must not contradict it."""
    assert table.frame is not None
    names = [str(name) for name in table.frame.names]
    if unknown := [name for name in response.variables if name not in names]:
        if y is None:
            raise create_column_error("The left side of the formula", unknown, names)
        return y
    indices = [names.index(name) for name in response.variables]
    values = table.frame.columns[indices[0]].data
    if response.code is not None:
        arguments = [table.read_column(j) for j in indices]
        is_missing = np.any([find_missing_values(column) for column in arguments], axis=0)
        values = np.asarray(response.evaluate(arguments, {}))
        check_length("the left side of the formula", np.atleast_1d(values), table.n_rows)
        values = np.ma.MaskedArray(values, is_missing) if is_missing.any() else values
    if y is not None and not _are_equal_labels(values, y):
        raise ValueError(
            f"y differs from the formula's left side, {response.text!r}: pass only one"
        )
    return values


def _are_equal_labels(values: Any, y: Any) -> bool:
    y = convert_to_indexable(y)
    if len(y) != len(values):
        return False
    rows = np.flatnonzero(~(find_missing_values(values) | find_missing_values(y)))
    first, second = (convert_to_numpy(take_values(v, rows)).ravel() for v in (values, y))
    return np.array_equal(first, second)


def convert_to_indexable(values: Any) -> Any:
    """A per-row argument in a container that `take_values` accepts; None for a scalar."""
    if isinstance(values, np.ma.MaskedArray):
        return values
    if isinstance(values, list | tuple):
        has_objects = any(value is None or isinstance(value, str | bytes) for value in values)
        return np.array(values, object if has_objects else None)
    column = wrap_column(values)
    values = convert_to_numpy(values) if column is None else column.data
    return values if getattr(values, "ndim", 1) else None


def drop_incomplete_rows(
    table: InputTable, rows: dict[str, Any]
) -> tuple[InputTable, dict[str, Any], np.ndarray | None]:
    """Return the rows with no missing value, and their mask: None where that is every row."""
    is_missing, columns = table.find_missing_rows(), {}
    for name, values in rows.items():
        if values is not None and (values := convert_to_indexable(values)) is not None:
            check_length(name, values, table.n_rows)
            is_missing |= find_missing_values(values)
            columns[name] = values
    if not is_missing.any():
        return table, rows, None
    kept = np.flatnonzero(~is_missing)
    rows = rows | {name: take_values(values, kept) for name, values in columns.items()}
    return table.take_rows(kept), rows, ~is_missing


def check_rows_remain(table: InputTable, is_kept: np.ndarray | None) -> None:
    if is_kept is not None and not table.n_rows:
        raise ValueError(
            f"missing='drop' leaves no rows: all {len(is_kept):,} have a missing value"
        )


class VariableTable:
    """The data of a call on a fitted model.

    `rows` has the per-row arguments of the rows that `missing` keeps, and `is_kept` their mask
    among the rows of X, or None if all are kept. `row_columns` has the columns that `fit` read `y`
    and `offset` from, as factors of a formula; they are used where those arguments are None.
    """

    def __init__(
        self,
        X: Any,
        rows: dict[str, Any],
        schema: AnySchema,
        owner: str,
        strict: bool,
        missing: str,
        row_columns: Mapping[str, tuple[str, bool]],
    ) -> None:
        self.schema, self.owner, self.strict = schema, owner, strict
        self.variables = schema.variables
        check_index_alignment(X, **rows)
        table = InputTable(X)
        table.resolve_series(self.variables)
        rows = resolve_column_names(table, rows)
        for argument, key in row_columns.items():
            if table.frame is not None and argument in rows and rows[argument] is None:
                expression = compile_factor(*key)
                if set(expression.variables) <= set(table.frame.names):
                    rows[argument] = read_response(table, expression, None)
        table = table.select_variables(self.variables, owner, isinstance(schema, FormulaSchema))
        self.is_kept = None
        if missing == "drop":
            table, rows, self.is_kept = drop_incomplete_rows(table, rows)
        if table.frame is not None and table.n_rows:  # a row of zero weight may have any level
            table.is_active = find_active_rows(rows, table.n_rows)
        self.table, self.rows, self.n_rows = table, rows, table.n_rows

    def _find_variable(self, name: Any) -> int:
        names = [self.variables.get_name(j) for j in range(self.variables.n_features)]
        if name not in names:
            raise ValueError(f"{name!r} is not a variable of the model: {format_names(names, 20)}")
        return names.index(name)

    def get_values(self, name: Any) -> np.ndarray:
        """Floats with NaN for a number, and objects with None for a category."""
        index = self._find_variable(name)
        if index in self.variables.levels:
            return self.table.read_level_column(index)
        return self.table.read_numeric_column(index)

    def build_design_matrix(self, replacements: Mapping | None = None) -> DesignMatrix:
        """A replacement is one level, one number or an array of numbers, for a raw variable."""
        table = self.table
        for name, value in (replacements or {}).items():
            index = self._find_variable(name)
            table = table.replace_column(index, value, index in self.variables.levels)
        return self.schema.build_design_matrix(table, self.owner, self.strict)
