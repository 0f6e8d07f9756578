// A tile's sums on the asynchronous tensor cores of compute capability 9.0, where four warps multiply together.
//
// Each warp owns 16 whole rows of the tile. The left operand is staged as in tile.cuh and cut in registers. The right
// one is cut on its way to shared memory, while the tensor cores work on the slab before.
#pragma once
#include "tile.cuh"

#if WARP_GROUPS

constexpr int SUMS = ACROSS * 4, QUADS = TILE_DEPTH / 4, FETCHED = QUADS * TILE_COLUMNS / THREADS;

// High or low pieces of a slab, as the tensor cores read them: four depths side by side, then the columns.
using Plane = Run<unsigned, 4>[QUADS][TILE_COLUMNS];

#define FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) FOUR_SUMS(i), FOUR_SUMS(i + 4), FOUR_SUMS(i + 8), FOUR_SUMS(i + 12)
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_32 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_48 NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_64 NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define GROUP_PRODUCT(SHAPE, NAMES, OPERANDS, ...)                                                                     \
    asm volatile("wgmma.mma_async.sync.aligned." SHAPE ".f32.tf32.tf32 {" NAMES "}, " OPERANDS ", 1, 1;"               \
                 : __VA_ARGS__                                                                                         \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "n"(int(ADDS)))

// Starts the product of eight depths. The descriptor gives b's address, and the distances to its next four depths and
// to its next eight columns, all in units of 16 bytes.
template <bool ADDS> INLINE void start_product(float (&sums)[SUMS], const unsigned (&a)[4], const void* b) {
    const size_t descriptor = (__cvta_generic_to_shared(b) & 0x3ffff) / 16 | size_t(TILE_COLUMNS) << 16 | size_t(8) << 32;
#if TILE_COLUMNS == 32
    GROUP_PRODUCT("m64n32k8", NAMES_16, "{%16,%17,%18,%19}, %20, %21", SUMS_16(0));
#elif TILE_COLUMNS == 64
    GROUP_PRODUCT("m64n64k8", NAMES_32, "{%32,%33,%34,%35}, %36, %37", SUMS_16(0), SUMS_16(16));
#else
    GROUP_PRODUCT("m64n128k8", NAMES_64, "{%64,%65,%66,%67}, %68, %69", SUMS_16(0), SUMS_16(16), SUMS_16(32), SUMS_16(48));
#endif
}

// Keeps the compiler from moving or reusing registers that the tensor cores are working on.
template <int COUNT> INLINE void pin(float (&values)[COUNT]) {
#pragma unroll
    for (int n = 0; n < COUNT; n++) asm volatile("" : "+f"(values[n])::"memory");
}

template <int COUNT> INLINE void pin(unsigned (&values)[COUNT]) {
#pragma unroll
    for (int n = 0; n < COUNT; n++) asm volatile("" : "+r"(values[n])::"memory");
}

// A thread's share of a slab of the right operand. Neighbouring threads read neighbouring memory.
template <class B> struct Passing {
    Run<float, 4> quads[FETCHED];

    static INLINE int column(int i) {
        return B::ALONG_DEPTH ? threadIdx.x % 8 + (i * THREADS + threadIdx.x) / (8 * QUADS) * 8 : threadIdx.x % TILE_COLUMNS;
    }

    static INLINE int quad(int i) { return B::ALONG_DEPTH ? threadIdx.x / 8 % QUADS : (i * THREADS + threadIdx.x) / TILE_COLUMNS; }

    INLINE void load(const B& b, const Share& share, int first_k) {
        constexpr int WIDTH = B::ALONG_DEPTH ? B::WIDTH : 1;
        using Values = Run<float, WIDTH>;
#pragma unroll
        for (int n = 0; n < FETCHED * 4; n += WIDTH) {
            const int outer = share.first_column + column(n / 4), k = first_k + quad(n / 4) * 4 + n % 4;
            const Values seen = (outer < share.columns) & (k < share.end_k) ? *reinterpret_cast<const Values*>(b.at(outer, k)) : Values{};
#pragma unroll
            for (int j = 0; j < WIDTH; j++) quads[n / 4].values[n % 4 + j] = seen.values[j];
        }
    }

    INLINE void store(Plane* planes, bool sums_columns, float& column_sum) const {
#pragma unroll
        for (int i = 0; i < FETCHED; i++) {
            const float(&x)[4] = quads[i].values;
            Pieces<4> cut;
#pragma unroll
            for (int n = 0; n < 4; n++) cut.set(n, x[n]);
            planes[0][quad(i)][column(i)] = {cut.high[0], cut.high[1], cut.high[2], cut.high[3]};
            if (TENSOR_PRODUCTS == 3) planes[1][quad(i)][column(i)] = {cut.low[0], cut.low[1], cut.low[2], cut.low[3]};
            if (sums_columns) column_sum += (x[0] + x[1]) + (x[2] + x[3]);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
};

// The small products go first, so that the large ones are rounded as few times as possible.
INLINE void start_slab(float (&fresh)[SUMS], Pieces<4> (&left)[QUADS / 2], const Plane* planes) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#if TENSOR_PRODUCTS == 3
    start_product<false>(fresh, left[0].low, planes[0][0]);
#pragma unroll
    for (int i = 1; i < QUADS / 2; i++) start_product<true>(fresh, left[i].low, planes[0][2 * i]);
#pragma unroll
    for (int i = 0; i < QUADS / 2; i++) start_product<true>(fresh, left[i].high, planes[1][2 * i]);
#endif
    start_product<TENSOR_PRODUCTS == 3>(fresh, left[0].high, planes[0][0]);
#pragma unroll
    for (int i = 1; i < QUADS / 2; i++) start_product<true>(fresh, left[i].high, planes[0][2 * i]);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <class A, class B>
INLINE void accumulate(const A& a, const B& b, const Share& share, bool sums_columns, Fragments& sums, real& column_sum) {
    using Left = Slab<A, TILE_ROWS>;
    Plane* const planes = reinterpret_cast<Plane*>(shared_memory());
    const auto staged = [&](int slab) { return Left{reinterpret_cast<float*>(planes + 4) + slab % STAGES * Left::SIZE}; };
    const auto depth = [&](int slab) { return share.first_k + slab * TILE_DEPTH; };
    const auto fetch = [&](int slab) {
        if (depth(slab) < share.end_k) staged(slab).fetch(a, share.first_row, share.rows, depth(slab), share.end_k);
        close_copies();
    };
    const Seat seat;
    Passing<B> passing;
    passing.load(b, share, depth(0));
#pragma unroll 1
    for (int slab = 0; slab < STAGES - 1; slab++) fetch(slab);
    passing.store(planes, sums_columns, column_sum);
    passing.load(b, share, depth(1));

    float fresh[SUMS] = {};
#pragma unroll 1
    for (int slab = 0; depth(slab) < share.end_k; slab++) {
        await_copies<STAGES - 2>();
        Pieces<4> left[QUADS / 2];
#pragma unroll
        for (int n = 0; n < QUADS * 2; n++) left[n / 4].set(n % 4, staged(slab)(seat.row + n % 2 * 8, n / 2 * 4 + seat.member));
        const auto pin_all = [&] {
            pin(fresh);
#pragma unroll
            for (Pieces<4>& pieces : left) {
                pin(pieces.high);
                if (TENSOR_PRODUCTS == 3) pin(pieces.low);
            }
        };
        pin_all();
        start_slab(fresh, left, planes + slab % 2 * 2);
        passing.store(planes + (slab + 1) % 2 * 2, sums_columns, column_sum);
        passing.load(b, share, depth(slab + 2));
        fetch(slab + STAGES - 1);
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin_all();
#pragma unroll
        for (int n = 0; n < SUMS; n++) sums[0][n / 4][n % 4] += fresh[n];
    }
}

#endif
