"""Selects one lasso optimum where a range of coefficients has the same scores and penalty.

The range comes from duplicate columns, from a full set of dummies beside an intercept, and from
adding a constant to a column's coefficients in all classes. The selected optimum minimizes
`sum((l1 * w)**2)`, so it depends on the order of neither rows nor levels.
"""

import zlib

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.products import compute_column_moments
from .._kernels import core


class LassoCanonicalizer:
    """Finds the exact dependencies among a dataset's columns once, for any number of fits."""

    def __init__(
        self, data: AbstractDataset, l1: np.ndarray, bounds: tuple[np.ndarray, np.ndarray] | None
    ) -> None:
        """`l1` is each column's penalty weight, up to a common factor."""
        projections = None
        if not isinstance(data, Dataset):
            projections = data.sum_partitions(_project_partition)
        elif core.can_have_dependencies(data.matrix, data.weight, l1):
            projections = core.project_columns(data.matrix, data.weight, 0, data.n_jobs)
        bound_array = None if bounds is None else np.array(bounds, np.float64)
        self._ties = core.LassoTies(
            projections, data.center, data.intercept, data.n_outputs, l1, bound_array
        )

    def canonicalize(self, theta: np.ndarray) -> np.ndarray:
        """Return the selected optimum with the same probabilities as `theta`."""
        return self._ties.canonicalize(theta)


def _project_partition(data: Dataset) -> np.ndarray:
    # With one seed for all, equal values in different partitions would look like duplicate columns.
    seed = zlib.crc32(compute_column_moments(data).tobytes())
    return core.project_columns(data.matrix, data.weight, seed, data.n_jobs)
