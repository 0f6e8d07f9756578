// Many training steps of a small dense network in one launch of BLOCKS blocks.
//
// Every block has all the weights, and takes its tiles of a batch forward and backward. Each quad of weights has one
// owner, a thread that keeps it and its optimiser's state in registers. The blocks send it their gradients; behind a
// barrier it adds them up, updates and publishes; and behind another the next step starts.
//
// `parts` [BLOCKS, quads] and the flat parameters carry the exchange: the cache is faster than a cluster's own links.
// With CLUSTERED the launch is one cluster, which has a barrier in hardware. Otherwise it is cooperative.
#define TRAINING 1
#include "barrier.cuh"
#include "chain.cuh"
#include "loss.cuh"
#include "update.cuh"

using Targets = Sheet<Last::END, EVENTS, Last::OUTPUTS, 4>;
using EventWeights = Sheet<Targets::END, EVENTS, 1, 4>;
using Quad = Run<real, 4>;

constexpr unsigned QUADS = Last::END_QUAD, OWNED = (QUADS + BLOCKS * THREADS - 1) / (BLOCKS * THREADS);

// `first` and `second` are the optimiser's state, laid out like `flat`.
struct Store {
    real* flat;
    real* first;
    real* second;
    real* parts;
};

// Where a block's gradient of a quad goes.
INLINE Quad& inbox(const Store& store, unsigned quad, unsigned sender) {
    return reinterpret_cast<Quad*>(store.parts)[sender * QUADS + quad];
}

// A block that has several tiles `adds` the later ones.
INLINE void send(const Store& store, unsigned quad, Quad gradient, bool adds) {
    Quad& place = inbox(store, quad, blockIdx.x);
    for (int n = 0; n < 4 && adds; n++) gradient.values[n] += place.values[n];
    place = gradient;
}

// A job is a fragment of the gradient of x, or two of that of the weights, with their columns dealt out such that a
// thread gets whole quads.
template <int L> INLINE void backward(const Store& store, bool adds) {
    using This = Level<L>;
    using Dz = typename This::Slopes;
    constexpr int STRIPS = This::WIDE / 16, PASSED_ON = L ? This::DEEP / 8 : 0,
                  JOBS = PASSED_ON + padded(This::INPUTS) / 16 * STRIPS;
    const int warp = threadIdx.x / WARP;
    if constexpr (L > 0) {
        for (int first = warp * 8; first < This::DEEP; first += WARPS * 8) {
            real dx[1][4] = {};
            multiply_strip<This::USED>(
                dx, [](int row, int k) { return Dz::at(row, k); },
                [&](int column, int k) { return This::Weights::at(first + column, k); });
#pragma unroll
            for (int n = 0; n < 4; n++)
                Level<L - 1>::Slopes::at(fragment_row(n), first + fragment_column(n)) *= dx[0][n];
        }
    }
    constexpr int BUSY = PASSED_ON <= WARPS / 2 ? PASSED_ON : 0;
    for (int job = warp - BUSY; job >= 0 && job < JOBS - PASSED_ON; job += WARPS - BUSY) {
        const int first_row = job / STRIPS * 16, first_column = job % STRIPS * 16,
                  across = first_column / 4 + threadIdx.x % 4;
        real dw[2][4] = {};
        multiply_strip<EVENTS>(
            dw, [&](int row, int k) { return This::X::at(k, first_row + row); },
            [&](int column, int k) {
                return Dz::at(k, first_column + column % 8 / 2 * 4 + column / 8 * 2 + column % 2);
            });
#pragma unroll
        for (int n = 0; n < 4; n += 2) {
            const int row = first_row + fragment_row(n);
            if (row < This::INPUTS && across < This::ACROSS)
                send(store, This::FIRST_QUAD + row * This::ACROSS + across,
                     {dw[0][n], dw[0][n + 1], dw[1][n], dw[1][n + 1]}, adds);
        }
    }
    for (int across = THREADS - 1 - threadIdx.x; across < This::ACROSS; across += THREADS) {
        Quad total = {};
#pragma unroll
        for (int row = 0; row < EVENTS; row++) {
            const Quad dz = reinterpret_cast<Quad&>(Dz::at(row, 4 * across));
            for (int n = 0; n < 4; n++) total.values[n] += dz.values[n];
        }
        send(store, This::END_QUAD - This::ACROSS + across, total, adds);
    }
    __syncthreads();
    if constexpr (L > 0) backward<L - 1>(store, adds);
}

// Leaves the gradient of the last layer's z, and returns a thread's share of the loss. An event has a thread if it has
// few outputs, and else a warp.
INLINE real judge(int events) {
    constexpr int LANES = Last::OUTPUTS > 2 ? WARP : 1;
    const int row = threadIdx.x / LANES;
    real value = 0;
    if (row < EVENTS) {
        real* const y = &Last::Y::at(row, 0);
        value = event_loss<LANES>(LOSS, y, &Targets::at(row, 0), EventWeights::at(row, 0), y, Last::OUTPUTS);
        for (int j = threadIdx.x % LANES; j < Last::OUTPUTS; j += LANES)
            Last::Slopes::at(row, j) = row < events ? Last::Slopes::at(row, j) * y[j] : 0;
    }
    __syncthreads();
    return row < events && threadIdx.x % LANES == 0 ? value : 0;
}

// `count` of its elements are parameters, from `in_flat` on.
struct Owned {
    Quad w = {}, m = {}, v = {};
    int quad, in_flat, count = 0;
    bool regularised;

    template <int L = 0> INLINE void find(const Store& store, const Chain& chain) {
        using This = Level<L>;
        if (quad < This::END_QUAD) {
            const int row = (quad - This::FIRST_QUAD) / This::ACROSS,
                      column = (quad - This::FIRST_QUAD) % This::ACROSS * 4;
            regularised = row < This::INPUTS;
            if (!regularised && !chain.biases[L]) return;
            in_flat = (regularised ? chain.weights[L] + row * This::OUTPUTS : chain.biases[L]) + column - store.flat;
            count = min(This::OUTPUTS - column, 4);
        } else if constexpr (L + 1 < DEPTH) {
            find<L + 1>(store, chain);
        }
    }

    template <class Visit> INLINE void each(Visit visit) {
#pragma unroll
        for (int n = 0; n < 4; n++)
            if (n < count) visit(in_flat + n, n);
    }

    INLINE void update(const Store& store, const Stride& stride, int senders) {
        if (!count) return;
        Quad g = {};
#pragma unroll 1
        for (int first = 0; first < BLOCKS; first += 8) {
            Quad shares[8];
#pragma unroll
            for (int n = 0; n < 8; n++) shares[n] = first + n < senders ? inbox(store, quad, first + n) : Quad{};
#pragma unroll
            for (int n = 0; n < 32; n++) g.values[n % 4] += shares[n / 4].values[n % 4];
        }
#pragma unroll
        for (int n = 0; n < 4; n++) stride.take(regularised, g.values[n], w.values[n], m.values[n], v.values[n]);
        if (count == 4 && in_flat % 4 == 0) reinterpret_cast<Quad&>(store.flat[in_flat]) = w;
        else each([&](int i, int n) { store.flat[i] = w.values[n]; });
    }
};

// Takes batches from the first `rows` entries of `order`. `samples` holds the addresses of x, the targets and the event
// weights, and `totals` has a sum of losses for each block.
KERNEL train_chain(const size_t* samples, const long long* order, const Pace* paces, const StepState* state,
                   double* totals, unsigned* arrivals, int rows, int batch, Store store, Chain chain, Update u) {
    await_inputs();
    static_assert(WARPS == EVENTS);
    __shared__ long long coming[EVENTS];
#if CLUSTERED
    ClusterBarrier barrier;
#else
    Barrier barrier{arrivals, BLOCKS};
#endif
    Owned owned[OWNED];
#pragma unroll
    for (int k = 0; k < OWNED; k++) {
        Owned& o = owned[k];
        o.quad = ((k * WARPS + threadIdx.x / WARP) * BLOCKS + blockIdx.x) * WARP + threadIdx.x % WARP;
        o.find(store, chain);
        o.each([&](int i, int n) {
            o.w.values[n] = store.flat[i], o.m.values[n] = store.first[i], o.v.values[n] = store.second[i];
        });
    }
    const StepState start = *state;
    const real* const columns[3] = {(const real*)samples[0], (const real*)samples[1], (const real*)samples[2]};
    const int own = blockIdx.x * EVENTS, stride = BLOCKS * EVENTS, looker = THREADS - 1 - threadIdx.x;
    const auto row_at = [&](int step, int first) {
        return looker < EVENTS && first + looker < min(batch, rows - step * batch)
                   ? order[step * batch + first + looker]
                   : -1;
    };
    const auto fetch_tile = [&] {
        const auto row_of = [&](int event) { return coming[event]; };
        fetch_rows<First::X, First::INPUTS>(columns[0], row_of);
        fetch_rows<Targets, Last::OUTPUTS>(columns[1], row_of);
        fetch_rows<EventWeights, 1>(columns[2], row_of);
    };
    u.rule = RULE;
    if (looker < EVENTS) coming[looker] = row_at(0, own);
    clear_shared(EventWeights::END);
    fetch_tile();

    double total = 0;
    for (int step = 0; step * batch < rows; step++) {
        const int events = min(batch, rows - step * batch);
        const Pace pace = paces[step];
        for (int first = own; first < events; first += stride) {
            const bool more = !CLUSTERED && first + stride < events;
            const long long next = more ? row_at(step, first + stride) : row_at(step + 1, own);
            forward(chain, first == own, first, start, step);
            if (looker < EVENTS) coming[looker] = next;
            total += judge(events - first);
            backward<DEPTH - 1>(store, !CLUSTERED && first != own);
            if (more) fetch_tile();
        }
        barrier.arrive();
        if (own < events) fetch_tile();
        const Stride constants(u, pace);
        barrier.wait();
#pragma unroll
        for (Owned& o : owned) o.update(store, constants, min(BLOCKS, (events + EVENTS - 1) / EVENTS));
        barrier.arrive();
        barrier.wait();
    }
    close_copies();
    await_copies<0>();
#pragma unroll
    for (Owned& o : owned)
        o.each([&](int i, int n) { store.first[i] = o.m.values[n], store.second[i] = o.v.values[n]; });
    total = block_sum(total);
    if (threadIdx.x == 0) totals[blockIdx.x] += total;
}
