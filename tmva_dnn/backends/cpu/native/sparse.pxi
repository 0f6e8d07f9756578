# Products whose a is mostly zero, as it is behind a trained ReLU. They give the very bits of the dense product.
#
# Rows have their zeros in different places, so they go one at a time, each against a wide slab of b that stays in the
# first-level cache. That takes a load for every multiply-add, and pays if about half of a is left.

cdef enum:
    SLAB_VECTORS = 12
    SLAB_STEPS = 48
    SLAB = SLAB_VECTORS * LANES
    FEWEST_SPARSE_ROWS = 16

cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
    int bit_count "__builtin_popcountll"(uint64_t bits)


cdef inline bint large_enough(size depth, size columns) noexcept nogil:
    return v_count(columns) >= 4 and depth >= SLAB_STEPS


cdef inline size widest_slab(size columns) noexcept nogil:
    return min(<size>SLAB, padded(columns))


def sparse_scratch(size rows, size depth, size columns, bint transposed):
    """The elements of `panel` that `multiply_sparse` needs for a product of this size."""
    rows, depth = min(rows, <size>ROW_BLOCK), min(depth, <size>DEPTH_BLOCK)
    if rows < FEWEST_SPARSE_ROWS or not large_enough(depth, columns):
        return 0
    return (SLAB_STEPS + rows) * widest_slab(columns) + transposed * rows * depth


cdef inline uint64_t nonzero_steps(const real* a, size n) noexcept nogil:
    cdef uint64_t bits = 0
    cdef size i
    for i in range(SLAB_STEPS // LANES if n == SLAB_STEPS else 0):
        bits |= v_nonzero(v_load(a + i * LANES)) << i * LANES
    for i in range(v_count(n) if n < SLAB_STEPS else 0):
        bits |= v_nonzero(v_get(a, i, n)) << i * LANES
    return bits


cdef inline size nonzero_count(const real* a, size n) noexcept nogil:
    cdef size i, count = 0
    for i in range(v_count(n)):
        count += bit_count(v_nonzero(v_get(a, i, n)))
    return count


cdef double density(const Part* part) noexcept nogil:
    """Judged by a few lines of a, in whichever direction it is contiguous."""
    cdef bint by_rows = part.a.column == 1
    cdef size lines = part.rows if by_rows else part.depth, n = part.depth if by_rows else part.rows
    cdef size line, count = 0, taken = min(lines, 4), stride = lines // taken * max(part.a.row, part.a.column)
    for line in range(taken):
        count += nonzero_count(part.a.data + line * stride, n)
    return <double>count / (taken * n)


cdef inline void add_slab(
    int width, const real* slab, Matrix a, size rows, size n, Matrix c, real* sums
) noexcept nogil:
    """The first slab starts the sums, and is given c in order to fetch it early."""
    cdef vec totals[SLAB_VECTORS]
    cdef vec x
    cdef const real* b
    cdef size row, k
    cdef uint64_t bits, following = nonzero_steps(a.data, n)
    cdef int j
    for row in range(rows):
        bits, following = following, nonzero_steps(a.data + min(row + 1, rows - 1) * a.row, n)
        for j in range(SLAB_STEPS // 16 + 1):
            prefetch(a.data + (row + 3) * a.row + j * 16)
        for j in range(width):
            totals[j] = v_zero() if c.data else v_load(sums + j * LANES)
        for j in range(width if c.data else 0):
            prefetch_to_write(c.data + row * c.row + j * LANES)
        while bits:
            k, bits = lowest_bit(bits), bits & (bits - 1)
            x, b = v_splat(a.data[row * a.row + k]), slab + k * width * LANES
            for j in range(width):
                totals[j] = v_fma(x, v_load(b + j * LANES), totals[j])
        for j in range(width):
            v_store(sums + j * LANES, totals[j])
        sums += width * LANES


cdef void add_any_slab(int width, const real* slab, Matrix a, size rows, size n, Matrix c, real* sums) noexcept nogil:
    if width <= 4:
        add_slab(4, slab, a, rows, n, c, sums)
    elif width == 5:
        add_slab(5, slab, a, rows, n, c, sums)
    elif width == 6:
        add_slab(6, slab, a, rows, n, c, sums)
    elif width == 7:
        add_slab(7, slab, a, rows, n, c, sums)
    elif width == 8:
        add_slab(8, slab, a, rows, n, c, sums)
    elif width == 9:
        add_slab(9, slab, a, rows, n, c, sums)
    elif width == 10:
        add_slab(10, slab, a, rows, n, c, sums)
    elif width == 11:
        add_slab(11, slab, a, rows, n, c, sums)
    else:
        add_slab(12, slab, a, rows, n, c, sums)


cdef void fill_slab(const Product* p, size k, size steps, size column, size columns, real* slab) noexcept nogil:
    cdef size n, i = 0, width = padded(columns)
    cdef Matrix b
    if p.b.row or p.b.column:
        pack_panel(b_corner(p, k, column), steps, columns, slab)
        return
    while i < width:
        b, n = b_corner(p, k, column + i), min(PANEL - (column + i) % PANEL, width - i)
        if n == PANEL:
            copy_rows(b.data, b.row, slab + i, width, steps, PANEL)
        else:
            copy_rows(b.data, b.row, slab + i, width, steps, n)
        i += n


cdef void store_sums(const real* sums, const Part* part, size c_row, size column, size n) noexcept nogil:
    cdef Finish finish = finish_from(part.finish, column)
    cdef size r, i, row
    cdef vec z
    for r in range(part.rows):
        row = finish.places[r] if finish.places else r
        for i in range(v_count(n)):
            z = v_load(sums + r * padded(n) + i * LANES)
            if part.add:
                z += v_get(part.add + row * part.add_row + column, i, n)
            v_put(part.c + row * c_row + column, i, n, simply_finished(&finish, z, i, n))
    finish_rows(finish, 0, part.c + column, part.rows, n, c_row)


cdef void multiply_row(const Product* p, const Part* part) noexcept nogil:
    """A single row is bound by reading b, and skips what it does not need."""
    cdef Segment nonzero[DEPTH_BLOCK]
    cdef Product picked = p[0]
    cdef size i, lane, count = 0
    cdef uint64_t bits
    for i in range(v_count(part.depth)):
        bits = v_nonzero(v_get(part.a.data, i, part.depth))
        for lane in range(LANES):
            nonzero[count].b = i * LANES + lane
            count += bits >> lane & 1
    picked.arithmetic = PICKED
    multiply_block(&picked, part, &nonzero[0], count)


cdef bint multiply_sparse(const Product* p, const Part* part) noexcept nogil:
    """Do a part of the product if it has enough zeros, and tell whether it did."""
    cdef size k, steps, n, column = 0
    cdef Matrix c, a = part.a
    if not large_enough(part.depth, p.columns):
        return False
    if part.rows == 1 and part.a.column == 1 and density(part) < 0.67:
        multiply_row(p, part)
        return True
    if part.rows < FEWEST_SPARSE_ROWS or density(part) > p.sparse:
        return False
    cdef real* sums = p.panel + SLAB_STEPS * widest_slab(p.columns)
    cdef real* turned = sums + part.rows * widest_slab(p.columns)
    if a.column != 1:
        transpose(a.data, a.column, turned, part.depth, part.depth, part.rows, False)
        a = Matrix(turned, part.depth, 1)
    while column < p.columns:
        n, k = min(even_blocks(v_count(p.columns - column), SLAB_VECTORS) * LANES, p.columns - column), 0
        while k < part.depth:
            steps = min(<size>SLAB_STEPS, part.depth - k)
            fill_slab(p, part.k + k, steps, column, n, p.panel)
            c = Matrix(moved(NULL if k else part.c, column), p.c_row, 1)
            add_any_slab(v_count(n), p.panel, Matrix(a.data + k, a.row, 1), part.rows, steps, c, sums)
            k += steps
        store_sums(sums, part, p.c_row, column, n)
        column += n
    return True
