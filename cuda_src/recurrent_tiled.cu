// A forward recurrent sweep of many events in one launch, on tensor cores, with W and R in shared memory.
//
// A block takes every gridDim.x-th tile of 16 events through all steps. A warp owns eight units, with one fragment for
// each gate. So all gates of a thread's four cells end up in its own registers, and the block meets once a step.
#include "cells.cuh"
#include "copies.cuh"
#include "fragment.cuh"

constexpr int EVENTS = 16, UNITS = THREADS / WARP * 8, INPUTS = (FEATURES + 7) / 8 * 8, COLUMNS = GATES * UNITS;

// The pitches spread a fragment over the banks. There are two of h and x, which the steps use in turn.
struct Board {
    using Row = real[COLUMNS | 8];
    Row recurrent[UNITS], input[INPUTS];
    real h[2][EVENTS][UNITS + 4], x[2][EVENTS][INPUTS + 4];
};

INLINE Board& board() { return *reinterpret_cast<Board*>(shared_memory()); }

template <int ROWS> INLINE void fetch_weights(Board::Row (&into)[ROWS], const real* weights, int real_rows) {
    constexpr int WIDTH = HIDDEN % 4 ? 1 : 4;
#pragma unroll 4
    for (unsigned i = threadIdx.x * WIDTH; i < ROWS * COLUMNS; i += THREADS * WIDTH) {
        const int k = i / COLUMNS, gate = i % COLUMNS / UNITS, unit = i % UNITS;
        const Source from{weights + (k * GATES + gate) * HIDDEN + unit, k < real_rows && unit < HIDDEN};
        start_copy<WIDTH>(&into[k][i % COLUMNS], from);
    }
}

INLINE void fetch_features(const real* x, const Sweep& sweep, int first_event, int turn) {
    const int t = sweep.reverse ? sweep.steps - 1 - turn : turn;
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < EVENTS * INPUTS; i += THREADS) {
        const int event = first_event + i / INPUTS, k = i % INPUTS;
        const Source from{x + size_t(event * sweep.steps + t) * FEATURES + k, event < sweep.events && k < FEATURES};
        start_copy<1>(&board().x[turn % 2][i / INPUTS][k], from);
    }
    close_copies();
}

// Adds the product of one of the board's sheets of events with the warp's columns of some weights.
template <int ROWS, class Sheet>
INLINE void multiply(real (&sums)[GATES][4], const Sheet& sheet, const Board::Row (&weights)[ROWS]) {
    multiply_strip<ROWS>(
        sums, [&](int event, int k) { return sheet[event][k]; },
        [&](int column, int k) { return weights[k][column / 8 * UNITS + threadIdx.x / WARP * 8 + column % 8]; });
}

KERNEL sweep_tiled(const real* matrix, const real* x, const real* input_weight, const real* bias, Sweep sweep) {
    await_inputs();
    fetch_weights(board().recurrent, matrix, HIDDEN);
    fetch_weights(board().input, input_weight, FEATURES);
    const auto unit = [](int n) { return threadIdx.x / WARP * 8 + fragment_column(n); };
    real biases[GATES][2];
    for (int n = 0; n < 2 * GATES; n++) biases[n / 2][n % 2] = unit(n) < HIDDEN ? bias[n / 2 * HIDDEN + unit(n)] : 0;
#pragma unroll 1
    for (int first = blockIdx.x * EVENTS; first < sweep.events; first += gridDim.x * EVENTS) {
        const auto owns = [&](int n) { return first + fragment_row(n) < sweep.events && unit(n) < HIDDEN; };
        const auto cell = [&](int n) {
            return Unit(sweep, HIDDEN, owns(n) ? first + fragment_row(n) : 0, owns(n) ? unit(n) : 0);
        };
        const Unit cells[4] = {cell(0), cell(1), cell(2), cell(3)};
        State states[4] = {cells[0].start(), cells[1].start(), cells[2].start(), cells[3].start()};
        __syncthreads();
        fetch_features(x, sweep, first, 0);
#pragma unroll 1
        for (int turn = 0; turn < sweep.steps; turn++) {
#pragma unroll
            for (int n = 0; n < 4; n++) board().h[turn % 2][fragment_row(n)][unit(n)] = owns(n) ? states[n].h : 0;
            await_copies<0>();
            if (turn + 1 < sweep.steps) fetch_features(x, sweep, first, turn + 1);
            real from_x[GATES][4], from_h[GATES][4] = {};
            multiply(from_h, board().h[turn % 2], board().recurrent);
#pragma unroll
            for (int n = 0; n < 4 * GATES; n++) from_x[n / 4][n % 4] = biases[n / 4][n % 2];
            multiply(from_x, board().x[turn % 2], board().input);
#pragma unroll
            for (int n = 0; n < 4; n++) {
                real a[GATES], products[GATES];
                for (int g = 0; g < GATES; g++) a[g] = from_x[g][n], products[g] = from_h[g][n];
                cells[n].advance<false>(cells[n].step(turn), a, products, states[n], owns(n));
            }
        }
#pragma unroll
        for (int n = 0; n < 4; n++)
            if (owns(n)) cells[n].finish(states[n]);
    }
}
