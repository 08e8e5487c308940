"""Missing values: finding them, and replacing them by means and indicator terms."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.design_matrix import DesignMatrix, SparseRows
from .arrays import convert_to_numpy
from .names import format_names
from .typed_columns import Column, Kind, wrap_column

MISSING_RULES = ("raise", "drop", "indicator")


def create_missing_error(row: int, column: Any, names: Iterable) -> ValueError:
    return ValueError(
        f"X has a missing value (NaN) in row {row}, column {column}. The columns with missing"
        f" values are {format_names(names, 100)}. Fit with missing='drop' to leave out such rows,"
        " or with missing='indicator' to impute the mean and add an indicator term."
    )


def find_missing_values(values: Any) -> np.ndarray:
    """The mask of the rows with a missing value, for a column or a per-row argument."""
    if isinstance(values, np.ma.MaskedArray):
        is_masked = np.ma.getmaskarray(values).reshape(len(values), -1).any(axis=1)
        return is_masked | find_missing_values(values.data)
    column = values if isinstance(values, Column) else wrap_column(values)
    assert column is not None
    if getattr(column.data, "ndim", 1) > 1:
        return find_missing_values(column.data.ravel()).reshape(len(column.data), -1).any(axis=1)
    if column.kind in (Kind.NUMBER, Kind.SPARSE, Kind.VECTOR):
        is_missing = np.isnan(column.to_numbers())
        return is_missing if is_missing.ndim == 1 else is_missing.any(axis=1)
    if column.kind is Kind.UNSUPPORTED:
        array = convert_to_numpy(column.data)
        return np.isnat(array) if array.dtype.kind in "mM" else np.zeros(len(array), bool)
    coded = column.factorize()
    return np.array([value is None for value in coded.values])[coded.codes]


def find_missing_cells(design: DesignMatrix) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each NaN."""
    rows, columns = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    if design.dense is not None:
        dense_rows, dense_columns = np.isnan(design.dense).nonzero()
        rows.append(dense_rows)
        columns.append(design.dense_columns[dense_columns])
    if design.sparse is not None and design.sparse.values is not None:
        entries = np.flatnonzero(np.isnan(design.sparse.values))
        rows.append(design.sparse.starts.searchsorted(entries, "right") - 1)
        columns.append(design.sparse.columns[entries])
    return np.concatenate(rows), np.concatenate(columns)


def _fill_missing(design: DesignMatrix, fill_values: np.ndarray) -> DesignMatrix:
    filled = design.slice_rows(0, design.n_rows)
    if (dense := design.dense) is not None:
        filled.dense = np.where(np.isnan(dense), fill_values[design.dense_columns], dense)
    if (sparse := design.sparse) is not None and (values := sparse.values) is not None:
        values = np.where(np.isnan(values), fill_values[sparse.columns], values)
        filled.sparse = sparse._replace(values=values)
    return filled


def compute_observed_means(
    design: DesignMatrix, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean of its observed cells, and whether it has a missing one."""
    weight = np.ones(design.n_rows) if weight is None else weight
    rows, columns = find_missing_cells(design)
    filled, sums = _fill_missing(design, np.zeros(design.n_columns)), np.zeros(design.n_columns)
    with np.errstate(all="ignore"):
        if filled.sparse is not None:
            sums += weight @ filled.sparse.to_scipy(design.n_columns)
        if filled.dense is not None:
            sums[design.dense_columns] = np.einsum("i,ij", weight, filled.dense)
        counts = np.bincount(columns, weight[rows] > 0, design.n_columns)
        means = sums / (weight.sum() - np.bincount(columns, weight[rows], design.n_columns))
    means[np.isinf(means)] = 0.0  # the fit reports the infinite cell
    return np.where(counts < np.count_nonzero(weight), means, np.nan), counts > 0


def impute_means(
    design: DesignMatrix, means: np.ndarray, has_indicator: np.ndarray
) -> DesignMatrix:
    """Replace each NaN, and insert an indicator after each column that `has_indicator`."""
    rows, columns = find_missing_cells(design)
    if not (len(rows) or has_indicator.any()):
        return design
    filled = _fill_missing(design, means)
    if not has_indicator.any():
        return filled
    new_columns = np.arange(design.n_columns) + has_indicator.cumsum() - has_indicator
    shape = design.n_rows, design.n_columns + int(has_indicator.sum())
    is_kept = has_indicator[columns]
    rows, columns = rows[is_kept], columns[is_kept]
    matrix = sp.csr_array((np.ones(len(rows)), (rows, new_columns[columns] + 1)), shape)
    if (sparse := filled.sparse) is not None:
        matrix += sparse._replace(columns=new_columns[sparse.columns]).to_scipy(shape[1])
    positions = None if filled.dense is None else new_columns[design.dense_columns]
    return DesignMatrix(*shape, filled.dense, positions, SparseRows.from_scipy(matrix))
