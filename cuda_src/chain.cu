// Inference through a chain of small dense layers in one launch. A block takes every gridDim.x-th tile of events.
#define TRAINING 0
#include "chain.cuh"

KERNEL chain_forward(const real* x, real* y, int events, Chain chain) {
    await_inputs();
    clear_shared(Last::END);
    for (int first = blockIdx.x * EVENTS; first < events; first += gridDim.x * EVENTS) {
        fetch_rows<First::X, First::INPUTS>(x, [&](int row) { return first + row < events ? first + row : -1; });
        forward(chain, first == blockIdx.x * EVENTS, first, StepState{}, 0);
        for (unsigned i = threadIdx.x; i < min(EVENTS, events - first) * Last::OUTPUTS; i += THREADS)
            y[size_t(first) * Last::OUTPUTS + i] = Last::Y::at(i / Last::OUTPUTS, i % Last::OUTPUTS);
    }
}
