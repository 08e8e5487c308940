"""Fits and predictions on a lazy table that is too large to collect, one batch at a time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.partitions import BatchPartitions
from .._data.streamed_dataset import StreamedDataset
from .chunk_survey import (
    ChunkPlan,
    ReadOptions,
    add_center,
    build_dataset,
    create_plan,
    survey_chunk,
)
from .class_weights import check_class_weights
from .frames import Frame, as_frame
from .lazy_tables import LazyTable, collect_small_table, create_size_error
from .schema import InputTable, learn_schema
from .training import TrainingData, get_row_columns
from .typed_columns import Kind, take_values
from .variables import resolve_column_names

PARTITION_CELLS = 2**19  # a partition stays in the cache between its copy and its sums
MAX_UNCHECKED_LEVELS = 100_000  # in the first rows; more are checked for an ID before the survey

type _Chunk = tuple[Frame, dict[str, Any]]


def _split_features(batch: Any, rows: dict[str, Any]) -> _Chunk:
    """Return the features of a batch, and `rows` with each name replaced by its column."""
    frame = as_frame(batch)
    assert frame is not None
    named = {name for name in rows.values() if isinstance(name, str)}
    features = frame.select_columns([j for j, name in enumerate(frame.names) if name not in named])
    return features, resolve_column_names(InputTable(frame), rows)


def _slice_chunk(chunk: _Chunk, row_count: int) -> Iterator[tuple[int, _Chunk]]:
    frame, rows = chunk
    # A NumPy view is sliced in a tenth of the time of a Polars or Arrow column.
    columns = [c.to_numbers() if c.kind is Kind.NUMBER else c.data for c in frame.columns]
    for start in range(0, frame.n_rows, row_count):
        stop = min(start + row_count, frame.n_rows)
        part = Frame(frame.names, [column[start:stop] for column in columns], stop - start)
        arguments = {
            k: v if v is None or np.isscalar(v) else v[start:stop] for k, v in rows.items()
        }
        yield start, (part, arguments)


def _call_at_row(first_row: int, function: Callable, *args: Any) -> Any:
    try:
        return function(*args)
    except (TypeError, ValueError) as error:
        if not first_row or not re.search(r"\b[Rr]ow \d", str(error)):
            raise
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"Counting rows from row {first_row} of X: {error}") from None


def map_batches(
    table: LazyTable, names: list[str] | None, function: Callable, n_jobs: int | None = None
) -> BatchPartitions:
    """The partitions `function(batch)`, for the columns `names`."""
    return BatchPartitions(
        lambda: table.read_batches(names),
        lambda first_row, batch: [_call_at_row(first_row, function, batch)],
        n_jobs,
    )


def _survey_table(
    table: LazyTable, features: Frame, rows: dict[str, Any], options: ReadOptions
) -> Any:
    """Survey all rows. Numeric features are not decoded, unless `missing` depends on them."""
    columns = InputTable(features).describe_columns()
    if any(
        counts.kind is Kind.UNSUPPORTED or len(counts.values) > MAX_UNCHECKED_LEVELS
        for counts in columns.levels.values()
    ):
        learn_schema([columns])
    names = None
    if options.missing == "raise":
        named = [name for name in rows.values() if isinstance(name, str)]
        names = list(dict.fromkeys([*(features.names[j] for j in columns.levels), *named]))

    def survey_batch(batch: Any) -> Any:
        return survey_chunk(*_split_features(batch, rows), options.missing)

    survey = map_batches(table, names, survey_batch, options.n_jobs).sum(lambda part: part, ())
    if survey is None or survey.columns is None:
        return survey
    indices = {name: j for j, name in enumerate(features.names)}
    levels = {indices[survey.columns.names[j]]: v for j, v in survey.columns.levels.items()}
    return replace(survey, columns=columns._replace(levels=levels))


def read_large_table(
    table: LazyTable, head: Any, rows: dict[str, Any], options: ReadOptions
) -> TrainingData:
    """`head` is a frame of the first rows."""
    for argument, value in rows.items():
        if not (value is None or np.isscalar(value)):  # a query need not keep its row order
            raise create_size_error(f"{argument}, unless it is the name of a column of X,")
    features, head_rows = _split_features(head, rows)
    if rows["y"] is None and rows.get("proba") is None:
        raise ValueError("Fitting requires y to be passed: name the column of labels in X")
    survey = _survey_table(table, features, rows, options)
    plan = create_plan(survey, head_rows["y"], options)._replace(n_jobs=1)
    parameter_count = int(plan.schema.get_term_counts().sum()) * len(plan.classes)
    row_count = max(PARTITION_CELLS // (len(features.names) + 1), 2 * parameter_count)

    def split_batch(first_row: int, batch: Any) -> Iterator[Dataset]:
        for start, chunk in _slice_chunk(_split_features(batch, rows), row_count):
            data = _call_at_row(first_row + start, build_dataset, *chunk, plan)
            if data is not None:
                yield data

    if not _has_active_row(head, rows, plan):
        head = next(batch for batch in table.read_batches() if _has_active_row(batch, rows, plan))
    chunks = (chunk for _, chunk in _slice_chunk(_split_features(head, rows), row_count))
    plan = add_center(
        *next(c for c in chunks if survey_chunk(*c, plan.missing).n_active_rows), plan
    )
    pilot = build_dataset(*_split_features(head, rows), plan)
    assert pilot is not None
    partitions = BatchPartitions(table.read_batches, split_batch, options.n_jobs)
    data = StreamedDataset.from_pilot(partitions, pilot, *survey.class_totals[::-1])
    check_class_weights(data, plan.classes)
    # Only the dtypes of these rows are used, and a slice would keep the whole head in memory.
    first_rows = {
        k: v if v is None or np.isscalar(v) else take_values(v, np.arange(1))
        for k, v in head_rows.items()
    }
    return TrainingData(
        data, plan.classes, plan.schema, first_rows, options.missing,
        n_dropped=survey.n_dropped, row_columns=get_row_columns(rows),
    )  # fmt: skip


def _has_active_row(batch: Any, rows: dict[str, Any], plan: ChunkPlan) -> bool:
    return survey_chunk(*_split_features(batch, rows), plan.missing).n_active_rows > 0


def predict_batches(method: Callable, table: LazyTable, offset: Any) -> np.ndarray:
    if not (offset is None or np.isscalar(offset)):
        return method(collect_small_table(table.query, "An offset that names no column"), offset)
    batches = map_batches(table, None, lambda batch: method(batch, offset), n_jobs=1)
    if not (results := batches.map(np.asarray, ())):
        raise ValueError("X has no rows")
    return np.concatenate(results)
