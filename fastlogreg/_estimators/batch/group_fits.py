"""The result of `fit_groups`."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax
from sklearn.utils import _safe_indexing

from ..._data.dataset import Dataset
from ..._data.design_matrix import DesignMatrix
from ..._inference.fit_statistics import compute_fit_statistics
from ..._inputs.in_memory import read_in_memory
from ..._inputs.names import format_names
from ..._inputs.schema import InputTable
from ..._inputs.training import create_cell_error
from ..._inputs.typed_columns import take_values
from ..._inputs.variables import convert_to_indexable
from ..logit import _compute_covariance_at_origin
from ..splits import make_indexable
from .keys import encode_keys, split_key_column

PREDICTED_CELLS = 2**18  # coefficients gathered at a time


@dataclass(eq=False, repr=False)
class GroupFits:
    """One model for each group. `fits[group]` is that group's fitted estimator.

    Attributes
    ----------
    groups : ndarray
        The groups, sorted.
    terms, classes : ndarray
        Those of all rows.
    coef : ndarray
        As [group, term], or with more than two classes [group, class, term]. A level that a group
        lacks is 0 under a penalty, and NaN in a `Logit`. The segments of `bins` are NaN, since each
        group has its own knots.
    intercept, converged : ndarray
        One for each group. A group that could not be fitted has NaN and False.
    std_err : ndarray or None
        For a `Logit`, the standard errors of `coef`. With more than two classes they are those of
        the summary, against the baseline class.
    """

    groups: np.ndarray
    terms: np.ndarray
    classes: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    converged: np.ndarray
    std_err: np.ndarray | None
    _: KW_ONLY
    _template: Any  # for the groups in `_details`, which share its terms
    _details: list[tuple[np.ndarray, dict[str, np.ndarray]]]  # for each chunk of group indices
    _models: dict[int, Any]  # the groups that were fitted by the estimator itself
    _errors: dict[int, str]
    _column: str | None

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._indices)

    def __contains__(self, group: Any) -> bool:
        return group in self._indices

    def __repr__(self) -> str:
        counts = f"{self.converged.sum():,} converged, {len(self._errors):,} failed"
        return f"GroupFits({len(self):,} groups, {len(self.terms):,} terms: {counts})"

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {group: index for index, group in enumerate(_list_keys(self.groups))}

    def __getitem__(self, group: Any) -> Any:
        if self.groups.dtype.kind == "M":
            group = np.array(group, "M").astype(self.groups.dtype)[()]
        if group not in self._indices:
            raise KeyError(f"{group!r} is not among the groups {format_names(self.groups)}")
        index = self._indices[group]
        if index in self._errors:
            raise ValueError(f"The group {group!r} could not be fitted: {self._errors[index]}")
        return self._models[index] if index in self._models else self._build_model(index)

    def _build_model(self, index: int) -> Any:
        indices, arrays = next(chunk for chunk in self._details if index <= chunk[0][-1])
        details = {name: values[indices.searchsorted(index)] for name, values in arrays.items()}
        model = deepcopy(self._template)
        model.coef_ = np.array(self.coef[index], ndmin=2)
        model.intercept_ = np.array(self.intercept[index], ndmin=1)
        model.n_iter_ = np.array([details["n_iter"]], np.int32)
        model.costs_ = details["costs"][: details["n_iter"]].copy()
        model._term_means = details["means"].copy()
        model.relative_gap_ = float(details["relative_gap"])
        model.converged_, model.n_dropped_ = True, int(details["n_dropped"])
        if self.std_err is not None:
            _set_logit_state(model, details)
        return model

    def predict_proba(self, X: Any, groups: Any = None, offset: Any = None) -> np.ndarray:
        """Each row's probability of each of `classes`, under its own group's model.

        `groups` defaults to the column that `fit_groups` used. Rows of a group that could not be
        fitted are NaN, and a group that `fit_groups` did not see is an error.
        """
        if groups is None and (groups := self._column) is None:
            raise TypeError("predict_proba needs groups, as fit_groups did")
        model = self._template or next(iter(self._models.values()))
        X = read_in_memory(X, "GroupFits.predict_proba")
        has_names = model._schema.variables.names is not None  # then other columns are ignored
        X, keys = split_key_column(X, "groups", groups, has_names)
        row_count = InputTable(X).n_rows
        distinct, codes = encode_keys("groups", keys, row_count, model._missing == "drop")
        if distinct.dtype.kind == self.groups.dtype.kind == "M":
            distinct = distinct.astype(self.groups.dtype)
        if unseen := [key for key in _list_keys(distinct) if key not in self._indices]:
            raise ValueError(f"groups has {format_names(unseen)}, which fit_groups did not see")
        codes = np.array([*(self._indices[key] for key in _list_keys(distinct)), -1])[codes]
        result = np.full((row_count, len(self.classes)), np.nan)
        is_shared = np.ones(len(self) + 1, bool)
        is_shared[[-1, *self._models, *self._errors]] = False
        if len(rows := np.flatnonzero(is_shared[codes])):
            result[rows] = self._predict_shared(
                *_take_rows(X, offset, rows, row_count), codes[rows]
            )
        rows = np.flatnonzero(np.isin(codes, list(self._models)))
        rows = rows[codes[rows].argsort(kind="stable")]
        X = make_indexable(X) if len(rows) else X
        for part in np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1) if len(rows) else []:
            model = self._models[codes[part[0]]]
            probabilities = model.predict_proba(*_take_rows(X, offset, part, row_count))
            result[part] = 0 * probabilities[:, :1]
            result[part[:, None], self.classes.searchsorted(model.classes_)] = probabilities
        return result

    def _predict_shared(self, X: Any, offset: Any, codes: np.ndarray) -> np.ndarray:
        variables = self._template._create_variable_table(X, {"offset": offset})
        result = np.full((len(codes), len(self.classes)), np.nan)
        if not variables.n_rows:
            return result
        kept = slice(None) if variables.is_kept is None else variables.is_kept
        design, offset = self._template._read(variables, variables.rows["offset"])
        coef, codes = self.coef if self.coef.ndim > 2 else self.coef[:, None], codes[kept]
        scores = _multiply_by_group(design, coef, codes)
        if not np.isfinite(scores).all() and (cell := design.find_invalid_cell(np.inf)):
            raise create_cell_error(cell, self._template._schema)
        scores += self.intercept.reshape(len(self), -1)[codes]
        scores += 0 if offset is None else offset.reshape(scores.shape)
        if scores.shape[1] == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        result[kept] = softmax(scores, axis=1)
        return result

    def to_pandas(self) -> Any:
        """A row for each group (and class, if more than two), and a column for each term."""
        import pandas as pd

        index = pd.Index(self.groups, name="group", tupleize_cols=False)
        if self.coef.ndim > 2:
            index = pd.MultiIndex.from_product([index, self.classes], names=["group", "class"])
        columns = [self.intercept.reshape(-1, 1), self.coef.reshape(len(index), len(self.terms))]
        names = ["intercept", *self.terms]
        if self.std_err is not None and self.coef.ndim == 2:
            columns.append(self.std_err)
            names += [f"std_err[{term}]" for term in self.terms]
        frame = pd.DataFrame(np.hstack(columns), index, names)
        converged = self.converged.repeat(len(index) // len(self))
        frame.insert(len(names), "converged", converged, allow_duplicates=True)
        return frame


def _list_keys(keys: np.ndarray) -> list:
    return list(keys) if keys.dtype.kind in "mM" else keys.tolist()


def _take_rows(X: Any, offset: Any, rows: np.ndarray, row_count: int) -> tuple[Any, Any]:
    if len(rows) == row_count:
        return X, offset
    values = None if offset is None or isinstance(offset, str) else convert_to_indexable(offset)
    offset = offset if values is None else take_values(values, rows)
    return _safe_indexing(make_indexable(X), rows), offset


@np.errstate(all="ignore")
def _multiply_by_group(design: DesignMatrix, coef: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return [row, output]: each row times coef[group, output, term] of its own group."""
    scores = np.empty((design.n_rows, coef.shape[1]))
    step = 1 + int(PREDICTED_CELLS / coef.shape[1] / (design.n_dense + design.entries_per_row + 1))
    for start in range(0, design.n_rows, step):
        rows = slice(start, min(start + step, design.n_rows))
        block = design.slice_rows(rows.start, rows.stop).to_centered_array()
        if not sp.issparse(block):
            row_coef = coef.take(codes[rows], axis=0)
            scores[rows] = np.einsum("ij,ikj->ik", block, row_coef)
            continue
        entries, count = codes[rows].repeat(np.diff(block.indptr)), block.nnz
        sums = sp.csr_array((block.data, np.arange(count), block.indptr), (block.shape[0], count))
        scores[rows] = sums @ coef[entries, :, block.indices]
    return scores


def _set_logit_state(model: Any, details: dict[str, Any]) -> None:
    """Replace the numbers of a two-class, unweighted `Logit` of full rank."""
    center, has_intercept = details["center"].copy(), model._has_intercept
    indices = np.arange(-has_intercept, len(center))
    model._distribution_fields["covariance"] = details["covariance"][np.ix_(indices, indices)]
    # Two weighted rows have the same totals, which are all that these functions read.
    totals = Dataset(
        DesignMatrix(2, len(center), np.zeros((2, len(center)))), np.arange(2, dtype=np.uint8), 2,
        details["class_weights"].copy(), None, has_intercept, center,
    )  # fmt: skip
    model.cov_ = _compute_covariance_at_origin(model._distribution, totals)
    statistics = compute_fit_statistics(totals, float(details["loss"]), len(indices), "frequency")
    model._statistics |= statistics | {"n_dropped": model.n_dropped_}
    model._center, model._class_weights = center, totals.class_weights[model._class_order]
    model._is_binary = details["is_binary"].copy()
    model._label_checksum = int(details["label_checksum"])
