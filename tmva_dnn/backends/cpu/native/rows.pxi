# Small loops over rows and matrices that many kernels share.

cdef enum:
    # Long sums are taken in blocks, which keeps their rounding error from growing with their length.
    SUM_BLOCK = 128


cdef inline void copy_row(const real* source, real* target, size n) noexcept nogil:
    cdef size i
    for i in range(v_count(n)):
        v_put(target, i, n, v_get(source, i, n))


cdef inline void copy_rows(
    const real* source, size source_row, real* target, size target_row, size rows, size n
) noexcept nogil:
    """Rows of one vector get a loop of their own, which works out their mask once."""
    cdef size row
    for row in range(rows if n <= LANES else 0):
        v_put(target + row * target_row, 0, n, v_get(source + row * source_row, 0, n))
    for row in range(rows if n > LANES else 0):
        copy_row(source + row * source_row, target + row * target_row, n)


cdef inline void add_row(const real* source, real* target, size n) noexcept nogil:
    cdef size i
    for i in range(v_count(n)):
        v_put(target, i, n, v_get(target, i, n) + v_get(source, i, n))


cdef inline void clear(real* target, size n) noexcept nogil:
    if target and n > 0:
        memset(target, 0, n * sizeof(real))


cdef inline real dot(const real* a, const real* b, size n) noexcept nogil:
    cdef vec block = v_zero(), total = v_zero()
    cdef size i
    for i in range(v_count(n)):
        block = v_fma(v_get(a, i, n), v_get(b, i, n), block)
        if i % SUM_BLOCK == SUM_BLOCK - 1:
            total, block = total + block, v_zero()
    return v_sum(total + block)


cdef inline void add_block_sums(
    int vectors, const real* x, size rows, size columns, size stride, real* sums
) noexcept nogil:
    cdef vec totals[4]
    cdef size r
    cdef int i
    for i in range(vectors):
        totals[i] = v_zero()
    for r in range(rows):
        for i in range(vectors):
            totals[i] += v_get(x + r * stride, i, columns)
    for i in range(vectors):
        v_put(sums, i, columns, v_get(sums, i, columns) + totals[i])


cdef void add_column_sums(const real* x, size rows, size columns, size stride, real* sums) noexcept nogil:
    cdef size block, count, j
    for block in range((rows + SUM_BLOCK - 1) // SUM_BLOCK):
        count, j = min(<size>SUM_BLOCK, rows - block * SUM_BLOCK), 0
        while j + 4 * LANES <= columns:
            add_block_sums(4, x + j, count, 4 * LANES, stride, sums + j)
            j += 4 * LANES
        while j < columns:
            add_block_sums(1, x + j, count, columns - j, stride, sums + j)
            j += LANES
        x += count * stride


cdef inline void load_transposed(vec* square, const real* x, size x_row, size rows, size columns) noexcept nogil:
    """A square of vectors from the corner of x, with zeros where it has too few rows or columns."""
    cdef int i
    for i in range(LANES):
        square[i] = v_get(x + i * x_row, 0, columns) if i < rows else v_zero()
    v_transpose(square)


cdef inline void transpose_block(
    const real* x, size x_row, real* y, size y_row, size rows, size columns, size y_columns
) noexcept nogil:
    cdef vec square[16]
    cdef int i
    load_transposed(square, x, x_row, rows, columns)
    for i in range(LANES):
        if i < columns:
            v_put(y + i * y_row, 0, y_columns, square[i])


cdef inline void interleave(int rows, const real* x, size x_row, real* y, size columns) noexcept nogil:
    """A transposition of a constant few rows, which compilers turn into a few shuffles for each vector."""
    cdef size j
    cdef int i
    for j in range(columns):
        for i in range(rows):
            y[j * rows + i] = x[i * x_row + j]


cdef inline void separate(int columns, const real* x, real* y, size y_row, size rows) noexcept nogil:
    """The same for a constant few columns."""
    cdef size i
    cdef int j
    for i in range(rows):
        for j in range(columns):
            y[j * y_row + i] = x[i * columns + j]


cdef void transpose(const real* x, size x_row, real* y, size y_row, size rows, size columns, bint pad) noexcept nogil:
    """y[j, i] = x[i, j]. With `pad`, the rows of y are filled up with zeros to whole vectors."""
    cdef size i, j, height, width
    cdef const real* source
    cdef real* target
    if y_row == rows and 2 <= rows <= 4 and not pad:
        if rows == 2:
            interleave(2, x, x_row, y, columns)
        elif rows == 3:
            interleave(3, x, x_row, y, columns)
        else:
            interleave(4, x, x_row, y, columns)
        return
    if x_row == columns and 2 <= columns <= 4 and not pad:
        if columns == 2:
            separate(2, x, y, y_row, rows)
        elif columns == 3:
            separate(3, x, y, y_row, rows)
        else:
            separate(4, x, y, y_row, rows)
        return
    for i in range(v_count(rows)):
        height = rows - i * LANES
        for j in range(v_count(columns)):
            width = columns - j * LANES
            source, target = x + (i * x_row + j) * LANES, y + (j * y_row + i) * LANES
            if height >= LANES and width >= LANES:
                transpose_block(source, x_row, target, y_row, LANES, LANES, LANES)
            else:
                transpose_block(source, x_row, target, y_row, height, width, LANES if pad else height)


# Where threads add up a gradient: each has its own copy, `stride` elements after the last one's.
cdef struct Partial:
    Ref first
    size stride


cdef inline real* my_copy(const Context* now, Partial partial) noexcept nogil:
    return moved(at(now, partial.first), now.thread * partial.stride)


cdef inline vec summed(const real* first, size stride, int copies, size i, size n) noexcept nogil:
    cdef vec g = v_get(first, i, n)
    cdef int copy
    for copy in range(1, copies):
        g += v_get(first + copy * stride, i, n)
    return g
