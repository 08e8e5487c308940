"""What a fit learns from all chunks of rows before its first pass, and each chunk's Dataset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._data.classes import sum_class_weights
from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix
from .._data.repack import sum_duplicates
from .._data.streamed_dataset import create_change_error
from .columns import combine_weights, get_code_dtype
from .levels import LevelCounts, are_numbers
from .names import format_names
from .schema import ColumnSurvey, InputTable, Schema, learn_schema
from .training import (
    check_class_counts,
    check_classes,
    find_active_rows,
    make_dataset,
    read_outcome,
)
from .typed_columns import Kind
from .variables import drop_incomplete_rows


class ReadOptions(NamedTuple):
    intercept: bool
    n_jobs: int | None
    set_baselines: Callable[[Schema], Schema]
    allow_no_columns: bool
    missing: str


class ChunkPlan(NamedTuple):
    """What every chunk needs to become a partition of one data set."""

    schema: Schema
    classes: np.ndarray
    missing: str
    intercept: bool
    n_jobs: int
    center: np.ndarray | None = None


@dataclass
class ChunkSurvey:
    """Of one chunk, or of the sum of several."""

    n_dropped: int
    n_active_rows: int = 0
    columns: ColumnSurvey | None = None  # None if no row is kept
    classes: Any = None
    class_totals: Any = None  # [2, class]: the row counts and the weights
    # With missing="indicator", [3, column]: weighted sums, observed weights, missing counts.
    column_totals: Any = 0.0

    @property
    def n_rows(self) -> int:
        return 0 if self.columns is None else round(self.class_totals[0].sum())

    def __add__(self, other: ChunkSurvey) -> ChunkSurvey:
        n_dropped = self.n_dropped + other.n_dropped
        if self.columns is None or other.columns is None:
            return replace(self if self.columns else other, n_dropped=n_dropped)
        classes, codes = np.unique(
            np.concatenate([self.classes, other.classes]), return_inverse=True
        )
        totals = np.hstack([self.class_totals, other.class_totals])
        levels = self.columns.levels | {
            j: _add_level_counts(self.columns.levels.get(j), counts)
            for j, counts in other.columns.levels.items()
        }
        return ChunkSurvey(
            n_dropped,
            self.n_active_rows + other.n_active_rows,
            self.columns._replace(levels=levels),
            classes,
            np.array([np.bincount(codes, values) for values in totals]),
            self.column_totals + other.column_totals,
        )


def _add_level_counts(first: LevelCounts | None, second: LevelCounts) -> LevelCounts:
    if first is None or second.kind is Kind.UNSUPPORTED:
        return second
    if first.kind is Kind.UNSUPPORTED:
        return first
    if first.kind is second.kind and first.values == second.values:
        return first._replace(counts=np.add(first.counts, second.counts).tolist())
    counts: dict = {}
    for value, count in zip(
        first.values + second.values, first.counts + second.counts, strict=True
    ):
        counts[value] = counts.get(value, 0) + count
    kind = Kind.CATEGORY if first.kind is Kind.ORDERED else first.kind  # the orders differ
    return LevelCounts([*counts], [*counts.values()], kind)


def _open_chunk(chunk: Any, rows: dict[str, Any], missing: str) -> tuple[InputTable, dict, int]:
    """Return the rows that `missing` keeps, their arguments, and the number of the others."""
    table, is_kept = InputTable(chunk), None
    if missing == "drop":
        table, rows, is_kept = drop_incomplete_rows(table, rows)
    if table.n_rows:
        table.is_active = find_active_rows(rows, table.n_rows)
    return table, rows, 0 if is_kept is None else len(is_kept) - table.n_rows


def survey_chunk(chunk: Any, rows: dict[str, Any], missing: str) -> ChunkSurvey:
    table, rows, n_dropped = _open_chunk(chunk, rows, missing)
    if n_dropped and not table.n_rows:
        return ChunkSurvey(n_dropped)
    n_rows, weight = table.n_rows, combine_weights(rows, table.n_rows)
    classes, y = read_outcome(rows, n_rows)
    if y.dtype.kind == "f":  # counts of events, or shares
        design = DesignMatrix(n_rows, 0, np.empty((n_rows, 0)))
        data = make_dataset(design, y, len(classes), rows, False, np.empty(0), 1)
        totals = [data.count_class_rows(), data.class_weights]
    else:
        counts = (
            np.bincount(y) if len(classes) > 2 else sum_class_weights(y, 2, None)[: len(classes)]
        )
        totals = [counts, counts if weight is None else np.bincount(y, weight)]
    n_active_rows = n_rows if weight is None else int(np.count_nonzero(weight))
    columns = table.describe_columns()
    survey = ChunkSurvey(n_dropped, n_active_rows, columns, classes, np.array(totals, np.float64))
    if missing == "indicator":
        survey.column_totals = _sum_observed_values(table, columns, weight)
    return survey


def _sum_observed_values(
    table: InputTable, columns: ColumnSurvey, weight: np.ndarray | None
) -> np.ndarray:
    totals = np.zeros((3, columns.n_columns))
    weight = np.ones(table.n_rows) if weight is None else weight
    for j in range(columns.n_columns):
        if j not in columns.levels or are_numbers(columns.levels[j].values):
            values = table.read_numeric_column(j)
            is_missing = np.isnan(values)
            observed = np.where(is_missing, 0, weight)
            total = observed @ np.where(np.isfinite(values), values, 0)  # the fit reports infinity
            totals[:, j] = total, observed.sum(), np.count_nonzero(weight[is_missing])
    return totals


def create_plan(survey: ChunkSurvey | None, y: Any, options: ReadOptions) -> ChunkPlan:
    """`y` is any part of the labels, for its dtype. The plan has no center yet."""
    if survey is not None and survey.columns is None and survey.n_dropped:
        raise ValueError(
            f"missing='drop' leaves no rows: all {survey.n_dropped:,} have a missing value"
        )
    if survey is None or survey.columns is None:
        raise ValueError("X has no rows")
    if not survey.n_active_rows:
        raise ValueError("The weights are all zero: at least two classes need a non-zero weight")
    schema = learn_schema([survey.columns], options.allow_no_columns)
    if options.missing == "indicator":
        schema = _add_means(schema, survey.column_totals)
    schema = options.set_baselines(schema)
    check_classes(survey.classes, 1, int(schema.get_term_counts().sum()))
    check_class_counts(survey.classes, survey.class_totals[0], y)
    return ChunkPlan(
        schema, survey.classes, options.missing, options.intercept, options.n_jobs or 1
    )


def _add_means(schema: Schema, column_totals: np.ndarray) -> Schema:
    sums, weights, missing_counts = column_totals
    weights[list(schema.levels)], missing_counts[list(schema.levels)] = np.nan, 0
    if len(empty := np.flatnonzero(weights == 0)):
        names = format_names(map(schema.get_name, empty.tolist()))
        raise ValueError(f"missing='indicator' has no mean to impute: every row lacks {names}")
    indices = (*np.flatnonzero(missing_counts).tolist(),)
    return schema._replace(means=sums / weights, missing_columns=indices)


def add_center(chunk: Any, rows: dict[str, Any], plan: ChunkPlan) -> ChunkPlan:
    """Return the plan with this chunk's column centers, which all chunks then use."""
    table, _, _ = _open_chunk(chunk, rows, plan.missing)
    design = table.build_design_matrix(plan.schema)
    if not plan.intercept:
        return plan._replace(center=np.zeros(design.n_columns))
    return plan._replace(center=design.estimate_column_centers(table.is_active))


def build_dataset(chunk: Any, rows: dict[str, Any], plan: ChunkPlan) -> Dataset | None:
    """None if `missing` leaves no row."""
    table, rows, _ = _open_chunk(chunk, rows, plan.missing)
    if not table.n_rows:
        return None
    try:
        design = table.build_design_matrix(plan.schema, strict=True)
    except ValueError as error:  # the survey accepted these columns and levels
        raise create_change_error(str(error).partition(". ")[0]) from None
    classes, y = read_outcome(rows, design.n_rows)
    if not np.array_equal(classes, plan.classes):
        if not set(classes.tolist()) <= set(plan.classes.tolist()):
            raise create_change_error("y has a new class")
        y = plan.classes.searchsorted(classes).astype(get_code_dtype(len(plan.classes)))[y]
    options = plan.intercept, plan.center, plan.n_jobs
    return make_dataset(sum_duplicates(design, 1), y, len(plan.classes), rows, *options)
