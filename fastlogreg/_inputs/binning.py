"""Replaces the columns of a design matrix that have knots by its binned block."""

from typing import TYPE_CHECKING

import numpy as np

from .._data.binned_rows import BinnedRows
from .._data.design_matrix import DesignMatrix, SparseRows
from .._data.memory import check_memory_limit
from .._data.repack import move_to_dense_block, sum_duplicates
from .._kernels import core
from .columns import describe
from .missing import impute_means
from .names import format_names

if TYPE_CHECKING:
    from .schema import Schema

# From this many entries, a fit stores them in 6 bytes instead of 12. A float32 fraction moves a
# value by at most 3e-8 of its segment's width.
MIN_COMPACT_ENTRIES = 2**21
SEARCH_COST = 6  # nanoseconds to find a cell's segment

_LEVEL_KNOTS = np.array([0.0, 1.0])  # an ordered level's indicator is a whole segment
_NO_KNOTS = np.empty(0)


def bin_columns(
    raw: DesignMatrix, schema: Schema, is_training: bool, n_jobs: int | None
) -> DesignMatrix:
    """The design of `schema`, from that of `schema.get_raw_schema()`."""
    sources = np.arange(schema.n_features).repeat(schema.get_raw_schema().get_term_counts())
    knots = [_NO_KNOTS if k is None else k for k in schema.knots or [None] * schema.n_features]
    for index in schema.ordered:
        knots[index] = _LEVEL_KNOTS
    knots = [knots[index] for index in sources.tolist()]
    knot_counts = np.array([len(column_knots) for column_knots in knots])
    is_binned, has_indicator = knot_counts > 0, np.isin(sources, schema.missing_columns)
    term_counts = np.where(is_binned, knot_counts - 1, 1) + has_indicator
    means = np.full(raw.n_columns, np.nan) if schema.means is None else schema.means[sources]
    design = DesignMatrix(raw.n_rows, int(term_counts.sum()))
    if not is_binned.all():
        others = raw.take_columns(np.flatnonzero(~is_binned))
        if not np.isnan(means[~is_binned]).all():
            others = impute_means(others, means[~is_binned], has_indicator[~is_binned])
        _insert_columns(design, others, np.flatnonzero((~is_binned).repeat(term_counts)))
    knot_starts, all_knots = np.append(0, knot_counts.cumsum()), np.concatenate(knots)
    if raw.sparse is not None and raw.sparse.values is not None:
        # Only a zero at or below the first knot needs no entry.
        is_dense = is_binned & (all_knots.take(knot_starts[:-1], mode="clip") < 0)
        is_dense[raw.dense_columns] = False
        raw = move_to_dense_block(sum_duplicates(raw, n_jobs), np.flatnonzero(is_dense))
    first_terms = term_counts.cumsum() - term_counts
    encoder = core.SegmentEncoder(
        raw.create_kernel_view(), all_knots, knot_starts, first_terms, means, has_indicator
    )
    starts, cell_count = np.zeros(raw.n_rows + 1, np.int64), raw.n_dense + raw.entries_per_row
    cell_count *= raw.n_rows
    if core.sum_ranges(encoder.count_entries, raw.n_rows, cell_count, n_jobs, starts[1:]):
        raise _create_infinity_error(raw, schema, sources)
    count = int(starts.cumsum(out=starts)[-1])
    is_compact = is_training and count >= MIN_COMPACT_ENTRIES and design.n_columns <= 2**16
    check_memory_limit(count * (6 if is_compact else 12), "The binned matrix")
    segments = np.empty(count, np.uint16 if is_compact else np.int32)
    fractions = np.empty(count, np.float32 if is_compact else np.float64)
    core.sum_ranges(
        encoder.write_entries, raw.n_rows, SEARCH_COST * cell_count, n_jobs,
        starts, segments, fractions,
    )  # fmt: skip
    design.binned = BinnedRows(starts, segments, fractions, schema.find_continued_terms())
    return design


def _insert_columns(design: DesignMatrix, part: DesignMatrix, terms: np.ndarray) -> None:
    """Store the columns of `part` as the columns `terms` of `design`."""
    if part.dense is not None and part.n_dense:
        design.dense, design.positions = part.dense, terms[part.dense_columns]
    if (sparse := part.sparse) is not None and len(sparse.columns):
        columns = terms.astype(np.int32)[sparse.columns]
        design.sparse = SparseRows(sparse.starts, columns, sparse.values)


def _create_infinity_error(raw: DesignMatrix, schema: Schema, sources: np.ndarray) -> ValueError:
    zeros = np.zeros(raw.n_columns)
    cell = impute_means(raw, zeros, zeros > 0).find_invalid_cell(np.inf)
    assert cell is not None
    row, column, value = cell
    name = column if schema.names is None else format_names([schema.names[sources[column]]])
    return ValueError(f"X has {describe(value)} in row {row}, column {name}")
