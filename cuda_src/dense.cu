// Products of plain matrices, either of which may be transposed. product.cuh says what a block owns.
#include "product.cuh"

KERNEL product(const real* a, const real* b, int a_stride, int b_stride, int a_step, int b_step, Product p) {
    await_inputs();
    const Share share = own_share(p);
    const Matrix<A_ALONG_DEPTH, A_WIDTH> left{a + size_t(share.batch) * a_step, a_stride};
    const Matrix<B_ALONG_DEPTH, B_WIDTH> right{b + size_t(share.batch) * b_step, b_stride};
    multiply(left, right, p, share);
}
