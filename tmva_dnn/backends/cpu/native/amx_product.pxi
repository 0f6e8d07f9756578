# Parts of a product on the matrix unit.
#
# A part's a is cut first, and b a strip at a time, so that weights need no second copy. While the unit sums a tile, the
# vector units do chores: they store the tile before, and cut the next strip.

cdef enum:
    UNIT_BLOCK = 320  # the most rows of a part


cdef inline size in_tiles(size total, size most) noexcept nogil:
    """Even blocks of whole tiles."""
    return (even_blocks(total, most) + SIDE - 1) // SIDE * SIDE


cdef inline size unit_depth(int cut, size rows, size depth) noexcept nogil:
    """Of a part, whose cut a must stay in the second-level cache beside b and c."""
    return depth if cut == WORDS else in_tiles(depth, DEPTH_BLOCK if rows <= UNIT_BLOCK // 2 else UNIT_BLOCK)


def cut_scratch(int cut, size rows, size depth):
    """The elements of `panel` for any product of up to these sizes."""
    depth = depth if cut == WORDS else min(depth, <size>DEPTH_BLOCK)
    return PANEL_ELEMENTS + 2 * SIDE * SIDE + cut_size(cut, min(rows, <size>UNIT_BLOCK) + 2 * SIDE, depth)


cdef inline bint unit_pays(const Product* p) noexcept nogil:
    return AMX_BUILT and p.cut and (p.ready_a or cut_pays(p.cut, p.rows, p.columns, p.depth, p.cut_b != NULL))


cpdef bint cut_pays(int cut, size rows, size columns, size depth, bint b_is_cut) noexcept nogil:
    """By nanoseconds that were fitted to both kernels on an Emerald Rapids core.

    The margin is for the vector code in between, which runs at the unit's lower clock.
    """
    cdef double down = v_count(rows), across = v_count(columns), steps = v_count(depth)
    cdef double product = 19 if cut == PIECES else 2.5 if cut == PAIRS else 7, cutting = 100 if cut == PIECES else 58
    cdef double on_unit = down * across * (steps * product + 58)
    on_unit += (down + (0 if b_is_cut else 0.85 * across)) * steps * cutting
    return cut != UNCUT and (1.35 if cut == PIECES else 1.1) * on_unit < rows * across * (0.223 * depth + 0.9)


cdef size redo_rows(const Product* p, const Part* part, const real* sums, Span rows, size column) noexcept nogil:
    """Give the vector kernel the first of some rows and those after it that are not finite. Return their number."""
    cdef size count = 1
    while count < rows.count and not is_finite(v_load(sums + count * SIDE)):
        count += 1
    cdef Product q = product(
        count, min(<size>SIDE, p.columns - column), part.depth, from_corner(part.a, rows.first, 0),
        b_corner(p, part.k, column), part.c + rows.first * p.c_row + column, p.c_row, p.panel,
    )
    q.add, q.add_row = moved(part.add, rows.first * part.add_row + column), part.add_row
    q.finish = finish_from(part.finish, column)
    multiply(&q)
    return count


cdef inline void aim(Strip* s, const Product* p, const Part* part, size row, size column) noexcept nogil:
    """Set a strip to store sums from a row and a column on."""
    s.columns, s.c_row, s.add_row, s.a_row = min(<size>SIDE, p.columns - column), p.c_row, part.add_row, part.a.row
    s.c, s.add = part.c + row * p.c_row + column, moved(part.add, row * part.add_row + column)
    s.a = part.a.data + row * part.a.row + part.depth
    s.b = b_corner(p, part.depth, column).data if p.cut == WORDS else NULL
    set_ending(s, part.finish, column)


cdef void store_rest(const Product* p, const Part* part, Chores* w, Span rows, size column) noexcept nogil:
    """What the chores have left of the tile with these rows."""
    cdef size count, done = w.unstored.first
    if done:
        finish_rows(part.finish, column, w.out.c, done, SIDE, p.c_row)
    while done < rows.count:
        aim(&w.out, p, part, rows.first + done, column)
        count = store_squares(p.cut, &w.out, w.sums + done * SIDE, rows.count - done, part.finish, column)
        done += count or redo_rows(p, part, w.sums + done * SIDE, Span(rows.first + done, rows.count - done), column)


cdef void multiply_on_unit(const Product* p, const Part* part) noexcept nogil:
    cdef int cut = p.cut
    cdef size depth = p.depth - (cut == WORDS), steps = steps_of(cut, part.depth)
    cdef size half = cut_size(cut, LANES, part.depth)
    cdef size i, column = 0, last_column = 0, tiles = (part.rows + SIDE - 1) // SIDE
    cdef size rows_each = (part.depth - 1) // (steps * max(part.rows // SIDE, 1)) + 1
    cdef Span rows, last_rows = Span(0, 0), terms = Span(part.k, part.depth)
    cdef real* sums = p.panel + <size>DEPTH_BLOCK * PANEL
    cdef real* other_sums = sums + SIDE * SIDE
    cdef real* strip = other_sums + SIDE * SIDE
    cdef real* other_strip = strip + 2 * half
    cdef real* left = other_strip + 2 * half
    cdef Squares a, b
    cdef Chores w
    w.unstored, w.cutter = Span(0, 0), cutter_of(p, terms, 0, other_strip, half)
    if not p.ready_a:
        cut_left(cut, part.a, part.rows, part.depth, left)
    squares_start()
    while column < p.columns:
        w.rows_each = 0
        if p.cut_b:
            b = squares_at(cut, p.cut_b, depth, column, part.k, p.columns - column)
        else:
            cut_rest(cut, w.cutter)
            strip, other_strip = other_strip, strip
            b = squares_at(cut, strip, part.depth, 0, 0, p.columns - column)
            w.cutter = cutter_of(p, terms, column + SIDE, other_strip, half)
            w.rows_each = rows_each if w.cutter.columns == SIDE and w.cutter.b_column == 1 else 0
        for i in range(tiles):
            rows = Span(i * SIDE, min(<size>SIDE, part.rows - i * SIDE))
            if p.ready_a:
                a = squares_at(cut, p.ready_a, depth, part.row + rows.first, part.k, rows.count)
            else:
                a = squares_at(cut, left, part.depth, rows.first, 0, rows.count)
            sum_tile(cut, &a, &b, steps, NULL, 1, &w, sums)
            store_rest(p, part, &w, last_rows, last_column)
            aim(&w.out, p, part, rows.first, column)
            w.sums, w.unstored = sums, Span(0, rows.count if w.out.columns == SIDE else 0)
            sums, other_sums, last_rows, last_column = other_sums, sums, rows, column
        column += SIDE
    squares_stop()
    store_rest(p, part, &w, last_rows, last_column)
