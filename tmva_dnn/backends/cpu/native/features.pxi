# What the processor and the operating system support.

cdef extern from "simd.h":
    enum: HAS_AVX2
    enum: HAS_AVX512
    enum: HAS_AVX2_VNNI
    enum: HAS_AVX512_VNNI
    unsigned processor_features()


def features():
    cdef unsigned found = processor_features()
    bits = {"avx2": HAS_AVX2, "avx512": HAS_AVX512, "avx2_vnni": HAS_AVX2_VNNI, "avx512_vnni": HAS_AVX512_VNNI}
    return {name for name, bit in bits.items() if found & bit}
