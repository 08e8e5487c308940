"""The coefficient tables of `OrdinalLogit` and `ConditionalLogit`."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .markup import Block
from .summary import ODDS_HEADINGS, Summary


@dataclass(eq=False, repr=False)
class OrdinalSummary(Summary):
    """The `Summary` of an `OrdinalLogit`. Its arrays have the slopes, and then the cutpoints.

    Attributes
    ----------
    classes : ndarray
        The classes with positive weight, from the lowest to the highest.
    n_cutpoints : int
        The number of cutpoints. Each is named after the classes that it divides, as "low|high".
    """

    @property
    def n_cutpoints(self) -> int:
        return len(self.classes) - 1

    def _get_sections(self) -> list[tuple[str, Any]]:
        return [("Log odds of a higher class", self.classes.tolist()[1])]

    def _format_blocks(self) -> list[Block]:
        (title, _), split = self._get_sections()[0], -self.n_cutpoints
        header, *rows = self._format_rows(self._headings)
        width = len(header) - len(ODDS_HEADINGS)
        cutpoints = Block("Cutpoints", [row[:width] for row in (header, *rows[split:])])
        return [Block(title, [header, *rows[:split]])] * (len(rows) > -split) + [cutpoints]

    def _format_notes(self) -> list[str]:
        note = "The limits of the cutpoints are Wald's"
        return super()._format_notes() + [note] * (self.intervals == "profile")


@dataclass(eq=False, repr=False)
class ConditionalSummary(Summary):
    """The `Summary` of a `ConditionalLogit`. It has no intercept.

    Attributes
    ----------
    n_groups, n_obs : int, float
        The groups that have both outcomes, and their rows with any repeats.
    n_dropped_groups, n_dropped : int
        The other groups, and their rows plus those that `missing="drop"` left out.
    """

    n_groups: int = 0
    n_dropped_groups: int = 0

    def _format_row_notes(self) -> list[str]:
        notes = [f"Conditional on the number of events in each of {self.n_groups:,} groups"]
        if missing_count := self.n_dropped - self.n_constant:
            notes += [f"Rows dropped for missing values: {missing_count:,}"]
        if self.n_dropped_groups:
            notes += [
                f"Groups dropped because their outcome never varies: {self.n_dropped_groups:,}"
                f" ({self.n_constant:,} rows)"
            ]
        return notes


def name_cutpoints(classes: np.ndarray) -> list[str]:
    return [f"{low}|{high}" for low, high in pairwise(classes.tolist())]
