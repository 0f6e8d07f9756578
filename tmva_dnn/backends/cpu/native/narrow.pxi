# The product of a single state, which is bound by reading the weights, on weights of three bytes.
#
# Each column is kept as 24-bit multiples of its largest weight. That costs as much accuracy as the rounding of a plain
# sum does, and taking the sum in four shorter ones wins it back. Four steps of a panel take three vectors, and the last
# few steps one each. Then comes the unit of the columns' weights.


cdef inline size narrow_steps(size depth) noexcept nogil:
    return depth - depth // 4


cpdef inline size narrow_size(size depth, size columns) noexcept nogil:
    """This leaves room for a vector in front, which starts with the state of pairs.pxi."""
    return (narrow_steps(depth) + 2) * padded(columns)


cdef bint narrow_columns(const real* b, size depth, size step, real* target) noexcept nogil:
    """A vector of them. Tell whether they are finite, and no weight dwarfs the others."""
    cdef vec four[4]
    cdef vec largest = v_splat(2.0**-80), total = v_zero()
    cdef size k, i
    for k in range(depth):
        largest, total = v_max(largest, v_abs(v_load(b + k * step))), total + v_abs(v_load(b + k * step))
    cdef vec unit = largest * v_splat(1.0001 * 2.0**-31), factor = v_splat(1) / unit
    for k in range(depth // 4):
        for i in range(4):
            four[i] = v_load(b + (4 * k + i) * step) * factor
        v_narrow(four)
        for i in range(3):
            v_store(target + (3 * k + i) * step, four[i])
    for k in range(depth - depth % 4, depth):
        v_store(target + (k - depth // 4) * step, v_load(b + k * step) * factor)
    v_store(target + narrow_steps(depth) * step, unit)
    cdef vec limit = v_max(v_splat(2.0**-80), total * v_splat(<real>32 / depth))
    return is_finite(total) and not v_nonzero(v_if_greater(largest, limit, largest, v_zero()))


cdef bint narrowed(const real* packed, size depth, size columns, real* narrow) noexcept nogil:
    """Fill in what starts as zeros, and tell whether it may be used. Threads that meet here write the same bytes."""
    cdef int verdict = atomic_load(<int32_t*>narrow, ACQUIRE)
    cdef size i, step
    if verdict == UNTRIED:
        verdict = FIT
        for i in range(v_count(columns)):
            step = packed_offset(depth, columns, 1, i) - packed_offset(depth, columns, 0, i)
            if not narrow_columns(
                packed + packed_offset(depth, columns, 0, i), depth, step,
                narrow + LANES + packed_offset(narrow_steps(depth) + 1, columns, 0, i),
            ):
                verdict = UNFIT
        atomic_store(<int32_t*>narrow, verdict, RELEASE)
    return verdict == FIT


cdef inline void narrow_tile(int width, const real* a, const real* b, size depth, bint reverse, real* c) noexcept nogil:
    cdef vec sums[4][4]
    cdef vec four[4]
    cdef size _, k, step = width * LANES, groups = <size_t>depth // 4, way = -1 if reverse else 1
    cdef const real* x = a + reverse * (groups - 1) * 4
    cdef const real* w = b + reverse * (groups - 1) * 3 * step
    cdef int i, j
    for i in range(4):
        for j in range(width):
            sums[i][j] = v_zero()
    for _ in range(groups):
        for j in range(width):
            for i in range(3):
                four[i] = v_load(w + i * step + j * LANES)
            v_widen(four)
            for i in range(4):
                sums[i][j] = v_fma(v_splat(x[i]), four[i], sums[i][j])
        x, w = x + way * 4, w + way * 3 * step
    for k in range(4 * groups, depth):
        for j in range(width):
            sums[0][j] = v_fma(v_splat(a[k]), v_load(b + (k - groups) * step + j * LANES), sums[0][j])
    for j in range(width):
        sums[0][j] = (sums[0][j] + sums[1][j]) + (sums[2][j] + sums[3][j])
        v_store(c + j * LANES, sums[0][j] * v_load(b + (depth - groups) * step + j * LANES))


cdef bint multiply_narrow(const Product* p, real* narrow) noexcept nogil:
    """Do a product of one row by packed weights, unless they are unfit. It writes c in whole vectors."""
    cdef size i, column, panels = (p.columns + PANEL - 1) // PANEL
    cdef const real* b
    if LANES < 16 or not p.depth or not narrowed(p.b.data, p.depth, p.columns, narrow):
        return False
    for i in range(panels):
        column = (panels - 1 - i if p.reverse else i) * PANEL
        b = narrow + LANES + column * (narrow_steps(p.depth) + 1)
        if p.columns - column > 3 * LANES:
            narrow_tile(4, p.a.data, b, p.depth, p.reverse, p.c + column)
        elif p.columns - column > 2 * LANES:
            narrow_tile(3, p.a.data, b, p.depth, p.reverse, p.c + column)
        elif p.columns - column > LANES:
            narrow_tile(2, p.a.data, b, p.depth, p.reverse, p.c + column)
        else:
            narrow_tile(1, p.a.data, b, p.depth, p.reverse, p.c + column)
    return True
