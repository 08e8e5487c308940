"""Levels that are learned in a fit, and values that are matched to them at prediction."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastlogreg import LogisticRegression, Logit

# 4, 10 and 30 events in the 40 rows of each of three levels.
y = np.concatenate([np.arange(40) < events for events in (4, 10, 30)])


def make_frame(levels, dtype=None):
    return pd.DataFrame({"a": pd.Series(levels, dtype=dtype).repeat(40)}).reset_index(drop=True)


@pytest.mark.parametrize("model", [LogisticRegression(), Logit()], ids=type)
def test_case_and_whitespace_variants_match_the_known_level(model):
    model.fit(make_frame(["own", "rent", "café au lait"]), y)
    variants = pl.DataFrame({"a": ["Rent", " rent", "RENT\t", "Cafe\u0301  au\xa0lait"]})
    known = pl.DataFrame({"a": ["rent"] * 3 + ["café au lait"]})
    assert_array_equal(model.predict_proba(variants), model.predict_proba(known))


def test_a_variant_of_two_levels_matches_neither():
    model = LogisticRegression().fit(make_frame(["own", "rent", "Rent"]), y)
    assert model.decision_function({"a": "RENT"}) == model.intercept_
    assert model.decision_function({"a": " Rent"}) == model.decision_function({"a": "Rent"})


@pytest.mark.parametrize("options", [{"alpha": 0}, {"penalty_factor": {"a": 0}}], ids=str)
def test_a_new_level_of_an_unpenalised_column_is_an_error(options):
    model = LogisticRegression(**options).fit(make_frame(list("abc")), y)
    with pytest.raises(ValueError, match=r"'a' has levels that were not seen.*'q'"):
        model.predict(pd.DataFrame({"a": ["b", "q"]}))


@pytest.mark.parametrize(("fitted", "predicted"), [("f4", "f8"), ("f8", "f4")])
def test_float_levels_match_in_the_narrower_type(fitted, predicted):
    frame = make_frame([0.1, 0.2, 0.3], fitted).astype("category")
    model = LogisticRegression().fit(frame, y)
    actual = model.predict_proba(make_frame([0.1, 0.2, 0.3], predicted))
    assert_array_equal(actual, model.predict_proba(frame))
    assert model.decision_function({"a": 0.1001}) == model.intercept_


@pytest.mark.parametrize(
    "bins",
    [pd.cut([5, 50, 77], 3), pd.cut([5, 50, 77], [0, 40, 60, 120])],
    ids=["none known", "one known"],
)
def test_recomputed_bins_are_an_error(bins):
    frame = pd.DataFrame({"a": pd.cut(np.arange(1, 121), [0, 40, 80, 120])})
    with pytest.raises(ValueError, match=r"'a'.*same categories or bin edges"):
        LogisticRegression().fit(frame, y).predict(pd.DataFrame({"a": bins}))


def test_a_category_with_no_known_level_is_an_error():
    model = LogisticRegression().fit(make_frame(list("abc")), y)
    with pytest.raises(ValueError, match="categories differ"):
        model.predict(make_frame(["p", "q"], "category"))


@pytest.mark.parametrize("argument", ["sample_weight", "trials"])
def test_a_level_of_zero_weight_is_unseen(argument):
    """The oracle is the closed form: each level's log odds."""
    frame = make_frame(list("abc"))
    is_active = (frame.a != "a").to_numpy()
    model = Logit(weight_type="frequency").fit(frame, y & is_active, **{argument: 1 * is_active})
    assert model.terms_.tolist() == ["a[c]"]
    assert_allclose([*model.intercept_, *model.coef_[0]], np.log([1 / 3, 9]))
    with pytest.raises(ValueError, match="not seen in training: 'a'"):
        model.predict(frame)


def test_the_id_check_does_not_depend_on_the_row_count():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"town": [f"town {i}" for i in rng.integers(300, size=3000)]})
    frame["id"], labels = [f"id {i}" for i in range(3000)], np.arange(3000) % 2
    for count in (60, 100, 300, 3000):
        model = LogisticRegression().fit(frame[["town"]][:count], labels[:count])
        assert len(model.terms_) == frame.town[:count].nunique()
        with pytest.raises(ValueError, match=r"^Column 'id'.*like an ID"):
            model.fit(frame[:count], labels[:count])


def test_one_error_names_every_unusable_column():
    frame = make_frame(["1", "2", "n/a"]).assign(
        good=1.0, day=pd.Timestamp("2020-01-01"), key=[f"k{i}" for i in range(120)]
    )
    with pytest.raises(ValueError, match=r"(?s)'a' is text.*'day' holds date.*'key'.*ID"):
        LogisticRegression().fit(frame, y)
