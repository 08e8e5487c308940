"""How predicted probabilities compare with what happened."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._estimators.base import LinearClassifier, find_class_indices
from .._inference.diagnostics import compute_roc_curve
from .._inputs import parameters
from .._inputs.columns import check_index_alignment, read_weights
from .._inputs.source import is_dask
from . import _models, _style

THRESHOLD_COUNT = 500
Z_95 = 1.959964


def thresholds(
    model: Any, X: Any, y: Any, ax: Axes | None = None, *, class_: Any = None, offset: Any = None
) -> Axes:
    """Draw precision, recall, F1 and accuracy against the threshold, and mark the model's own.

    Parameters
    ----------
    model : classifier, pipeline or Descent
        Anything fitted that has `predict_proba`.
    X : array, sparse matrix or frame
        Rows to judge on, best held out from the fit.
    y : array
        The label of each row.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    class_ : label, optional
        The class that counts as the event. It is needed where there are more than two.
    offset : float or array, optional
        For a model that was fitted with one.
    """
    check_index_alignment(X, y=y)
    classes = _models.get_classes(model)
    event = 1 if class_ is None and len(classes) == 2 else _models.find_class_index(class_, classes)
    p = _models.predict_probabilities(model, X, offset)[:, event]
    is_event = find_class_indices(y, classes, len(p)) == event
    if not (n_events := is_event.sum()):
        raise ValueError(f"y has no row of the class {classes[event]!r}, so recall is undefined")
    model_threshold = _models.get_threshold(model, None)
    model_threshold = model_threshold if event == 1 else 1 - model_threshold
    events, others = np.sort(p[is_event]), np.sort(p[~is_event])
    # The events' own probabilities keep the detail where all are small, as for a rare class.
    cutoffs = np.unique(
        [
            *np.linspace(0, 1, THRESHOLD_COUNT + 1),
            *events[:: 1 + n_events // THRESHOLD_COUNT],
            model_threshold,
        ]
    )
    true_positives = n_events - events.searchsorted(cutoffs)
    false_positives = len(others) - others.searchsorted(cutoffs)
    with np.errstate(invalid="ignore"):  # no precision where no row is flagged
        curves = {
            "precision": true_positives / (true_positives + false_positives),
            "recall": true_positives / n_events,
            "F1": 2 * true_positives / (true_positives + false_positives + n_events),
            "accuracy": (true_positives + len(others) - false_positives) / len(p),
        }
    ax = _style.axes(ax)
    for index, (name, values) in enumerate(curves.items()):
        ax.plot(cutoffs, values, label=name, **_style.get_line_style(index))
    if len(classes) == 2:
        ax.axvline(model_threshold, label=f"threshold {model_threshold:.3g}", **_style.GUIDE)
    ax.set(xlim=(0, 1), ylim=(-0.02, 1.02))
    _style.name_axes(
        ax, f"threshold on the probability of {_style.shorten_label(classes[event])}", "score"
    )
    _style.legend(ax)
    return ax


def calibration(
    model: Any,
    X: Any,
    y: Any,
    ax: Axes | None = None,
    *,
    bins: int = 10,
    class_: Any = None,
    offset: Any = None,
) -> Axes:
    """Draw how often the event happened against its predicted probability.

    Each point is a group of rows, with a 95% Wilson interval. Calibrated probabilities follow the
    diagonal. With more than two classes, each has its own curve.

    Parameters
    ----------
    model : classifier, pipeline or Descent
        Anything fitted that has `predict_proba`.
    X : array, sparse matrix or frame
        Rows to judge on, best held out from the fit.
    y : array
        The label of each row.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    bins : int
        The number of groups, of about equal size. Tied rows stay together, so there may be fewer.
    class_ : label, optional
        Draw only this class's curve.
    offset : float or array, optional
        For a model that was fitted with one.
    """
    bins = parameters.check_integer("bins", bins, 1)
    check_index_alignment(X, y=y)
    classes = _models.get_classes(model)
    class_indices = _models.select_classes(class_, classes)
    p = _models.predict_probabilities(model, X, offset)
    codes = find_class_indices(y, classes, len(p))
    ax = _style.axes(ax)
    ax.axline((0, 0), slope=1, label="perfect calibration", **_style.GUIDE)
    for index, k in enumerate(class_indices):
        predicted, observed, counts = _bin_probabilities(p[:, k], codes == k, bins)
        colour = _style.colour(index)
        ax.vlines(predicted, *_compute_wilson_interval(observed, counts), color=colour, alpha=0.5)
        label = str(classes[k])
        ax.plot(predicted, observed, color=colour, marker=_style.marker(index), label=label)
    _style.name_axes(ax, "predicted probability", "observed share")
    _style.legend(ax, **(_style.BESIDE if len(class_indices) > 5 else {"loc": "upper left"}))
    return ax


def roc_curve(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    class_: Any = None,
    offset: Any = None,
    sample_weight: Any = None,
) -> Axes:
    """Draw the true positive rate against the false positive rate, with the area in the legend.

    With more than two classes, each has its own curve against all others.

    Parameters
    ----------
    model : classifier, pipeline or Descent
        Anything fitted that has `predict_proba`.
    X : array, sparse matrix or frame
        Rows to judge on, best held out from the fit.
    y : array or column name, optional
        The label of each row. The default is the column that the model was fitted to.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    class_ : label, optional
        Draw only this class's curve.
    offset, sample_weight : array or column name, optional
        As in `fit`.
    """
    classes = _models.get_classes(model)
    class_indices = _models.select_classes(class_, classes, _models.get_event_index(model))
    rows = {"y": y, "offset": offset, "sample_weight": sample_weight}
    if isinstance(model, LinearClassifier) and not is_dask(X):
        X = model._read_variables(X, **rows)
        rows = X.rows
    else:
        check_index_alignment(X, **rows)
    p = _models.predict_probabilities(model, X, rows["offset"])
    codes, weight = (
        find_class_indices(rows["y"], classes, len(p)),
        read_weights(rows["sample_weight"], len(p)),
    )
    weight, curves = np.ones(len(p)) if weight is None else weight, []
    for k in class_indices:
        events, non_events = weight * (codes == k), weight * (codes != k)
        if not (events.any() and non_events.any()):
            raise ValueError(f"A ROC curve needs rows of the class {classes[k]!r} and of another")
        curves.append((classes[k], *compute_roc_curve(p[:, k], events, non_events)))
    ax = _style.axes(ax)
    ax.plot([0, 1], [0, 1], **_style.GUIDE)
    for index, (label, false_rates, true_rates, area) in enumerate(curves):
        text = f"{_style.shorten_label(label)}: AUC {area:.3f}"
        ax.plot(false_rates, true_rates, label=text, **_style.get_line_style(index))
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    _style.name_axes(ax, "false positive rate", "true positive rate")
    _style.legend(ax, **(_style.BESIDE if len(curves) > 5 else {"loc": "lower right"}))
    return ax


def _bin_probabilities(p: np.ndarray, is_event: np.ndarray, bins: int) -> tuple[np.ndarray, ...]:
    """Each group's mean probability, share of events and size."""
    ordered = np.sort(p)
    # Each bin takes an equal share of the remaining rows, up to the nearer end of a run of ties.
    edges = [0]
    for remaining_bins in range(min(bins, len(p)), 1, -1):
        if edges[-1] == len(p):
            break
        target = edges[-1] + (len(p) - edges[-1]) // remaining_bins
        left = int(ordered.searchsorted(ordered[target]))
        right = int(ordered.searchsorted(ordered[target], "right"))
        is_left = left > edges[-1] and (target - left <= right - target or right == len(p))
        edges.append(left if is_left else right)
    starts = np.array([edge for edge in edges if edge < len(p)])
    lowest = ordered[starts]
    counts = np.diff(starts, append=len(p))
    events = np.sort(p[is_event])
    event_counts = np.diff(events.searchsorted(lowest), append=len(events))
    return np.add.reduceat(ordered, starts) / counts, event_counts / counts, counts


def _compute_wilson_interval(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    correction = Z_95**2 / count
    center = share + correction / 2
    half_width = np.sqrt(correction * share * (1 - share) + correction**2 / 4)
    return (center - half_width) / (1 + correction), (center + half_width) / (1 + correction)
