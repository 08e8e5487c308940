"""Where the partitions of a data set are, and how a function is run on each."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from .._kernels import core
from .threads import limit_blas_threads


class Partitions(ABC):
    is_streamed: bool  # whether each pass reads the source again
    overhead_cost = 0.0  # of scheduling one pass

    @abstractmethod
    def map(self, function: Callable, args: tuple) -> list:
        """`function(partition, *args)` for each partition, in order."""

    @abstractmethod
    def sum(self, function: Callable, args: tuple) -> Any:
        """The sum of the same. Streamed partitions are added in order."""

    @abstractmethod
    def transform(self, function: Callable, args: tuple) -> Partitions:
        """The partitions `function(partition, *args)`."""


class BatchPartitions(Partitions):
    """The batches of a reader in this process. Only a few are in memory at a time."""

    is_streamed = True

    def __init__(
        self,
        read_batches: Callable[[], Iterable],
        split_batch: Callable[[int, Any], Iterable],
        n_jobs: int | None,
    ) -> None:
        """`split_batch(first_row, batch)` yields the partitions of a batch."""
        self.read_batches, self.split_batch, self.n_jobs = read_batches, split_batch, n_jobs

    def _map_batches(self, function: Callable, args: tuple, combine: Callable) -> Iterator:
        def process_batch(first_row: int, batch: Any) -> Any:
            with np.errstate(all="ignore"):
                return combine(function(part, *args) for part in self.split_batch(first_row, batch))

        # The reader's own threads need the other half of the cores.
        thread_count, first_row = max(core.get_thread_count(self.n_jobs) // 2, 1), 0
        pending: deque[Future] = deque()
        with limit_blas_threads(), ThreadPoolExecutor(thread_count) as executor:
            for batch in self.read_batches():
                pending.append(executor.submit(process_batch, first_row, batch))
                first_row += len(batch)
                del batch
                if len(pending) >= thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def map(self, function: Callable, args: tuple) -> list:
        return [result for results in self._map_batches(function, args, list) for result in results]

    def sum(self, function: Callable, args: tuple) -> Any:
        return add_values(self._map_batches(function, args, add_values))

    def transform(self, function: Callable, args: tuple) -> BatchPartitions:
        def split_batch(first_row: int, batch: Any) -> Iterator:
            return (function(part, *args) for part in self.split_batch(first_row, batch))

        return BatchPartitions(self.read_batches, split_batch, self.n_jobs)


def add_values(values: Iterable) -> Any:
    """The sum of the values other than None, or None if there are none."""
    total = None
    for value in values:
        if value is not None:
            total = value if total is None else total + value
    return total
