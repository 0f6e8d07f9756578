// Many training steps of a small dense network in one launch.
//
// Every block has all the weights, and takes its tiles of a batch forward and backward. It leaves their gradients in
// its row of `parts`. Behind a barrier each thread adds up four parameters' gradients and updates them, and behind
// another the blocks fetch the new weights. With CLUSTERED the launch is one cluster, and otherwise cooperative.
#define TRAINING 1
#include "barrier.cuh"
#include "chain.cuh"
#include "loss.cuh"
#include "update.cuh"

using Targets = Sheet<Last::END, EVENTS, Last::OUTPUTS, 4>;
using EventWeights = Sheet<Targets::END, EVENTS, 1, 4>;
using Four = Run<real, 4>;

// `first` and `second` are the optimiser's state, laid out like `flat`, of which `count` elements are trained.
struct Store {
    real* flat;
    real* first;
    real* second;
    real* parts;
    int regularised;
    int count;
};

// Writes a block's first gradient of a step, and adds the later ones.
struct Collector {
    real* row;
    const real* flat;
    bool adds;

    INLINE void put(const real* parameter, real gradient) const {
        real& place = row[parameter - flat];
        place = adds ? place + gradient : gradient;
    }
};

template <int L> INLINE void backward(const Chain& chain, const Collector& collector) {
    using This = Level<L>;
    using Dz = typename This::Slopes;
    constexpr int STRIP = This::WIDE % 16 ? 1 : 2, ACROSS = This::WIDE / 8 / STRIP;
    constexpr int PASSED_ON = L ? This::DEEP / 8 : 0, JOBS = PASSED_ON + (This::INPUTS + 15) / 16 * ACROSS;
    for (int job = threadIdx.x / WARP; job < JOBS; job += WARPS) {
        if constexpr (L > 0) {
            if (job < PASSED_ON) {
                real dx[1][4] = {};
                multiply_strip<This::WIDE>(
                    dx, [](int row, int k) { return Dz::at(row, k); },
                    [&](int column, int k) { return This::Weights::at(job * 8 + column, k); });
#pragma unroll
                for (int n = 0; n < 4; n++) Level<L - 1>::Slopes::at(fragment_row(n), job * 8 + fragment_column(n)) *= dx[0][n];
                continue;
            }
        }
        const int first_row = (job - PASSED_ON) / ACROSS * 16, first_column = (job - PASSED_ON) % ACROSS * STRIP * 8;
        real dw[STRIP][4] = {};
        multiply_strip<EVENTS>(
            dw, [&](int row, int k) { return This::X::at(k, first_row + row); },
            [&](int column, int k) { return Dz::at(k, first_column + column); });
#pragma unroll
        for (int n = 0; n < STRIP * 4; n++) {
            const int row = first_row + fragment_row(n % 4), column = first_column + n / 4 * 8 + fragment_column(n);
            if (row < This::INPUTS && column < This::OUTPUTS) collector.put(chain.weights[L] + row * This::OUTPUTS + column, dw[n / 4][n % 4]);
        }
    }
    for (int column = THREADS - 1 - threadIdx.x; chain.biases[L] && column < This::OUTPUTS; column += THREADS) {
        real total = 0;
#pragma unroll
        for (int row = 0; row < EVENTS; row++) total += Dz::at(row, column);
        collector.put(chain.biases[L] + column, total);
    }
    __syncthreads();
    if constexpr (L > 0) backward<L - 1>(chain, collector);
}

// One warp owns one event. Returns its loss, and leaves the gradient of the last layer's z.
INLINE real judge(int events) {
    const int row = threadIdx.x / WARP;
    real* const y = &Last::Y::at(row, 0);
    const real value = event_loss(LOSS, y, &Targets::at(row, 0), EventWeights::at(row, 0), y, Last::OUTPUTS);
    for (int j = threadIdx.x % WARP; j < Last::OUTPUTS; j += WARP) Last::Slopes::at(row, j) = row < events ? Last::Slopes::at(row, j) * y[j] : 0;
    __syncthreads();
    return row < events ? value : 0;
}

INLINE void update_share(const Store& store, const Update& u, const Pace& pace, int parts) {
    const int warp = threadIdx.x / WARP * gridDim.x + blockIdx.x;
    for (int i = 4 * (warp * WARP + threadIdx.x % WARP); i < store.count; i += 4 * gridDim.x * THREADS) {
        const auto four = [&](real* array) -> Four& { return *reinterpret_cast<Four*>(array + i); };
        Four w = four(store.flat), m = four(store.first), v = four(store.second), g = {};
        for (int first = 0; first < parts; first += 8) {
            Four shares[8];
#pragma unroll
            for (int n = 0; n < 8; n++) shares[n] = first + n < parts ? four(store.parts + size_t(first + n) * store.count) : Four{};
#pragma unroll
            for (int n = 0; n < 32; n++) g.values[n % 4] += shares[n / 4].values[n % 4];
        }
#pragma unroll
        for (int n = 0; n < 4; n++) update_one(u, pace, i < store.regularised, g.values[n], w.values[n], m.values[n], v.values[n]);
        four(store.flat) = w, four(store.first) = m, four(store.second) = v;
    }
}

// Takes batches from the first `rows` entries of `order`. `samples` holds the addresses of x, the targets and the event
// weights, and `totals` has a sum of losses for each block.
KERNEL train_chain(const size_t* samples, const long long* order, const Pace* paces, const StepState* state, double* totals,
                   unsigned* arrivals, int rows, int batch, Store store, Chain chain, Update u) {
    await_inputs();
    static_assert(WARPS == EVENTS);
    __shared__ long long coming[EVENTS];
#if CLUSTERED
    ClusterBarrier barrier;
#else
    Barrier barrier{arrivals, gridDim.x};
#endif
    const StepState start = *state;
    const real* const columns[3] = {(const real*)samples[0], (const real*)samples[1], (const real*)samples[2]};
    const int own = blockIdx.x * EVENTS, stride = gridDim.x * EVENTS;
    const auto row_at = [&](int step, int first) {
        const int event = first + threadIdx.x;
        return threadIdx.x < EVENTS && event < min(batch, rows - step * batch) ? order[step * batch + event] : -1;
    };
    const auto fetch_tile = [&] {
        const auto row_of = [&](int event) { return coming[event]; };
        fetch_rows<First::X, First::INPUTS>(columns[0], row_of);
        fetch_rows<Targets, Last::OUTPUTS>(columns[1], row_of);
        fetch_rows<EventWeights, 1>(columns[2], row_of);
    };
    u.rule = RULE;
    if (threadIdx.x < EVENTS) coming[threadIdx.x] = row_at(0, own);
    clear_shared(EventWeights::END);
    fetch_tile();
    double total = 0;
    for (int step = 0; step * batch < rows; step++) {
        const int events = min(batch, rows - step * batch);
        const Pace pace = paces[step];
        fetch_weights(chain);
        for (int first = own; first < events; first += stride) {
            const long long next = first + stride < events ? row_at(step, first + stride) : row_at(step + 1, own);
            close_copies();
            await_copies<0>();
            forward(first, start, step);
            if (threadIdx.x < EVENTS) coming[threadIdx.x] = next;
            total += judge(events - first);
            backward<DEPTH - 1>(chain, {store.parts + size_t(blockIdx.x) * store.count, store.flat, first != own});
            if (first + stride < events) fetch_tile();
        }
        if (own >= events) {  // The weights must have arrived before others change them.
            close_copies();
            await_copies<0>();
        }
        barrier.arrive();
        if (own < events) fetch_tile();
        barrier.wait();
        update_share(store, u, pace, min(int(gridDim.x), (events + EVENTS - 1) / EVENTS));
        barrier.arrive();
        barrier.wait();
    }
    close_copies();
    await_copies<0>();
    total = block_sum(threadIdx.x % WARP ? 0 : total);
    if (threadIdx.x == 0) totals[blockIdx.x] += total;
}
