// Piecewise linear maps, one for each column. One thread owns one element and searches its column's knots.
#include "common.cuh"

KERNEL interpolate(const real* x, const real* knots, const real* values, real* y, int count, int columns, int points) {
    await_inputs();
    const unsigned i = thread_number();
    if (i >= count) return;
    knots += size_t(i % columns) * points;
    values += size_t(i % columns) * points;
    const real value = x[i];
    int low = 0, high = points - 1;
    if (value != value || value < knots[low] || value >= knots[high]) {
        y[i] = value != value ? value : values[value < knots[low] ? low : high];
        return;
    }
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        if (knots[middle] <= value) low = middle;
        else high = middle;
    }
    const double share = (double(value) - knots[low]) / (double(knots[high]) - knots[low]);
    y[i] = values[low] + share * (double(values[high]) - values[low]);
}
