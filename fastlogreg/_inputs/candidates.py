"""The candidate columns of a scan, which are read in strips and never converted whole."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .arrays import _check_indices, convert_to_numpy
from .frames import as_frame
from .names import format_names
from .source import is_dask


class Candidates:
    def __init__(self, candidates: Any, row_count: int) -> None:
        if is_dask(candidates):
            raise TypeError("candidates must be in memory or memory-mapped, not in Dask")
        self.frame, self.array = as_frame(candidates), candidates
        if (frame := self.frame) is not None:
            if others := [n for n, ok in zip(frame.names, frame.numeric(), strict=True) if not ok]:
                raise TypeError(f"candidates must be numbers, unlike {format_names(others)}")
            shape = frame.n_rows, len(frame.names)
        else:
            if not isinstance(getattr(candidates, "dtype", None), np.dtype):
                self.array = convert_to_numpy(candidates)
            if self.array.dtype.kind not in "biuf":
                raise TypeError(f"candidates must be numbers, but the dtype is {self.array.dtype}")
            shape = self.array.shape
        if len(shape) != 2 or shape[0] != row_count or not shape[1]:
            raise ValueError(
                f"candidates must have X's {row_count:,} rows and a column or more, but its shape"
                f" is {shape}"
            )
        self.count, self.row_count = shape[1], row_count
        self.is_sparse = sp.issparse(candidates)
        if self.is_sparse:
            _check_indices(candidates)
            self.array = sp.csc_array(candidates)

    def get_names(self) -> np.ndarray:
        names = (f"x{j}" for j in range(self.count)) if self.frame is None else self.frame.names
        return np.array([str(name) for name in names], object)

    def get_entry_counts(self) -> np.ndarray:
        return np.diff(self.array.indptr) if self.is_sparse else np.full(self.count, self.row_count)

    def read_strip(self, start: int, stop: int) -> Any:
        """Return these columns in their own dtype: a view of an array, or a CSC copy."""
        if self.frame is not None:
            return self.frame.numbers(list(range(start, stop)))
        strip = self.array[:, start:stop]
        return strip if self.is_sparse else convert_to_numpy(strip)
