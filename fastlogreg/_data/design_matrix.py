"""The matrix of a problem, as a block each of dense, sparse and binned columns."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._kernels import core
from .binned_rows import BinnedRows, concatenate_binned_rows, find_row_entries
from .memory import check_memory_limit


class SparseRows(NamedTuple):
    starts: np.ndarray  # int64
    columns: np.ndarray  # int32, numbered among all columns
    values: np.ndarray | None  # None where all are 1, as for category codes

    def take(self, rows: np.ndarray) -> SparseRows:
        starts, entries = find_row_entries(self.starts, rows)
        values = None if self.values is None else self.values[entries]
        return SparseRows(starts, self.columns[entries], values)

    def slice(self, start: int, stop: int) -> SparseRows:
        entries = slice(self.starts[start], self.starts[stop])
        values = None if self.values is None else self.values[entries]
        return SparseRows(
            self.starts[start : stop + 1] - entries.start, self.columns[entries], values
        )

    def to_scipy(self, n_columns: int) -> Any:
        values = np.ones(len(self.columns)) if self.values is None else self.values
        # With 64-bit starts, SciPy would copy the columns to 64 bits too.
        starts = self.starts.astype(np.int32) if len(values) < 2**31 else self.starts
        return sp.csr_array((values, self.columns, starts), shape=(len(starts) - 1, n_columns))

    @classmethod
    def from_scipy(cls, csr: Any) -> SparseRows:
        count = csr.indptr[-1]
        return cls(
            np.require(csr.indptr, np.int64, ("C", "A")),
            np.require(csr.indices[:count], np.int32, ("C", "A")),
            np.require(csr.data[:count], None, ("C", "A")),
        )


@dataclass(slots=True)
class DesignMatrix:
    n_rows: int
    n_columns: int
    dense: np.ndarray | None = None  # float32 or float64, with contiguous rows or columns
    positions: np.ndarray | None = None  # of the dense columns; None where all are dense
    sparse: SparseRows | None = None
    binned: BinnedRows | None = None

    @property
    def is_dense(self) -> bool:
        return self.sparse is None and self.binned is None

    @property
    def n_dense(self) -> int:
        return 0 if self.dense is None else self.dense.shape[1]

    @property
    def dense_columns(self) -> np.ndarray:
        return np.arange(self.n_dense) if self.positions is None else self.positions

    @property
    def entries_per_row(self) -> float:
        """In the sparse and the binned block."""
        count = 0 if self.sparse is None else len(self.sparse.columns)
        return (count + (len(self.binned.segments) if self.binned else 0)) / max(self.n_rows, 1)

    def create_kernel_view(self, center: np.ndarray | None = None, intercept: bool = True) -> Any:
        """The kernels' view. It subtracts `center` from the dense columns."""
        starts, columns, values = self.sparse or (None, None, None)
        return core.Matrix(
            self.n_rows, self.n_columns, self.dense, self.positions,
            starts, columns, values, center, intercept, self.binned,
        )  # fmt: skip

    def estimate_column_centers(self, weight: np.ndarray | None = None) -> np.ndarray:
        """A robust center of each dense column, from nine rows whose `weight` is positive."""
        sample, center = self, np.zeros(self.n_columns)
        if weight is not None and not weight.all() and len(rows := np.flatnonzero(weight)):
            sample = self.take_rows(rows[np.arange(1, 18, 2) * len(rows) // 18])
        sample.create_kernel_view().estimate_column_centers(center)
        return center

    def take_rows(self, rows: np.ndarray) -> DesignMatrix:
        dense = self.dense
        if dense is not None:
            dense = dense.T.take(rows, axis=1).T if dense.flags.f_contiguous else dense[rows]
        sparse = self.sparse and self.sparse.take(rows)
        binned = self.binned and self.binned.take(rows)
        return replace(self, n_rows=len(rows), dense=dense, sparse=sparse, binned=binned)

    def take_strided_rows(self, count: int) -> DesignMatrix:
        """The middle rows of `count` equal ranges."""
        return self.take_rows(np.arange(1, 2 * count, 2) * self.n_rows // (2 * count))

    def slice_rows(self, start: int, stop: int) -> DesignMatrix:
        dense = None if self.dense is None else self.dense[start:stop]
        sparse = self.sparse and self.sparse.slice(start, stop)
        binned = self.binned and self.binned.slice(start, stop)
        return replace(self, n_rows=stop - start, dense=dense, sparse=sparse, binned=binned)

    def take_columns(
        self, columns: np.ndarray, n_jobs: int | None = 1, is_approximate: bool = False
    ) -> DesignMatrix:
        """A copy of some columns, given in increasing order."""
        subset = DesignMatrix(self.n_rows, len(columns))
        if self.dense is not None and self.positions is None:
            subset.dense = self.dense[:, columns]
        elif self.dense is not None and np.isin(self.dense_columns, columns).any():
            _, dense_indices, subset.positions = np.intersect1d(
                self.dense_columns, columns, assume_unique=True, return_indices=True
            )
            subset.dense = self.dense[:, dense_indices]
        if self.sparse is not None:
            subset.sparse = self._take_sparse_columns(self.sparse, columns, n_jobs, is_approximate)
        if self.binned is not None:
            subset.binned = self.binned.take_columns(columns)
            if subset.is_dense and subset.n_dense < len(columns):  # the others are all zero
                starts = np.zeros(self.n_rows + 1, np.int64)
                subset.sparse = SparseRows(starts, np.empty(0, np.int32), None)
        return subset

    def _take_sparse_columns(
        self, sparse: SparseRows, columns: np.ndarray, n_jobs: int | None, is_approximate: bool
    ) -> SparseRows:
        new_indices, starts = (
            np.full(self.n_columns, -1, np.int32),
            np.zeros(self.n_rows + 1, np.int64),
        )
        new_indices[columns] = np.arange(len(columns))
        job = self.n_rows, len(sparse.columns), n_jobs, self.create_kernel_view(), new_indices
        core.sum_ranges(core.count_selected_entries, *job, starts[1:])
        count = starts.cumsum(out=starts)[-1]
        values = (
            None
            if sparse.values is None
            else np.empty(count, np.float32 if is_approximate else sparse.values.dtype)
        )
        subset = SparseRows(starts, np.empty(count, np.int32), values)
        core.sum_ranges(core.copy_selected_entries, *job, *subset)
        return subset

    def to_centered_array(self, center: np.ndarray | float = 0.0) -> Any:
        """A centered float64 copy: an array, or a CSR array if any column is not dense."""
        center = np.broadcast_to(center, self.n_columns)
        if self.binned is not None:
            sparse = self.binned.to_scipy()
            if self.sparse is not None:
                sparse += self.sparse.to_scipy(self.n_columns)
            expanded = replace(self, sparse=SparseRows.from_scipy(sparse), binned=None)
            return expanded.to_centered_array(center)
        if self.sparse is None:
            return np.subtract(self.dense, center, dtype=np.float64)  # type: ignore[arg-type]
        result = self.sparse.to_scipy(self.n_columns).astype(np.float64, copy=False)
        if self.dense is None:
            return result
        starts = np.arange(self.n_rows + 1) * self.n_dense
        columns = np.tile(self.dense_columns.astype(np.int32), self.n_rows)
        values = (self.dense - center[self.dense_columns]).ravel()
        return result + SparseRows(starts, columns, values).to_scipy(self.n_columns)

    def build_model_matrix(self, center: np.ndarray, intercept: bool) -> Any:
        """`to_centered_array`, preceded by a column of ones if there is an intercept."""
        X, ones = self.to_centered_array(center), np.ones((self.n_rows, int(intercept)))
        return (
            sp.hstack([sp.csr_array(ones), X], format="csr")
            if sp.issparse(X)
            else np.hstack([ones, X])
        )

    def find_invalid_cell(self, limit: float) -> tuple[int, int, float] | None:
        """The row, column and value of a cell that is NaN or at least `limit` in magnitude."""
        step = max(1, int(2**20 / (self.n_dense + self.entries_per_row + 1)))
        for start in range(0, self.n_rows, step):
            block = self.slice_rows(start, min(start + step, self.n_rows))
            if (
                block.dense is not None
                and (is_invalid := ~(abs(block.dense) < np.float64(limit))).any()
            ):
                row, column = divmod(int(is_invalid.argmax()), self.n_dense)
                return start + row, int(self.dense_columns[column]), float(block.dense[row, column])
            if block.sparse is not None and block.sparse.values is not None:
                for entry in np.flatnonzero(~(abs(block.sparse.values) < np.float64(limit))):
                    row = int(block.sparse.starts.searchsorted(entry, "right")) - 1
                    value = float(block.sparse.values[entry])
                    return start + row, int(block.sparse.columns[entry]), value
        return None

    def predict(
        self,
        coef: np.ndarray,
        intercept: np.ndarray,
        offset: np.ndarray | None,
        kind: int,
        n_jobs: int | None,
        center: np.ndarray | None = None,
    ) -> tuple[np.ndarray, bool]:
        """Each row's prediction for coef[column, output], and whether every score was finite."""
        n_outputs = len(intercept)
        width = n_outputs if kind == core.SCORES else max(n_outputs, 2)
        check_memory_limit(8 * self.n_rows * width, "The predictions")
        out = np.empty((self.n_rows, width))
        return out, core.predict(
            self.create_kernel_view(center), coef, intercept, offset, kind, out, n_jobs
        )


def concatenate_rows(designs: list[DesignMatrix]) -> DesignMatrix:
    """Concatenate designs with the same columns, in the same storage."""
    result = replace(designs[0], n_rows=sum(design.n_rows for design in designs))
    if result.dense is not None:
        result.dense = np.concatenate([d.dense for d in designs if d.dense is not None])
    if result.sparse is not None:
        parts = [d.sparse.to_scipy(d.n_columns) for d in designs if d.sparse is not None]
        result.sparse = SparseRows.from_scipy(sp.vstack(parts, format="csr"))
    if result.binned is not None:
        result.binned = concatenate_binned_rows([d.binned for d in designs if d.binned is not None])
    return result
