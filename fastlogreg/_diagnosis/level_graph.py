"""What the graph of a panel's levels shows: redundant effects, and effects that separate.

For two dimensions, an event is an edge from its level of the first to its level of the second, and
a non-event is the reverse edge. Effects are identified up to one constant in each connected
component (Abowd, Creecy and Kramarz, 2002), and are finite if each is strongly connected.
"""

__lazy_modules__ = ["scipy.sparse.csgraph"]

from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from .._data.panel import EVENT, NON_EVENT, Panel, collect_level_flags, compute_outcome_signs

SAMPLE_ROWS_PER_LEVEL = 40  # of the smaller dimension, in a first attempt to prove connectivity
MIN_SAMPLE_ROWS = 5000
MAX_SEARCH_DEPTH = 6  # of that attempt, in pairs of edges


def drop_constant_levels(codes: list[np.ndarray], flags: np.ndarray) -> list[np.ndarray]:
    """Clear the outcome `flags` of levels with only one outcome, until no such level is left.

    Return, for each dimension's levels, the round that dropped it: negative if it had no events,
    and 0 if it was not dropped.
    """
    rounds = [np.zeros(values.max() + 1, np.int32) for values in codes]
    rows, active_flags, round_number = np.arange(0), flags, 0
    while True:
        round_number, is_dropped = round_number + 1, None
        for values, level_rounds in zip(codes, rounds, strict=True):
            level_flags = collect_level_flags(values, active_flags, len(level_rounds))
            signs = compute_outcome_signs(level_flags)
            if signs.any():
                level_rounds += np.int32(round_number) * signs
                in_level = (signs != 0)[values]
                is_dropped = in_level if is_dropped is None else is_dropped | in_level
        if is_dropped is None:
            return rounds
        flags[is_dropped if round_number == 1 else rows[is_dropped]] = 0
        if round_number == 1:
            rows = np.arange(len(flags), dtype=np.min_scalar_type(len(flags)))
        is_kept = ~is_dropped
        rows, active_flags = rows[is_kept], active_flags[is_kept]
        codes = [values[is_kept] for values in codes]


class Components(NamedTuple):
    """Of the levels of two dimensions, which are numbered with those of the first in front."""

    labels: np.ndarray  # of each level's connected component
    depths: np.ndarray | None  # at least 1 lower across each edge between strong components


class LevelGraph:
    """The graph of the rows that have outcome `flags`."""

    def __init__(self, panel: Panel, flags: np.ndarray) -> None:
        self.panel, self.flags = panel, flags
        self.sizes = [len(levels) for levels in panel.levels]
        self.level_flags = [
            collect_level_flags(codes, flags, size)
            for codes, size in zip(panel.codes, self.sizes, strict=True)
        ]
        self.signs = [compute_outcome_signs(level_flags) for level_flags in self.level_flags]
        self.components: dict[tuple[int, int], Components] = {}
        if not any(signs.any() for signs in self.signs):
            pairs = combinations(range(len(self.sizes)), 2)
            self.components = {pair: self._find_components(*pair) for pair in pairs}

    def _build_graph(self, first: int, second: int) -> sp.csr_array:
        ends = self.panel.codes[first], self.panel.codes[second] + self.sizes[first]
        is_event, is_non_event = self.flags & EVENT > 0, self.flags & NON_EVENT > 0
        sources = np.concatenate([ends[0][is_event], ends[1][is_non_event]])
        targets = np.concatenate([ends[1][is_event], ends[0][is_non_event]])
        size = self.sizes[first] + self.sizes[second]
        return sp.csr_array((np.ones(len(sources)), (sources, targets)), (size, size))

    def _proves_strong_connection(self, first: int, second: int) -> bool:
        """A short breadth-first search of a sample, forward and backward in the flags' two bits.

        If it joins all levels of the smaller dimension, the other's have edges both ways to them.
        """
        large, small = sorted((first, second), key=self.sizes.__getitem__, reverse=True)
        flags, large_codes, small_codes = self.flags, *(self.panel.codes[d] for d in (large, small))
        stride = len(flags) // (MIN_SAMPLE_ROWS + SAMPLE_ROWS_PER_LEVEL * self.sizes[small])
        if stride > 2:
            rows = (np.arange(self.sizes[large]) % stride == 0).take(large_codes).nonzero()[0]
            flags, large_codes, small_codes = flags[rows], large_codes[rows], small_codes[rows]
        both, goal = EVENT | NON_EVENT, self.level_flags[small]
        swapped, reached = (flags << 1 | flags >> 1) & both, np.zeros(len(goal), np.uint8)
        reached[goal.argmax()] = both
        for _ in range(MAX_SEARCH_DEPTH):
            found = reached.take(small_codes) & flags
            found = collect_level_flags(large_codes, found, self.sizes[large]).take(large_codes)
            found = reached | collect_level_flags(small_codes, found & swapped, len(goal))
            if (found == reached).all() or (found == goal).all():
                return bool((found == goal).all())
            reached = found
        return False

    def _find_components(self, first: int, second: int) -> Components:
        if self._proves_strong_connection(first, second):
            is_empty = np.concatenate([self.level_flags[first], self.level_flags[second]]) == 0
            return Components(is_empty * is_empty.cumsum(), None)
        graph = self._build_graph(first, second)
        count, labels = connected_components(graph, connection="strong")
        if count == 1:
            return Components(labels, None)
        sources, targets = labels.repeat(np.diff(graph.indptr)), labels[graph.indices]
        is_crossing = sources != targets
        if not is_crossing.any():
            return Components(labels, None)
        sources, targets = sources[is_crossing], targets[is_crossing]
        condensed = sp.csr_array((np.ones(len(sources)), (sources, targets)), (count, count))
        depths = np.zeros(count)
        while (is_violated := depths[sources] <= depths[targets]).any():  # longest paths
            np.maximum.at(depths, sources[is_violated], depths[targets[is_violated]] + 1)
        weak_labels = connected_components(condensed, connection="weak")[1]
        return Components(weak_labels[labels], depths[labels])

    def find_separating_direction(self) -> np.ndarray | None:
        """Return a change of one or two dimensions' effects that raises margins and lowers none."""
        spans, direction = self.panel.spans, np.zeros(self.panel.data.n_parameters)
        for span, signs in zip(spans, self.signs, strict=True):
            direction[span] = signs
        for (first, second), (_, depths) in self.components.items():
            if depths is not None:
                direction[spans[first]] += depths[: self.sizes[first]]
                direction[spans[second]] -= depths[self.sizes[first] :]
        return direction if direction.any() else None

    def _choose_partner(
        self, dimension: int, others: list[int]
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """Return the one of `others` that leaves most components, and the labels of both."""
        options: list[tuple[int, np.ndarray, np.ndarray]] = []
        for other in others:
            first, second = sorted((dimension, other))
            labels = np.split(self.components[first, second].labels, [self.sizes[first]])
            options.append((other, labels[dimension != first], labels[dimension == first]))
        return max(options, key=lambda option: np.count_nonzero(np.bincount(option[1])))

    def find_redundant_levels(self) -> np.ndarray:
        """Return a mask of the reduced columns, with a level for each redundancy of two dimensions.

        With three or more dimensions, there can be other redundancies.
        """
        panel, earlier = self.panel, [self.panel.primary]
        is_redundant = np.zeros(panel.reduced_size, bool)
        for dimension in panel.secondary:
            labels = self._choose_partner(dimension, earlier)[1]
            # Pinning the level with most rows leaves the best-conditioned system.
            order = np.argsort(-np.bincount(panel.codes[dimension]), kind="stable")
            levels = order[np.unique(labels[order], return_index=True)[1]]
            is_redundant[panel.spans[dimension]][levels] = True
            earlier.append(dimension)
        return is_redundant

    def normalize_effects(self, effects: list[np.ndarray]) -> None:
        """In each dimension after the first, make the first level of each component zero."""
        for dimension in range(len(effects) - 1, 0, -1):
            other, labels, other_labels = self._choose_partner(dimension, list(range(dimension)))
            components, first_levels = np.unique(labels, return_index=True)
            shifts = np.zeros(max(labels.max(), other_labels.max()) + 1)
            shifts[components] = effects[dimension][first_levels]
            effects[dimension] -= shifts[labels]
            effects[other] += shifts[other_labels]
