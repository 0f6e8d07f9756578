// Each event's weighted loss and its gradient, in one pass. One warp owns one event. Either result may be null.
#include "loss.cuh"

KERNEL loss(const real* z, const real* targets, const real* weights, real* losses, real* dz, int kind, int events,
            int outputs) {
    await_inputs();
    const int event = blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    if (event >= events) return;
    const size_t first = size_t(event) * outputs;
    const real value =
        event_loss<WARP>(kind, z + first, targets + first, weights[event], dz ? dz + first : nullptr, outputs);
    if (losses && threadIdx.x % WARP == 0) losses[event] = value;
}
