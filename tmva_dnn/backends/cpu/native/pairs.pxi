# Parts of a product with two thirds of the multiplications, for processors that have adders beside their multipliers.
#
# Winograd's inner product takes two terms at once: a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1. The last two
# belong to a row of a and to a column of b, and are summed once for each. Every third term is an ordinary one, which
# keeps all units equally busy. Whatever balancing.pxi finds unfit takes the plain kernel.

cdef enum:
    EXTRA_STEPS = 3  # of a balanced panel. The third starts with its state, which is one of the next four.

cdef enum:
    UNTRIED
    BUSY
    FIT
    UNFIT

cdef extern from * nogil:
    enum: ACQUIRE "__ATOMIC_ACQUIRE"
    enum: RELEASE "__ATOMIC_RELEASE"
    int atomic_load "__atomic_load_n"(int32_t*, int)
    void atomic_store "__atomic_store_n"(int32_t*, int, int)
    bint atomic_swap_if "__sync_bool_compare_and_swap"(int32_t*, int, int)


cpdef inline size balanced_right_size(size depth, size columns) noexcept nogil:
    return (depth + EXTRA_STEPS * depth_blocks(depth)) * padded(columns)


def pairs_scratch(size rows, size depth):
    """The elements of `pairs` for any product of up to these sizes."""
    rows, depth = min(rows, <size>ROW_BLOCK), min(depth, <size>DEPTH_BLOCK)
    return balanced_left_size(rows, depth) + balanced_right_size(depth, PANEL)


cpdef inline bint pairs_pay(size rows, size columns, size depth, bint b_is_kept) noexcept nogil:
    """By cycles that were fitted to both kernels on a Zen 5 core."""
    cdef double terms = min(depth, <size>DEPTH_BLOCK), across = v_count(columns)
    cdef double for_row = (0.55 if v_count(columns) % 4 == 1 else 0.35) * terms + 25  # A lone last vector is slow.
    cdef double paired = rows * (across * (0.36 * terms + 2) + for_row)
    paired += 0 if b_is_kept else (4 * across + 0.1 * rows) * terms
    return PAIRS_BUILT and terms >= FEWEST_PAIRED and rows >= 6 and paired < 0.47 * rows * across * terms


cdef inline const real* fit_panel(const Product* p, const Part* part, Span columns) noexcept nogil:
    """A balanced panel of b, or NULL if it is unfit.

    Threads share the kept panels. One that finds another at work on a panel makes a copy of its own.
    """
    cdef size width = padded(columns.count), steps = part.k + part.k // even_blocks(p.depth, DEPTH_BLOCK) * EXTRA_STEPS
    cdef real* kept = moved(p.balanced, balanced_right_size(p.depth, columns.first) + steps * width)
    cdef int32_t* state = <int32_t*>moved(kept, (part.depth + 2) * width)
    cdef int verdict = atomic_load(state, ACQUIRE) if kept else BUSY
    if verdict == FIT or verdict == UNFIT:
        return kept if verdict == FIT else NULL
    cdef real* target = kept if verdict == UNTRIED and atomic_swap_if(state, UNTRIED, BUSY) else p.pairs
    cdef Matrix b = b_corner(p, part.k, columns.first)
    if b.column != 1:
        pack_panel(b, part.depth, columns.count, p.panel)
        b = Matrix(p.panel, width, 1)
    cdef bint fit = balance_panel(limit_of(False, part.a.column != 1), b, part.depth, columns.count, target)
    if target == kept:
        atomic_store(state, FIT if fit else UNFIT, RELEASE)
    return target if fit else NULL


cdef void paired_rows(const Product* p, const Part* part, const real* b, Span columns, Sorted* rows) noexcept nogil:
    """The fit rows by one balanced panel."""
    cdef size column = columns.first, end = columns.first + columns.count
    cdef Finish finish = part.finish
    cdef Strip s
    finish.places = NULL if rows.fit_count == part.rows else &rows.fit[0]
    s.a, s.b, s.terms, s.c_row, s.add_row = balanced_rows(rows), b, part.depth, p.c_row, part.add_row
    while column < end:
        s.columns = min(strip_columns(columns.count), end - column)
        s.c, s.add = part.c + column, moved(part.add, column)
        set_ending(&s, finish, column)
        paired_strip(&s, rows.fit_count)
        s.b, column = s.b + (part.depth + 2) * s.columns, column + s.columns
    finish_rows(finish, columns.first, part.c + columns.first, rows.fit_count, columns.count, p.c_row)


cdef void plain_rows(Product p, Part part, size columns, Sorted* rows, real* gathered) noexcept nogil:
    """The unfit rows by the first columns of b."""
    cdef size i
    cdef const real* row
    part.rows, part.finish.places = part.rows - rows.fit_count, rows.unfit
    for i in range(part.rows):
        row = part.a.data + rows.unfit[i] * part.a.row
        if part.a.column == 1:
            copy_row(row, gathered + i * BALANCED_ROW, part.depth)
        else:
            copy_rows(row, part.a.column, gathered + i * BALANCED_ROW, 1, part.depth, 1)
    p.a = part.a = Matrix(gathered, BALANCED_ROW, 1)
    p.columns = columns
    multiply_plain(&p, &part)


cdef void plain_columns(Product p, Part part, size first) noexcept nogil:
    """All rows by the columns of b from one on."""
    p.b, p.columns = from_column(p.b, first, p.depth), p.columns - first
    part.c, part.add, part.finish = part.c + first, moved(part.add, first), finish_from(part.finish, first)
    multiply_plain(&p, &part)


cdef bint multiply_paired(const Product* p, const Part* part) noexcept nogil:
    """Do a part of the product unless it has too few fit rows, and tell whether it did.

    With packed weights, which kernel a row takes depends on that row alone, so that no event changes another's result.
    """
    cdef bint packed = not p.b.row and not p.b.column
    cdef Sorted* own = <Sorted*>(p.pairs + balanced_right_size(part.depth, PANEL))
    cdef Sorted* rows = own
    cdef const real* panel
    cdef Span columns = Span(0, 0)
    if part.depth < FEWEST_PAIRED or not packed and p.sparse and density(part) <= p.sparse:
        return False
    if p.ready_a:
        rows = <Sorted*>(p.ready_a + part.k // even_blocks(p.depth, DEPTH_BLOCK) * left_block_size(p.rows))
    else:
        balance_rows(part.a, part.rows, part.depth, rows)
    if not rows.fit_count or not (packed or pairs_pay(rows.fit_count, p.columns, part.depth, False)):
        return False
    while columns.first < p.columns:
        columns.count = min(<size>PANEL, p.columns - columns.first)
        panel = fit_panel(p, part, columns)
        if not panel:
            plain_columns(p[0], part[0], columns.first)
            break
        paired_rows(p, part, panel, columns, rows)
        columns.first += columns.count
    if columns.first and rows.fit_count < part.rows:
        plain_rows(p[0], part[0], columns.first, rows, balanced_rows(own))
    return True
