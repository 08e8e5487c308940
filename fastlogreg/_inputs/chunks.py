"""Dask arrays and frames: each chunk is read on its worker, as an X in memory would be."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from .._data.dataset import Dataset, concatenate_datasets
from .._data.partitioned_dataset import PartitionedDataset
from .._data.partitions import add_values
from .._data.streamed_dataset import RESIDENT_CELLS, StreamedDataset
from .._data.tasks import DaskPartitions, Group, compute_in_order, group_persisted
from .chunk_alignment import align_chunks
from .chunk_survey import (
    ChunkSurvey,
    ReadOptions,
    add_center,
    build_dataset,
    create_plan,
    survey_chunk,
)
from .class_weights import check_class_weights
from .schema import InputTable
from .training import TrainingData

CACHED_BYTES = 5e8  # chunks that are not persisted are read in each pass, unless this small in all


def read_chunks(X: Any, rows: dict[str, Any], options: ReadOptions) -> TrainingData:
    aligned = align_chunks(X, rows)
    if aligned.is_persisted:
        aligned = aligned._replace(chunks=list(dask.persist(*aligned.chunks)))
        groups = group_persisted(aligned.chunks)
    else:
        groups = [Group([i], []) for i in range(len(aligned.chunks))]
    missing = [dask.delayed([options.missing], traverse=False)]
    tasks = [aligned.task(_survey_chunk, group.indices, missing) for group in groups]
    all_surveys = compute_in_order(tasks, groups)
    surveys = {i: survey for i, survey in enumerate(all_surveys) if survey.n_rows}
    _check_chunk_columns(X, surveys)
    total = add_values(all_surveys)
    plan = create_plan(total, rows["y"], options)
    largest = max(surveys, key=lambda i: surveys[i].n_active_rows)
    centered = aligned.task(add_center, [largest], [dask.delayed(plan, traverse=False)])[0]
    cell_count = total.n_rows * plan.schema.n_features
    keep = aligned.is_persisted or 8 * cell_count <= CACHED_BYTES
    centered = centered if keep else centered.persist()
    groups = [
        group._replace(indices=indices)
        for group in groups
        if (indices := [i for i in group.indices if i in surveys])
    ]
    tasks = [aligned.task(build_dataset, group.indices, [centered]) for group in groups]
    data: PartitionedDataset
    if keep:
        data = PartitionedDataset(DaskPartitions(tasks, groups, keep=True))
    else:
        pilot = _read_pilot(tasks, groups, cell_count)
        partitions = DaskPartitions(tasks, groups, keep=False)
        data = StreamedDataset.from_pilot(partitions, pilot, *total.class_totals[::-1])
    check_class_weights(data, plan.classes)
    return TrainingData(
        data, plan.classes, plan.schema, rows, options.missing, n_dropped=total.n_dropped
    )


def _survey_chunk(chunk: Any, rows: dict[str, Any], shared: list[str]) -> ChunkSurvey:
    if not chunk.shape[0] and (rows["y"] is None or not len(rows["y"])):
        return ChunkSurvey(0)
    return survey_chunk(chunk, rows, *shared)


def _check_chunk_columns(X: Any, surveys: dict[int, ChunkSurvey]) -> None:
    expected: tuple = X.shape[1], None
    if not isinstance(X, da.Array):
        expected = InputTable(X._meta).describe_columns()[:2]
    for i, survey in surveys.items():
        assert survey.columns is not None
        count, names = survey.columns[:2]
        if (count, names) != expected:
            raise ValueError(
                f"Chunk {i} of X has the columns {names or count}, not {expected[1] or expected[0]}"
            )


def _read_pilot(tasks: list, groups: list[Group], cell_count: int) -> Dataset:
    """Rows of evenly spaced chunks, about as many as the resident sample will have."""
    step = max(cell_count // RESIDENT_CELLS, 1)
    spaced = slice(min(step, len(tasks)) // 2, None, step)
    chunks = DaskPartitions(tasks[spaced], groups[spaced], keep=False)
    return concatenate_datasets(chunks.map(_take_bounded_rows, ()))


def _take_bounded_rows(data: Dataset) -> Dataset:
    cell_count = data.n_rows * (len(data.dense_columns) + data.entries_per_row)
    return data.take_rows(np.arange(0, data.n_rows, max(round(cell_count / RESIDENT_CELLS), 1)))


def map_chunks(
    method: Callable, X: Any, offset: Any, width: int | None, empty: np.ndarray
) -> da.Array:
    """A lazy array of `method(chunk, offset)`, with the dtype and row shape of `empty`."""
    if isinstance(X, da.Array) and X.ndim == 2 and width not in (None, X.shape[1]):
        raise ValueError(f"X has {X.shape[1]} features, but the model is expecting {width}")
    aligned = align_chunks(X, {"offset": offset})
    lengths = X.chunks[0] if isinstance(X, da.Array) else (np.nan,) * len(aligned.chunks)
    shared = [dask.delayed([method, empty], traverse=False)]
    blocks = [aligned.task(_predict_chunk, [i], shared)[0] for i in range(len(lengths))]
    name, zeros = f"fastlogreg-predict-{uuid4().hex}", (0,) * (empty.ndim - 1)
    aliases: dict = {(name, i, *zeros): block.key for i, block in enumerate(blocks)}
    graph = HighLevelGraph.from_collections(name, aliases, blocks)
    chunks = (lengths, *((size,) for size in empty.shape[1:]))
    if not hasattr(da.Array, "expr"):
        return da.Array(graph, name, chunks, meta=empty)
    # Under array.query-planning, Dask has no public way to build an array from tasks.
    from dask.array._array_expr._collection import from_graph

    return from_graph(dict(graph), empty, chunks, list(aliases), "fastlogreg")


def _predict_chunk(chunk: Any, rows: dict[str, Any], shared: list) -> np.ndarray:
    method, empty = shared
    return method(chunk, rows["offset"]) if chunk.shape[0] else empty
