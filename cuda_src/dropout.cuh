// The counter-based generator of graph/ops/dropout.py.
#pragma once
#include "common.cuh"

INLINE unsigned scramble(unsigned h) {
    h = (h ^ (h >> 16)) * 0x85EBCA6Bu;
    h = (h ^ (h >> 13)) * 0xC2B2AE35u;
    return h ^ (h >> 16);
}

// Whether element i is kept, `later` steps after the one that `state` describes.
INLINE bool is_kept(unsigned i, unsigned threshold, unsigned stream, const StepState& state, int later = 0) {
    const unsigned key = scramble(scramble(scramble(state.seed) + stream) + state.first_step + state.current + later);
    return scramble(scramble(i) ^ key) >= threshold;
}
