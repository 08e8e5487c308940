"""Draws the table of fits in docs/performance.md, so that its figures are written once."""

import re
from collections.abc import Callable
from pathlib import Path

from .charts import draw_speedups, parse_speedup

PERFORMANCE_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def read_speedups(markdown: str) -> dict[str, str]:
    """Read the first table whose columns are workload, shape, time, peer and speed-up."""
    for table in re.findall(r"(?:^\|.*\n?)+", markdown, re.MULTILINE):
        rows = [[cell.strip(" *`") for cell in line.split("|")[1:]] for line in table.splitlines()]
        speedups = {
            f"{row[0]} ({row[1]})" if row[1] else row[0]: row[4]
            for row in rows
            if len(row) >= 5 and re.fullmatch(r">? ?[\d.,]+x", row[4])
        }
        if speedups:
            return speedups
    raise ValueError(f"no table in {PERFORMANCE_PAGE} has a speed-up such as 3.0x in column 5")


def main(is_selected: Callable[[str], bool]) -> None:
    speedups = read_speedups(PERFORMANCE_PAGE.read_text("utf-8"))
    names = sorted(filter(is_selected, speedups), key=lambda name: -parse_speedup(speedups[name]))
    title = "A default fit, at equal accuracy"
    draw_speedups("fits", {name: speedups[name] for name in names}, title, "the fastest tuned peer")
