"""The odds ratios of several models, side by side."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .markup import Block
from .summary import Summary
from .table import Table

_FIELDS = "odds_ratio", "odds_ratio_low", "odds_ratio_high", "p_value"


class ModelColumn(NamedTuple):
    summary: Summary
    rows: dict[str, int | None]  # each name's index in `summary.terms`; None for a reference level
    class_counts: dict[Any, float]  # by label; empty if the model did not store them


@dataclass(eq=False, repr=False)
class ModelTable(Table):
    """Odds ratios and their limits, with one column for each model.

    Attributes
    ----------
    terms : list
        The rows: every model's terms and reference levels, without the intercept.
    """

    terms: list[str]
    _columns: dict[str, ModelColumn]

    def _get_sections(self) -> list[tuple[str, Any]]:
        summary = next(iter(self._columns.values())).summary
        baseline, *others = summary.classes.tolist()
        limits = f"{100 * summary.level:g}% limits"
        if _is_ordinal(summary):
            return [(f"Odds ratios of a higher class ({limits})", others[0])]
        return [
            (f"Odds ratios of {label} against {baseline} ({limits})", label) for label in others
        ]

    def _collect_values(self, column: ModelColumn, label: Any) -> dict[str, np.ndarray | None]:
        """Return the `_FIELDS` of each of the model's rows; None for a reference level."""
        section = column.summary.classes.tolist().index(label) - 1
        values = np.array([np.atleast_2d(getattr(column.summary, f))[section] for f in _FIELDS])
        return {name: None if j is None else values[:, j] for name, j in column.rows.items()}

    def _format_blocks(self) -> list[Block]:
        blocks = []
        for title, label in self._get_sections():
            columns = [["", *self.terms, "Observations", "Events", "AIC"]]
            for name, column in self._columns.items():
                values, summary = self._collect_values(column, label), column.summary
                cells = [_format_cell(values[t]) if t in values else "" for t in self.terms]
                counts = column.class_counts
                observations = _format_count(sum(counts.values()) if counts else summary.n_obs)
                events = _format_count(counts[label]) if counts and not _is_ordinal(summary) else ""
                aic = "" if np.isnan(summary.aic) else f"{summary.aic:.1f}"
                columns.append([name, *cells, observations, events, aic])
            rows = [list(row) for row in zip(*columns, strict=True)]
            blocks.append(Block(title, [row for row in rows if any(row[1:])]))
        return blocks

    def _format_notes(self) -> list[str]:
        names_by_method: dict[str, list[str]] = {}
        for name, column in self._columns.items():
            names_by_method.setdefault(column.summary._describe_limits(), []).append(name)
        return [
            method if len(names_by_method) == 1 else f"{method}: {', '.join(names)}"
            for method, names in names_by_method.items()
        ]

    def to_pandas(self) -> Any:
        """A frame with columns (model, quantity). A reference level has 1 and no limits."""
        import pandas as pd

        def build_frame(column: ModelColumn, label: Any) -> Any:
            values = self._collect_values(column, label)
            rows = [[1.0, np.nan, np.nan, np.nan] if v is None else v for v in values.values()]
            frame = pd.DataFrame(rows, list(values), _FIELDS, dtype=float)
            return frame.reindex(pd.Index(self.terms, name="term"))

        frames = {
            label: pd.concat(
                {name: build_frame(column, label) for name, column in self._columns.items()}, axis=1
            )
            for _, label in self._get_sections()
        }
        return pd.concat(frames, names=["class"]) if len(frames) > 1 else frames.popitem()[1]


def _is_ordinal(summary: Summary) -> bool:
    return summary.coef.ndim == 1 and len(summary.classes) > 2


def _format_count(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")


def _format_ratio(value: float) -> str:
    if 0 < value < 0.1 or value >= 1e4:
        return f"{value:#.2g}"
    return f"{value:.0f}" if value >= 100 else f"{value:.2f}"


def _format_cell(values: np.ndarray | None) -> str:
    if values is None:
        return "1 (reference)"
    if np.isnan(values[0]):
        return "not estimable"
    return "{} ({}, {})".format(*map(_format_ratio, values[:3])).replace("nan", "NaN")
