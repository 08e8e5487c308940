"""What the plots ask of a model, be it an estimator, a pipeline, a search or a `Descent`."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from .._inputs import parameters
from .._inputs.schema import format_names
from .._textbook.descent import Descent


def get_final_step(model: Any) -> Any:
    if isinstance(model, Pipeline):
        return get_final_step(model[-1])
    return get_final_step(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def get_fitted_attribute(model: Any, attribute: str, expected: str) -> Any:
    """An attribute of the final step. `expected` says which kinds of model have it."""
    step = get_final_step(model)
    if getattr(step, "_is_multilabel", False):
        raise TypeError("A model of a label matrix cannot be plotted: fit one of its labels")
    if hasattr(step, attribute):
        return getattr(step, attribute)
    name = type(step).__name__
    if hasattr(step, "fit") and not hasattr(step, "classes_"):
        raise NotFittedError(f"This {name} is not fitted yet. Call fit first.")
    raise TypeError(f"Expected {expected}, got {name}")


def get_classes(model: Any) -> list:
    if isinstance(model, Descent):
        return [0, 1]
    return np.asarray(get_fitted_attribute(model, "classes_", "a classifier or a Descent")).tolist()


def get_threshold(model: Any, threshold: float | None) -> float:
    if threshold is None:
        step = get_final_step(model)
        model_threshold = getattr(step, "best_threshold_", getattr(step, "threshold", None))
        threshold = float(model_threshold) if isinstance(model_threshold, Real) else 0.5
    return parameters.check_real("threshold", threshold, 0.0, 1.0)


def predict_probabilities(model: Any, X: Any, offset: Any) -> np.ndarray:
    options = {} if offset is None else {"offset": offset}
    return np.asarray(model.predict_proba(X, **options), np.float64)


def find_class_index(label: Any, classes: list) -> int:
    if label not in classes:
        raise ValueError(
            f"class_ must be one of {format_names(classes)}; got {label!r}."
            " It names the class to plot."
        )
    return classes.index(label)


def select_classes(label: Any, classes: list, event: int = 1) -> list[int]:
    """The index of `label`. For None, that of the `event` of two classes, or else all."""
    if label is not None:
        return [find_class_index(label, classes)]
    return [event] if len(classes) == 2 else list(range(len(classes)))


def get_event_index(model: Any) -> int:
    """Of two classes, the one that is not a Logit's baseline."""
    return getattr(get_final_step(model), "_class_order", [0, 1])[1]
