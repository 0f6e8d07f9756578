// Transposes matrices, and applies an ending whose function is FUNCTION on the way.
// A block takes a tile of HIGH x WIDE results through shared memory, so that it reads and writes whole lines.
#include "ending.cuh"

// z is a row of matrices [columns, rows], whose transposes lie below each other in `out`.
KERNEL turn(const real* z, int rows, int columns, Ending ending) {
    await_inputs();
    constexpr int EACH = HIGH * WIDE / THREADS, PITCH = HIGH + (WIDE < WARP ? WARP / WIDE : 1);
    __shared__ real tile[WIDE * PITCH];
    const unsigned across = (columns + WIDE - 1) / WIDE, down = (rows + HIGH - 1) / HIGH;
    const int left = blockIdx.x % across * WIDE, top = blockIdx.x / across % down * HIGH;
    const int above = blockIdx.x / across / down * rows;
    z += size_t(above) * columns + left * rows + top;
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        const unsigned i = n * THREADS + threadIdx.x, column = i / HIGH, row = i % HIGH;
        tile[column * PITCH + row] = left + column < columns && top + row < rows ? z[column * rows + row] : 0;
    }
    __syncthreads();
    ending.function = FUNCTION;
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        const unsigned i = n * THREADS + threadIdx.x, row = i / WIDE, column = i % WIDE;
        if (top + row < rows && left + column < columns)
            end_one(ending, above + top + row, left + column, tile[column * PITCH + row]);
    }
}
