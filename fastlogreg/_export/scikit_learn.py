"""A fitted model, rebuilt from scikit-learn's own classes."""

__lazy_modules__ = [
    "sklearn.compose",
    "sklearn.linear_model",
    "sklearn.model_selection",
    "sklearn.pipeline",
    "sklearn.preprocessing",
]

import datetime
from importlib import import_module
from importlib.util import find_spec
from numbers import Real
from typing import Any, Protocol

import numpy as np
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from .._inputs.schema import Schema

_NO_TERM = -1  # a baseline; it picks the zero that is appended to the coefficients


class FittedModel(Protocol):
    """What an export reads from an estimator."""

    classes_: np.ndarray

    @property
    def _refuses_new_levels(self) -> bool: ...
    @property
    def _schema(self) -> Schema: ...
    def _get_coefficients(self) -> tuple[np.ndarray, np.ndarray]: ...
    def _get_threshold(self) -> float: ...


def to_sklearn(model: FittedModel) -> Any:
    """A fitted scikit-learn estimator that gives the same probabilities and predictions.

    It is a `LogisticRegression`; at the end of a `Pipeline` if there are category columns; and
    inside a `FixedThresholdClassifier` if the threshold is not 0.5.
    """
    schema = model._schema
    if vars(model).get("_needs_offset"):
        raise ValueError(
            "This model was fitted with an offset, which scikit-learn's classes cannot carry."
            " Use coef_ and intercept_, and add the offset to the scores."
        )
    if vars(model).get("_formula"):
        raise ValueError("to_sklearn cannot carry a formula. Use to_onnx, to_sql or save_model.")
    if (missing := vars(model).get("_missing", "raise")) != "raise":
        raise ValueError(
            f"to_sklearn cannot carry missing={missing!r}. Use to_onnx, to_sql or save_model."
        )
    if schema.knots or vars(model).get("_is_multilabel"):
        option = "bins" if schema.knots else "a label matrix"
        raise ValueError(f"to_sklearn cannot carry {option}. Use to_onnx, to_sql or save_model.")
    threshold = model._get_threshold()
    coef = schema.accumulate_terms(model._get_coefficients()[0]).T.copy()

    if schema.levels:
        encoder, terms = _create_encoder(schema, model._refuses_new_levels)
        coef = np.pad(coef, ((0, 0), (0, 1))).take(terms, axis=1)
        result = Pipeline([("columns", encoder), ("model", _create_classifier(model, coef))])
    else:
        result = _create_classifier(model, coef)
        if hasattr(model, "feature_names_in_"):
            result.feature_names_in_ = model.feature_names_in_.copy()
    if threshold == 0.5:
        return result
    wrapper = FixedThresholdClassifier(result, threshold=threshold, response_method="predict_proba")
    wrapper.estimator_, wrapper.n_features_in_ = result, schema.n_features
    return wrapper


def _create_classifier(model: FittedModel, coef: np.ndarray) -> LogisticRegression:
    result = LogisticRegression()
    result.coef_, result.n_features_in_ = coef, coef.shape[1]
    result.intercept_ = model._get_coefficients()[1].copy()
    result.classes_ = np.array(model.classes_)
    result.n_iter_ = np.array([len(getattr(model, "costs_", ()))], np.int32)
    if len(coef) == 1 and result.intercept_[0] == 0:
        # A score of exactly zero is the event here and the other class there. This breaks the tie
        # without changing a probability, in ONNX's float32 too.
        result.intercept_[0] = np.finfo(np.float32).tiny
    return result


def _create_encoder(schema: Schema, rejects_unseen: bool) -> tuple[ColumnTransformer, np.ndarray]:
    """Return a fitted transformer, and the model's term for each column of its output."""
    assert schema.names is not None
    by_name = all(isinstance(name, str) for name in schema.names)
    keys = schema.names if by_name else range(schema.n_features)
    term_counts = schema.get_term_counts()
    first_terms = term_counts.cumsum() - term_counts
    library = _import_frame_library()

    numeric = [j for j in range(schema.n_features) if j not in schema.levels]
    steps: list[tuple[str, Any, list]] = []
    if numeric:
        steps.append(("numbers", "passthrough", [keys[j] for j in numeric]))
    terms, categories = first_terms[numeric].tolist(), {}
    for j, levels in schema.levels.items():
        values, term_indices = _order_categories(schema.get_name(j), levels)
        # A strict encoder rejects pandas' NA, which the second encoder below exists to accept.
        is_strict = rejects_unseen or (schema.rejects_unseen(j) and None not in levels)
        encodings = [(f"levels{j}", values, term_indices)]
        if values.dtype == object and None in levels and hasattr(library, "NA"):
            # skops cannot load pandas' NA, so it comes from a masked array, which only yields it.
            encodings.append((f"missing{j}", library.array([None], "Int64"), [levels[None]]))
        for name, values, term_indices in encodings:
            categories[name] = values
            terms += [first_terms[j] + index if index >= 0 else _NO_TERM for index in term_indices]
            placeholder = OneHotEncoder(
                categories=[np.arange(len(term_indices))],
                handle_unknown="error" if is_strict and name == f"levels{j}" else "ignore",
            )
            steps.append((name, placeholder, [keys[j]]))

    # Fitting would sort the levels, which mixed types and pandas' NA do not allow. So each encoder
    # is fitted to as many numbers, and then given the levels.
    # Its output may be sparse, so it must not follow a global transform_output.
    encoder = ColumnTransformer(steps).set_output(transform="default")
    with config_context(transform_output="default"):
        encoder.fit(library.DataFrame({key: [0] for key in keys}))
    for name, unfitted, _ in steps[bool(numeric) :]:
        fitted = encoder.named_transformers_[name]
        fitted.categories_ = [categories[name]]
        for step in (fitted, unfitted):
            step.set_params(categories=[categories[name]])
    return encoder, np.array(terms)


def _order_categories(name: Any, levels: dict) -> tuple[np.ndarray, list[int]]:
    """Return the levels as `OneHotEncoder` needs them, and the term index of each."""
    values = [level for level in levels if level is not None]
    if any(isinstance(v, datetime.date | datetime.time | datetime.timedelta) for v in values):
        raise ValueError(
            f"Column {name!r} has dates or times as levels, which to_sklearn cannot carry."
            " Turn them into text, and fit again."
        )
    missing = [levels[None]] if None in levels else []
    if values and all(isinstance(value, Real) for value in values):
        values.sort()  # numbers are found by bisection
        return np.array(values + [np.nan] * len(missing)), [levels[v] for v in values] + missing
    term_indices = [levels[value] for value in values]
    if missing:
        # To scikit-learn each way to write a missing value is another level, and NaN comes last.
        values, term_indices = [None, *values, np.nan], missing + term_indices + missing
    return np.fromiter(values, object, len(values)), term_indices


def _import_frame_library() -> Any:
    for name in ("pandas", "polars"):
        if find_spec(name):
            return import_module(name)
    raise ImportError("to_sklearn needs pandas or Polars for a model with category columns")
