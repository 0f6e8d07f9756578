# What follows a layer's product: y = function(z) * scale + shift, applied while z is in registers or in cache.

cdef struct Ending:
    Function function
    Ref scale
    Ref shift

# An ending with its addresses settled. Each may be NULL.
cdef struct Finish:
    const Function* function
    const real* scale
    const real* shift
    const int32_t* places  # the row of the result that each row of the product gives, if not its own


cdef inline Finish no_finish() noexcept nogil:
    return Finish(NULL, NULL, NULL, NULL)


cdef inline Finish finish_from(Finish f, size column) noexcept nogil:
    """The ending of the columns from one on."""
    return Finish(f.function, moved(f.scale, column), moved(f.shift, column), f.places)


cdef inline Finish finish_of(const Context* now, const Ending* e, size column) noexcept nogil:
    return finish_from(Finish(&e.function, at(now, e.scale), at(now, e.shift), NULL), column)


cdef inline bint is_simple(const Function* function) noexcept nogil:
    """Whether whoever has z in registers applies the whole ending there."""
    return not function or function.kind == RELU or function.kind == IDENTITY


cdef inline bint rectifies(const Function* function) noexcept nogil:
    return function != NULL and function.kind == RELU


cdef inline vec simply_finished(const Finish* f, vec z, size i, size n) noexcept nogil:
    z = v_max(v_zero(), z) if rectifies(f.function) else z
    return v_fma(z, v_get(f.scale, i, n), v_get(f.shift, i, n)) if f.scale and is_simple(f.function) else z


cdef void finish_rows(Finish f, size column, real* c, size rows, size columns, size c_row) noexcept nogil:
    """Apply an ending, unless it is simple."""
    cdef size r, i
    cdef vec factor, term
    if is_simple(f.function):
        return
    if f.places:
        for r in range(rows):
            finish_rows(Finish(f.function, f.scale, f.shift, NULL), column, c + f.places[r] * c_row, 1, columns, c_row)
        return
    apply_function(f.function, c, c, rows, columns, c_row)
    for i in range(v_count(columns) if f.scale else 0):
        factor, term = v_get(f.scale + column, i, columns), v_get(f.shift + column, i, columns)
        for r in range(rows):
            v_put(c + r * c_row, i, columns, v_fma(v_get(c + r * c_row, i, columns), factor, term))


cdef inline void set_ending(Strip* s, Finish f, size column) noexcept nogil:
    s.rectify, s.shift, s.places = rectifies(f.function), moved(f.shift, column), f.places
    s.scale = moved(f.scale, column) if is_simple(f.function) else NULL


cdef inline void finished_strip(Strip* s, size rows, Finish f, size column) noexcept nogil:
    set_ending(s, f, column)
    strip(s, rows)
    if not is_simple(f.function):
        finish_rows(f, column, s.c, rows, s.columns, s.c_row)


cdef void undo_ending(const Function* f, const real* y, real* dy, size rows, size n, real* dbias) noexcept nogil:
    """Turn dy into dz, and add its rows to the bias gradient, if there is one."""
    cdef size block, count
    for block in range((rows + SUM_BLOCK - 1) // SUM_BLOCK):
        count = min(<size>SUM_BLOCK, rows - block * SUM_BLOCK)
        apply_slope(f, y, dy, dy, count * n)
        if dbias:
            add_column_sums(dy, count, n, n, dbias)
        y, dy = y + count * n, dy + count * n
