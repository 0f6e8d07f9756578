# Kernels that map each element on its own: activations, dropout and table look-ups.

cdef struct Activation:
    Extent elements
    Function function
    Ref x  # for backward: what the slope is taken from
    Ref y
    Ref dy  # present for backward, which writes dx to y

cdef struct Dropout:
    Extent elements
    uint32_t stream
    uint32_t threshold
    double gain
    Ref x
    Ref y

cdef struct Interpolation:
    Extent rows
    size columns
    size points
    Ref x
    Ref knots
    Ref values
    Ref y

cdef enum:
    SEARCHES = 16  # binary searches that advance together, to hide the latency of their loads


cdef void run_activation(const void* arguments, Context* now) noexcept nogil:
    cdef const Activation* a = <const Activation*>arguments
    cdef Span mine = my_rows(now, a.elements)
    cdef real* x = at(now, a.x) + mine.first
    cdef real* y = at(now, a.y) + mine.first
    if a.dy:
        apply_slope(&a.function, x, at(now, a.dy) + mine.first, y, mine.count)
    else:
        apply_function(&a.function, x, y, 1, mine.count, mine.count)


cdef inline uint32_t scramble(uint32_t h) noexcept nogil:
    h = (h ^ (h >> 16)) * <uint32_t>0x85EBCA6BU
    h = (h ^ (h >> 13)) * <uint32_t>0xC2B2AE35U
    return h ^ (h >> 16)


cdef void run_dropout(const void* arguments, Context* now) noexcept nogil:
    """The C compiler vectorises this loop."""
    cdef const Dropout* d = <const Dropout*>arguments
    cdef Span mine = my_rows(now, d.elements)
    cdef const real* x = at(now, d.x)
    cdef real* y = at(now, d.y)
    cdef uint32_t threshold = d.threshold, key = scramble(scramble(scramble(now.seed) + d.stream) + now.step)
    cdef real kept, dropped = 0, gain = d.gain
    cdef size i
    for i in range(mine.first, mine.first + mine.count):
        kept = x[i] * gain
        y[i] = kept if scramble(scramble(<uint32_t>i) ^ key) >= threshold else dropped


cdef void run_interpolation(const void* arguments, Context* now) noexcept nogil:
    cdef const Interpolation* t = <const Interpolation*>arguments
    cdef Span mine = my_rows(now, t.rows)
    cdef const real* knots = at(now, t.knots)
    cdef const real* values = at(now, t.values)
    cdef size found[SEARCHES]
    cdef size lasts[SEARCHES]
    cdef size i, j, count, left, half, first = mine.first * t.columns, end = first + mine.count * t.columns, table = 0
    cdef const real* x
    cdef real* y
    while first < end:
        count, x, y = min(<size>SEARCHES, end - first), at(now, t.x) + first, at(now, t.y) + first
        for i in range(count):
            found[i], lasts[i] = table * t.points, (table + 1) * t.points - 1
            table = table + 1 if table + 1 < t.columns else 0
        left = t.points
        while left > 1:
            half = left >> 1
            for i in range(count):
                found[i] += half * (knots[found[i] + half] <= x[i])
            left -= half
        for i in range(count):
            j = found[i]
            if j == lasts[i] or x[i] < knots[j]:
                y[i] = values[j]
            else:
                y[i] = values[j] + (x[i] - knots[j]) / (knots[j + 1] - knots[j]) * (values[j + 1] - values[j])
        first += count


def activation(Activation arguments):
    return command(run_activation, &arguments, sizeof(arguments))


def dropout(Dropout arguments):
    return command(run_dropout, &arguments, sizeof(arguments))


def interpolation(Interpolation arguments):
    return command(run_interpolation, &arguments, sizeof(arguments))
