// One block's tile of a matrix product: staging the operands in shared memory, and multiplying them.
//
// A block owns TILE_ROWS x TILE_COLUMNS sums and walks the depth in slabs of TILE_DEPTH, with STAGES slabs in flight.
// Its warps form a grid of WARPS_DOWN x WARPS_ACROSS, and WARPS_DEEP such grids share out each slab's depth. A warp
// holds its sums as fragments of 16 x 8, in the layout of the tensor cores, whether or not these compute them.
//
// An operand gives `at(outer, k)`: the Source of an element. `outer` is a row of the left operand or a column of the
// right one. Runs of WIDTH elements are contiguous and aligned, ALONG_DEPTH or along `outer`.
// If it OVERLAPS, many of its elements share an address. If it is STRIDED, its lines are `stride` apart.
#pragma once
#include "copies.cuh"
#include "fragment.cuh"

constexpr int WARPS_DEEP = THREADS / WARP / WARPS_DOWN / WARPS_ACROSS;
constexpr int DOWN = TILE_ROWS / WARPS_DOWN / 16, ACROSS = TILE_COLUMNS / WARPS_ACROSS / 8;

using Fragments = real[DOWN][ACROSS][4];

// Where a block's tile starts in a result of `rows` and `columns`, and its share of the depth.
struct Share {
    int rows, columns, first_row, first_column, batch, first_k, end_k;
};

// An operand's slab in shared memory, in the operand's own orientation, padded against bank conflicts.
template <class Operand, int OUTERS> struct Slab {
    static constexpr int LINE = Operand::ALONG_DEPTH ? TILE_DEPTH : OUTERS;
    static constexpr int LINES = Operand::ALONG_DEPTH ? OUTERS : TILE_DEPTH;
    static constexpr int PITCH = LINE + (Operand::ALONG_DEPTH ? 4 : 8), SIZE = LINES * PITCH;
    real* data;

    INLINE real& operator()(int outer, int k) const {
        return data[Operand::ALONG_DEPTH ? outer * PITCH + k : k * PITCH + outer];
    }

    INLINE void fetch(const Operand& operand, int first_outer, int outers, int first_k, int end_k) const {
        constexpr int RUNS = LINE / Operand::WIDTH, LINES_AT_ONCE = THREADS / RUNS;
        const int along = threadIdx.x % RUNS * Operand::WIDTH;
        if constexpr (Operand::STRIDED) {
            // Counting from the thread's first line keeps the addresses of the others out of the registers.
            const int own = threadIdx.x / RUNS;
            const int outer = Operand::ALONG_DEPTH ? own : along, k = Operand::ALONG_DEPTH ? along : own;
            const int outers_left = outers - first_outer - outer, depth_left = end_k - first_k - k;
            const int lines = (Operand::ALONG_DEPTH ? depth_left : outers_left) <= 0 ? 0
                              : Operand::ALONG_DEPTH                                 ? outers_left
                                                                                     : depth_left;
            const real* const first = operand.at(first_outer + outer, first_k + k).address;
            if (LINES < LINES_AT_ONCE && own >= LINES) return;
#pragma unroll
            for (int line = 0; line < LINES; line += LINES_AT_ONCE)
                start_copy<Operand::WIDTH, false>(&(*this)(outer, k) + line * PITCH,
                                                  {first + size_t(line) * unsigned(operand.stride), line < lines});
            return;
        }
#pragma unroll
        for (int first_line = 0; first_line < LINES; first_line += LINES_AT_ONCE) {
            const int line = first_line + threadIdx.x / RUNS;
            if (LINES < LINES_AT_ONCE && line >= LINES) break;
            const int outer = Operand::ALONG_DEPTH ? line : along, k = Operand::ALONG_DEPTH ? along : line;
            Source from = operand.at(first_outer + outer, first_k + k);
            from.present &= (first_outer + outer < outers) & (first_k + k < end_k);
            start_copy<Operand::WIDTH, Operand::OVERLAPS>(&(*this)(outer, k), from);
        }
    }
};

// Where a thread stands. Of fragment (i, j) it owns the rows `row` + 16 i and 8 further down, and the columns
// `column` + 8 j + 2 `member` and the next.
struct Seat {
    int warp = threadIdx.x / WARP, group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    int layer = warp / (WARPS_DOWN * WARPS_ACROSS);
    int row = warp % WARPS_DOWN * DOWN * 16 + group;
    int column = warp / WARPS_DOWN % WARPS_ACROSS * ACROSS * 8;
};

#if !WARP_GROUPS
#if TENSOR_PRODUCTS

template <class A, class B> INLINE void multiply_eight(Fragments& sums, A a, B b, const Seat& seat, int first_k) {
    const int k = first_k + seat.member;
    Pieces<2> right[ACROSS];
#pragma unroll
    for (int n = 0; n < ACROSS * 2; n++)
        right[n / 2].set(n % 2, b(seat.column + n / 2 * 8 + seat.group, k + n % 2 * 4));
#pragma unroll
    for (int i = 0; i < DOWN; i++) {
        Pieces<4> left;
#pragma unroll
        for (int n = 0; n < 4; n++) left.set_unrounded(n, a(seat.row + i * 16 + n % 2 * 8, k + n / 2 * 4));
#if TENSOR_PRODUCTS == 3
#pragma unroll
        for (int j = 0; j < ACROSS; j++) tensor_product(sums[i][j], left.low, right[j].high);
#pragma unroll
        for (int j = 0; j < ACROSS; j++) tensor_product(sums[i][j], left.high, right[j].low);
#endif
#pragma unroll
        for (int j = 0; j < ACROSS; j++) tensor_product(sums[i][j], left.high, right[j].high);
    }
}

#else

template <class A, class B> INLINE void multiply_eight(Fragments& sums, A a, B b, const Seat& seat, int first_k) {
#pragma unroll(sizeof(real) == 8 ? 2 : 1)
    for (int k = first_k; k < first_k + 8; k += 4) {
#pragma unroll
        for (int i = 0; i < DOWN; i++)
            multiply_four(
                sums[i], [&](int row, int k) { return a(seat.row - seat.group + i * 16 + row, k); },
                [&](int column, int k) { return b(seat.column + column, k); }, k);
    }
}

#endif

// Adds a slab's products to the sums. Tensor cores round towards zero, so they sum only one slab at a time.
template <class A, class B> INLINE void multiply_slab(Fragments& sums, A a, B b, const Seat& seat) {
    Fragments fresh = {};
#pragma unroll
    for (int k = 0; k < TILE_DEPTH; k += 8 * WARPS_DEEP) multiply_eight(fresh, a, b, seat, k + 8 * seat.layer);
#pragma unroll
    for (int n = 0; n < DOWN * ACROSS * 4; n++) {
        const int i = n / 4 / ACROSS, j = n / 4 % ACROSS;
        sums[i][j][n % 4] += fresh[i][j][n % 4];
    }
}

// Walks the depth. With `sums_columns`, a thread also adds up some elements of column threadIdx.x % TILE_COLUMNS of b.
template <class A, class B> INLINE void accumulate(const A& a, const B& b, const Share& share, bool sums_columns,
                                                   Fragments& sums, real& column_sum) {
    using Left = Slab<A, TILE_ROWS>;
    using Right = Slab<B, TILE_COLUMNS>;
    const auto left = [&](int slab) { return Left{shared_memory() + slab % STAGES * (Left::SIZE + Right::SIZE)}; };
    const auto right = [&](int slab) { return Right{left(slab).data + Left::SIZE}; };
    const Seat seat;
#pragma unroll 1
    for (int slab = 1 - STAGES; share.first_k + slab * TILE_DEPTH < share.end_k; slab++) {
        if (slab >= 0) await_copies<STAGES - 2>();
        const int ahead = slab + STAGES - 1, first_k = share.first_k + ahead * TILE_DEPTH;
        if (first_k < share.end_k) {
            left(ahead).fetch(a, share.first_row, share.rows, first_k, share.end_k);
            right(ahead).fetch(b, share.first_column, share.columns, first_k, share.end_k);
        }
        close_copies();
        if (slab < 0) continue;
        multiply_slab(sums, left(slab), right(slab), seat);
        for (int k = threadIdx.x / TILE_COLUMNS; sums_columns && k < TILE_DEPTH; k += THREADS / TILE_COLUMNS)
            column_sum += right(slab)(threadIdx.x % TILE_COLUMNS, k);
    }
}

#endif
