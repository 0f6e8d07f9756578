// EVENTS events forward and backward through a chain of dense layers, by one block with all the weights in registers.
//
// The weights are cut into patches of 4 x 4, numbered row by row from a layer's entry in PATCH_LIST on. A thread holds
// every THREADS-th patch, and multiplies it going both ways. The products meet in shared memory, where one thread adds
// up and finishes one unit of one event. So few events leave tensor cores nothing to gain.
#pragma once
#include "chain.cuh"
#include "dropout.cuh"
#include "loss.cuh"

using Quad = Run<real, 4>;

constexpr int FIRST_PATCHES[] = {PATCH_LIST};

template <int L> struct Level;

template <> struct Level<-1> {
    static constexpr int Y = 0, END = padded(LAYERS[0].inputs + 1, 8), END_BIAS = 0;
};

// X, DZ and Y are places in an event's record. DZ takes the slope of each output, which the backward pass turns into
// the gradient of z. Behind the inputs stands a 1, so that the gradient of the bias is one more row of the weights'.
template <int L> struct Level {
    static constexpr int INPUTS = LAYERS[L].inputs, OUTPUTS = LAYERS[L].outputs;
    static constexpr int DOWN = padded(INPUTS, 4) / 4, ACROSS = padded(OUTPUTS, 4) / 4;
    static constexpr int X = Level<L - 1>::Y, DZ = Level<L - 1>::END, Y = DZ + padded(OUTPUTS, 8),
                         END = Y + padded(OUTPUTS + 1, 8);
    static constexpr int FIRST_PATCH = FIRST_PATCHES[L], END_PATCH = FIRST_PATCH + DOWN * ACROSS;
    static constexpr int FIRST_BIAS = Level<L - 1>::END_BIAS, END_BIAS = FIRST_BIAS + 4 * ACROSS;
};

using First = Level<0>;
using Last = Level<DEPTH - 1>;

// A record ends with the targets and the event's weight.
constexpr int TARGETS = Last::END, RECORD = TARGETS + padded(Last::OUTPUTS + 1, 8);
constexpr int SLOTS = padded(Last::END_PATCH, THREADS) / THREADS, BIASES = Last::END_BIAS;

using Patches = Quad[SLOTS][4];

// Shared memory holds the records, the biases, and then products that are still to be added up.
INLINE real* record(int event) { return shared_memory() + event * RECORD; }
INLINE real* biases() { return record(EVENTS); }
INLINE Quad* products() { return reinterpret_cast<Quad*>(biases() + BIASES); }

template <int L = 0> INLINE void set_ones() {
    if (threadIdx.x < EVENTS) record(threadIdx.x)[Level<L>::X + Level<L>::INPUTS] = 1;
    if constexpr (L + 1 < DEPTH) set_ones<L + 1>();
}

// The sum of COUNT products that lie PITCH quads apart.
template <int COUNT, int PITCH> INLINE real sum_of_products(int i) {
    real sums[4] = {};
#pragma unroll 8
    for (int first = 0; first < COUNT; first += 4) {
#pragma unroll
        for (int n = 0; n < 4; n++)
            if (first + n < COUNT) sums[n] += reinterpret_cast<const real*>(products() + (first + n) * PITCH)[i];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Calls finish(event, unit, sum) for each element of x W, or with BACKWARD of dz times its transpose.
template <int L, bool BACKWARD, class Finish> INLINE void multiply(const Patches& held, Finish finish) {
    using This = Level<L>;
    constexpr unsigned TERMS = BACKWARD ? This::ACROSS : This::DOWN, RESULTS = BACKWARD ? This::DOWN : This::ACROSS;
    constexpr unsigned PITCH = EVENTS * RESULTS | 1, UNITS = BACKWARD ? This::INPUTS : This::OUTPUTS;
#pragma unroll
    for (int slot = This::FIRST_PATCH / THREADS; slot * THREADS < This::END_PATCH; slot++) {
        const unsigned patch = slot * THREADS + threadIdx.x - This::FIRST_PATCH;
        if (patch >= TERMS * RESULTS) continue;
        const unsigned down = patch / This::ACROSS, across = patch % This::ACROSS;
        const unsigned term = BACKWARD ? across : down, result = BACKWARD ? down : across;
        Quad given[EVENTS];
#pragma unroll
        for (int event = 0; event < EVENTS; event++)
            given[event] = reinterpret_cast<const Quad*>(record(event) + (BACKWARD ? This::DZ : This::X))[term];
#pragma unroll
        for (int event = 0; event < EVENTS; event++) {
            Quad sums = {};
#pragma unroll
            for (int n = 0; n < 16; n++) {
                const int k = n / 4, j = n % 4;
                sums.values[j] += given[event].values[k] * held[slot][BACKWARD ? j : k].values[BACKWARD ? k : j];
            }
            products()[term * PITCH + event * RESULTS + result] = sums;
        }
    }
    __syncthreads();
#pragma unroll
    for (unsigned first = 0; first < EVENTS * 4 * RESULTS; first += THREADS) {
        const unsigned i = first + threadIdx.x, event = i / (4 * RESULTS), unit = i % (4 * RESULTS);
        if (event < EVENTS && unit < UNITS) finish(event, unit, sum_of_products<TERMS, PITCH>(i));
    }
    __syncthreads();
}

// `first_event` is the number in the batch, and the step comes `later` than `state` says.
template <int L = 0> INLINE void forward(const Patches& held, int first_event, const StepState& state, int later) {
    using This = Level<L>;
    multiply<L, false>(held, [&](int event, int unit, real sum) {
        constexpr Layer layer = LAYERS[L];
        const unsigned element = (first_event + event) * This::OUTPUTS + unit;
        const bool kept = !layer.threshold || is_kept(element, layer.threshold, layer.stream, state, later);
        const real z = sum + biases()[This::FIRST_BIAS + unit], y = activate(layer.function, z), gain = layer.gain;
        record(event)[This::Y + unit] = kept ? y * gain : 0;
        record(event)[This::DZ + unit] = kept ? slope(layer.function, z, y) * gain : 0;
    });
    if constexpr (L + 1 < DEPTH) forward<L + 1>(held, first_event, state, later);
}

// Leaves the gradient of the last layer's z, and returns a thread's share of the loss of the first `events`.
// An event has a thread if it has few outputs, and else a warp.
INLINE real judge(int events) {
    static_assert(EVENTS <= WARPS);
    constexpr int LANES = Last::OUTPUTS > 2 ? WARP : 1;
    real value = 0;
    if (threadIdx.x / LANES < events) {
        real *const own = record(threadIdx.x / LANES), *const y = own + Last::Y;
        value = event_loss<LANES>(LOSS, y, own + TARGETS, own[TARGETS + Last::OUTPUTS], y, Last::OUTPUTS);
        for (int j = threadIdx.x % LANES; j < Last::OUTPUTS; j += LANES) own[Last::DZ + j] *= y[j];
    }
    __syncthreads();
    return threadIdx.x % LANES == 0 ? value : 0;
}

template <int L = DEPTH - 1> INLINE void backward(const Patches& held) {
    if constexpr (L > 0) {
        multiply<L, true>(held, [](int event, int unit, real sum) { record(event)[Level<L - 1>::DZ + unit] *= sum; });
        backward<L - 1>(held);
    }
}
