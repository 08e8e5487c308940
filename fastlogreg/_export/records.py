"""Predictions for dicts, in plain Python: a frame of one row would take twenty times as long.

This path reports no error. It declines whatever is unusual, which the path for frames then handles.
"""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from narwhals.dependencies import is_pandas_series

from .._kernels import core
from .description import Curve, Effect, describe_model
from .expressions import Node

MAX_RECORD_COUNT = 32  # for more, a frame is faster
MAX_COEFFICIENT_COUNT = 200_000  # each call compares them with those of its scorer
_NUMBER_TYPES = {float, int, bool, Decimal, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")}
_OPERATIONS: dict[str, Callable] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq,
    "power": math.pow, "log": math.log, "exp": math.exp, "sqrt": math.sqrt, "abs": abs,
    "sin": math.sin, "cos": math.cos,
}  # fmt: skip

type _Function = Callable[[list[float]], Any]
_scorers: WeakKeyDictionary[Any, tuple[Any, tuple, RecordScorer | None]] = WeakKeyDictionary()


def predict_records(model: Any, X: Any, kind: int) -> np.ndarray | None:
    """Return the model's `_predict(X, None, kind)` if X is a few ordinary records, or else None."""
    if type(X) is dict:
        records: Any = (X,)
    elif type(X) is list and 0 < len(X) <= MAX_RECORD_COUNT and type(X[0]) is dict:
        if not all(type(record) is dict and record.keys() == X[0].keys() for record in X):
            return None
        records = X
    elif is_pandas_series(X) and len(X) <= 2 * vars(model).get("n_features_in_", 0) + 1000:
        records = (dict(zip(X.index.tolist(), X.tolist(), strict=True)),)
        if len(records[0]) < len(X):
            return None
    else:
        return None
    if (scorer := _get_scorer(model)) is None:
        return None
    try:
        return np.array([scorer.predict(record, kind) for record in records])
    except KeyError, TypeError, ValueError, ArithmeticError:
        return None


def _get_scorer(model: Any) -> RecordScorer | None:
    state = vars(model)
    coef, intercept, columns = state.get("coef_"), state.get("intercept_"), state.get("_columns")
    if not (type(coef) is type(intercept) is np.ndarray and columns and columns[0]):
        return None
    if coef.size > MAX_COEFFICIENT_COUNT or state.get("_absorbed") is not None:
        return None
    # A fit replaces `_columns`, and a user may edit the coefficients in place.
    key = coef.tobytes("A"), coef.strides, intercept.tobytes(), state.get("handle_unknown")
    cached = _scorers.get(model)
    if cached is None or cached[0] is not columns or cached[1] != key:
        try:
            scorer = RecordScorer(model)
        except ValueError:
            scorer = None
        cached = _scorers[model] = columns, key, scorer
    return cached[2]


class _Lookup(dict):
    def __missing__(self, value: Any) -> list[float]:
        if type(value) is float and value != value:
            return self[None]
        raise KeyError(value)


class RecordScorer:
    def __init__(self, model: Any) -> None:
        description = describe_model(model)
        self.is_softmax = description.link == "softmax"
        self.names, self.fill_values = description.names, description.fill_values
        self.slopes = description.slopes.T.tolist()
        self.missing_effects = description.missing_effects.tolist()
        self.intercept = description.intercept.tolist()
        self.curves = [_compile_curve(curve) for curve in description.curves]
        self.lookups, self.effects = [], []
        for effect in description.effects:
            if len(effect.categories) == 1 and not effect.numbers:
                name, levels = effect.categories[0]
                table = _Lookup(zip([*levels, None], effect.table.tolist(), strict=False))
                self.lookups.append((name, table))
            else:
                self.effects.append(_compile_effect(effect))

    def predict(self, record: dict, kind: int) -> list[float]:
        parts = [self.intercept]
        values = [record[name] for name in self.names]
        if not _NUMBER_TYPES.issuperset(map(type, values)):
            if not all(value is None or type(value) in _NUMBER_TYPES for value in values):
                raise TypeError
            values = [math.nan if value is None else value for value in values]
        numbers = [*map(float, values)]
        if not math.isfinite(sum(numbers)):
            for j, number in enumerate(numbers):
                if number != number:
                    numbers[j] = self.fill_values[j]
                    parts.append(self.missing_effects[j])
            if not math.isfinite(sum(numbers)):
                raise ValueError
        parts += [table[record[name]] for name, table in self.lookups]
        if self.curves or self.effects:
            parts += [curve(numbers) for curve in self.curves]
            parts += [effect(numbers, record) for effect in self.effects]
        scores = [
            sum(terms, math.sumprod(numbers, slopes))
            for slopes, terms in zip(self.slopes, zip(*parts, strict=True), strict=True)
        ]
        if not math.isfinite(sum(scores)):
            raise ValueError
        if kind == core.SCORES:
            return scores
        if len(scores) == 1:
            return _apply_softmax([0.0, *scores], kind)
        if self.is_softmax:
            return _apply_softmax(scores, kind)
        return [_apply_softmax([0.0, score], kind)[1] for score in scores]


def _apply_softmax(scores: list[float], kind: int) -> list[float]:
    top = max(scores)
    terms = [math.exp(score - top) for score in scores]
    if kind == core.PROBABILITIES:
        total = sum(terms)
        return [term / total for term in terms]
    terms.remove(1.0)
    log_total = math.log1p(sum(terms))
    return [score - top - log_total for score in scores]


def _compile_curve(curve: Curve) -> _Function:
    index, knots, values = curve.number_index, curve.knots.tolist(), curve.values.tolist()
    changes = np.diff(curve.values, axis=0).tolist()

    def interpolate(numbers: list[float]) -> list[float]:
        segment = bisect_right(knots, x := numbers[index]) - 1
        if not 0 <= segment < len(changes):
            return values[max(segment, 0)]
        fraction = (x - knots[segment]) / (knots[segment + 1] - knots[segment])
        return [v + fraction * c for v, c in zip(values[segment], changes[segment], strict=True)]

    return interpolate


def _compile_effect(effect: Effect) -> Callable[[list[float], dict], list[float]]:
    factors, table = [_compile_node(node) for node in effect.numbers], effect.table.tolist()
    axes = [(name, {v: i for i, v in enumerate(levels)}) for name, levels in effect.categories]

    def evaluate(numbers: list[float], record: dict) -> list[float]:
        entry = table
        for name, indices in axes:
            entry = entry[indices[record[name]]]
        factor = math.prod([function(numbers) for function in factors])
        return [factor * value for value in entry]

    return evaluate


def _compile_node(node: Node) -> _Function:
    name, *arguments = node
    if name == "number":
        return operator.itemgetter(arguments[0])
    if name == "constant":
        return lambda numbers: node[1]
    first, *others = map(_compile_node, arguments)
    if name == "where":
        return lambda numbers: others[not first(numbers)](numbers)
    operation = _OPERATIONS[name]
    if not others:
        return lambda numbers: operation(first(numbers))
    return lambda numbers: operation(first(numbers), others[0](numbers))
