"""The cost as a fit goes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._textbook.descent import Descent
from . import _models, _style


def learning_curve(
    descent_or_model: Any, ax: Axes | None = None, *, label: str | None = None
) -> Axes:
    """Draw the cost J against the iteration.

    Parameters
    ----------
    descent_or_model : Descent, estimator or pipeline
        The result of `gradient_descent`, or a fitted model that has `costs_`.
    ax : Axes, optional
        Where to draw. Curves on the same axes each get their own colour and dashes.
    label : str, optional
        The curve's name in the legend.
    """
    if isinstance(descent_or_model, Descent):
        costs, first = descent_or_model.costs, 0
        if not len(costs):
            raise ValueError("This Descent was made by hand, so it has no costs to draw")
    else:
        costs = _models.get_fitted_attribute(
            descent_or_model, "costs_", "a Descent or a model of fastlogreg's"
        )
        first = 1
    ax = _style.axes(ax)
    ax.plot(
        first + np.arange(len(costs)),
        costs,
        marker="o" if len(costs) <= 25 else "",
        markersize=4,
        label=label,
        **_style.get_line_style(len(ax.lines)),
    )
    if ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    _style.name_axes(ax, "iteration", "cost J")
    if label:
        _style.legend(ax)
    return ax
