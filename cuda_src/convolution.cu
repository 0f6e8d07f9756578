// Convolution and its two gradients as matrix products whose patches are gathered while they are staged, and so never
// exist in memory. The groups are the batch. product.cuh says what a block owns; PASS says which of the three this is.
#include "product.cuh"
#include "window.cuh"

enum Pass { FORWARD, BACKWARD_DATA, BACKWARD_FILTER };

// With pooling, outputs are numbered window by window. POOL has a window's three sizes.
INLINE Point output_point(unsigned row) {
    constexpr unsigned SIZES[] = {POOL}, DEEP = SIZES[0], HIGH = SIZES[1], WIDE = SIZES[2];
    const Point window = Grid<Deep::OUTPUTS / DEEP, High::OUTPUTS / HIGH, Wide::OUTPUTS / WIDE>::point(row / POOLED);
    const Point within = Grid<DEEP, HIGH, WIDE>::point(row % POOLED);
    return {window.event, window.deep * DEEP + within.deep, window.high * HIGH + within.high,
            window.wide * WIDE + within.wide};
}

// The matrix [pixels, taps * channels of a group] of an image, which is x or, if it is read BACKWARDS, the gradient of
// z.
template <bool BACKWARDS, bool TRANSPOSED> struct Patches {
    static constexpr bool ALONG_DEPTH = !TRANSPOSED, OVERLAPS = true, STRIDED = false;
    static constexpr int WIDTH = A_WIDTH;
    static constexpr unsigned ALL = BACKWARDS ? FILTERS : CHANNELS, OWN = ALL / GROUPS;
    const real* data;

    INLINE Source at(unsigned outer, unsigned k) const {
        const unsigned pixel = TRANSPOSED ? k : outer, entry = TRANSPOSED ? outer : k;
        const Pixel other =
            BACKWARDS ? reader_pixel(pixel, entry / OWN) : source_pixel(output_point(pixel), entry / OWN);
        return {data + (other.number * ALL + entry % OWN), other.inside};
    }
};

// A group's weights [taps, channels, filters] as the matrix [taps * filters, channels].
struct TurnedWeights {
    static constexpr bool ALONG_DEPTH = true, OVERLAPS = false, STRIDED = false;
    static constexpr int WIDTH = B_WIDTH;
    static constexpr unsigned OWN = FILTERS / GROUPS;
    const real* data;

    INLINE Source at(unsigned channel, unsigned k) const {
        return {data + ((k / OWN * (CHANNELS / GROUPS) + channel) * FILTERS + k % OWN)};
    }
};

using Left = Patches<PASS == BACKWARD_DATA, PASS == BACKWARD_FILTER>;

INLINE auto right_of(const real* b, int group) {
    if constexpr (PASS == BACKWARD_DATA) return TurnedWeights{b + group * (FILTERS / GROUPS)};
    else return Matrix<false, B_WIDTH>{b + group * (FILTERS / GROUPS), FILTERS};
}

// a and b are x and the weights, the gradient of z and the weights, or x and the gradient of z.
KERNEL product(const real* a, const real* b, Product p) {
    await_inputs();
    multiply(Left{a + own_batch(p) * Left::OWN}, right_of(b, own_batch(p)), p);
}

KERNEL pack(const real* b, real* packed, int columns, int depth) {
    await_inputs();
    pack_slab<Left>(right_of(b, blockIdx.z), packed, columns, depth);
}
