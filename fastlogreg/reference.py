"""The same functions in plain NumPy: the maths to read, an oracle, and a baseline to beat.

They trust their arguments, and give no warnings.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from ._textbook.descent import Descent

__all__ = [
    "cost",
    "cost_and_gradient",
    "gradient_descent",
    "log_sigmoid",
    "logistic_loss",
    "sigmoid",
]


def sigmoid(z: Any) -> Any:
    """1 / (1 + exp(-z))."""
    return expit(z)


def log_sigmoid(z: Any) -> Any:
    """log(sigmoid(z)), arranged so that exp cannot overflow."""
    return np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z)))


def logistic_loss(z: Any, y: Any) -> Any:
    """-y log(p) - (1 - y) log(1 - p), for p = sigmoid(z)."""
    z = np.asarray(z)
    return (np.maximum(z, 0) - z * y) + np.log1p(np.exp(-np.abs(z)))


def _matrix(X: Any) -> Any:
    return X if sp.issparse(X) else np.asarray(X)


def _matching(vector: Any, X: Any) -> np.ndarray:
    """NumPy would otherwise copy a float32 X to float64 for each product."""
    return np.asarray(vector, np.float32 if X.dtype == np.float32 else np.float64)


def _cost(z: np.ndarray, y: Any, w: Any, lambda_: float, weight: Any, loss: str) -> float:
    losses = logistic_loss(z, y) if loss == "log" else (z - y) ** 2 / 2
    m = len(z) if weight is None else np.sum(weight)
    total = losses.sum() if weight is None else losses @ np.asarray(weight)
    return float((total + lambda_ * np.dot(w, w) / 2) / m)


def cost(
    X: Any,
    y: Any,
    w: Any,
    b: float = 0.0,
    *,
    lambda_: float = 0.0,
    sample_weight: Any = None,
    loss: str = "log",
) -> float:
    """J: the mean loss plus lambda_ |w|^2 / 2m."""
    X = _matrix(X)
    return _cost(X @ _matching(w, X) + b, y, w, lambda_, sample_weight, loss)


def cost_and_gradient(
    X: Any,
    y: Any,
    w: Any,
    b: float = 0.0,
    *,
    lambda_: float = 0.0,
    sample_weight: Any = None,
    loss: str = "log",
) -> tuple[float, np.ndarray, float]:
    """(J, dJ_dw, dJ_db). For both losses the gradient is the mean of (prediction - y) x."""
    X = _matrix(X)
    z = X @ _matching(w, X) + b
    errors = (sigmoid(z) if loss == "log" else z) - np.asarray(y)
    m = len(z)
    if sample_weight is not None:
        errors, m = errors * np.asarray(sample_weight), np.sum(sample_weight)
    dJ_dw = (X.T @ _matching(errors, X) + lambda_ * np.asarray(w)) / m
    return _cost(z, y, w, lambda_, sample_weight, loss), dJ_dw, float(errors.sum() / m)


def gradient_descent(
    X: Any,
    y: Any,
    *,
    learning_rate: float | str = "auto",
    n_iter: int = 1000,
    lambda_: float = 0.0,
    tol: float = 1e-6,
    w: Any = None,
    b: float = 0.0,
    sample_weight: Any = None,
    loss: str = "log",
) -> Descent:
    """Batch gradient descent. The "auto" rate is one over the cost's largest possible curvature."""
    X = _matrix(X)
    w = np.zeros(X.shape[1]) if w is None else np.array(w, np.float64)
    if isinstance(learning_rate, str):
        weight = np.ones(X.shape[0]) if sample_weight is None else np.asarray(sample_weight)
        ones = np.ones((X.shape[0], 1))
        rows = sp.hstack([X, ones]) if sp.issparse(X) else np.hstack([X, ones])
        gram = rows.T @ (sp.diags_array(weight, dtype=float) @ rows)
        largest = np.linalg.eigvalsh(gram.toarray() if sp.issparse(gram) else gram)[-1]
        learning_rate = weight.sum() / (largest / (4 if loss == "log" else 1) + lambda_)
    costs = []
    for step in range(n_iter + 1):
        J, dJ_dw, dJ_db = cost_and_gradient(
            X, y, w, b, lambda_=lambda_, sample_weight=sample_weight, loss=loss
        )
        costs.append(J)
        converged = bool(max(np.abs(dJ_dw).max(), abs(dJ_db)) <= tol)
        if step == n_iter or (tol and converged):
            break
        w, b = w - learning_rate * dJ_dw, b - float(learning_rate) * dJ_db
    return Descent(w, b, np.array(costs), converged, loss)
