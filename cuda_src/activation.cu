// Activations, where one thread owns one element, and the softmax, where one warp owns one row.
#include "functions.cuh"

KERNEL activation_forward(const real* x, real* y, int count, Function function) {
    await_inputs();
    const unsigned i = thread_number();
    if (i < count) y[i] = activate(function, x[i]);
}

// `kept` is y if the slope follows from it, and else x. dx may be dy.
KERNEL activation_backward(const real* kept, const real* dy, real* dx, int count, Function function) {
    await_inputs();
    const unsigned i = thread_number();
    if (i < count) dx[i] = dy[i] * slope(function, kept[i], kept[i]);
}

KERNEL softmax_forward(const real* x, real* y, int rows, int columns) {
    await_inputs();
    const int row = blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (row >= rows) return;
    x += size_t(row) * columns;
    y += size_t(row) * columns;
    real top = -INFINITY, total = 0;
    for (int j = lane; j < columns; j += WARP) top = larger(top, x[j]);
    top = warp_max(top);
    for (int j = lane; j < columns; j += WARP) total += exp(x[j] - top);
    total = warp_sum(total);
    for (int j = lane; j < columns; j += WARP) y[j] = exp(x[j] - top) / total;
}

KERNEL softmax_backward(const real* y, const real* dy, real* dx, int rows, int columns) {
    await_inputs();
    const int row = blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (row >= rows) return;
    const size_t first = size_t(row) * columns;
    real total = 0;
    for (int j = lane; j < columns; j += WARP) total += y[first + j] * dy[first + j];
    total = warp_sum(total);
    for (int j = lane; j < columns; j += WARP) dx[first + j] = y[first + j] * (dy[first + j] - total);
}
