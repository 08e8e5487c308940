"""Seeded problems of the kinds that have misled solvers, in every shape that has its own method."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import PolynomialFeatures

FAMILIES = (
    "ordinary", "ordinary", "ordinary", "huge_cells", "sentinel_values", "extreme_weights",
    "collinear_columns", "polynomial_features", "zero_weight_outliers",
)  # fmt: skip


class Problem(NamedTuple):
    family: str
    X: object
    y: np.ndarray
    rows: dict  # the arguments of `fit` that have a value for each row
    options: dict
    outlier_rows: np.ndarray  # the oracle also tries the optimum without them


def draw_shape(rng, class_count):
    def draw_size(low, high):
        return int(np.exp(rng.uniform(np.log(low), np.log(max(high, low + 1)))))

    kind = rng.choice(["small", "tall", "wide"], p=[0.89, 0.09, 0.02])
    if kind == "wide":
        return draw_size(30, 500), draw_size(450 / (class_count - 1), 800 / (class_count - 1))
    row_count = draw_size(8, 600) if kind == "small" else draw_size(600, 30_000)
    return row_count, draw_size(1, min(120 / (class_count - 1), 1e5 / class_count / row_count))


def draw_problem(seed):
    rng = np.random.default_rng(seed)

    def is_drawn(probability):
        return rng.random() < probability

    family, class_count = rng.choice(FAMILIES), rng.choice([2, 2, 2, 3, 4, 7])
    n, d = draw_shape(rng, class_count)
    is_polynomial = family == "polynomial_features"
    d = rng.integers(1, 3) if is_polynomial else d
    X = rng.standard_t(100 if is_polynomial else rng.choice([2, 5, 100]), (n, d))
    X += rng.choice([0, 1, 10]) * (not is_polynomial) * rng.standard_normal((n, 1))
    is_sparse = is_drawn(0.3) and not is_polynomial
    if is_sparse or (is_drawn(0.2) and not is_polynomial):
        is_nonzero = rng.random((n, d)) < 10 ** rng.uniform(-3, 0, d)
        X = np.where(is_nonzero, X if is_drawn(0.5) else 1.0, 0.0)
    if family == "collinear_columns":
        count = rng.integers(1, d // 2 + 2)
        mix = rng.integers(-2, 3, (d, count)) * (rng.random((d, count)) < 2 / d)
        noise = rng.choice([0, 1e-8, 1e-5, 1e-2]) * rng.standard_normal((n, count))
        X, d = np.column_stack([X, X @ mix + noise + rng.choice([0, 2])]), d + count
    z = (X**2 if is_polynomial else X) @ rng.standard_normal((d, class_count))
    z *= rng.choice([0, 1, 3, 10]) / (z.std() or 1)
    z += rng.choice([0, 2]) * rng.standard_normal(class_count)
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    y[:class_count] = np.arange(class_count)
    has_intercept = not is_drawn(0.15)
    is_float32 = is_drawn(0.25) and family == "ordinary"

    if is_polynomial:
        # A mean of up to 200 deviations leaves a fifth power about 1e-10 of its own, relatively.
        raw = (X + 200 ** rng.random(d)) * 10 ** rng.uniform(0, 1.3, d)
        X = PolynomialFeatures(rng.integers(2, 6), include_bias=False).fit_transform(raw)
        d = X.shape[1]
    elif is_drawn(0.5):
        X *= 10 ** rng.uniform(-3, 4, d)
    if is_drawn(0.3) and has_intercept and not is_sparse and family == "ordinary":
        X += X.std(axis=0) * 10 ** rng.uniform(0, 6, d)

    weight, is_outlier = None, np.zeros(n, bool)
    if is_drawn(0.3):
        weight = rng.exponential(size=n) ** 2 * (rng.random(n) < 0.8) * 10 ** rng.uniform(-2, 2)
    if family == "huge_cells":
        for row in rng.integers(n, size=rng.integers(1, 4)):
            column = rng.integers(d)
            X[row, column] = (X[:, column].std() or 1) * rng.choice([-1, 1])
            X[row, column] *= (
                1 if is_outlier.any() and abs(X[row, column]) > 1e7 else 10 ** rng.uniform(3, 10)
            )
            is_outlier[row] = True
    elif family == "sentinel_values":
        sentinel = rng.choice([-999, 99_999, 2**31 - 1])
        X[np.ix_(rng.random(n) < rng.uniform(0.02, 0.7), rng.integers(d, size=2))] = sentinel
    elif family == "extreme_weights":
        weight = 10 ** rng.uniform(-6, 6, n) if is_drawn(0.5) else np.ones(n)
        weight[rng.integers(n, size=3)] = 10 ** rng.uniform(3, 7)
    elif family == "zero_weight_outliers":
        is_outlier = (rng.random(n) < 0.6) & (np.arange(n) >= class_count)
        X[is_outlier, rng.integers(d)], weight = 1e20, 1.0 * ~is_outlier
    rows = {}
    if weight is not None:
        weight[:class_count] += weight[:class_count] == 0
        rows["sample_weight"] = weight
    if is_drawn(0.15):
        shape = n if class_count == 2 else (n, class_count)
        rows["offset"] = rng.standard_normal(shape) * rng.choice([1, 5])

    options = {
        "alpha": 0.0 if is_drawn(0.1) else 10 ** rng.uniform(-4, 3),
        "l1_ratio": rng.choice([0, 0, 0, 0.5, 1, 1]),
        "fit_intercept": has_intercept,
        "standardize": is_drawn(0.15) and family == "ordinary",
    }
    if is_drawn(0.15):
        options["penalty_factor"] = rng.choice([0, 0.1, 1, 1, 10], d)
    if is_drawn(0.12):
        lower = rng.choice([-np.inf, -0.1, 0, 0.001 * (family == "ordinary")], d)
        options["bounds"] = lower, rng.choice([np.inf, 0.1], d)
    order = y.argsort(kind="stable") if is_drawn(0.2) else np.arange(n)
    X = np.array(X[order], np.float32 if is_float32 else float, order=rng.choice(["C", "F"]))
    rows = {name: values[order] for name, values in rows.items()}
    X = sp.csr_array(X) if is_sparse else X
    return Problem(str(family), X, y[order], rows, options, is_outlier[order])
