// Convolution with few channels, and its gradient by x, on plain arithmetic: there a matrix tile would be mostly
// padding. One thread owns all results of PIXELS pixels, and the weights lie in shared memory. There is one group.
#include "ending.cuh"
#include "sums.cuh"
#include "window.cuh"

constexpr int READ = BACKWARDS ? FILTERS : CHANNELS, WRITTEN = BACKWARDS ? CHANNELS : FILTERS,
              FOURS = (WRITTEN + 3) / 4;
constexpr unsigned PLANE = Deep::SIZE * High::SIZE * Wide::SIZE;

// The results pass through shared memory, so that they leave in whole lines.
struct Board {
    Run<real, 4> weights[TAPS * READ][FOURS];
    real results[PIXELS * THREADS][WRITTEN | 1];
};

// a is x or the gradient of z, and b the weights. The ending's function is FUNCTION. With PLANAR, x has its channels
// first.
//
// With SUMS it also does the first launch of normalization.cu for the batch norm that takes its results. Going
// backward, `saved` is that one's, and its x comes as `sloped`.
KERNEL convolve(const real* a, const real* b, const real* saved, int pixels, Ending ending, Table table) {
    await_inputs();
    using Values = Run<real, A_WIDTH>;
    Board& board = *reinterpret_cast<Board*>(shared_memory());
    for (unsigned i = threadIdx.x; i < TAPS * READ * FOURS * 4; i += THREADS) {
        const unsigned to = i % (FOURS * 4), from = i / (FOURS * 4) % READ, tap = i / (FOURS * 4) / READ;
        const unsigned place =
            BACKWARDS ? (tap * CHANNELS + to) * FILTERS + from : (tap * CHANNELS + from) * FILTERS + to;
        board.weights[tap * READ + from][to / 4].values[to % 4] = to < WRITTEN ? b[place] : 0;
    }
    __syncthreads();

    const int first = blockIdx.x * PIXELS * THREADS;
    real sums[PIXELS][WRITTEN] = {};
#pragma unroll(READ <= 4 ? 9 : 3)
    for (unsigned tap = 0; tap < TAPS; tap++) {
        Values seen[PIXELS][READ / A_WIDTH];
#pragma unroll
        for (int p = 0; p < PIXELS; p++) {
            const int pixel = min(first + p * THREADS + int(threadIdx.x), pixels - 1);
            const Pixel other = BACKWARDS ? reader_pixel(pixel, tap) : source_pixel(Outputs::point(pixel), tap);
            const unsigned start =
                PLANAR ? other.number + Outputs::point(pixel).event * (READ - 1) * PLANE : other.number * READ;
#pragma unroll
            for (int c = 0; c < READ / A_WIDTH; c++)
                seen[p][c] =
                    other.inside ? reinterpret_cast<const Values*>(a + start)[c * (PLANAR ? PLANE : 1)] : Values{};
        }
#pragma unroll
        for (int n = 0; n < READ * FOURS; n++) {
            const int c = n / FOURS, f = n % FOURS * 4;
            const Run<real, 4> w = board.weights[tap * READ + c][f / 4];
#pragma unroll
            for (int k = 0; k < 4 * PIXELS; k++)
                if (f + k % 4 < WRITTEN)
                    sums[k / 4][f + k % 4] += seen[k / 4][c / A_WIDTH].values[c % A_WIDTH] * w.values[k % 4];
        }
    }
#pragma unroll
    for (int n = 0; n < PIXELS * WRITTEN; n++)
        board.results[n / WRITTEN * THREADS + threadIdx.x][n % WRITTEN] = sums[n / WRITTEN][n % WRITTEN];
    __syncthreads();

    constexpr int AT_ONCE = THREADS / WRITTEN, ROUNDS = (PIXELS * THREADS + AT_ONCE - 1) / AT_ONCE;
    const int line = threadIdx.x / WRITTEN, column = threadIdx.x % WRITTEN;
    const int count = min(PIXELS * THREADS, pixels - first), end = line < AT_ONCE ? count : 0;
    const real bias = ending.bias ? ending.bias[column] : 0;
    const real scale = ending.scale ? ending.scale[column] : 1, shift = ending.scale ? ending.shift[column] : 0;
    const real centre = SUMS && BACKWARDS ? saved[column] : 0,
               inverse = SUMS && BACKWARDS ? saved[WRITTEN + column] : 0;
    const size_t start = size_t(first) * WRITTEN + column;
    real x[BACKWARDS ? ROUNDS : 1] = {};
#pragma unroll
    for (int n = 0; n < ROUNDS && BACKWARDS; n++)
        x[n] = ending.sloped ? ending.sloped[start + min(n * AT_ONCE + line, count - 1) * WRITTEN] : 0;
    constexpr int UNROLLED = BACKWARDS ? ROUNDS : 4;
    Sums own = {};
#pragma unroll UNROLLED
    for (int n = 0; n < ROUNDS; n++) {
        const int pixel = n * AT_ONCE + line;
        if (pixel >= end) break;
        const real z = board.results[pixel][column], seen = x[n * BACKWARDS];
        const real y =
            BACKWARDS ? z * common_slope(ending.sloped_kind, seen) : activate(FUNCTION, z + bias) * scale + shift;
        ending.out[start + pixel * WRITTEN] = y;
        if (SUMS) Place::add(own, {y, BACKWARDS ? y * (seen - centre) * inverse : double(y) * y, 1});
    }
    if (SUMS) Place(table).leave(table, own);
}
