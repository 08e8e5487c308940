"""The binned block of a design matrix. src/matrix/binned.pxi defines its entries."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .memory import check_memory_limit


class BinnedRows(NamedTuple):
    starts: np.ndarray  # int64
    segments: np.ndarray  # numbered among all columns: int32, or uint16 beside float32 fractions
    fractions: np.ndarray
    continues: np.ndarray  # for each column: whether it is in the curve of the column before it

    def take(self, rows: np.ndarray) -> BinnedRows:
        starts, entries = find_row_entries(self.starts, rows)
        return BinnedRows(starts, self.segments[entries], self.fractions[entries], self.continues)

    def slice(self, start: int, stop: int) -> BinnedRows:
        entries = slice(self.starts[start], self.starts[stop])
        starts = self.starts[start : stop + 1] - entries.start
        return BinnedRows(starts, self.segments[entries], self.fractions[entries], self.continues)

    def take_columns(self, columns: np.ndarray) -> BinnedRows | None:
        """None if these columns, in increasing order, have no entry.

        An entry whose segment is left out moves to the end of the last selected segment before it.
        """
        if not len(columns):
            return None
        curves, indices = (~self.continues).cumsum(), np.arange(len(self.continues))
        last_selected = columns.searchsorted(indices, "right") - 1
        is_covered = (last_selected >= 0) & (curves[columns[last_selected]] == curves)
        entries = np.flatnonzero(is_covered[self.segments])
        if not len(entries):
            return None
        segments = self.segments[entries]
        return BinnedRows(
            entries.searchsorted(self.starts),
            last_selected.astype(segments.dtype)[segments],
            np.where((columns[last_selected] == indices)[segments], self.fractions[entries], 1),
            np.append(False, np.diff(curves[columns]) == 0),
        )

    def to_scipy(self) -> Any:
        """A CSR array with a column for each segment, which can be many times larger."""
        indices = np.arange(len(self.continues))
        first_segments = np.maximum.accumulate(np.where(self.continues, 0, indices))[self.segments]
        lengths = self.segments - first_segments + 1
        ends = np.append(0, lengths.cumsum())
        check_memory_limit(32 * ends[-1], "A matrix with a column for each segment of bins")
        columns = np.arange(ends[-1]) + (first_segments - ends[:-1]).repeat(lengths)
        values = np.ones(ends[-1])
        values[ends[1:] - 1] = self.fractions
        shape = len(self.starts) - 1, len(indices)
        return sp.csr_array((values, columns, ends[self.starts]), shape)


def concatenate_binned_rows(parts: list[BinnedRows]) -> BinnedRows:
    starts, segments, fractions, continues = zip(*parts, strict=True)
    starts = np.append(0, np.concatenate([np.diff(part) for part in starts]).cumsum())
    return BinnedRows(starts, np.concatenate(segments), np.concatenate(fractions), continues[0])


def find_row_entries(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For compressed rows: the `starts` of a subset of `rows`, and the indices of its entries."""
    lengths = starts[rows + 1] - starts[rows]
    new_starts = np.concatenate(([0], lengths.cumsum()))
    entries = np.repeat(starts[rows] - new_starts[:-1], lengths) + np.arange(new_starts[-1])
    return new_starts, entries
