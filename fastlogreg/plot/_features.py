"""The one or two columns of X that span a picture."""

from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from narwhals.dependencies import is_pandas_dataframe

from .._inputs.columns import describe
from .._inputs.frames import as_frame
from .._inputs.schema import format_names

MARGIN = 0.06


class Features:
    def __init__(self, X: Any) -> None:
        self.source = X
        self.frame = frame = as_frame(X)
        shape = np.shape(X) if frame is None else (frame.n_rows, len(frame.names))
        if len(shape) != 2 or shape[1] not in (1, 2) or not shape[0]:
            raise ValueError(
                f"X must have rows, and one or two columns to draw; its shape is {shape}."
                " Put any step that makes more columns in a pipeline, or in transform=."
            )
        if frame is None:
            self.names = [f"x{j}" for j in range(shape[1])]
            self.values = np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)
        else:
            self.names = frame.names
            if text := [n for n, ok in zip(self.names, frame.numeric(), strict=True) if not ok]:
                raise TypeError(f"The columns of X must hold numbers, unlike {format_names(text)}")
            self.values = np.asarray(frame.numbers(list(range(shape[1]))), np.float64)
        if not (finite := np.isfinite(self.values)).all():
            row, j = np.argwhere(~finite)[0]
            what = describe(self.values[row, j])
            raise ValueError(f"X has {what} in row {row}, column {self.names[j]!r}")

    def build_grid(self, index: int, count: int) -> np.ndarray:
        """Evenly spaced values that cover a column, with a margin."""
        column = self.values[:, index]
        low, high = column.min(), column.max()
        margin = MARGIN * (high - low) or max(1.0, MARGIN * abs(low))
        return np.linspace(low - margin, high + margin, count)

    def to_source_container(self, points: np.ndarray) -> Any:
        """In the container that X came in, since a pipeline may pick its columns by name."""
        if self.frame is None:
            return points
        if is_pandas_dataframe(self.source):
            return type(self.source)(points, columns=self.source.columns)
        columns = dict(zip(self.names, points.T, strict=True))
        return nw.from_dict(columns, backend=nw.get_native_namespace(self.source)).to_native()
