# What the processor and the operating system support.

cdef extern from "simd.h":
    enum: HAS_AVX2
    enum: HAS_AVX512
    enum: HAS_AVX2_VNNI
    enum: HAS_AVX512_VNNI
    enum: IS_AMD
    unsigned processor_features()

cdef extern from "amx.h":
    bint amx_granted()
    bint is_virtual_machine()


def features():
    cdef unsigned found = processor_features()
    bits = {"avx2": HAS_AVX2, "avx512": HAS_AVX512, "avx2_vnni": HAS_AVX2_VNNI, "avx512_vnni": HAS_AVX512_VNNI}
    names = {name for name, bit in bits.items() if found & bit}
    if "avx512" in names and found & IS_AMD:
        names.add("avx512_zen")
    if is_virtual_machine():
        names.add("virtual")
    return names


def request_amx():
    """Tell whether the process may use the unit. From then on its signal handlers need larger stacks."""
    return "avx512" in features() and amx_granted()
