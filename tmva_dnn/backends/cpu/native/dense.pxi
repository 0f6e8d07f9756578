# Dense layers. Threads split the events or, where the weights are the larger thing, `together` split the weights.

cdef struct Dense:
    Extent rows
    size inputs
    size outputs
    bint together
    bint packed
    double sparse
    int cut
    Ref x
    Ref weight
    Ref bias
    Ending ending
    Ref y
    Ref panel
    Ref pairs
    Ref balanced
    Partial sums  # present if threads split the inputs

cdef struct DenseBackward:
    Dense layer
    Ref dy
    Ref dx
    Partial dweight
    Partial dbias


cdef inline Span my_part(const Context* now, bint together, size total, size unit) noexcept nogil:
    return share(total, unit, now.thread, now.threads) if together else Span(0, total)


cdef inline Span rows_to_read(const Context* now, bint together, Extent rows) noexcept nogil:
    return Span(0, all_rows(now, rows)) if together else my_rows(now, rows)


cdef inline void multiply_dense(const Dense* d, const Context* now, Product* p) noexcept nogil:
    p.sparse, p.cut, p.pairs = d.sparse, d.cut, at(now, d.pairs)
    multiply(p)


cdef void split_inputs(const Dense* d, Context* now) noexcept nogil:
    """Each thread takes the rows of the weights that it also has in backward and the update, so none changes cores."""
    cdef size row, i, rows = all_rows(now, d.rows), n = d.outputs
    cdef Span mine = my_part(now, True, d.inputs, LANES)
    cdef Product p = product(
        rows, n, mine.count, Matrix(at(now, d.x) + mine.first, d.inputs, 1),
        Matrix(at(now, d.weight) + mine.first * n, n, 1), my_copy(now, d.sums), n, at(now, d.panel),
    )
    p.add = NULL if now.thread else at(now, d.bias)
    multiply_dense(d, now, &p)
    now.barrier(now)
    mine = my_part(now, True, n, LANES)
    cdef Finish finish = finish_of(now, &d.ending, mine.first)
    cdef real* y = at(now, d.y) + mine.first
    cdef vec z
    for row in range(rows):
        for i in range(v_count(mine.count)):
            z = summed(at(now, d.sums.first) + row * n + mine.first, d.sums.stride, now.threads, i, mine.count)
            v_put(y + row * n, i, mine.count, simply_finished(&finish, z, i, mine.count))
    finish_rows(finish, 0, y, rows, mine.count, n)


cdef void single_output(const Dense* d, const Context* now) noexcept nogil:
    """One column would leave all lanes of a tile but one idle, so here the inputs take the lanes."""
    cdef Span rows = my_rows(now, d.rows)
    cdef const real* x = at(now, d.x) + rows.first * d.inputs
    cdef real* y = at(now, d.y) + rows.first
    cdef Finish finish = finish_of(now, &d.ending, 0)
    cdef real z, bias = at(now, d.bias)[0] if d.bias else 0
    cdef size row
    for row in range(rows.count):
        z = dot(x + row * d.inputs, at(now, d.weight), d.inputs) + bias
        v_put(y + row, 0, 1, simply_finished(&finish, v_splat(z), 0, 1))
    finish_rows(finish, 0, y, rows.count, 1, 1)


cdef void run_dense(const void* arguments, Context* now) noexcept nogil:
    cdef const Dense* d = <const Dense*>arguments
    if d.sums.first:
        split_inputs(d, now)
        return
    if d.outputs == 1:
        single_output(d, now)
        return
    cdef Span rows = rows_to_read(now, d.together, d.rows)
    cdef Span columns = my_part(now, d.together, d.outputs, PANEL)
    cdef Matrix weight = Matrix(at(now, d.weight), 0 if d.packed else d.outputs, not d.packed)
    cdef Product p = product(
        rows.count, columns.count, d.inputs,
        Matrix(at(now, d.x) + rows.first * d.inputs, d.inputs, 1),
        from_column(weight, columns.first, d.inputs),
        at(now, d.y) + rows.first * d.outputs + columns.first, d.outputs, at(now, d.panel),
    )
    p.add, p.finish = moved(at(now, d.bias), columns.first), finish_of(now, &d.ending, columns.first)
    p.balanced = moved(at(now, d.balanced), balanced_right_size(d.inputs, columns.first))
    multiply_dense(d, now, &p)


cdef void run_dense_backward(const void* arguments, Context* now) noexcept nogil:
    cdef const DenseBackward* g = <const DenseBackward*>arguments
    cdef const Dense* d = &g.layer
    cdef size n = d.outputs
    cdef Span rows = my_rows(now, d.rows)
    cdef real* dz = at(now, g.dy) + rows.first * n
    cdef real* dweight = my_copy(now, g.dweight)
    cdef real* dbias = my_copy(now, g.dbias)
    cdef real* panel = at(now, d.panel)
    cdef Product p
    clear(dbias, n)
    undo_ending(&d.ending.function, at(now, d.y) + rows.first * n, dz, rows.count, n, dbias)
    if d.together:
        now.barrier(now)
    rows = rows_to_read(now, d.together, d.rows)
    dz = at(now, g.dy) + rows.first * n
    cdef Span inputs = my_part(now, d.together, d.inputs, LANES)
    cdef size corner = rows.first * d.inputs + inputs.first
    cdef Matrix x = Matrix(at(now, d.x) + corner, d.inputs, 1)
    if dweight and n == 1:
        # A single column would leave all lanes but one idle, and has the same layout as a single row.
        p = product(1, inputs.count, rows.count, Matrix(dz, 1, 1), x, dweight + inputs.first, 0, panel)
        multiply(&p)
    elif dweight:
        x = Matrix(x.data, 1, d.inputs)
        p = product(inputs.count, n, rows.count, x, Matrix(dz, n, 1), dweight + inputs.first * n, n, panel)
        multiply_dense(d, now, &p)
    if g.dx:
        p = product(
            rows.count, inputs.count, n, Matrix(dz, n, 1), Matrix(at(now, d.weight) + inputs.first * n, 1, n),
            at(now, g.dx) + corner, d.inputs, panel,
        )
        multiply_dense(d, now, &p)


def dense(Dense arguments):
    return command(run_dense, &arguments, sizeof(arguments))


def dense_backward(DenseBackward arguments):
    return command(run_dense_backward, &arguments, sizeof(arguments))
