// A tile's sums on the asynchronous tensor cores of compute capability 9.0, where four warps multiply together.
//
// Each warp owns 16 whole rows of the tile. The left operand is staged as in tile.cuh and cut in registers, between
// the products. The right one has been cut and packed by an earlier launch, so that one bulk copy fetches a slab.
#pragma once
#include "tile.cuh"

constexpr int QUADS = TILE_DEPTH / 4, PLANES = TENSOR_PRODUCTS == 3 ? 2 : 1;

// The high and the low pieces of a slab as the tensor cores read them: four terms side by side, then the columns.
struct Packed {
    Run<unsigned, 4> planes[PLANES][QUADS][TILE_COLUMNS];
    float column_sums[TILE_COLUMNS];
};

// Which depth of a slab a term is. The order lets a thread read its terms of a row of A in runs.
template <class A> INLINE int depth_of(int quad, int member) {
    return A::ALONG_DEPTH ? member * QUADS + quad : quad * 4 + member;
}

// All slabs for one tile's columns.
INLINE const Packed* packed_strip(const real* packed, int columns, int depth, int batch, int first_column) {
    const size_t strip = batch * ((columns + TILE_COLUMNS - 1) / TILE_COLUMNS) + first_column / TILE_COLUMNS;
    return reinterpret_cast<const Packed*>(packed) + strip * ((depth + TILE_DEPTH - 1) / TILE_DEPTH);
}

// A block packs the slab blockIdx.x of the strip blockIdx.y. It reads along whichever axis is contiguous.
template <class A, class B> INLINE void pack_slab(const B& b, real* packed, int columns, int depth) {
#if WARP_GROUPS
    const Slab<B, TILE_COLUMNS> staged{shared_memory()};
    staged.fetch(b, blockIdx.y * TILE_COLUMNS, columns, blockIdx.x * TILE_DEPTH, depth);
    close_copies();
    await_copies<0>();
    auto& [planes, column_sums] =
        const_cast<Packed*>(packed_strip(packed, columns, depth, blockIdx.z, blockIdx.y * TILE_COLUMNS))[blockIdx.x];
#pragma unroll
    for (int first = 0; first < QUADS; first += THREADS / TILE_COLUMNS) {
        const int quad = first + threadIdx.x / TILE_COLUMNS, column = threadIdx.x % TILE_COLUMNS;
        Pieces<4> cut;
#pragma unroll
        for (int n = 0; n < 4; n++) cut.set(n, staged(column, depth_of<A>(quad, n)));
        planes[0][quad][column] = {cut.high[0], cut.high[1], cut.high[2], cut.high[3]};
        if (PLANES > 1) planes[PLANES - 1][quad][column] = {cut.low[0], cut.low[1], cut.low[2], cut.low[3]};
    }
    if (threadIdx.x >= TILE_COLUMNS) return;
    float total = 0;
#pragma unroll
    for (int k = 0; k < TILE_DEPTH; k++) total += staged(threadIdx.x, k);
    column_sums[threadIdx.x] = total;
#endif
}

#if WARP_GROUPS

constexpr int SUMS = ACROSS * 4;

#define FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) FOUR_SUMS(i), FOUR_SUMS(i + 4), FOUR_SUMS(i + 8), FOUR_SUMS(i + 12)
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_32 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_48 NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_64 NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define GROUP_PRODUCT(SHAPE, NAMES, OPERANDS, ...)                                                       \
    asm volatile("wgmma.mma_async.sync.aligned." SHAPE ".f32.tf32.tf32 {" NAMES "}, " OPERANDS ", 1, 1;" \
                 : __VA_ARGS__                                                                           \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "n"(int(ADDS)))

// Starts the product of eight terms. b is an address in shared memory. Its descriptor adds the distances to the next
// four terms and to the next eight columns, all in units of 16 bytes.
template <bool ADDS> INLINE void start_product(float (&sums)[SUMS], const unsigned (&a)[4], unsigned b) {
    const size_t descriptor = size_t(8) << 32 | (b + (TILE_COLUMNS << 16));
#if TILE_COLUMNS == 32
    GROUP_PRODUCT("m64n32k8", NAMES_16, "{%16,%17,%18,%19}, %20, %21", SUMS_16(0));
#elif TILE_COLUMNS == 64
    GROUP_PRODUCT("m64n64k8", NAMES_32, "{%32,%33,%34,%35}, %36, %37", SUMS_16(0), SUMS_16(16));
#else
    GROUP_PRODUCT("m64n128k8", NAMES_64, "{%64,%65,%66,%67}, %68, %69", SUMS_16(0), SUMS_16(16), SUMS_16(32),
                  SUMS_16(48));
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

// A slab of the right operand in shared memory, with the barrier that counts its bytes as they arrive.
struct alignas(128) Landing {
    Packed slab;
    size_t barrier;

    static INLINE unsigned place(const void* pointer) { return __cvta_generic_to_shared(pointer); }
    INLINE unsigned units() const { return (place(&slab) & 0x3ffff) / 16; }

    INLINE void open() {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(place(&barrier))
                     : "memory");
    }

    INLINE void fetch(const Packed* from) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];" ::"r"(
                         place(&barrier)),
                     "r"(place(&slab)), "l"(from), "n"(int(sizeof(Packed)))
                     : "memory");
    }

    INLINE void wait(int parity) const {
        asm volatile(
            "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(
                place(&barrier)),
            "r"(parity)
            : "memory");
    }

    INLINE void close() { asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(place(&barrier)) : "memory"); }
};

// A thread's terms of its two rows of a slab.
template <class A> INLINE void read_terms(const Slab<A, TILE_ROWS>& slab, float (&terms)[2][QUADS]) {
    constexpr int WIDTH = A::ALONG_DEPTH ? 4 : 1;
    const Seat seat;
#pragma unroll
    for (int n = 0; n < 2 * QUADS; n += WIDTH) {
        const Run<float, WIDTH> run =
            Source{&slab(seat.row + n / QUADS * 8, depth_of<A>(n % QUADS, seat.member))}.read<WIDTH>();
#pragma unroll
        for (int j = 0; j < WIDTH; j++) terms[n / QUADS][n % QUADS + j] = run.values[j];
    }
}

// The small products of a slab go first, so that the large ones are rounded as few times as possible.
template <class A>
INLINE void accumulate(const A& a, const Packed* strip, const Share& share, bool sums_columns, Fragments& sums,
                       real& column_sum) {
    using Left = Slab<A, TILE_ROWS>;
    constexpr int STEP = 2 * TILE_COLUMNS, LOW = QUADS * TILE_COLUMNS;
    Landing* const landings = reinterpret_cast<Landing*>(shared_memory());
    const int slabs = (share.end_k - share.first_k + TILE_DEPTH - 1) / TILE_DEPTH;
    const auto staged = [&](int stage) {
        return Left{reinterpret_cast<float*>(landings + STAGES) + stage * Left::SIZE};
    };
    const auto fetch_left = [&](int slab, int stage) {
        if (slab < slabs)
            staged(stage).fetch(a, share.first_row, share.rows, share.first_k + slab * TILE_DEPTH, share.end_k);
        close_copies();
    };
    const auto fetch_right = [&](int slab, int stage) {
        if (threadIdx.x == 0 && slab < slabs) landings[stage].fetch(strip + share.first_k / TILE_DEPTH + slab);
    };
    for (int stage = 0; stage < STAGES && threadIdx.x == 0; stage++) landings[stage].open();
#pragma unroll 1
    for (int slab = 0; slab < STAGES; slab++) {
        if (slab < STAGES - 1) fetch_right(slab, slab);
        fetch_left(slab, slab);
    }
    await_copies<STAGES - 1>();
    float terms[2][QUADS], fresh[SUMS] = {};
    read_terms(staged(0), terms);

#pragma unroll 1
    for (int slab = 0, stage = 0, parity = 0; slab < slabs; slab++) {
        const int next = stage + 1 < STAGES ? stage + 1 : 0;
        const unsigned right = landings[stage].units();
        Pieces<4> left[QUADS / 2];
        landings[stage].wait(parity);
        if (sums_columns && threadIdx.x < TILE_COLUMNS) column_sum += landings[stage].slab.column_sums[threadIdx.x];
        pin(fresh);
#pragma unroll
        for (int i = 0; i < QUADS / 2; i++) {
#pragma unroll
            for (int n = 0; n < 4; n++) left[i].set(n, terms[n % 2][2 * i + n / 2]);
            pin(left[i].high);
            if (PLANES > 1) pin(left[i].low);
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            if (i == 0) start_product<false>(fresh, PLANES > 1 ? left[i].low : left[i].high, right);
            else start_product<true>(fresh, PLANES > 1 ? left[i].low : left[i].high, right + i * STEP);
            if (PLANES > 1) start_product<true>(fresh, left[i].high, right + LOW + i * STEP);
        }
        await_copies<STAGES - 2>();
#pragma unroll
        for (int i = 0; i < QUADS / 2; i++) {
            if (PLANES > 1) start_product<true>(fresh, left[i].high, right + i * STEP);
            if (i != 0) continue;
            fetch_left(slab + STAGES, stage);
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        read_terms(staged(next), terms);
        fetch_right(slab + STAGES - 1, stage ? stage - 1 : STAGES - 1);
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(fresh);
#pragma unroll
        for (Pieces<4>& pieces : left) {
            pin(pieces.high);
            if (PLANES > 1) pin(pieces.low);
        }
#pragma unroll
        for (int n = 0; n < SUMS; n++) sums[0][n / 4][n % 4] += fresh[n];
        stage = next, parity ^= !next;
    }
    __syncthreads();
    if (threadIdx.x < STAGES) landings[threadIdx.x].close();
}

#endif
