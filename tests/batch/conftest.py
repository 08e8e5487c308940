import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """400 rows in 5 shuffled groups, with a binary `y` and a three-class `k`."""
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 400))
    level = rng.choice(["u", "v", "w"], 400)
    score = a - b / 2 + (level == "v")
    columns = {"a": a, "b": 10 * b + 1000, "c": c, "level": level}
    columns |= {"y": rng.logistic(size=400) < score, "g": rng.choice(list("pqrst"), 400)}
    columns |= {"k": np.digitize(score + rng.logistic(size=400), [-0.5, 1])}
    return pd.DataFrame(columns | {"w": rng.integers(3, size=400), "o": rng.normal(size=400)})


@pytest.fixture(
    params=[
        {},
        {"alpha": 0},
        {"l1_ratio": 1, "alpha": 3, "standardize": True},
        {"l1_ratio": 0.5, "class_weight": "balanced"},
        {"class_weight": {1: 3}, "fit_intercept": False},
        {"class_weight": {1: 3}, "standardize": True},
        {"bounds": (0, 0.5), "penalty_factor": {"a": 0}},
        {"formula": "~ scale(a) + b:level", "tol": 1e-12},
    ],
    ids=str,
)
def options(request):
    """Parameters of `LogisticRegression` that take the batch's different paths."""
    return request.param
