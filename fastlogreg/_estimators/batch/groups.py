"""One model for each group of rows."""

__lazy_modules__ = ["sklearn.utils"]

import zlib
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import _safe_indexing

from ..._data.dataset import Dataset
from ..._data.design_matrix import DesignMatrix
from ..._data.products import compute_group_means
from ..._inputs.cluster_ways import split_cluster_ways
from ..._inputs.in_memory import read_in_memory
from ..._inputs.training import check_classes
from ..._inputs.typed_columns import take_values
from ..._inputs.variables import convert_to_indexable
from ..._kernels import core
from ..._solver.batch import BatchResult
from ..problem import create_result
from ..splits import make_indexable
from .driver import Fits, run_batch, run_on_one_thread
from .group_fits import GroupFits
from .keys import encode_keys, selects_columns, split_key_column
from .shared import SharedData


def fit_groups(
    estimator: Any,
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    n_jobs: int | None = None,
    verbose: int | None = None,
    **fit_params: Any,
) -> GroupFits:
    """Fit a copy of `estimator` to the rows of each group.

    A group that cannot be fitted is NaN, and one warning names all such groups.

    Parameters
    ----------
    estimator : LogisticRegression, LogisticRegressionCV or Logit
        It is not changed.
    X, y, **fit_params
        As in its `fit`.
    groups : array or str
        Each row's group, or the name of a column of `X`, which then is no feature.
    n_jobs, verbose : int, optional
        The threads, and 1 for a progress bar. None takes the estimator's.
    """
    if groups is None:
        raise TypeError("fit_groups needs groups: a value for each row, or the name of a column")
    X = read_in_memory(X, "fit_groups")
    X, keys = split_key_column(X, "groups", groups, selects_columns(estimator))
    shared = SharedData("fit_groups", estimator, X, {"y": y} | fit_params, n_jobs, verbose)
    batch = _GroupBatch(shared, keys)
    batch.run()
    fits = batch.fits
    fits.warn("groups", batch.groups)
    is_binary = shared.data.n_outputs == 1
    return GroupFits(
        batch.groups,
        shared.terms,
        shared.classes,
        fits.coef[:, 0] if is_binary else fits.coef,
        fits.intercept[:, 0] if is_binary else fits.intercept,
        fits.converged,
        batch.std_err[:, 0] if batch.std_err is not None and is_binary else batch.std_err,
        _template=batch.create_template(),
        _details=batch.details,
        _models=batch.models,
        _errors={index: str(error) for index, error in fits.errors.items()},
        _column=groups if isinstance(groups, str) else None,
    )


class _GroupBatch:
    def __init__(self, shared: SharedData, keys: Any) -> None:
        self.shared, data = shared, shared.data
        allows_missing = shared.options["missing"] == "drop"
        self.groups, codes = encode_keys("groups", keys, shared.row_count, allows_missing)
        count = len(self.groups)
        self.source = _RowIndex(codes, count)  # for the rows of X
        self.index, self.dropped_counts = self.source, np.zeros(count, int)  # for those of `data`
        if shared.is_kept is not None:
            codes = codes[shared.is_kept]
            self.dropped_counts = self.source.counts - _RowIndex(codes, count).counts
        if data.weight is not None:
            codes = np.where(data.weight > 0, codes.astype(np.int64), -1)
        if data.weight is not None or shared.is_kept is not None:
            self.index = _RowIndex(codes, count)
        copies = 2 + (data.n_parameters + 1) * shared.is_logit
        self.solver, self.data = shared.create_solver(np.median(self.index.counts))
        if not self._has_plain_state():
            self.solver = None
        self.fits = Fits(count, data.n_outputs, len(shared.terms), copies if self.solver else 2)
        self.std_err = None
        if shared.is_logit:
            self.std_err = np.full((count, len(shared.classes) - 1, len(shared.terms)), np.nan)
        self.models: dict[int, Any] = {}
        self.details: list[tuple[np.ndarray, dict[str, np.ndarray]]] = []

    def _has_plain_state(self) -> bool:
        """Whether `GroupFits` can build a group's fitted estimator from the compiled result."""
        options, data = self.shared.options, self.shared.data
        if not self.shared.is_logit:
            return options["handle_unknown"] == "ignore" or not self.shared.schema.variables.levels
        is_model_based = options["cov_type"] == "nonrobust" and options["intervals"] == "wald"
        has_extras = data.weight is not None or data.has_offset or options["weight_type"]
        return is_model_based and data.n_outputs == 1 and not has_extras

    def run(self) -> None:
        shared, counts = self.shared, self.index.counts
        costs = shared.estimate_costs(counts)
        is_chunked = (costs <= shared.max_compiled_cost) & (counts > 0) & (self.solver is not None)
        options = shared.n_jobs, shared.verbose
        run_batch(self.fits, costs, is_chunked, self._solve_chunk, self._solve_one, *options)
        self.details.sort(key=lambda chunk: chunk[0][0])

    def _solve_chunk(self, indices: np.ndarray) -> None:
        assert self.solver is not None
        data = _gather_rows(self.data, rows := self.index.get_rows(indices))
        weight = self.shared.data.weight  # without class weights
        edges = np.append(0, self.index.counts[indices].cumsum())
        result = self.solver.solve(data, edges=edges, needs_covariance=self.shared.is_logit)
        is_solved = self.fits.store_chunk(indices, result)
        details = {
            "costs": result.values[:, : result.n_iter.max()]
            / result.class_weights.sum(axis=1, keepdims=True).clip(1e-300),
            "means": compute_group_means(
                data.design, None if weight is None else weight[rows], edges
            ),
            "n_iter": result.n_iter,
            "relative_gap": result.relative_gap,
            "n_dropped": self.dropped_counts[indices],
        }
        if self.std_err is not None:
            variances = result.covariance.diagonal(axis1=1, axis2=2)[is_solved, :-1]
            self.std_err[indices[is_solved], 0] = np.sqrt(variances)
            details |= _describe_logits(data, edges, result)
        self.details.append((indices, details))

    @cached_property
    def _source_data(self) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """X, the arguments of `fit`, and those of them that have a value for each row."""
        X, arguments = self.shared.X, self.shared.rows
        if arguments.get("clusters") is not None:
            arguments = split_cluster_ways(X, arguments)
        columns = {
            name: values.toarray() if sp.issparse(values) else convert_to_indexable(values)
            for name, values in arguments.items()
            if not isinstance(values, str | None)
        }
        return make_indexable(X), arguments, {n: c for n, c in columns.items() if c is not None}

    def _fit_model(self, index: int) -> Any:
        (X, arguments, columns), rows = self._source_data, self.source.get_rows(np.array([index]))
        arguments = arguments | {name: take_values(c, rows) for name, c in columns.items()}
        if len(ways := [name for name in arguments if name.startswith("clusters")]) > 1:
            arguments["clusters"] = [arguments.pop(name) for name in ways]
        X = X[rows] if type(X) is np.ndarray else _safe_indexing(X, rows)
        return self.shared.restore_options(self.shared.create_model().fit(X, **arguments))

    def _solve_one(self, index: int) -> None:
        data = self.shared.data
        if data.weight is None and data.y.dtype.kind != "f" and self.index.counts[index]:
            # The most common failure needs no copy of the group's rows.
            codes = np.flatnonzero(np.bincount(data.y[self.index.get_rows(np.array([index]))]))
            check_classes(self.shared.classes[codes], 0, 0)
        model = self.models[index] = self._fit_model(index)
        self.shared.store_model(self.fits, index, model)
        if self.std_err is not None and len(model.classes_) == len(self.shared.classes):
            errors = np.atleast_2d(model.summary().std_err)[:, int(model._has_intercept) :]
            self.std_err[index] = self.shared.align_terms(model, errors, np.nan)

    def create_template(self) -> Any:
        """Return a fitted estimator whose state, but for its numbers, is that of every group."""
        solved = np.flatnonzero(self.fits.n_iter)
        if not len(solved):
            return None
        if self.shared.is_logit:  # full rank implies that the group has every level
            return run_on_one_thread(self._fit_model, solved[self.index.counts[solved].argmin()])
        model, training = self.shared.create_model(), self.shared.training
        result = create_result(np.zeros(training.data.n_parameters), [], True)
        with np.errstate(all="ignore"):  # a group that failed may have infinite cells
            run_on_one_thread(model._set_fitted, training, result)
        return self.shared.restore_options(model)


def _gather_rows(data: Dataset, rows: np.ndarray) -> Dataset:
    dense = data.design.dense
    if not (data.design.is_dense and dense is not None and dense.size and dense.flags.c_contiguous):
        return data.take_rows(rows)
    design = DesignMatrix(
        len(rows), data.n_columns, np.empty((len(rows), data.n_columns), dense.dtype)
    )
    core.gather_dense_rows(data.matrix, rows, design.dense)
    weight, offset = (None if a is None else a[rows] for a in (data.weight, data.offset))
    return data.replace(
        design=design, y=data.y.take(rows), weight=weight, offset=offset, extras=None
    )


def _describe_logits(data: Dataset, edges: np.ndarray, result: BatchResult) -> dict[str, Any]:
    matrix = data.design.to_centered_array()
    matrix = matrix.toarray() if sp.issparse(matrix) else matrix
    checksums = [zlib.crc32(data.y[a:b]) for a, b in pairwise(edges.tolist())]
    return {
        "covariance": result.covariance,
        "center": result.center,
        "class_weights": result.class_weights,
        "loss": result.loss,
        "is_binary": np.logical_and.reduceat((matrix == 0) | (matrix == 1), edges[:-1]),
        "label_checksum": np.array(checksums),
    }


class _RowIndex:
    """The rows of each group, in their order. A code of -1 is in no group."""

    def __init__(self, codes: np.ndarray, count: int) -> None:
        codes = codes.astype(np.int16 if count < 2**15 else np.int64)  # NumPy's radix sort
        counts = np.bincount(codes + 1, minlength=count + 1)
        self.counts, self.starts = counts[1:], counts.cumsum()
        self.order = codes.argsort(kind="stable")

    def get_rows(self, groups: np.ndarray) -> np.ndarray:
        """`groups` is increasing."""
        if groups[-1] - groups[0] < len(groups):
            first, last = groups.item(0), groups.item(-1)
            return self.order[self.starts.item(first) : self.starts.item(last + 1)]
        ranges = (slice(self.starts[g], self.starts[g + 1]) for g in groups)
        return np.concatenate([self.order[rows] for rows in ranges])
