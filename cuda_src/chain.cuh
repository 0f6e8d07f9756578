// A chain of small dense layers whose weights all lie in shared memory, for a tile of 16 events.
//
// LAYER_LIST describes the layers. Warps take turns at the fragments of a layer's outputs, and the block meets between
// layers. Everything is padded with zeros to whole fragments.
#pragma once
#include "copies.cuh"
#include "dropout.cuh"
#include "fragment.cuh"
#include "functions.cuh"

// A `threshold` other than zero puts dropout behind the function.
struct Layer {
    int inputs, outputs;
    Function function;
    double gain;
    unsigned threshold, stream;
};

// A bias may be null.
struct Chain {
    const real* weights[16];
    const real* biases[16];
};

constexpr Layer LAYERS[] = {LAYER_LIST};
constexpr int DEPTH = sizeof(LAYERS) / sizeof(Layer), EVENTS = 16, WARPS = THREADS / WARP;

// A matrix in shared memory. Its pitch leaves REMAINDER by 16, which spreads a fragment over the banks.
template <int START, int ROWS, int COLUMNS, int REMAINDER> struct Sheet {
    static constexpr int PITCH = (COLUMNS - REMAINDER + 15) / 16 * 16 + REMAINDER, END = START + ROWS * PITCH;
    static INLINE real& at(int row, int column) { return shared_memory()[START + row * PITCH + column]; }
};

constexpr __host__ __device__ int padded(int size, int multiple = 16) {
    return (size + multiple - 1) / multiple * multiple;
}

template <int L> struct Level;

template <> struct Level<-1> {
    using Y = Sheet<0, EVENTS, padded(LAYERS[0].inputs), 4>;
    static constexpr int END = Y::END, END_QUAD = 0;
};

// In training `Slopes` takes the derivative of each output, which the backward pass turns into the gradient of z, and
// the weights are numbered in quads of four columns, row by row, with the bias behind them.
template <int L> struct Level {
    static constexpr int INPUTS = LAYERS[L].inputs, OUTPUTS = LAYERS[L].outputs;
    static constexpr int DEEP = padded(INPUTS, 8), WIDE = padded(OUTPUTS), USED = padded(OUTPUTS, 8);
    static constexpr int ACROSS = padded(OUTPUTS, 4) / 4, FIRST_QUAD = Level<L - 1>::END_QUAD,
                         END_QUAD = FIRST_QUAD + (INPUTS + 1) * ACROSS;
    using X = typename Level<L - 1>::Y;
    using Weights = Sheet<Level<L - 1>::END, DEEP + 1, USED, 8>;  // The last row is the bias.
    using Y = Sheet<Weights::END, EVENTS, WIDE, 4>;
    using Slopes = Sheet<Y::END, TRAINING ? EVENTS : 0, WIDE, 4>;
    static constexpr int END = Slopes::END;
};

using First = Level<0>;
using Last = Level<DEPTH - 1>;

INLINE void clear_shared(int count) {
    for (int i = threadIdx.x; i < count / 4; i += THREADS) reinterpret_cast<Run<real, 4>*>(shared_memory())[i] = {};
    __syncthreads();
}

// The last 256 threads do this, which in a larger block are the least busy. Every thread closes a group of copies.
template <int L> INLINE void fetch_weights(const Chain& chain, bool wanted) {
    if constexpr (L < DEPTH) {
        using This = Level<L>;
        constexpr int FETCHERS = 256, WIDEST = 16 / sizeof(real), WIDTH = This::OUTPUTS % WIDEST ? 1 : WIDEST;
        const unsigned own = threadIdx.x - (THREADS - FETCHERS);
        if (wanted && own < FETCHERS) {
#pragma unroll 4
            for (unsigned i = own * WIDTH; i < This::INPUTS * This::OUTPUTS; i += FETCHERS * WIDTH)
                start_copy<WIDTH, false>(&This::Weights::at(i / This::OUTPUTS, i % This::OUTPUTS),
                                         {chain.weights[L] + i});
            for (int i = own * WIDTH; chain.biases[L] && i < This::OUTPUTS; i += FETCHERS * WIDTH)
                start_copy<WIDTH, false>(&This::Weights::at(This::DEEP, i), {chain.biases[L] + i});
        }
    }
    close_copies();
}

// Fills a sheet with rows of `source`. row_of(event) is negative for a row of zeros.
template <class Into, int COLUMNS, class Rows> INLINE void fetch_rows(const real* source, Rows row_of) {
    for (unsigned i = threadIdx.x; i < EVENTS * COLUMNS; i += THREADS) {
        const long long row = row_of(i / COLUMNS);
        start_copy<1>(&Into::at(i / COLUMNS, i % COLUMNS), {source + row * COLUMNS + i % COLUMNS, row >= 0});
    }
}

// Waits for the tile's rows. If it `fetches`, the weights arrive two layers ahead of their use.
template <int L = 0>
INLINE void forward(const Chain& chain, bool fetches, int first_event, const StepState& state, int later) {
    using This = Level<L>;
    constexpr Layer layer = LAYERS[L];
    if constexpr (L == 0) {
        fetch_weights<0>(chain, fetches);
        fetch_weights<1>(chain, fetches);
        await_copies<1>();
    }
    fetch_weights<L + 2>(chain, fetches);
    for (int first = threadIdx.x / WARP * 8; first < This::USED; first += WARPS * 8) {
        real z[1][4];
#pragma unroll
        for (int n = 0; n < 4; n++) z[0][n] = This::Weights::at(This::DEEP, first + fragment_column(n));
        multiply_strip<This::DEEP>(
            z, [](int row, int k) { return This::X::at(row, k); },
            [&](int column, int k) { return This::Weights::at(k, first + column); });
#pragma unroll
        for (int n = 0; n < 4; n++) {
            const int row = fragment_row(n), column = first + fragment_column(n);
            const unsigned element = (first_event + row) * This::OUTPUTS + column;
            const bool inside = This::OUTPUTS == This::USED || column < This::OUTPUTS;
            const bool kept =
                inside && (!layer.threshold || is_kept(element, layer.threshold, layer.stream, state, later));
            const real y = activate(layer.function, z[0][n]);
            This::Y::at(row, column) = kept ? y * real(layer.gain) : 0;
            if (TRAINING)
                This::Slopes::at(row, column) = kept ? slope(layer.function, z[0][n], y) * real(layer.gain) : 0;
        }
    }
    await_copies<1>();
    if constexpr (L + 1 < DEPTH) forward<L + 1>(chain, fetches, first_event, state, later);
}
