"""One record against scikit-learn's pipeline, and the time of each export."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fastlogreg import LogisticRegression, load_model

from .timing import measure_seconds, print_times

ROW_COUNT, NUMBER_COUNT, LEVEL_COUNTS = 5000, 10, (3, 5, 12, 50, 200)


def make_table() -> tuple[pd.DataFrame, np.ndarray]:
    """Return 15 mixed columns, and a noisy score."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((ROW_COUNT, NUMBER_COUNT))).add_prefix("number")
    X = X.assign(number8=rng.integers(9, size=ROW_COUNT), number9=X.number9 > 0)
    for count in LEVEL_COUNTS:
        X[f"text{count}"] = [f"level {i}" for i in rng.integers(count, size=ROW_COUNT)]
    return X, (X.number0 - X.number1).to_numpy() + rng.logistic(size=ROW_COUNT)


def time_records() -> None:
    X, scores = make_table()
    record, row = X.iloc[0].to_dict(), X[:1]
    for name, options, y in [
        ("2 classes", {}, scores > 0),
        ("3 classes", {}, np.digitize(scores, [-1, 1])),
        ("2 classes, bins", {"bins": 8}, scores > 0),
    ]:
        encoder = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), list(X.columns[NUMBER_COUNT:])),
            remainder="passthrough",
        )
        pipeline = make_pipeline(encoder, linear_model.LogisticRegression(max_iter=1000)).fit(X, y)
        # The pipeline gets a frame that is already built.
        peers = {"scikit-learn's pipeline": measure_seconds(partial(pipeline.predict_proba, row))}
        model = LogisticRegression(**options).fit(X, y)
        for form, value in {"dict": record, "Series": X.iloc[0]}.items():
            seconds = measure_seconds(partial(model.predict_proba, value))
            print_times(f"one {form}, {name}", seconds, peers, f"{seconds * 1e6:.1f} us")


def time_exports() -> None:
    X, scores = make_table()
    model = LogisticRegression().fit(X, scores > 0)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.json"
        for name, call in {
            "save_model": partial(model.save_model, path),
            "load_model": partial(load_model, path),
            "to_sql": model.to_sql,
            "to_onnx": model.to_onnx,
        }.items():
            print_times(name, measure_seconds(call, 0.05), {})


def main(is_selected: Callable[[str], bool]) -> None:
    for group in (time_records, time_exports):
        if is_selected(group.__name__):
            group()
