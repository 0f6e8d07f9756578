/* Intel's matrix unit, AMX. It has eight registers, each a square of 16 vectors, and serves AVX-512 in float32.
 *
 * square_dot_halves(c, a, b) adds a b to c, where the product of two elements is that of their upper halves plus that
 * of their lower halves, each a bfloat16. Denormal numbers count as zero. square_dot_bytes does the same with four
 * unsigned bytes of a and four signed ones of b, in int32. The numbers of registers must be constants after
 * inlining. square_stream is a load that spares the first-level cache.
 */
#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#if defined(__AVX512F__) && !defined(TMVA_DNN_DOUBLE)
enum { AMX_BUILT = 1 };
SIMD vec v_upper_half(vec x) { return (vec)((vec_bits)x & ~0xffff); }

/* The upper halves of a and b, as the upper and the lower half of each element. */
SIMD vec v_halves(vec a, vec b) {
    const __m512i upper = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
    return (vec)_mm512_mask_shuffle_epi8((__m512i)a, 0x3333333333333333, (__m512i)b, upper);
}
#define AMX(instruction, ...) __asm__ volatile(instruction : : __VA_ARGS__ : "memory")
#else
enum { AMX_BUILT = 0 };
SIMD vec v_upper_half(vec x) { return x; }
SIMD vec v_halves(vec a, vec b) { return a + b; }
#define AMX(instruction, ...) __builtin_trap()
#endif

SIMD int is_virtual_machine(void) {
#if defined(__x86_64__) && defined(__linux__)
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c >> 31;
#else
    return 0;
#endif
}

#ifndef AMX_MODEL /* tests/amx_model.h stands in for the unit on other processors */
static const struct __attribute__((aligned(64))) {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} whole_squares __attribute__((unused)) = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

/* Other libraries shape the registers in their own ways, so each use starts and stops the unit. */
#define squares_start() AMX("ldtilecfg %0", "m"(whole_squares))
#define squares_stop() AMX("tilerelease", "i"(0))
#define square_zero(c) AMX("tilezero %%tmm%c0", "i"(c))
#define square_load(t, p) AMX("tileloadd (%1, %2), %%tmm%c0", "i"(t), "r"(p), "r"(64L))
#define square_stream(t, p) AMX("tileloaddt1 (%1, %2), %%tmm%c0", "i"(t), "r"(p), "r"(64L))
#define square_store(c, p, row) AMX("tilestored %%tmm%c0, (%1, %2)", "i"(c), "r"(p), "r"(4L * (row)))
#define square_dot_halves(c, a, b) AMX("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0", "i"(c), "i"(a), "i"(b))
#define square_dot_bytes(c, a, b) AMX("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0", "i"(c), "i"(a), "i"(b))

/* Linux lets a process use the unit only after it has asked. */
SIMD int amx_granted(void) {
#if defined(__x86_64__) && defined(__linux__)
    enum { BF16 = 1 << 22, TILE = 1 << 24, INT8 = 1 << 25, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && !(~d & (BF16 | TILE | INT8)) &&
           !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
#else
    return 0;
#endif
}
#endif
