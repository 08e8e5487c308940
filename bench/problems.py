"""Generated problems, and their objective in plain NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import log_softmax


@dataclass
class Problem:
    X: Any
    y: np.ndarray
    alpha: float = 1.0
    l1_ratio: float = 0.0
    weight: np.ndarray | None = None

    @property
    def class_count(self) -> int:
        return int(self.y.max()) + 1

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weight is None else float(self.weight.sum())

    def format_shape(self) -> str:
        shape = "{:,} x {:,}".format(*self.X.shape)
        return shape if self.class_count == 2 else f"{shape}, {self.class_count} classes"

    def compute_objective(self, coef: Any, intercept: Any) -> float:
        coef = np.atleast_2d(coef).astype(np.float64)
        z = self.X @ coef.T + np.ravel(intercept)
        if len(coef) == 1:
            losses = np.logaddexp(0, z[:, 0] * (1 - 2 * self.y))
        else:
            losses = -log_softmax(z, axis=1)[np.arange(len(z)), self.y]
        penalty = self.l1_ratio * abs(coef).sum() + (1 - self.l1_ratio) * (coef**2).sum() / 2
        return np.average(losses, weights=self.weight) * self.total_weight + self.alpha * penalty


def draw_labels(
    X: Any,
    rng: np.random.Generator,
    class_count: int = 2,
    active_count: int = 0,
    first_class_shift: float = 0,
) -> np.ndarray:
    """Draw from a softmax model. If `active_count` is not 0, only that many columns are used."""
    W = rng.standard_normal((X.shape[1], class_count))
    if active_count:
        W[rng.permutation(len(W))[active_count:]] = 0
    z = X @ W.astype(X.dtype)
    z = (z - z.mean(axis=0)) * (1.5 / z.std())
    z[:, 0] += first_class_shift
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1)


def make_dense(
    n: int,
    d: int,
    class_count: int = 2,
    *,
    shared_variance: float = 0.3,
    tail_degrees: float = 0,
    active_count: int = 0,
    first_class_shift: float = 0,
    is_scaled: bool = True,
    dtype: Any = np.float64,
    order: Any = "C",
    is_weighted: bool = False,
    **penalty: float,
) -> Problem:
    """Three common factors explain the fraction `shared_variance` of the variance."""
    rng = np.random.default_rng([n, d, class_count])
    X = rng.standard_t(tail_degrees, (n, d)) if tail_degrees else rng.standard_normal((n, d))
    X *= np.sqrt(1 - shared_variance)
    X += rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) * np.sqrt(shared_variance / 3)
    y = draw_labels(X, rng, class_count, active_count, first_class_shift)
    if not is_scaled:
        X = (X + 3) * 10 ** rng.uniform(-1, 3, d)
    weight = rng.exponential(size=n) if is_weighted else None
    return Problem(np.asarray(X, dtype, order=order), y, weight=weight, **penalty)


def make_text(
    n: int,
    d: int,
    words_per_row: int,
    class_count: int = 2,
    has_raw_counts: bool = False,
    **penalty: float,
) -> Problem:
    """Documents whose words follow Zipf's law: counts, or tf-idf rows of unit norm."""
    rng = np.random.default_rng([n, d, class_count])
    columns = ((d + 1) ** rng.random(n * words_per_row)).astype(np.int32) - 1
    rows = np.arange(n, dtype=np.int32).repeat(words_per_row)
    X = sp.csr_matrix((np.ones(len(rows)), (rows, columns)), (n, d))
    if not has_raw_counts:
        X.data *= np.log(n / np.bincount(X.indices)[X.indices]) + 1
        X.data /= np.repeat(sp.linalg.norm(X, axis=1), np.diff(X.indptr))
    return Problem(X, draw_labels(X, rng, class_count), **penalty)


def make_frame(n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Three unscaled numbers and four categories, as in a table of flights."""
    rng = np.random.default_rng(n)
    frame = pd.DataFrame(rng.gamma(2, size=(n, 3)) * [5, 500, 20], columns=["a", "b", "c"])
    z = 0.05 * frame.c.to_numpy() - 3
    for level_count in (3, 12, 16, 100):
        codes = ((level_count + 1) ** rng.random(n)).astype(int) - 1
        frame[f"of{level_count}"] = pd.Categorical.from_codes(
            codes, [f"v{i}" for i in range(level_count)]
        )
        z = z + rng.standard_normal(level_count)[codes] / 2
    return frame, (z > rng.logistic(size=n)) * 1
