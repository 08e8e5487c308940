"""Formula, fit and summary together, against statsmodels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from fastlogreg import Logit

from .growth import measure_traced_peak
from .timing import measure_seconds, print_times, run_in_subprocess

SMALL_FORMULAS = (
    "y ~ age * smoke + np.log(income) + C(race)",
    "y ~ age * smoke + bs(income, df=4) + C(race)",
)
LARGE_FORMULA = "y ~ age + np.log(income) + region * plan"  # 20 x 10 levels
SLOPES_FORMULA = "y ~ smoke + np.log(income) + site * age"  # 200 levels, each with its own slope
# statsmodels holds several dense copies of its matrix, of 1.6 GB each at a million rows.
PEER_ROW_COUNT = 200_000


def create_frame(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.normal(45, 12, row_count),
            "income": rng.lognormal(10, 0.5, row_count),
            "race": rng.integers(1, 4, row_count),
        }
    )
    scores = 0.03 * (frame.age - 45) + 0.3 * (np.log(frame.income) - 10)
    for name, level_count in {"smoke": 2, "region": 20, "plan": 10, "site": 200}.items():
        codes = rng.integers(0, level_count, row_count)
        frame[name] = pd.Series([f"{name}{i:03}" for i in range(level_count)]).array.take(codes)
        scores += rng.normal(0, 0.3, level_count)[codes]
    return frame.assign(y=(scores > rng.logistic(size=row_count)).astype(int))


def summarize(formula: str, frame: pd.DataFrame) -> str:
    return str(Logit(formula).fit(frame).summary())


def summarize_in_statsmodels(formula: str, frame: pd.DataFrame) -> str:
    return str(smf.logit(formula, frame).fit(disp=0).summary())


def time_small_frame(formula: str) -> None:
    frame = create_frame(1000)
    summarize(formula, frame)  # imports Formulaic
    own, peer = (
        measure_seconds(partial(f, formula, frame)) for f in (summarize, summarize_in_statsmodels)
    )
    print_times(f"{formula}, 1,000", own, {"statsmodels": peer})


def time_large_frames(formula: str) -> None:
    """statsmodels runs once, on PEER_ROW_COUNT rows."""
    frame = create_frame(10**6)
    frame = frame[[name for name in frame if name in formula]]
    for row_count in (10**5, PEER_ROW_COUNT, 10**6):
        rows = frame[:row_count].copy()
        call, peers = partial(summarize, formula, rows), {}
        call()
        own, memory_ratio = (
            measure_seconds(call),
            measure_traced_peak(call) / rows.memory_usage().sum(),
        )
        if row_count == PEER_ROW_COUNT:
            peers["statsmodels"] = measure_seconds(
                partial(summarize_in_statsmodels, formula, rows), 0
            )
        print_times(f"{formula}, {row_count:,}", own, peers, f"peak {memory_ratio:.2f} x the frame")


def main(is_selected: Callable[[str], bool]) -> None:
    for formula in filter(is_selected, SMALL_FORMULAS):
        run_in_subprocess(partial(time_small_frame, formula))
    for formula in filter(is_selected, (LARGE_FORMULA, SLOPES_FORMULA)):
        run_in_subprocess(partial(time_large_frames, formula))
