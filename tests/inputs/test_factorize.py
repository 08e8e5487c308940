"""The compiled scans that turn columns into codes and indicators, against NumPy and pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fastlogreg import LogisticRegression
from fastlogreg._inputs.schema import InputTable, learn_schema
from fastlogreg._inputs.typed_columns import factorize_fixed_width, wrap_column


@pytest.mark.parametrize("arrow_type", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("max_length", [0, 1, 7, 8, 9, 16, 17, 32, 33, 50])
@pytest.mark.parametrize("has_nulls", [False, True])
def test_strings_that_differ_in_one_byte_get_different_codes(arrow_type, max_length, has_nulls):
    levels = [None] * has_nulls + ["a" * length for length in range(max_length + 1)]
    levels += [
        "a" * index + byte + "a" * (length - index - 1)
        for length in range(max_length + 1)
        for index in range(length)
        for byte in "b\0"
    ]
    rows = np.random.default_rng(0).permutation(3 * len(levels) + 20) % len(levels)
    values = [levels[row] for row in rows]
    array = pa.array(values, arrow_type)
    coded = wrap_column(pa.chunked_array([array[:5], array[5:]])).factorize()
    assert [coded.values[code] for code in coded.codes] == values
    assert len(coded.values) == len(set(levels) | {None})
    assert coded.count_rows() == [values.count(value) for value in coded.values]
    assert coded.has_missing_code() == has_nulls


@pytest.mark.parametrize("dtype", ["u1", "i2", "S3", "f4", "i8", "U3", "U9"])
@pytest.mark.parametrize("row_count", [1, 8, 9, 2000])
def test_fixed_width_codes_match_pandas(dtype, row_count):
    values = np.random.default_rng(0).integers(0, 200, row_count).astype(dtype)
    distinct, codes = factorize_fixed_width(values)
    assert codes.tolist() == pd.factorize(values.astype(object))[0].tolist()
    assert np.array_equal(distinct[codes], values)


@pytest.mark.parametrize("baselines", [[], [0], [0, 2]])
@pytest.mark.parametrize("is_training", [False, True])
def test_dense_and_sparse_indicators_match_get_dummies(baselines, is_training):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": np.repeat(["x", "y"], [300, 400]),  # some blocks of rows have no baseline row
            "b": rng.normal(size=700),
            "c": rng.choice(np.array(["p", "q", None]), 700),
        }
    )
    table = InputTable(frame)
    schema = learn_schema([table.describe_columns()]).with_baselines(baselines)
    design = table.build_design_matrix(schema, is_training=is_training)
    expected = np.column_stack(
        [
            pd.get_dummies(frame.a, drop_first=0 in baselines),
            frame.b,
            pd.get_dummies(frame.c, dummy_na=True, drop_first=2 in baselines),
        ]
    )
    assert (design.sparse is None) == is_training
    actual = design.to_centered_array()
    assert np.array_equal(actual if is_training else actual.toarray(), expected)


def test_fit_of_few_levels_matches_fit_of_dummy_array():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(size=300), "job": rng.choice(["a", "b", "c"], 300)})
    y = frame.age + (frame.job == "b") > rng.logistic(size=300)
    expected = LogisticRegression().fit(pd.get_dummies(frame).to_numpy(float), y)
    assert np.allclose(LogisticRegression().fit(frame, y).coef_, expected.coef_, atol=1e-10)
