// The losses of graph/ops/loss.py.
#pragma once
#include "functions.cuh"

enum Loss { SQUARED_ERROR, BINARY_CROSS_ENTROPY, SOFTMAX_CROSS_ENTROPY };

// One event's weighted loss, by one thread or by a whole warp. Its gradient goes to dz, which may be z or null.
template <int LANES>
INLINE real event_loss(int kind, const real* z, const real* targets, real weight, real* dz, int outputs) {
    const int lane = threadIdx.x % LANES;
    real top = -INFINITY, powers = 0, mass = 0;
    if (kind == SOFTMAX_CROSS_ENTROPY) {
        for (int j = lane; j < outputs; j += LANES) top = larger(top, z[j]);
        top = warp_max<LANES>(top);
        for (int j = lane; j < outputs; j += LANES) {
            powers += exp(z[j] - top);
            mass += targets[j];
        }
        powers = warp_sum<LANES>(powers);
        mass = warp_sum<LANES>(mass);
    }

    real total = 0;
    for (int j = lane; j < outputs; j += LANES) {
        const real value = z[j], target = targets[j];
        real gradient;
        if (kind == SQUARED_ERROR) {
            total += (value - target) * (value - target) / outputs;
            gradient = 2 * (value - target) / outputs;
        } else if (kind == BINARY_CROSS_ENTROPY) {
            total += (softplus(value) - target * value) / outputs;
            gradient = (sigmoid(value) - target) / outputs;
        } else {
            total += target * (log(powers) - (value - top));
            gradient = exp(value - top) / powers * mass - target;
        }
        if (dz) dz[j] = weight * gradient;
    }
    return weight * warp_sum<LANES>(total);
}
