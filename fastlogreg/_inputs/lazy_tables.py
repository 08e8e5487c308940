"""Polars LazyFrames, Arrow datasets and DuckDB relations, as streams of batches."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import narwhals as nw

BATCH_ROWS = 2**17
COLLECTED_BYTES = 128e6  # a table up to this size is read once, and kept in memory


class LazyTable:
    """A Polars LazyFrame, and the interface of the other adapters."""

    def __init__(self, query: Any) -> None:
        self.query = query

    def get_names(self) -> list[str]:
        return self.query.collect_schema().names()

    def _execute(self, names: list[str]) -> Iterable:
        polars = sys.modules["polars"]
        return self.query.select(polars.selectors.by_name(names)).collect_batches()

    def _limit_rows(self, row_count: int) -> LazyTable:
        """Without a limit, an abandoned query would go on reading ahead."""
        return type(self)(self.query.limit(row_count))

    def _concatenate(self, batches: list) -> Any:
        return sys.modules["polars"].concat(batches, rechunk=False)

    def _count_bytes(self, batch: Any) -> int:
        return batch.estimated_size()

    def read_batches(self, names: list[str] | None = None) -> Iterator:
        """Run the query, and yield its non-empty batches with the columns `names`, or all."""
        return filter(len, self._execute(self.get_names() if names is None else names))

    def read_head(self) -> tuple[Any, bool]:
        """Return the first rows as a frame, and whether they are all the rows."""
        batches, size = [], 0
        row_count = int(COLLECTED_BYTES / 8 / max(len(self.get_names()), 1)) + 1
        for batch in self._limit_rows(row_count).read_batches():
            batches.append(batch)
            size += max(self._count_bytes(batch), 8 * batch.shape[0] * batch.shape[1])
            if size > COLLECTED_BYTES:
                break
        if not batches:
            raise ValueError("X has no rows")
        return self._concatenate(batches), size <= COLLECTED_BYTES


class _ArrowDataset(LazyTable):
    def get_names(self) -> list[str]:
        return self.query.schema.names

    def _execute(self, names: list[str]) -> Iterable:
        # The default readahead of four files holds several row groups of each.
        return self.query.to_batches(
            columns=names, batch_size=BATCH_ROWS, batch_readahead=2, fragment_readahead=1
        )

    def _limit_rows(self, row_count: int) -> LazyTable:
        return self

    def _concatenate(self, batches: list) -> Any:
        return sys.modules["pyarrow"].Table.from_batches(batches)

    def _count_bytes(self, batch: Any) -> int:
        return batch.nbytes


class _DuckDBRelation(_ArrowDataset):
    def get_names(self) -> list[str]:
        return self.query.columns

    def _execute(self, names: list[str]) -> Iterable:
        columns = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
        return self.query.project(columns).to_arrow_reader(BATCH_ROWS)


_ADAPTERS = (
    ("polars", "LazyFrame", LazyTable),
    ("pyarrow.dataset", "Dataset", _ArrowDataset),
    ("duckdb", "DuckDBPyRelation", _DuckDBRelation),
)


def wrap_lazy_table(X: Any) -> LazyTable | None:
    """None unless X is a lazy table."""
    X = X.to_native() if isinstance(X, nw.LazyFrame) else X
    for module_name, class_name, adapter in _ADAPTERS:
        if isinstance(X, getattr(sys.modules.get(module_name), class_name, ())):
            return adapter(X)
    return None


def get_column_names(X: Any) -> Any:
    """The names of a lazy table's or a frame's columns; none for an array."""
    if (table := wrap_lazy_table(X)) is not None:
        return table.get_names()
    return X.column_names if hasattr(X, "column_names") else getattr(X, "columns", ())


def collect_small_table(X: Any, caller: str) -> Any:
    """Return a lazy table as a frame, and any other X unchanged."""
    if (table := wrap_lazy_table(X)) is None:
        return X
    head, is_complete = table.read_head()
    if not is_complete:
        raise create_size_error(caller)
    return head


def create_size_error(option: str) -> TypeError:
    return TypeError(
        f"{option} needs X in memory, but X is a lazy table of more than"
        f" {COLLECTED_BYTES / 1e6:g} MB: collect it, or a sample of it"
    )
