// Products whose depth is at most DEPTH, on plain arithmetic: they are bound by writing their results.
//
// A block owns `block_rows` rows, at most MOST_ROWS, of EACH * 32 columns. A thread keeps its EACH columns of b in
// registers, and the warps take turns at the rows, whose elements of a lie in shared memory.
#include "copies.cuh"
#include "ending.cuh"

constexpr int MOST_ROWS = 256, COLUMNS = EACH * WARP, WARPS = THREADS / WARP;

using Four = Run<real, 4>;

// Element (row, k) of a is at row * a_down + k * a_across, and (k, column) of b likewise.
struct Factors {
    const real* a;
    const real* b;
    int a_down;
    int a_across;
    int b_down;
    int b_across;
    int rows;
    int columns;
    int depth;
};

// The ending's function is FUNCTION, and it has no addend or slope. `column_sums` asks for those of b.
KERNEL multiply_shallow(Factors f, real* column_sums, int block_rows, Ending ending) {
    await_inputs();
    __shared__ Four left[MOST_ROWS * DEPTH / 4];
    __shared__ real staged[DEPTH * COLUMNS];
    const unsigned across = (f.columns + COLUMNS - 1) / COLUMNS, start = blockIdx.x % across * COLUMNS;
    const int top = blockIdx.x / across * block_rows, rows = min(block_rows, f.rows - top);
    const int lane = threadIdx.x % WARP, first = start + lane;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < DEPTH * COLUMNS; i += THREADS) {
        const unsigned k = i / COLUMNS, column = start + i % COLUMNS;
        start_copy<1>(staged + i, {f.b + (k * f.b_down + column * f.b_across), k < f.depth && column < f.columns});
    }
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < rows * DEPTH; i += THREADS) {
        const unsigned row = top + i / DEPTH, k = i % DEPTH;
        start_copy<1>(reinterpret_cast<real*>(left) + i, {f.a + (row * f.a_down + k * f.a_across), k < f.depth});
    }
    close_copies();
    real right[EACH][DEPTH], bias[EACH], scale[EACH], shift[EACH];
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        const unsigned column = min(first + n * WARP, f.columns - 1);
        bias[n] = ending.bias ? ending.bias[column] : 0;
        scale[n] = ending.scale ? ending.scale[column] : 1, shift[n] = ending.scale ? ending.shift[column] : 0;
    }
    await_copies<0>();
#pragma unroll
    for (int n = 0; n < EACH * DEPTH; n++) right[n % EACH][n / EACH] = staged[n * WARP + lane];

#pragma unroll 2
    for (int row = threadIdx.x / WARP; row < rows; row += WARPS) {
        real z[EACH];
#pragma unroll
        for (int n = 0; n < EACH; n++) z[n] = bias[n];
#pragma unroll
        for (int k = 0; k < DEPTH; k += 4) {
            const Four terms = left[(row * DEPTH + k) / 4];
#pragma unroll
            for (int n = 0; n < 4 * EACH; n++) z[n / 4] += terms.values[n % 4] * right[n / 4][k + n % 4];
        }
        real* const out = ending.out + (unsigned(top + row) * ending.out_stride + first);
#pragma unroll
        for (int n = 0; n < EACH; n++) {
            const real y = activate(FUNCTION, z[n]) * scale[n] + shift[n];
            if (first + n * WARP < f.columns) out[n * WARP] = y;
        }
    }
    if (!column_sums || top || threadIdx.x >= WARP) return;
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        real total = 0;
#pragma unroll
        for (int k = 0; k < DEPTH; k++) total += right[n][k];
        if (first + n * WARP < f.columns) column_sums[first + n * WARP] = total;
    }
}
