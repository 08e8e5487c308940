"""`fit_groups` against the same models fitted one by one."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastlogreg as fl

FEATURES = ["a", "b", "c", "level"]


def assert_equals_single_fits(estimator, frame, label="y", **arguments):
    columns = [*FEATURES, label, *arguments.values()]
    fits = fl.fit_groups(estimator, frame[[*columns, "g"]], label, groups="g", **arguments)
    probabilities = fits.predict_proba(frame)
    assert fits.groups.tolist() == list("pqrst")
    for index, (group, rows) in enumerate(frame.groupby("g")):
        expected = clone(estimator).fit(rows[columns], label, **arguments)
        assert_array_equal(fits.terms, expected.terms_)
        assert_allclose(fits.coef[index], expected.coef_.squeeze(), atol=1e-6)
        assert_allclose(fits.intercept[index], expected.intercept_.squeeze(), 1e-6, 1e-6)
        assert_allclose(probabilities[rows.index], expected.predict_proba(rows), atol=1e-7)
        assert_allclose(fits[group].predict_proba(rows), expected.predict_proba(rows), atol=1e-7)
        assert fits[group].get_params() == estimator.get_params()
    assert fits.converged.all()
    return fits


def test_groups_equal_single_fits_under_each_option(frame, options):
    estimator = fl.LogisticRegression(**options)
    assert_equals_single_fits(estimator, frame, sample_weight="w", offset="o")


@pytest.mark.parametrize(
    ("estimator", "label"),
    [
        (fl.LogisticRegression(), "k"),
        (fl.LogisticRegression(l1_ratio=1), "k"),
        (fl.LogisticRegression(alpha=0), "k"),
        (fl.Logit(), "k"),
        (fl.Logit(firth=True), "y"),
        (fl.LogisticRegressionCV(alphas=[1, 10], cv=2), "y"),
    ],
    ids=repr,
)
def test_groups_equal_single_fits_of_each_estimator(frame, estimator, label):
    assert_equals_single_fits(estimator, frame, label)


@pytest.mark.parametrize("missing", ["drop", "indicator"])
def test_groups_handle_missing_values_as_single_fits_do(frame, missing):
    frame.loc[::7, "a"] = np.nan
    fits = assert_equals_single_fits(fl.LogisticRegression(missing=missing), frame)
    assert fits["q"].n_dropped_ == (missing == "drop") * frame.a[frame.g == "q"].isna().sum()


def assert_same_state(actual, expected, path):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for name in expected.keys() - {"costs_", "n_iter_", "relative_gap_"}:
            assert_same_state(actual[name], expected[name], f"{path}.{name}")
    elif isinstance(expected, float) or getattr(expected, "dtype", None) == np.float64:
        assert_allclose(actual, expected, 1e-6, 1e-9, err_msg=path)
    else:
        np.testing.assert_equal(actual, expected, path)


@pytest.mark.parametrize(
    "estimator",
    [
        fl.LogisticRegression(fit_intercept=False),
        fl.Logit("~ a * level + c - 1", baseline=True),
        fl.Logit(cov_type="HC3", fit_intercept=False),
    ],
    ids=repr,
)
def test_a_group_has_the_whole_state_of_a_single_fit(frame, estimator):
    """Without an intercept there is no center, which the two fits choose differently."""
    frame["c"] = np.where(frame.g == "q", frame.c > 0, frame.c)
    fits = pickle.loads(pickle.dumps(fl.fit_groups(estimator, frame[FEATURES], frame.y, frame.g)))
    for group, rows in frame.groupby("g"):
        assert_same_state(vars(fits[group]), vars(clone(estimator).fit(rows[FEATURES], rows.y)), "")


def test_logit_groups_have_the_summary_of_a_single_fit(frame):
    frame["b"] += 1e9 * (frame.g == "r")
    fits = fl.fit_groups(fl.Logit("y ~ a + b + level"), frame, groups="g")
    for index, (group, rows) in enumerate(frame.groupby("g")):
        expected = fl.Logit("y ~ a + b + level").fit(rows).summary()
        assert_allclose(fits.std_err[index], expected.std_err[1:], 1e-7)
        assert_allclose(fits[group].summary().to_pandas(), expected.to_pandas(), 1e-6)
    assert fits.to_pandas().loc["t", "std_err[a]"] == pytest.approx(expected.std_err[1])


def test_failed_groups_are_nan_and_named_in_one_warning(frame):
    frame.loc[frame.g == "p", "y"] = True
    frame.loc[frame.g == "q", "a"] = np.inf
    frame.loc[frame.g == "r", "y"] = frame.a > 0
    with pytest.warns(UserWarning, match="2 of 5 groups failed") as caught:
        fits = fl.fit_groups(fl.Logit(), frame[["a", "b"]], frame.y, frame.g)
    (message,) = (str(warning.message) for warning in caught)
    for cause in ("'p': y has only one class", "'q': X has infinity", "'r': The classes are sep"):
        assert cause in message
    assert np.isnan(fits.coef).all(axis=1).tolist() == [True, True, False, False, False]
    assert fits.converged.tolist() == [False, False, False, True, True]
    assert np.isnan(fits.std_err[2, 0])
    is_nan = np.isnan(fits.predict_proba(frame[["a", "b"]], groups=frame.g)).all(axis=1)
    assert_array_equal(is_nan, frame.g.isin(["p", "q"]))
    with pytest.raises(ValueError, match="'p' could not be fitted: y has only one class"):
        fits["p"]


def test_terms_and_classes_that_a_group_lacks_are_aligned(frame):
    frame = frame[~((frame.g == "p") & (frame.level == "v"))]
    frame = frame[~((frame.g == "q") & (frame.level == "u")) & ~((frame.g == "r") & (frame.k == 1))]
    fits = fl.fit_groups(fl.Logit(), frame[["a", "level"]], frame.y, frame.g)
    assert np.isnan(fits.coef[:3]).tolist() == [[0, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert np.isnan(fits.intercept[:3]).tolist() == [0, 1, 0]  # "q" has another baseline
    fits = fl.fit_groups(fl.LogisticRegression(), frame[["a", "level"]], frame.k, frame.g)
    assert_allclose(fits.coef[0, :, 2], 0, atol=1e-12)
    rows = frame[frame.g == "r"]
    expected = fl.LogisticRegression().fit(rows[["a", "level"]], rows.k).predict_proba(rows)
    assert_allclose(fits.predict_proba(rows, rows.g), np.insert(expected, 1, 0, axis=1))


@pytest.mark.parametrize("container", ["polars", "pyarrow", "sparse", "float32", "dict"])
def test_groups_accept_each_container(frame, container):
    frame = frame.assign(y=frame.y & (frame.g != "p") | (frame.g == "p") & (frame.a > 0))
    numbers = frame[["a", "c"]].astype(np.float32)
    X, groups = numbers.assign(g=frame.g), "g"
    if container in ("sparse", "float32"):
        X = sp.coo_array(numbers) if container == "sparse" else numbers.to_numpy()
        groups = frame.g.tolist()
    elif container == "dict":
        X = X.to_dict("list")
    else:
        library = pytest.importorskip(container)
        X = library.from_pandas(X) if container == "polars" else library.table(X)
    estimator = fl.LogisticRegression(penalty_factor=[0, 1])
    with pytest.warns(fl.SeparationWarning, match="'p'"):
        fits = fl.fit_groups(estimator, X, frame.y.tolist(), groups)
    rows = (frame.g == "t").to_numpy()
    expected = clone(estimator).fit(numbers[rows], frame.y[rows]).predict_proba(numbers[rows])
    assert_allclose(fits.predict_proba(X, groups)[rows], expected, atol=1e-7)


def test_groups_take_several_ways_of_clustering(frame):
    frame = frame.assign(u=frame.index % 11, v=frame.index % 13)
    model, rows = fl.Logit("y ~ a", cov_type="cluster"), frame[frame.g == "p"]
    expected = clone(model).fit(rows, clusters=["u", "v"]).summary().std_err[1:]
    for clusters in (["u", "v"], [frame.u, frame.v]):
        assert_allclose(
            fl.fit_groups(model, frame, None, "g", clusters=clusters).std_err[0], expected
        )


def test_each_group_has_its_own_knots(frame):
    model, X = fl.LogisticRegression(bins={"x0": 3}), frame[["a", "c"]].to_numpy()
    fits, rows = fl.fit_groups(model, X, frame.y, frame.g), frame.g == "p"
    expected = clone(model).fit(X[rows], frame.y[rows])
    assert_allclose(fits.coef[0], [np.nan, np.nan, np.nan, expected.coef_[0, -1]])
    assert_allclose(fits.predict_proba(X, frame.g)[rows], expected.predict_proba(X[rows]))


def test_dates_are_groups(frame):
    days = pd.Series(pd.to_datetime(frame.w, unit="D"))
    fits = fl.fit_groups(fl.LogisticRegression(), frame[["a"]], frame.y, days)
    expected = fl.LogisticRegression().fit(frame[["a"]][frame.w == 0], frame.y[frame.w == 0])
    assert_allclose(fits[days.min()].coef_, expected.coef_)


def test_fit_groups_rejects_invalid_arguments(frame):
    X, model = frame[["a"]], fl.LogisticRegression()
    with pytest.raises(ValueError, match="groups has a missing value in row 0"):
        fl.fit_groups(model, X, frame.y, [None, *frame.g[1:]])
    with pytest.raises(ValueError, match="X has 400 rows, but groups has 399"):
        fl.fit_groups(model, X, frame.y, frame.g[1:])
    with pytest.raises(TypeError, match="got 'strata'"):
        fl.fit_groups(model, X, frame.y, frame.g, strata=frame.w)
    with pytest.raises(ValueError, match="only one class"):
        fl.fit_groups(model, X, frame.y, frame.y)
    with pytest.raises(ValueError, match="'z', which fit_groups did not see"):
        fl.fit_groups(model, X, frame.y, frame.g).predict_proba(X[:1], ["z"])
