// Inference through a chain of small dense layers in one launch, with all their weights in shared memory.
//
// A block takes every gridDim.x-th tile of 16 events. Warps take turns at the fragments of a layer's outputs, and the
// block meets between layers. Everything is padded with zeros to whole fragments.
#include "chain.cuh"
#include "copies.cuh"
#include "fragment.cuh"

constexpr int EVENTS = 16;

// A matrix in shared memory. Its pitch leaves REMAINDER by 16, which spreads a fragment over the banks.
template <int START, int ROWS, int COLUMNS, int REMAINDER> struct Sheet {
    static constexpr int PITCH = padded(COLUMNS - REMAINDER, 16) + REMAINDER, END = START + ROWS * PITCH;
    static INLINE real& at(int row, int column) { return shared_memory()[START + row * PITCH + column]; }
};

template <int L> struct Level;

template <> struct Level<-1> {
    using Y = Sheet<0, EVENTS, padded(LAYERS[0].inputs, 16), 4>;
};

template <int L> struct Level {
    static constexpr int INPUTS = LAYERS[L].inputs, OUTPUTS = LAYERS[L].outputs;
    static constexpr int DEEP = padded(INPUTS, 8), WIDE = padded(OUTPUTS, 8);
    static constexpr bool SCALED = SCALED_LAYERS >> L & 1;
    using X = typename Level<L - 1>::Y;
    using Weights = Sheet<X::END, DEEP + 1 + 2 * SCALED, WIDE, 8>;  // The last rows are the bias, scale and shift.
    using Y = Sheet<Weights::END, EVENTS, padded(OUTPUTS, 16), 4>;
};

using First = Level<0>;
using Last = Level<DEPTH - 1>;

// What follows the function in the layers whose bit is set in SCALED_LAYERS.
struct Scaling {
    const real* scales[16];
    const real* shifts[16];
};

template <int L = 0> INLINE void fetch_weights(const Chain& chain, const Scaling& scaling) {
    using This = Level<L>;
    constexpr int WIDEST = 16 / sizeof(real), WIDTH = This::OUTPUTS % WIDEST ? 1 : WIDEST;
#pragma unroll 4
    for (unsigned i = threadIdx.x * WIDTH; i < This::INPUTS * This::OUTPUTS; i += THREADS * WIDTH)
        start_copy<WIDTH>(&This::Weights::at(i / This::OUTPUTS, i % This::OUTPUTS), {chain.weights[L] + i});
    for (int i = threadIdx.x; chain.biases[L] && i < This::OUTPUTS; i += THREADS)
        start_copy<1>(&This::Weights::at(This::DEEP, i), {chain.biases[L] + i});
    for (int i = threadIdx.x; This::SCALED && i < This::OUTPUTS; i += THREADS) {
        start_copy<1>(&This::Weights::at(This::DEEP + 1, i), {scaling.scales[L] + i});
        start_copy<1>(&This::Weights::at(This::DEEP + 2, i), {scaling.shifts[L] + i});
    }
    if constexpr (L + 1 < DEPTH) fetch_weights<L + 1>(chain, scaling);
}

// Fragments side by side share the work of cutting their left operand, as long as four warps still have some.
template <int L = 0> INLINE void forward() {
    using This = Level<L>;
    constexpr Function function = LAYERS[L].function;
    constexpr int COUNT = This::WIDE >= 64 && This::WIDE % 16 == 0 ? 2 : 1;
#pragma unroll 1
    for (int first = threadIdx.x / WARP * COUNT * 8; first < This::WIDE; first += WARPS * COUNT * 8) {
        real z[COUNT][4];
#pragma unroll
        for (int n = 0; n < COUNT * 4; n++) z[n / 4][n % 4] = This::Weights::at(This::DEEP, first + strip_column(n));
        multiply_strip<This::DEEP>(
            z, [](int row, int k) { return This::X::at(row, k); },
            [&](int column, int k) { return This::Weights::at(k, first + column); });
#pragma unroll
        for (int n = 0; n < COUNT * 4; n++) {
            const int column = first + strip_column(n);
            real y = activate(function, z[n / 4][n % 4]);
            if (This::SCALED)
                y = y * This::Weights::at(This::DEEP + 1, column) + This::Weights::at(This::DEEP + 2, column);
            This::Y::at(fragment_row(n % 4), column) = This::OUTPUTS == This::WIDE || column < This::OUTPUTS ? y : 0;
        }
    }
    __syncthreads();
    if constexpr (L + 1 < DEPTH) forward<L + 1>();
}

// With `lengths`, the events are the steps of sequences, and tiles that hold only padding are passed over.
KERNEL chain_forward(const real* x, real* y, const int* lengths, int steps, int events, Chain chain, Scaling scaling) {
    await_inputs();
    clear_shared(Last::Y::END);
    fetch_weights(chain, scaling);
    for (int first = blockIdx.x * EVENTS; first < events; first += gridDim.x * EVENTS) {
        const int count = min(EVENTS, events - first);
        if (lengths && first % steps + count <= steps && first % steps >= lengths[first / steps]) continue;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count * First::INPUTS; i += THREADS)
            start_copy<1>(&First::X::at(i / First::INPUTS, i % First::INPUTS), {x + size_t(first) * First::INPUTS + i});
        close_copies();
        await_copies<0>();
        forward();
        for (unsigned i = threadIdx.x; i < count * Last::OUTPUTS; i += THREADS)
            y[size_t(first) * Last::OUTPUTS + i] = Last::Y::at(i / Last::OUTPUTS, i % Last::OUTPUTS);
    }
}
