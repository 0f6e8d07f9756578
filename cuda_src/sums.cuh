// Sums over the rows of a matrix [rows, channels], in double precision and in a fixed order.
//
// A block owns up to 32 neighbouring channels (blockIdx.y) of a share of the rows (blockIdx.x), and a thread one
// channel of some of those rows. A first launch leaves each block's sums in `parts`; the blocks of a second add them
// up, all in the same order, and go on from there. With few rows a block is `alone` with all those of NARROW channels,
// and one launch does both.
#pragma once
#include "common.cuh"

struct Sums {
    double first, second, count;
};

// With `lengths`, rows are the steps of events, and those that are padding do not count.
struct Table {
    const int* lengths;
    Sums* parts;
    int part_count;
    int steps;
    int rows;
    int channels;
    int stride;
    int alone;
};

constexpr int NARROW = 8;

struct Place {
    int width, lines, line, channel;
    bool active;

    INLINE explicit Place(const Table& table) {
        width = min(table.channels, table.alone ? NARROW : WARP);
        lines = THREADS / width;
        line = threadIdx.x / width;
        channel = blockIdx.y * width + threadIdx.x % width;
        active = line < lines && channel < table.channels;
    }

    // Calls visit(i, a[i], b[i], whether the row is real) for each of the thread's elements. b may be null.
    template <class Visit> INLINE void each(const Table& table, const real* a, const real* b, Visit visit) const {
        constexpr int AT_ONCE = 4;
        const int stride = gridDim.x * lines;
        for (int first = blockIdx.x * lines + line; active && first < table.rows; first += AT_ONCE * stride) {
            real of_a[AT_ONCE], of_b[AT_ONCE];
#pragma unroll
            for (int n = 0; n < AT_ONCE; n++) {
                const size_t i = size_t(min(first + n * stride, table.rows - 1)) * table.stride + channel;
                of_a[n] = a[i];
                of_b[n] = b ? b[i] : 0;
            }
#pragma unroll
            for (int n = 0; n < AT_ONCE; n++) {
                const int row = first + n * stride;
                if (row >= table.rows) break;
                const bool real_row = !table.lengths || row % table.steps < table.lengths[row / table.steps];
                visit(size_t(row) * table.stride + channel, of_a[n], of_b[n], real_row);
            }
        }
    }

    // The sums over the block's threads of this channel. A kernel may call it once.
    INLINE Sums across_block(const Sums& own) const {
        __shared__ Sums shares[THREADS];
        shares[threadIdx.x] = own;
        __syncthreads();
        for (int span = THREADS / 2; span; span /= 2) {
            if (span >= lines) continue;
            if (line < span && line + span < lines) add(shares[threadIdx.x], shares[threadIdx.x + span * width]);
            __syncthreads();
        }
        return shares[threadIdx.x % width];
    }

    INLINE void leave(const Table& table, const Sums& own) const {
        const Sums sums = across_block(own);
        if (active && line == 0) table.parts[blockIdx.x * table.channels + channel] = sums;
    }

    INLINE Sums own_parts(const Table& table) const {
        Sums own = {};
#pragma unroll 4
        for (int part = line; active && part < table.part_count; part += lines)
            add(own, table.parts[part * table.channels + channel]);
        return own;
    }

    INLINE bool leads() const { return active && line == 0 && blockIdx.x == 0; }

    static INLINE void add(Sums& to, const Sums& more) {
        to = {to.first + more.first, to.second + more.second, to.count + more.count};
    }
};
