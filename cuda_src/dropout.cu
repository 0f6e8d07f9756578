// Dropout, behind the activation FUNCTION. One thread owns EACH elements. The backward pass draws the same mask again.
#include "dropout.cuh"
#include "functions.cuh"

constexpr int EACH = 4;

struct Draw {
    const StepState* state;
    double gain;
    unsigned threshold;
    unsigned stream;
    int count;
};

// out = change(a, b), scaled where it is kept and zero elsewhere. b may be null.
template <class Change> INLINE void drop(const Draw& draw, const real* a, const real* b, real* out, Change change) {
    const unsigned first = blockIdx.x * EACH * THREADS + threadIdx.x;
    const StepState state = *draw.state;
    real of_a[EACH], of_b[EACH];
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        const unsigned i = min(first + n * THREADS, unsigned(draw.count - 1));
        of_a[n] = a[i];
        of_b[n] = b ? b[i] : 0;
    }
#pragma unroll
    for (int n = 0; n < EACH; n++) {
        const unsigned i = first + n * THREADS;
        const bool kept = is_kept(i, draw.threshold, draw.stream, state);
        if (i < draw.count) out[i] = kept ? change(of_a[n], of_b[n]) * real(draw.gain) : 0;
    }
}

KERNEL dropout_forward(const real* x, real* y, Draw draw) {
    await_inputs();
    drop(draw, x, nullptr, y, [](real x, real) { return activate(FUNCTION, x); });
}

// x may be null if nothing needs it. `sloped_kind` is the function that made x.
KERNEL dropout_backward(const real* dy, const real* x, real* dx, int sloped_kind, Draw draw) {
    await_inputs();
    drop(draw, dy, x, dx, [&](real dy, real x) {
        return dy * slope(FUNCTION, x, activate(FUNCTION, x)) * common_slope(sloped_kind, x);
    });
}
