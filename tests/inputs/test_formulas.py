"""Formulas, against R 4.2 and against columns made by hand."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import RFE
from sklearn.model_selection import cross_val_score

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path

ROWS = np.arange(400)
FRAME = pd.DataFrame(
    {
        "age": 20 + ROWS * 7 % 45,
        "inc": ROWS * 37 % 101,
        "job": np.array(["clerk", "nurse", "vet"])[ROWS // 2 % 3],
        "smoke": np.where(ROWS * 13 % 7 > 3, "yes", "no"),
        "race": (ROWS * ROWS + ROWS // 5) % 3 + 1,
    }
)
FRAME["y"] = (ROWS * 31 % 47 + FRAME.age / 3 + 5 * (FRAME.smoke == "yes") > 40).astype(int)
NEW_ROWS = [
    {"age": 33, "inc": 50.5, "job": "vet", "smoke": "yes", "race": 2},
    {"age": 70, "inc": 104, "job": "clerk", "smoke": "no", "race": 3},
]
# coef(m) and predict(m, NEW_ROWS) of m <- glm(y ~ ..., binomial, FRAME), with C <- factor.
R_FITS = {
    "age * smoke + bs(inc, df=4) + C(race)": (
        "-1.732532 0.03296993 0.6993274 0.3185882 0.09565995 0.1410891 -0.04626804 -0.07307929 "
        "0.1001718 -0.005372387",
        "-0.03412705 0.5801258",
    ),
    "job * smoke + log(inc + 1)": (
        "-0.2502139 0.146041 0.0927994 0.5368708 -0.008160434 -0.09642911 -0.1738954",
        "0.1733958 -0.2881923",
    ),
    "age:job": (
        "-1.266307 0.02977019 0.03144948 0.02858402",
        "-0.3230342 0.8176067",
    ),
    "job + age:job - 1": (
        "-1.818605 -0.9193773 -1.057278 0.04170708 0.02377157 0.02406946",
        "-0.2629859 1.10089",
    ),
    "job:smoke + age - 1": (
        "0.03075771 -1.53571 -1.424291 -1.553575 -1.098645 -0.9262172 -1.066962",
        "-0.05195781 0.61733",
    ),
    "job / smoke": (
        "-0.280302 0.1467706 0.09309042 0.5362353 0.4410161 0.3631022",
        "0.1758907 -0.280302",
    ),
    "age * job * smoke": (
        "-2.162926 0.04591125 1.124003 0.594139 1.03027 -0.02431498 -0.01481294 -0.01437617 "
        "-0.8524791 -0.1395713 0.02189699 0.004381613",
        "0.01833497 1.050861",
    ),
    "poly(age, 2) * job + scale(inc)": (
        "-0.06663114 10.95315 1.919032 0.143758 0.02754758 -0.02164056 -4.68146 -2.797534 "
        "-4.830985 -0.5585886",
        "-0.2904431 1.462614",
    ),
    "job + smoke + I(age ** 2) - 1": (
        "-0.9614233 -0.8232987 -0.9520907 0.4748985 0.0003626633",
        "-0.08225182 0.815627",
    ),
    "bs(inc, df=4):smoke + smoke": (
        "-1.183074 2.27897 1.711898 0.646747 0.9583054 1.212424 -1.144307 -0.8435292 -0.5338538"
        " -1.728151",
        "0.2591691 0.09210112",
    ),
}
FORMULA = "y ~ age * smoke + bs(inc, df=4) + C(race) * job"


def fit_formula(formula, frame=FRAME, alpha=0, **options):
    return LogisticRegression(formula=formula, alpha=alpha, tol=1e-13, **options).fit(frame)


@pytest.mark.parametrize("right_side", R_FITS)
def test_coefficients_and_predictions_match_r(right_side):
    coef, scores = (np.array(text.split(), float) for text in R_FITS[right_side])
    model = fit_formula(f"y ~ {right_side}")
    intercept = [] if right_side.endswith("- 1") else model.intercept_
    assert_allclose(np.append(intercept, model.coef_), coef, rtol=1e-5)
    assert_allclose(model.decision_function(NEW_ROWS), scores, rtol=1e-5)


def test_terms_levels_and_groups_use_the_column_names():
    model = fit_formula("y ~ age * smoke + log(inc+1) + C(race) + poly(inc, 2)")
    assert model.terms_.tolist() == [
        "age", "smoke[yes]", "log(inc + 1)", "race[2]", "race[3]", "poly(inc, 2)[1]",
        "poly(inc, 2)[2]", "age:smoke[yes]",
    ]  # fmt: skip
    assert model.levels_ == {"smoke": ["no", "yes"], "race": [1, 2, 3]}
    assert model.feature_names_in_.tolist() == ["age", "smoke", "inc", "race"]
    assert model._schema.get_term_groups()["age:smoke"] == (range(7, 8), {"age", "smoke"})
    assert model._schema.find_terms(["race", "C(race)"], "test") == [range(3, 5)] * 2


@pytest.mark.parametrize("standardize", [False, True])
def test_a_penalised_formula_keeps_every_level(standardize):
    X = FRAME.drop(columns="y")
    model = LogisticRegression(formula="~ . + job:smoke", tol=1e-12, standardize=standardize).fit(
        X, FRAME.y
    )
    by_hand = LogisticRegression(tol=1e-12, standardize=standardize)
    by_hand.fit(X.assign(cell=X.smoke + X.job), FRAME.y)
    assert_allclose(model.coef_, by_hand.coef_, atol=1e-6)
    assert model.terms_[-2:].tolist() == ["job[nurse]:smoke[yes]", "job[vet]:smoke[yes]"]


def test_only_unpenalised_terms_have_baselines():
    model = fit_formula("y ~ job + age:smoke", alpha=1e9, penalty_factor={"job": 0})
    assert model.terms_.tolist() == ["job[nurse]", "job[vet]", "age:smoke[no]", "age:smoke[yes]"]
    assert_allclose(
        model.predict_proba(FRAME)[:, 1], FRAME.groupby("job").y.transform("mean"), 1e-3
    )


def test_an_unseen_level_adds_nothing_only_to_penalised_terms():
    formula, row = "y ~ age * job + job:smoke", NEW_ROWS[0] | {"job": "cook"}
    model = fit_formula(formula, alpha=1)
    assert_allclose(model.decision_function(row), model.intercept_ + 33 * model.coef_[0, 0])
    for model in fit_formula(formula), fit_formula(formula, alpha=1, handle_unknown="error"):
        with pytest.raises(ValueError, match=r"'job' has levels that were not seen.*'cook'"):
            model.predict(row)


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.table, lambda frame: frame.convert_dtypes(), lambda f: f.to_dict("list")],
)
def test_every_container_gives_the_same_fit(convert):
    model, expected = fit_formula(FORMULA, convert(FRAME)), fit_formula(FORMULA)
    assert_array_equal(model.terms_, expected.terms_)
    assert_allclose(model.predict_proba(convert(FRAME)), expected.predict_proba(FRAME))


def test_the_columns_of_an_array_are_named_x0_and_x1():
    X = FRAME[["age", "inc"]].to_numpy(float)
    model = LogisticRegression(formula="~ x1 + x1:x0", alpha=0).fit(X, FRAME.y)
    assert_allclose(
        model.predict_proba(X), fit_formula("y ~ inc + inc:age").predict_proba(FRAME), 1e-3
    )
    with pytest.raises(TypeError, match=r"formula needs .* sparse"):
        model.fit(sp.csr_array(X), FRAME.y)


@pytest.mark.parametrize(
    ("formula", "equivalent"),
    [
        ("y ~ `my age` + log(`my age`) + Q('inc')", "y ~ age + np.log(age) + inc"),
        ("y ~ scale(scale) + C(C)", "y ~ inc + C(race)"),
        ("I(y > 0) ~ {age ** 2}", "y ~ I(age * age)"),
        ("y ~ C(job, contr.treatment('vet'))", "y ~ I(job == 'clerk') + I(job == 'nurse')"),
        ("y ~ C(race + 10)", "y ~ C(race, levels=[3, 1, 2])"),
        ("y ~ np.where(age > 40, 'old', 'young')", "y ~ I(age > 40)"),
        ("y ~ I(small ** 2)", "y ~ I(age ** 2)"),
    ],
)
def test_equivalent_formulas_give_the_same_probabilities(formula, equivalent):
    aliases = {"my age": FRAME.age, "scale": FRAME.inc, "C": FRAME.race}
    frame = FRAME.assign(**aliases, small=FRAME.age.astype(np.int8))
    first, second = (fit_formula(f, frame).predict_proba(frame[:9]) for f in (formula, equivalent))
    assert_allclose(first, second, rtol=1e-6)


def test_c_sets_the_baseline():
    model = fit_formula("y ~ C(job, contr.treatment('vet')) + C(race, levels=[3, 2, 1])")
    assert model.terms_.tolist() == ["job[clerk]", "job[nurse]", "race[2]", "race[1]"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age +", "formula='y ~ age \\+' is not valid"),
        ("y ~ log(age", "is not valid"),
        ("y ~ log(age,,)", "is not valid"),
        ("", "formula is empty"),
        ("y ~ age + log(wage)", "formula names 'wage': no such column"),
        ("z ~ age", "left side of the formula names 'z'"),
        ("y ~ 1", "formula has no terms"),
        ("~ age", "no left side"),
        ("y + inc ~ age", "must be one column or expression"),
        ("y ~ age | job", "parts separated by"),
        ("y ~ 2:age", "constant 2"),
        ("y ~ spline(age)", "calls 'spline': no such function"),
        ("y ~ age + offset(inc)", "Pass offset="),
        ("y ~ log(job)", "'log\\(job\\)' cannot be evaluated"),
        ("y ~ log(inc)", "'log\\(inc\\)' gives infinity .* in row 0"),
        ("y ~ C(job, contr.sum)", "only levels= and treatment"),
        ("y ~ C(job, contr.treatment('cook'))", "level 'cook', which 'job' lacks"),
        ("y ~ C(race, levels=[1, 2])", "omits the levels 3"),
        ("y ~ I(age - age.mean())", "computes a row from other rows"),
        ("y ~ I(age > np.median(age))", "computes a row from other rows"),
        ("y ~ np.sum(age)", "a value for each of 400 rows"),
    ],
)
def test_a_bad_formula_is_named_and_leaves_the_model_unchanged(formula, message):
    model = fit_formula(FORMULA)
    expected = model.predict_proba(FRAME)
    with pytest.raises(ValueError, match=message):
        model.set_params(formula=formula).fit(FRAME)
    assert_array_equal(model.predict_proba(FRAME), expected)


def test_y_must_agree_with_the_left_side():
    model = LogisticRegression(formula=FORMULA)
    assert len(cross_val_score(model, FRAME, FRAME.y, cv=2, error_score="raise")) == 2
    with pytest.raises(ValueError, match="y differs from the formula's left side"):
        model.fit(FRAME, 1 - FRAME.y)


def test_rows_of_zero_weight_move_no_knot_and_add_no_level():
    padded = pd.concat([FRAME, FRAME[:50].assign(inc=900, job="cook")], ignore_index=True)
    model = LogisticRegression(formula=FORMULA, alpha=0, tol=1e-13)
    model.fit(padded, sample_weight=padded.index < 400)
    assert_allclose(model.coef_, fit_formula(FORMULA).coef_, rtol=1e-5)


def test_cross_validation_and_the_path_take_a_formula():
    expected = fit_formula(FORMULA, alpha=2)
    options = {"formula": FORMULA, "alphas": [2], "tol": 1e-13}
    search = LogisticRegressionCV(scoring="roc_auc", cv=2, **options).fit(FRAME.to_dict("list"))
    path = logistic_path(FRAME, l1_ratio=0, **options)
    assert_allclose([search.coef_, path.coefs[0]], [expected.coef_] * 2, atol=1e-5)
    assert_array_equal(path.terms, expected.terms_)
    assert 0.5 < search.score(FRAME) < 1


def test_a_formula_model_survives_pickle_and_skops():
    skops = pytest.importorskip("skops.io")
    model = fit_formula(f"{FORMULA} + poly(age, 2):job", alpha=1, missing="indicator")
    data = skops.dumps(model)
    assert b"formulaic" not in pickle.dumps(model)
    for loaded in (
        pickle.loads(pickle.dumps(model)),
        skops.loads(data, trusted=skops.get_untrusted_types(data=data)),
    ):
        assert_array_equal(loaded.predict_proba(NEW_ROWS), model.predict_proba(NEW_ROWS))


def test_tools_that_need_a_term_for_each_column_reject_a_formula():
    with pytest.raises(ValueError, match="to_sklearn cannot carry a formula"):
        fit_formula(FORMULA).to_sklearn()
    with pytest.raises(ValueError, match="feature_importances_"):
        RFE(LogisticRegression(formula="~ inc + age")).fit(FRAME[["age", "inc"]], FRAME.y)


def test_a_replacement_reaches_every_term_that_uses_the_variable():
    model = fit_formula(FORMULA)
    variables = model._read_variables(FRAME, y=None)
    assert_array_equal(variables.rows["y"], FRAME.y)
    changes = {"race": 2, "smoke": "yes", "age": 30, "inc": variables.get_values("inc") + 1}
    scores = variables.build_design_matrix(changes).to_centered_array() @ model.coef_[0]
    assert_allclose(scores + model.intercept_, model.decision_function(FRAME.assign(**changes)))


def test_interactions_are_one_entry_a_row():
    rng, row_count = np.random.default_rng(0), 50_000
    columns = {name: rng.integers(0, 200, row_count) for name in ("a", "b")}
    frame = pd.DataFrame(columns | {"x": rng.random(row_count), "y": rng.integers(0, 2, row_count)})
    model = LogisticRegression(formula="y ~ C(a):C(b) + x:C(a)").fit(frame)
    tracemalloc.start()
    design = model._read_variables(frame).build_design_matrix()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (design.n_columns, design.n_dense, design.entries_per_row) == (40_200, 0, 2)
    assert peak_bytes < 100 * row_count
