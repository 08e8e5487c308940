"""From the arguments of `fit` to a dataset, with its classes and schema."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix
from .._data.memory import check_memory_limit
from .._data.repack import repack_for_fitting
from . import parameters
from .class_weights import check_class_weights
from .columns import (
    PACKAGE_PATHS,
    check_index_alignment,
    combine_weights,
    describe,
    find_active_rows,
    get_declared_order,
    read_classes,
    read_clusters,
    read_counts,
    read_offset,
    read_weights,
)
from .curves import learn_curves
from .formula_factors import FactorEvaluator
from .formula_parser import ParsedFormula, parse_formula
from .formula_schema import find_category_variables, learn_formula
from .missing import MISSING_RULES, compute_observed_means, create_missing_error, find_missing_cells
from .names import format_names
from .schema import InputTable, Schema, learn_schema
from .soft_labels import read_soft_labels
from .variables import (
    check_rows_remain,
    create_column_error,
    drop_incomplete_rows,
    read_response,
    resolve_column_names,
)

MAX_CELL = 1e130  # its square can still be summed
# With more numeric classes than these, many of them rare, y is probably a regression target.
WARNING_CLASS_COUNT, ERROR_CLASS_COUNT = 100, 1000
MAX_SINGLETON_SHARE = 0.05


class TrainingData(NamedTuple):
    data: AbstractDataset
    classes: np.ndarray
    schema: Schema  # or a FormulaSchema, which has the same interface
    rows: dict[str, Any]  # the per-row arguments of the kept rows, with names resolved to columns
    missing: str = "raise"
    is_kept: np.ndarray | None = None  # the mask of the rows of X; None if none was dropped
    n_dropped: int = 0
    row_columns: dict[str, tuple[str, bool]] | None = None  # see VariableTable
    population: AbstractDataset | None = None  # `data` without class weights, if that differs


def read_training(
    X: Any,
    rows: dict[str, Any],
    intercept: bool,
    n_jobs: int | None,
    set_baselines: Callable[[Schema], Schema],
    allow_no_columns: bool = False,
    formula: str | None = None,
    missing: str = "raise",
    create_dataset: Callable[..., Dataset] | None = None,  # in place of `make_dataset`
    *,
    bins: Any = None,
    monotonic_cst: Any = None,
) -> TrainingData:
    """`rows` has y, sample_weight and offset, and for some fits trials, proba, clusters, strata."""
    table, parsed, is_kept, row_columns, n_dropped = InputTable(X), None, None, None, 0
    for values in rows.values():
        if values is not None and type(values) is not np.ndarray:
            check_index_alignment(X, **rows)
            row_columns = get_row_columns(rows)
            break
    if formula is not None or row_columns is not None:
        table, rows, parsed = _select_features(table, rows, formula)
        if parsed is not None and parsed.response is not None:
            key = parsed.response.text, parsed.response.variables == (parsed.response.text,)
            row_columns = (row_columns or {}) | {"y": key}
    if missing != "raise" and parameters.check_choice("missing", missing, MISSING_RULES) == "drop":
        table, rows, is_kept = drop_incomplete_rows(table, rows)
        check_rows_remain(table, is_kept)
        n_dropped = 0 if is_kept is None else len(is_kept) - table.n_rows
    if table.array is not None:
        if not (table.array.n_columns or allow_no_columns):
            raise ValueError(
                f"X has no columns: 0 feature(s) (shape={np.shape(X)}) while a minimum of 1 is"
                " required."
            )
        schema = Schema(table.array.n_columns, None, {})
    else:
        if table.frame is not None:
            if not (table.frame.names or table.frame.n_rows) and rows["y"] is not None:
                table.frame.n_rows = len(rows["y"])  # a frame with no columns may have no length
            table.is_active = find_active_rows(rows, table.frame.n_rows)
            if table.is_active is not None and not table.is_active.any():
                table.is_active = None  # check_class_weights reports it
        categories = find_category_variables(parsed) if parsed else ()
        indices = (
            [j for j, name in enumerate(parsed.variables) if name in categories] if parsed else ()
        )
        schema = learn_schema([table.describe_columns(indices)], allow_no_columns or bool(parsed))
    if missing == "indicator":
        schema = _learn_means(table, schema, rows)
    if bins is not None or monotonic_cst is not None:
        schema = learn_curves(table, schema, rows, bins, monotonic_cst, formula, n_jobs)
    if parsed is not None:
        intercept &= parsed.has_intercept
        schema, design = _apply_formula(parsed, table, schema, intercept, set_baselines)
    else:
        schema = set_baselines(schema)
        design = (schema.means is None and table.array) or table.build_design_matrix(
            schema, is_training=True, n_jobs=n_jobs
        )
    del table  # its codes would add to the peak memory
    classes, y = read_outcome(rows, design.n_rows)
    check_classes(classes, design.n_rows, design.n_columns)
    if len(classes) > 10 and y.ndim == 1:
        check_class_counts(classes, np.bincount(y), rows["y"])
    design = repack_for_fitting(design, n_jobs)
    data = (create_dataset or make_dataset)(design, y, len(classes), rows, intercept, None, n_jobs)
    check_class_weights(data, classes)
    return TrainingData(data, classes, schema, rows, missing, is_kept, n_dropped, row_columns)


def get_row_columns(rows: dict[str, Any]) -> dict[str, tuple[str, bool]] | None:
    """The `row_columns` of a VariableTable; None if no argument names a column."""
    named = {name: (str(values), True) for name, values in rows.items() if isinstance(values, str)}
    return {name: named[name] for name in named.keys() & {"y", "offset"}} if named else None


def _select_features(
    table: InputTable, rows: dict[str, Any], formula: str | None
) -> tuple[InputTable, dict[str, Any], ParsedFormula | None]:
    """Return the columns that the model uses, and `rows` with its columns and the left side."""
    if not isinstance(formula, str | None):
        raise TypeError(f"formula must be a string such as 'y ~ a + b', got {formula!r}")
    named = {values for values in rows.values() if isinstance(values, str)}
    table = table if formula is None else table.convert_to_frame()
    rows = resolve_column_names(table, rows)
    assert table.frame is not None
    names = table.frame.names
    if formula is None:
        return table.select_columns([j for j, n in enumerate(names) if n not in named]), rows, None
    indices = {str(name): j for j, name in enumerate(names)}
    parsed = parse_formula(formula, (*(n for n in indices if n not in named),) * ("." in formula))
    if unknown := [name for name in parsed.variables if name not in indices]:
        raise create_column_error("formula", unknown, names)
    if not table.n_rows:
        raise ValueError("X has no rows")
    if rows.get("proba") is not None:
        if parsed.response is not None:
            raise ValueError(f"proba replaces y, so formula={formula!r} must have no left side")
    elif parsed.response is not None:
        rows["y"] = read_response(table, parsed.response, rows["y"])
    elif rows["y"] is None:
        raise ValueError(f"formula={formula!r} has no left side, so fit requires y to be passed")
    frame = table.frame.select_columns([indices[name] for name in parsed.variables])
    frame.names = list(parsed.variables)
    return InputTable(frame), rows, parsed


def _learn_means(table: InputTable, schema: Schema, rows: dict[str, Any]) -> Schema:
    design, counts = table.build_design_matrix(schema), schema.get_term_counts()
    weight = combine_weights(rows, design.n_rows)
    weight = weight if weight is not None and weight.any() else None
    first_terms = counts.cumsum() - counts
    means, has_missing = (values[first_terms] for values in compute_observed_means(design, weight))
    if len(empty := np.flatnonzero(np.isnan(means) & has_missing)):
        names = format_names(map(schema.get_name, empty.tolist()))
        raise ValueError(f"missing='indicator' has no mean to impute: every row lacks {names}")
    means[list(schema.levels)] = np.nan
    return schema._replace(means=means, missing_columns=(*np.flatnonzero(has_missing).tolist(),))


def _apply_formula(
    parsed: ParsedFormula, table: InputTable, variables: Schema, intercept: bool, set_baselines: Any
) -> tuple[Any, DesignMatrix]:
    evaluator = FactorEvaluator(table, variables)
    schema = set_baselines(learn_formula(parsed, evaluator, intercept))
    return schema, schema.assemble_design_matrix(evaluator, strict=False)


def read_outcome(rows: dict[str, Any], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes and each row's code; with trials, 0 and 1 and each row's count of events.

    With proba, the classes are 0, 1, ..., and each row has its shares.
    """
    if rows.get("proba") is not None:
        return read_soft_labels(rows, n_rows)
    if rows.get("trials") is None:
        return read_classes(rows["y"], n_rows)
    return np.array([0, 1]), read_counts("y", rows["y"], n_rows)


def check_classes(classes: np.ndarray, n_rows: int, n_columns: int) -> None:
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {format_names(classes)}; a fit needs two or more")
    n_outputs = 1 if len(classes) == 2 else len(classes)
    size = 8 * n_outputs * (3 * n_columns + (n_rows + n_outputs) * (n_outputs > 1))
    if size > 1e8:
        check_memory_limit(size, f"A fit of {len(classes):,} classes on {n_columns:,} columns")


def check_class_counts(classes: np.ndarray, counts: np.ndarray, y: Any) -> None:
    """Detect a regression target or row numbers before a fit with a class for each value."""
    n_classes, n_rows = len(classes), int(counts.sum())
    has_rare_numbers = (
        n_classes > WARNING_CLASS_COUNT
        and classes.dtype.kind in "iuf"
        and np.count_nonzero(counts == 1) > MAX_SINGLETON_SHARE * n_classes
        and get_declared_order(y) is None
    )
    message = f"y has {n_classes:,} classes in {n_rows:,} rows, like a regression target or an ID"
    if has_rare_numbers and n_classes > ERROR_CLASS_COUNT:
        raise ValueError(f"{message}. If classes are meant, pass y as strings or as a category.")
    if n_rows > 20 and n_classes > round(n_rows / 2):
        # Warning filters written for scikit-learn match this prefix.
        prefix = "The number of unique classes is greater than 50% of the number of samples"
        warnings.warn(f"{prefix}: {message}", UserWarning, skip_file_prefixes=PACKAGE_PATHS)
    elif has_rare_numbers:
        warnings.warn(message, UserWarning, skip_file_prefixes=PACKAGE_PATHS)


def make_dataset(
    design: DesignMatrix,
    y: np.ndarray,
    n_classes: int,
    rows: dict[str, Any],
    intercept: bool,
    center: np.ndarray | None,
    n_jobs: int | None,
) -> Dataset:
    n_rows, extras = design.n_rows, {}
    weight = read_weights(rows["sample_weight"], n_rows)
    offset = read_offset(rows["offset"], n_rows, 1 if n_classes == 2 else n_classes)
    if rows.get("trials") is not None:
        trials = extras["trials"] = read_counts("trials", rows["trials"], n_rows)
        if (is_excess := y > trials).any():
            raise ValueError(f"y has more events than there are trials in row {is_excess.argmax()}")
        y, weight = y / np.maximum(trials, 1), trials if weight is None else weight * trials
    for name, values in rows.items():  # further ways of clustering are "clusters[1]" and so on
        if values is not None and name.startswith(("clusters", "strata")):
            extras[name] = read_clusters(values, n_rows, center is None, name)
    return Dataset(design, y, n_classes, weight, offset, intercept, center, n_jobs, extras)


def create_cell_error(cell: tuple[int, int, float], schema: Schema | None) -> ValueError:
    row, column, value = cell
    if schema is not None and (schema.names is not None or schema.knots):
        column = repr(schema.get_terms()[column])  # type: ignore[assignment]
    where = f"in row {row}, column {column}"
    if np.isfinite(value):
        return ValueError(
            f"X has {value:g} {where}, which is too large to square; rescale the column"
        )
    return ValueError(f"X has {describe(value)} {where}")


def _find_missing_columns(data: Dataset) -> np.ndarray:
    return np.unique(find_missing_cells(data.design)[1])


def raise_for_invalid_cell(data: AbstractDataset, schema: Schema) -> NoReturn:
    """Locate the cell that made a pass non-finite. Valid input never pays for this scan."""
    for limit in (np.inf, MAX_CELL):
        first = 0
        for n_rows, cell in data.map_partitions(Dataset.find_invalid_cell, limit):
            if cell is not None and np.isnan(cell[2]):
                columns = np.unique(np.concatenate(data.map_partitions(_find_missing_columns)))
                has_names = schema.names is not None or schema.knots
                terms = schema.get_terms() if has_names else np.arange(data.n_columns)
                column = format_names([terms[cell[1]]])
                raise create_missing_error(first + cell[0], column, terms[columns]) from None
            if cell is not None:
                raise create_cell_error((first + cell[0], *cell[1:]), schema) from None
            first += n_rows
    raise ValueError("The sums overflow: scale down X, the weights or the offset") from None
