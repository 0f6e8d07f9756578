# The microkernel of tile.pxi on the matrix unit, where a tile is up to 2 x 2 squares of 16 x 16 sums.
#
# The unit multiplies bfloat16, so each number x is cut into three, x0 + x1 + x2, and kept as two words, (x0, x1) and
# (x2, x0). Three products of words then sum the six largest partial products, and what they leave out is below the
# rounding of float32. Numbers are scaled up as they are cut, so that no piece underflows. Whatever overflows instead,
# and any infinity or NaN, leaves a sum that is not finite, and the caller has tile.pxi do that work again.

cdef extern from "amx.h" nogil:
    enum: AMX_BUILT
    vec v_upper_half(vec x)
    vec v_halves(vec a, vec b)
    void squares_start()
    void squares_stop()
    void square_zero(int c)
    void square_load(int register, const real* p)
    void square_stream(int register, const real* p)
    void square_store(int c, real* p, size row)
    void square_dot_halves(int c, int a, int b)
    void square_dot_bytes(int c, int a, int b)

# How the operands are cut.
cpdef enum:
    UNCUT  # the unit is not used
    PIECES
    ROUNDED  # x0 alone
    PAIRS  # the x0 of two terms that are 16 apart
    SECOND_OF_PAIR  # fills in the lower halves
    WORDS  # of four bytes, as they are

cdef enum:
    AREA = LANES * LANES
    SIDE = 2 * LANES  # of a tile
    SCALE = 1 << 24

# A tile's share of a cut operand. Lines are the rows of a, or the columns of b. A step covers 16 words of the sum.
cdef struct Squares:
    const real* data
    size half  # the elements from one square to that of the next 16 lines, or 0 if the tile has no more
    size piece  # to that of the second words
    size step

# Cuts a strip of b, up to SIDE columns wide.
cdef struct Cutter:
    const real* b
    size b_row
    size b_column
    Span rows  # those that are left
    size columns
    real* target
    size half  # the elements from the squares of the first 16 columns to those of the others

# Work for the vector units while the matrix unit is busy. They overlap only if it comes in small pieces without a call.
cdef struct Chores:
    Strip out  # where the tile before goes, which must be SIDE columns wide
    const real* sums
    Span unstored  # its rows
    Cutter cutter  # of the next strip of b, which must be SIDE columns wide and not transposed
    size rows_each  # to cut in a step


cdef inline size words_of(int cut) noexcept nogil:
    return 2 if cut == PIECES else 1


cdef inline void cut_vector(int cut, vec x, real* target, size piece) noexcept nogil:
    """Veltkamp's splitting rounds x0, so that the other two pieces have no bias."""
    cdef vec first = v_fma(x, v_splat(-65536.0 * SCALE), x * v_splat(65537.0 * SCALE))
    cdef vec rest = v_fma(x, v_splat(SCALE), -first)
    if cut == PIECES:
        v_store(target, v_halves(first, rest))
        v_store(target + piece, v_halves(rest - v_upper_half(rest), first))
    elif cut == SECOND_OF_PAIR:
        v_store(target, v_halves(v_load(target), first))
    else:
        v_store(target, x if cut == WORDS else first)


cdef inline void load_square(int register, const real* x, bint stream) noexcept nogil:
    if stream:
        square_stream(register, x)
    else:
        square_load(register, x)


cdef inline void add_square(int cut, int i, int j) noexcept nogil:
    """Registers 0 to 3 hold the sums, 4 and 5 the two halves of a, and 6 and 7 those of b."""
    if cut == WORDS:
        square_dot_bytes(2 * i + j, 4 + i, 6 + j)
    else:
        square_dot_halves(2 * i + j, 4 + i, 6 + j)


cdef inline void add_row_of_squares(int cut, int i, const real* a, bint wide, bint stream) noexcept nogil:
    load_square(4 + i, a, stream)
    add_square(cut, i, 0)
    if wide:
        add_square(cut, i, 1)


cdef inline void add_column_of_squares(int cut, int j, const real* b, bint tall, bint stream) noexcept nogil:
    load_square(6 + j, b, stream)
    add_square(cut, 0, j)
    if tall:
        add_square(cut, 1, j)


cdef inline void add_steps(
    int cut, bint tall, bint wide, Squares a, Squares b, size steps, const int64_t* offsets, size count, Chores* chores
) noexcept nogil:
    """Each load comes as late as it may, since it has to wait for the last product that reads its register."""
    cdef size i, _, rows, second = a.piece if cut == PIECES else 0
    cdef bint stream_a = offsets == NULL
    cdef const real* x
    cdef Chores w
    if chores:
        w = chores[0]
    for i in range(count):
        x = a.data + (offsets[i] * LANES if offsets else 0)
        for _ in range(steps):
            load_square(6, b.data, not stream_a)
            add_row_of_squares(cut, 0, x + second, False, stream_a)
            if wide:
                add_column_of_squares(cut, 1, b.data + b.half, False, not stream_a)
            if tall:
                add_row_of_squares(cut, 1, x + a.half + second, wide, stream_a)
            if chores:
                rows = min(w.rows_each, w.cutter.rows.count)
                cut_rows(cut, &w.cutter, (rows + 1) >> 1)
            if cut == PIECES:
                add_row_of_squares(cut, 0, x, wide, stream_a)
                if tall:
                    add_row_of_squares(cut, 1, x + a.half, wide, stream_a)
            if chores and w.unstored.count >= 4 and store_few(cut, &w.out, w.sums, w.unstored.first, 4, 2, LANES):
                w.unstored = Span(w.unstored.first + 4, w.unstored.count - 4)
            if cut == PIECES:
                add_column_of_squares(cut, 0, b.data + b.piece, tall, not stream_a)
                if wide:
                    add_column_of_squares(cut, 1, b.data + b.half + b.piece, tall, not stream_a)
            if chores:
                cut_rows(cut, &w.cutter, rows >> 1)
            x += a.step
            b.data += b.step
    if chores:
        chores.unstored, chores.cutter.rows = w.unstored, w.cutter.rows


cdef void sum_tile(
    int cut, const Squares* a, const Squares* b, size steps, const int64_t* offsets, size count, Chores* w, real* sums
) noexcept nogil:
    """Write a matrix [SIDE, SIDE] of sums over `count` runs of steps. Chores may be left undone.

    With `offsets`, each run starts so many lines into a, which is then worth more in the first-level cache than b.
    """
    cdef bint tall = a.half != 0, wide = b.half != 0, whole = tall and wide
    square_zero(0)
    square_zero(1)
    square_zero(2)
    square_zero(3)
    if whole and w and cut == PIECES:
        add_steps(PIECES, True, True, a[0], b[0], steps, NULL, 1, w)
    elif whole and w and cut == PAIRS:
        add_steps(PAIRS, True, True, a[0], b[0], steps, NULL, 1, w)
    elif whole and w and cut == WORDS:
        add_steps(WORDS, True, True, a[0], b[0], steps, NULL, 1, w)
    elif whole and cut == PIECES:
        add_steps(PIECES, True, True, a[0], b[0], steps, offsets, count, NULL)
    else:
        add_steps(cut, tall, wide, a[0], b[0], steps, offsets, count, NULL)
    square_store(0, sums, SIDE)
    if wide:
        square_store(1, sums + LANES, SIDE)
    if tall:
        square_store(2, sums + LANES * SIDE, SIDE)
    if tall and wide:
        square_store(3, sums + LANES * SIDE + LANES, SIDE)


cdef inline bint is_finite(vec x) noexcept nogil:
    return not v_nonzero(x - x)


cdef inline bint store_few(
    int cut, const Strip* s, const real* sums, size row, int height, int width, size last
) noexcept nogil:
    cdef vec z[MOST_ROWS][5]
    cdef vec total = v_zero()
    cdef int r, j
    for r in range(height):
        for j in range(width):
            z[r][j] = v_load(sums + (row + r) * SIDE + j * LANES)
            if cut == WORDS:
                z[r][j] = v_fma(v_from_integers(z[r][j]), v_load(s.b + j * LANES), v_splat(s.a[(row + r) * s.a_row]))
            else:
                total += z[r][j]
                z[r][j] *= v_splat(1.0 / SCALE / SCALE)
    if not is_finite(total):
        return False
    store_tile(s, row, z, height, width, last)
    return True


cdef inline size store_many(int cut, const Strip* s, const real* sums, size rows, int width, size last) noexcept nogil:
    cdef size row = 0
    while row + 4 <= rows and store_few(cut, s, sums, row, 4, width, last):
        row += 4
    while row < rows and store_few(cut, s, sums, row, 1, width, last):
        row += 1
    return row


cdef size store_squares(int cut, Strip* s, const real* sums, size rows, Finish f, size column) noexcept nogil:
    """Finish and store rows of sums up to the first that is not finite, and return their number.

    The strip has its ending set. With bytes, its a and b point to the extra step.
    """
    cdef size last = (s.columns - 1) % LANES + 1
    if cut == WORDS and s.columns > LANES:
        rows = store_many(WORDS, s, sums, rows, 2, last)
    elif cut == WORDS:
        rows = store_many(WORDS, s, sums, rows, 1, last)
    elif s.columns == SIDE:
        rows = store_many(PIECES, s, sums, rows, 2, LANES)
    elif s.columns > LANES:
        rows = store_many(PIECES, s, sums, rows, 2, last)
    else:
        rows = store_many(PIECES, s, sums, rows, 1, last)
    finish_rows(f, column, s.c, rows, s.columns, s.c_row)
    return rows
