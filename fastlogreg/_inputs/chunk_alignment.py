"""The chunks of a Dask X, each paired with the same rows of the per-row arguments."""

import re
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_pandas_series

from .._data.tasks import task
from .arrays import convert_to_numpy, unwrap_container
from .columns import check_index_alignment
from .typed_columns import wrap_column
from .variables import get_named_column

# Names of the keys whose row order can change each time that they are computed.
_SHUFFLE_TASK = re.compile(r"(disk|task|simple|p2p)shuffle|hashjoinp2p")
_MERGE_RESULT = re.compile(rf"{_SHUFFLE_TASK.pattern}|blockwisemerge")


class AlignedChunks(NamedTuple):
    chunks: list[Delayed]
    argument_chunks: dict[str, list[Delayed]]
    constants: dict[str, Any]  # the arguments that are one value, or None
    is_persisted: bool

    def task(self, function: Callable, indices: list[int], shared: list[Delayed]) -> Any:
        """A lazy list of `function(chunk, its per-row arguments, *shared)`."""
        names, arguments = [*self.argument_chunks], self.argument_chunks.values()
        inputs = [[self.chunks[i], *(chunks[i] for chunks in arguments)] for i in indices]
        return task(_apply_to_chunks, [shared, *inputs], function, indices, names, self.constants)


def _apply_to_chunks(
    inputs: list[list], function: Callable, indices: list[int], names: list[str], constants: dict
) -> list:
    shared, *chunk_inputs = inputs
    results = []
    for index, (chunk, *values) in zip(indices, chunk_inputs, strict=True):
        rows = constants | dict(zip(names, values, strict=True))
        try:
            check_index_alignment(chunk, **rows)
            results.append(function(chunk, rows, *shared))
        except (TypeError, ValueError) as error:
            error_type = TypeError if isinstance(error, TypeError) else ValueError
            raise error_type(f"In chunk {index}, counting rows from its start: {error}") from None
    return results


class _Lineage(NamedTuple):
    """What a collection's graph says about the order of its rows."""

    is_persisted: bool
    shuffle_tasks: set  # keys that are yet to be computed
    merge_results: set  # keys that are persisted
    futures: list  # of the chunks that are persisted on a cluster


def _trace_lineage(values: Any) -> _Lineage:
    if not dask.is_dask_collection(values):
        return _Lineage(True, set(), set(), [])
    graph = dict(values.__dask_graph__())
    tasks = {key for key, node in graph.items() if _is_task(node)}
    n_chunks = len(list(flatten(values.__dask_keys__())))
    return _Lineage(
        not tasks and len(graph) <= 2 * n_chunks,
        {key for key in tasks if _SHUFFLE_TASK.search(str(key))},
        {key for key in graph.keys() - tasks if _MERGE_RESULT.search(str(key))},
        sys.modules["distributed"].futures_of(graph) if "distributed" in sys.modules else [],
    )


def _is_task(node: Any) -> bool:
    return callable(getattr(node, "func", None)) or (type(node) is tuple and callable(node[0]))


def _check_row_order(name: str, lineage: _Lineage, X_lineage: _Lineage) -> None:
    """After a shuffle, two collections have the same row order only if they share its tasks."""
    results, X_results = lineage.merge_results, X_lineage.merge_results
    if (
        lineage.shuffle_tasks != X_lineage.shuffle_tasks
        or (results and X_results and results.isdisjoint(X_results))
        or _are_shuffled_separately(lineage.futures, X_lineage.futures)
    ):
        raise ValueError(
            f"X and {name} do not come from one computation of the same merge or shuffle, so their"
            " rows may be in different orders. Persist them together: call persist() on the frame"
            f" that holds both, then pass that frame as X, and the column's name as {name}."
        )


def _are_shuffled_separately(futures: list, other_futures: list) -> bool:
    """The keys of persisted chunks do not show their origin, but the scheduler keeps it."""
    keys, other_keys = {f.key for f in futures}, {f.key for f in other_futures}
    if keys == other_keys:
        return False
    from distributed import wait

    futures = futures + other_futures
    wait(futures)  # persist() returns before the scheduler has the tasks
    return futures[0].client.run_on_scheduler(_has_unshared_shuffle, keys, other_keys)


def _has_unshared_shuffle(keys: set, other_keys: set, dask_scheduler: Any) -> bool:
    """Whether either set depends on a shuffle, other than through a stored result of both."""

    def find_ancestors(keys: set, excluded: set) -> set:
        ancestors: set = set()
        frontier = {dask_scheduler.tasks[key] for key in keys}
        while frontier := frontier - ancestors - excluded:
            ancestors |= frontier
            frontier = {parent for task in frontier for parent in task.dependencies}
        return ancestors

    shared = find_ancestors(keys, set()) & find_ancestors(other_keys, set())
    stored = {task for task in shared if task.state == "memory"}
    return any(
        _SHUFFLE_TASK.search(str(task.key))
        and not task.dependencies <= stored  # an alias of a stored result has its name
        for task in find_ancestors(keys | other_keys, stored)
    )


def align_chunks(X: Any, rows: dict[str, Any]) -> AlignedChunks:
    X, rows = unwrap_container(X), {k: unwrap_container(values) for k, values in rows.items()}
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, but it has {X.ndim}")
    X_lineage = _trace_lineage(X)
    chunks = _convert_to_delayed(X, X_lineage)
    lengths = X.chunks[0] if isinstance(X, da.Array) else (np.nan,)
    argument_chunks, constants = {}, {}
    for name, values in rows.items():
        values = get_named_column(X, name, values) if isinstance(values, str) else values
        is_lazy = dask.is_dask_collection(values)
        if not (is_lazy or np.iterable(values) or np.ndim(convert_to_numpy(values))):
            constants[name] = values
            continue
        lineage = _trace_lineage(values)
        _check_row_order(name, lineage, X_lineage)
        if is_lazy and not (isinstance(values, da.Array) and not np.isnan(values.shape[0])):
            argument_chunks[name] = parts = _convert_to_delayed(values, lineage)
            if len(parts) != len(chunks):
                raise ValueError(f"X has {len(chunks)} chunks, but {name} has {len(parts)}")
            continue
        if is_pandas_series(values) and is_pandas_dataframe(X._meta):
            first, *others = indexes = dask.compute(*(chunk.index for chunk in chunks))
            lengths = tuple(map(len, indexes))
            X_index = get_pandas().DataFrame(index=first.append(others))
            check_index_alignment(X_index, **{name: values})
            values = values.array
        elif np.isnan(lengths).any():
            lengths = dask.compute(*(chunk.shape[0] for chunk in chunks))
        if not (is_lazy or isinstance(values, list | tuple) or wrap_column(values)):
            values = convert_to_numpy(values)
        if len(values) != sum(lengths):
            raise ValueError(f"X has {sum(lengths):,} rows, but {name} has {len(values):,}")
        if isinstance(values, da.Array) and values.chunks[0] == tuple(lengths):
            argument_chunks[name] = _convert_to_delayed(values, lineage)
        else:
            bounds = pairwise([0, *np.cumsum(lengths).tolist()])
            by_position = values.iloc if is_pandas_series(values) else values
            argument_chunks[name] = [_delay_rows(by_position[a:b]) for a, b in bounds]
    return AlignedChunks(chunks, argument_chunks, constants, X_lineage.is_persisted)


def _delay_rows(values: Any) -> Delayed:
    if dask.is_dask_collection(values):
        return _convert_to_delayed(values.rechunk(-1), _trace_lineage(values))[0]
    return dask.delayed(values, traverse=False)


def _convert_to_delayed(collection: Any, lineage: _Lineage) -> list[Delayed]:
    if not isinstance(collection, da.Array):
        # Optimized separately, X and y would each read the files, in differently fused chunks.
        return collection.to_delayed(optimize_graph=False)
    if collection.ndim == 2:
        collection = collection.rechunk({1: -1})
    if hasattr(collection, "to_delayed"):
        # Fusion would rename the persisted or shuffled keys that X and y must share.
        optimize = not (lineage.is_persisted or lineage.shuffle_tasks)
        return list(collection.to_delayed(optimize_graph=optimize).ravel())
    # Under array.query-planning, arrays have only the collection protocol.
    keys: list = list(flatten(collection.__dask_keys__()))
    graph = HighLevelGraph.from_collections(keys[0][0], collection.__dask_graph__())
    return [Delayed(key, graph, layer=keys[0][0]) for key in keys]
