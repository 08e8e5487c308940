"""Applies scikit-learn's scorers, with the second of two classes as the positive one."""

from copy import copy
from inspect import signature
from typing import Any

import numpy as np

from .._inputs.label_matrix import read_label_matrix, take_labels
from .base import LinearClassifier


class LabelAwareScorer:
    """A scorer that knows all classes, so that the rows that it scores may lack some.

    scikit-learn's metrics get class indices, unless the scorer names labels. Other code gets the
    labels themselves.
    """

    def __init__(self, scorer: Any, classes: np.ndarray) -> None:
        self.scorer, self.classes = scorer, classes
        if (metric := getattr(scorer, "_score_func", None)) is None:
            return
        options, accepted = dict(scorer._kwargs), signature(metric).parameters
        is_builtin = getattr(metric, "__module__", "").startswith("sklearn.")
        if is_builtin and options.keys().isdisjoint(("pos_label", "labels")):
            self.classes = np.arange(len(classes))
        if "labels" in accepted:
            options.setdefault("labels", self.classes)
        if "pos_label" in accepted and len(classes) == 2 and "average" not in options:
            options.setdefault("pos_label", self.classes.tolist()[1])
        self.scorer = copy(scorer)
        self.scorer._kwargs = options

    def compute_score(
        self, model: LinearClassifier, X: Any, codes: np.ndarray, offset: Any, params: dict
    ) -> float:
        """`codes` has the index of each row's class."""
        scored = _ScoredModel()
        scored.__dict__.update(vars(model), classes_=self.classes, _offset=offset)
        return self.scorer(scored, X, self.classes[codes], **params)


def compute_label_score(
    scorer: Any, model: LinearClassifier, X: Any, y: Any, offset: Any, params: dict
) -> float:
    """Return the mean over a label matrix's columns of the binary score that chose each penalty."""
    matrix, (coef, intercept) = read_label_matrix(y), model._get_coefficients()
    if matrix.shape[1] != len(intercept):
        raise ValueError(f"y has {matrix.shape[1]} labels, but the model has {len(intercept)}")
    single, binary_scorer, scores = copy(model), LabelAwareScorer(scorer, np.arange(2)), []
    single._is_multilabel = False
    for index in range(len(intercept)):
        single.coef_, single.intercept_ = coef[None, :, index], intercept[index : index + 1]
        own_offset = np.asarray(offset)[:, index] if np.ndim(offset) == 2 else offset
        codes = take_labels(matrix, [index])[0]
        scores.append(binary_scorer.compute_score(single, X, codes, own_offset, params))
    return float(np.mean(scores))


class _ScoredModel(LinearClassifier):
    """Holds the offset of the scored rows, which a scorer cannot pass."""

    _offset: Any

    def _predict(self, X: Any, offset: Any, kind: int) -> np.ndarray:
        return super()._predict(X, self._offset, kind)
