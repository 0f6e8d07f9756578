// The softmax of each row of n elements.
#include "vectors.h"

inline void softmax(size rows, size n, const real* x, real* y) {
    for (size row = 0; row < rows && n; row++, x += n, y += n) {
        const real largest = *std::max_element(x, x + n);
        for (size i = 0; i < v_count(n); i++) v_put(y, i, n, v_exp(v_get(x, i, n) - largest));
        vec sums = v_zero();
        for (size i = 0; i < v_count(n); i++) sums += v_get(y, i, n);
        const real sum = v_sum(sums);
        for (size i = 0; i < v_count(n); i++) v_put(y, i, n, v_get(y, i, n) / sum);
    }
}
