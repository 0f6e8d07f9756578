/* The instructions of native/amx.h in software, after Intel's manual, so that any processor with AVX-512 can run the
 * code that uses them. `make amx-model` puts this file in front of the kernels. */
#define AMX_MODEL
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MODEL static __attribute__((noinline, unused))
typedef uint32_t model_words __attribute__((vector_size(64)));
typedef int32_t model_integers __attribute__((vector_size(64)));
typedef float model_floats __attribute__((vector_size(64)));

static __thread __attribute__((unused)) struct {
    int started;
    model_words rows[8][16];
} model;

MODEL model_words *model_square(int number) {
    if (!model.started) abort();
    return model.rows[number];
}

MODEL void square_store(int number, void *target, long row) {
    for (int i = 0; i < 16; i++) memcpy((char *)target + 4 * i * row, model_square(number) + i, 64);
}

#if defined(__AVX512F__)
MODEL void square_dot_halves(int c, int a, int b) {
    model_words *sums = model_square(c), *left = model_square(a), *right = model_square(b);
    unsigned mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode | 0x8040);
    for (int i = 0; i < 16; i++) {
        model_floats lower = {0}, upper = {0};
        for (int k = 0; k < 16; k++) {
            model_words word = left[i][k] + (model_words){0};
            lower += (model_floats)(word << 16) * (model_floats)(right[k] << 16);
            upper += (model_floats)(word & 0xffff0000) * (model_floats)(right[k] & 0xffff0000);
        }
        sums[i] = (model_words)((model_floats)sums[i] + (lower + upper));
    }
    __asm__ volatile("" : : : "memory");
    __builtin_ia32_ldmxcsr(mode);
}

MODEL void square_dot_bytes(int c, int a, int b) {
    model_words *sums = model_square(c), *left = model_square(a), *right = model_square(b);
    for (int i = 0; i < 16; i++)
        for (int k = 0; k < 16; k++)
            for (int shift = 0; shift < 32; shift += 8)
                sums[i] += (left[i][k] >> shift & 255) * (model_words)((model_integers)(right[k] << (24 - shift)) >> 24);
}
#else
#define square_dot_halves(c, a, b) abort()
#define square_dot_bytes(c, a, b) abort()
#endif

#define amx_granted() 1
#define squares_start() (memset(&model, 0, sizeof model), model.started = 1)
#define squares_stop() (model.started = 0)
#define square_zero(c) memset(model_square(c), 0, 1024)
#define square_load(t, p) memcpy(model_square(t), p, 1024)
#define square_stream square_load
