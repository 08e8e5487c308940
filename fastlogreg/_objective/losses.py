"""Losses, as the layers above the kernels need them. src/losses has their hot loops."""

import math
from abc import ABC, abstractmethod
from functools import cache

import numpy as np

from .._kernels import core

EXCLUDED_SCORE = -1e200  # as an offset, it gives a class the probability zero


class Loss(ABC):
    """`p` is [row, class]. `y` holds class codes, or shares: of events, or [row, class]."""

    kernel_id: int
    n_outputs: int  # scores for each row

    @abstractmethod
    def compute_null_intercepts(self, class_weights: np.ndarray) -> np.ndarray | float:
        """The optimum of a model with no columns and no offset."""

    @abstractmethod
    def compute_residuals(self, p: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The derivative in each score, as [row, output]. Small values keep their precision."""

    @abstractmethod
    def expand_labels(self, y: np.ndarray) -> np.ndarray:
        """Each row's share of each class."""

    @abstractmethod
    def compute_curvatures(self, p: np.ndarray) -> np.ndarray:
        """The trace of each row's Hessian in its scores."""

    @abstractmethod
    def exclude_classes(self, is_excluded: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the offsets that remove these [row, class] pairs, other than a row's own label."""


class LogisticLoss(Loss):
    """log(1 + exp(z)) - y z."""

    kernel_id, n_outputs = core.LOGISTIC, 1

    def compute_null_intercepts(self, class_weights: np.ndarray) -> float:
        non_events, events = class_weights.tolist()
        return math.log(events) - math.log(non_events)

    def compute_residuals(self, p: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((1 - y) * p[:, 1] - y * p[:, 0])[:, None]

    def expand_labels(self, y: np.ndarray) -> np.ndarray:
        return np.column_stack([1.0 - y, y])

    def compute_curvatures(self, p: np.ndarray) -> np.ndarray:
        return p[:, 0] * p[:, 1]

    def exclude_classes(self, is_excluded: np.ndarray, y: np.ndarray) -> np.ndarray:
        sign = 1.0 * (is_excluded[:, 1] & (y == 0)) - (is_excluded[:, 0] & (y == 1))
        return EXCLUDED_SCORE * sign


class SoftmaxLoss(Loss):
    """logsumexp(z) - z[y]."""

    kernel_id = core.SOFTMAX

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def compute_null_intercepts(self, class_weights: np.ndarray) -> np.ndarray:
        logs = np.log(class_weights)
        return logs - logs.mean()

    def compute_residuals(self, p: np.ndarray, y: np.ndarray) -> np.ndarray:
        if y.ndim == 2:
            complements = p.sum(axis=1, keepdims=True, where=p <= 0.5) * (p > 0.5)
            return np.where(p > 0.5, (1 - y) - complements, p - y)
        residuals, labels = p.copy(), (np.arange(len(p)), y)
        residuals[labels] = 0
        residuals[labels] = -residuals.sum(axis=1)
        return residuals

    def expand_labels(self, y: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(y) if y.ndim == 2 else np.eye(self.n_outputs)[y]

    def compute_curvatures(self, p: np.ndarray) -> np.ndarray:
        return np.einsum("ik,ik->i", p, 1 - p)

    def exclude_classes(self, is_excluded: np.ndarray, y: np.ndarray) -> np.ndarray:
        offset = np.where(is_excluded, EXCLUDED_SCORE, 0.0)
        offset[y > 0 if y.ndim == 2 else (np.arange(len(y)), y)] = 0
        return offset


@cache
def get_loss(n_classes: int) -> Loss:
    return LogisticLoss() if n_classes == 2 else SoftmaxLoss(n_classes)
