// Batch normalisation and column sums of x [rows, channels].
//
// A block owns up to 32 neighbouring channels (blockIdx.y) of a share of the rows (blockIdx.x), and a thread one
// channel of some of those rows. A first launch leaves each block's sums in `parts`; the blocks of a second add them
// up, all in the same order, and go on from there. Sums are taken in double precision.
#include "functions.cuh"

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
};

struct Place {
    int width, lines, line, channel;
    bool active;

    INLINE explicit Place(const Table& table) {
        width = min(table.channels, WARP);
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

    INLINE Sums collect(const Table& table) const {
        Sums own = {};
#pragma unroll 4
        for (int part = line; active && part < table.part_count; part += lines)
            add(own, table.parts[part * table.channels + channel]);
        return across_block(own);
    }

    INLINE bool leads() const { return active && line == 0 && blockIdx.x == 0; }

    static INLINE void add(Sums& to, const Sums& more) {
        to = {to.first + more.first, to.second + more.second, to.count + more.count};
    }
};

// The first real value of a channel. Moments are taken about it, so that a large mean costs no accuracy.
INLINE double pivot(const real* x, const Table& table, const Place& place) {
    int row = 0;
    while (table.lengths && row < table.rows && table.lengths[row / table.steps] <= 0) row += table.steps;
    return place.active && row < table.rows ? x[size_t(row) * table.stride + place.channel] : 0;
}

INLINE void normalise(const real* x, real* y, const Table& table, const Place& place, real mean, real gain, real beta) {
    place.each(table, x, nullptr,
               [&](size_t i, real value, real, bool real_row) { y[i] = real_row ? (value - mean) * gain + beta : 0; });
}

KERNEL sum_moments(const real* x, Table table) {
    await_inputs();
    const Place place(table);
    const double origin = pivot(x, table, place);
    Sums own = {};
    place.each(table, x, nullptr, [&](size_t, real value, real, bool real_row) {
        const double offset = value - origin;
        if (real_row) Place::add(own, {offset, offset * offset, 1});
    });
    place.leave(table, own);
}

// `saved` [2, channels] keeps the batch's mean and inverse deviation for the backward pass.
KERNEL normalise_batch(const real* x, real* y, const real* gamma, const real* beta, real* mean, real* variance,
                       real* saved, double epsilon, double momentum, Table table) {
    await_inputs();
    const Place place(table);
    const double origin = pivot(x, table, place);
    const Sums sums = place.collect(table);
    if (!place.active) return;
    const int c = place.channel;
    const double count = fmax(sums.count, 1.0), offset = sums.first / count;
    const double spread = larger(sums.second / count - offset * offset, 0.0);
    const real centre = origin + offset, inverse = 1 / sqrt(spread + epsilon);
    if (place.leads()) {
        saved[c] = centre;
        saved[table.channels + c] = inverse;
        if (count > 1) {
            mean[c] += momentum * (centre - mean[c]);
            variance[c] += momentum * (spread * count / (count - 1) - variance[c]);
        }
    }
    normalise(x, y, table, place, centre, gamma[c] * inverse, beta[c]);
}

KERNEL normalise_running(const real* x, real* y, const real* gamma, const real* beta, const real* mean,
                         const real* variance, double epsilon, Table table) {
    await_inputs();
    const Place place(table);
    const int c = place.channel;
    if (place.active) normalise(x, y, table, place, mean[c], gamma[c] / sqrt(variance[c] + real(epsilon)), beta[c]);
}

// The sums of dy and, unless x is null, of dy times the normalised x.
KERNEL sum_gradients(const real* dy, const real* x, const real* saved, Table table) {
    await_inputs();
    const Place place(table);
    const bool both = x && place.active;
    const real centre = both ? saved[place.channel] : 0, inverse = both ? saved[table.channels + place.channel] : 0;
    Sums own = {};
    place.each(table, dy, x, [&](size_t, real arriving, real value, bool real_row) {
        if (real_row) Place::add(own, {arriving, arriving * (value - centre) * inverse, 1});
    });
    place.leave(table, own);
}

// Any result may be null. With only `dbeta`, this finishes column sums.
KERNEL finish_gradients(const real* dy, const real* x, const real* saved, const real* gamma, real* dx, real* dgamma,
                        real* dbeta, int sloped_kind, Table table) {
    await_inputs();
    const Place place(table);
    const Sums sums = place.collect(table);
    const int c = place.channel;
    if (place.leads() && dbeta) dbeta[c] = sums.first;
    if (place.leads() && dgamma) dgamma[c] = sums.second;
    if (!dx || !place.active) return;
    const real centre = saved[c], inverse = saved[table.channels + c], gain = gamma[c] * inverse;
    const real level = sums.first / fmax(sums.count, 1.0), tilt = sums.second / fmax(sums.count, 1.0);
    place.each(table, dy, x, [&](size_t i, real arriving, real value, bool real_row) {
        const real change = gain * (arriving - level - (value - centre) * inverse * tilt);
        dx[i] = real_row ? change * common_slope(sloped_kind, value) : 0;
    });
}
