# Layer normalisation at inference: each row is read from memory once and written once.

# y[row] = (x[row] - its mean) / sqrt(its variance + epsilon) gamma + beta
cdef struct LayerNorm:
    Extent rows
    size columns
    double epsilon
    Ref x
    Ref gamma
    Ref beta
    Ref y

cdef enum:
    NORMED_ROWS = 8  # go through each stage together, so that one's sums need not wait for another's


cdef inline real mean_about(bint squared, const real* x, size n, real centre, vec last_lanes) noexcept nogil:
    """The mean of x - centre, or of its square. `last_lanes` is 1 where the last vector has elements, else 0."""
    cdef vec v, block = v_zero(), total = v_zero()
    cdef size i, last = v_count(n) - 1
    for i in range(last):
        v = v_load(x + i * LANES) - v_splat(centre)
        block = v_fma(v, v, block) if squared else block + v
        if i % SUM_BLOCK == SUM_BLOCK - 1:
            total, block = total + block, v_zero()
    v = (v_get(x, last, n) - v_splat(centre)) * last_lanes
    return v_sum(total + block + (v * v if squared else v)) / n


cdef void run_layer_norm(const void* arguments, Context* now) noexcept nogil:
    cdef const LayerNorm* s = <const LayerNorm*>arguments
    cdef Span mine = my_rows(now, s.rows)
    cdef size i, row, rows, n = s.columns, left = mine.count
    cdef const real* x = at(now, s.x) + mine.first * n
    cdef const real* gamma = at(now, s.gamma)
    cdef const real* beta = at(now, s.beta)
    cdef real* y = at(now, s.y) + mine.first * n
    cdef real means[NORMED_ROWS]
    cdef real gains[NORMED_ROWS]
    cdef real ones[LANES]
    v_store(ones, v_splat(1))
    cdef vec v, last_lanes = v_get(ones, 0, n - (v_count(n) - 1) * LANES)
    while left:
        rows = min(left, <size>NORMED_ROWS)
        for row in range(rows):
            means[row] = mean_about(False, x + row * n, n, 0, last_lanes)
        for row in range(rows):
            gains[row] = 1 / sqrt(mean_about(True, x + row * n, n, means[row], last_lanes) + s.epsilon)
        for row in range(rows):
            for i in range(v_count(n)):
                v = (v_get(x, i, n) - v_splat(means[row])) * v_splat(gains[row])
                v_put(y, i, n, v_fma(v, v_get(gamma, i, n), v_get(beta, i, n)))
            x, y = x + n, y + n
        left -= rows


def layer_norm(LayerNorm arguments):
    return command(run_layer_norm, &arguments, sizeof(arguments))
