// Masking and pooling of padded sequences [events, steps, features].
#include "common.cuh"

enum Pooling { SUM, MEAN, MAX };

// One thread owns one element.
KERNEL mask(const real* x, const int* lengths, real* y, int events, int steps, int features) {
    await_inputs();
    const unsigned i = thread_number(), row = i / features;
    if (row < events * steps) y[i] = int(row % steps) < lengths[row / steps] ? x[i] : 0;
}

// Here and going backward, one thread owns one feature of one event.
KERNEL pool_steps(const real* x, const int* lengths, real* y, int kind, int events, int steps, int features) {
    await_inputs();
    const unsigned i = thread_number(), event = i / features;
    if (event >= events) return;
    x += size_t(event) * steps * features + i % features;
    const int length = real_steps(lengths, event, steps);
    real result = length ? x[0] : 0;
    for (int t = 1; t < length; t++) result = kind == MAX ? larger(result, x[t * features]) : result + x[t * features];
    y[i] = kind == MEAN ? result / max(length, 1) : result;
}

KERNEL pool_steps_backward(const real* x, const int* lengths, const real* y, const real* dy, real* dx, int kind,
                           int events, int steps, int features) {
    await_inputs();
    const unsigned i = thread_number(), event = i / features;
    if (event >= events) return;
    const size_t first = size_t(event) * steps * features + i % features;
    const int length = real_steps(lengths, event, steps);
    const real share = kind == MEAN ? dy[i] / max(length, 1) : dy[i];
    bool claimed = false;
    for (int t = 0; t < steps; t++) {
        bool takes = t < length;
        if (takes && kind == MAX) {
            const real value = x[first + t * features];
            takes = !claimed && (value == y[i] || value != value);
            claimed |= takes;
        }
        dx[first + t * features] = takes ? share : 0;
    }
}
