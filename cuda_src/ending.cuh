// What happens to the sums z of a product on their way to memory. Any pointer may be null.
//
// Forward: out = function(z + bias) * scale + shift. Backward: out = (z + addend) * the slope of `sloped_kind` at
// its results `sloped`. The vectors are indexed by column; `addend` and `sloped` are laid out like `out`.
#pragma once
#include "functions.cuh"

struct Ending {
    real* out;
    const real* bias;
    const real* scale;
    const real* shift;
    const real* addend;
    const real* sloped;
    Function function;
    int sloped_kind;
    int out_stride;
};

INLINE void end_one(const Ending& ending, int row, int column, real z) {
    const size_t place = size_t(row) * ending.out_stride + column;
    if (ending.bias) z += ending.bias[column];
    if (ending.addend) z += ending.addend[place];
    if (ending.sloped) z *= common_slope(ending.sloped_kind, ending.sloped[place]);
    z = activate(ending.function, z);
    ending.out[place] = ending.scale ? z * ending.scale[column] + ending.shift[column] : z;
}
