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


cdef inline vec value_of(int kind, const Function* f, vec x) noexcept nogil:
    cdef vec zero = v_zero(), one = v_splat(1), a = v_splat(f.alpha), b = v_splat(f.beta)
    if kind == RELU:
        return v_max(zero, x)
    if kind == SIGMOID:
        return v_sigmoid(x)
    if kind == TANH:
        return v_tanh(x)
    if kind == SYMMETRIC_RELU:
        return v_abs(x)
    if kind == SOFTSIGN:
        return x / (one + v_abs(x))
    if kind == GAUSS:
        return v_exp(-x * x)
    if kind == LEAKY_RELU:
        return v_if_greater(x, zero, x, a * x)
    if kind == ELU:
        return v_if_greater(x, zero, x, a * v_expm1(x))
    if kind == SELU:
        return b * v_if_greater(x, zero, x, a * v_expm1(x))
    if kind == GELU:
        return x * normal_integral(x)
    if kind == GELU_TANH:
        return x * gelu_gate(x)
    if kind == SILU:
        return x * v_sigmoid(x)
    if kind == SOFTPLUS:
        return v_softplus(x)
    if kind == AFFINE:
        return v_fma(a, x, b)
    if kind == THRESHOLDED_RELU:
        return v_if_greater(x, a, x, v_if_equal(x, x, zero, x))
    if kind == SCALED_TANH:
        return a * v_tanh(b * x)
    if kind == HARD_SIGMOID:
        return v_clamp(v_fma(a, x, b), 0, 1)
    if kind == RECIPROCAL:
        return one / x
    if kind == SQUARE:
        return x * x
    if kind == SQRT:
        return v_sqrt(x)
    if kind == EXP:
        return v_exp(x)
    if kind == LOG:
        return v_log(x)
    if kind == ERF:
        return one - v_erfc(x)
    if kind == SIN:
        return v_sin(x)
    if kind == COS:
        return v_cos(x)
    return x


cdef inline vec slope_of(int kind, const Function* f, vec u) noexcept nogil:
    """`u` is the function's result if `f.from_output`, else its argument."""
    cdef vec zero = v_zero(), one = v_splat(1), a = v_splat(f.alpha), b = v_splat(f.beta), s
    if kind == RELU or kind == SIGMOID or kind == TANH:
        return common_slope(kind, u)
    if kind == SYMMETRIC_RELU:
        return sign(u)
    if kind == SOFTSIGN:
        return (one - v_abs(u)) * (one - v_abs(u))
    if kind == GAUSS:
        return -(u + u) * v_exp(-u * u)
    if kind == LEAKY_RELU:
        return v_if_greater(u, zero, one, a)
    if kind == ELU:
        return v_if_greater(u, zero, one, a * v_exp(u))
    if kind == SELU:
        return b * v_if_greater(u, zero, one, a * v_exp(u))
    if kind == GELU:
        return normal_integral(u) + u * v_splat(0.3989422804014327) * v_exp(v_splat(-0.5) * u * u)
    if kind == GELU_TANH:
        s = gelu_gate(u)
        return s + u * s * (one - s) * v_splat(1.5957691216057308) * v_fma(v_splat(0.134145) * u, u, one)
    if kind == SILU:
        s = v_sigmoid(u)
        return s * v_fma(u, one - s, one)
    if kind == SOFTPLUS:
        return -v_expm1(-u)
    if kind == AFFINE:
        return a
    if kind == THRESHOLDED_RELU:
        return v_if_greater(u, a, one, zero)
    if kind == SCALED_TANH:
        return a * b * common_slope(TANH, v_tanh(b * u))
    if kind == HARD_SIGMOID:
        return v_if_greater(u, zero, v_if_greater(one, u, a, zero), zero)
    if kind == RECIPROCAL:
        return -u * u
    if kind == SQUARE:
        return u + u
    if kind == SQRT:
        return v_splat(0.5) / u
    if kind == EXP:
        return u
    if kind == LOG:
        return one / u
    if kind == ERF:
        return v_splat(1.1283791670955126) * v_exp(-u * u)
    if kind == SIN:
        return v_cos(u)
    if kind == COS:
        return -v_sin(u)
    return one


cdef vec any_value(const Function* f, vec x) noexcept nogil:
    return value_of(f.kind, f, x)


cdef vec any_slope(const Function* f, vec u) noexcept nogil:
    return slope_of(f.kind, f, u)


cdef inline vec sign(vec x) noexcept nogil:
    return v_if_greater(x, v_zero(), v_splat(1), v_if_greater(v_zero(), x, v_splat(-1), v_zero()))


cdef inline vec common_slope(int kind, vec y) noexcept nogil:
    cdef vec one = v_splat(1)
    if kind == RELU:
        return v_if_greater(y, v_zero(), one, v_zero())
    return y * (one - y) if kind == SIGMOID else v_fma(-y, y, one)


cdef inline void map_rows(
    int kind, bint slope, const Function* f, const real* x, const real* dy, real* y, size rows, size n, size stride
) noexcept nogil:
    """f(x), or dy times its slope. A `kind` of IDENTITY stands for any."""
    cdef Function own = f[0]
    cdef size r, i
    cdef vec v
    for r in range(rows):
        for i in range(v_count(n)):
            v = v_get(x + r * stride, i, n)
            if slope:
                v = v_get(dy, i, n) * (slope_of(kind, &own, v) if kind else any_slope(f, v))
            else:
                v = value_of(kind, &own, v) if kind else any_value(f, v)
            v_put(y + r * stride, i, n, v)


cdef inline void map_any(
    bint slope, const Function* f, const real* x, const real* dy, real* y, size rows, size n, size stride
) noexcept nogil:
    """The usual activations get loops of their own."""
    if f.kind == RELU:
        map_rows(RELU, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == SIGMOID:
        map_rows(SIGMOID, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == TANH:
        map_rows(TANH, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == LEAKY_RELU:
        map_rows(LEAKY_RELU, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == ELU:
        map_rows(ELU, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == SELU:
        map_rows(SELU, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == GELU:
        map_rows(GELU, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == SILU:
        map_rows(SILU, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == AFFINE:
        map_rows(AFFINE, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == HARD_SIGMOID:
        map_rows(HARD_SIGMOID, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == SQUARE:
        map_rows(SQUARE, slope, f, x, dy, y, rows, n, stride)
    elif f.kind == SYMMETRIC_RELU:
        map_rows(SYMMETRIC_RELU, slope, f, x, dy, y, rows, n, stride)
    elif f.kind != IDENTITY or y != (dy if slope else x):
        map_rows(IDENTITY, slope, f, x, dy, y, rows, n, stride)


cdef void apply_function(const Function* f, const real* x, real* y, size rows, size n, size stride) noexcept nogil:
    """y = f(x) on `rows` rows of `n` elements; y may be x."""
    if n == stride:
        rows, n = 1, rows * n
    map_any(False, f, x, NULL, y, rows, n, stride)


cdef void apply_slope(const Function* f, const real* u, const real* dy, real* dx, size n) noexcept nogil:
    """dx = dy f'; dx may be dy."""
    map_any(True, f, u, dy, dx, 1, n, 0)
