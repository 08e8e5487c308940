"""Checks of scalar arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_real(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """Return a finite number in [low, high]."""
    if type(value) is not float and not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    number = float(value)
    if not (low <= number <= high and math.isfinite(number)):
        limits = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(
            f"{name} must be finite{f' and {limits}' * (low > -math.inf)}, got {value!r}"
        )
    return number


def check_integer(name: str, value: Any, low: float = 0) -> int:
    if type(value) is not int and not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < low:
        raise ValueError(f"{name} must be at least {low}, got {value!r}")
    return int(value)


def check_bool(name: str, value: Any) -> bool:
    if type(value) is not bool and not isinstance(value, np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def check_choice(name: str, value: Any, options: Collection[str | None]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}")
    return value


def check_n_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and check_integer("n_jobs", n_jobs, -math.inf) == 0:
        raise ValueError("n_jobs must not be 0: use None for all cores, or 1 for one")
    return n_jobs


def derive_seed(random_state: Any) -> int:
    if random_state is None:
        return 0
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return check_integer("random_state", random_state) % 2**32
