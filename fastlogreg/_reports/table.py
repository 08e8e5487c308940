"""The base class of every result: a table that converts to text, markup or a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .markup import Block, render_html, render_latex, render_markdown, render_text

TEST_HEADINGS = {
    "std_err": "std err",
    "z": "{statistic}",
    "p_value": "p",
    "ci_low": "{low}",
    "ci_high": "{high}",
}


class Table:
    """Arrays with a value for each row, and a leading axis if there are several sections."""

    _headings: ClassVar[dict[str, str]]  # by attribute name
    _index_name: ClassVar[str] = "term"

    def _get_sections(self) -> list[tuple[str, Any]]:
        """Return a title and a class for each section."""
        raise NotImplementedError

    def _get_row_names(self) -> Sequence:
        return vars(self)["terms"]

    def _format_notes(self) -> list[str]:
        return []

    def _format_rows(self, headings: dict[str, str], section: int = 0) -> list[list[str]]:
        tail = 50 * (1 - vars(self).get("level", 0))
        fields = {"low": f"{tail:g}%", "high": f"{100 - tail:g}%"}
        fields["statistic"] = "z" if vars(self).get("residual_df") is None else "t"
        shape = len(self._get_sections()), len(names := self._get_row_names())
        columns = [
            [format_number(name, x) for x in np.reshape(getattr(self, name), shape)[section]]
            for name in headings
        ]
        return [
            ["", *(heading.format_map(fields) for heading in headings.values())],
            *([str(name), *row] for name, *row in zip(names, *columns, strict=True)),
        ]

    def _format_blocks(self) -> list[Block]:
        return [
            Block(title, self._format_rows(self._headings, section))
            for section, (title, _) in enumerate(self._get_sections())
        ]

    def __repr__(self) -> str:
        return render_text(self._format_blocks(), self._format_notes())

    def _repr_html_(self) -> str:
        return render_html(self._format_blocks(), self._format_notes())

    def to_markdown(self) -> str:
        """The printed table, as a Markdown pipe table."""
        return render_markdown(self._format_blocks(), self._format_notes())

    def to_latex(self) -> str:
        """The printed table, as a LaTeX `tabular`. It needs the booktabs package."""
        return render_latex(self._format_blocks(), self._format_notes())

    def to_pandas(self) -> Any:
        """A frame of the unrounded numbers. With several classes, the index begins with those."""
        import pandas as pd

        index = pd.Index(self._get_row_names(), name=self._index_name, tupleize_cols=False)
        if len(sections := self._get_sections()) > 1:
            labels = [label for _, label in sections]
            index = pd.MultiIndex.from_product([labels, index], names=["class", index.name])
        return pd.DataFrame({name: np.ravel(getattr(self, name)) for name in self._headings}, index)


@dataclass(eq=False, repr=False, kw_only=True)
class EstimateTable(Table):
    """Estimates with their errors, tests and limits."""

    std_err: np.ndarray
    z: np.ndarray
    p_value: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    level: float
    n_clusters: int | None = None
    residual_df: int | None = None


def format_number(name: str, value: float) -> str:
    """Format a value of the column `name`."""
    if value != value:
        return "NaN"
    if name.endswith("p_value"):
        return f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}" if value else "<1e-300"
    if name == "df":
        return f"{value:.0f}"
    return f"{value:.2f}" if name in ("z", "statistic") else f"{value:#.4g}".rstrip(".")


@np.errstate(over="ignore")
def exponentiate(values: Any) -> Any:
    return np.exp(values)
