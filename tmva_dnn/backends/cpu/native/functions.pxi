# The functions of graph/ops/functions.py and their slopes, on vectors and on arrays.

cdef enum Kind:
    IDENTITY, RELU, SIGMOID, TANH, SYMMETRIC_RELU, SOFTSIGN, GAUSS, LEAKY_RELU, ELU, SELU, GELU, GELU_TANH, SILU
    SOFTPLUS, AFFINE, THRESHOLDED_RELU, SCALED_TANH, HARD_SIGMOID, RECIPROCAL, SQUARE, SQRT, EXP, LOG, ERF, SIN, COS

FUNCTION_KINDS = (
    "identity relu sigmoid tanh symmetric_relu softsign gauss leaky_relu elu selu gelu gelu_tanh silu "
    "softplus affine thresholded_relu scaled_tanh hard_sigmoid reciprocal square sqrt exp log erf sin cos"
).split()

cdef struct Function:
    int kind
    bint from_output
    double alpha
    double beta


cdef inline vec gelu_gate(vec x) noexcept nogil:
    return v_sigmoid(v_splat(1.5957691216057308) * v_fma(v_splat(0.044715) * x * x, x, x))


cdef inline vec normal_integral(vec x) noexcept nogil:
    return v_splat(0.5) * v_erfc(v_splat(-0.7071067811865476) * x)


cdef vec any_value(const Function* f, vec x) noexcept nogil:
    cdef vec zero = v_zero(), one = v_splat(1), a = v_splat(f.alpha), b = v_splat(f.beta)
    if f.kind == RELU:
        return v_max(zero, x)
    if f.kind == SIGMOID:
        return v_sigmoid(x)
    if f.kind == TANH:
        return v_tanh(x)
    if f.kind == SYMMETRIC_RELU:
        return v_abs(x)
    if f.kind == SOFTSIGN:
        return x / (one + v_abs(x))
    if f.kind == GAUSS:
        return v_exp(-x * x)
    if f.kind == LEAKY_RELU:
        return v_if_greater(x, zero, x, a * x)
    if f.kind == ELU:
        return v_if_greater(x, zero, x, a * v_expm1(x))
    if f.kind == SELU:
        return b * v_if_greater(x, zero, x, a * v_expm1(x))
    if f.kind == GELU:
        return x * normal_integral(x)
    if f.kind == GELU_TANH:
        return x * gelu_gate(x)
    if f.kind == SILU:
        return x * v_sigmoid(x)
    if f.kind == SOFTPLUS:
        return v_softplus(x)
    if f.kind == AFFINE:
        return v_fma(a, x, b)
    if f.kind == THRESHOLDED_RELU:
        return v_if_greater(x, a, x, v_if_equal(x, x, zero, x))
    if f.kind == SCALED_TANH:
        return a * v_tanh(b * x)
    if f.kind == HARD_SIGMOID:
        return v_clamp(v_fma(a, x, b), 0, 1)
    if f.kind == RECIPROCAL:
        return one / x
    if f.kind == SQUARE:
        return x * x
    if f.kind == SQRT:
        return v_sqrt(x)
    if f.kind == EXP:
        return v_exp(x)
    if f.kind == LOG:
        return v_log(x)
    if f.kind == ERF:
        return one - v_erfc(x)
    if f.kind == SIN:
        return v_sin(x)
    if f.kind == COS:
        return v_cos(x)
    return x


cdef vec any_slope(const Function* f, vec u) noexcept nogil:
    """`u` is the function's result if `f.from_output`, else its argument."""
    cdef vec zero = v_zero(), one = v_splat(1), a = v_splat(f.alpha), b = v_splat(f.beta), s
    if f.kind == RELU or f.kind == SIGMOID or f.kind == TANH:
        return common_slope(f.kind, u)
    if f.kind == SYMMETRIC_RELU:
        return sign(u)
    if f.kind == SOFTSIGN:
        return (one - v_abs(u)) * (one - v_abs(u))
    if f.kind == GAUSS:
        return -(u + u) * v_exp(-u * u)
    if f.kind == LEAKY_RELU:
        return v_if_greater(u, zero, one, a)
    if f.kind == ELU:
        return v_if_greater(u, zero, one, a * v_exp(u))
    if f.kind == SELU:
        return b * v_if_greater(u, zero, one, a * v_exp(u))
    if f.kind == GELU:
        return normal_integral(u) + u * v_splat(0.3989422804014327) * v_exp(v_splat(-0.5) * u * u)
    if f.kind == GELU_TANH:
        s = gelu_gate(u)
        return s + u * s * (one - s) * v_splat(1.5957691216057308) * v_fma(v_splat(0.134145) * u, u, one)
    if f.kind == SILU:
        s = v_sigmoid(u)
        return s * v_fma(u, one - s, one)
    if f.kind == SOFTPLUS:
        return -v_expm1(-u)
    if f.kind == AFFINE:
        return a
    if f.kind == THRESHOLDED_RELU:
        return v_if_greater(u, a, one, zero)
    if f.kind == SCALED_TANH:
        return a * b * common_slope(TANH, v_tanh(b * u))
    if f.kind == HARD_SIGMOID:
        return v_if_greater(u, zero, v_if_greater(one, u, a, zero), zero)
    if f.kind == RECIPROCAL:
        return -u * u
    if f.kind == SQUARE:
        return u + u
    if f.kind == SQRT:
        return v_splat(0.5) / u
    if f.kind == EXP:
        return u
    if f.kind == LOG:
        return one / u
    if f.kind == ERF:
        return v_splat(1.1283791670955126) * v_exp(-u * u)
    if f.kind == SIN:
        return v_cos(u)
    if f.kind == COS:
        return -v_sin(u)
    return one


cdef inline vec sign(vec x) noexcept nogil:
    return v_if_greater(x, v_zero(), v_splat(1), v_if_greater(v_zero(), x, v_splat(-1), v_zero()))


cdef inline vec common_value(int kind, vec x) noexcept nogil:
    """The three functions that get loops of their own."""
    return v_max(v_zero(), x) if kind == RELU else v_sigmoid(x) if kind == SIGMOID else v_tanh(x)


cdef inline vec common_slope(int kind, vec y) noexcept nogil:
    cdef vec one = v_splat(1)
    if kind == RELU:
        return v_if_greater(y, v_zero(), one, v_zero())
    return y * (one - y) if kind == SIGMOID else v_fma(-y, y, one)


cdef inline void map_rows(
    int common, const Function* f, const real* x, real* y, size rows, size n, size stride
) noexcept nogil:
    cdef size r, i
    cdef vec v
    for r in range(rows):
        for i in range(v_count(n)):
            v = v_get(x + r * stride, i, n)
            v_put(y + r * stride, i, n, common_value(common, v) if common else any_value(f, v))


cdef void apply_function(const Function* f, const real* x, real* y, size rows, size n, size stride) noexcept nogil:
    """y = f(x) on `rows` rows of `n` elements; y may be x."""
    if n == stride:
        rows, n = 1, rows * n
    if f.kind == RELU:
        map_rows(RELU, f, x, y, rows, n, stride)
    elif f.kind == SIGMOID:
        map_rows(SIGMOID, f, x, y, rows, n, stride)
    elif f.kind == TANH:
        map_rows(TANH, f, x, y, rows, n, stride)
    elif f.kind != IDENTITY or x != y:
        map_rows(IDENTITY, f, x, y, rows, n, stride)


cdef inline void scale_by_slope(
    int common, const Function* f, const real* u, const real* dy, real* dx, size n
) noexcept nogil:
    cdef size i
    cdef vec v
    for i in range(v_count(n)):
        v = v_get(u, i, n)
        v_put(dx, i, n, v_get(dy, i, n) * (common_slope(common, v) if common else any_slope(f, v)))


cdef void apply_slope(const Function* f, const real* u, const real* dy, real* dx, size n) noexcept nogil:
    """dx = dy f'; dx may be dy."""
    if f.kind == RELU:
        scale_by_slope(RELU, f, u, dy, dx, n)
    elif f.kind == TANH:
        scale_by_slope(TANH, f, u, dy, dx, n)
    elif f.kind != IDENTITY or dx != dy:
        scale_by_slope(IDENTITY, f, u, dy, dx, n)
