"""The arguments `bins` and `monotonic_cst`, and the knots that they give a schema."""

from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._data.design_matrix import DesignMatrix
from .._data.threads import map_items
from .._kernels import core
from . import parameters
from .columns import combine_weights
from .knots import ColumnSummary, summarize_column
from .names import format_names
from .schema import InputTable, Schema
from .typed_columns import Kind

SORT_COST = 20  # nanoseconds for each cell
COLUMNS_PER_THREAD = 8  # a thread's temporary arrays are as large as several columns
MIN_THREADED_ROWS = 20_000  # a shorter column's time is spent holding the GIL


def learn_curves(
    table: InputTable,
    schema: Schema,
    rows: dict[str, Any],
    bins: Any,
    monotonic_cst: Any,
    formula: str | None,
    n_jobs: int | None,
) -> Schema:
    """Add the knots of each binned column, and the ordered categories that have a constraint."""
    if formula is not None:
        raise ValueError(
            f"{'monotonic_cst' if bins is None else 'bins'} cannot be combined with formula: pass"
            " the columns as X, or use bs() in the formula and bounds on its terms"
        )
    signs = read_monotonic_signs(monotonic_cst, schema)
    if ordered := [j for j in schema.levels if signs[j]]:
        assert table.frame is not None
        if unordered := [j for j in ordered if table.frame.columns[j].kind is not Kind.ORDERED]:
            raise ValueError(
                f"monotonic_cst constrains {format_names(map(schema.get_name, unordered))}, whose"
                " levels have no order. Give the column an ordered category dtype."
            )
    if not (limits := _read_bins(bins, schema)):
        return schema._replace(ordered=tuple(ordered))
    weight = combine_weights(rows, table.n_rows)
    weight = weight if weight is not None and weight.any() else None
    means = np.full(schema.n_features, np.nan) if schema.means is None else schema.means.copy()
    knots: list[np.ndarray | None] = [None] * schema.n_features
    missing_columns, empty_columns = set(schema.missing_columns), []
    for index, summary in zip(
        limits, _summarize_columns(table, limits, weight, n_jobs), strict=True
    ):
        if summary.has_missing:
            missing_columns.add(index)
        if summary.has_missing and not len(summary.knots):
            empty_columns.append(schema.get_name(index))
        # A column without knots has only infinite cells, which `bin_columns` reports.
        knots[index] = summary.knots if len(summary.knots) else np.zeros(1)
        means[index] = summary.mean
    if empty_columns:
        raise ValueError(
            f"bins has no knots to learn: every row lacks {format_names(empty_columns)}"
        )
    return schema._replace(
        means=means,
        missing_columns=tuple(sorted(missing_columns)),
        knots=tuple(knots),
        ordered=tuple(ordered),
    )


def read_monotonic_signs(monotonic_cst: Any, schema: Schema) -> np.ndarray:
    """-1, 0 or 1 for each column."""
    signs = np.zeros(schema.n_features, np.int8)
    if monotonic_cst is None:
        return signs
    if getattr(getattr(monotonic_cst, "index", None), "inferred_type", None) == "string":
        monotonic_cst = monotonic_cst.to_dict()  # a pandas Series, by column
    if isinstance(monotonic_cst, Mapping):
        values = _index_by_column("monotonic_cst", monotonic_cst, schema)
    elif np.ndim(monotonic_cst) == 1 and len(monotonic_cst) == schema.n_features:
        values = dict(enumerate(monotonic_cst))
    else:
        raise ValueError(
            "monotonic_cst must be a mapping by column, or have one value for each of the"
            f" {schema.n_features} columns of X; got {monotonic_cst!r}"
        )
    for index, sign in values.items():
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            name = format_names([schema.get_name(index)])
            raise ValueError(f"monotonic_cst[{name}] must be -1, 0 or 1, got {sign!r}")
        signs[index] = float(sign)
    return signs


def _read_bins(bins: Any, schema: Schema) -> dict[int, int | None]:
    """The most segments of each binned column, in the order of X; None for "auto"."""
    if bins is None:
        return {}
    if not isinstance(bins, Mapping):
        limit = _read_segment_limit("bins", bins)
        return {j: limit for j in range(schema.n_features) if j not in schema.levels}
    limits = {
        j: _read_segment_limit(f"bins[{format_names([schema.get_name(j)])}]", value)
        for j, value in sorted(_index_by_column("bins", bins, schema).items())
        if value is not None
    }
    if categories := [schema.get_name(j) for j in limits if j in schema.levels]:
        raise ValueError(f"bins names {format_names(categories)}: a category, not a numeric column")
    return limits


def _read_segment_limit(name: str, value: Any) -> int | None:
    if isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, bool) or not isinstance(value, Integral):
        error = ValueError if isinstance(value, str | float) else TypeError
        raise error(f"{name} must be 'auto' or an integer of at least 1, got {value!r}")
    return parameters.check_integer(name, value, 1)


def _index_by_column(argument: str, mapping: Mapping, schema: Schema) -> dict[int, Any]:
    """Replace each key by its column's index. A column of an array is `0` or `"x0"`."""
    indices = {schema.get_name(j): j for j in range(schema.n_features)}
    if schema.names is None:
        indices |= {j: j for j in range(schema.n_features)}
    if unknown := [key for key in mapping if key not in indices]:
        raise ValueError(f"{argument} names {format_names(unknown)}: no such column in X")
    return {indices[key]: value for key, value in mapping.items()}


def _summarize_columns(
    table: InputTable, limits: dict[int, int | None], weight: np.ndarray | None, n_jobs: int | None
) -> list[ColumnSummary]:
    design, items = table.array, list(limits.items())
    if design is not None and design.dense is None:
        return list(_summarize_sparse_columns(design, limits, weight))

    def summarize(position: int) -> ColumnSummary:
        index, limit = items[position]
        if design is not None and design.dense is not None:
            return summarize_column(design.dense[:, index], weight, limit)
        return summarize_column(table.read_numeric_column(index), weight, limit)

    thread_count = min(core.get_thread_count(n_jobs), 1 + len(items) // COLUMNS_PER_THREAD)
    if table.n_rows < MIN_THREADED_ROWS:
        thread_count = 1
    return map_items(summarize, len(items), SORT_COST * table.n_rows * len(items), thread_count)


def _summarize_sparse_columns(
    design: DesignMatrix, limits: dict[int, int | None], weight: np.ndarray | None
) -> Iterator[ColumnSummary]:
    """One zero stands for all the cells that are not stored."""
    matrix = design.to_centered_array().tocsc()
    matrix.sum_duplicates()
    weight = np.ones(design.n_rows) if weight is None else weight
    total, active_count = weight.sum(), np.count_nonzero(weight)
    for j, limit in limits.items():
        entries = slice(*matrix.indptr[j : j + 2])
        weights = weight[matrix.indices[entries]]
        has_zeros = np.count_nonzero(weights) < active_count
        weights = np.append(weights, max(total - weights.sum(), 1e-16 * total) * has_zeros)
        yield summarize_column(np.append(matrix.data[entries], 0.0), weights, limit)
