// Products of plain matrices, either of which may be transposed. product.cuh says what a block owns.
#include "product.cuh"

using Left = Matrix<A_ALONG_DEPTH, A_WIDTH>;
using Right = Matrix<B_ALONG_DEPTH, B_WIDTH>;

// The steps are the distances between the operands of a batch.
struct Factors {
    const real* a;
    const real* b;
    int a_stride;
    int b_stride;
    int a_step;
    int b_step;
};

INLINE Left left_of(const Factors& f, int batch) { return {f.a + size_t(batch) * f.a_step, f.a_stride}; }
INLINE Right right_of(const Factors& f, int batch) { return {f.b + size_t(batch) * f.b_step, f.b_stride}; }

KERNEL product(Factors factors, Product p) {
    await_inputs();
    multiply(left_of(factors, own_batch(p)), right_of(factors, own_batch(p)), p);
}

KERNEL pack(Factors factors, real* packed, int columns, int depth) {
    await_inputs();
    pack_slab<Left>(right_of(factors, blockIdx.z), packed, columns, depth);
}
