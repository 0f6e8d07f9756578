// Inference through a chain of small dense layers in one launch. A block takes every gridDim.x-th tile of events.
#define TRAINING 0
#include "chain.cuh"

template <int L = 0> INLINE void fetch_weights(const Chain& chain) {
    using This = Level<L>;
    constexpr int WIDEST = 16 / sizeof(real), WIDTH = This::OUTPUTS % WIDEST ? 1 : WIDEST;
#pragma unroll 4
    for (unsigned i = threadIdx.x * WIDTH; i < This::INPUTS * This::OUTPUTS; i += THREADS * WIDTH)
        start_copy<WIDTH>(&This::Weights::at(i / This::OUTPUTS, i % This::OUTPUTS), {chain.weights[L] + i});
    for (int i = threadIdx.x; chain.biases[L] && i < This::OUTPUTS; i += THREADS)
        start_copy<1>(&This::Weights::at(This::DEEP, i), {chain.biases[L] + i});
    if constexpr (L + 1 < DEPTH) fetch_weights<L + 1>(chain);
}

KERNEL chain_forward(const real* x, real* y, int events, Chain chain) {
    await_inputs();
    clear_shared(Last::END);
    fetch_weights(chain);
    for (int first = blockIdx.x * EVENTS; first < events; first += gridDim.x * EVENTS) {
        fetch_rows<First::X, First::INPUTS>(x, [&](int row) { return first + row < events ? first + row : -1; });
        close_copies();
        await_copies<0>();
        forward(first, StepState{}, 0);
        for (unsigned i = threadIdx.x; i < min(EVENTS, events - first) * Last::OUTPUTS; i += THREADS)
            y[size_t(first) * Last::OUTPUTS + i] = Last::Y::at(i / Last::OUTPUTS, i % Last::OUTPUTS);
    }
}
