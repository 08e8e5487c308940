"""The start of a fit, from the coefficients of an earlier one."""

import math
from itertools import pairwise

import numpy as np

from .._inputs.class_weights import EMPTY_CLASS_INTERCEPT
from .._solver.minimize import Result
from .base import LinearClassifier
from .problem import Problem

MAX_EXTRAPOLATED_RATIO = 10  # of the first alpha to the last, among the four


def compute_warm_start(model: LinearClassifier, problem: Problem) -> np.ndarray | None:
    """Return theta with the model's coefficients, matched by term and class; others are zero."""
    if "coef_" not in vars(model) or problem.has_one_class:
        return None
    coef, intercept = model._get_coefficients()
    old_schema, schema = model._schema, problem.schema
    are_named = old_schema.names is not None and schema.names is not None
    has_extra_terms = any(s.variables.missing_columns or s.knots for s in (old_schema, schema))
    if are_named or has_extra_terms:
        coef = _match_rows(coef, old_schema.get_terms(), schema.get_terms())
    if len(coef) != problem.data.n_columns:
        return None
    intercept = np.where(abs(intercept) < -EMPTY_CLASS_INTERCEPT, intercept, 0.0)
    old_classes = getattr(model, "classes_", problem.classes)
    if problem.class_mask is not None or old_classes.tolist() != problem.classes.tolist():
        classes = problem.classes[slice(None) if problem.class_mask is None else problem.class_mask]
        table = np.column_stack([coef.T, intercept])
        table = np.vstack([np.zeros_like(table), table]) if len(table) == 1 else table
        table = _match_rows(table, old_classes, classes)
        table = np.diff(table, axis=0) if len(classes) == 2 else table
        coef, intercept = table[:, :-1].T, table[:, -1]
    if len(intercept) != problem.data.n_outputs:
        return None
    return problem.data.to_theta(coef, intercept)


def extrapolate_path(alphas: np.ndarray, results: list[Result]) -> np.ndarray:
    """Predict theta at the next of `alphas`, by a parabola in log(alpha) through the last three."""
    nodes, last = alphas[len(results) - 3 : len(results) + 1].tolist(), results[-1].theta
    if nodes[0] > MAX_EXTRAPOLATED_RATIO * nodes[-1] or not all(
        high > 1.001 * low for high, low in pairwise(nodes)
    ):
        return last
    a, b, c, x = map(math.log, nodes)
    theta = last + (x - b) * (x - c) / ((a - b) * (a - c)) * (results[-3].theta - last)
    theta += (x - a) * (x - c) / ((b - a) * (b - c)) * (results[-2].theta - last)
    theta[last == 0] = 0  # a monotonic constraint is active there
    return theta


def _match_rows(table: np.ndarray, old_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    indices = dict(zip(old_keys.tolist(), range(len(table)), strict=False))
    padded = np.vstack([table, np.zeros(table.shape[1])])
    return padded[[indices.get(key, -1) for key in keys.tolist()]]
