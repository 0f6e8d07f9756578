// Dropout. One thread owns one element. The backward pass is the same kernel: it draws the same mask again.
#include "dropout.cuh"

KERNEL dropout(const real* x, real* y, const StepState* state, double gain, unsigned threshold, unsigned stream,
               int count) {
    await_inputs();
    const unsigned i = thread_number();
    if (i < count) y[i] = is_kept(i, threshold, stream, *state) ? x[i] * real(gain) : 0;
}
