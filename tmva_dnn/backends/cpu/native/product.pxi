# Matrix products of any size: packing and cache blocking.
#
# A packed matrix is cut into panels of PANEL columns; the last is padded with zeros to whole vectors. A panel's
# rows follow one another, so the panel that starts at column j starts at element j * depth.

cdef enum:
    ROW_BLOCK = 264
    IN_PLACE_BYTES = 512  # a plain matrix whose rows are no further apart is as good as a packed one

VECTOR_LANES = LANES
PANEL_COLUMNS = PANEL
PANEL_ELEMENTS = DEPTH_BLOCK * PANEL

# Element (i, j) lies at data[i * row + j * column]. One of the strides is 1, or both are 0 if it is packed.
cdef struct Matrix:
    const real* data
    size row
    size column

cdef struct Product:
    size rows
    size columns
    size depth
    Matrix a
    Matrix b
    real* c
    size c_row
    const real* add
    size add_row
    Finish finish
    real* panel  # PANEL_ELEMENTS of scratch for a b that is not packed
    double sparse  # the density of a up to which its zeros are skipped, which needs a finite b and a larger `panel`
    bint reverse  # whether to read b from its end, where the last product has left it in cache; not with `sparse`
    int arithmetic  # with bytes, b is packed, and `depth` counts their extra step
    int cut  # for the matrix unit, where that pays; it needs `cut_scratch` elements of `panel`
    real* pairs  # `pairs_scratch` elements, if terms are to be paired where that pays
    real* balanced  # if a packed b is used again: `balanced_right_size` zeros, which keep its balanced panels
    const real* ready_a  # the whole of a, if it has been cut or balanced already
    const real* cut_b  # the whole of b, if it has been cut already

# The share of a product that is done at a time: some rows, and the steps from k on.
cdef struct Part:
    size row
    size rows
    size k
    size depth
    Matrix a
    real* c
    const real* add
    size add_row
    Finish finish


cdef inline Product product(
    size rows, size columns, size depth, Matrix a, Matrix b, real* c, size c_row, real* panel
) noexcept nogil:
    """c = a b, with nothing added and no ending."""
    return Product(
        rows, columns, depth, a, b, c, c_row, NULL, 0, no_finish(), panel, 0, False, NUMBERS, UNCUT,
        NULL, NULL, NULL, NULL,
    )


cdef inline Matrix from_column(Matrix b, size column, size depth) noexcept nogil:
    """For a packed matrix, `column` must start a panel."""
    return Matrix(b.data + column * (b.column if b.row or b.column else depth), b.row, b.column)


cdef inline Matrix from_corner(Matrix m, size row, size column) noexcept nogil:
    """m must not be packed."""
    return Matrix(m.data + row * m.row + column * m.column, m.row, m.column)


cdef inline size padded(size columns) noexcept nogil:
    return v_count(columns) * LANES


cdef inline size packed_offset(size depth, size columns, size k, size i) noexcept nogil:
    """Where vector i of row k lies in a packed matrix."""
    cdef size first = <size_t>i // PANEL_VECTORS * PANEL
    return first * depth + k * min(<size>PANEL, padded(columns) - first) + i * LANES - first


cdef inline Matrix b_corner(const Product* p, size k, size column) noexcept nogil:
    """b from a row and a column on, as a plain matrix. That of a packed b ends with the panel."""
    if p.b.row or p.b.column:
        return from_corner(p.b, k, column)
    cdef size start = packed_offset(p.depth, p.columns, k, column // LANES)
    return Matrix(p.b.data + start, packed_offset(p.depth, p.columns, k + 1, column // LANES) - start, 1)


cdef void pack_panel(Matrix b, size depth, size columns, real* panel) noexcept nogil:
    cdef size k, i, width = padded(columns)
    if b.column != 1:
        transpose(b.data, b.column, panel, width, columns, depth, True)
    elif columns == PANEL:
        for k in range(depth):
            copy_row(b.data + k * b.row, panel + k * PANEL, PANEL)
    else:
        for k in range(depth):
            for i in range(v_count(columns)):
                v_store(panel + k * width + i * LANES, v_get(b.data + k * b.row, i, columns))


cdef void pack_rows(Matrix b, size first, size count, size depth, size columns, real* packed) noexcept nogil:
    """Pack b as the rows from `first` on of a matrix with `depth` rows."""
    cdef size width, j = 0
    while j < columns:
        width = min(<size>PANEL, columns - j)
        pack_panel(from_column(b, j, 0), count, width, packed + j * depth + first * padded(width))
        j += PANEL


cdef inline bint reads_in_place(Matrix b, size rows) noexcept nogil:
    """Packing pays only if many rows use it, and b's rows lie far apart."""
    return rows <= 16 or b.row * sizeof(real) <= IN_PLACE_BYTES


cdef inline void multiply_block(const Product* p, const Part* part, const Segment* segments, size count) noexcept nogil:
    """A last panel of one vector would leave a single row waiting for each addition, and so joins the one before."""
    cdef bint joins = part.rows == 1 and not p.b.row and not p.b.column and p.columns > PANEL
    cdef size i, column, panels = <size_t>(p.columns + PANEL - 1 - joins * LANES) // PANEL
    cdef Matrix b
    cdef Strip s
    s.segments, s.segment_count, s.arithmetic, s.spill = segments, count, p.arithmetic, NULL
    s.a, s.a_row, s.a_step, s.c_row, s.add_row = part.a.data, p.a.row, p.a.column, p.c_row, part.add_row
    for i in range(panels):
        column = (panels - 1 - i if p.reverse else i) * PANEL
        s.columns = PANEL if column < (panels - 1) * PANEL else p.columns - column
        b = from_column(p.b, column, p.depth)
        s.b_step = s.b_unit = min(<size>PANEL, padded(s.columns))
        if not b.row and not b.column:
            s.b = b.data + part.k * s.b_step
            s.spill = moved(b.data if s.columns > PANEL else NULL, p.depth * PANEL + part.k * LANES)
        elif b.column == 1 and s.b_step == s.columns and reads_in_place(b, part.rows):
            s.b, s.b_step, s.b_unit = b.data + part.k * b.row, b.row, b.row
        else:
            pack_panel(from_corner(b, part.k, 0), part.depth, s.columns, p.panel)
            s.b = p.panel
        if p.reverse and p.arithmetic == NUMBERS and part.depth:
            s.a, s.a_step = part.a.data + (part.depth - 1) * p.a.column, -p.a.column
            s.b, s.b_step = s.b + (part.depth - 1) * s.b_step, -s.b_step
            s.spill = moved(s.spill, (part.depth - 1) * LANES)
        s.c, s.add = part.c + column, moved(part.add, column)
        finished_strip(&s, part.rows, part.finish, column)


cdef inline void multiply_plain(const Product* p, const Part* part) noexcept nogil:
    cdef Segment whole = Segment(0, 0, part.depth)
    if not (p.sparse and multiply_sparse(p, part)):
        multiply_block(p, part, &whole, 1)


cdef void multiply(const Product* p) noexcept nogil:
    cdef size depth = p.depth - (p.arithmetic != NUMBERS), row_block = even_blocks(p.rows, ROW_BLOCK)
    cdef size depth_block = even_blocks(depth, DEPTH_BLOCK) if p.arithmetic == NUMBERS else depth
    cdef bint last = False, on_unit = unit_pays(p)
    cdef bint paired = p.pairs and (p.ready_a or pairs_pay(p.rows, p.columns, depth, p.balanced != NULL))
    cdef Part part
    if on_unit:
        row_block = in_tiles(p.rows, UNIT_BLOCK)
        depth_block = unit_depth(p.cut, row_block, depth)
    part.k = 0
    while not last:
        part.depth, part.row = min(depth_block, depth - part.k), 0
        last = part.k + part.depth == depth
        part.finish = p.finish if last else no_finish()
        while part.row < p.rows:
            part.rows, part.c = min(row_block, p.rows - part.row), p.c + part.row * p.c_row
            part.a = from_corner(p.a, part.row, part.k)
            part.add, part.add_row = part.c, p.c_row
            if part.k == 0:
                part.add, part.add_row = moved(p.add, part.row * p.add_row), p.add_row
            if on_unit:
                multiply_on_unit(p, &part)
            elif not (PAIRS_BUILT and paired and multiply_paired(p, &part)):
                multiply_plain(p, &part)
            part.row += part.rows
        part.k += part.depth


cdef inline size even_blocks(size total, size most) noexcept nogil:
    if total <= most:
        return total
    cdef size blocks = (total + most - 1) // most
    return (total + blocks - 1) // blocks


cdef void accumulate(Product p) noexcept nogil:
    """c += a b."""
    p.add, p.add_row = p.c, p.c_row
    multiply(&p)


def pack(size_t source, size depth, size columns, size row, size_t packed):
    """Pack a row-major matrix, given by address, once and for all."""
    pack_rows(Matrix(<real*>source, row, 1), 0, depth, depth, columns, <real*>packed)
