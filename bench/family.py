"""Ordinal and conditional fits, with their printed summaries, against statsmodels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from statsmodels.discrete import conditional_models
from statsmodels.miscmodels.ordinal_model import OrderedModel

from fastlogreg import ConditionalLogit, OrdinalLogit

from .timing import measure_seconds, print_times

# Rows, columns, and classes or rows in a group. statsmodels runs where the last value is true.
ORDINAL_SHAPES = [
    (200, 3, 3, True),
    (2_000, 8, 5, True),
    (50_000, 20, 5, True),
    (1_000_000, 20, 5, False),
]
CONDITIONAL_SHAPES = [
    (240, 3, 3, True),
    (1_000, 5, 4, True),
    (2_000, 8, 8, True),
    (20_000, 5, 4, True),
    (200, 3, 100, True),
    (1_000_000, 10, 10, False),
    (1_000_000, 10, 5_000, False),
]


def create_scores(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    coef = rng.normal(size=column_count) / np.sqrt(column_count)
    return X, X @ coef + rng.logistic(size=row_count)


def print_case(name: str, fit: Callable[[], Any], fit_peer: Callable[[], Any] | None) -> None:
    """The note has the log likelihood by which the peer falls short."""
    results: dict[str, Any] = {}

    def summarize(key: str, fit_model: Callable[[], Any]) -> str:
        results[key] = fit_model()
        return str(results[key].summary())

    own, peers, note = measure_seconds(partial(summarize, "own", fit)), {}, ""
    if fit_peer is not None:
        peers["statsmodels"] = measure_seconds(partial(summarize, "peer", fit_peer))
        note = f"shortfall {results['own'].summary().log_likelihood - results['peer'].llf:.0e}"
    print_times(name, own, peers, note)


def time_ordinal(name: str, row_count: int, column_count: int, count: int, has_peer: bool) -> None:
    X, scores = create_scores(row_count, column_count)
    y = np.digitize(scores, np.quantile(scores, np.arange(1, count) / count))

    def fit_peer() -> Any:
        return OrderedModel(y, X, distr="logit").fit(method="bfgs", disp=False)

    print_case(name, lambda: OrdinalLogit().fit(X, y), fit_peer if has_peer else None)


def time_conditional(
    name: str, row_count: int, column_count: int, size: int, has_peer: bool
) -> None:
    X, scores = create_scores(row_count, column_count)
    groups = np.arange(row_count) // size
    y = 1 * (scores > np.random.default_rng(1).normal(size=row_count // size)[groups])

    def fit_peer() -> Any:
        return conditional_models.ConditionalLogit(y, X, groups=groups).fit(disp=False)

    fit = partial(ConditionalLogit().fit, X, y, groups=groups)
    print_case(name, fit, fit_peer if has_peer else None)


def main(is_selected: Callable[[str], bool]) -> None:
    for shape in ORDINAL_SHAPES:
        if is_selected(name := "ordinal {:,} x {}, {} classes".format(*shape)):
            time_ordinal(name, *shape)
    for shape in CONDITIONAL_SHAPES:
        if is_selected(name := "conditional {:,} x {}, groups of {:,}".format(*shape)):
            time_conditional(name, *shape)
