"""The cost J and its gradient."""

import math
from typing import Any

import numpy as np

from .._data.abstract_dataset import Evaluation
from .._inputs import parameters
from .._inputs.columns import read_numbers, read_weights
from .._inputs.schema import InputTable, learn_schema
from .._inputs.training import create_cell_error
from .._kernels import core

LOSSES = {"log": core.LOGISTIC, "squared": core.SQUARED}


class Cost:
    """J as a function of theta = (w, b), for validated arguments."""

    def __init__(self, X: Any, y: Any, lambda_: float, sample_weight: Any, loss: str) -> None:
        self.loss = parameters.check_choice("loss", loss, LOSSES)
        self.lambda_ = parameters.check_real("lambda_", lambda_)
        table = InputTable(X)
        self.schema = None if table.array else learn_schema([table.describe_columns()])
        self.design = design = table.array or table.build_design_matrix(self.schema)  # type: ignore[arg-type]
        if not (
            type(y) is np.ndarray
            and y.dtype == bool
            and y.shape == (design.n_rows,)
            and y.flags.carray
        ):
            limits = (0.0, 1.0) if loss == "log" else ()
            y = read_numbers("y", y, (design.n_rows,), *limits)
        weight = read_weights(sample_weight, design.n_rows)
        self.total_weight = design.n_rows if weight is None else float(weight.sum())
        if not self.total_weight:
            raise ValueError("sample_weight is all zero")
        self.examples = core.Examples(
            design.create_kernel_view(), LOSSES[loss], 1, y, weight, None, None
        )

    def read_theta(self, w: Any, b: float) -> np.ndarray:
        theta = np.empty(self.design.n_columns + 1)
        if np.shape(w) != (len(theta) - 1,):
            raise ValueError(f"w has the shape {np.shape(w)}, but X has {len(theta) - 1} columns")
        theta[:-1], theta[-1] = w, parameters.check_real("b", b, -math.inf)
        return theta

    def compute_sums(
        self, theta: np.ndarray, gradient: bool = True, moments: bool = False
    ) -> Evaluation:
        return Evaluation(theta, core.evaluate(self.examples, theta, gradient, moments))

    def __call__(self, theta: np.ndarray, gradient: bool = True) -> tuple[float, np.ndarray]:
        evaluation = self.compute_sums(theta, gradient)
        if self.lambda_ and math.isfinite(evaluation.value):
            w = theta[:-1]
            evaluation.value += self.lambda_ * float(w.dot(w)) / 2
            evaluation.gradient[:-1] += self.lambda_ * w
        return evaluation.value / self.total_weight, evaluation.gradient / self.total_weight

    def evaluate_finite(self, theta: np.ndarray, gradient: bool = True) -> tuple[float, np.ndarray]:
        """The cost and gradient, or an error that names the cause of a non-finite cost."""
        value, derivatives = self(theta, gradient)
        if math.isfinite(value):
            return value, derivatives
        if (cell := self.design.find_invalid_cell(np.inf)) is not None:
            raise create_cell_error(cell, self.schema)
        read_numbers("w", theta[:-1], (len(theta) - 1,))
        raise ValueError("The cost overflows: w or X is too large")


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
    """J: the mean loss plus `lambda_ * |w|^2 / 2m`, where m is the sum of the weights.

    `y` is 0, 1 or a proportion. With `loss="squared"` it is any number, and J is that of
    linear regression.
    """
    return _evaluate(X, y, w, b, lambda_, sample_weight, loss, False)[0]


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
    """`(J, dJ_dw, dJ_db)` from one pass over `X`. The arguments are those of `cost`."""
    return _evaluate(X, y, w, b, lambda_, sample_weight, loss, True)


def _evaluate(
    X: Any, y: Any, w: Any, b: float, lambda_: float, weight: Any, loss: str, gradient: bool
) -> tuple[float, np.ndarray, float]:
    if weight is None and loss in ("log", "squared"):
        result = core.try_fast_cost(X, y, w, b, lambda_, LOSSES[loss], gradient)
        if result is not None:
            return result
    function = Cost(X, y, lambda_, weight, loss)
    value, derivatives = function.evaluate_finite(function.read_theta(w, b), gradient)
    return value, derivatives[:-1], float(derivatives[-1])
