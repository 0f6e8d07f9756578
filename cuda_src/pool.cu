// Max and average pooling. One thread owns RUN channels of one pixel: of y going forward, and of dx going backward,
// where it gathers from the windows that cover it.
#include "functions.cuh"
#include "window.cuh"

using Values = Run<real, RUN>;
using Winners = Run<WINNER, RUN>;
constexpr unsigned RUNS_PER_PIXEL = CHANNELS / RUN;

INLINE real divisor(unsigned pixel) {
    const Point o = Outputs::point(pixel);
    return Deep::divisor(o.deep, COUNT_PADDING) * High::divisor(o.high, COUNT_PADDING) *
           Wide::divisor(o.wide, COUNT_PADDING);
}

// `winners`, unless null, takes the first tap that holds each maximum.
KERNEL pool_forward(const Values* x, Values* y, Winners* winners, int count) {
    await_inputs();
    const unsigned i = thread_number(), pixel = i / RUNS_PER_PIXEL;
    if (i >= count) return;
    Values result = {};
    Winners best = {};
    bool first = true;
#pragma unroll 9
    for (unsigned tap = 0; tap < TAPS; tap++) {
        const auto [source, inside] = source_pixel(Outputs::point(pixel), tap);
        if (!inside) continue;
        const Values seen = x[source * RUNS_PER_PIXEL + i % RUNS_PER_PIXEL];
#pragma unroll
        for (int c = 0; c < RUN; c++) {
            const real value = seen.values[c];
            if (!MAXIMUM) {
                result.values[c] += value;
            } else if (first || value > result.values[c] || value != value) {
                result.values[c] = value;
                best.values[c] = tap;
            }
        }
        first = false;
    }
    for (int c = 0; c < RUN && !MAXIMUM; c++) result.values[c] /= divisor(pixel);
    y[i] = result;
    if (winners) winners[i] = best;
}

KERNEL pool_backward(const Values* dy, const Winners* winners, Values* dx, const Values* sloped, int sloped_kind,
                     int count) {
    await_inputs();
    const unsigned i = thread_number();
    if (i >= count) return;
    const Values x = sloped ? sloped[i] : Values{};
    Values total = {};
#pragma unroll 9
    for (unsigned tap = 0; tap < TAPS; tap++) {
        const auto [reader, inside] = reader_pixel(i / RUNS_PER_PIXEL, tap);
        if (!inside) continue;
        const Values share = dy[reader * RUNS_PER_PIXEL + i % RUNS_PER_PIXEL];
        const Winners best = MAXIMUM ? winners[reader * RUNS_PER_PIXEL + i % RUNS_PER_PIXEL] : Winners{};
#pragma unroll
        for (int c = 0; c < RUN; c++)
            total.values[c] += !MAXIMUM                ? share.values[c] / divisor(reader)
                               : best.values[c] == tap ? share.values[c]
                                                       : 0;
    }
    for (int c = 0; c < RUN; c++) total.values[c] *= common_slope(sloped_kind, x.values[c]);
    dx[i] = total;
}
