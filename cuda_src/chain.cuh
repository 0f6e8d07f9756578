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
    static INLINE real& at(int row, int column, int shift = 0) {
        return shared_memory()[START + row * PITCH + column + shift];
    }
};

constexpr __host__ __device__ int padded(int size, int multiple = 16) {
    return (size + multiple - 1) / multiple * multiple;
}

// Fragments side by side share the work of cutting their left operand, as long as four warps still have some.
constexpr __host__ __device__ int fragments_at_once(int columns) { return columns >= 64 && columns % 16 == 0 ? 2 : 1; }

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

// A step's code must stay in the instruction cache, so a run of equal hidden layers shares one copy of it. Their
// sheets lie PERIOD apart. This gives the last layer of the run that starts at L and goes in the direction STEP.
template <int L, int STEP> constexpr __host__ __device__ int end_of_run() {
    if constexpr (L > 0 && L + STEP > 0 && L + STEP < DEPTH) {
        constexpr Layer a = LAYERS[L], b = LAYERS[L + STEP];
        constexpr bool same_function = a.function.kind == b.function.kind && a.function.alpha == b.function.alpha &&
                                       a.function.beta == b.function.beta;
        constexpr bool same_shape = a.inputs == b.inputs && a.outputs == b.outputs;
        if constexpr (same_shape && same_function && !a.threshold && !b.threshold) return end_of_run<L + STEP, STEP>();
    }
    return L;
}

template <int L> constexpr int PERIOD = Level<L>::END - Level<L - 1>::END;

using First = Level<0>;
using Last = Level<DEPTH - 1>;

INLINE void clear_shared(int count) {
    for (int i = threadIdx.x; i < count / 4; i += THREADS) reinterpret_cast<Run<real, 4>*>(shared_memory())[i] = {};
    __syncthreads();
}

// Fills a sheet with rows of `source`. row_of(event) is negative for a row of zeros.
template <class Into, int COLUMNS, class Rows> INLINE void fetch_rows(const real* source, Rows row_of) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < EVENTS * COLUMNS; i += THREADS) {
        const long long row = row_of(i / COLUMNS);
        start_copy<1>(&Into::at(i / COLUMNS, i % COLUMNS), {source + row * COLUMNS + i % COLUMNS, row >= 0});
    }
}

template <int L> INLINE void forward_layer(int shift, int first_event, const StepState& state, int later) {
    using This = Level<L>;
    constexpr Layer layer = LAYERS[L];
    constexpr int COUNT =
        TRAINING ? 1 : fragments_at_once(This::USED);  // In training a block has the processor to itself.
#pragma unroll 1
    for (int first = threadIdx.x / WARP * COUNT * 8; first < This::USED; first += WARPS * COUNT * 8) {
        real z[COUNT][4];
#pragma unroll
        for (int n = 0; n < COUNT * 4; n++)
            z[n / 4][n % 4] = This::Weights::at(This::DEEP, first + strip_column(n), shift);
        multiply_strip<This::DEEP, !TRAINING>(
            z, [&](int row, int k) { return This::X::at(row, k, shift); },
            [&](int column, int k) { return This::Weights::at(k, first + column, shift); });
#pragma unroll
        for (int n = 0; n < COUNT * 4; n++) {
            const int row = fragment_row(n % 4), column = first + strip_column(n);
            const unsigned element = (first_event + row) * This::OUTPUTS + column;
            const bool inside = This::OUTPUTS == This::USED || column < This::OUTPUTS;
            const bool kept =
                inside && (!layer.threshold || is_kept(element, layer.threshold, layer.stream, state, later));
            const real sum = z[n / 4][n % 4], y = activate(layer.function, sum), gain = layer.gain;
            This::Y::at(row, column, shift) = kept ? y * gain : 0;
            if (TRAINING) This::Slopes::at(row, column, shift) = kept ? slope(layer.function, sum, y) * gain : 0;
        }
    }
    __syncthreads();
}

template <int L = 0> INLINE void forward(int first_event, const StepState& state, int later) {
    constexpr int LAST = end_of_run<L, 1>();
#pragma unroll 1
    for (int n = 0; n <= LAST - L; n++) forward_layer<L>(n * PERIOD<L>, first_event, state, later);
    if constexpr (LAST + 1 < DEPTH) forward<LAST + 1>(first_event, state, later);
}
