/* The only file that knows the instruction set: a vector of `real`, and what can be done with one.
 *
 * The compiler's flags choose AVX-512, AVX2 or 16-byte vectors (SSE2, NEON); TMVA_DNN_DOUBLE chooses float64.
 * Valid as C and as C++, with gcc and clang.
 */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define SIMD static inline __attribute__((always_inline, unused))

#ifdef TMVA_DNN_DOUBLE
typedef double real;
typedef int64_t real_bits;
#define BY_TYPE(single, twice) twice
#else
typedef float real;
typedef int32_t real_bits;
#define BY_TYPE(single, twice) single
#endif

/* A product's tile is at most PANEL_VECTORS wide, and keeps at most ACCUMULATORS vectors in registers. */
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, PANEL_VECTORS = 4, ACCUMULATORS = 24 };
#define X86(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(__AVX2__) && defined(__FMA__)
enum { VECTOR_BYTES = 32, PANEL_VECTORS = 3, ACCUMULATORS = 12 };
#define X86(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
#elif defined(__x86_64__)
enum { VECTOR_BYTES = 16, PANEL_VECTORS = 2, ACCUMULATORS = 10 };
#define X86(name) BY_TYPE(_mm_##name##_ps, _mm_##name##_pd)
#else
enum { VECTOR_BYTES = 16, PANEL_VECTORS = 4, ACCUMULATORS = 20 };
#endif
enum { LANES = VECTOR_BYTES / sizeof(real) };

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits vec_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef real loose_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

/* ---- Memory ---- */

SIMD vec v_load(const real *p) { return *(const loose_vec *)p; }
SIMD void v_store(real *p, vec v) { *(loose_vec *)p = v; }
SIMD vec v_zero(void) { vec zero = {0}; return zero; }
SIMD vec v_splat(real x) { return x - v_zero(); }
SIMD vec_bits v_lane_numbers(void) {
    vec_bits numbers = {0};
    for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

/* The first n <= LANES elements. No byte beyond them is touched, and the other lanes load as zero. */
#if defined(__AVX512F__)
SIMD vec v_load_some(const real *p, int n) { return X86(maskz_loadu)((1u << n) - 1, p); }
SIMD void v_store_some(real *p, int n, vec v) { X86(mask_storeu)(p, (1u << n) - 1, v); }
#elif defined(__AVX2__) && defined(__FMA__)
SIMD vec v_load_some(const real *p, int n) { return X86(maskload)(p, (__m256i)(v_lane_numbers() < n)); }
SIMD void v_store_some(real *p, int n, vec v) { X86(maskstore)(p, (__m256i)(v_lane_numbers() < n), v); }
#else
SIMD vec v_load_some(const real *p, int n) {
    vec v = v_zero();
    for (int i = 0; i < LANES; i++) if (i < n) v[i] = p[i];
    return v;
}
SIMD void v_store_some(real *p, int n, vec v) {
    for (int i = 0; i < LANES; i++) if (i < n) p[i] = v[i];
}
#endif

/* Vector i of an array of n elements, whose last vector may be short. */
SIMD ptrdiff_t v_count(ptrdiff_t n) { return (ptrdiff_t)((size_t)(n + LANES - 1) / LANES); }
SIMD vec v_get(const real *p, ptrdiff_t i, ptrdiff_t n) {
    return __builtin_expect(n - i * LANES >= LANES, 1) ? v_load(p + i * LANES)
                                                       : v_load_some(p + i * LANES, (int)(n - i * LANES));
}
SIMD void v_put(real *p, ptrdiff_t i, ptrdiff_t n, vec v) {
    if (__builtin_expect(n - i * LANES >= LANES, 1)) v_store(p + i * LANES, v);
    else v_store_some(p + i * LANES, (int)(n - i * LANES), v);
}

/* Hints to fetch a cache line, for reading or for writing. Any address is allowed. */
SIMD void prefetch(const void *p) { __builtin_prefetch(p); }
SIMD void prefetch_far(const void *p) { __builtin_prefetch(p, 0, 2); } /* to the second-level cache */
#if defined(__x86_64__)
SIMD void prefetch_to_write(const void *p) { __asm__ volatile("prefetchw (%0)" : : "r"(p)); }
#else
SIMD void prefetch_to_write(const void *p) { __builtin_prefetch(p, 1); }
#endif

/* p itself. The compiler cannot see that, and so works out addresses from p on the spot, where it would otherwise
 * keep more of them ready than it has registers. */
SIMD real *unforeseen(const real *p) { __asm__("" : "+r"(p)); return (real *)p; }

/* ---- Arithmetic ---- */

#define LANEWISE(name, function) \
    SIMD vec name(vec x) { for (int i = 0; i < LANES; i++) x[i] = BY_TYPE(function##f, function)(x[i]); return x; }

/* v_if_greater is a > b ? yes : no, and v_if_equal alike. v_max and v_min give b if either argument is NaN. */
#if defined(__AVX512F__)
#define COMPARE(a, b, how) BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, how)
SIMD vec v_if_greater(vec a, vec b, vec yes, vec no) { return X86(mask_blend)(COMPARE(a, b, _CMP_GT_OQ), no, yes); }
SIMD vec v_if_equal(vec a, vec b, vec yes, vec no) { return X86(mask_blend)(COMPARE(a, b, _CMP_EQ_OQ), no, yes); }
#undef COMPARE
#else
SIMD vec v_blend(vec_bits mask, vec yes, vec no) { return (vec)((mask & (vec_bits)yes) | (~mask & (vec_bits)no)); }
SIMD vec v_if_greater(vec a, vec b, vec yes, vec no) { return v_blend((vec_bits)(a > b), yes, no); }
SIMD vec v_if_equal(vec a, vec b, vec yes, vec no) { return v_blend((vec_bits)(a == b), yes, no); }
#endif

#ifdef X86
SIMD vec v_max(vec a, vec b) { return X86(max)(a, b); }
SIMD vec v_min(vec a, vec b) { return X86(min)(a, b); }
SIMD vec v_sqrt(vec x) { return X86(sqrt)(x); }
#else
SIMD vec v_max(vec a, vec b) { return v_if_greater(a, b, a, b); }
SIMD vec v_min(vec a, vec b) { return v_if_greater(b, a, a, b); }
LANEWISE(v_sqrt, sqrt)
#endif

#if defined(__AVX512F__) || (defined(__AVX2__) && defined(__FMA__))
enum { FUSED = 1 };
SIMD vec v_fma(vec a, vec b, vec c) { return X86(fmadd)(a, b, c); }
#elif defined(__aarch64__)
enum { FUSED = 1 };
SIMD vec v_fma(vec a, vec b, vec c) { return BY_TYPE(vfmaq_f32, vfmaq_f64)(c, a, b); }
#else
enum { FUSED = 0 };
SIMD vec v_fma(vec a, vec b, vec c) { return a * b + c; }
#endif

/* A bit for each lane that is not zero, which NaN is not. */
SIMD uint64_t v_nonzero(vec x) {
#if defined(__AVX512F__)
    return BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(x, v_zero(), _CMP_NEQ_UQ);
#elif defined(X86)
    return (uint64_t)X86(movemask)((vec)(x != v_zero()));
#else
    uint64_t bits = 0;
    for (int i = 0; i < LANES; i++) bits |= (uint64_t)(x[i] != 0) << i;
    return bits;
#endif
}

SIMD vec v_abs(vec x) { return (vec)((vec_bits)x & ~(vec_bits)(-v_zero())); }
/* The largest power of two that x >= 0 reaches. That of NaN is infinite. */
SIMD vec v_power_of_two(vec x) { return (vec)((vec_bits)x & (vec_bits)v_splat(INFINITY)); }
SIMD vec v_clamp(vec x, real low, real high) { return v_min(v_splat(high), v_max(v_splat(low), x)); }
SIMD vec v_max_or_nan(vec a, vec b) { return v_if_equal(a, a, v_max(a, b), a); }
SIMD real v_sum(vec x) {
#if defined(__AVX512F__)
    return X86(reduce_add)(x);
#else
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) x[i] += x[i + half];
    return x[0];
#endif
}

/* The largest lane. If one is NaN, any of them. */
SIMD real v_largest(vec x) {
#if defined(__AVX512F__)
    return X86(reduce_max)(x);
#else
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) x[i] = x[i + half] > x[i] ? x[i + half] : x[i];
    return x[0];
#endif
}

/* Transposes a square of LANES vectors by interleaving its halves log2(LANES) times. */
SIMD vec v_interleave(vec a, vec b, int half) {
#ifdef __clang__
    vec mixed = v_zero();
    for (int i = 0; i < LANES; i++) mixed[i] = (i & 1 ? b : a)[half * LANES / 2 + i / 2];
    return mixed;
#else
    vec_bits i = v_lane_numbers();
    return __builtin_shuffle(a, b, (i >> 1) + (i & 1) * (int)LANES + half * LANES / 2);
#endif
}
SIMD void v_transpose(vec *rows) {
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec next[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) next[i] = v_interleave(rows[i / 2], rows[i / 2 + LANES / 2], i & 1);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
}

/* ---- Functions. Each gives NaN for NaN and its limit for an infinity, and is within 4 ulp unless it says more. ---- */

#define POLYNOMIAL(result, x, ...) \
    static const double terms[] = {__VA_ARGS__}; \
    vec result = v_splat((real)terms[0]); \
    _Pragma("GCC unroll 20") \
    for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) result = v_fma(result, x, v_splat((real)terms[i]))

/* Writes exp(x) as (1 + p) 2^n. Returns p, and sets *power to 2^(n + shift), which may be 0 or infinity. */
SIMD vec v_exp_parts(vec x, int shift, vec *power) {
    const vec rounder = v_splat((real)(BY_TYPE(12582912.0 + 127, 6755399441055744.0 + 1023) + shift));
    vec rounded = v_fma(x, v_splat((real)1.4426950408889634), rounder), n = rounded - rounder;
    vec r = v_fma(n, v_splat((real)BY_TYPE(-0.693359375, -0.6931471803691238)), x);
    r = v_fma(n, v_splat((real)BY_TYPE(2.12194440e-4, -1.9082149292705877e-10)), r);
#ifdef TMVA_DNN_DOUBLE
    POLYNOMIAL(q, r, 1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040,
               1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2);
#else
    POLYNOMIAL(q, r, 0.00139262508, 0.00836323288, 0.0416665542, 0.166665767, 0.5);
#endif
    typedef BY_TYPE(uint32_t, uint64_t) unsigned_bits __attribute__((vector_size(VECTOR_BYTES)));
    *power = (vec)((unsigned_bits)rounded << BY_TYPE(23, 52));
    return v_fma(r * r, q, r);
}

/* Results below twice the smallest normal number are 0. */
SIMD vec v_exp(vec x) {
    vec half, p = v_exp_parts(v_clamp(x, BY_TYPE(-87.5f, -708.5), BY_TYPE(89.5f, 710.5)), -1, &half);
    return v_fma(p, v_splat(2), v_splat(2)) * half;
}

/* exp(x) - 1 for x <= 40; larger arguments count as 40. */
SIMD vec v_expm1(vec x) {
    vec power, p = v_exp_parts(v_clamp(x, -40, 40), 0, &power);
    return v_fma(p, power, power - 1);
}

SIMD vec v_sigmoid(vec x) { return 1 / (1 + v_exp(-x)); }

#ifdef TMVA_DNN_DOUBLE
SIMD vec v_tanh(vec x) { vec e = v_expm1(x + x); return e / (e + 2); }
SIMD vec v_gate(vec x) { return v_sigmoid(x); }
#else
/* k tanh(k x) for a power of two k, as a ratio of polynomials with a relative error below 4e-7. The argument is cut
 * off at the first number for which the ratio comes out as 1. */
SIMD vec v_scaled_tanh(vec x, float k) {
    const float limit = (FUSED ? 8.03638077f : 8.03213882f) / k, k2 = k * k, k4 = k2 * k2;
    x = v_clamp(x, -limit, limit);
    vec s = x * x;
    vec p = v_fma(s, v_splat(1.52924482e-08f * k4 * k4 * k2), v_splat(2.19391153e-05f * k4 * k4));
    vec q = v_fma(s, v_splat(8.54768924e-07f * k4 * k4), v_splat(0.000341571772f * k4 * k2));
    p = v_fma(v_fma(p, s, v_splat(0.00357431279f * k4 * k2)), s, v_splat(0.134467949f * k4));
    q = v_fma(v_fma(q, s, v_splat(0.0261748018f * k4)), s, v_splat(0.467801242f * k2));
    return x * v_fma(p, s, v_splat(k2)) / v_fma(q, s, v_splat(1));
}
SIMD vec v_tanh(vec x) { return v_scaled_tanh(x, 1); }

/* The sigmoid where only its absolute error counts, which is below 2e-7. */
SIMD vec v_gate(vec x) { return v_scaled_tanh(x, 0.5f) + 0.5f; }
#endif

/* log(1 + exp(x)), through log(1 + u) = 2 atanh(u / (2 + u)) for 0 <= u <= 1. */
SIMD vec v_softplus(vec x) {
    vec u = v_exp(-v_abs(x)), s = u / (u + 2), square = s * s, series = v_zero();
#pragma GCC unroll 20
    for (int k = BY_TYPE(13, 33); k > 0; k -= 2) series = v_fma(series, square, v_splat((real)(2.0 / k)));
    return v_fma(s, series, v_max(v_zero(), x));
}

#ifdef TMVA_DNN_DOUBLE
LANEWISE(v_erfc, erfc)
#else
/* The absolute error is below 4e-7. */
SIMD vec v_erfc(vec x) {
    vec t = 2 / (2 + v_abs(x));
    POLYNOMIAL(q, t, -0.059714919, 0.28776831, -0.493863649, 0.285697711, -0.0318417578, 0.204853655, 0.242572893,
               0.282445042, 0.282082674);
    vec tail = t * q * v_exp(-x * x);
    return v_if_greater(v_zero(), x, 2 - tail, tail);
}
#endif

LANEWISE(v_log, log)
LANEWISE(v_sin, sin)
LANEWISE(v_cos, cos)
SIMD vec v_pow(vec x, vec y) {
    for (int i = 0; i < LANES; i++) x[i] = BY_TYPE(powf, pow)(x[i], y[i]);
    return x;
}

/* ---- 8-bit products, for float32 only. A lane holds four bytes or an int32 in place of a number. ---- */

SIMD vec v_from_integers(vec sums) { return __builtin_convertvector((vec_bits)sums, vec); }

/* Rounds numbers from 0 to 255, ties to even, and stores LANES bytes. */
SIMD void v_store_bytes(unsigned char *p, vec x) {
    typedef unsigned char vec_bytes __attribute__((vector_size(LANES)));
    vec_bytes bytes = __builtin_convertvector((vec_bits)(x + 12582912.0f), vec_bytes);
    memcpy(p, &bytes, LANES);
}

/* Adds to each lane of `sums` the products of the four unsigned bytes at `a` with the lane's four signed bytes in `b`.
 * No partial sum saturates. `vnni` needs the processor feature of that name that goes with the vector width. */
SIMD vec v_dot_bytes(const real *a, vec b, vec sums, int vnni) {
    typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
    typedef int16_t signed_halves __attribute__((vector_size(VECTOR_BYTES)));
    int32_t word;
    memcpy(&word, a, sizeof word);
    vec_bits words = word + (vec_bits)v_zero();
#if defined(__AVX512F__)
#define VNNI "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(words), "v"(b)
#define PAIRS(x, y) (vec_bits)_mm512_madd_epi16((__m512i)(x), (__m512i)(y))
#elif defined(__AVX2__) && defined(__FMA__)
#define VNNI "%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(words), "x"(b)
#define PAIRS(x, y) (vec_bits)_mm256_madd_epi16((__m256i)(x), (__m256i)(y))
#elif defined(__x86_64__)
#define PAIRS(x, y) (vec_bits)_mm_madd_epi16((__m128i)(x), (__m128i)(y))
#else
#define PAIRS(x, y) (vec_bits)vpaddlq_s16((int16x8_t)(x) * (int16x8_t)(y)) /* a product of two bytes fits 16 bits */
#endif
#ifdef VNNI
    if (vnni) {
        __asm__(VNNI);
        return sums;
    }
#endif
    (void)vnni;
    vec_bits even = PAIRS((halves)words & 255, (signed_halves)((halves)b << 8) >> 8);
    return (vec)((vec_bits)sums + even + PAIRS((halves)words >> 8, (signed_halves)b >> 8));
#undef VNNI
#undef PAIRS
}

/* ---- Four vectors in the room of three, for float32 only ---- */

/* Rounds numbers of under 2^31 - 2^9 in size to 24 bits. The lowest byte of each of the first three carries one of the
 * fourth's. It is read as a part of its host, whose other bytes are rounded to suit it. */
SIMD void v_narrow(vec *four) {
    vec_bits guest = __builtin_convertvector(four[3], vec_bits) + 128;
    for (int i = 0; i < 3; i++) {
        vec_bits byte = guest >> 8 * (i + 1) & 255, host = __builtin_convertvector(four[i], vec_bits);
        four[i] = (vec)(((host - byte + 128) & ~255) | byte);
    }
}

SIMD void v_widen(vec *four) {
    typedef BY_TYPE(uint32_t, uint64_t) words __attribute__((vector_size(VECTOR_BYTES)));
#if defined(__AVX512F__)
    const __m512i lowest = _mm512_set4_epi32(0x0c0c0c0c, 0x08080808, 0x04040404, 0);
    __asm__("" : "+v"(four[0]), "+v"(four[1]), "+v"(four[2])); /* or each would be loaded twice */
    __m512i guest = (__m512i)((words)four[2] << 24);
    guest = _mm512_mask_shuffle_epi8(guest, 0x4444444444444444, (__m512i)four[1], lowest);
    guest = _mm512_mask_shuffle_epi8(guest, 0x2222222222222222, (__m512i)four[0], lowest);
#else
    words guest = (words)four[2] << 24 | ((words)four[1] & 255) << 16 | ((words)four[0] & 255) << 8;
#endif
    four[3] = (vec)guest;
    for (int i = 0; i < 4; i++) four[i] = v_from_integers(four[i]);
}

/* ---- The processor ---- */

/* float_mode_set(float_mode() | FLUSH_DENORMALS) makes denormal numbers count as zero, and so as fast as others. */
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 };
SIMD uint64_t float_mode(void) { return _mm_getcsr(); }
SIMD void float_mode_set(uint64_t mode) { _mm_setcsr((unsigned)mode); }
SIMD void spin_pause(void) { _mm_pause(); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 };
SIMD uint64_t float_mode(void) { uint64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
SIMD void float_mode_set(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
SIMD void spin_pause(void) { __asm__ volatile("isb"); }
#endif

enum { HAS_AVX2 = 1, HAS_AVX512 = 2, HAS_AVX2_VNNI = 4, HAS_AVX512_VNNI = 8, IS_AMD = 16 };
SIMD unsigned processor_features(void) {
#if defined(__x86_64__)
    int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    int avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    unsigned leaf = 7, b, subleaf = 1, d; /* not every compiler has a name for AVX-VNNI, which is bit 4 here */
    __asm__("cpuid" : "+a"(leaf), "=b"(b), "+c"(subleaf), "=d"(d));
    return avx2 * HAS_AVX2 | (avx2 && avx512) * HAS_AVX512 | (avx2 && leaf & 16) * HAS_AVX2_VNNI |
           (avx512 && __builtin_cpu_supports("avx512vnni")) * HAS_AVX512_VNNI | !!__builtin_cpu_is("amd") * IS_AMD;
#else
    return 0;
#endif
}

#undef POLYNOMIAL
#undef LANEWISE
#undef X86
