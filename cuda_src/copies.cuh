// Copies from global to shared memory that run behind the arithmetic, on devices that can.
#pragma once
#include "common.cuh"

// An address, which may be a wild one if it stands for a zero.
struct Source {
    const real* address;
    bool present = true;

    template <int WIDTH> INLINE Run<real, WIDTH> read() const {
        return present ? *reinterpret_cast<const Run<real, WIDTH>*>(address) : Run<real, WIDTH>{};
    }
};

// Only what is read AGAIN by the same processor need pass through its cache.
template <int WIDTH, bool AGAIN = true> INLINE void start_copy(real* to, const Source& from) {
#if __CUDA_ARCH__ >= 800
    constexpr int BYTES = WIDTH * sizeof(real);
    const unsigned place = __cvta_generic_to_shared(to), bytes = from.present ? BYTES : 0;
    if constexpr (AGAIN || BYTES < 16)
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(place), "l"(from.address), "n"(BYTES),
                     "r"(bytes)
                     : "memory");
    else
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from.address), "r"(bytes)
                     : "memory");
#else
    *reinterpret_cast<Run<real, WIDTH>*>(to) = from.read<WIDTH>();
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
