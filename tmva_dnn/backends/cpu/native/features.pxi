# What the processor and the operating system support.

cdef extern from "simd.h":
    enum: HAS_AVX2
    enum: HAS_AVX512
    unsigned processor_features()


def features():
    cdef unsigned found = processor_features()
    return {name for name, bit in (("avx2", HAS_AVX2), ("avx512", HAS_AVX512)) if found & bit}
