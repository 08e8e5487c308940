"""A dict, a Series or a list of dicts gives the results and the errors of a frame."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastlogreg import LogisticRegression, Logit

METHODS = "predict_proba", "predict_log_proba", "decision_function"


def test_records_give_the_predictions_of_a_frame(case):
    model, table = case
    table = table.dropna(axis="index")[:30] if model.missing == "drop" else table[:30]
    records = table.astype(object).where(table.notna(), None).to_dict("records")
    for name in METHODS:
        method = getattr(model, name)
        expected = method(table)
        assert_allclose(method(records), expected, rtol=1e-9, atol=1e-9, strict=True)
        for row in (table.iloc[7], table.iloc[7].to_dict()):
            assert_allclose(method(row), expected[7:8], rtol=1e-9, atol=1e-9, strict=True)
    assert_array_equal(model.predict(records), model.predict(table), strict=True)


@pytest.mark.parametrize(
    "options", [{}, {"bins": 3}, {"formula": "~ log(pay) * job + gap"}], ids=str
)
def test_an_ordinary_record_builds_no_frame(table, labels, monkeypatch, options):
    model = LogisticRegression(missing="indicator", **options).fit(table, labels)
    expected = model.predict_proba(table[:30])
    monkeypatch.setattr("fastlogreg._inputs.frames.read_records", None)
    assert_allclose(model.predict_proba(table[:30].to_dict("records")), expected, rtol=1e-8)


@pytest.mark.parametrize("estimator", [LogisticRegression, Logit])
@pytest.mark.parametrize(
    "change",
    [
        {"pay": value}
        for value in (None, np.nan, np.inf, "1.5", 1j, np.float32(0.1), Decimal(2), pd.NA)
    ]
    + [{"job": value} for value in (None, np.nan, " Vet", "new", 3, np.str_("vet"))],
    ids=str,
)
def test_an_unusual_record_gets_the_checks_of_a_frame(table, labels, estimator, change):
    model = estimator().fit(table[["pay", "job"]], labels)
    record = {"job": "vet", "pay": 1.0, "other": "unused"} | change
    try:
        expected = model.predict_proba(pd.DataFrame([record], dtype=object))
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error), match=re.escape(str(error))):
            model.predict_proba(record)
    else:
        assert_allclose(model.predict_proba(record), expected, rtol=1e-12)
    with pytest.raises(ValueError, match=r"lacks columns.*'pay'"):
        model.predict_proba({"job": "vet"})


def test_records_follow_a_changed_model(table, labels):
    X = table[["pay", "job"]]
    model, record = LogisticRegression().fit(X, labels), X.iloc[0].to_dict()
    for change in (
        lambda: None,
        lambda: model.coef_.fill(0.5),
        lambda: model.intercept_.fill(-2),
        lambda: model.fit(table[["job"]], labels),
        model.sparsify,
    ):
        change()
        assert_allclose(model.predict_proba(record), model.predict_proba(X[:1]))
