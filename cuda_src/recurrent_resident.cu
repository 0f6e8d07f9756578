// A recurrent sweep over all time steps in one launch, for weights that fit on one processor.
//
// One block takes ROWS events through every step. A thread has two jobs in each step. It owns four columns of a slice
// of the matrix, with the first HELD rows in registers and the rest in shared memory, and multiplies them by each
// event's vector. Then it owns one unit of one event, whose state it keeps in registers. The matrix is R or, with
// BACKWARD, its transpose.
// With FEATURES other than 0, the unit also computes its own x W + b.
#include "cells.cuh"

constexpr int DEPTH = BACKWARD ? GATES * HIDDEN : HIDDEN, WIDTH = BACKWARD ? HIDDEN : GATES * HIDDEN;
constexpr int QUADS = (WIDTH + 3) / 4, LENGTH = (DEPTH + SLICES - 1) / SLICES, RUNS = (LENGTH + 3) / 4,
              MULTIPLIERS = SLICES * QUADS;

using Four = Run<real, 4>;

struct Board {
    Four vectors[ROWS][SLICES][RUNS];
    Four products[SLICES][ROWS][QUADS];
    Four weights[LENGTH > HELD ? LENGTH - HELD : 1][MULTIPLIERS];
    real input_weights[FEATURES ? (FEATURES + 1) * WIDTH : 1];  // The last row is the bias.

    INLINE real& term(int row, int k) { return reinterpret_cast<real*>(vectors[row][k / LENGTH])[k % LENGTH]; }

    INLINE real product(int row, int column) const {
        real sums[2] = {};
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
            sums[slice % 2] += reinterpret_cast<const real*>(products[slice][row])[column];
        return sums[0] + sums[1];
    }
};

INLINE Board& board() { return *reinterpret_cast<Board*>(shared_memory()); }

struct Columns {
    const int slice = threadIdx.x / QUADS, quad = threadIdx.x % QUADS;
    Four held[HELD];

    INLINE Four read(const real* matrix, int k) const {
        const real* const from = matrix + (slice * LENGTH + k) * WIDTH + 4 * quad;
        Four four = {};
        if (slice >= SLICES || slice * LENGTH + k >= DEPTH) return four;
        if (WIDTH % 4 == 0) return *reinterpret_cast<const Four*>(from);
        for (int n = 0; n < 4; n++) four.values[n] = 4 * quad + n < WIDTH ? from[n] : 0;
        return four;
    }

    // Also zeroes the vectors, whose padding is multiplied like the rest.
    INLINE explicit Columns(const real* matrix) {
#pragma unroll 8
        for (int k = HELD; k < LENGTH; k++)
            if (slice < SLICES) board().weights[k - HELD][threadIdx.x] = read(matrix, k);
#pragma unroll
        for (int k = 0; k < HELD; k++) held[k] = read(matrix, k);
        for (int i = threadIdx.x; i < ROWS * SLICES * RUNS; i += THREADS)
            reinterpret_cast<Four*>(board().vectors)[i] = {};
        __syncthreads();
    }

    INLINE void multiply() const {
        __syncthreads();
        if (slice < SLICES) {
            Four sums[ROWS] = {}, terms[ROWS];
#pragma unroll
            for (int k = 0; k < LENGTH; k++) {
                const Four w = k < HELD ? held[k % HELD] : board().weights[max(k - HELD, 0)][threadIdx.x];
#pragma unroll
                for (int row = 0; row < ROWS; row++) {
                    if (k % 4 == 0) terms[row] = board().vectors[row][slice][k / 4];
#pragma unroll
                    for (int n = 0; n < 4; n++) sums[row].values[n] += terms[row].values[k % 4] * w.values[n];
                }
            }
#pragma unroll
            for (int row = 0; row < ROWS; row++) board().products[slice][row][quad] = sums[row];
        }
        __syncthreads();
    }
};

// What a unit reads for a step, one step ahead: its gates, or the features of x.
struct Coming {
    real values[FEATURES ? FEATURES : GATES];

    INLINE void load(const Unit& cell, const real* x, int turn) {
#if FEATURES
        for (int k = 0; k < FEATURES; k++)
            values[k] = x[size_t(cell.event * cell.s.steps + cell.step(turn)) * FEATURES + k];
#else
        cell.load_gates(cell.step(turn), values);
#endif
    }

    INLINE real gate(int g, int unit) const {
#if FEATURES
        const real* const column = board().input_weights + g * HIDDEN + unit;
        real sum = column[FEATURES * WIDTH];
        for (int k = 0; k < FEATURES; k++) sum += values[k] * column[k * WIDTH];
        return sum;
#else
        return values[g];
#endif
    }
};

INLINE void forward(const Columns& columns, const Unit& cell, const real* x, int row, bool owns) {
    State state = cell.start();
    Coming coming;
    coming.load(cell, x, 0);
#pragma unroll 1
    for (int turn = 0; turn < cell.s.steps; turn++) {
        real a[GATES], products[GATES];
        if (owns) board().term(row, cell.unit) = state.h;
        columns.multiply();
        if (!owns) continue;
        for (int g = 0; g < GATES; g++) a[g] = coming.gate(g, cell.unit);
        if (turn + 1 < cell.s.steps) coming.load(cell, x, turn + 1);
        for (int g = 0; g < GATES; g++) products[g] = board().product(row, g * HIDDEN + cell.unit);
        cell.advance(cell.step(turn), a, products, state);
    }
    if (owns) cell.finish(state);
}

INLINE void backward(const Columns& columns, const Unit& cell, int row, bool owns) {
    State d = cell.start_backward();
    Saved saved = cell.recall(cell.step(cell.s.steps - 1));
#pragma unroll 1
    for (int turn = cell.s.steps - 1; turn >= 0; turn--) {
        if (owns) {
            real sent[GATES];
            cell.retreat(cell.step(turn), saved, d, sent);
            for (int g = 0; g < GATES; g++) board().term(row, g * HIDDEN + cell.unit) = sent[g];
            if (turn) saved = cell.recall(cell.step(turn - 1));
        }
        columns.multiply();
        if (owns) d.h += board().product(row, cell.unit);
    }
    if (owns) cell.finish_backward(d);
}

// A block takes every gridDim.x-th run of events.
KERNEL sweep_resident(const real* matrix, const real* x, const real* input_weight, const real* bias, Sweep sweep) {
    await_inputs();
    for (int i = threadIdx.x; FEATURES && i < (FEATURES + 1) * WIDTH; i += THREADS)
        board().input_weights[i] = i < FEATURES * WIDTH ? input_weight[i] : bias[i - FEATURES * WIDTH];
    const Columns columns(matrix);
    const int row = threadIdx.x / HIDDEN;
#pragma unroll 1
    for (int first = blockIdx.x * ROWS; first < sweep.events; first += gridDim.x * ROWS) {
        const bool owns = row < ROWS && first + row < sweep.events;
        const Unit cell(sweep, HIDDEN, owns ? first + row : first, threadIdx.x % HIDDEN);
        if (BACKWARD) backward(columns, cell, row, owns);
        else forward(columns, cell, x, row, owns);
    }
}
