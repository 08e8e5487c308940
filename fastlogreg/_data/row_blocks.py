"""Runs NumPy code on one block of rows at a time, so that its temporary arrays stay small."""

from collections.abc import Callable
from typing import Any

from .dataset import Dataset
from .memory import BLOCK_ROWS
from .threads import sum_ranges


def map_row_blocks[Result](
    data: Dataset, function: Callable[..., Result], *args: Any, width: int = 1
) -> list[Result]:
    """`function(dataset, start, *args)` for each block of rows; `width` is its values per row."""
    return sum_row_blocks(data, lambda block, start: [function(block, start, *args)], width=width)


def sum_row_blocks(data: Dataset, function: Callable[..., Any], *args: Any, width: int = 1) -> Any:
    """The sum of the results of `map_row_blocks`."""
    values_per_row = (data.design.n_dense + data.entries_per_row + max(width, 1)) * data.n_outputs
    block_rows = max(256, int(BLOCK_ROWS / values_per_row))

    def sum_range(start: int, stop: int) -> Any:
        total = function(_slice_rows(data, start, min(start + block_rows, stop)), start, *args)
        for first in range(start + block_rows, stop, block_rows):
            total += function(_slice_rows(data, first, min(first + block_rows, stop)), first, *args)
        return total

    return sum_ranges(sum_range, data.n_rows, 4 * data.pass_cost, data.n_jobs)


def _slice_rows(data: Dataset, start: int, stop: int) -> Dataset:
    if stop - start == data.n_rows:
        return data
    rows = slice(start, stop)
    return data.replace(
        design=data.design.slice_rows(start, stop),
        y=data.y[rows],
        weight=None if data.weight is None else data.weight[rows],
        offset=None if data.offset is None else data.offset[rows],
        n_jobs=1,
        extras={name: values[rows] for name, values in data.extras.items()},
    )
