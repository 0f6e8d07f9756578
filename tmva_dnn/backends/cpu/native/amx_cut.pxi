# Cutting matrices into the squares of amx.pxi.
#
# A cut operand is an array [lines / 16, depth / 16, words, 16, 16], padded with zeros. Within a square the elements lie
# as they do in the matrix, so a line of a is a row of its squares and a line of b is a column.

cdef inline size steps_of(int cut, size depth) noexcept nogil:
    return (v_count(depth) + 1) >> 1 if cut == PAIRS else v_count(depth)


cpdef inline size cut_size(int cut, size lines, size depth) noexcept nogil:
    return v_count(lines) * steps_of(cut, depth) * words_of(cut) * AREA


cdef inline size step_offset(int cut, size_t k) noexcept nogil:
    """Where the square with term k starts."""
    return (k // SIDE if cut == PAIRS else k // LANES * words_of(cut)) * AREA


cdef inline int cut_of_term(int cut, size k) noexcept nogil:
    return cut if cut != PAIRS else SECOND_OF_PAIR if k & LANES else ROUNDED


cdef inline Squares squares_at(int cut, const real* whole, size depth, size line, size k, size lines) noexcept nogil:
    """Those of a cut operand from a line and a term on, where so many lines are left."""
    cdef size half = cut_size(cut, LANES, depth), step = words_of(cut) * AREA
    return Squares(whole + line // LANES * half + step_offset(cut, k), half if lines > LANES else 0, AREA, step)


cdef inline void cut_block(int cut, Matrix m, size rows, size columns, real* target) noexcept nogil:
    cdef vec square[16]
    cdef int i
    if m.column == 1:
        for i in range(LANES):
            cut_vector(cut, v_get(m.data + i * m.row, 0, columns) if i < rows else v_zero(), target + i * LANES, AREA)
        return
    load_transposed(square, m.data, m.column, columns, rows)
    for i in range(LANES):
        cut_vector(cut, square[i], target + i * LANES, AREA)


cdef void cut_square(int cut, Matrix m, size rows, size columns, real* target) noexcept nogil:
    """Cut the first 16 x 16 elements of a matrix that has so many rows and columns."""
    if cut == PIECES and rows >= LANES and columns >= LANES:
        cut_block(PIECES, m, LANES, LANES, target)
    elif cut == ROUNDED and rows >= LANES and columns >= LANES:
        cut_block(ROUNDED, m, LANES, LANES, target)
    elif cut == SECOND_OF_PAIR and rows >= LANES and columns >= LANES:
        cut_block(SECOND_OF_PAIR, m, LANES, LANES, target)
    else:
        cut_block(cut, m, rows, columns, target)


cdef void cut_left(int cut, Matrix a, size rows, size depth, real* target) noexcept nogil:
    cdef size i, j, row, k
    for i in range(v_count(rows)):
        for j in range(v_count(depth)):
            row, k = i * LANES, j * LANES
            cut_square(cut_of_term(cut, k), from_corner(a, row, k), rows - row, depth - k, target + step_offset(cut, k))
        target += cut_size(cut, LANES, depth)


cdef inline Cutter cutter_of(const Product* p, Span terms, size column, real* target, size half) noexcept nogil:
    cdef Matrix b = b_corner(p, terms.first, column)
    return Cutter(b.data, b.row, b.column, Span(0, terms.count), min(<size>SIDE, p.columns - column), target, half)


cdef inline void cut_rows(int cut, Cutter* c, size count) noexcept nogil:
    """The next rows of a strip that is SIDE columns wide and not transposed."""
    cdef size k, j
    cdef real* target
    for k in range(c.rows.first, c.rows.first + count):
        target = c.target + step_offset(cut, k) + (k & LANES - 1) * LANES
        for j in range(2):
            cut_vector(cut_of_term(cut, k), v_load(c.b + k * c.b_row + j * LANES), target + j * c.half, AREA)
    c.rows = Span(c.rows.first + count, c.rows.count - count)


cdef void cut_rest(int cut, Cutter c) noexcept nogil:
    """A square at a time, from the start of the one in which `cut_rows` has stopped."""
    cdef size i, j, k, depth = c.rows.first + c.rows.count
    for i in range(c.rows.first // LANES, v_count(depth)):
        for j in range(v_count(c.columns)):
            k = i * LANES
            cut_square(
                cut_of_term(cut, k), from_corner(Matrix(c.b, c.b_row, c.b_column), k, j * LANES), depth - k,
                c.columns - j * LANES, c.target + j * c.half + step_offset(cut, k),
            )


cdef void cut_right(const Product* p, Span terms, real* target, size half) noexcept nogil:
    """Some rows of b, with `half` elements for every 16 columns."""
    cdef size j
    for j in range((p.columns + SIDE - 1) // SIDE):
        cut_rest(p.cut, cutter_of(p, terms, j * SIDE, target + 2 * j * half, half))


cdef inline void cut_packed(int cut, const real* packed, size depth, size columns, real* target) noexcept nogil:
    """The whole of a packed b, but for the extra step of bytes."""
    cdef Product p
    p.b, p.depth, p.columns, p.cut, depth = Matrix(packed, 0, 0), depth, columns, cut, depth - (cut == WORDS)
    cut_right(&p, Span(0, depth), target, cut_size(cut, LANES, depth))
