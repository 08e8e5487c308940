"""to_onnx, checked by onnx and run in ONNX Runtime."""

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastlogreg import LogisticRegression, Logit

DTYPES = {"tensor(double)": np.float64, "tensor(string)": object, "tensor(int64)": np.int64}


def run_graph(model, table):
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(graph.SerializeToString())
    inputs = {
        x.name: (table if x.name == "X" else table[[x.name]]).to_numpy(DTYPES[x.type])
        for x in session.get_inputs()
    }
    return session.run(None, inputs)


def test_onnx_gives_predict_proba_and_predict(case):
    model, table = case
    predicted, probabilities = run_graph(model, table)
    assert_allclose(probabilities, model.predict_proba(table), rtol=1e-9, atol=1e-290)
    is_kept = ~np.isnan(probabilities[:, 0])
    assert_array_equal(predicted[is_kept], model.predict(table[is_kept]))


@pytest.mark.parametrize("class_count", [2, 3])
def test_onnx_takes_huge_scores_and_gives_nan_for_rejected_rows(table, class_count):
    X, y = table[["pay", "job"]], table.age % class_count
    rows = pd.DataFrame(
        {"pay": [1e9, -1e9, 1, 1, np.nan], "job": ["vet", "vet", "new", None, "vet"]}
    )
    for model, valid_count in [(LogisticRegression().fit(X, y), 4), (Logit().fit(X, y), 2)]:
        actual = run_graph(model, rows)[1]
        expected = model.predict_proba(rows[:valid_count])
        assert_allclose(actual[:valid_count], expected, rtol=1e-9, atol=1e-290)
        assert np.isnan(actual[valid_count:]).all()


def test_onnx_separates_large_integers_and_names_like_its_own(table, labels):
    X = pd.DataFrame({"label": pd.Categorical(2**60 + table.age % 3), "_0": table.pay})
    model = LogisticRegression().fit(X, labels)
    assert_allclose(run_graph(model, X)[1], model.predict_proba(X), rtol=1e-9)
