// Endings as launches of their own: behind a product that was cut along its depth, or that a library computed.
#include "ending.cuh"

// One thread owns one element of `out` [rows, columns], which holds z.
KERNEL end(int rows, int columns, Ending ending) {
    await_inputs();
    const unsigned row = thread_number() / columns, column = thread_number() % columns;
    if (row < rows) end_one(ending, row, column, ending.out[size_t(row) * ending.out_stride + column]);
}

// Adds parts [splits, rows + 1, columns] in a fixed order. Their last row holds column sums, if those are wanted.
// `lanes` threads share out the parts of one element.
KERNEL end_parts(const real* parts, int splits, int lanes, int rows, int columns, real* column_sums, Ending ending) {
    await_inputs();
    __shared__ real shares[THREADS];
    const int each = THREADS / lanes, lane = threadIdx.x / each, i = blockIdx.x * each + threadIdx.x % each;
    const int size = (rows + 1) * columns, used = column_sums ? size : size - columns;
    real total = 0;
    for (int first = lane; i < used && first < splits; first += 8 * lanes) {
        real values[8];
#pragma unroll
        for (int n = 0; n < 8; n++)
            values[n] = first + n * lanes < splits ? parts[size_t(first + n * lanes) * size + i] : 0;
#pragma unroll
        for (int n = 0; n < 8; n++) total += values[n];
    }
    shares[threadIdx.x] = total;
    __syncthreads();
    if (lane || i >= used) return;
    for (int other = 1; other < lanes; other++) total += shares[other * each + threadIdx.x];
    if (i / columns == rows) column_sums[i % columns] = total;
    else end_one(ending, i / columns, i % columns, total);
}
