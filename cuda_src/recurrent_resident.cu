// A recurrent sweep over all time steps in one launch, for weights that fit on the chip.
//
// One block takes ROWS events through every step. A thread has two jobs in each step. It owns one column of R, with the
// first HELD weights in registers and the rest in shared memory, and multiplies it by each event's vector. Then it owns
// one unit of one event, whose state it keeps in registers.
#include "cells.cuh"

constexpr int COLUMNS = GATES * HIDDEN, PADDED = (HIDDEN + 3) / 4 * 4;

struct alignas(16) Four {
    real values[4];
};

struct Board {
    Four vectors[GATES][ROWS][PADDED / 4];  // The forward pass has one vector for all gates.
    real products[ROWS][COLUMNS];
    real weights[PADDED > HELD ? PADDED - HELD : 1][COLUMNS];

    INLINE real& element(int gate, int row, int unit) { return vectors[gate][row][unit / 4].values[unit % 4]; }
};

INLINE Board& board() { return *reinterpret_cast<Board*>(shared_memory()); }

struct Column {
    real held[HELD];

    // Also zeroes the vectors, whose padding is multiplied like the rest.
    INLINE explicit Column(const real* weights) {
        const int column = min(int(threadIdx.x), COLUMNS - 1);
#pragma unroll 16
        for (int k = HELD; k < PADDED; k++)
            if (threadIdx.x < COLUMNS) board().weights[k - HELD][column] = k < HIDDEN ? weights[k * COLUMNS + column] : 0;
#pragma unroll
        for (int k = 0; k < HELD; k++) held[k] = k < HIDDEN ? weights[k * COLUMNS + column] : 0;
        for (int i = threadIdx.x; i < GATES * ROWS * PADDED; i += THREADS) board().element(i / PADDED / ROWS, i / PADDED % ROWS, i % PADDED) = 0;
        __syncthreads();
    }

    INLINE void multiply(int gate) const {
        __syncthreads();
        if (threadIdx.x < COLUMNS) {
            real sums[ROWS][2] = {};
#pragma unroll
            for (int first = 0; first < PADDED; first += 4) {
                real w[4];
#pragma unroll
                for (int k = first; k < first + 4; k++) w[k % 4] = k < HELD ? held[k % HELD] : board().weights[max(k - HELD, 0)][threadIdx.x];
#pragma unroll
                for (int row = 0; row < ROWS; row++) {
                    const Four v = board().vectors[gate][row][first / 4];
#pragma unroll
                    for (int k = 0; k < 4; k++) sums[row][k % 2] += v.values[k] * w[k];
                }
            }
#pragma unroll
            for (int row = 0; row < ROWS; row++) board().products[row][threadIdx.x] = sums[row][0] + sums[row][1];
        }
        __syncthreads();
    }
};

// `weights` is R [hidden, gates, hidden].
KERNEL sweep_forward(const real* weights, Sweep sweep) {
    await_inputs();
    const int row = threadIdx.x / HIDDEN, unit = threadIdx.x % HIDDEN, event = blockIdx.x * ROWS + row;
    const bool owns = row < ROWS && event < sweep.events;
    const Unit cell(sweep, HIDDEN, owns ? event : 0, unit);
    State state = cell.start();
    const Column column(weights);
#pragma unroll 1
    for (int turn = 0; turn < sweep.steps; turn++) {
        real a[GATES], products[GATES];
        if (owns) {
            board().element(0, row, unit) = state.h;
            cell.load_gates(cell.step(turn), a);
        }
        column.multiply(0);
        if (!owns) continue;
        for (int g = 0; g < GATES; g++) products[g] = board().products[row][g * HIDDEN + unit];
        cell.advance(cell.step(turn), a, products, state);
    }
    if (owns) cell.finish(state);
}

// `weights` is R with its first and last axes swapped, so that a column gives one gate's share of one unit's gradient.
KERNEL sweep_backward(const real* weights, Sweep sweep) {
    await_inputs();
    const int row = threadIdx.x / HIDDEN, unit = threadIdx.x % HIDDEN, event = blockIdx.x * ROWS + row;
    const bool owns = row < ROWS && event < sweep.events;
    const Unit cell(sweep, HIDDEN, owns ? event : 0, unit);
    State d = cell.start_backward();
    Saved saved = cell.recall(cell.step(sweep.steps - 1));
    const Column column(weights);
#pragma unroll 1
    for (int turn = sweep.steps - 1; turn >= 0; turn--) {
        if (owns) {
            real sent[GATES];
            cell.retreat(cell.step(turn), saved, d, sent);
            for (int g = 0; g < GATES; g++) board().element(g, row, unit) = sent[g];
            if (turn) saved = cell.recall(cell.step(turn - 1));
        }
        column.multiply(min(row, GATES - 1));
        for (int g = 0; g < GATES && owns; g++) d.h += board().products[row][g * HIDDEN + unit];
    }
    if (owns) cell.finish_backward(d);
}
