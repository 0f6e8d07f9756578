# The grid of grid.pxi, backward. Its states hold the gradients of h and c.

cdef struct SlotGradients:
    Partial weight
    Partial recurrent
    Partial bias
    Partial peepholes

cdef struct GridBackward:
    Grid grid
    size bias_size
    Ref slot_gradients
    Ref dy
    Ref dh_final
    Ref dc_final
    Ref dx
    Ref dh0
    Ref dc0
    # Scratch
    Ref dgates  # packed rows of one span
    Ref dbetween  # [2, block, steps, width]

# Columns of R whose gradients lie side by side in dgates. A GRU's candidate is a second piece.
cdef struct Piece:
    size first
    size count
    size in_dgates


cdef inline int piece_count(const Grid* g) noexcept nogil:
    return 1 if g.stages[0].kind == LSTM or g.stages[0].kind == VANILLA else 2


cdef inline Piece piece_of(const GridBackward* d, int index) noexcept nogil:
    cdef size H = d.grid.hidden
    if index:
        return Piece(2 * H, H, d.bias_size - H)
    return Piece(0, H * (d.grid.gates if piece_count(&d.grid) == 1 else 2), 0)


cdef inline Steps layer_gradient(const GridBackward* d, const Block* b, size layer) noexcept nogil:
    """The gradient of `layer_input`."""
    cdef const Grid* g = b.grid
    if layer == 0:
        return whole_steps(b, at(b.now, d.dx), (<const Slot*>resolve(b.now, g.slots)).inputs)
    if layer == g.layers:
        return whole_steps(b, at(b.now, d.dy) if g.sequence else NULL, g.width)
    return Steps(at(b.now, d.dbetween) + layer % 2 * g.block * g.steps * g.width, g.steps * g.width, g.width, 0)


cdef inline Product grid_product(
    const Block* b, size rows, size columns, size depth, Matrix left, Matrix right, real* c, size c_row
) noexcept nogil:
    cdef Product p = product(rows, columns, depth, left, right, c, c_row, at(b.now, b.grid.panel))
    p.cut, p.pairs = b.grid.cut, at(b.now, b.grid.pairs)
    return p


cdef inline real* packed_piece(const Block* b, Piece piece, bint cut) noexcept nogil:
    """This thread's share of the transpose of a piece of R. It is NULL if it is not kept `cut`."""
    cdef const Grid* g = b.grid
    cdef real* packed = at(b.now, g.packed_recurrent)
    if cut:
        return packed + g.cut_weights + cut_size(g.cut, b.units.count, piece.first) if g.cut_weights else NULL
    return packed + piece.first * padded(b.units.count)


cdef void absorb(const Block* b, const Steps* source, size t, size side, real* dh, size rows) noexcept nogil:
    """The reverse of `emit`."""
    cdef size i, row, H = b.grid.hidden, start = (side * H if b.grid.width > H else 0) + b.units.first
    for i in range(rows if source.data else 0):
        row = apart(i, rows)
        add_row(step_of(source, b, row, t) + start, dh + row * H + b.units.first, b.units.count)


cdef void undo_step(const GridBackward* d, const Block* b, const Cell* s, bint needed) noexcept nogil:
    """`s` covers this thread's units. The gradient of the previous h is skipped unless it is `needed`."""
    cdef const Grid* g = b.grid
    cdef int index, pieces = piece_count(g)
    cdef Piece piece
    cdef Product p
    retreat(g.stages[g.stage_count - 1].kind, s)
    sync(b)
    for index in range(pieces - 1, -1, -1):
        piece = piece_of(d, index)
        p = grid_product(
            b, s.rows, s.units, piece.count, Matrix(s.dgates - b.units.first + piece.in_dgates, d.bias_size, 1),
            Matrix(packed_piece(b, piece, False), 0, 0), s.h, g.hidden,
        )
        p.cut_b = packed_piece(b, piece, True)
        p.balanced = moved(at(b.now, g.balanced_recurrent), balanced_right_size(piece.first, s.units))
        if index and g.stage_count == 2:
            p.c, p.c_row = s.tile, s.units
            multiply(&p)
            retreat(GRU_GATES, s)
            sync(b)
        elif needed and pieces == 2:
            accumulate(p)
        elif needed:
            multiply(&p)


cdef void add_weight_gradients(
    const GridBackward* d, const Block* b, size slot, size first_row, size rows
) noexcept nogil:
    cdef const Grid* g = b.grid
    cdef Context* now = b.now
    cdef const SlotGradients* sums = <const SlotGradients*>resolve(now, d.slot_gradients) + slot
    cdef size H = g.hidden, all_gates = g.gates * H, inputs = (<const Slot*>resolve(now, g.slots))[slot].inputs
    cdef const real* dgates = at(now, d.dgates)
    cdef Span mine = my_part(now, g.together, all_gates, PANEL)
    cdef Piece piece
    cdef int index
    if sums.weight.first:
        accumulate(grid_product(
            b, inputs, mine.count, rows, Matrix(at(now, g.packed_inputs), 1, inputs),
            Matrix(dgates + mine.first, d.bias_size, 1), my_copy(now, sums.weight) + mine.first, all_gates,
        ))
    for index in range(piece_count(g) if sums.recurrent.first else 0):
        piece = piece_of(d, index)
        mine = my_part(now, g.together, piece.count, PANEL)
        accumulate(grid_product(
            b, H, mine.count, rows,
            Matrix(kept_rows(b, g.extra if index and g.stage_count == 2 else g.previous, slot, first_row, H), 1, H),
            Matrix(dgates + piece.in_dgates + mine.first, d.bias_size, 1),
            my_copy(now, sums.recurrent) + piece.first + mine.first, all_gates,
        ))
    if sums.bias.first:
        mine = my_part(now, g.together, d.bias_size, PANEL)
        add_column_sums(dgates + mine.first, rows, mine.count, d.bias_size, my_copy(now, sums.bias) + mine.first)


cdef void pass_down(
    const GridBackward* d, const Block* b, size slot, Span steps, size rows, const Steps* target
) noexcept nogil:
    """The gradient of a span's input, which takes the place of the packed input before it is spread out."""
    cdef const Grid* g = b.grid
    cdef const Slot* weights = <const Slot*>resolve(b.now, g.slots) + slot
    cdef size t, row, all_gates = g.gates * g.hidden
    cdef Span mine = my_part(b.now, g.together, weights.inputs, LANES)
    cdef real* packed = at(b.now, g.packed_inputs) + mine.first
    cdef Product p = grid_product(
        b, rows, mine.count, all_gates, Matrix(at(b.now, d.dgates), d.bias_size, 1),
        Matrix(at(b.now, weights.weight) + mine.first * all_gates, 1, all_gates), packed, weights.inputs,
    )
    multiply(&p)
    for t in range(steps.first, steps.first + steps.count):
        for row in range(live_rows(b, t)):
            if slot % g.directions:
                add_row(packed, step_of(target, b, row, t) + mine.first, mine.count)
            else:
                copy_row(packed, step_of(target, b, row, t) + mine.first, mine.count)
            packed += weights.inputs


cdef void undo_slot(const GridBackward* d, const Block* b, size layer, size side) noexcept nogil:
    cdef const Grid* g = b.grid
    cdef Context* now = b.now
    cdef size slot = layer * g.directions + side, all_gates = g.gates * g.hidden, longest = b.lengths[0]
    cdef const real* recurrent = at(now, (<const Slot*>resolve(now, g.slots))[slot].recurrent)
    cdef real* dpeepholes = my_copy(now, (<const SlotGradients*>resolve(now, d.slot_gradients))[slot].peepholes)
    cdef Steps source = layer_input(b, layer, 0), above = layer_gradient(d, b, layer + 1)
    cdef Steps below = layer_gradient(d, b, layer)
    cdef bint backwards = not (side or g.reverse)
    cdef size n, i, t, rows, row, live, first_row
    cdef Span steps
    cdef Piece piece
    cdef Cell cell
    for i in range(piece_count(g)):
        piece = piece_of(d, i)
        pack_rows(
            Matrix(recurrent + b.units.first * all_gates + piece.first, 1, all_gates), 0, piece.count, piece.count,
            b.units.count, packed_piece(b, piece, False),
        )
        if AMX_BUILT and g.cut_weights:
            cut_packed(g.cut, packed_piece(b, piece, False), piece.count, b.units.count, packed_piece(b, piece, True))
    clear(at(now, g.balanced_recurrent), g.gates * balanced_right_size(g.hidden, b.units.count))
    for n in range((longest + g.span - 1) // g.span):
        steps = nth_span(Span(0, longest), g.span, n, backwards)
        first_row = rows_before(b, steps.first)
        rows = pack_steps(b, &source, steps, source.row, at(now, g.packed_inputs))
        row = rows if backwards else 0
        for i in range(steps.count):
            t = nth_span(steps, 1, i, backwards).first
            live = live_rows(b, t)
            row -= live if backwards else 0
            cell = cell_at(b, slot, first_row, row, live, b.units.first)
            cell.units, cell.dpeepholes = b.units.count, moved(dpeepholes, b.units.first)
            cell.dgates = at(now, d.dgates) + row * d.bias_size + b.units.first
            absorb(b, &above, t, side, state_of(b, 0, slot), live)
            undo_step(d, b, &cell, d.dh0 != 0 or t != (0 if backwards else longest - 1))
            row += 0 if backwards else live
        add_weight_gradients(d, b, slot, first_row, rows)
        sync(b)
        if below.data:
            pass_down(d, b, slot, steps, rows, &below)
            sync(b)


cdef void clear_sums(const GridBackward* d, Context* now) noexcept nogil:
    cdef const Grid* g = &d.grid
    cdef const SlotGradients* sums
    cdef size slot, all_gates = g.gates * g.hidden
    for slot in range(g.layers * g.directions):
        sums = <const SlotGradients*>resolve(now, d.slot_gradients) + slot
        clear_share(now, g.together, sums.weight, (<const Slot*>resolve(now, g.slots))[slot].inputs * all_gates)
        clear_share(now, g.together, sums.recurrent, g.hidden * all_gates)
        clear_share(now, g.together, sums.bias, d.bias_size)
        clear_share(now, g.together, sums.peepholes, 3 * g.hidden)
    if g.together:
        now.barrier(now)


cdef inline void clear_share(const Context* now, bint together, Partial partial, size count) noexcept nogil:
    cdef Span mine = my_part(now, together, count, LANES)
    clear(moved(my_copy(now, partial), mine.first), mine.count)


cdef void run_recurrent_backward(const void* arguments, Context* now) noexcept nogil:
    cdef const GridBackward* d = <const GridBackward*>arguments
    cdef const Grid* g = &d.grid
    cdef Block b
    cdef Steps steps
    cdef size layer, side
    clear_sums(d, now)
    b.grid = NULL
    while next_block(g, now, &b):
        exchange_states(&b, d.dh_final, d.dc_final, True)
        steps = Steps(moved(at(now, d.dy), b.first * g.width), g.width, 0, 0)
        for side in range(0 if g.sequence else g.directions):
            absorb(&b, &steps, 0, side, state_of(&b, 0, (g.layers - 1) * g.directions + side), b.count)
        for layer in range(g.layers - 1, -1, -1):
            for side in range(g.directions):
                undo_slot(d, &b, layer, side)
        exchange_states(&b, d.dh0, d.dc0, False)
        steps = layer_gradient(d, &b, 0)
        clear_padding(&b, &steps)


def recurrent_backward(GridBackward arguments):
    return command(run_recurrent_backward, &arguments, sizeof(arguments))


def recurrent_slot_gradients(SlotGradients slot):
    return (<char*>&slot)[:sizeof(slot)]
