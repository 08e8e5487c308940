# Cython declarations of vector.h, and basic loops over vectors.
# Uses: simd/vector.h.
#
# `vec` is declared as a double, so that Cython accepts arithmetic operators on it.
# Loops over vectors use `for ... from ... by LANES`: `range` needs a literal step to become C.

cdef extern from "simd/vector.h" nogil:
    enum: LANES
    ctypedef double vec
    enum: FLOAT_LANES
    ctypedef float fvec
    fvec fsplat(float)
    fvec fload(const float*)
    void fstore(float*, fvec)
    vec vsplat(double)
    vec vload(const double*)
    vec vload_floats(const float*)
    vec vload_first(const double*, idx)
    vec vload_first_floats(const float*, idx)
    vec vload_quantized(const uint16_t*)
    vec vgather(const double*, idx)
    void vstore(double*, vec)
    void vstore_floats(float*, vec)
    void vscatter(double*, idx, vec)
    double vsum(vec)
    void vadd_sums(double*, vec, vec, vec, vec)
    unsigned vnonzero(vec)
    vec vif_less(vec, vec, vec, vec)
    vec vif_equal(vec, vec, vec, vec)
    vec vif_negative(vec, vec, vec)
    vec vabs(vec)
    vec vat_least(vec, vec)
    vec vat_most(vec, vec)
    vec vlow_bits_to_exponent(vec)
    vec vbiased_exponent(vec)
    uint16_t quantize(double)
    double dequantize(uint16_t)
    void prefetch(const void*, idx)
    void prefetch_once(const void*, idx)
    int count_trailing_zeros(unsigned)
    int yield_core()
    int cpu_level()

ctypedef fused real:
    float
    double


def detect_instruction_set():
    """0 for the baseline, 1 for AVX2 and 2 for AVX-512."""
    return cpu_level()


cdef inline idx round_up(idx n, idx multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline vec load(const real* p, idx n) noexcept nogil:
    """Load min(n, LANES) values as doubles. The other lanes are zero."""
    if real is float:
        return vload_floats(p) if n >= LANES else vload_first_floats(p, n)
    else:
        return vload(p) if n >= LANES else vload_first(p, n)


cdef inline void store(real* p, idx n, vec x) noexcept nogil:
    cdef double lanes[LANES]
    cdef idx i
    if n < LANES:
        vstore(lanes, x)
        for i in range(n):
            p[i] = <real>lanes[i]
    elif real is float:
        vstore_floats(p, x)
    else:
        vstore(p, x)


cdef inline void vadd(double* p, vec x) noexcept nogil:
    vstore(p, vload(p) + x)


cdef inline void add_multiple(double* out, double factor, const double* x, idx n) noexcept nogil:
    """out += factor * x, in full vectors: both arrays need a capacity of `n` rounded up to LANES."""
    cdef idx i
    for i from 0 <= i < n by LANES:
        vadd(out + i, factor * vload(x + i))


cdef inline double sum_values(const double* x, idx n) noexcept nogil:
    cdef vec result = vsplat(0)
    cdef idx i, vector_end = n - n % (4 * LANES)
    for i from 0 <= i < vector_end by 4 * LANES:
        result += (vload(x + i) + vload(x + i + LANES)) + (vload(x + i + 2 * LANES) + vload(x + i + 3 * LANES))
    for i from vector_end <= i < n by LANES:
        result += load(x + i, n - i)
    return vsum(result)


cdef inline double dot(const double* x, const double* y, idx n) noexcept nogil:
    cdef vec result = vsplat(0)
    cdef vec second_sum = result
    cdef idx i, vector_end = n - n % (2 * LANES)
    for i from 0 <= i < vector_end by 2 * LANES:
        result += vload(x + i) * vload(y + i)
        second_sum += vload(x + i + LANES) * vload(y + i + LANES)
    for i from vector_end <= i < n by LANES:
        result += load(x + i, n - i) * load(y + i, n - i)
    return vsum(result + second_sum)


cdef idx find_nonzeros(const real* x, idx n, idx* indices) noexcept nogil:
    cdef idx i = 0, v, count = 0
    cdef unsigned mask
    while i < n:
        mask = 0
        if i + 32 <= n:
            for v from 0 <= v < 32 by LANES:
                mask |= vnonzero(load(x + i + v, LANES)) << v
        else:
            for v from 0 <= v < n - i by LANES:
                mask |= vnonzero(load(x + i + v, n - i - v)) << v
        while mask:
            indices[count] = i + count_trailing_zeros(mask)
            count, mask = count + 1, mask & (mask - 1)
        i += 32
    return count
