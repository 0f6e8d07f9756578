// The matrix product behind dense, convolution and recurrent layers: out = ending(a b), for a batch of such products.
//
// One block owns one tile (see tile.cuh) of one product, for one of `splits` shares of the depth. With several shares
// the blocks write `parts`, which `end_parts` adds up, so that no sum depends on the order in which blocks run.
#pragma once
#include "ending.cuh"
#include "warp_groups.cuh"

// `out_step` is the distance between the results of a batch. If they lie side by side, as the groups of a
// convolution do, the ending's vectors span them all. `column_sums` asks for the sums of b over the depth.
struct Product {
    Ending ending;
    real* parts;
    real* column_sums;
    int rows;
    int columns;
    int depth;
    int batches;
    int out_step;
    int splits;
};

template <bool ALONG_DEPTH_, int WIDTH_> struct Matrix {
    static constexpr bool ALONG_DEPTH = ALONG_DEPTH_;
    static constexpr int WIDTH = WIDTH_;
    const real* data;
    int stride;

    INLINE const real* at(int outer, int k) const {
        return data + (ALONG_DEPTH ? unsigned(outer) * stride + k : unsigned(k) * stride + outer);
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

// Once the depth is walked, the sums pass through shared memory, and each thread ends every ROWS_AT_ONCE-th element
// of one column.
constexpr int SUMS_PITCH = TILE_COLUMNS + 8, ROWS_AT_ONCE = THREADS / TILE_COLUMNS, OWNED = TILE_ROWS / ROWS_AT_ONCE;

template <class A, class B>
__device__ __noinline__ real plain_sum(const A a, const B b, int row, int column, int first_k, int end_k) {
    real total = 0;
    for (int k = first_k; k < end_k && total == total; k++) {
        const real *left = a.at(row, k), *right = b.at(column, k);
        total += (left ? *left : 0) * (right ? *right : 0);
    }
    return total;
}

// Ends a thread's sums z, which it also keeps at `own`. Loads are clamped to the last row, so that all start at once.
INLINE void end_column(const Ending& ending, real (&z)[OWNED], real* own, int first_row, int rows, int column) {
    const auto place = [&](int i) { return size_t(min(first_row + i * ROWS_AT_ONCE, rows - 1)) * ending.out_stride + column; };
    const real bias = ending.bias ? ending.bias[column] : 0;
    const real scale = ending.scale ? ending.scale[column] : 1, shift = ending.scale ? ending.shift[column] : 0;
    if (ending.addend) {
#pragma unroll
        for (int i = 0; i < OWNED; i++) z[i] += first_row + i * ROWS_AT_ONCE < rows ? ending.addend[place(i)] : 0;
    }
    if (ending.sloped) {
#pragma unroll
        for (int i = 0; i < OWNED; i++) z[i] *= common_slope(ending.sloped_kind, ending.sloped[place(i)]);
    }
    if (ending.function.kind <= RELU) {
#pragma unroll
        for (int i = 0; i < OWNED; i++) {
            const real y = ending.function.kind == RELU ? larger<real>(z[i] + bias, 0) : z[i] + bias;
            if (first_row + i * ROWS_AT_ONCE < rows) ending.out[place(i)] = y * scale + shift;
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < OWNED; i++) own[i * ROWS_AT_ONCE * SUMS_PITCH] = z[i] + bias;
#pragma unroll 1
    for (int i = 0; i < OWNED && first_row + i * ROWS_AT_ONCE < rows; i++)
        ending.out[place(i)] = activate(ending.function, own[i * ROWS_AT_ONCE * SUMS_PITCH]) * scale + shift;
}

template <class A, class B> INLINE void multiply(const A& a, const B& b, const Product& p, const Share& share) {
    real* const shared = shared_memory();
    const Seat seat;
    const int own_row = threadIdx.x / TILE_COLUMNS, own_column = threadIdx.x % TILE_COLUMNS;
    const bool sums_columns = p.column_sums && share.first_row == 0;

    Fragments sums = {};
    real column_sum = 0;
    accumulate(a, b, share, sums_columns, sums, column_sum);

    __syncthreads();
    real* const column_shares = shared + WARPS_DEEP * TILE_ROWS * SUMS_PITCH;
    column_shares[threadIdx.x] = column_sum;
#pragma unroll
    for (int n = 0; n < DOWN * ACROSS * 4; n++) {
        const int i = n / 4 / ACROSS, j = n / 4 % ACROSS, row = seat.layer * TILE_ROWS + seat.row + i * 16 + n % 4 / 2 * 8;
        shared[row * SUMS_PITCH + seat.column + j * 8 + seat.member * 2 + n % 2] = sums[i][j][n % 4];
    }
    __syncthreads();
    const int first_row = share.first_row + own_row, column = share.first_column + own_column;
    if (column >= p.columns) return;

    real* const own = shared + own_row * SUMS_PITCH + own_column;
    real z[OWNED] = {};
    bool any_nan = false;
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
#pragma unroll
        for (int layer = 0; layer < WARPS_DEEP; layer++) z[i] += own[(layer * TILE_ROWS + i * ROWS_AT_ONCE) * SUMS_PITCH];
        any_nan |= z[i] != z[i];
    }
    if (TENSOR_PRODUCTS == 3 && any_nan) {  // An infinite operand cannot be cut in two, so ask plain arithmetic.
#pragma unroll
        for (int i = 0; i < OWNED; i++) own[i * ROWS_AT_ONCE * SUMS_PITCH] = z[i];
#pragma unroll 1
        for (int i = 0; i < OWNED && first_row + i * ROWS_AT_ONCE < p.rows; i++) {
            real& sum = own[i * ROWS_AT_ONCE * SUMS_PITCH];
            if (sum != sum) sum = plain_sum(a, b, first_row + i * ROWS_AT_ONCE, column, share.first_k, share.end_k);
        }
#pragma unroll
        for (int i = 0; i < OWNED; i++) z[i] = own[i * ROWS_AT_ONCE * SUMS_PITCH];
    }

    Ending ending = p.ending;
    real* column_sums = p.column_sums;
    if (p.splits > 1) {
        const int stride = p.batches * p.columns;
        ending = Ending{p.parts + size_t(blockIdx.y) * (p.rows + 1) * stride};
        ending.out_stride = stride;
        column_sums = ending.out + p.rows * stride;
    }
    const int out_column = share.batch * p.out_step + column;
    if (sums_columns && own_row == 0) {
        for (int other = 1; other < ROWS_AT_ONCE; other++) column_sum += column_shares[other * TILE_COLUMNS + own_column];
        column_sums[out_column] = column_sum;
    }
    end_column(ending, z, own, first_row, p.rows, out_column);
}
