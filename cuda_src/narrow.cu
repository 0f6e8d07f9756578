// Dense layers with so few OUTPUTS that a tile would be mostly padding, as the last layer of most networks is.
// SHARERS threads own one row: a part of a warp, or a whole block.
#include "ending.cuh"
#include "loss.cuh"

constexpr int AT_ONCE = OUTPUTS <= 4 ? 4 : 1;

struct Layer {
    const real* x;
    const real* weights;
    int rows;
    int inputs;
};

// Threads beyond the last row repeat it, so that all take part in the sums.
struct Row {
    const Layer& layer;
    const int lane = threadIdx.x % SHARERS, wanted = blockIdx.x * (THREADS / SHARERS) + threadIdx.x / SHARERS;
    const bool exists = wanted < layer.rows;
    const size_t number = min(wanted, layer.rows - 1);

    // Calls visit(k, x[k], row k of the weights) for each of the thread's inputs.
    template <class Visit> INLINE void each(Visit visit) const {
#pragma unroll 1
        for (int first = lane; first < layer.inputs; first += AT_ONCE * SHARERS) {
            real x[AT_ONCE], weights[AT_ONCE][OUTPUTS];
#pragma unroll
            for (int n = 0; n < AT_ONCE; n++) {
                const int k = min(first + n * SHARERS, layer.inputs - 1);
                x[n] = layer.x[number * layer.inputs + k];
#pragma unroll
                for (int j = 0; j < OUTPUTS; j++) weights[n][j] = layer.weights[k * OUTPUTS + j];
            }
#pragma unroll
            for (int n = 0; n < AT_ONCE; n++)
                if (first + n * SHARERS < layer.inputs) visit(first + n * SHARERS, x[n], weights[n]);
        }
    }

    // Adds the row's product with the weights to z, which starts as zeros, in all its threads.
    INLINE void multiply(real (&z)[OUTPUTS]) const {
        each([&](int, real x, const real* weights) {
#pragma unroll
            for (int j = 0; j < OUTPUTS; j++) z[j] += x * weights[j];
        });
#pragma unroll
        for (int j = 0; j < OUTPUTS; j++) z[j] = warp_sum<(SHARERS < WARP ? SHARERS : WARP)>(z[j]);
        if (SHARERS <= WARP) return;
        __shared__ real shares[THREADS / WARP * OUTPUTS];
#pragma unroll
        for (int j = 0; j < OUTPUTS; j++)
            if (lane % WARP == 0) shares[lane / WARP * OUTPUTS + j] = z[j];
        __syncthreads();
#pragma unroll
        for (int n = 0; n < THREADS / WARP * OUTPUTS; n++)
            z[n % OUTPUTS] = (n < OUTPUTS ? 0 : z[n % OUTPUTS]) + shares[n];
    }
};

// The ending's function is FUNCTION.
KERNEL narrow_forward(Layer layer, Ending ending) {
    await_inputs();
    const Row row{layer};
    real z[OUTPUTS] = {}, own = 0;
    row.multiply(z);
#pragma unroll
    for (int j = 0; j < OUTPUTS; j++) own = row.lane == j ? z[j] : own;
    ending.function = FUNCTION;
    if (row.exists && row.lane < OUTPUTS) end_one(ending, row.number, row.lane, own);
}

// The forward pass, the LOSS, and its gradients by z and by x, the latter times the slope of `sloped_kind` at x.
// `bias` and dx may be null.
KERNEL narrow_loss(Layer layer, const real* bias, const real* targets, const real* event_weights, real* losses,
                   real* dz, real* dx, int sloped_kind) {
    await_inputs();
    const Row row{layer};
    const real weight = event_weights[row.number];
    real z[OUTPUTS] = {}, biases[OUTPUTS], wanted[OUTPUTS];
#pragma unroll
    for (int j = 0; j < OUTPUTS; j++) biases[j] = bias ? bias[j] : 0, wanted[j] = targets[row.number * OUTPUTS + j];
    row.multiply(z);
    if (!row.exists) return;
#pragma unroll
    for (int j = 0; j < OUTPUTS; j++) z[j] += biases[j];
    const real loss = event_loss<1>(LOSS, z, wanted, weight, z, OUTPUTS);
    if (row.lane == 0) {
        losses[row.number] = loss;
#pragma unroll
        for (int j = 0; j < OUTPUTS; j++) dz[row.number * OUTPUTS + j] = z[j];
    }
    if (!dx) return;
    row.each([&](int k, real x, const real* weights) {
        real total = 0;
#pragma unroll
        for (int j = 0; j < OUTPUTS; j++) total += z[j] * weights[j];
        dx[row.number * layer.inputs + k] = total * common_slope(sloped_kind, x);
    });
}
