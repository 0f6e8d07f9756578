# Matrix products of any size: packing, cache blocking and the fused ending.
#
# A packed matrix is cut into panels of PANEL columns; the last is padded with zeros to whole vectors. A panel's
# rows follow one another, so the panel that starts at column j starts at element j * depth.

cdef enum:
    DEPTH_BLOCK = 512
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
    int arithmetic  # with bytes, b is packed, and `depth` counts their extra step


cdef inline Product product(
    size rows, size columns, size depth, Matrix a, Matrix b, real* c, size c_row, real* panel
) noexcept nogil:
    """c = a b, with nothing added and no ending."""
    return Product(rows, columns, depth, a, b, c, c_row, NULL, 0, no_finish(), panel, NUMBERS)


cdef inline Matrix from_column(Matrix b, size column, size depth) noexcept nogil:
    """For a packed matrix, `column` must start a panel."""
    return Matrix(b.data + column * (b.column if b.row or b.column else depth), b.row, b.column)


cdef inline size padded(size columns) noexcept nogil:
    return v_count(columns) * LANES


cdef inline size packed_offset(size depth, size columns, size k, size i) noexcept nogil:
    """Where vector i of row k lies in a packed matrix."""
    cdef size first = <size_t>i // PANEL_VECTORS * PANEL
    return first * depth + k * min(<size>PANEL, padded(columns) - first) + i * LANES - first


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


cdef void multiply(const Product* p) noexcept nogil:
    cdef Segment segment = Segment(0, 0, 0)
    cdef Strip s
    cdef Matrix b
    cdef size rows, row, column, k = 0
    cdef size depth = p.depth - (p.arithmetic != NUMBERS), row_block = even_blocks(p.rows, ROW_BLOCK)
    cdef size depth_block = even_blocks(depth, DEPTH_BLOCK) if p.arithmetic == NUMBERS else depth
    cdef bint last = False
    s.segments, s.segment_count, s.a_row, s.a_step, s.c_row = &segment, 1, p.a.row, p.a.column, p.c_row
    s.arithmetic, s.b_unit = p.arithmetic, 0
    while not last:
        segment.depth = min(depth_block, depth - k)
        last = k + segment.depth == depth
        row = 0
        while row < p.rows:
            rows, column = min(row_block, p.rows - row), 0
            s.a = p.a.data + row * p.a.row + k * p.a.column
            while column < p.columns:
                s.columns = min(<size>PANEL, p.columns - column)
                b = from_column(p.b, column, p.depth)
                s.b_step = padded(s.columns)
                if not b.row and not b.column:
                    s.b = b.data + k * s.b_step
                elif b.column == 1 and s.b_step == s.columns and (b.row * sizeof(real) <= IN_PLACE_BYTES or rows <= 8):
                    s.b, s.b_step = b.data + k * b.row, b.row
                else:
                    pack_panel(Matrix(b.data + k * b.row, b.row, b.column), segment.depth, s.columns, p.panel)
                    s.b = p.panel
                s.c = p.c + row * p.c_row + column
                s.add, s.add_row = s.c, s.c_row
                if k == 0:
                    s.add, s.add_row = moved(p.add, row * p.add_row + column), p.add_row
                finished_strip(&s, rows, p.finish if last else no_finish(), column)
                column += PANEL
            row += rows
        k += segment.depth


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
