"""Dask tasks over chunks. Chunks on the same worker share a task, which saves scheduling."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from .._kernels import core
from .partitions import Partitions, add_values
from .threads import limit_blas_threads

GROUP_SIZE = 8  # the maximum number of chunks in a task
FAN_IN = 8  # sums that one task adds


class Group(NamedTuple):
    indices: list[int]  # of its chunks, among all chunks
    homes: list[Delayed]  # the chunks themselves, if they are persisted


def task(function: Callable, inputs: list[list[Delayed]], *args: Any) -> Delayed:
    """`function(computed inputs, *args)`. `dask.delayed` would take 0.3 ms for each input."""
    key = f"fastlogreg-{uuid4().hex}"
    layer: dict = {key: (_Call(function, args), [[x.key for x in group] for group in inputs])}
    dependencies: list = [x for group in inputs for x in group]
    return Delayed(key, HighLevelGraph.from_collections(key, layer, dependencies))


class _Call:
    """Opaque to Dask, which would otherwise search the arguments for tasks."""

    def __init__(self, function: Callable, args: tuple) -> None:
        self.function, self.args = function, args

    def __call__(self, inputs: list[list]) -> Any:
        with limit_blas_threads(), np.errstate(all="ignore"):
            return self.function(inputs, *self.args)


def compute_in_order(tasks: list[Delayed], groups: list[Group]) -> list:
    """Each task gives a result for each of its group's chunks."""
    indices = chain.from_iterable(group.indices for group in groups)
    results = dict(zip(indices, chain(*dask.compute(*tasks)), strict=True))
    return [results[index] for index in sorted(results)]


def group_persisted(chunks: list[Delayed]) -> list[Group]:
    """Each of `chunks` must have been persisted as a collection of its own."""
    distributed = sys.modules.get("distributed")
    chunk_futures: list[list] = [
        distributed.futures_of(chunk) if distributed else [] for chunk in chunks
    ]
    if distributed is None or any(len(futures) != 1 for futures in chunk_futures):
        return [Group([i], [chunk]) for i, chunk in enumerate(chunks)]
    futures = list(chain(*chunk_futures))
    client = futures[0].client
    distributed.wait(futures)
    workers_by_key, threads = client.who_has(futures), client.nthreads()
    by_worker = defaultdict(list)
    for i, future in enumerate(futures):
        by_worker[min(workers_by_key.get(future.key) or [i])].append(i)
    assignments = []
    for worker, indices in by_worker.items():
        n_tasks = threads.get(worker, 1)
        n_tasks *= math.ceil(len(indices) / n_tasks / GROUP_SIZE)
        assignments += [indices[first::n_tasks] for first in range(min(n_tasks, len(indices)))]
    return [Group(indices, [chunks[i] for i in indices]) for indices in assignments]


class DaskPartitions(Partitions):
    def __init__(self, partitions: list[Delayed], groups: list[Group], keep: bool) -> None:
        """Each of `partitions` is a list for a group. Without `keep`, each pass reloads them."""
        self.groups, self.is_streamed = groups, not keep
        self.partitions = list(dask.persist(*partitions)) if keep else partitions
        self.overhead_cost = core.DASK_TASK_COST * len(groups)

    def _create_tasks(self, method: Callable, function: Callable, args: tuple) -> list[Delayed]:
        # The scheduler underestimates a view's size; depending on its source keeps the task local.
        return [
            task(method, [[partition], group.homes], function, args)
            for partition, group in zip(self.partitions, self.groups, strict=True)
        ]

    def map(self, function: Callable, args: tuple) -> list:
        return compute_in_order(self._create_tasks(_map_group, function, args), self.groups)

    def sum(self, function: Callable, args: tuple) -> Any:
        tasks = self._create_tasks(_sum_group, function, args)
        while len(tasks) > FAN_IN:
            starts = range(0, len(tasks), FAN_IN)
            tasks = [dask.delayed(add_values)(tasks[i : i + FAN_IN]) for i in starts]
        return add_values(dask.compute(*tasks))

    def transform(self, function: Callable, args: tuple) -> DaskPartitions:
        tasks = self._create_tasks(_map_group, function, args)
        return DaskPartitions(tasks, self.groups, not self.is_streamed)


def _map_group(inputs: list[list], function: Callable, args: tuple) -> list:
    (datasets,), _ = inputs
    return [function(dataset, *args) for dataset in datasets]


def _sum_group(inputs: list[list], function: Callable, args: tuple) -> Any:
    return add_values(_map_group(inputs, function, args))
