// Vectors of `real`, as the kernels count them.
#include "base.h"
#include "simd.h"

constexpr size lanes = LANES;

// Weights are padded to blocks of one cache line, which hold a whole number of vectors of any width.
constexpr size block = 64 / sizeof(real);

inline vec v_min_or_nan(vec a, vec b) { return v_if_equal(a, a, v_min(a, b), a); }
