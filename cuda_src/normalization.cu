// Batch normalisation and column sums of x [rows, channels]. sums.cuh says what a thread and a block own.
#include "functions.cuh"
#include "sums.cuh"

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

// A thread's share of the sums of x and of its square, about the origin.
INLINE Sums own_moments(const real* x, double origin, const Table& table, const Place& place) {
    Sums own = {};
    place.each(table, x, nullptr, [&](size_t, real value, real, bool real_row) {
        const double offset = value - origin;
        if (real_row) Place::add(own, {offset, offset * offset, 1});
    });
    return own;
}

KERNEL sum_moments(const real* x, Table table) {
    await_inputs();
    const Place place(table);
    place.leave(table, own_moments(x, pivot(x, table, place), table, place));
}

// `saved` [2, channels] keeps the batch's mean and inverse deviation for the backward pass. With `about_zero` a
// convolution has left the parts, which knows no pivot. Double precision is enough for float32 without one.
KERNEL normalise_batch(const real* x, real* y, const real* gamma, const real* beta, real* mean, real* variance,
                       real* saved, double epsilon, double momentum, int about_zero, Table table) {
    await_inputs();
    const Place place(table);
    const double origin = about_zero ? 0 : pivot(x, table, place);
    const Sums sums = place.across_block(table.alone ? own_moments(x, origin, table, place) : place.own_parts(table));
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

// A thread's share of the sums of dy and, unless x is null, of dy times the normalised x.
INLINE Sums own_gradients(const real* dy, const real* x, const real* saved, const Table& table, const Place& place) {
    const bool both = x && place.active;
    const real centre = both ? saved[place.channel] : 0, inverse = both ? saved[table.channels + place.channel] : 0;
    Sums own = {};
    place.each(table, dy, x, [&](size_t, real arriving, real value, bool real_row) {
        if (real_row) Place::add(own, {arriving, arriving * (value - centre) * inverse, 1});
    });
    return own;
}

KERNEL sum_gradients(const real* dy, const real* x, const real* saved, Table table) {
    await_inputs();
    const Place place(table);
    place.leave(table, own_gradients(dy, x, saved, table, place));
}

// Any result may be null. With only `dbeta`, this finishes column sums.
KERNEL finish_gradients(const real* dy, const real* x, const real* saved, const real* gamma, real* dx, real* dgamma,
                        real* dbeta, int sloped_kind, Table table) {
    await_inputs();
    const Place place(table);
    const Sums sums =
        place.across_block(table.alone ? own_gradients(dy, x, saved, table, place) : place.own_parts(table));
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
