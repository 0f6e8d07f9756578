// The matrix product behind dense, convolution and recurrent layers: out = ending(a b), for a batch of such products.
//
// One block owns one tile (see tile.cuh) of one product, for one of `splits` shares of the depth. With several shares
// the blocks write `parts`, which `end_parts` adds up, so that no sum depends on the order in which blocks run.
#pragma once
#include "ending.cuh"
#include "warp_groups.cuh"

// `out_step` is the distance between the results of a batch. If they lie side by side, as the groups of a
// convolution do, the ending's vectors span them all. `column_sums` asks for the sums of b over the depth.
// `packed` is b as warp_groups.cuh reads it. The function of the ending is FUNCTION.
// `winners` is as in pool.cu.
struct Product {
    Ending ending;
    real* parts;
    const real* packed;
    real* column_sums;
    unsigned char* winners;
    int rows;
    int columns;
    int depth;
    int batches;
    int out_step;
    int splits;
};

template <bool ALONG_DEPTH_, int WIDTH_> struct Matrix {
    static constexpr bool ALONG_DEPTH = ALONG_DEPTH_, OVERLAPS = false, STRIDED = true;
    static constexpr int WIDTH = WIDTH_;
    const real* data;
    int stride;

    INLINE Source at(int outer, int k) const {
        return {data + (ALONG_DEPTH ? unsigned(outer) * stride + k : unsigned(k) * stride + outer)};
    }
};

INLINE Share own_share(const Product& p) {
    const unsigned across = (p.columns + TILE_COLUMNS - 1) / TILE_COLUMNS, down = (p.rows + TILE_ROWS - 1) / TILE_ROWS;
    const unsigned slabs = (p.depth + TILE_DEPTH - 1) / TILE_DEPTH, each = (slabs + p.splits - 1) / p.splits;
    Share share{p.rows, p.columns};
    share.first_column = blockIdx.x % across * TILE_COLUMNS;
    share.first_row = blockIdx.x / across % down * TILE_ROWS;
    share.batch = blockIdx.x / across / down;
    share.first_k = blockIdx.y * each * TILE_DEPTH;
    share.end_k = min(share.first_k + int(each) * TILE_DEPTH, p.depth);
    return share;
}

// Once the depth is walked, the sums pass through shared memory, and each thread ends OUT_WIDTH columns of every
// ROWS_AT_ONCE-th row. With pooling, each run of POOLED rows gives one row of the result, their MAXIMUM or their mean.
#ifndef POOLED
#define POOLED 1
#define MAXIMUM 0
#endif
constexpr int SUMS_PITCH = TILE_COLUMNS + 8, RUNS = TILE_COLUMNS / OUT_WIDTH, ROWS_AT_ONCE = THREADS / RUNS;
constexpr int OWNED = (TILE_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE, IN_FLIGHT = 64 / sizeof(real) / OUT_WIDTH;
constexpr int AT_ONCE = POOLED > 1 ? POOLED : OWNED < IN_FLIGHT ? OWNED : IN_FLIGHT;
constexpr int APART = POOLED > 1 ? 1 : ROWS_AT_ONCE;

using Results = Run<real, OUT_WIDTH>;

template <class A, class B>
__device__ __noinline__ real plain_sum(const A a, const B b, int row, int column, int first_k, int end_k) {
    real total = 0;
    for (int k = first_k; k < end_k && total == total; k++)
        total += a.at(row, k).template read<1>().values[0] * b.at(column, k).template read<1>().values[0];
    return total;
}

INLINE real& tile_sum(int layer, int row, int column) {
    return shared_memory()[(layer * TILE_ROWS + row) * SUMS_PITCH + column];
}

// An infinite operand cannot be cut in two and gives NaN, so plain arithmetic has the last word on those.
template <class A, class B> INLINE void repair(const A& a, const B& b, const Share& share) {
#pragma unroll 1
    for (int i = threadIdx.x; i < TILE_ROWS * TILE_COLUMNS; i += THREADS) {
        const int row = i / TILE_COLUMNS, column = i % TILE_COLUMNS;
        real total = 0;
        for (int layer = 0; layer < WARPS_DEEP; layer++) total += tile_sum(layer, row, column);
        if (total == total || share.first_row + row >= share.rows || share.first_column + column >= share.columns)
            continue;
        for (int layer = 1; layer < WARPS_DEEP; layer++) tile_sum(layer, row, column) = 0;
        tile_sum(0, row, column) =
            plain_sum(a, b, share.first_row + row, share.first_column + column, share.first_k, share.end_k);
    }
    __syncthreads();
}

// `start` is where the tile's first column lies in a row of the result.
INLINE void end_tile(const Ending& ending, const Share& share, int start, unsigned char* winners) {
    const int own = threadIdx.x % RUNS * OUT_WIDTH, rows = min(TILE_ROWS, share.rows - share.first_row);
    if (share.first_column + own >= share.columns) return;
    const auto read = [](const real* array, size_t i) { return Source{array + i, array != nullptr}.read<OUT_WIDTH>(); };
    const Results bias = read(ending.bias, start + own), scale = read(ending.scale, start + own),
                  shift = read(ending.shift, start + own);
    const auto place = [&](int row) {
        return unsigned(share.first_row + row) / POOLED * ending.out_stride + start + own;
    };
#pragma unroll 1
    for (int first = threadIdx.x / RUNS * POOLED; first < rows; first += AT_ONCE * ROWS_AT_ONCE) {
        Results z[AT_ONCE];
        const auto each = [&](auto change) {
#pragma unroll
            for (int n = 0; n < AT_ONCE * OUT_WIDTH; n++)
                change(z[n / OUT_WIDTH].values[n % OUT_WIDTH], n / OUT_WIDTH, n % OUT_WIDTH);
        };
        const auto with = [&](auto source, auto change) {
            Results seen[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                seen[i] = *reinterpret_cast<const Results*>(source(min(first + i * APART, rows - 1)));
            each([&](real& value, int i, int j) { change(value, seen[i].values[j]); });
        };
        const auto add = [](real& value, real more) { value += more; };
        each([&](real& value, int, int j) { value = bias.values[j]; });
#pragma unroll
        for (int layer = 0; layer < WARPS_DEEP; layer++) with([&](int row) { return &tile_sum(layer, row, own); }, add);
        if (ending.addend) with([&](int row) { return ending.addend + place(row); }, add);
        if (ending.sloped)
            with([&](int row) { return ending.sloped + place(row); },
                 [&](real& value, real y) { value *= common_slope(ending.sloped_kind, y); });
        each([](real& value, int, int) { value = activate(FUNCTION, value); });
        if (ending.scale) each([&](real& value, int, int j) { value = value * scale.values[j] + shift.values[j]; });
        if (POOLED > 1) {
            Run<unsigned char, OUT_WIDTH> best = {};
            each([&](real value, int i, int j) {
                real& pooled = z[0].values[j];
                if (i && !MAXIMUM) pooled = (pooled + value) / (i + 1 < POOLED ? 1 : POOLED);
                else if (i && (value > pooled || value != value)) pooled = value, best.values[j] = i;
            });
            if (winners) *reinterpret_cast<decltype(best)*>(winners + place(first)) = best;
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE / POOLED; i++)
            if (first + i * APART < rows) *reinterpret_cast<Results*>(ending.out + place(first + i * APART)) = z[i];
    }
}

template <class A, class B> INLINE void multiply(const A& a, const B& b, const Product& p) {
    const Share share = own_share(p);
    const bool sums_columns = p.column_sums && share.first_row == 0;
    Fragments sums = {};
    real column_sum = 0;
#if WARP_GROUPS
    accumulate(a, packed_strip(p.packed, p.columns, p.depth, share.batch, share.first_column), share, sums_columns,
               sums, column_sum);
#else
    accumulate(a, b, share, sums_columns, sums, column_sum);
#endif

    __syncthreads();
    const Seat seat;
    real* const column_shares = &tile_sum(WARPS_DEEP, 0, 0);
    column_shares[threadIdx.x] = column_sum;
    real probe = 0;
#pragma unroll
    for (int n = 0; n < DOWN * ACROSS * 2; n++) {
        const int i = n / 2 / ACROSS, j = n / 2 % ACROSS;
        const Run<real, 2> pair = {sums[i][j][n % 2 * 2], sums[i][j][n % 2 * 2 + 1]};
        real& place = tile_sum(seat.layer, seat.row + i * 16 + n % 2 * 8, seat.column + j * 8 + seat.member * 2);
        reinterpret_cast<Run<real, 2>&>(place) = pair;
        probe = fma(pair.values[0], pair.values[1], probe);
    }
    if (__syncthreads_or(TENSOR_PRODUCTS == 3 && probe != probe)) repair(a, b, share);

    Ending ending = p.ending;
    real* column_sums = p.column_sums;
    if (p.splits > 1) {
        const int stride = p.batches * p.columns;
        ending = Ending{p.parts + size_t(blockIdx.y) * (p.rows + 1) * stride};
        ending.out_stride = stride;
        column_sums = ending.out + p.rows * stride;
    }
    const int start = share.batch * p.out_step + share.first_column;
    if (sums_columns && threadIdx.x < min(TILE_COLUMNS, p.columns - share.first_column)) {
        for (int other = TILE_COLUMNS; other < THREADS; other += TILE_COLUMNS)
            column_sum += column_shares[other + threadIdx.x];
        column_sums[start + threadIdx.x] = column_sum;
    }
    end_tile(ending, share, start, p.winners);
}

// Which product of the batch a block belongs to.
INLINE int own_batch(const Product& p) { return own_share(p).batch; }
