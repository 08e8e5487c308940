"""Bootstrap resamples, as a factor on the weight of each row."""

from typing import NamedTuple

import numpy as np

from .._kernels import core


class Resampler(NamedTuple):
    """A unit is a row or a cluster. A resample depends only on the seed and on its own index."""

    seed: int
    unit_count: int
    units: np.ndarray | None = None  # of each row, or `unit_count` if it has no weight
    frequencies: np.ndarray | None = None  # of each row, if its repeats are drawn separately

    @classmethod
    def from_rows(cls, seed: int, is_active: np.ndarray) -> Resampler:
        count = int(is_active.sum())
        if count == len(is_active):
            return cls(seed, count)
        return cls(seed, count, np.where(is_active, is_active.cumsum() - 1, count))

    @classmethod
    def from_clusters(cls, seed: int, codes: np.ndarray, is_active: np.ndarray) -> Resampler:
        distinct, indices = np.unique(codes[is_active], return_inverse=True)
        if len(distinct) < 2:
            raise ValueError("clusters has only one cluster, so every resample would be the same")
        units = np.full(len(codes), len(distinct))
        units[is_active] = indices
        return cls(seed, len(distinct), units)

    @classmethod
    def from_frequencies(cls, seed: int, frequencies: np.ndarray) -> Resampler:
        return cls(seed, max(round(frequencies.sum()), 1), None, frequencies)

    def draw(self, first: int, count: int) -> np.ndarray:
        """Return the factors of `count` consecutive resamples, as [resample, row]."""
        if (frequencies := self.frequencies) is not None:
            shares = frequencies / frequencies.sum()
            counts = [
                np.random.default_rng([self.seed, index]).multinomial(self.unit_count, shares)
                for index in range(first, first + count)
            ]
            divisors: np.ndarray = np.where(frequencies > 0, frequencies, np.inf)
            return np.array(counts) / divisors
        factors = core.draw_resamples(self.seed, first, count, self.unit_count)
        if self.units is None:
            return factors
        padded = np.zeros((count, self.unit_count + 1))
        padded[:, :-1] = factors
        return padded.take(self.units, axis=1)
