// Products of one warp, whose sums lie in fragments of 16 x 8 in the layout of the tensor cores.
//
// TENSOR_PRODUCTS is 0 for plain arithmetic, 1 for operands rounded to TF32, and 3 for operands cut in two, which gives
// float32 accuracy. Tensor cores round their sums towards zero, so they are never left to add up more than 64 terms.
#pragma once
#include "common.cuh"

// Which row and column of a fragment a thread's n-th sum is.
INLINE int fragment_row(int n) { return threadIdx.x % WARP / 4 + n / 2 * 8; }
INLINE int fragment_column(int n) { return threadIdx.x % 4 * 2 + n % 2; }
INLINE int strip_column(int n) { return n / 4 * 8 + fragment_column(n); }

#if TENSOR_PRODUCTS

// A float32 as the sum of two TF32 numbers, good to 2^-22. The low piece of infinity is NaN.
template <int COUNT> struct Pieces {
    unsigned high[COUNT], low[COUNT];

    INLINE void set(int i, float x) {
#if TENSOR_PRODUCTS == 1
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high[i]) : "f"(x));
#else
        high[i] = (__float_as_uint(x) + 0x1000) & 0xffffe000;
        low[i] = __float_as_uint(x - __uint_as_float(high[i]));
#endif
    }

    // Quicker, as the tensor cores drop the low bits themselves, and good to 2^-21. It is for one of the two operands
    // only, so that the product of the low pieces, which is left out, has no bias.
    INLINE void set_unrounded(int i, float x) {
        if (TENSOR_PRODUCTS == 1) return set(i, x);
        high[i] = __float_as_uint(x);
        low[i] = __float_as_uint(x - __uint_as_float(high[i] & 0xffffe000));
    }
};

INLINE void tensor_product(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#else

// Adds a(row, k) b(column, k) for four k from `first_k` to a strip of fragments. Tensor cores take float64 as it is.
template <class T, int COUNT, class A, class B> INLINE void multiply_four(T (&sums)[COUNT][4], A a, B b, int first_k) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) == 8) {
        const int group = threadIdx.x % WARP / 4, k = first_k + threadIdx.x % 4;
#pragma unroll
        for (int n = 0; n < COUNT * 4; n += 2)
            asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                : "+d"(sums[n / 4][n % 4]), "+d"(sums[n / 4][n % 4 + 1])
                : "d"(a(fragment_row(n % 4), k)), "d"(b(n / 4 * 8 + group, k)));
        return;
    }
#endif
#pragma unroll
    for (int k = first_k; k < first_k + 4; k++) {
#pragma unroll
        for (int n = 0; n < COUNT * 4; n++) sums[n / 4][n % 4] += a(fragment_row(n % 4), k) * b(strip_column(n), k);
    }
}

#endif

// Adds a(row, k) b(column, k) over DEPTH, a multiple of 8, to a strip of COUNT fragments side by side.
template <int DEPTH, int COUNT, class A, class B> INLINE void multiply_strip(real (&sums)[COUNT][4], A a, B b) {
#if TENSOR_PRODUCTS
    const int group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
#pragma unroll
    for (int first = 0; first < DEPTH; first += 64) {
        float given[8][4], large[COUNT][4] = {}, small[2][COUNT][4] = {};
#pragma unroll
        for (int n = 0; n < 32; n++)
            if (first + n / 4 * 8 < DEPTH) given[n / 4][n % 4] = a(group + n % 2 * 8, first + n / 2 * 4 + member);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (first + i * 8 >= DEPTH) break;
            Pieces<4> left;
#pragma unroll
            for (int n = 0; n < 4; n++) left.set_unrounded(n, given[i][n]);
#pragma unroll
            for (int j = 0; j < COUNT; j++) {
                Pieces<2> right;
#pragma unroll
                for (int n = 0; n < 2; n++) right.set(n, b(j * 8 + group, first + i * 8 + n * 4 + member));
                if (TENSOR_PRODUCTS == 3) tensor_product(small[0][j], left.low, right.high);
                tensor_product(large[j], left.high, right.high);
                if (TENSOR_PRODUCTS == 3) tensor_product(small[COUNT < 4][j], left.high, right.low);
            }
        }
#pragma unroll
        for (int n = 0; n < COUNT * 4; n++) {
            const float most = large[n / 4][n % 4];
            sums[n / 4][n % 4] += isinf(most) ? most : most + (small[0][n / 4][n % 4] + small[1][n / 4][n % 4]);
        }
    }
#else
#pragma unroll(sizeof(real) == 8 ? 4 : 1)
    for (int k = 0; k < DEPTH; k += 4) multiply_four(sums, a, b, k);
#endif
}
