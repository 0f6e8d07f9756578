// What every kernel family shares. The host defines REAL, and each family's own settings, in front of its file.
//
// The host reads the parameter lists of kernels, and the structs in them, from these files, and passes arguments by
// name. So declare one parameter or field at a time, and keep the names within one kernel distinct.
#pragma once

using real = REAL;

#ifndef THREADS
#define THREADS 256
#endif
#ifndef BLOCKS_PER_PROCESSOR
#define BLOCKS_PER_PROCESSOR 1
#endif
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
#define INLINE __device__ __forceinline__
#define GRID_CONSTANT __grid_constant__

constexpr int WARP = 32;

// What changes between replays of a graph. A graph of several steps has one of these for each. `current` counts the
// steps since the host last wrote it, which was after `first_step` steps.
struct StepState {
    unsigned seed;
    unsigned first_step;
    int current;
};

// Every kernel starts with this. Where the device can, a launch overlaps with the end of the one before, and waits
// here.
INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class T, int COUNT> struct alignas(COUNT * sizeof(T)) Run {
    T values[COUNT];
};

INLINE real* shared_memory() {
    extern __shared__ __align__(128) real everything[];
    return everything;
}

INLINE unsigned thread_number() { return blockIdx.x * THREADS + threadIdx.x; }

// NumPy's maximum and minimum, which pass NaN on.
template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }

template <int LANES = WARP, class T> INLINE T warp_sum(T value) {
    for (int distance = LANES / 2; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

template <int LANES = WARP, class T> INLINE T warp_max(T value) {
    for (int distance = LANES / 2; distance; distance /= 2)
        value = larger(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

// The sum over a block, in a fixed order, for all its threads. A kernel may call it once.
INLINE double block_sum(double value) {
    __shared__ double sums[THREADS / WARP];
    value = warp_sum(value);
    if (threadIdx.x % WARP == 0) sums[threadIdx.x / WARP] = value;
    __syncthreads();
    double total = 0;
    for (int warp = 0; warp < THREADS / WARP; warp++) total += sums[warp];
    return total;
}

// How many steps of an event are not padding. Lengths on the device are unchecked, so they are clamped.
INLINE int real_steps(const int* lengths, int event, int steps) {
    return lengths ? min(max(lengths[event], 0), steps) : steps;
}
