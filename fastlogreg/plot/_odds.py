"""A forest plot of a summary."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from . import _style

MAX_LOG_ODDS = 100.0  # Matplotlib's ticks overflow on an axis that approaches the largest float


def odds_ratios(summary: Any, ax: Axes | None = None) -> Axes:
    """Draw each term's odds ratio and its interval on a log scale, without intercepts or cutpoints.

    A term with no finite estimate gets a note in place of a point. With more than two classes,
    each class is compared with the baseline.

    Parameters
    ----------
    summary : Summary
        From a model's `summary()`.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    """
    if not hasattr(summary, "ci_low"):
        raise TypeError(f"summary must come from Logit.summary(), got {type(summary).__name__}")
    terms = [_style.shorten_label(term) for term in summary.terms]
    first_term = int(terms[0] == "intercept")
    cutpoint_count = getattr(summary, "n_cutpoints", 0)
    shown = slice(first_term, len(terms) - cutpoint_count)
    if not (terms := terms[shown]):
        raise ValueError("The summary has no term but the intercept")
    coef, low, high = (
        np.atleast_2d(values)[:, shown]
        for values in (summary.coef, summary.ci_low, summary.ci_high)
    )
    baseline, *others = np.asarray(summary.classes).tolist()
    if cutpoint_count:
        baseline, others = "", ["a higher class"]

    ax = _style.axes(ax, height=min(1 + len(terms) * (0.12 + 0.12 * len(others)), 60))
    ax.set_xscale("log")
    ax.axvline(1, **_style.GUIDE)
    for k, label in enumerate(others):
        positions = np.arange(len(terms)) + 0.7 * (k - (len(others) - 1) / 2) / len(others)
        colour, is_shown = _style.colour(k), abs(coef[k]) <= MAX_LOG_ODDS
        limits = np.exp(np.clip([low[k, is_shown], high[k, is_shown]], -MAX_LOG_ODDS, MAX_LOG_ODDS))
        ax.hlines(positions[is_shown], *limits, color=colour)
        style: dict[str, Any] = {"color": colour, "marker": _style.marker(k), "linestyle": ""}
        ax.plot(np.exp(coef[k, is_shown]), positions[is_shown], label=str(label), **style)
        for y, value in zip(positions[~is_shown], coef[k, ~is_shown], strict=True):
            _draw_note(ax, y, value, colour)
    labels = [_style.shorten_label(term) for term in terms]
    ax.set_yticks(range(len(terms)), labels, **_style.LITERAL)
    ax.set_ylim(len(terms) - 0.5, -0.5)
    _style.plain_log_ticks(ax)
    event = (
        f" of {_style.shorten_label(others[0], 24)}"
        if len(others) == 1 and (isinstance(baseline, str) or others[0] < baseline)
        else ""
    )
    _style.name_axes(ax, f"odds ratio{event}, with {100 * summary.level:g}% interval", "")
    if len(others) > 1:
        _style.legend(ax, f"against {baseline}", **_style.BESIDE)
    return ax


def _draw_note(ax: Axes, y: float, coef: float, colour: str) -> None:
    if np.isnan(coef):
        x, text, alignment = 0.5, "not estimable", "center"
    elif coef > 0:
        x, text, alignment = 0.99, "infinite →" if coef == np.inf else "off the scale →", "right"
    else:
        x, text, alignment = 0.01, "← zero" if coef == -np.inf else "← off the scale", "left"
    transform = ax.get_yaxis_transform()
    ax.text(x, y, text, color=colour, ha=alignment, va="center", transform=transform)
