// Many training steps of a small dense network in one cooperative launch. A step has two halves, between barriers.
//
// In the first, a block fetches all the weights, takes a few events forward and backward (see chain_passes.cuh), and
// writes their records. In the second it owns tiles of 16 x 16 weights: it multiplies their columns of all records,
// which gives the whole gradient, and each thread updates and publishes one weight.
#include "barrier.cuh"
#include "chain_passes.cuh"
#include "copies.cuh"
#include "update.cuh"

constexpr int TILE = 16, SLICES = THREADS / 16, PATCHES = SLOTS * THREADS;
static_assert(THREADS == TILE * TILE);

// `first` and `second` are the optimiser's state, laid out like `flat`. `published` starts as zeros, and holds the rows
// of the patches [4, PATCHES] and then the biases. `records` is [batch, RECORD].
struct Store {
    real* flat;
    real* first;
    real* second;
    real* published;
    real* records;
};

template <int L = 0> INLINE bool is_patch(int number) {
    if constexpr (L == DEPTH) return false;
    else return number < Level<L>::END_PATCH ? number >= Level<L>::FIRST_PATCH : is_patch<L + 1>(number);
}

INLINE void fetch_weights(const Store& store, Patches& held) {
    constexpr int WIDTH = 16 / sizeof(real);
    for (int i = threadIdx.x * WIDTH; i < BIASES; i += THREADS * WIDTH)
        start_copy<WIDTH, false>(biases() + i, {store.published + 16 * PATCHES + i});
#pragma unroll
    for (int n = 0; n < 4 * SLOTS; n++) {
        const int patch = n / 4 * THREADS + threadIdx.x;
        held[n / 4][n % 4] = Source{store.published + 4 * (n % 4 * PATCHES + patch), is_patch(patch)}.read<4>();
    }
}

struct Sample {
    const real *x, *targets, *weights;

    INLINE void fetch(const long long* rows, int events) const {
        constexpr int INPUTS = First::INPUTS, OUTPUTS = Last::OUTPUTS, ALL = INPUTS + OUTPUTS + 1;
#pragma unroll 1
        for (int i = threadIdx.x; i < min(events, EVENTS) * ALL; i += THREADS) {
            const long long row = rows[i / ALL];
            const int k = i % ALL, j = k - INPUTS;
            const real* const from = j < 0         ? x + row * INPUTS + k
                                     : j < OUTPUTS ? targets + row * OUTPUTS + j
                                                   : weights + row;
            start_copy<1>(record(i / ALL) + (j < 0 ? k : TARGETS + j), {from});
        }
    }
};

INLINE void write_records(real* records, int events) {
    for (int i = threadIdx.x; i < events * RECORD / 4; i += THREADS)
        reinterpret_cast<Quad*>(records)[i] = reinterpret_cast<const Quad*>(record(0))[i];
    __syncthreads();
}

// A thread's part in a tile. It multiplies the quads at `x` and `dz` of every SLICES-th record. Then it owns the weight
// at `in_flat`, unless that is negative. Tiles are numbered layer by layer.
struct Part {
    int x, dz, in_flat = -1, in_published;
    bool regularised;

    INLINE Part(const Store& store, const Chain& chain, int tile) { find<0>(store, chain, tile); }

    template <int L> INLINE void find(const Store& store, const Chain& chain, unsigned tile) {
        using This = Level<L>;
        constexpr int ACROSS = padded(This::OUTPUTS, TILE) / TILE, TILES = (This::INPUTS / TILE + 1) * ACROSS;
        if (tile < TILES) {
            const int top = tile / ACROSS * TILE, left = tile % ACROSS * TILE;
            x = This::X + top + threadIdx.x / 4 % 4 * 4, dz = This::DZ + left + threadIdx.x % 4 * 4;
            const int row = top + threadIdx.x / 16 % 4 * 4 + threadIdx.x / 64, column = left + threadIdx.x % 16;
            regularised = row < This::INPUTS;
            if (column >= This::OUTPUTS || row > This::INPUTS || !(regularised || chain.biases[L])) return;
            in_flat = (regularised ? chain.weights[L] + row * This::OUTPUTS : chain.biases[L]) + column - store.flat;
            in_published = column + (regularised ? 4 * (row % 4 * PATCHES + This::FIRST_PATCH + row / 4 * This::ACROSS)
                                                 : 16 * PATCHES + This::FIRST_BIAS);
        } else if constexpr (L + 1 < DEPTH) {
            find<L + 1>(store, chain, tile - TILES);
        }
    }

    INLINE real gradient(const real* records, int events) const {
        constexpr int AT_ONCE = 32 / sizeof(real);
        Quad sums[4] = {};
#pragma unroll 1
        for (int first = threadIdx.x / 16; first < events; first += AT_ONCE * SLICES) {
            Quad left[AT_ONCE], right[AT_ONCE];
#pragma unroll
            for (int n = 0; n < AT_ONCE; n++) {
                const int event = first + n * SLICES;
                left[n] = Source{records + event * RECORD + x, event < events}.read<4>();
                right[n] = Source{records + event * RECORD + dz, event < events}.read<4>();
            }
#pragma unroll
            for (int n = 0; n < 16 * AT_ONCE; n++)
                sums[n / 4 % 4].values[n % 4] += left[n / 16].values[n / 4 % 4] * right[n / 16].values[n % 4];
        }
        __syncthreads();
#pragma unroll
        for (int row = 0; row < 4; row++) products()[(threadIdx.x / 16 * 4 + row) * 16 + threadIdx.x % 16] = sums[row];
        __syncthreads();
        return sum_of_products<SLICES, THREADS / 4>(threadIdx.x);
    }

    INLINE void update(const Store& store, const Stride& stride, int events) const {
        const int i = max(in_flat, 0);
        real w = 0, m = 0, v = 0;
        if (in_flat >= 0) w = store.flat[i], m = store.first[i], v = store.second[i];
        const real g = gradient(store.records, events);
        if (in_flat < 0) return;
        stride.take(regularised, g, w, m, v);
        store.published[in_published] = store.flat[i] = w, store.first[i] = m, store.second[i] = v;
    }
};

// Takes batches from the first `rows` entries of `order`. `samples` holds the addresses of x, the targets and the event
// weights, and `totals` has a sum of losses for each block.
KERNEL train_chain(const size_t* samples, const long long* order, const Pace* paces, const StepState* state,
                   double* totals, unsigned* arrivals, int rows, int batch, int tiles, Store store, Chain chain,
                   Update u) {
    await_inputs();
    Barrier barrier{arrivals, gridDim.x};
    const StepState start = *state;
    const Sample sample{(const real*)samples[0], (const real*)samples[1], (const real*)samples[2]};
    const int own = blockIdx.x * EVENTS;
    u.rule = RULE;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const Part part(store, chain, tile);
        if (part.in_flat >= 0) store.published[part.in_published] = store.flat[part.in_flat];
    }
    clear_shared(EVENTS * RECORD);
    set_ones();
    sample.fetch(order + own, min(batch, rows) - own);

    double total = 0;
#pragma unroll 1
    for (int step = 0; rows > 0; step++) {
        const int events = min(batch, rows);
        barrier.arrive();
        barrier.wait();
        if (own < events) {
            Patches held;
            fetch_weights(store, held);
#pragma unroll 1
            for (int first = own; first < events; first += gridDim.x * EVENTS) {
                const int count = min(events - first, EVENTS);
                if (first != own) sample.fetch(order + first, count);
                close_copies();
                await_copies<0>();
                forward(held, first, start, step);
                total += judge(count);
                backward(held);
                write_records(store.records + first * RECORD, count);
            }
        }
        barrier.arrive();
        order += batch, rows -= batch;
        const Pace pace = paces[step];
        sample.fetch(order + own, min(batch, rows) - own);
        const Stride stride(u, pace);
        Part part(store, chain, blockIdx.x);
        barrier.wait();
#pragma unroll 1
        for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
            if (tile != blockIdx.x) part = Part(store, chain, tile);
            part.update(store, stride, events);
        }
    }
    total = block_sum(total);
    if (threadIdx.x == 0) totals[blockIdx.x] += total;
}
