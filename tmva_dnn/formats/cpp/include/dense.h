// Two special forms of the dense layer.
#include "product.h"

// One row, of which only the elements at `places` count.
template <size Inputs>
struct SparseRow : Operand {
    const real* data;
    const std::int32_t* places;
    size depth;
    static constexpr size step = 0;
    static constexpr size total() { return Inputs; }
    size place(size k) const { return places[k]; }
};

// Behind a ReLU many inputs are zero. A single event is bound by reading the weights, so it skips theirs.
template <size Inputs, class Matrix>
void multiply_sparse(size rows, const real* x, Matrix weights, Result y, std::int32_t* places) {
    if (rows != 1) return weights.multiply(rows, Rows<Inputs>{x}, y);
    size count = 0;
    for (std::int32_t k = 0; k < Inputs; k++) {
        places[count] = k;
        count += !(x[k] <= 0);
    }
    weights.multiply(Fixed<1>{}, SparseRow<Inputs>{{}, x, places, count}, y);
}

// Too few outputs to fill a vector: each is a dot product. The weights are [Outputs, Inputs].
template <size Inputs, size Outputs>
void multiply_narrow(size rows, const real* x, const real* weights, Result y) {
    for (size row = 0; row < rows; row++, x += Inputs) {
        for (size j = 0; j < Outputs; j++) {
            vec sums = v_zero();
            for (size i = 0; i < v_count(Inputs); i++)
                sums = v_fma(v_get(x, i, Inputs), v_get(weights + j * Inputs, i, Inputs), sums);
            y.data[row * y.step + j] = v_sum(sums) + (y.bias ? y.bias[j] : 0);
        }
    }
}
