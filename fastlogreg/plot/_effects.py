"""The effect of one variable on the probabilities, and the influence of each row on the fit."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import expit, logit

from .._data.design_matrix import DesignMatrix
from .._data.threads import limit_blas_threads
from .._estimators.base import LinearClassifier
from .._estimators.logit import Logit
from .._estimators.logit_effects import EffectMethods, check_values, get_known_values
from .._inference.risks import estimate_levels
from .._inputs import parameters
from .._inputs.columns import combine_weights, read_offset
from .._inputs.variables import VariableTable
from .._kernels import core
from . import _models, _style

GRID_SIZE = 41
MAX_CURVES = 12
MAX_POINTS = 3000
HISTOGRAM_BINS, HISTOGRAM_HEIGHT = 40, 0.2  # the height is a share of the axes
MIN_BULK_SHARE = 0.1  # of a linear axis, for the middle 90% of the rows

# From a list of replacements to [risk and limits, class, replacement]
type RiskFunction = Callable[[list[dict]], np.ndarray]


def partial_effect(
    model: Any,
    X: Any,
    variable: Any,
    ax: Axes | None = None,
    *,
    groups: Any = None,
    values: Any = None,
    class_: Any = None,
    offset: Any = None,
    sample_weight: Any = None,
    trials: Any = None,
) -> Axes:
    """Draw the mean probability over `X` with `variable` set to each value in every row.

    A `Logit` gets confidence limits, which are symmetric in the log odds. A column with `bins` gets
    a histogram of its values in `X` under the curve.

    Parameters
    ----------
    model : Logit, OrdinalLogit, LogisticRegression or LogisticRegressionCV
        A fitted model.
    X : array, sparse matrix or frame
        The rows to average over.
    variable : name
        A raw variable, such as "age" or "x0". It changes in every term that uses it.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    groups : name, optional
        A second variable, with a curve for each of its levels or quartiles.
    values : list, optional
        The values of `variable`. The default is its levels, or a grid over its range in `X`.
    class_ : label, optional
        The class to draw. The default is the event, or with more than two classes all of them.
    offset, sample_weight, trials : array or column name, optional
        As in `fit`.
    """
    if not isinstance(model, LinearClassifier):
        raise TypeError(f"Expected a fastlogreg estimator, got {type(model).__name__}")
    classes = _models.get_classes(model)
    class_indices = _models.select_classes(class_, classes, _models.get_event_index(model))
    table, compute_risks = _create_risk_function(model, X, offset, sample_weight, trials)
    if groups is not None and groups == variable:
        raise ValueError(f"groups must differ from variable, but both are {variable!r}")
    levels = _list_levels(table, variable)
    knots = None if levels else model.knots_.get(variable)
    if values is None:
        known = get_known_values(table, variable)
        values = levels or np.linspace(known.min(), known.max(), GRID_SIZE)
        if knots is not None:
            values = np.union1d(values, knots.clip(known.min(), known.max()))
    values = check_values(table, variable, values)
    values = values if levels else np.sort(values)
    settings: list[dict] = [{}]
    if groups is not None:
        group_values = _list_levels(table, groups) or np.unique(
            np.quantile(get_known_values(table, groups), [0.25, 0.5, 0.75])
        )
        settings = [{groups: value} for value in group_values]
        if (count := len(settings) * len(class_indices)) > MAX_CURVES:
            raise ValueError(f"groups={groups!r} needs {count} curves; the limit is {MAX_CURVES}")
    curves: list[tuple] = []
    for setting in settings:
        with limit_blas_threads():
            risks = compute_risks([setting | {variable: value} for value in values])
        for k in class_indices:
            parts = [classes[k]] * (len(class_indices) > 1) + [
                *map(_format_value, setting.values())
            ]
            curves.append((", ".join(map(str, parts)), *risks[:, k]))

    ax = _style.axes(ax)
    for index, (label, risk, low, high) in enumerate(curves):
        colour = _style.colour(index)
        if levels:
            x = np.arange(len(values)) + 0.4 * (index - (len(curves) - 1) / 2) / len(curves)
            ax.plot(x, risk, label=label, color=colour, marker=_style.marker(index), linestyle="")
            ax.vlines(x, low, high, color=colour)
        else:
            ax.plot(values, risk, label=label, **_style.get_line_style(index))
            if not np.isnan(low).all():
                ax.fill_between(values, low, high, color=colour, alpha=0.18, linewidth=0)
    if levels:
        labels = [_style.shorten_label(_format_value(value)) for value in values]
        rotation = 90 * (len(labels) * max(map(len, labels)) > 60)
        ax.set_xticks(range(len(values)), labels, rotation=rotation, **_style.LITERAL)
        ax.set_xlim(-0.5, len(values) - 0.5)
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.02))
    if knots is not None:
        _draw_distribution(ax, table, variable, values[0], values[-1])
    event = f" of {classes[class_indices[0]]}" if len(class_indices) == 1 else ""
    _style.name_axes(ax, variable, f"mean probability{event}")
    if len(curves) > 1:
        title = ["class"] * (len(class_indices) > 1) + [str(groups)] * (groups is not None)
        _style.legend(ax, ", ".join(title), **(_style.BESIDE if len(curves) > 4 else {}))
    return ax


def _draw_distribution(
    ax: Axes, table: VariableTable, variable: Any, low: float, high: float
) -> None:
    """A histogram along the bottom. A heavy tail gets an axis that is logarithmic far from zero."""
    column, weight = table.get_values(variable), combine_weights(table.rows, table.n_rows)
    is_shown = (low <= column) & (column <= high) & (True if weight is None else weight > 0)
    column, weight = column[is_shown], None if weight is None else weight[is_shown]
    if not (low < high and len(column)):
        return
    bulk_width = np.ptp(np.quantile(column, [0.05, 0.95]))
    if bulk_width < MIN_BULK_SHARE * (high - low) and column.any():
        typical = np.quantile(abs(column[column != 0]), 0.1)
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(typical)))
        ax.set_xlim(low, high)
    scale = ax.xaxis.get_transform()
    start, stop = scale.transform(np.array([low, high])).tolist()
    edges = np.linspace(start, stop, HISTOGRAM_BINS + 1)
    edges = np.concatenate([[low], scale.inverted().transform(edges[1:-1]), [high]])
    if ax.get_xscale() == "linear" and (column == column.round()).all() and high - low < 1000:
        step = np.ceil((high - low + 1) / HISTOGRAM_BINS)  # so that all bars span as many integers
        edges = np.arange(column.min() - 0.5, column.max() + step, step)
    counts = np.histogram(column, edges, weights=weight)[0]
    ax.stairs(
        HISTOGRAM_HEIGHT * counts / counts.max(), edges, fill=True, color="0.85", zorder=0,
        transform=ax.get_xaxis_transform(),
    )  # fmt: skip


def _format_value(value: Any) -> str:
    return (
        "missing" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    )


def _list_levels(table: VariableTable, name: Any) -> list | None:
    """Return a category's levels, or the two values of a 0/1 variable."""
    known = get_known_values(table, name)
    if levels := table.schema.get_variables()[name]:
        return levels
    return [0, 1] if np.isin(known, (0, 1)).all() else None


def _create_risk_function(
    model: LinearClassifier, X: Any, offset: Any, sample_weight: Any, trials: Any
) -> tuple[VariableTable, RiskFunction]:
    if isinstance(model, EffectMethods):
        population = model._read_population("partial_effect", X, offset, sample_weight, trials)
        observed, distribution = population.compute_average({}), model._distribution

        @np.errstate(divide="ignore", invalid="ignore")
        def compute_limits(replacements: list[dict]) -> np.ndarray:
            averages = list(map(population.compute_average, replacements))
            risks, errors = estimate_levels(averages, observed, distribution)
            half_width = distribution.get_critical_value() * errors / (risks * (1 - risks))
            result = np.zeros((3, len(model.classes_), len(replacements)))
            limits = expit(logit(risks) + np.multiply.outer([-1, 1], half_width))
            result[:, model._class_order] = risks, *limits
            return result

        return population.table, compute_limits
    table = model._read_variables(X, offset=offset, sample_weight=sample_weight, trials=trials)
    weight, offset = combine_weights(table.rows, table.n_rows), table.rows["offset"]
    model.predict_proba(table)  # rejects a missing offset and invalid cells
    coef, intercept = model._get_coefficients()
    offset = read_offset(offset, table.n_rows, len(intercept))

    def predict(replacements: list[dict]) -> Iterator[np.ndarray]:
        if not model.knots_:
            for design in map(table.build_design_matrix, replacements):
                yield design.predict(coef, intercept, offset, core.PROBABILITIES, None)[0]
            return
        # The model is additive, so all scores change as that of one row. X is binned only once.
        design, one_row = table.build_design_matrix(replacements[0]), copy(table)
        scores = design.predict(coef, intercept, offset, core.SCORES, None)[0]
        one_row.table = table.table.take_rows(np.zeros(1, int))
        no_columns = DesignMatrix(len(scores), 0)
        for design in map(one_row.build_design_matrix, replacements):
            shift = design.predict(coef, intercept, offset, core.SCORES, 1)[0][0] - scores[0]
            yield no_columns.predict(coef[:0], shift, scores, core.PROBABILITIES, None)[0]

    def compute_means(replacements: list[dict]) -> np.ndarray:
        result = np.full((3, len(model.classes_), len(replacements)), np.nan)
        for index, p in enumerate(predict(replacements)):
            result[0, :, index] = np.average(p, axis=0, weights=weight)
        return result

    return table, compute_means


def influence(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    n_labels: int = 5,
    **fit_arguments: Any,
) -> Axes:
    """Draw each row's deviance residual against its hat value, with Cook's distance as the area.

    Beyond 3,000 rows, it draws the most influential half of that number and a sample of the rest.

    Parameters
    ----------
    model : Logit
        A fitted model.
    X, y, **fit_arguments
        The arguments of `fit`.
    ax : Axes, optional
        Where to draw. The default is a new figure.
    n_labels : int
        So many of the most influential rows are labelled with their index in `X`, from 0.
    """
    if not isinstance(model, Logit):
        raise TypeError(f"Expected a Logit, got {type(model).__name__}")
    n_labels = parameters.check_integer("n_labels", n_labels, 0)
    diagnostics = model.compute_diagnostics(X, y, **fit_arguments)
    hat, residuals = diagnostics.hat, diagnostics.deviance_residual
    distances = diagnostics.cooks_distance
    largest = distances.max(where=np.isfinite(distances), initial=1e-300)
    distances = np.where(np.isfinite(distances), distances, largest)  # a hat value of 1 has none
    order = shown = np.argsort(-distances)
    if len(order) > MAX_POINTS:
        top, rest = np.split(order, [MAX_POINTS // 2])
        shown = np.append(top, np.random.default_rng(0).choice(rest, MAX_POINTS // 2, False))
    ax = _style.axes(ax)
    ax.axhline(0, **_style.GUIDE)
    areas = 6 + 300 * distances[shown] / largest
    ax.scatter(hat[shown], residuals[shown], areas, _style.colour(0), alpha=0.45, linewidths=0)
    for i in order[:n_labels]:
        point = hat[i], residuals[i]
        ax.annotate(str(diagnostics.rows[i]), point, ha="center", va="center", fontsize="small")
    _style.name_axes(ax, "hat value", "deviance residual")
    sample = f"; {len(shown):,} of {len(order):,} rows" if len(shown) < len(order) else ""
    ax.set_title(f"area: Cook's distance, up to {largest:.2g}{sample}", loc="right", size="small")
    return ax
