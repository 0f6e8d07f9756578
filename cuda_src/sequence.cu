// Masking and pooling of padded sequences [events, steps, features].
#include "functions.cuh"

enum Pooling { SUM, MEAN, MAX };

// One thread owns one element.
KERNEL mask(const real* x, const int* lengths, real* y, int events, int steps, int features) {
    await_inputs();
    const unsigned i = thread_number(), row = i / features;
    if (row < events * steps) y[i] = int(row % steps) < lengths[row / steps] ? x[i] : 0;
}

// One thread owns one feature of one event, and reads AT_ONCE steps before it waits for them.
constexpr int AT_ONCE = 16;

KERNEL pool_steps(const real* x, const int* lengths, real* y, int kind, int events, int steps, int features) {
    await_inputs();
    const unsigned i = thread_number(), event = i / features;
    if (event >= events) return;
    x += size_t(event) * steps * features + i % features;
    const int length = real_steps(lengths, event, steps);
    real result = kind == MAX && length ? -INFINITY : 0;
    for (int first = 0; first < length; first += AT_ONCE) {
        real seen[AT_ONCE];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++) seen[n] = first + n < length ? x[(first + n) * features] : 0;
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++)
            if (first + n < length) result = kind == MAX ? larger(result, seen[n]) : result + seen[n];
    }
    y[i] = kind == MEAN ? result / max(length, 1) : result;
}

// The gradient of a sum or a mean, times the slope of `sloped_kind` at x if that is given. One thread owns one element.
KERNEL share_steps(const real* dy, const int* lengths, const real* sloped, real* dx, int sloped_kind, int kind,
                   int events, int steps, int features) {
    await_inputs();
    const unsigned i = thread_number(), row = i / features, event = row / steps;
    if (event >= events) return;
    const int length = real_steps(lengths, event, steps);
    const real arriving = dy[event * features + i % features], x = sloped ? sloped[i] : 0;
    const real share = kind == MEAN ? arriving / max(length, 1) : arriving;
    dx[i] = int(row % steps) < length ? share * common_slope(sloped_kind, x) : 0;
}

// The gradient of a maximum goes to the first step that holds it. One thread owns one feature of one event.
KERNEL claim_steps(const real* x, const int* lengths, const real* y, const real* dy, real* dx, int events, int steps,
                   int features) {
    await_inputs();
    const unsigned i = thread_number(), event = i / features;
    if (event >= events) return;
    const size_t first = size_t(event) * steps * features + i % features;
    const int length = real_steps(lengths, event, steps);
    const real largest = y[i], share = dy[i];
    int winner = -1;
#pragma unroll 8
    for (int t = length - 1; t >= 0; t--) {
        const real value = x[first + t * features];
        winner = value == largest || value != value ? t : winner;
    }
    for (int t = 0; t < steps; t++) dx[first + t * features] = t == winner ? share : 0;
}
