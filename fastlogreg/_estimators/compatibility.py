"""scikit-learn's names and values for parameters."""

from typing import Any

import numpy as np

from .._inputs import parameters

PENALTIES = ("auto", "l2", "l1", "elasticnet", None)
SOLVERS = (
    "auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky",
    "sag", "saga",
)  # fmt: skip
# Compared by identity: penalty="elasticnet" accepts an explicit l1_ratio=0.0, but not the default.
DEFAULT_L1_RATIO = float("0")


def is_unset(value: Any) -> bool:
    """Whether `C` or `Cs` is our default, or the one in scikit-learn's `get_params()`."""
    return value is None or (isinstance(value, str) and value == "deprecated")


def convert_c_to_alpha(C: Any) -> float:
    return 0.0 if np.inf == C else 1 / parameters.check_real("C", C, 1e-300)


def is_default_l1_ratio(value: Any) -> bool:
    if type(value) is tuple and len(value) == 1:
        value = value[0]
    return value is None or value is DEFAULT_L1_RATIO


def check_l1_ratio_is_set(name: str, value: Any) -> None:
    if is_default_l1_ratio(value):
        raise ValueError(f"penalty='elasticnet' needs {name}, between 0 (ridge) and 1 (lasso)")
