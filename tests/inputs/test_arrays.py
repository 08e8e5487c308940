import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make, make_sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning

from fastlogreg import LogisticRegression, LogisticRegressionCV, Logit, cost_and_gradient

X, y = make(90, 4)
X = (X * 4).round() * (np.arange(90) % 9 > 0)[:, None]
SPLITS = [(np.arange(60), np.arange(60, 80))]


@pytest.fixture(
    params=[
        LogisticRegression(),
        Logit(weight_type="frequency"),
        LogisticRegressionCV(alphas=[1], cv=SPLITS),
    ],
    ids=type,
)
def model(request):
    return clone(request.param)


def make_unaligned(X):
    copy = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    copy[:] = X
    return copy


def make_noncanonical_csr(X):
    """Each entry in two halves, in no order, with 64-bit indices."""
    csr = sp.csr_array(X)
    columns = np.concatenate(
        [np.tile(row[::-1], 2) for row in np.split(csr.indices, csr.indptr[1:-1])]
    )
    result = sp.csr_array(
        (
            X[np.arange(len(X)).repeat(2 * np.diff(csr.indptr)), columns] / 2,
            columns,
            2 * csr.indptr,
        ),
        X.shape,
    )
    result.indices, result.indptr = result.indices.astype(np.int64), result.indptr.astype(np.int64)
    return result


CONVERTERS = {
    "column-major": np.asfortranarray,
    "read-only": lambda X: np.frombuffer(X.tobytes()).reshape(X.shape),
    "every other row": lambda X: X.repeat(2, axis=0)[::2],
    "every other column": lambda X: X.repeat(2, axis=1)[:, ::2],
    "part of a column-major array": lambda X: np.asfortranarray(np.vstack([X, X]))[: len(X)],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": make_unaligned,
    "list": np.ndarray.tolist,
    "masked": np.ma.masked_invalid,
    "noncanonical csr": make_noncanonical_csr,
    "integer csr": lambda X: sp.csr_matrix(X.astype(int)),
    **{t: lambda X, t=t: X.astype(t) for t in (">f8", "f4", "f2", "i1", "i8", "O")},
    **{f: lambda X, f=f: sp.coo_array(X).asformat(f) for f in ("coo", "csc", "lil", "dok", "bsr")},
}


@pytest.mark.parametrize("name", CONVERTERS)
def test_any_form_of_x_gives_the_same_fit(model, name):
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(
        model.fit(CONVERTERS[name](X), y).predict_proba(CONVERTERS[name](X)), expected, atol=1e-9
    )


def test_the_callers_arrays_are_unchanged():
    matrix, weight = make_noncanonical_csr(X), np.arange(90.0)
    LogisticRegression(class_weight="balanced", standardize=True, l1_ratio=0.5).fit(
        matrix, y, weight
    )
    for name in ("data", "indices", "indptr"):
        assert_array_equal(getattr(matrix, name), getattr(make_noncanonical_csr(X), name))
    assert_array_equal(weight, np.arange(90))


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array, sp.coo_array])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_a_sparse_index_out_of_range_is_rejected(model, form, index):
    invalid = form(X)
    (invalid.col if form is sp.coo_array else invalid.indices)[5] = index
    for call in (lambda: model.fit(invalid, y), lambda: model.fit(X, y).predict(invalid)):
        with pytest.raises(ValueError, match=f"index {index} is out of range"):
            call()


def test_an_invalid_indptr_is_rejected(model):
    invalid = sp.csr_array(X)
    invalid.indptr[5] = 10**6
    with pytest.raises(ValueError, match="indptr"):
        model.fit(invalid, y)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("n", [90, 70_000])
def test_a_nonfinite_cell_is_located(model, form, value, word, n):
    X, y = make(n, 4)
    model.fit(X, y)
    X[n - 2, 3] = value
    for call in (lambda: model.fit(form(X), y), lambda: model.predict(form(X))):
        with pytest.raises(ValueError, match=f"{word}.* row {n - 2}, column 3"):
            call()


def replace_row_7(values, value):
    return [*values[:7], value, *values[8:]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.ones(90)}, "only one class"),
        ({"y": y[1:]}, "90 rows, but y has 89"),
        ({"y": np.eye(2)[y] + 1}, "1d array|label matrix"),
        ({"y": y / 2}, "continuous"),
        ({"y": replace_row_7(y, np.nan)}, "y has a missing value.*row 7"),
        ({"y": replace_row_7(y.astype(str), np.nan)}, "y has a missing value.*row 7"),
        ({"y": replace_row_7(y.astype(str), None)}, "y has a missing value.*row 7"),
        ({"y": pd.array(replace_row_7(y == 1, None), "boolean")}, "y has a missing value.*row 7"),
        ({"X": X[:0], "y": y[:0]}, "0 sample"),
        ({"X": X[:, 0]}, "2D array"),
        ({"X": np.ma.masked_equal(X, 0)}, "NaN.*row 0, column 0"),
        ({"sample_weight": replace_row_7(y, -1)}, "sample_weight is negative.*row 7"),
        ({"sample_weight": replace_row_7(y, np.inf)}, "sample_weight has infinity.*row 7"),
        ({"sample_weight": pd.Series(replace_row_7(y, None), dtype="Int64")}, "NaN.*row 7"),
        ({"sample_weight": np.zeros(90)}, "all zero"),
        ({"sample_weight": y[1:]}, "sample_weight has 89"),
        ({"offset": replace_row_7(y, np.nan)}, "offset has a missing value.*row 7"),
        ({"offset": X}, "offset has the shape"),
    ],
)
def test_fit_rejects_invalid_per_row_arguments(model, changes, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**({"X": X, "y": y} | changes))


def test_logit_rejects_weight_on_one_class_only():
    with pytest.raises(ValueError, match="class 0 has zero weight"):
        Logit(weight_type="frequency").fit(X, y, sample_weight=y)


def test_label_dtypes_give_the_same_fit(model):
    expected = model.fit(X, y).coef_
    words = np.array(["no", "yes"])[y]
    forms = [
        y == 1,
        2 * y - 1,
        y * 1.0,
        y.astype("f4"),
        y.astype(">i4"),
        words,
        words.astype(object),
    ]
    for labels in [*forms, words.tolist(), pd.Categorical(words), y.repeat(2)[::2]]:
        assert_array_equal(model.fit(X, labels).coef_, expected)
        assert set(model.predict(X)) == set(labels)
    with pytest.warns(DataConversionWarning):
        assert_array_equal(model.fit(X, y[:, None]).coef_, expected)


def test_fit_supports_more_than_256_classes():
    labels = np.arange(600) % 300
    X = np.eye(300)[labels]
    assert_array_equal(LogisticRegression().fit(sp.csr_array(X), labels).predict(X), labels)


def test_integer_weights_equal_repeated_rows(model):
    weight = np.arange(90) % 4
    rows = np.arange(90).repeat(weight)
    assert_allclose(
        model.fit(X, y, weight).coef_, clone(model).fit(X[rows], y[rows]).coef_, atol=1e-9
    )


def measure_peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("order", "CF")
def test_a_memory_map_is_not_copied(tmp_path, order):
    X, y = make(400_000, 20)
    np.save(tmp_path / "X.npy", np.asarray(X, order=order))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = LogisticRegression(standardize=True)
    assert measure_peak_bytes(lambda: model.fit(mapped, y)) < X.nbytes / 4
    assert_allclose(model.coef_, clone(model).fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_sparse_memory_grows_with_the_columns(l1_ratio):
    X, y = make_sparse(200, 500_000, 300)
    assert measure_peak_bytes(lambda: LogisticRegression(l1_ratio=l1_ratio).fit(X, y)) < 200e6


def test_strides_may_span_more_than_two_to_the_31_cells(tmp_path):
    """A view of a sparse file: few values are stored, but they lie far apart."""
    mapped = np.memmap(tmp_path / "X", np.float32, "w+", shape=(90, 2**25))
    mapped[:, :4] = X
    assert_allclose(
        LogisticRegression().fit(mapped[:, :4], y).coef_, LogisticRegression().fit(X, y).coef_
    )
    by_columns = mapped[:, :4].T
    assert_allclose(*(cost_and_gradient(Z, y[:4], np.ones(90))[1] for Z in (by_columns, X.T)))


def test_a_result_too_large_for_memory_is_rejected():
    wide = sp.csr_array((np.ones(3000), np.arange(3000), np.arange(3001)), (3000, 2**31 - 1))
    with pytest.raises(MemoryError, match="GB"):
        LogisticRegression().fit(wide, np.arange(3000) % 1000)
