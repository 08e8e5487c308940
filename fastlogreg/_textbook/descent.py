"""Batch gradient descent."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._inputs import parameters
from .._inputs.schema import InputTable, Schema
from .._inputs.training import create_cell_error
from .._kernels import core
from .cost import Cost

MAX_EIGENVALUE_COLUMNS = 200  # up to this, the exact curvature bound costs only a few steps


@dataclass(eq=False)
class Descent:
    """A linear model, from `gradient_descent` or constructed as `Descent(w, b)`.

    Attributes
    ----------
    w : ndarray
        The weights.
    b : float
        The intercept.
    costs : ndarray
        J before each step and after the last.
    converged : bool
        Whether no entry of the gradient exceeds `tol` at the end.
    loss : str
        "log" or "squared".
    """

    w: np.ndarray
    b: float = 0.0
    costs: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    converged: bool = False
    loss: str = "log"
    _columns: tuple | None = field(default=None, repr=False)  # a frame's schema, as built-in types

    def __post_init__(self) -> None:
        self.w, self.b = np.array(self.w, np.float64, ndmin=1), float(self.b)
        if self.w.ndim != 1 or not np.isfinite(self.w).all() or not math.isfinite(self.b):
            raise ValueError("w must be a vector of finite numbers, and b a finite number")

    def _predict(self, X: Any, kind: int) -> np.ndarray:
        schema = Schema(*(self._columns or (len(self.w), None, {})))
        design = InputTable(X).build_design_matrix(schema, "this Descent")
        w = np.ascontiguousarray(self.w, np.float64)
        result, finite = design.predict(w, np.array([float(self.b)]), None, kind, None)
        if not finite and (cell := design.find_invalid_cell(np.inf)) is not None:
            raise create_cell_error(cell, schema)
        return result

    def decision_function(self, X: Any) -> np.ndarray:
        """`X @ w + b`."""
        return self._predict(X, core.SCORES)[:, 0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Two columns, as in scikit-learn: the probabilities of 0 and of 1."""
        if self.loss != "log":
            raise ValueError("A fit with loss='squared' has no probabilities; use predict")
        return self._predict(X, core.PROBABILITIES)

    def predict(self, X: Any, threshold: float = 0.5) -> np.ndarray:
        """1 where the probability reaches `threshold`; for the squared loss, fitted values."""
        if self.loss != "log":
            return self.decision_function(X)
        threshold = parameters.check_real("threshold", threshold, 0.0, 1.0)
        return (self.predict_proba(X)[:, 1] >= threshold).astype(np.int64)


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
    """Minimise `cost` by moving `w` and `b` together against the gradient.

    It stops once no entry of the gradient exceeds `tol`, and warns if `n_iter` steps were too few
    or the cost increased. `tol=0` takes exactly `n_iter` steps. `learning_rate="auto"` is one over
    a bound on the cost's curvature, with which every step decreases the cost.
    """
    n_iter, tol = parameters.check_integer("n_iter", n_iter), parameters.check_real("tol", tol)
    cost = Cost(X, y, lambda_, sample_weight, loss)
    theta = cost.read_theta(np.zeros(cost.design.n_columns) if w is None else w, b)
    value, gradient = cost.evaluate_finite(theta)
    if isinstance(learning_rate, str):
        parameters.check_choice("learning_rate", learning_rate, ["auto"])
        step_size = _compute_learning_rate(cost)
    else:
        step_size = parameters.check_real("learning_rate", learning_rate, 1e-300)
    costs = [value]
    with np.errstate(over="ignore", invalid="ignore"):
        while len(costs) <= n_iter and not (tol and abs(gradient).max() <= tol):
            theta -= step_size * gradient
            value, gradient = cost(theta)
            if not math.isfinite(value):
                raise ValueError(
                    f"The cost overflowed at step {len(costs)}:"
                    f" learning_rate={step_size:g} is too high"
                )
            costs.append(value)
    converged = bool(abs(gradient).max() <= tol)
    columns = cost.schema and tuple(cost.schema)
    descent = Descent(theta[:-1], theta[-1], np.array(costs), converged, loss, columns)
    if (np.diff(descent.costs) > 1e-12 * costs[0]).any():
        message = f"The cost increased during the descent: reduce learning_rate={step_size:g}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif tol and not converged:
        message = (
            f"Gradient descent did not converge in n_iter={n_iter} steps: the largest gradient"
            f" entry {abs(gradient).max():.2g} exceeds tol={tol:g}. Scale the features, increase"
            " n_iter, or use LogisticRegression, which needs neither."
            + " If the classes are separable, only lambda_ > 0 gives the cost a minimum."
            * (loss == "log" and not lambda_)
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return descent


def _compute_learning_rate(cost: Cost) -> float:
    """One over a Lipschitz constant of the gradient. Both losses have maximal curvature at zero."""
    design = cost.design
    zero = np.zeros(design.n_columns + 1)
    if design.n_columns <= MAX_EIGENVALUE_COLUMNS:
        hessian = core.compute_hessian(cost.examples, zero)
        bound = np.linalg.eigvalsh(hessian)[-1] if np.isfinite(hessian).all() else np.inf
    else:
        moments = cost.compute_sums(zero, moments=True).moments
        bound = moments[:, 1].sum() + cost.total_weight  # at least the trace of the Hessian
    if not math.isfinite(bound):
        raise ValueError("X holds values too large to square; rescale its columns")
    return cost.total_weight / (bound + cost.lambda_)
