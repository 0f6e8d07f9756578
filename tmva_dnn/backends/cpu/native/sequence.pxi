# Masking and pooling over the real steps of padded sequences.

cdef enum:
    MASK_STEPS
    SUM_STEPS
    MEAN_STEPS
    MAX_STEPS

SEQUENCE_KINDS = "mask sum mean max".split()

cdef struct Sequence:
    int kind
    Extent events
    size steps
    size features
    Ref x
    Ref lengths
    Ref y
    Ref dy  # present for the backward pass of pooling
    Ref dx


cdef void pool_steps(const Sequence* s, const real* x, size length, real* y) noexcept nogil:
    cdef size i, t, n = s.features
    cdef vec result
    for i in range(v_count(n)):
        result = v_get(x, i, n) if length else v_zero()
        for t in range(1, length):
            result = combine(MAX if s.kind == MAX_STEPS else ADD, result, v_get(x + t * n, i, n))
        v_put(y, i, n, result / v_splat(max(length, 1)) if s.kind == MEAN_STEPS else result)


cdef void unpool_steps(
    const Sequence* s, const real* x, const real* y, size length, const real* dy, real* dx
) noexcept nogil:
    cdef size i, t, n = s.features
    cdef vec left, taken
    for i in range(v_count(n)):
        left = v_get(dy, i, n) / v_splat(max(length, 1) if s.kind == MEAN_STEPS else 1)
        for t in range(length):
            taken = left
            if s.kind == MAX_STEPS:
                taken = v_if_equal(v_get(x + t * n, i, n), v_get(y, i, n), left, v_zero())
                left -= taken
            v_put(dx + t * n, i, n, taken)
    clear(dx + length * n, (s.steps - length) * n)


cdef void run_sequence(const void* arguments, Context* now) noexcept nogil:
    cdef const Sequence* s = <const Sequence*>arguments
    cdef Span mine = my_rows(now, s.events)
    cdef size e, length, n = s.features, whole = s.steps * n
    cdef const real* x
    for e in range(mine.first, mine.first + mine.count):
        length, x = real_length(<int32_t*>resolve(now, s.lengths), e, s.steps), at(now, s.x) + e * whole
        if s.kind == MASK_STEPS:
            copy_row(x, at(now, s.y) + e * whole, length * n)
            clear(at(now, s.y) + e * whole + length * n, whole - length * n)
        elif s.dy:
            unpool_steps(s, x, at(now, s.y) + e * n, length, at(now, s.dy) + e * n, at(now, s.dx) + e * whole)
        else:
            pool_steps(s, x, length, at(now, s.y) + e * n)


def sequence(Sequence arguments):
    return command(run_sequence, &arguments, sizeof(arguments))
