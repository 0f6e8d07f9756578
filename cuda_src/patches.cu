// Writes out an image's patches as a matrix, for a library to multiply. One thread owns RUN entries of one row.
//
// A row has an output pixel's taps * channels entries and then ones, at least one and up to a multiple of four.
// The products of those are sums over the pixels.
#include "window.cuh"

using Values = Run<real, RUN>;
constexpr unsigned RUNS_PER_PIXEL = CHANNELS / RUN, RUNS_PER_ROW = (TAPS * CHANNELS + 4) / 4 * 4 / RUN;

KERNEL write_patches(const Values* x, Values* patches, int count) {
    await_inputs();
    const unsigned i = thread_number(), run = i % RUNS_PER_ROW, tap = run / RUNS_PER_PIXEL;
    if (i >= count) return;
    const auto [source, inside] = source_pixel(Outputs::point(i / RUNS_PER_ROW), tap);
    Values values = {};
    for (int c = 0; c < RUN; c++) values.values[c] = tap >= TAPS;
    patches[i] = tap < TAPS && inside ? x[source * RUNS_PER_PIXEL + run % RUNS_PER_PIXEL] : values;
}
