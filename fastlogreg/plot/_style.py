"""Colours, axes, and text that Matplotlib must not read as markup."""

import re
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

# Okabe and Ito's palette for colour-blind readers, with grey for its faint yellow.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#666666")
# The lengths share no factor with the palette's, so a colour that returns has a new shape.
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")
DASHES = ("-", "--", "-.", (0, (1, 1)))

MAX_NAME_LENGTH, MAX_LABEL_LENGTH = 40, 64  # of one name, and of a whole label

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.25", "linestyle": ":", "linewidth": 1.2}
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
_UNLABELLED = re.compile(r"_(child|container)\d+|_nolegend_|")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def get_line_style(index: int) -> dict[str, Any]:
    return {"color": colour(index), "linestyle": DASHES[index % len(DASHES)]}


def axes(ax: Axes | None, height: float | None = None) -> Axes:
    """The caller's axes, or those of a new figure that is at least `height` inches tall."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # late, so that a server with its own Figure needs no backend

    figure, ax = plt.subplots(layout="constrained")
    if height is not None:
        figure.set_figheight(max(height, figure.get_figheight()))
    return ax


def shorten_label(text: Any, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return one line. A long text loses its middle, since its end may name a level."""
    line = " ".join(str(text).splitlines())
    if len(line) <= max_length:
        return line
    suffix_length = max_length // 3
    return f"{line[: max_length - suffix_length - 1]}…{line[-suffix_length:]}"


def escape_math(text: Any) -> str:
    """For an axis label, where `LITERAL` would outlast this text and spoil the caller's formula."""
    line = shorten_label(text, MAX_LABEL_LENGTH)
    return line.replace("$", r"\$") if rcParams["text.parse_math"] else line


def name_axes(ax: Axes, x: Any, y: Any) -> None:
    ax.set_xlabel(escape_math(x), usetex=False)
    ax.set_ylabel(escape_math(y), usetex=False)


def legend(ax: Axes, title: str | None = None, **options: Any) -> None:
    """List every labelled artist. Matplotlib alone would drop "_a" and typeset "$x$"."""
    artists = [*ax.collections, *ax.lines, *ax.patches]
    handles = [artist for artist in artists if not _UNLABELLED.fullmatch(str(artist.get_label()))]
    options |= {"fontsize": "small", "ncols": 1 + max(len(handles) - 1, 0) // 16}
    title = title and shorten_label(title, MAX_LABEL_LENGTH)
    box = ax.legend(handles, ["-"] * len(handles), title=title, title_fontsize="small", **options)
    box.get_title().set(**LITERAL)
    for text, handle in zip(box.get_texts(), handles, strict=True):
        text.set(text=shorten_label(handle.get_label(), MAX_LABEL_LENGTH), **LITERAL)


def plain_log_ticks(ax: Axes) -> None:
    """Write 0.5, 1, 2 along a short logarithmic x axis, in place of powers of ten."""
    low, high = ax.get_xlim()
    if high > 1e4 * low:
        return
    steps = (1, 2, 5) if high > 8 * low else (1, 1.25, 1.5, 2, 3, 4, 5, 6.5, 8)
    ax.xaxis.set_major_locator(LogLocator(subs=steps, numticks=20))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
