"""pytest-benchmark cases for the hot-loop functions. `python -m bench hot-loop` tabulates them."""

import time
from functools import lru_cache

import numpy as np
import pytest
from scipy import special

import fastlogreg
from fastlogreg import reference
from fastlogreg._data.threads import sum_ranges

from .timing import COOLDOWN_SECONDS

SHAPES = [
    (1000, 8), (1000, 30), (2000, 30), (10_000, 30), (100_000, 30),
    (4_000_000, 8), (2_000_000, 28), (600_000, 100), (60_000, 1000),
]  # fmt: skip
SIDES = {"fastlogreg": fastlogreg, "reference": reference}


@lru_cache(1)
def generate_values() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(max(n * d for n, d in SHAPES))


@lru_cache(1)
def make_problem(shape, dtype, order):
    n, d = shape
    X = generate_values()[: n * d].astype(dtype).reshape(shape, order=order)
    return X, (generate_values()[-n:] > 0) * 1.0, generate_values()[:d] / np.sqrt(d)


def read_once(X):
    """NumPy's fastest pass over X, on as many threads as fastlogreg uses."""
    integers = X.ravel("K").view(np.uint32)
    return sum_ranges(lambda a, b: int(integers[a:b].max()), len(integers), X.nbytes / 20, None)


def run_benchmark(benchmark, side, case, call):
    benchmark.group, benchmark.extra_info["side"] = case, side
    time.sleep(COOLDOWN_SECONDS)
    return benchmark(call)


@pytest.mark.parametrize("side", [*SIDES, "read"])
@pytest.mark.parametrize(
    ("function", "shape", "dtype", "order"),
    [("cost_and_gradient", s, t, o) for s in SHAPES for t in ("float64", "float32") for o in "CF"]
    + [("cost", s, "float64", "C") for s in SHAPES[1::3]]
    + [("gradient_descent", s, "float64", "C") for s in SHAPES[1:5]],
    ids=str,
)
def test_pass_matches_the_reference(benchmark, side, function, shape, dtype, order):
    X, y, w = make_problem(shape, dtype, order)
    case = f"{function} {shape[0]:,} x {shape[1]:,} {dtype} {order}"
    if side == "read":
        assert run_benchmark(benchmark, side, case, lambda: read_once(X))
        return

    def call(module=SIDES[side]):
        if function == "gradient_descent":
            return module.gradient_descent(X, y, learning_rate=0.1, n_iter=20, tol=0).costs[-1]
        return getattr(module, function)(X, y, w, 0.1)

    result = run_benchmark(benchmark, side, case, call)
    assert np.hstack([result] if np.isscalar(result) else result)[0] == pytest.approx(
        call(reference)[0] if function == "cost_and_gradient" else call(reference), rel=1e-5
    )


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("n", [1000, 20_000, 4_000_000])
@pytest.mark.parametrize("function", ["sigmoid", "log_sigmoid", "logistic_loss"])
def test_elementwise_function_matches_the_reference(benchmark, side, function, n, dtype):
    z = (3 * generate_values()[:n]).astype(dtype)
    arguments = (z, (z[::-1] > 0).astype(dtype)) if function == "logistic_loss" else (z,)
    reference_function = (
        special.log_expit if function == "log_sigmoid" else getattr(reference, function)
    )
    call = reference_function if side == "reference" else getattr(fastlogreg, function)
    result = run_benchmark(benchmark, side, f"{function} {n:,} {dtype}", lambda: call(*arguments))
    np.testing.assert_allclose(result, reference_function(*arguments), rtol=1e-5)
