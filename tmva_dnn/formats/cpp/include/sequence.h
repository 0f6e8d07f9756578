// Padded sequences [events, steps, features]. Without `lengths` every step is real.
#include "vectors.h"

inline void clear_padding(size events, size steps, size features, const std::int32_t* lengths, real* y) {
    for (size event = 0; event < events; event++, y += steps * features)
        std::fill(y + lengths[event] * features, y + steps * features, real{0});
}

enum class Pooling { sum, mean, max };

// An event without steps gives zero.
template <Pooling Kind>
void pool_steps(size events, size steps, size features, const std::int32_t* lengths, const real* x, real* y) {
    for (size event = 0; event < events; event++, x += steps * features, y += features) {
        const size length = lengths ? lengths[event] : steps;
        for (size i = 0; i < v_count(features); i++) {
            vec total = length ? v_get(x, i, features) : v_zero();
            for (size t = 1; t < length; t++) {
                const vec next = v_get(x + t * features, i, features);
                total = Kind == Pooling::max ? v_max_or_nan(total, next) : total + next;
            }
            v_put(y, i, features, Kind == Pooling::mean && length ? total / static_cast<real>(length) : total);
        }
    }
}
