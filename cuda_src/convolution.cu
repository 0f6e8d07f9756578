// Convolution and its two gradients as matrix products whose patches are gathered while they are staged, and so never
// exist in memory. The groups are the batch. product.cuh says what a block owns; PASS says which of the three this is.
#include "product.cuh"
#include "window.cuh"

enum Pass { FORWARD, BACKWARD_DATA, BACKWARD_FILTER };

// The matrix [pixels, taps * channels of a group] of an image, which is x or, if it is read BACKWARDS, the gradient of z.
template <bool BACKWARDS, bool TRANSPOSED> struct Patches {
    static constexpr bool ALONG_DEPTH = !TRANSPOSED;
    static constexpr int WIDTH = A_WIDTH;
    static constexpr unsigned ALL = BACKWARDS ? FILTERS : CHANNELS, OWN = ALL / GROUPS;
    const real* data;

    INLINE const real* at(unsigned outer, unsigned k) const {
        const unsigned pixel = TRANSPOSED ? k : outer, entry = TRANSPOSED ? outer : k;
        const int other = BACKWARDS ? reader_pixel(pixel, entry / OWN) : source_pixel(pixel, entry / OWN);
        return other < 0 ? nullptr : data + (other * ALL + entry % OWN);
    }
};

// A group's weights [taps, channels, filters] as the matrix [taps * filters, channels].
struct TurnedWeights {
    static constexpr bool ALONG_DEPTH = true;
    static constexpr int WIDTH = B_WIDTH;
    static constexpr unsigned OWN = FILTERS / GROUPS;
    const real* data;

    INLINE const real* at(unsigned channel, unsigned k) const {
        return data + ((k / OWN * (CHANNELS / GROUPS) + channel) * FILTERS + k % OWN);
    }
};

// a and b are x and the weights, the gradient of z and the weights, or x and the gradient of z.
KERNEL product(const real* a, const real* b, Product p) {
    await_inputs();
    const Share share = own_share(p);
    const int channel = share.batch * (CHANNELS / GROUPS), filter = share.batch * (FILTERS / GROUPS);
    if constexpr (PASS == BACKWARD_DATA) multiply(Patches<true, false>{a + filter}, TurnedWeights{b + filter}, p, share);
    else multiply(Patches<false, PASS == BACKWARD_FILTER>{a + channel}, Matrix<false, B_WIDTH>{b + filter, FILTERS}, p, share);
}
