// Clipping and the optimiser's step, over a stretch of the flat parameters. One thread owns one parameter.
#include "update.cuh"

// Each of at most THREADS blocks sums the first or second powers of its share of the values.
KERNEL sum_powers(const real* values, double* sums, int count, int power) {
    await_inputs();
    double total = 0;
#pragma unroll 4
    for (unsigned i = thread_number(); i < count; i += gridDim.x * THREADS)
        total += double(values[i]) * (power == 2 ? values[i] : 1);
    total = block_sum(total);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

KERNEL update(real* weights, const real* gradients, real* first, real* second, const double* squares, const Pace* paces,
              const StepState* state, int square_count, int regularised, int count, Update u) {
    await_inputs();
    real shrink = 1;
    if (u.clip_norm) {
        const double norm = sqrt(block_sum(threadIdx.x < square_count ? squares[threadIdx.x] : 0));
        shrink = fmin(1.0, u.clip_norm / (norm + 1e-6));
    }
    const unsigned i = thread_number();
    if (i >= count) return;
    const bool has_first = u.rule != ADAGRAD, has_second = u.rule != SGD;
    real w = weights[i], m = has_first ? first[i] : 0, v = has_second ? second[i] : 0;
    Stride(u, paces[state->current]).take(i < regularised, gradients[i] * shrink, w, m, v);
    weights[i] = w;
    if (has_first) first[i] = m;
    if (has_second) second[i] = v;
}
