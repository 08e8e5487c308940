"""The bar charts in the docs."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
MAX_PANEL_ROWS = 24


def parse_speedup(text: str) -> float:
    return float(text.strip("> x").replace(",", ""))


def draw_speedups(name: str, speedups: dict[str, str], title: str, baseline: str) -> None:
    """Draw `speedups` such as "3.0x" or ">40x" as bars from 1x, on a logarithmic axis."""
    labels, texts = list(speedups), list(speedups.values())
    values = [parse_speedup(text) for text in texts]
    panel_count = -(-len(labels) // MAX_PANEL_ROWS)
    row_count = -(-len(labels) // panel_count)
    figure = Figure((5 + 2.5 * panel_count, 1.2 + 0.24 * row_count), layout="constrained")
    for index, ax in enumerate(figure.subplots(1, panel_count, squeeze=False)[0]):
        rows = slice(index * row_count, (index + 1) * row_count)
        bars = ax.barh(labels[rows], [value - 1 for value in values[rows]], left=1, color="#0072B2")
        ax.bar_label(bars, texts[rows], padding=3, fontsize=9)
        ax.axvline(1, color="0.3", linewidth=1)
        left = 1 if min(values) >= 1 else min(values) / 2.5
        ax.set(xscale="log", xlim=(left, 2.5 * max(values)), ylim=(row_count - 0.4, -0.6))
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
        ax.xaxis.set_major_formatter("{x:g}x")
        ax.tick_params(labelsize=9)
        ax.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title)
    figure.supxlabel(f"speed-up over {baseline} (logarithmic axis)", fontsize=10)
    figure.savefig(IMAGE_DIRECTORY / f"{name}.png", dpi=100)
