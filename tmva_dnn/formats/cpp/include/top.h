// The places of the best `count` of n elements, best first. Of equals the earlier wins, and NaN is the largest.
#include <numeric>

#include "base.h"

// The elements of x and of y lie `step` apart. `order` has room for n.
template <bool Largest, class T>
void top(const T* x, size n, size step, size count, std::int64_t* order, std::int64_t* y) {
    const auto below = [](T a, T b) { return a < b || (a == a && b != b); };
    std::iota(order, order + n, 0);
    std::partial_sort(order, order + count, order + n, [&](std::int64_t i, std::int64_t j) {
        const T a = x[(Largest ? j : i) * step], b = x[(Largest ? i : j) * step];
        return below(a, b) || (!below(b, a) && i < j);
    });
    for (size i = 0; i < count; i++) y[i * step] = order[i];
}
