// Copies from global to shared memory that run behind the arithmetic, on devices that can.
#pragma once
#include "common.cuh"

// Starts a copy to shared memory. `anywhere` is a valid address that stands in for null, and is not read.
template <int WIDTH> INLINE void start_copy(real* to, const real* from, const real* anywhere) {
#if __CUDA_ARCH__ >= 800
    constexpr int BYTES = WIDTH * sizeof(real);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
                 "l"(from ? from : anywhere), "n"(BYTES), "r"(from ? BYTES : 0)
                 : "memory");
#else
    using Values = Run<real, WIDTH>;
    *reinterpret_cast<Values*>(to) = from ? *reinterpret_cast<const Values*>(from) : Values{};
#endif
}

INLINE void close_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int STILL_OPEN> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(STILL_OPEN) : "memory");
#endif
    __syncthreads();
}
