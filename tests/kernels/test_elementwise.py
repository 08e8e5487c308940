import mpmath
import numpy as np
import pytest

from fastlogreg import log_sigmoid, logistic_loss, reference, sigmoid


def make_scores():
    rng = np.random.default_rng(0)
    near_boundaries = [c + rng.uniform(-1, 1, 150) for c in (-745, -37, 0, 0.88, 37, 708, 745)]
    magnitudes = np.geomspace(1e-300, 1e300, 200)
    return np.concatenate(
        [*near_boundaries, rng.uniform(-40, 40, 3000), magnitudes, -magnitudes, [1000, -1000, 0]]
    )


def compute_max_ulp_error(function, exact, z):
    with mpmath.workdps(50):
        exact_values = [exact(mpmath.mpf(float(x))) for x in z]
        return max(
            abs(float(actual) - expected) / float(np.spacing(z.dtype.type(abs(expected))))
            for actual, expected in zip(function(z), exact_values, strict=True)
        )


def compute_exact_log_sigmoid(z):
    return min(z, 0) - mpmath.log1p(mpmath.exp(-min(abs(z), 5000)))


def test_log_sigmoid_is_within_two_ulp():
    assert compute_max_ulp_error(log_sigmoid, compute_exact_log_sigmoid, make_scores()) <= 2


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="long double is a double here")
@pytest.mark.parametrize(("dtype", "log_limit", "limit"), [("f8", 2, 2.5), ("f4", 0.501, 0.502)])
def test_ulp_error_is_bounded_on_a_million_scores(dtype, log_limit, limit):
    """The largest errors are too rare for a sample small enough for mpmath."""
    z = np.random.default_rng(0).laplace(0.5, 1, 1_000_000).astype(dtype)
    odds = np.exp(-z.astype(np.longdouble))
    for actual, expected, max_ulps in (
        (log_sigmoid(z), -np.log1p(odds), log_limit),
        (sigmoid(z), 1 / (1 + odds), limit),
    ):
        assert (abs(actual - expected) / np.spacing(abs(expected).astype(dtype))).max() <= max_ulps


def test_sigmoid_is_within_three_ulp():
    assert (
        compute_max_ulp_error(
            sigmoid, lambda z: mpmath.exp(compute_exact_log_sigmoid(max(z, -5000))), make_scores()
        )
        <= 3
    )


def test_float32_stays_float32_and_is_rounded_once():
    z = np.linspace(-110, 110, 1001, dtype=np.float32)
    assert log_sigmoid(z).dtype == sigmoid(z).dtype == logistic_loss(z, 1).dtype == np.float32
    assert compute_max_ulp_error(log_sigmoid, compute_exact_log_sigmoid, z) <= 0.501
    assert (
        compute_max_ulp_error(sigmoid, lambda z: mpmath.exp(compute_exact_log_sigmoid(z)), z)
        <= 0.502
    )


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_signed_zeros_give_probability_one_half(dtype):
    z = np.array([0.0, -0.0], dtype)
    np.testing.assert_array_equal(sigmoid(z), 0.5)
    np.testing.assert_allclose(logistic_loss(z, 1), np.log(2), rtol=1e-7)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_infinity_gives_the_limit_and_nan_propagates(dtype):
    z = np.array([-np.inf, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(sigmoid(z), [0, 1, np.nan])
    np.testing.assert_array_equal(log_sigmoid(z), [-np.inf, 0, np.nan])
    np.testing.assert_array_equal(logistic_loss(z, 1), [np.inf, 0, np.nan])
    np.testing.assert_array_equal(logistic_loss(z, 0), [0, np.inf, np.nan])


@pytest.mark.parametrize("n", [*range(18), 255, 257, 200_003])
def test_every_length_matches_the_reference(n):
    rng = np.random.default_rng(n)
    z, y = 5 * rng.standard_normal(n), rng.random(n)
    np.testing.assert_allclose(sigmoid(z), reference.sigmoid(z), rtol=1e-14)
    np.testing.assert_allclose(log_sigmoid(z), reference.log_sigmoid(z), rtol=1e-14)
    np.testing.assert_allclose(logistic_loss(z, y), reference.logistic_loss(z, y), rtol=1e-11)


def test_any_shape_and_layout_matches_the_reference():
    z = np.arange(24.0).reshape(2, 3, 4) - 12
    for variant in (z, z.T, z[:, ::2, ::-1], z.astype(">f8"), z.astype(int), z.tolist()):
        np.testing.assert_allclose(sigmoid(variant), reference.sigmoid(np.array(variant, float)))
    assert sigmoid(0) == 0.5 and np.ndim(sigmoid(0.0)) == 0
    assert logistic_loss([[0.0], [1.0]], [0, 1, 1]).shape == (2, 3)


def test_invalid_scores_and_labels_are_rejected():
    with pytest.raises(TypeError, match="z must hold real numbers"):
        sigmoid(["a"])
    with pytest.raises(ValueError, match="between 0 and 1"):
        logistic_loss([1.0], [-1])
