// A recurrent sweep over all time steps in one cooperative launch, for weights that fit only on several processors.
//
// A block keeps the columns of R for 16 units (blockIdx.x) in shared memory, and a thread owns one of these units of
// one of 16 events. A row of blocks (blockIdx.y) takes such tiles of events through all steps, and meets once a step to
// exchange values through global memory. Two buffers are used in turn, so that one barrier is enough.
#include "barrier.cuh"
#include "cells.cuh"
#include "copies.cuh"
#include "fragment.cuh"

constexpr int EVENTS = 16, UNITS = THREADS / EVENTS, WARPS = THREADS / WARP, COLUMNS = GATES * UNITS,
              PITCH = COLUMNS + 8;
constexpr int SLICES = (HIDDEN + UNITS - 1) / UNITS, PADDED = (HIDDEN + 63) / 64 * 64, SHARE = PADDED / WARPS;

struct Board {
    real weights[PADDED][PITCH];
    real products[WARPS][EVENTS][PITCH];  // Going backward, the first holds what is sent through R.
};

INLINE Board& board() { return *reinterpret_cast<Board*>(shared_memory()); }

INLINE void fetch_weights(const real* weights) {
    constexpr int WIDEST = 16 / sizeof(real), WIDTH = HIDDEN % WIDEST ? 1 : WIDEST;
    for (unsigned i = threadIdx.x * WIDTH; i < PADDED * COLUMNS; i += THREADS * WIDTH) {
        const int k = i / COLUMNS, gate = i % COLUMNS / UNITS, unit = blockIdx.x * UNITS + i % UNITS;
        const Source from{weights + (k * GATES + gate) * HIDDEN + unit, k < HIDDEN && unit < HIDDEN};
        start_copy<WIDTH>(&board().weights[k][i % COLUMNS], from);
    }
    close_copies();
    await_copies<0>();
}

// A thread's place in its block, and the block's in its row of blocks. `side` is the buffer whose turn it is.
struct Member {
    const int row = threadIdx.x / UNITS, own = threadIdx.x % UNITS, unit = blockIdx.x * UNITS + own;
    const int warp = threadIdx.x / WARP;
    Barrier barrier;
    int side = 0;

    INLINE Member(const real* weights, unsigned* arrivals) : barrier{arrivals + blockIdx.y * WARP, SLICES} {
        fetch_weights(weights);
    }

    // Calls take(cell, whether the thread owns it) for each of the block's tiles of events.
    template <class Take> INLINE void each_tile(const Sweep& sweep, Take take) const {
        for (int first = blockIdx.y * EVENTS; first < sweep.events; first += gridDim.y * EVENTS) {
            const bool owns = unit < HIDDEN && first + row < sweep.events;
            take(Unit(sweep, HIDDEN, owns ? first + row : 0, owns ? unit : 0), owns);
        }
    }

    // The next of the row's two buffers, which have `size` elements each.
    INLINE real* next_buffer(real* exchange, int size) {
        side ^= 1;
        return exchange + size_t(side * gridDim.y + blockIdx.y) * size;
    }
};

// Warps share out the depth. `exchange` is [2, rows of blocks, EVENTS, PADDED], and starts as zeros, like `arrivals`.
KERNEL spread_forward(const real* weights, real* exchange, unsigned* arrivals, Sweep sweep) {
    await_inputs();
    Member me(weights, arrivals);
    me.each_tile(sweep, [&](const Unit& cell, bool owns) {
        State state = cell.start();
#pragma unroll 1
        for (int turn = 0; turn < sweep.steps; turn++) {
            real* const h = me.next_buffer(exchange, EVENTS * PADDED);
            h[me.row * PADDED + me.unit] = owns ? state.h : 0;
            me.barrier.arrive();
            real a[GATES], products[GATES] = {}, sums[COLUMNS / 8][4] = {};
            if (owns) cell.load_gates(cell.step(turn), a);
            me.barrier.wait();
            multiply_strip<SHARE>(
                sums, [&](int event, int k) { return h[event * PADDED + me.warp * SHARE + k]; },
                [&](int column, int k) { return board().weights[me.warp * SHARE + k][column]; });
#pragma unroll
            for (int n = 0; n < COLUMNS / 2; n++)
                board().products[me.warp][fragment_row(n % 4)][strip_column(n)] = sums[n / 4][n % 4];
            __syncthreads();
#pragma unroll
            for (int n = 0; n < WARPS * GATES; n++)
                products[n % GATES] += board().products[n / GATES][me.row][n % GATES * UNITS + me.own];
            if (owns) cell.advance(cell.step(turn), a, products, state);
        }
        if (owns) cell.finish(state);
    });
}

// A block gives its gates' share of every unit's gradient. `exchange` is [2, rows of blocks, SLICES, EVENTS, PADDED].
KERNEL spread_backward(const real* weights, real* exchange, unsigned* arrivals, Sweep sweep) {
    await_inputs();
    Member me(weights, arrivals);
    me.each_tile(sweep, [&](const Unit& cell, bool owns) {
        State d = cell.start_backward();
        Saved saved = cell.recall(cell.step(sweep.steps - 1));
#pragma unroll 1
        for (int turn = sweep.steps - 1; turn >= 0; turn--) {
            real* const shares = me.next_buffer(exchange, SLICES * EVENTS * PADDED);
            real sent[GATES] = {}, sums[SHARE / 8][4] = {};
            if (owns) cell.retreat(cell.step(turn), saved, d, sent);
            for (int g = 0; g < GATES; g++) board().products[0][me.row][g * UNITS + me.own] = sent[g];
            __syncthreads();
            multiply_strip<COLUMNS>(
                sums, [](int event, int k) { return board().products[0][event][k]; },
                [&](int column, int k) { return board().weights[me.warp * SHARE + column][k]; });
#pragma unroll
            for (int n = 0; n < SHARE / 2; n += 2) {
                real* const to =
                    shares + (blockIdx.x * EVENTS + fragment_row(n % 4)) * PADDED + me.warp * SHARE + strip_column(n);
                *reinterpret_cast<Run<real, 2>*>(to) = {sums[n / 4][n % 4], sums[n / 4][n % 4 + 1]};
            }
            me.barrier.arrive();
            if (owns && turn) saved = cell.recall(cell.step(turn - 1));
            me.barrier.wait();
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++) d.h += shares[(slice * EVENTS + me.row) * PADDED + me.unit];
        }
        if (owns) cell.finish_backward(d);
    });
}
