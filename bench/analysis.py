"""How the time of each analysis call grows for ten times the rows."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import fastlogreg as fl

FORMULA = "y ~ age * smoke + I(age**2) + log(income) + region"
ROW_COUNTS = 1_000, 10_000, 100_000, 1_000_000


def generate_frame(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    age, is_smoker = rng.uniform(20, 80, row_count), rng.random(row_count) < 0.3
    columns = {
        "y": rng.logistic(size=row_count) < 0.03 * (age - 60) + 0.7 * is_smoker,
        "age": age,
        "smoke": pd.Categorical.from_codes(1 * is_smoker, ["no", "yes"]),
        "income": rng.lognormal(size=row_count),
        "region": pd.Categorical(rng.integers(5, size=row_count)),
        "weight": rng.uniform(1, 3, row_count),
        "stratum": rng.integers(20, size=row_count),
        "unit": rng.integers(10, size=row_count),
    }
    return pd.DataFrame(columns)


def create_calls(frame: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    model, smaller = fl.Logit(FORMULA).fit(frame), fl.Logit("y ~ age").fit(frame)
    survey = fl.Logit(FORMULA, weight_type="sampling")
    return {
        "profile limits": lambda: fl.Logit(FORMULA, intervals="profile").fit(frame),
        "survey fit": lambda: survey.fit(frame, None, "weight", clusters="unit", strata="stratum"),
        "compare_models": lambda: fl.compare_models(smaller, model),
        "compute_anova": lambda: model.compute_anova(frame),
        "estimate_contrast": lambda: model.estimate_contrast({"age": 1, "age:smoke[yes]": 1}),
        "marginal_effects": lambda: model.marginal_effects(frame),
        "estimate_risks": lambda: model.estimate_risks(frame, "smoke"),
        "compute_diagnostics": lambda: model.compute_diagnostics(frame),
        "tabulate_models": lambda: fl.tabulate_models(smaller, model).to_latex(),
        "plot.partial_effect": lambda: fl.plot.partial_effect(model, frame, "age", Figure().gca()),
        "plot.influence": lambda: fl.plot.influence(model, frame, ax=Figure().gca()),
        "plot.roc_curve": lambda: fl.plot.roc_curve(model, frame, ax=Figure().gca()),
    }


def main(is_selected: Callable[[str], bool]) -> None:
    calls = [create_calls(generate_frame(row_count)) for row_count in ROW_COUNTS]
    print(f"{'ms for rows':20}" + "".join(f"{count:10,}" for count in ROW_COUNTS), "  ratios")
    for name in filter(is_selected, calls[0]):
        times = np.array([min(timeit.repeat(sized[name], number=1, repeat=2)) for sized in calls])
        ratios = "".join(f"{ratio:6.1f}x" for ratio in times[1:] / times[:-1])
        print(f"{name:20}" + "".join(f"{1e3 * time:10.2f}" for time in times), ratios, flush=True)
