# The softmax, and losses together with their gradients.

cdef enum:
    SQUARED_ERROR
    BINARY_CROSS_ENTROPY
    SOFTMAX_CROSS_ENTROPY

LOSS_KINDS = "squared_error binary_cross_entropy softmax_cross_entropy".split()

cdef enum:
    SOFTMAX_BLOCK = 2048  # elements, which stay in the first-level cache between the stages

cdef struct Softmax:
    Extent rows
    size columns
    Ref x
    Ref y
    Ref dy  # present for backward
    Ref dx

cdef struct Loss:
    int kind
    Extent events
    size outputs
    Ref z
    Ref targets
    Ref weights
    Ref loss
    Ref dz


cdef inline real largest_of(const real* x, size n) noexcept nogil:
    cdef vec best
    cdef size i
    if n >= LANES:
        best = v_load(x + n - LANES)
        for i in range(n // LANES):
            best = v_max(best, v_load(x + i * LANES))
        return v_largest(best)
    cdef real largest = x[0]
    for i in range(1, n):
        largest = x[i] if x[i] > largest else largest
    return largest


cdef (real, real) softmax_rows(const real* x, real* y, size rows, size n) noexcept nogil:
    """Returns, for the last row, the maximum and the sum of exp(x - maximum).

    Each stage takes all rows, so that short ones fill the vectors of exp and no load waits for the store before it.
    Nor may the last stage work in place then, as a row's last vector reaches into the next row.
    """
    cdef real block[SOFTMAX_BLOCK]
    cdef real* e = &block[0] if rows * n <= SOFTMAX_BLOCK else y
    cdef real largest = 0, norm = 0
    cdef vec total
    cdef size row, i
    for row in range(rows):
        largest = largest_of(x + row * n, n)
        for i in range(v_count(n)):
            v_put(e + row * n, i, n, v_get(x + row * n, i, n) - v_splat(largest))
    for i in range(v_count(rows * n)):
        v_put(e, i, rows * n, v_exp(v_get(e, i, rows * n)))
    for row in range(rows):
        total = v_zero()
        for i in range(v_count(n)):
            total += v_get(e + row * n, i, n)
        norm = v_sum(total)
        for i in range(v_count(n)):
            v_put(y + row * n, i, n, v_get(e + row * n, i, n) / v_splat(norm))
    return largest, norm


cdef void run_softmax(const void* arguments, Context* now) noexcept nogil:
    cdef const Softmax* s = <const Softmax*>arguments
    cdef Span mine = my_rows(now, s.rows)
    cdef size row, i, n = s.columns
    cdef real* y
    cdef real* dy
    cdef vec mean
    cdef size end = mine.first + mine.count, step = 1 if at(now, s.dy) else max(<size>1, SOFTMAX_BLOCK // n)
    row = mine.first
    while row < end:
        y, dy = at(now, s.y) + row * n, moved(at(now, s.dy), row * n)
        if dy:
            mean = v_splat(dot(y, dy, n))
            for i in range(v_count(n)):
                v_put(at(now, s.dx) + row * n, i, n, v_get(y, i, n) * (v_get(dy, i, n) - mean))
        else:
            softmax_rows(at(now, s.x) + row * n, y, min(step, end - row), n)
        row += step


cdef void separate_losses(
    int kind, const real* z, const real* targets, const real* weights, size step, real gain,
    real* loss, real* dz, size n,
) noexcept nogil:
    """Losses that treat each output on its own. `step` is 1 for a weight per element, and 0 for one in common."""
    cdef size i
    cdef vec x, t, w
    for i in range(v_count(n)):
        x, t, w = v_get(z, i, n), v_get(targets, i, n), fetch(weights, step, i, n) * v_splat(gain)
        if kind == SQUARED_ERROR:
            v_put(loss, i, n, w * (x - t) * (x - t))
            v_put(dz, i, n, (w + w) * (x - t))
        else:
            v_put(loss, i, n, w * (v_softplus(x) - t * x))
            v_put(dz, i, n, w * (v_sigmoid(x) - t))


cdef real event_loss(int kind, const real* z, const real* targets, real weight, real* dz, size n) noexcept nogil:
    cdef real lanes[16]
    cdef real largest, norm, logarithm, mass = 0, total = 0
    cdef size i
    if kind == SOFTMAX_CROSS_ENTROPY:
        largest, norm = softmax_rows(z, dz, 1, n)
        logarithm = log(norm)
        for i in range(n):
            mass += targets[i]
            total += targets[i] * (logarithm - (z[i] - largest))
        for i in range(n):
            dz[i] = weight * (dz[i] * mass - targets[i])
        return weight * total
    for i in range(v_count(n)):
        v_store(lanes, v_zero())
        separate_losses(
            kind, z + i * LANES, targets + i * LANES, &weight, 0, 1.0 / n, lanes, dz + i * LANES,
            min(<size>LANES, n - i * LANES),
        )
        total += v_sum(v_load(lanes))
    return total


cdef void run_loss(const void* arguments, Context* now) noexcept nogil:
    cdef const Loss* s = <const Loss*>arguments
    cdef Span mine = my_rows(now, s.events)
    cdef size e, n = s.outputs
    cdef const real* z = at(now, s.z) + mine.first * n
    cdef const real* targets = at(now, s.targets) + mine.first * n
    cdef const real* weights = at(now, s.weights) + mine.first
    cdef real* loss = at(now, s.loss) + mine.first
    cdef real* dz = at(now, s.dz) + mine.first * n
    if n == 1 and s.kind != SOFTMAX_CROSS_ENTROPY:
        separate_losses(s.kind, z, targets, weights, 1, 1, loss, dz, mine.count)
    else:
        for e in range(mine.count):
            loss[e] = event_loss(s.kind, z + e * n, targets + e * n, weights[e], dz + e * n, n)


def softmax(Softmax arguments):
    return command(run_softmax, &arguments, sizeof(arguments))


def loss(Loss arguments):
    return command(run_loss, &arguments, sizeof(arguments))
