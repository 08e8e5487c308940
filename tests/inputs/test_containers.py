"""Each container and dtype gives the fit of the same values in a NumPy array or a pandas frame."""

import tracemalloc
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make

from fastlogreg import LogisticRegression, Logit
from fastlogreg._inputs.columns import get_declared_order
from fastlogreg._inputs.typed_columns import wrap_column

X, y = make(120, 3)
X = (4 * X).round()
WORDS = np.array(["no", "yes"])[y]


class DLPackOnly:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def to_fixed_size_list(X):
    return pa.FixedSizeListArray.from_arrays(np.vstack([X[:1], X]).ravel(), X.shape[1])[1:]


def to_arrow_backed_frame(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def fit_coefficients(X, y=y, **arguments):
    return LogisticRegression().fit(X, y, **arguments).coef_


MATRIX_CONVERTERS = {
    "dlpack": DLPackOnly,
    "bfloat16": lambda X: X.astype(pytest.importorskip("ml_dtypes").bfloat16),
    "xarray": lambda X: pytest.importorskip("xarray").DataArray(X),
    "polars array": lambda X: pl.Series(X),
    "polars array column": lambda X: pl.DataFrame({"v": X[:, :2].astype(int), "w": X[:, 2]}),
    "arrow list": to_fixed_size_list,
    "arrow list column": lambda X: pa.table({"v": to_fixed_size_list(X)}),
    "arrow tensor column": lambda X: pa.table(
        {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}
    ),
    "narwhals": lambda X: nw.from_native(pl.DataFrame(X)),
    "dict of columns": lambda X: dict(zip("abc", X.T.tolist(), strict=True)),
    "list of dicts": lambda X: pd.DataFrame(X).to_dict("records"),
}


@pytest.mark.parametrize("name", MATRIX_CONVERTERS)
def test_container_gives_the_fit_of_the_array(name):
    converted = MATRIX_CONVERTERS[name](X)
    expected = LogisticRegression().fit(X, y).predict_proba(X)
    actual = LogisticRegression().fit(converted, y).predict_proba(converted)
    assert_allclose(actual, expected, atol=1e-9)


def test_per_row_arguments_accept_dlpack():
    actual = fit_coefficients(X, DLPackOnly(y), sample_weight=DLPackOnly(abs(X[:, 0])))
    assert_array_equal(actual, fit_coefficients(X, sample_weight=abs(X[:, 0])))


INTEGERS = X[:, 0].astype(np.int64)
DECIMALS = [Decimal(int(value)) / 4 for value in INTEGERS]
ARROW_NUMBERS = {
    "large int64": (pa.array(INTEGERS * (2**55 + 1)), INTEGERS * (2**55 + 1)),
    "decimal32": (pa.array(DECIMALS, pa.decimal32(6, 2)), INTEGERS / 4),
    "decimal64": (pa.array(DECIMALS, pa.decimal64(6, 2)), INTEGERS / 4),
    "decimal256": (pa.array(DECIMALS, pa.decimal256(6, 2)), INTEGERS / 4),
    "run-end": (pc.run_end_encode(pa.array(INTEGERS)), INTEGERS),
    "bool8": (pa.Bool8Array.from_storage(pa.array(INTEGERS, pa.int8())), INTEGERS != 0),
    "float16": (pa.array(INTEGERS.astype(np.float16)), INTEGERS),
}


@pytest.mark.parametrize("convert", [pa.table, to_arrow_backed_frame])
@pytest.mark.parametrize("name", ARROW_NUMBERS)
def test_arrow_numbers_give_the_fit_of_their_values(name, convert):
    column, values = ARROW_NUMBERS[name]
    table = convert(pa.table({"a": column, "b": X[:, 1]}))
    assert_allclose(fit_coefficients(table), fit_coefficients(np.column_stack([values, X[:, 1]])))


def test_a_null_fixed_size_list_is_located():
    rows = [*X[:7].tolist(), None, *X[8:].tolist()]
    column = pa.array(rows, pa.list_(pa.float64(), 3))
    for table in (pa.table({"v": column}), pl.DataFrame({"v": column})):
        with pytest.raises(ValueError, match=r"row 7, column 'v\[0\]'"):
            fit_coefficients(table)


def test_int8_dictionaries_may_have_more_levels_in_all_than_int8_holds():
    names = np.array([f"level {i}" for i in range(200)]).repeat(2)
    dtype, labels = pa.dictionary(pa.int8(), pa.string()), np.arange(400) % 3 == 0
    chunks = [pa.array(part).dictionary_encode().cast(dtype) for part in np.split(names, 2)]
    actual = fit_coefficients(pa.table({"a": pa.chunked_array(chunks)}), labels)
    assert_array_equal(actual, fit_coefficients(pd.DataFrame({"a": names}), labels))


def test_arrow_backed_dictionary_is_a_category():
    category = pd.Categorical(np.arange(120) % 3, [2, 0, 1], ordered=True)
    frame = to_arrow_backed_frame(pa.table({"a": category}))
    assert Logit().fit(frame, y).terms_.tolist() == ["a[0]", "a[1]"]
    assert get_declared_order(frame.a) == get_declared_order(category) == [2, 0, 1]


def test_record_batch_is_matched_by_name():
    batch = pa.record_batch(dict(zip("abc", X.T, strict=True)))
    model = LogisticRegression().fit(batch, y)
    assert_allclose(model.predict_proba(batch.select(["c", "a", "b"])), model.predict_proba(X))


@pytest.mark.parametrize(
    "convert",
    [lambda f: f, lambda f: f.astype(object), pa.table],
    ids=["period", "object", "arrow"],
)
def test_periods_are_rejected_by_name(convert):
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=4, freq="M").repeat(30)})
    with pytest.raises(TypeError, match="'month' holds date or time"):
        fit_coefficients(convert(frame))


def test_one_row_may_be_a_dict_or_a_series():
    frame = pd.DataFrame({"age": X[:, 0], "job": np.array(["a", "b", None])[np.arange(120) % 3]})
    model = LogisticRegression().fit(frame, y)
    for row in (1, 2):
        series, expected = frame.iloc[row], model.predict_proba(frame.iloc[[row]])
        for record in (series, series[::-1], series.to_dict() | {"extra": 1}):
            assert_allclose(model.predict_proba(record), expected, strict=True)
    with pytest.raises(ValueError, match=r"lacks.*'job'"):
        model.predict(frame.iloc[0][["age"]])
    for call in (lambda: model.predict(frame.age), lambda: model.fit(frame.age, y)):
        with pytest.raises(ValueError, match="2D array"):
            call()


def measure_peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_pandas_sparse_columns_stay_sparse():
    codes, labels = np.arange(20_000) % 1000, np.random.default_rng(0).random(20_000) < 0.4
    dummies, model = pd.get_dummies(codes, sparse=True), LogisticRegression()
    assert measure_peak_bytes(lambda: model.fit(dummies, labels).predict(dummies)) < 10e6
    expected = fit_coefficients(pd.DataFrame({"a": pd.Categorical(codes)}), labels)
    assert_allclose(model.coef_, expected, atol=1e-6)


def test_pandas_sparse_columns_mix_with_dense_columns_and_categories():
    dense = pd.DataFrame(
        {"a": X[:, 0] * (X[:, 0] > 2), "b": WORDS[::-1], "c": X[:, 1], "d": X[:, 2] + 1e6}
    )
    sparse = dense.astype(dict.fromkeys("ad", pd.SparseDtype(float, 0)))
    assert_allclose(fit_coefficients(sparse), fit_coefficients(dense), atol=1e-7)


@pytest.mark.parametrize("names", [["age", 2, 3], [0, 1, 2]])
def test_names_of_any_type_are_matched(names):
    frame = pd.DataFrame(X, columns=["age", 1, 2])
    model = LogisticRegression().fit(frame, y)
    with pytest.raises(ValueError, match=r"lacks.*: (1|'age')$"):
        model.predict(pd.DataFrame(X, columns=names))
    for same in (frame.iloc[:, ::-1], frame.rename(columns=str).iloc[:, ::-1]):
        assert_allclose(model.predict_proba(same), model.predict_proba(X))


WITH_NULL = [*WORDS[:7].tolist(), None, *WORDS[8:].tolist()]
MISSING_LABELS = {
    "null index": pa.array(WITH_NULL).dictionary_encode(),
    "null entry": pa.array(WITH_NULL).dictionary_encode("encode"),
    "chunked": pa.chunked_array([WITH_NULL[:5], WITH_NULL[5:]]).dictionary_encode(),
    "nan string": np.array(
        [v or np.nan for v in WITH_NULL], np.dtypes.StringDType(na_object=np.nan)
    ),
    "none string": np.array(WITH_NULL, np.dtypes.StringDType(na_object=None)),
    "polars": pl.Series(WITH_NULL, dtype=pl.Enum(["yes", "no"])),
    "pandas": pd.Series(WITH_NULL, dtype="category"),
}


@pytest.mark.parametrize("name", MISSING_LABELS)
def test_a_missing_label_or_cluster_is_located(name):
    with pytest.raises(ValueError, match=r"y has a missing value.*row 7"):
        fit_coefficients(X, MISSING_LABELS[name])
    with pytest.raises(ValueError, match=r"clusters has a missing value.*row 7"):
        Logit(cov_type="cluster").fit(X, y, clusters=MISSING_LABELS[name])


def test_long_labels_in_a_list_are_not_padded():
    labels, column = ["no", "yes", "y" * 1000] * 20_000, np.arange(60_000.0)[:, None] % 3
    model = LogisticRegression()
    assert measure_peak_bytes(lambda: model.fit(column, labels).predict(column)) < 20e6
    assert model.predict(column[:3]).tolist() == labels[:3]


@pytest.mark.parametrize("dtype", [int, bool])
def test_object_labels_give_typed_classes(dtype):
    assert LogisticRegression().fit(X, y.astype(dtype).astype(object)).classes_.dtype == dtype


def test_a_regression_target_is_reported_with_its_class_count():
    prices = np.random.default_rng(0).lognormal(8, 0.5, 20_000).round()
    for target in (prices, np.arange(20_000)):
        with pytest.raises(ValueError, match=f"y has {len(set(target)):,} classes"):
            fit_coefficients(prices[:, None], target)
    with pytest.warns(UserWarning, match="y has 120 classes in 120 rows"):
        fit_coefficients(X, np.arange(120))


STRING_CONVERTERS = {
    "object": lambda values: np.array(values, object),
    "string": lambda values: pa.array(["skipped", *values], pa.string())[1:],
    "large": lambda values: pa.chunked_array([values[:9], [], values[9:]], pa.large_string()),
    "view": lambda values: pa.array(["skipped", *values], pa.string_view())[1:],
    "polars": lambda values: pl.concat([pl.Series(values[:99]), pl.Series(values[99:])]),
    "fixed width": lambda values: np.array([value or "" for value in values]),
}


@pytest.mark.parametrize("name", STRING_CONVERTERS)
def test_factorization_distinguishes_strings_that_differ_in_any_one_byte(name):
    texts = ["a" * i + "b" + "a" * (n - i - 1) for n in range(42) for i in range(n)]
    values = np.random.default_rng(0).permutation([*texts, "", "é", None] * 3).tolist()
    if name == "fixed width":
        values = [value or "" for value in values]
    coded = wrap_column(STRING_CONVERTERS[name](values)).factorize()
    assert [coded.values[code] for code in coded.codes] == values
    assert coded.count_rows() == [values.count(value) for value in coded.values]
