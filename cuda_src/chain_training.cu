// Many training steps of a small dense network in one launch of BLOCKS blocks.
//
// A block fetches all the weights and takes one tile of the batch forward and backward, if there is one for it. Each
// quad of weights has one owner, a thread that keeps it and its optimiser's state in registers. The blocks send it
// their gradients; behind a barrier it adds them up, updates and publishes; and behind another the next step starts.
//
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

// `first` and `second` are the optimiser's state, laid out like `flat`. `exchange` [1 + tiles, QUADS] starts as zeros,
// and holds the published weights and then each tile's gradients.
struct Store {
    real* flat;
    real* first;
    real* second;
    real* exchange;
};

INLINE Quad& published(const Store& store, unsigned quad) { return reinterpret_cast<Quad*>(store.exchange)[quad]; }
INLINE Quad& sent(const Store& store, unsigned quad, unsigned tile) {
    return published(store, (1 + tile) * QUADS + quad);
}

template <int L> constexpr int QUAD_PERIOD = Level<L>::END_QUAD - Level<L>::FIRST_QUAD;

template <int L = 0> INLINE void fetch_weights(const Store& store) {
    using This = Level<L>;
    constexpr unsigned LAST = end_of_run<L, 1>(), WIDTH = 16 / sizeof(real), LINE = 4 * This::ACROSS;
#pragma unroll 1
    for (unsigned i = threadIdx.x * WIDTH; i < (This::INPUTS + 1) * LINE; i += THREADS * WIDTH) {
        real* const place = &This::Weights::at(i / LINE < This::INPUTS ? i / LINE : This::DEEP, i % LINE);
        const real* const from = published(store, This::FIRST_QUAD).values + i;
#pragma unroll
        for (int n = 0; n <= LAST - L; n++)
            start_copy<WIDTH, false>(place + n * PERIOD<L>, {from + 4 * n * QUAD_PERIOD<L>});
    }
    if constexpr (LAST + 1 < DEPTH) fetch_weights<LAST + 1>(store);
}

// Turns the slopes of the layer below into the gradient of its z.
template <int L> INLINE void pass_on(int shift) {
    using This = Level<L>;
    constexpr int COUNT = fragments_at_once(This::DEEP);
#pragma unroll 1
    for (int first = threadIdx.x / WARP * COUNT * 8; first < This::DEEP; first += WARPS * COUNT * 8) {
        real dx[COUNT][4] = {};
        multiply_strip<This::USED, false>(
            dx, [&](int row, int k) { return This::Slopes::at(row, k, shift); },
            [&](int column, int k) { return This::Weights::at(first + column, k, shift); });
#pragma unroll
        for (int n = 0; n < COUNT * 4; n++)
            Level<L - 1>::Slopes::at(fragment_row(n % 4), first + strip_column(n), shift) *= dx[n / 4][n % 4];
    }
}

// This goes to the warps that `pass_on` leaves idle, if they are many. A job is PAIRS of fragments, with their columns
// dealt out such that a thread gets whole quads, and the events in an order that spreads them over the banks.
template <int L> INLINE void send_gradients(int shift, Quad* quads) {
    using This = Level<L>;
    using Dz = typename This::Slopes;
    constexpr int PAIRS = This::WIDE % 32 || This::INPUTS <= 16 ? 1 : 2, STRIPS = This::WIDE / 16 / PAIRS;
    constexpr int JOBS = padded(This::INPUTS) / 16 * STRIPS, PASSING = This::DEEP / 8 / fragments_at_once(This::DEEP);
    constexpr int BUSY = L && PASSING <= WARPS / 2 ? PASSING : 0;
    const auto event = [](int k) { return k / 8 * 8 + k % 4 * 2 + k / 4 % 2; };
#pragma unroll 1
    for (unsigned job = threadIdx.x / WARP - BUSY; job < JOBS; job += WARPS - BUSY) {
        const unsigned first_row = job / STRIPS * 16, first = job % STRIPS * 16 * PAIRS;
        const auto dealt = [&](unsigned n) { return first + n / 16 * 16 + n % 8 / 2 * 4 + n / 8 % 2 * 2 + n % 2; };
        real dw[2 * PAIRS][4] = {};
        multiply_strip<EVENTS, false>(
            dw, [&](int row, int k) { return This::X::at(event(k), first_row + row, shift); },
            [&](int column, int k) { return Dz::at(event(k), dealt(column), shift); });
#pragma unroll
        for (int n = 0; n < 4 * PAIRS; n += 2) {
            const unsigned row = first_row + fragment_row(n % 4), across = first / 4 + n / 4 * 4 + threadIdx.x % 4;
            const real *left = dw[n / 4 * 2] + n % 4, *right = dw[n / 4 * 2 + 1] + n % 4;
            if (row < This::INPUTS && across < This::ACROSS)
                quads[row * This::ACROSS + across] = {left[0], left[1], right[0], right[1]};
        }
    }
#pragma unroll 1
    for (int column = (threadIdx.x + THREADS / 4) % THREADS; column < 4 * This::ACROSS; column += THREADS) {
        real total = 0;
#pragma unroll
        for (int row = 0; row < EVENTS; row++) total += Dz::at(row, column, shift);
        quads[This::INPUTS * This::ACROSS + column / 4].values[column % 4] = total;
    }
}

template <int L> INLINE void backward(Quad* quads) {
    constexpr int FIRST = end_of_run<L, -1>();
#pragma unroll 1
    for (int n = L - FIRST; n >= 0; n--) {
        if constexpr (FIRST > 0) pass_on<FIRST>(n * PERIOD<L>);
        send_gradients<FIRST>(n * PERIOD<L>, quads + Level<FIRST>::FIRST_QUAD + n * QUAD_PERIOD<L>);
        __syncthreads();
    }
    if constexpr (FIRST > 0) backward<FIRST - 1>(quads);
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
        for (int first = 0; first < senders; first += 8) {
            Quad shares[8];
#pragma unroll
            for (int n = 0; n < 8; n++) shares[n] = first + n < senders ? sent(store, quad, first + n) : Quad{};
#pragma unroll
            for (int n = 0; n < 32; n++) g.values[n % 4] += shares[n / 4].values[n % 4];
        }
#pragma unroll
        for (int n = 0; n < 4; n++) stride.take(regularised, g.values[n], w.values[n], m.values[n], v.values[n]);
        publish(store);
    }

    INLINE void publish(const Store& store) {
#pragma unroll
        for (int n = 0; n < 4; n++) w.values[n] = n < count ? w.values[n] : 0;
        if (count) published(store, quad) = w;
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
        o.publish(store);
    }
    const StepState start = *state;
    const real* const columns[3] = {(const real*)samples[0], (const real*)samples[1], (const real*)samples[2]};
    const int own = blockIdx.x * EVENTS, looker = THREADS - 1 - threadIdx.x;
    const auto events_of = [&](int step) { return min(batch, rows - step * batch); };
    const auto row_at = [&](int step) {
        return looker < EVENTS && own + looker < events_of(step) ? order[step * batch + own + looker] : -1;
    };
    u.rule = RULE;
    if (looker < EVENTS) coming[looker] = row_at(0);
    clear_shared(EventWeights::END);

    double total = 0;
    for (int step = 0; step * batch < rows; step++) {
        const int events = events_of(step);
        barrier.arrive();
        if (own < events) {
            const auto row_of = [&](int event) { return coming[event]; };
            fetch_rows<First::X, First::INPUTS>(columns[0], row_of);
            fetch_rows<Targets, Last::OUTPUTS>(columns[1], row_of);
            fetch_rows<EventWeights, 1>(columns[2], row_of);
        }
        const long long next = row_at(step + 1);
        const Pace pace = paces[step];
        barrier.wait();
        if (own < events) {
            fetch_weights(store);
            close_copies();
            await_copies<0>();
            forward(own, start, step);
            if (looker < EVENTS) coming[looker] = next;
            total += judge(events - own);
            backward<DEPTH - 1>(&sent(store, 0, blockIdx.x));
        }
        barrier.arrive();
        const Stride stride(u, pace);
        barrier.wait();
#pragma unroll
        for (Owned& o : owned) o.update(store, stride, (events + EVENTS - 1) / EVENTS);
    }
#pragma unroll
    for (Owned& o : owned) {
        o.each([&](int i, int n) {
            store.flat[i] = o.w.values[n], store.first[i] = o.m.values[n], store.second[i] = o.v.values[n];
        });
    }
    total = block_sum(total);
    if (threadIdx.x == 0) totals[blockIdx.x] += total;
}
