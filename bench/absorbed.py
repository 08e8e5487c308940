"""Absorbed fixed effects against pyfixest, with cluster errors and the summary."""

import resource
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from fastlogreg import Logit

from .timing import is_installed, measure_seconds, print_times, run_in_subprocess

# The numbers of persons, years, firms and slopes. A person changes firm in a tenth of the years.
CASES = {
    "500 persons x 8 years": (500, 8, 0, 2),
    "12,000 persons x 10 years": (12_000, 10, 0, 5),
    "100,000 persons x 10 years": (100_000, 10, 0, 5),
    "10,000 persons x 10 years, 40 slopes": (10_000, 10, 0, 40),
    "1,000 persons x 10 years, 50 firms": (1000, 10, 50, 3),
    "50,000 persons x 10 years, 5,000 firms": (50_000, 10, 5000, 3),
}
MEMORY_CASE = "memory: 10 million rows"


def generate_panel(
    person_count: int, year_count: int, firm_count: int, slope_count: int, row_count: int = 0
) -> pd.DataFrame:
    """With `row_count`, persons and years are drawn at random, so the rows are in no order."""
    rng = np.random.default_rng(0)
    person, year = np.divmod(np.arange(person_count * year_count * (not row_count)), year_count)
    if row_count:
        person, year = (rng.integers(count, size=row_count) for count in (person_count, year_count))
    columns, effects = {"person": person, "year": year}, rng.normal(size=person_count)[person]
    scores = effects + 0.3 * rng.normal(size=year_count)[year]
    if firm_count:
        spells = ((rng.random(len(year)) < 0.1) | (year == 0)).cumsum()
        columns["firm"] = rng.integers(firm_count, size=spells[-1] + 1)[spells]
        scores += 0.5 * rng.normal(size=firm_count)[columns["firm"]]
    for j, slope in enumerate(np.linspace(0.5, -0.5, slope_count)):
        columns[f"x{j}"] = rng.normal(size=len(year)) + effects / 2
        scores += slope * columns[f"x{j}"]
    return pd.DataFrame(columns | {"y": 1 * (rng.logistic(size=len(year)) < scores)}, copy=False)


def split_columns(frame: pd.DataFrame) -> tuple[str, list[str]]:
    formula = "y ~ " + " + ".join(name for name in frame if name.startswith("x"))
    return formula, [name for name in ("person", "year", "firm") if name in frame]


def summarize(frame: pd.DataFrame, clusters: str | list[str] = "person") -> pd.DataFrame:
    formula, absorb = split_columns(frame)
    model = Logit(formula, absorb=absorb, cov_type="cluster").fit(frame, clusters=clusters)
    return model.summary().to_pandas()


def summarize_in_pyfixest(frame: pd.DataFrame) -> pd.DataFrame:
    import pyfixest

    formula, absorb = split_columns(frame)
    formula += " | " + " + ".join(absorb)
    return pyfixest.feglm(formula, frame, "logit", vcov={"CRV1": "person"}).tidy()


def time_case(name: str) -> None:
    frame, peers, note = generate_panel(*CASES[name]), {}, ""
    coef, own = summarize(frame)["coef"], measure_seconds(partial(summarize, frame))
    if is_installed("pyfixest"):
        expected = summarize_in_pyfixest(frame)["Estimate"]
        peers["pyfixest"] = measure_seconds(partial(summarize_in_pyfixest, frame))
        note = f"slopes differ by {np.abs(coef.to_numpy() - expected.to_numpy()).max():.0e}"
    print_times(name, own, peers, note)


def measure_memory() -> None:
    frame, start = generate_panel(10**6, 20, 0, 5, 10**7), time.perf_counter()
    summarize(frame, ["person", "year"])
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    note = (
        f"peak {1024e-9 * peak:.2f} GB, of which the frame {1e-9 * frame.memory_usage().sum():.2f}"
    )
    print_times(MEMORY_CASE, seconds, {}, note)


def main(is_selected: Callable[[str], bool]) -> None:
    if is_selected(MEMORY_CASE):
        run_in_subprocess(measure_memory)
    for name in filter(is_selected, CASES):
        run_in_subprocess(partial(time_case, name))
