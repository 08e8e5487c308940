/* Vector primitives on GCC/Clang vector types, at the width that the compiler flags allow. */
#ifndef FASTLOGREG_VECTOR_H
#define FASTLOGREG_VECTOR_H

#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
#endif
#if LANES > 2
#include <immintrin.h>
#endif

#define PRIMITIVE static inline __attribute__((always_inline, unused))
#define VECTOR_OF(type) __attribute__((vector_size(LANES * sizeof(type))))
#define IN_ARRAY_OF(type) VECTOR_OF(type) __attribute__((aligned(sizeof(type)), may_alias))

typedef double vec VECTOR_OF(double);
typedef uint64_t vbits VECTOR_OF(uint64_t);
typedef double vec_in_array IN_ARRAY_OF(double);
typedef float floats_in_array IN_ARRAY_OF(float);

/* Subtracting zero broadcasts, and is the one operation that compilers may drop. */
PRIMITIVE vec vsplat(double x) { return x - (vec){0}; }
PRIMITIVE vec vload(const double *p) { return *(const vec_in_array *)p; }
PRIMITIVE void vstore(double *p, vec x) { *(vec_in_array *)p = x; }
PRIMITIVE void vstore_floats(float *p, vec x) {
    *(floats_in_array *)p = __builtin_convertvector(x, floats_in_array);
}

/* Vectors of float32, for approximations. Wider ones than these would mostly hold padding. */
#define FLOAT_LANES (LANES == 2 ? 4 : 8)
typedef float fvec __attribute__((vector_size(FLOAT_LANES * sizeof(float))));
typedef fvec fvec_in_array __attribute__((aligned(sizeof(float)), may_alias));
PRIMITIVE fvec fsplat(float x) { return x - (fvec){0}; }
PRIMITIVE fvec fload(const float *p) { return *(const fvec_in_array *)p; }
PRIMITIVE void fstore(float *p, fvec x) { *(fvec_in_array *)p = x; }

/* The _first loads read n < LANES values and nothing beyond them; the other lanes are zero. */
#if LANES == 8
PRIMITIVE vec vload_floats(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
PRIMITIVE vec vload_first(const double *p, ptrdiff_t n) { return _mm512_maskz_loadu_pd((1 << n) - 1, p); }
PRIMITIVE vec vload_first_floats(const float *p, ptrdiff_t n) {
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps((1 << n) - 1, p));
}
PRIMITIVE vbits vload_shorts(const uint16_t *p) {
    return (vbits)_mm512_cvtepu16_epi64(_mm_loadu_si128((const __m128i *)p));
}
PRIMITIVE vec vgather(const double *p, ptrdiff_t s) {
    return (vec){p[0], p[s], p[2 * s], p[3 * s], p[4 * s], p[5 * s], p[6 * s], p[7 * s]};
}
PRIMITIVE __m256d vfold(vec x) { return _mm512_castpd512_pd256(x) + _mm512_extractf64x4_pd(x, 1); }
PRIMITIVE unsigned vnonzero(vec x) { return _mm512_cmp_pd_mask(x, vsplat(0), _CMP_NEQ_UQ); }
#elif LANES == 4
PRIMITIVE vec vload_floats(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
PRIMITIVE vec vload_first(const double *p, ptrdiff_t n) {
    return _mm256_maskload_pd(p, _mm256_cmpgt_epi64(_mm256_set1_epi64x(n), _mm256_setr_epi64x(0, 1, 2, 3)));
}
PRIMITIVE vec vload_first_floats(const float *p, ptrdiff_t n) {
    return _mm256_cvtps_pd(_mm_maskload_ps(p, _mm_cmpgt_epi32(_mm_set1_epi32(n), _mm_setr_epi32(0, 1, 2, 3))));
}
PRIMITIVE vbits vload_shorts(const uint16_t *p) {
    return (vbits)_mm256_cvtepu16_epi64(_mm_loadl_epi64((const __m128i *)p));
}
PRIMITIVE vec vgather(const double *p, ptrdiff_t s) { return (vec){p[0], p[s], p[2 * s], p[3 * s]}; }
PRIMITIVE __m256d vfold(vec x) { return x; }
PRIMITIVE unsigned vnonzero(vec x) { return _mm256_movemask_pd((vec)(x != 0)); }
#else
PRIMITIVE vec vload_floats(const float *p) { return (vec){p[0], p[1]}; }
PRIMITIVE vec vload_first(const double *p, ptrdiff_t n) { return (vec){p[0], 0}; }
PRIMITIVE vec vload_first_floats(const float *p, ptrdiff_t n) { return (vec){p[0], 0}; }
PRIMITIVE vbits vload_shorts(const uint16_t *p) { return (vbits){p[0], p[1]}; }
PRIMITIVE vec vgather(const double *p, ptrdiff_t s) { return (vec){p[0], p[s]}; }
PRIMITIVE unsigned vnonzero(vec x) { return (x[0] != 0) | (x[1] != 0) << 1; }
#endif

PRIMITIVE void vscatter(double *p, ptrdiff_t stride, vec x) {
    for (int i = 0; i < LANES; i++) p[i * stride] = x[i];
}

PRIMITIVE double vsum(vec x) {
    double sum = x[0];
    for (int i = 1; i < LANES; i++) sum += x[i];
    return sum;
}

/* Adds the sums of four vectors to out[0..3]. */
PRIMITIVE void vadd_sums(double *out, vec a, vec b, vec c, vec d) {
#if LANES > 2
    __m256d ab = _mm256_hadd_pd(vfold(a), vfold(b)), cd = _mm256_hadd_pd(vfold(c), vfold(d));
    __m256d sums = _mm256_permute2f128_pd(ab, cd, 0x21) + _mm256_blend_pd(ab, cd, 0xc);
    _mm256_storeu_pd(out, _mm256_loadu_pd(out) + sums);
#else
    vstore(out, vload(out) + ((vec){a[0], b[0]} + (vec){a[1], b[1]}));
    vstore(out + 2, vload(out + 2) + ((vec){c[0], d[0]} + (vec){c[1], d[1]}));
#endif
}

PRIMITIVE vec vselect(vbits mask, vec if_true, vec if_false) {
#if LANES == 4
    return _mm256_blendv_pd(if_false, if_true, (vec)mask);
#else
    return (vec)((mask & (vbits)if_true) | (~mask & (vbits)if_false));
#endif
}
PRIMITIVE vec vif_less(vec a, vec b, vec if_true, vec if_false) { return vselect((vbits)(a < b), if_true, if_false); }
PRIMITIVE vec vif_equal(vec a, vec b, vec if_true, vec if_false) { return vselect((vbits)(a == b), if_true, if_false); }
/* The result is unspecified where x is -0 or NaN. */
PRIMITIVE vec vif_negative(vec x, vec if_true, vec if_false) {
    return vselect(LANES == 4 ? (vbits)x : (vbits)(x < 0), if_true, if_false); /* AVX2 selects by the sign bit */
}
PRIMITIVE vec vabs(vec x) { return (vec)((vbits)x & INT64_MAX); }

/* Maximum and minimum. Both return x if either argument is NaN. */
PRIMITIVE vec vat_least(vec x, vec floor) {
#if LANES == 8
    return _mm512_max_pd(floor, x);
#elif LANES == 4
    return _mm256_max_pd(floor, x);
#else
    return vif_less(x, floor, floor, x);
#endif
}
PRIMITIVE vec vat_most(vec x, vec ceiling) {
#if LANES == 8
    return _mm512_min_pd(ceiling, x);
#elif LANES == 4
    return _mm256_min_pd(ceiling, x);
#else
    return vif_less(ceiling, x, ceiling, x);
#endif
}

/* Conversions between a number's exponent field and the low bits of its significand. */
PRIMITIVE vec vlow_bits_to_exponent(vec x) { return (vec)((vbits)x << 52); }
PRIMITIVE vec vbiased_exponent(vec x) { return (vec)((vbits)x >> 52 | (vbits)vsplat(0x1p52)) - 0x1p52; }

/* A quantized value is the top 16 bits of a double: the full range, with a relative error of 6%. */
PRIMITIVE vec vload_quantized(const uint16_t *p) { return (vec)(vload_shorts(p) << 48); }
PRIMITIVE uint16_t quantize(double x) { return (union { double x; uint64_t bits; }){x}.bits >> 48; }
PRIMITIVE double dequantize(uint16_t m) { return (union { uint64_t bits; double x; }){(uint64_t)m << 48}.x; }

/* The address may lie past the end of an array, so it is formed as an integer. */
PRIMITIVE void prefetch(const void *p, ptrdiff_t bytes_ahead) {
    __builtin_prefetch((const void *)((uintptr_t)p + bytes_ahead), 0, 3);
}
PRIMITIVE void prefetch_once(const void *p, ptrdiff_t bytes_ahead) {
    __builtin_prefetch((const void *)((uintptr_t)p + bytes_ahead), 0, 0);
}
PRIMITIVE int count_trailing_zeros(unsigned mask) { return __builtin_ctz(mask); }

#ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void);
#define yield_core SwitchToThread
#else
#include <sched.h>
#define yield_core sched_yield
#endif

/* 0 for the baseline, 1 with AVX2 and FMA, 2 with AVX-512; the OS must save those registers too. */
#if defined(__x86_64__)
/* Not from <cpuid.h>, whose macros clash with Windows' <intrin.h>. */
typedef struct { unsigned a, b, c, d; } cpu_registers;
PRIMITIVE cpu_registers query_cpuid(unsigned leaf) {
    cpu_registers r;
    __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "0"(leaf), "2"(0));
    return r;
}
PRIMITIVE int cpu_level(void) {
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28, avx2 = 1u << 5;
    const unsigned avx512_f_dq_vl = 1u << 16 | 1u << 17 | 1u << 31;
    unsigned enabled_state, unused;
    if (query_cpuid(0).a < 7 || (query_cpuid(1).c & fma_osxsave_avx) != fma_osxsave_avx) return 0;
    __asm__ volatile("xgetbv" : "=a"(enabled_state), "=d"(unused) : "c"(0)); /* faults without OSXSAVE */
    const unsigned features = query_cpuid(7).b;
    if ((enabled_state & 6) != 6 || !(features & avx2)) return 0;
    return (enabled_state & 0xe0) == 0xe0 && (features & avx512_f_dq_vl) == avx512_f_dq_vl ? 2 : 1;
}
#else
PRIMITIVE int cpu_level(void) { return 0; }
#endif

#endif
