# exp and log1p on vectors. libm's scalar versions would dominate the time of a pass.
# Uses: simd/vector.
#
# They are split into stages, so that a hot loop can apply one stage at a time to a block of values:
# the processor pipelines short dependency chains far better than a long one.

cdef extern from *:
    """
    #define LN2_HIGH 0.6931471803691238 /* 32 bits, so that its multiples are exact */
    #define LN2_LOW 1.9082149292705877e-10
    #define SUBNORMAL_SCALE 0x1p64 /* divided out last, so that a subnormal result is rounded once */
    """
    const double LN2_HIGH, LN2_LOW, SUBNORMAL_SCALE


cdef struct RangeReduced:  # a range-reduced argument, and the power of two that restores it
    vec remainder, power


cdef inline RangeReduced load_reduced(const double* remainder, const double* power, idx i) noexcept nogil:
    return RangeReduced(vload(remainder + i), vload(power + i))


cdef inline void store_reduced(double* remainder, double* power, idx i, RangeReduced x) noexcept nogil:
    vstore(remainder + i, x.remainder)
    vstore(power + i, x.power)


cdef inline RangeReduced reduce_for_exp(vec x) noexcept nogil:
    """For x <= 0: exp(x) = exp(remainder) * power / SUBNORMAL_SCALE, with |remainder| <= log(2) / 2. NaN stays NaN."""
    # Adding 1.5 * 2^52 rounds to an integer k, and leaves k + 1023 + 64 in the low bits.
    cdef double rounding_constant = 6755399441055744.0 + 1087
    x = vat_least(x, vsplat(-746))
    cdef vec shifted = x * 1.4426950408889634 + rounding_constant
    cdef vec k = shifted - rounding_constant
    return RangeReduced((x - k * LN2_HIGH) - k * LN2_LOW, vlow_bits_to_exponent(shifted))


cdef inline vec exp_of(RangeReduced x) noexcept nogil:
    cdef vec r = x.remainder, r2 = r * r, r4 = r2 * r2
    # A Chebyshev fit of (exp(r) - 1 - r) / r^2, by Estrin's scheme.
    cdef vec low = (0.5000000000000001 + 0.16666666666666669 * r) + r2 * (
        0.04166666666662413 + 0.008333333333330062 * r)
    cdef vec high = (0.0013888888917213717 + 0.00019841269863053618 * r) + r2 * (
        2.4801521295954376e-05 + 2.7557268459997064e-06 * r) + r4 * (
        2.7620088445409746e-07 + 2.510038549551032e-08 * r)
    return ((r + r2 * (low + r4 * high)) * x.power + x.power) * (1 / SUBNORMAL_SCALE)


cdef struct Odds:  # exp(-|z|) = unlikely / likely
    vec unlikely, likely


cdef inline Odds odds_of(RangeReduced x) noexcept nogil:
    """exp as a ratio. If the caller divides anyway, this costs half of `exp_of`."""
    # odd / even is a fit of tanh(r / 2) at Chebyshev nodes, to 1e-18. The factor puts their sum and
    # difference just under 2, where rounding costs least.
    cdef double factor = 1.625
    cdef vec r = x.remainder, r2 = r * r
    cdef vec even = factor + r2 * (factor * 0.11110800836958679 + r2 * (factor * 0.0009917532582877045))
    cdef vec odd = factor * 0.5 + r2 * (factor * 0.013887337518127827 + r2 * (factor * 3.3042947003169635e-05))
    return Odds((even + r * odd) * x.power, (even - r * odd) * SUBNORMAL_SCALE)


cdef inline vec sigmoid(vec z, Odds odds) noexcept nogil:
    return vif_negative(z, odds.unlikely, odds.likely) / (odds.unlikely + odds.likely)


cdef inline RangeReduced reduce_for_floats(vec z) noexcept nogil:
    """exp(-z) = 2^remainder * power, with z clamped to the range in which a float32 sigmoid varies."""
    cdef double rounding_constant = 6755399441055744.0 + 1023
    cdef vec exponent = -1.4426950408889634 * vat_most(vat_least(z, vsplat(-200)), vsplat(200))
    cdef vec shifted = exponent + rounding_constant
    return RangeReduced(exponent - (shifted - rounding_constant), vlow_bits_to_exponent(shifted))


cdef inline vec sigmoid_for_floats(RangeReduced x) noexcept nogil:
    """Accurate to 1e-10, which is below float32's rounding error."""
    cdef vec r = x.remainder, r2 = r * r
    cdef vec even = 1.0 + r2 * 0.048033226616291946, odd = 0.34657358962982576 + r2 * 0.0027710414743407313
    return (even - r * odd) / ((even + r * odd) * x.power + (even - r * odd))


cdef inline RangeReduced reduce_for_log1p(vec x) noexcept nogil:
    """For 0 <= x < 1e300: 1 + x = 2^power (1 + remainder), computed without rounding 1 + x."""
    cdef vec biased = vbiased_exponent(x * 1.4142135623730951 + 1.4142135623730951)
    cdef vec scale = vlow_bits_to_exponent((4503599627370496.0 + 2046) - biased)
    return RangeReduced(x * scale + (scale - 1.0), biased - 1023.0)


cdef inline vec log1p_of(RangeReduced x) noexcept nogil:
    cdef vec f = x.remainder, s = f / (2.0 + f)
    cdef vec q = s * s, q2 = q * q
    # log(1 + f) = 2 atanh(s) = f - s (f - tail), with a Chebyshev fit of the series' tail.
    cdef vec tail = q * ((0.666666666666667 + 0.3999999999989889 * q) + q2 * (
        (0.28571428626253836 + 0.22222211089379496 * q) + q2 * (
            (0.1818289243253687 + 0.15331611722055008 * q) + q2 * 0.14617807153417325)))
    return x.power * LN2_HIGH + (f - (s * (f - tail) - x.power * LN2_LOW))


cdef inline vec exp_nonpositive(vec x) noexcept nogil:
    return exp_of(reduce_for_exp(x))


cdef inline vec log1p_nonnegative(vec x) noexcept nogil:
    return log1p_of(reduce_for_log1p(x))


cdef inline vec log_sigmoid(vec z, vec softplus) noexcept nogil:
    """`softplus` is log1p(exp(-|z|))."""
    return -vat_least(-z, vsplat(0)) - softplus
