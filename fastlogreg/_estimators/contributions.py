"""Splits each row's score into one number for each column of X."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from .._data.design_matrix import DesignMatrix
from .._data.memory import check_memory_limit
from .._inputs.columns import PACKAGE_PATHS
from .._inputs.schema import Schema
from .._inputs.source import is_dask
from .._kernels import core

if TYPE_CHECKING:
    from .base import LinearClassifier

BLOCK_CELLS = 2**17  # of the result, computed at a time


@dataclass(eq=False, repr=False)
class Contributions:
    """Each column's part in each row's score, against the column's training mean.

    `values.sum(axis=1) + base` is `decision_function`, or an `OrdinalLogit`'s `predict_score`.

    Attributes
    ----------
    values : ndarray
        `[row, column]`, with a last axis for the classes where there are more than two.
    columns : ndarray
        The name of each column.
    base : float or ndarray
        The mean score of the training rows, for each class where there are more than two.
        With an offset or absorbed effects, it includes them and has a first axis for the rows.
    """

    values: np.ndarray
    columns: np.ndarray
    base: Any

    def __repr__(self) -> str:
        return f"Contributions({len(self.values):,} rows, {len(self.columns):,} columns)"


def predict_contributions(model: LinearClassifier, X: Any, offset: Any) -> Contributions:
    if is_dask(X):
        raise TypeError("predict_contributions needs X in memory: pass the rows to explain")
    schema, (coef, intercept) = model._schema, model._get_coefficients()
    names = np.fromiter(map(schema.variables.get_name, range(schema.variables.n_features)), object)
    table = model._create_variable_table(X, {"offset": offset})
    row_count = table.n_rows if table.is_kept is None else len(table.is_kept)
    check_memory_limit(8 * row_count * len(names) * len(intercept), "The contributions")
    values: np.ndarray = np.empty((0, len(names), len(intercept)))
    scores, means = values.sum(axis=1), model._term_means
    if table.n_rows:
        scores = model._predict_rows(table, table.rows["offset"], core.SCORES)  # it checks X too
        design = table.build_design_matrix()
        if means is None or len(means) != len(coef):
            means = _compute_means_of_rows(design)
        values = _compute_values(design, schema, _build_term_shares(schema), coef, means)
    # `table.rows` has the offset and any absorbed columns.
    if has_row_base := any(column is not None for column in table.rows.values()):
        base = _insert_dropped_rows(scores - values.sum(axis=1), table.is_kept)
    else:
        base = intercept + (np.nan if means is None else np.einsum("j,jk", means, coef))
    values = _insert_dropped_rows(values, table.is_kept)
    if len(intercept) == 1:
        return Contributions(values[..., 0], names, base[:, 0] if has_row_base else float(base[0]))
    return Contributions(values, names, base)


def _compute_means_of_rows(design: DesignMatrix) -> np.ndarray:
    warnings.warn(
        "This model has no training means: it was saved before predict_contributions existed, or"
        " its coef_ was set by hand. The contributions are against the means of the rows of X.",
        UserWarning,
        skip_file_prefixes=PACKAGE_PATHS,
    )
    return core.compute_column_means(design.create_kernel_view(), None, design.n_rows, None)


def _build_term_shares(schema: Schema) -> Any:
    """Sparse [term, column of X]. A term that joins columns is divided equally among them."""
    groups = schema.list_variable_indices()
    lengths = np.array([len(group) for group in groups], np.int64)
    indices = np.array([j for group in groups for j in group], np.int64)
    shares = sp.csr_array(
        (1 / lengths.repeat(lengths), indices, np.append(0, lengths.cumsum())),
        (len(groups), schema.variables.n_features),
    )
    return shares[np.arange(len(groups)).repeat(schema.get_term_counts())]


def _compute_values(
    design: DesignMatrix, schema: Schema, shares: Any, coef: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """[row, column, output]."""
    (term_count, column_count), output_count = shares.shape, coef.shape[1]
    if design.is_dense and term_count == column_count == shares.nnz == shares.trace():
        return (design.dense - means)[..., None] * coef

    def build_effects(table: np.ndarray) -> Any:
        """Sparse [term, column and output], from table[term, output]."""
        terms = np.arange(term_count).repeat(np.diff(shares.indptr))
        indices = shares.indices[:, None] * output_count + np.arange(output_count)
        arrays = (shares.data[:, None] * table[terms]).ravel(), indices.ravel()
        shape = term_count, column_count * output_count
        return sp.csr_array((*arrays, shares.indptr * output_count), shape)

    effects, dense_terms = build_effects(coef), design.dense_columns
    dense_effects, other_means = effects[dense_terms], means.copy()
    other_means[dense_terms] = 0  # dense columns are centered first, which keeps their digits
    if design.binned is not None:
        start_effects = build_effects(schema.accumulate_terms(coef) - coef)
    values = np.empty((design.n_rows, effects.shape[1]))
    values[:] = -(other_means @ effects)
    step = max(BLOCK_CELLS // max(effects.shape[1], design.n_dense, 1), 16)
    for start in range(0, design.n_rows, step):
        block = design.slice_rows(start, min(start + step, design.n_rows))
        out = values[start : start + step]
        if block.dense is not None:
            out += (block.dense - means[dense_terms]) @ dense_effects
        if block.sparse is not None:
            out += (block.sparse.to_scipy(term_count) @ effects).toarray()
        if (binned := block.binned) is not None:
            cells = sp.csr_array(
                (binned.fractions, binned.segments, binned.starts), (block.n_rows, term_count)
            )
            out += (cells @ effects).toarray()
            cells.data = np.ones(len(cells.data))
            out += (cells @ start_effects).toarray()
    return values.reshape(design.n_rows, column_count, output_count)


def _insert_dropped_rows(values: np.ndarray, is_kept: np.ndarray | None) -> np.ndarray:
    """NaN for each row that missing="drop" left out."""
    if is_kept is None:
        return values
    result = np.full((len(is_kept), *values.shape[1:]), np.nan)
    result[is_kept] = values
    return result
