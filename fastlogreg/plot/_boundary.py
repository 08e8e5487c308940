"""A model's probabilities and decisions, with the rows on top."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb

from .._estimators.base import find_class_indices
from .._inputs import parameters
from .._inputs.columns import check_index_alignment
from . import _models, _style
from ._features import Features

GRID_SIDE, CURVE_POINTS = 250, 1000
MIN_CLASS_POINTS = 50  # that sampling keeps of each class, so that a rare one is visible
SHADE = 0.55  # of a class's colour where it is certain; any darker would hide the points

Predict = Callable[[np.ndarray], np.ndarray]


def decision_boundary(
    model: Any,
    X: Any,
    y: Any,
    ax: Axes | None = None,
    *,
    threshold: float | None = None,
    transform: Callable[[Any], Any] | None = None,
    offset: Any = None,
    max_points: int = 3000,
    colorbar: bool = True,
) -> Axes:
    """Draw where the prediction changes, over shaded probabilities and the rows of `X`.

    With one feature, each class's probability is drawn as a curve.

    Parameters
    ----------
    model : classifier, pipeline or Descent
        Anything fitted that has `predict_proba`.
    X : array or frame
        One or two numeric columns. A frame's names go on the axes.
    y : array
        The label of each row.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    threshold : float, optional
        With two classes, the probability at the boundary. The default is the model's, or 0.5.
    transform : callable, optional
        Turns rows like those of `X` into the model's features, such as `np.square`.
    offset : float, optional
        The offset to predict at, for a model that was fitted with one.
    max_points : int
        Beyond this many rows, a fixed random sample of about this size is drawn.
    colorbar : bool
        Whether to add a scale for the shading of two classes.
    """
    check_index_alignment(X, y=y)
    classes = _models.get_classes(model)
    if threshold is not None and len(classes) > 2:
        raise ValueError(f"threshold applies to two classes, and the model has {len(classes)}")
    threshold = _models.get_threshold(model, threshold)
    features = Features(X)
    codes = find_class_indices(y, classes, len(features.values))
    rows = _sample_rows(codes, len(classes), parameters.check_integer("max_points", max_points, 1))

    def predict(points: np.ndarray) -> np.ndarray:
        grid = features.to_source_container(points)
        return _models.predict_probabilities(model, transform(grid) if transform else grid, offset)

    if len(features.names) == 1:
        ax = _draw_curves(ax, features, predict, classes, threshold, rows)
    else:
        ax = _draw_plane(ax, features, predict, classes, threshold, rows, colorbar)
    shown = sum(map(len, rows))
    title = f"{shown:,} of {len(codes):,} rows" if shown < len(codes) else None
    _style.legend(ax, title, **(_style.BESIDE if len(classes) > 5 else {}))
    return ax


def _sample_rows(codes: np.ndarray, n_classes: int, max_points: int) -> list[np.ndarray]:
    """The rows to draw of each class."""
    random = np.random.default_rng(0)
    kept = []
    for index in range(n_classes):
        rows = np.flatnonzero(codes == index)
        count = max(min(MIN_CLASS_POINTS, max_points), len(rows) * max_points // len(codes))
        kept.append(rows if count >= len(rows) else random.choice(rows, count, replace=False))
    return kept


def _compute_margins(p: np.ndarray, threshold: float) -> list[np.ndarray]:
    """Functions that are zero on the boundary.

    They are log odds, which interpolate smoothly where steep probabilities would give stairs.
    """
    logs = np.log(np.maximum(p, np.finfo(np.float64).tiny))
    if p.shape[-1] > 2:
        second, first = np.moveaxis(np.sort(logs, axis=-1)[..., -2:], -1, 0)
        return [own - np.where(own == first, second, first) for own in np.moveaxis(logs, -1, 0)]
    if threshold in (0, 1):
        return []
    return [logs[..., 1] - logs[..., 0] - np.log(threshold / (1 - threshold))]


def _draw_plane(
    ax: Axes | None,
    features: Features,
    predict: Predict,
    classes: list,
    threshold: float,
    rows: list[np.ndarray],
    colorbar: bool,
) -> Axes:
    xs, ys = features.build_grid(0, GRID_SIDE), features.build_grid(1, GRID_SIDE)
    grid = np.stack(np.meshgrid(xs, ys), axis=-1)
    p = predict(grid.reshape(-1, 2)).reshape(len(ys), len(xs), -1)
    ax = _style.axes(ax)
    depths = SHADE * (1 - np.array([to_rgb(_style.colour(k)) for k in range(len(classes))]))
    image_options: dict[str, Any] = {
        "extent": (xs[0], xs[-1], ys[0], ys[-1]),
        "origin": "lower",
        "aspect": ax.get_aspect(),
        "interpolation": "bilinear",
    }
    if len(classes) == 2:
        shades = LinearSegmentedColormap.from_list("", [1 - depths[0], "white", 1 - depths[1]])
        image = ax.imshow(p[..., 1], cmap=shades, vmin=0, vmax=1, **image_options)
        if colorbar:
            bar = ax.figure.colorbar(image, ax=ax)
            bar.set_label(
                _style.escape_math(f"probability of {_style.shorten_label(classes[1])}"),
                usetex=False,
            )
            bar.ax.axhline(threshold, color="black")
    else:
        certainty = (p.max(axis=-1) * len(classes) - 1) / (len(classes) - 1)
        ax.imshow(1 - certainty.clip(0, 1)[..., None] * depths[p.argmax(axis=-1)], **image_options)
    for margin in _compute_margins(p, threshold):
        if margin.min() < 0 < margin.max():
            ax.contour(xs, ys, margin, [0], colors="black", linewidths=1.5).set_gid("boundary")
    for k, label in enumerate(classes):
        _draw_rows(ax, features.values[rows[k], 0], features.values[rows[k], 1], k, label, rows)
    _style.name_axes(ax, *features.names)
    return ax


def _draw_curves(
    ax: Axes | None,
    features: Features,
    predict: Predict,
    classes: list,
    threshold: float,
    rows: list[np.ndarray],
) -> Axes:
    xs = features.build_grid(0, CURVE_POINTS)
    p = predict(xs[:, None])
    ax = _style.axes(ax)
    if len(classes) == 2:
        ax.plot(xs, p[:, 1], color="black", gid="probability")
        ax.axhline(threshold, **_style.GUIDE)
        heights, name = np.array([0.0, 1.0]), f"probability of {_style.shorten_label(classes[1])}"
    else:
        for k in range(len(classes)):
            ax.plot(xs, p[:, k], gid="probability", **_style.get_line_style(k))
        heights, name = -0.05 * np.arange(1, len(classes) + 1), "probability"
        ax.set_yticks(np.linspace(0, 1, 6))
    for margin in _compute_margins(p, threshold):
        changes = np.diff((margin >= 0).astype(int))
        # Between two of several classes, one margin rises where another falls: count it once.
        for i in np.flatnonzero(changes if len(classes) == 2 else changes > 0):
            x = xs[i] + (xs[i + 1] - xs[i]) * margin[i] / (margin[i] - margin[i + 1])
            ax.axvline(x, color="black", linestyle="--", linewidth=1, gid="boundary")
    for k, label in enumerate(classes):
        _draw_rows(
            ax, features.values[rows[k], 0], np.full(len(rows[k]), heights[k]), k, label, rows
        )
    ax.set_xlim(xs[0], xs[-1])
    _style.name_axes(ax, features.names[0], name)
    return ax


def _draw_rows(
    ax: Axes, x: np.ndarray, y: np.ndarray, index: int, label: Any, rows: list[np.ndarray]
) -> None:
    is_crowded = sum(map(len, rows)) > 600
    ax.scatter(
        x,
        y,
        s=12 if is_crowded else 28,
        color=_style.colour(index),
        marker=_style.marker(index),
        edgecolors="0.15",
        linewidths=0.2 if is_crowded else 0.5,
        label=str(label) or " ",
        gid="rows",
        zorder=1.5,  # over the shading and under the boundary
    )
