// A chain of small dense layers, which LAYER_LIST describes.
#pragma once
#include "functions.cuh"

// A `threshold` other than zero puts dropout behind the function.
struct Layer {
    int inputs, outputs;
    Function function;
    double gain;
    unsigned threshold, stream;
};

// A bias may be null.
struct Chain {
    const real* weights[16];
    const real* biases[16];
};

constexpr Layer LAYERS[] = {LAYER_LIST};
constexpr int DEPTH = sizeof(LAYERS) / sizeof(Layer), WARPS = THREADS / WARP;

constexpr __host__ __device__ int padded(int size, int multiple) { return (size + multiple - 1) / multiple * multiple; }

INLINE void clear_shared(int count) {
    for (int i = threadIdx.x; i < count / 4; i += THREADS) reinterpret_cast<Run<real, 4>*>(shared_memory())[i] = {};
    __syncthreads();
}
