# Between numbers and 8-bit codes, as graph/ops/quantized.py defines them.

cdef struct Coding:
    Extent rows
    size columns
    bint inverse
    Ref x
    Ref coding
    Ref y


cdef inline vec codes(const real* x, const real* coding, size i, size n) noexcept nogil:
    return v_clamp(v_get(x, i, n) * v_get(coding, i, n) + v_get(coding + n, i, n), 0, 255)


cpdef inline size coded_depth(size n) noexcept nogil:
    """The steps of a byte product over n terms."""
    return (n + 3) // 4 + 1


cdef void code_rows(const real* x, size rows, size n, const real* coding, real* coded) noexcept nogil:
    """Write the a of a byte product, whose extra step is NaN for a row with NaN. Overruns `coded` by under a vector."""
    cdef size row, i, depth = coded_depth(n)
    cdef vec v, total
    for row in range(rows):
        total = v_zero()
        for i in range(v_count(n)):
            v = codes(x + row * n, coding, i, n)
            v_store_bytes(<unsigned char*>(coded + row * depth) + i * LANES, v)
            total += v
        coded[(row + 1) * depth - 1] = v_sum(total) * <real>0


cdef void run_coding(const void* arguments, Context* now) noexcept nogil:
    cdef const Coding* c = <const Coding*>arguments
    cdef Span mine = my_rows(now, c.rows)
    cdef const real* coding = at(now, c.coding)
    cdef unsigned char* small = <unsigned char*>resolve(now, c.x if c.inverse else c.y)
    cdef real* large = at(now, c.y if c.inverse else c.x)
    cdef unsigned char lanes[16]
    cdef size row, i, n = c.columns
    for row in range(mine.first, mine.first + mine.count):
        for i in range(n if c.inverse else 0):
            large[row * n + i] = (small[row * n + i] - coding[n + i]) / coding[i]
        for i in range(0 if c.inverse else v_count(n)):
            v_store_bytes(lanes, v_max(codes(large + row * n, coding, i, n), v_zero()))
            memcpy(small + row * n + i * LANES, lanes, min(<size>LANES, n - i * LANES))


def coding(Coding arguments):
    return command(run_coding, &arguments, sizeof(arguments))
