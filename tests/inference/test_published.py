"""Tables from R's glm and logistf, and from The Elements of Statistical Learning."""

import pandas as pd
from numpy.testing import assert_allclose

from fastlogreg import Logit


def assert_prints_as(values, printed, digits):
    assert_allclose(values, printed, rtol=0, atol=0.51 * 10.0**-digits)


def test_admissions_matches_r_glm(shared_data):
    frame = pd.read_csv(shared_data / "admissions.csv").astype({"rank": "category"})
    summary = Logit().fit(frame[["gre", "gpa", "rank"]], frame.admit).summary()
    assert summary.terms.tolist() == ["intercept", "gre", "gpa", "rank[2]", "rank[3]", "rank[4]"]
    assert_prints_as(
        summary.coef, [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464], 6
    )
    assert_prints_as(
        summary.std_err, [1.139951, 0.001094, 0.331819, 0.316490, 0.345306, 0.417832], 6
    )
    assert_prints_as(
        [summary.null_deviance, summary.deviance, summary.aic], [499.98, 458.52, 470.52], 2
    )


def test_saheart_matches_the_textbook(shared_data):
    frame = pd.read_csv(shared_data / "saheart.csv")
    columns = ["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]
    summary = Logit().fit(frame[columns], frame.chd).summary()
    assert_prints_as(summary.coef, [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043], 3)
    assert_prints_as(summary.std_err, [0.964, 0.006, 0.026, 0.057, 0.225, 0.029, 0.004, 0.010], 3)
    assert_prints_as(summary.deviance, 483.17, 2)


def test_sex2_matches_r_logistf(shared_data):
    frame = pd.read_csv(shared_data / "sex2.csv")
    summary = (
        Logit(firth=True)
        .fit(frame[["age", "oc", "vic", "vicl", "vis", "dia"]], frame.case)
        .summary()
    )
    assert_prints_as(
        summary.coef, [0.120254, -1.105981, -0.068817, 2.268875, -2.111408, -0.788317, 3.096012], 6
    )
    assert_prints_as(
        summary.std_err[:6], [0.476343, 0.414902, 0.434403, 0.538487, 0.532040, 0.408962], 6
    )
    # Printed as 1.505220. Plain NumPy, iterated until nothing changes, gives 1.5052211 as we do.
    assert_prints_as(summary.std_err[6], 1.505220, 5)
    assert_prints_as(
        summary.ci_low,
        [-0.818559, -1.973788, -0.941436, 1.273022, -3.260861, -1.608088, 0.774568],
        6,
    )
    assert_prints_as(
        summary.ci_high, [1.073151, -0.307425, 0.789202, 3.435433, -1.117735, 0.015185, 8.030294], 6
    )
    assert_prints_as(
        summary.p_value[[0, 1, 2, 5, 6]], [0.802027, 0.006143, 0.875191, 0.054497, 0.004952], 6
    )
    assert_prints_as(summary.p_value[3:5] * [1e6, 1e5], [1.679, 1.238], 3)
