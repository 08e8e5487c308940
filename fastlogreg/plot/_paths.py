"""Coefficients and held-out scores along a range of penalties."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.pipeline import Pipeline

from .._inputs import parameters
from . import _models, _style

MAX_LINES = 500  # more would only darken the grey, slowly


def path(
    path_or_cv_model: Any, ax: Axes | None = None, *, n_labels: int = 10, class_: Any = None
) -> Axes:
    """Draw each coefficient against the penalty's strength.

    Parameters
    ----------
    path_or_cv_model : Path, LogisticRegressionCV or a pipeline that ends in one
        For a model, the lines are means over the folds, and its chosen `alpha_` is marked.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    n_labels : int
        How many lines to colour and name. They are the largest at the chosen alpha, or for a
        `Path` on average. The next largest are grey, up to 500 lines in all.
    class_ : label, optional
        With more than two classes, draw only this one's coefficients.
    """
    n_labels = parameters.check_integer("n_labels", n_labels)
    source, chosen_alpha = path_or_cv_model, None
    if not hasattr(source, "coefs"):
        source = _models.get_fitted_attribute(
            path_or_cv_model, "path_", "a Path or a LogisticRegressionCV"
        )
        chosen_alpha = _models.get_final_step(path_or_cv_model).alpha_
    alphas, coefs = np.asarray(source.alphas), np.asarray(source.coefs)
    terms, classes = (
        _get_term_names(path_or_cv_model, source.terms),
        np.asarray(source.classes).tolist(),
    )
    if class_ is not None:
        index = _models.find_class_index(class_, classes)
        coefs = coefs[:, [index]] if len(classes) > 2 else coefs * (2 * index - 1)
    lines = coefs.reshape(len(alphas), -1)
    order = _sort_by_magnitude(
        lines, None if chosen_alpha is None else abs(alphas - chosen_alpha).argmin()
    )

    ax = _style.axes(ax)
    if len(unlabeled := order[n_labels:MAX_LINES]):
        segments = [np.column_stack([alphas, lines[:, j]]) for j in unlabeled]
        ax.add_collection(LineCollection(segments, colors="0.75", linewidths=0.7, zorder=1))
    for index, j in enumerate(order[:n_labels]):
        row, column = divmod(j, len(terms))
        label = _style.shorten_label(terms[column])
        if coefs.shape[1] > 1:
            label += f" ({_style.shorten_label(classes[row])})"
        marker = "o" if len(alphas) == 1 else ""
        ax.plot(alphas, lines[:, j], label=label, marker=marker, **_style.get_line_style(index))
    _format_alpha_axis(ax, alphas, chosen_alpha, "coefficient")
    if n_labels or chosen_alpha is not None:
        _style.legend(ax, **_style.BESIDE)
    return ax


def validation_curve(cv_model: Any, ax: Axes | None = None) -> Axes:
    """Draw the mean held-out score against the penalty's strength, one curve for each `l1_ratio`.

    The band is one standard error over the folds, and the chosen `alpha_` is marked.

    Parameters
    ----------
    cv_model : LogisticRegressionCV, or a pipeline that ends in one
        A fitted model.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    """
    scores = np.asarray(_models.get_fitted_attribute(cv_model, "scores_", "a LogisticRegressionCV"))
    scores = scores[~np.isnan(scores).all(axis=(1, 2))]  # folds whose score is undefined
    model = _models.get_final_step(cv_model)
    alphas = model.alphas_
    with np.errstate(invalid="ignore"):  # a score may be -inf
        means = scores.mean(axis=0)
        errors = scores.std(axis=0) / np.sqrt(max(len(scores) - 1, 1))
    ax = _style.axes(ax)
    for i, ratio in enumerate(model.l1_ratios_):
        low, high = means[i] - errors[i], means[i] + errors[i]
        ax.fill_between(alphas, low, high, color=_style.colour(i), alpha=0.2, linewidth=0)
        marker = "o" if len(alphas) == 1 else ""
        ax.plot(
            alphas, means[i], label=f"l1_ratio {ratio:g}", marker=marker, **_style.get_line_style(i)
        )
    name = model.scoring if isinstance(model.scoring, str) else "score"
    name = {"auto": "neg_log_loss", "warn": "accuracy"}.get(name, name)
    _format_alpha_axis(ax, alphas, model.alpha_, f"held-out {name}")
    _style.legend(ax)
    return ax


def _sort_by_magnitude(lines: np.ndarray, alpha_index: Any) -> np.ndarray:
    sizes = sum(abs(row) for row in lines)  # row by row: a text model's path is large
    return np.lexsort([-sizes] if alpha_index is None else [-sizes, -abs(lines[alpha_index])])


def _get_term_names(model: Any, terms: Any) -> Any:
    """A step that was given an array knows only x0, x1, ...; the steps before it may know more."""
    if isinstance(model, Pipeline) and not hasattr(model[-1], "feature_names_in_"):
        try:
            names = model[:-1].get_feature_names_out()
        except AttributeError:
            return terms
        if names is not None and len(names) == len(terms):
            return names
    return terms


def _format_alpha_axis(
    ax: Axes, alphas: np.ndarray, chosen_alpha: float | None, y_name: str
) -> None:
    if alphas.min() > 0:
        ax.set_xscale("log")
    elif alphas.max() > 0:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    if chosen_alpha is not None:
        ax.axvline(chosen_alpha, label=f"chosen alpha {chosen_alpha:.3g}", **_style.GUIDE)
    _style.name_axes(ax, "alpha (the penalty's strength)", y_name)
