// A barrier among blocks that are all resident. What they wrote to global memory before it, they can read behind it.
#pragma once
#include "common.cuh"

// `arrivals` starts at zero and only grows. The launch must be cooperative.
struct Barrier {
    unsigned* arrivals;
    unsigned blocks, expected = 0;

    INLINE void arrive() {
        expected += blocks;
        __syncthreads();
        if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    }

    INLINE void wait() const {
        if (threadIdx.x == 0) {
            unsigned seen;
            do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
            while (int(seen - expected) < 0);
        }
        __syncthreads();
    }
};
