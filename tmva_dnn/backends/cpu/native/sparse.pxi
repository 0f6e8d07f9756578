# Products whose a is mostly zero, as it is behind a trained ReLU. They give the very bits of the dense product.
#
# Rows have their zeros in different places, so they go one at a time, each against a wide slab of b that stays in the
# first-level cache. That takes a load for every multiply-add, and pays if about half of a is left.

cdef enum:
    SLAB_VECTORS = 12
    SLAB_STEPS = 64  # the bits of a word
    SLAB_BYTES = 36 << 10
    SLAB = SLAB_VECTORS * LANES
    FEWEST_SPARSE_ROWS = 16
    FEWEST_SPARSE_STEPS = 48

cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
    int bit_count "__builtin_popcountll"(uint64_t bits)

cdef struct Slab:
    Strip strip  # with `terms` in place of segments
    size rows
    real* sums  # of the slabs before
    bint first
    bint last


cdef inline bint large_enough(size depth, size columns) noexcept nogil:
    return v_count(columns) >= 4 and depth >= FEWEST_SPARSE_STEPS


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
    for i in range(SLAB_STEPS // LANES):
        if i * LANES < n:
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


cdef inline void add_slab(int width, const Slab* slab) noexcept nogil:
    """The first slab starts the sums and fetches c early, and the last one stores them there."""
    cdef vec totals[SLAB_VECTORS]
    cdef vec x
    cdef Strip s = slab.strip
    cdef real* sums = slab.sums
    cdef const real* b
    cdef size row, k, rows = slab.rows, n = s.terms
    cdef bint first = slab.first, last = slab.last
    cdef uint64_t bits, following = nonzero_steps(s.a, n)
    cdef int j
    for row in range(rows):
        bits, following = following, nonzero_steps(s.a + min(row + 1, rows - 1) * s.a_row, n)
        for j in range(SLAB_STEPS // 16 + 1):
            prefetch(s.a + (row + 3) * s.a_row + j * 16)
        for j in range(width):
            totals[j] = v_zero() if first else v_load(sums + j * LANES)
        for j in range(width if first else 0):
            prefetch_to_write(s.c + row * s.c_row + j * LANES)
        while bits:
            k, bits = lowest_bit(bits), bits & (bits - 1)
            x, b = v_splat(s.a[row * s.a_row + k]), s.b + k * width * LANES
            for j in range(width):
                totals[j] = v_fma(x, v_load(b + j * LANES), totals[j])
        if last and s.add:
            end_row(ADDING, &s, row, totals, width, s.columns - (width - 1) * LANES)
        if last:
            end_row(STORING, &s, row, totals, width, s.columns - (width - 1) * LANES)
        else:
            for j in range(width):
                v_store(sums + j * LANES, totals[j])
        sums += width * LANES


cdef void add_any_slab(const Slab* slab) noexcept nogil:
    cdef size width = v_count(slab.strip.columns)
    if width <= 4:
        add_slab(4, slab)
    elif width == 5:
        add_slab(5, slab)
    elif width == 6:
        add_slab(6, slab)
    elif width == 7:
        add_slab(7, slab)
    elif width == 8:
        add_slab(8, slab)
    elif width == 9:
        add_slab(9, slab)
    elif width == 10:
        add_slab(10, slab)
    elif width == 11:
        add_slab(11, slab)
    else:
        add_slab(12, slab)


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
    cdef size k, most, column = 0
    cdef Matrix a = part.a
    cdef Slab slab
    cdef Strip* s = &slab.strip
    if not large_enough(part.depth, p.columns):
        return False
    if part.rows == 1 and part.a.column == 1 and density(part) < 0.67:
        multiply_row(p, part)
        return True
    if part.rows < FEWEST_SPARSE_ROWS or density(part) > p.sparse:
        return False
    slab.rows, slab.sums = part.rows, p.panel + SLAB_STEPS * widest_slab(p.columns)
    cdef real* turned = slab.sums + part.rows * widest_slab(p.columns)
    if a.column != 1:
        transpose(a.data, a.column, turned, part.depth, part.depth, part.rows, False)
        a = Matrix(turned, part.depth, 1)
    s.a_row, s.b, s.c_row, s.add_row = a.row, p.panel, p.c_row, part.add_row
    while column < p.columns:
        s.columns = min(even_blocks(v_count(p.columns - column), SLAB_VECTORS) * LANES, p.columns - column)
        s.c, s.add, k = part.c + column, moved(part.add, column), 0
        set_ending(s, part.finish, column)
        most = min(<size>SLAB_STEPS, SLAB_BYTES // (padded(s.columns) * <size>sizeof(real)))
        while k < part.depth:
            s.a, s.terms = a.data + k, even_blocks(part.depth - k, most)
            fill_slab(p, part.k + k, s.terms, column, s.columns, p.panel)
            slab.first, slab.last = k == 0, k + s.terms == part.depth
            add_any_slab(&slab)
            k += s.terms
        finish_rows(part.finish, column, s.c, part.rows, s.columns, p.c_row)
        column += s.columns
    return True
