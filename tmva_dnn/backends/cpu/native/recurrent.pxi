# The grid of layers, directions and steps, forward.
#
# Events go through it in blocks, sorted by length, so that the live events of a step are the block's first rows and
# padding costs nothing. The rows of all steps follow one another in "packed" buffers, on which the input product is
# one large product for a span of steps. Threads take blocks of their own events or, for large weights, go `together`
# through each block, each with its share of the hidden units.

cpdef enum:
    FEW_ROWS = 2

# The recurrent product of a stage covers `gates` gates from `first_gate` on.
cdef struct Stage:
    int kind
    int first_gate
    int gates

# One layer and direction. `packed_recurrent` is present if the weights are constant; `weight` is then packed too.
cdef struct Slot:
    size inputs
    Ref weight
    Ref recurrent
    Ref packed_recurrent
    Ref bias
    Ref peepholes
    Ref input_coding  # both are present if the products are of bytes
    Ref state_coding

cdef struct Grid:
    Extent events
    size steps
    size hidden
    size gates
    size width
    size layers
    size directions
    bint reverse
    bint sequence
    bint training
    bint together
    int arithmetic
    size block  # events
    size span  # steps with one input product
    size window  # steps that a layer takes before the next one starts
    size part  # hidden units whose gates are packed side by side, and finished while the product is in cache
    int stage_count
    Stage stages[2]
    CellOptions options[2]
    Ref slots
    Ref x
    Ref lengths
    Ref h0
    Ref c0
    Ref y
    Ref h_final
    Ref c_final
    # Kept for all events, steps and slots in training; otherwise scratch for one span or window of a block.
    Ref gate_values
    Ref previous
    Ref extra
    Ref between
    # Scratch
    Ref states  # [2, slots, block, hidden]
    Ref packed_inputs
    Ref order
    Ref packed_recurrent
    Ref tile
    Ref coded
    Ref panel

# A block on its way through the grid.
cdef struct Block:
    const Grid* grid
    Context* now
    size first
    size count
    size span  # at inference, a block with fewer events has room for more steps than the grid's
    size window
    const int32_t* order  # the event of each row, counted from `first`
    const int32_t* lengths  # falling
    Span rows  # those that this thread copies
    Span units  # those that this thread computes

# Where step t of the block's event e lies: data + e * event + (t - first_step) * row.
cdef struct Steps:
    real* data
    size event
    size row
    size first_step


cdef inline real* step_of(const Steps* steps, const Block* b, size row, size t) noexcept nogil:
    return steps.data + b.order[row] * steps.event + (t - steps.first_step) * steps.row


cdef inline Steps whole_steps(const Block* b, real* data, size row) noexcept nogil:
    return Steps(moved(data, b.first * b.grid.steps * row), b.grid.steps * row, row, 0)


cdef inline void sync(const Block* b) noexcept nogil:
    if b.grid.together:
        b.now.barrier(b.now)


cdef inline size live_rows(const Block* b, size t) noexcept nogil:
    cdef size live = b.count
    while live and b.lengths[live - 1] <= t:
        live -= 1
    return live


cdef inline size rows_before(const Block* b, size t) noexcept nogil:
    """The packed row at which step t starts."""
    cdef size row, total = 0
    for row in range(b.count):
        total += min(t, b.lengths[row])
    return total


cdef inline real* state_of(const Block* b, int which, size slot) noexcept nogil:
    cdef const Grid* g = b.grid
    return at(b.now, g.states) + (which * g.layers * g.directions + slot) * g.block * g.hidden


cdef inline real* kept_rows(const Block* b, Ref ref, size slot, size first_row, size length) noexcept nogil:
    """The packed rows of a span that starts at `first_row`."""
    cdef const Grid* g = b.grid
    cdef size row = (b.first * g.layers * g.directions + slot * b.count) * g.steps + first_row
    return moved(at(b.now, ref), row * length if g.training else 0)


cdef inline Steps layer_input(const Block* b, size layer, size first_step) noexcept nogil:
    """The input of a layer, which for `layers` is the result."""
    cdef const Grid* g = b.grid
    if layer == 0:
        return whole_steps(b, at(b.now, g.x), (<const Slot*>resolve(b.now, g.slots)).inputs)
    if layer == g.layers:
        return whole_steps(b, at(b.now, g.y) if g.sequence else NULL, g.width)
    cdef size start = b.first * (g.layers - 1) + (layer - 1) * b.count if g.training else layer % 2 * g.block
    return Steps(at(b.now, g.between) + start * g.window * g.width, b.window * g.width, g.width, first_step)


cdef inline Span nth_span(Span steps, size span, size n, bint backwards) noexcept nogil:
    cdef size count = min(span, steps.count - n * span)
    return Span(steps.first + (steps.count - n * span - count if backwards else n * span), count)


cdef bint next_block(const Grid* g, Context* now, Block* b) noexcept nogil:
    """Move on to this thread's next block, which starts out with a null grid, and sort its events by length."""
    cdef Span events = rows_to_read(now, g.together, g.events)
    cdef int32_t* order = <int32_t*>resolve(now, g.order)
    cdef int32_t* lengths = order + g.block
    cdef size e, row, length
    b.first = b.first + b.count if b.grid else events.first
    b.count = even_blocks(events.first + events.count - b.first, g.block)
    for e in range(b.count):
        row, length = e, real_length(<int32_t*>resolve(now, g.lengths), b.first + e, g.steps)
        while row and lengths[row - 1] < length:
            order[row], lengths[row] = order[row - 1], lengths[row - 1]
            row -= 1
        order[row], lengths[row] = e, length
    b.grid, b.now, b.order, b.lengths = g, now, order, lengths
    b.span = g.span if g.training else g.span * g.block // max(b.count, 1)
    b.window = b.span if g.window < g.steps else g.window
    b.rows, b.units = my_part(now, g.together, b.count, 1), my_part(now, g.together, g.hidden, g.part)
    return b.count > 0


cdef void exchange_states(const Block* b, Ref h, Ref c, bint inward) noexcept nogil:
    """Copy this thread's units from or to arrays [events, slots, hidden]. An absent source counts as zero."""
    cdef const Grid* g = b.grid
    cdef size which, slot, row, slots = g.layers * g.directions
    cdef real* inner
    cdef real* outer
    for which in range(2 if g.stages[0].kind == LSTM else 1):
        outer = moved(at(b.now, c if which else h), b.units.first)
        for slot in range(slots if outer or inward else 0):
            for row in range(b.count):
                inner = state_of(b, which, slot) + row * g.hidden + b.units.first
                if not outer:
                    clear(inner, b.units.count)
                elif inward:
                    copy_row(outer + ((b.first + b.order[row]) * slots + slot) * g.hidden, inner, b.units.count)
                else:
                    copy_row(inner, outer + ((b.first + b.order[row]) * slots + slot) * g.hidden, b.units.count)


cdef void clear_padding(const Block* b, const Steps* steps) noexcept nogil:
    cdef size row
    for row in range(b.rows.first, b.rows.first + b.rows.count if steps.data else 0):
        clear(step_of(steps, b, row, b.lengths[row]), (b.grid.steps - b.lengths[row]) * steps.row)


cdef size pack_steps(const Block* b, const Steps* source, Span steps, real* packed) noexcept nogil:
    """Copy the live rows of a span one after another, and return their number."""
    cdef size t, row, live, total = 0
    for t in range(steps.first, steps.first + steps.count):
        live = live_rows(b, t)
        for row in range(b.rows.first, min(live, b.rows.first + b.rows.count)):
            copy_row(step_of(source, b, row, t), packed + (total + row) * source.row, source.row)
        total += live
    return total


cdef void emit(const Block* b, const Steps* target, size t, size side, const real* h, size rows) noexcept nogil:
    """Merge this thread's units of one direction's states into a layer's output."""
    cdef size row, H = b.grid.hidden
    cdef bint summed = side and b.grid.width == H
    cdef real* y
    for row in range(rows if target.data else 0):
        y = step_of(target, b, row, t) + (0 if summed else side * H) + b.units.first
        if summed:
            add_row(h + row * H + b.units.first, y, b.units.count)
        else:
            copy_row(h + row * H + b.units.first, y, b.units.count)


cdef inline size depth_of(const Grid* g, size terms) noexcept nogil:
    return terms if g.arithmetic == NUMBERS else coded_depth(terms)


cdef inline Product product_of_rows(const Block* b, const real* x, size rows, size n, Ref coding) noexcept nogil:
    """A product whose a is the rows at x, or their codes. The caller fills in b and c."""
    cdef const Grid* g = b.grid
    cdef size depth = depth_of(g, n)
    if coding:
        code_rows(x, rows, n, at(b.now, coding), at(b.now, g.coded))
        x = at(b.now, g.coded)
    cdef Product p = product(rows, 0, depth, Matrix(x, depth, 1), Matrix(NULL, 0, 0), NULL, 0, at(b.now, g.panel))
    p.arithmetic = g.arithmetic
    return p


cdef inline size part_offset(const Grid* g, int stage, size unit) noexcept nogil:
    """Where the packed weights of a part start. Every stage has room for whole parts."""
    cdef size rounded = (g.hidden + g.part - 1) // g.part * g.part if stage else 0
    return (g.stages[stage].first_gate * rounded + g.stages[stage].gates * unit) * depth_of(g, g.hidden)


cdef void pack_gates(const Grid* g, const real* recurrent, Span units, real* packed) noexcept nogil:
    """Pack each part as a matrix [hidden, gates of the stage * units of the part]."""
    cdef real line[4 * PANEL]
    cdef size k, n, unit, gate, H = g.hidden, depth = depth_of(g, H)
    cdef int stage
    cdef Stage s
    for stage in range(g.stage_count):
        s, unit = g.stages[stage], units.first
        while unit < units.first + units.count:
            n = min(g.part, H - unit)
            for k in range(depth):
                for gate in range(s.gates):
                    copy_row(recurrent + (k * g.gates + s.first_gate + gate) * H + unit, line + gate * n, n)
                pack_rows(Matrix(&line[0], 0, 1), k, 1, depth, s.gates * n, packed + part_offset(g, stage, unit))
            unit += n


cdef inline Cell cell_at(const Block* b, size slot, size first_row, size row, size rows, size unit) noexcept nogil:
    """The cell's view of one step, which starts at `row` within the span that starts at `first_row`."""
    cdef const Grid* g = b.grid
    cdef const Slot* weights = <const Slot*>resolve(b.now, g.slots) + slot
    cdef size H = g.hidden
    return Cell(
        &g.options[slot % g.directions], rows, 0, 0, H, g.training,
        kept_rows(b, g.gate_values, slot, first_row, g.gates * H) + row * g.gates * H + unit,
        at(b.now, g.tile), state_of(b, 0, slot) + unit, state_of(b, 1, slot) + unit,
        kept_rows(b, g.previous, slot, first_row, H) + row * H + unit,
        moved(kept_rows(b, g.extra, slot, first_row, H), row * H + unit),
        at(b.now, weights.bias) + g.gates * H + unit, moved(at(b.now, weights.peepholes), unit), NULL, NULL,
    )


cdef inline Cell part_of(const Cell* whole, size unit, size units) noexcept nogil:
    cdef Cell s = whole[0]
    s.units, s.gates, s.h, s.c, s.previous = units, s.gates + unit, s.h + unit, s.c + unit, s.previous + unit
    s.extra, s.linear_bias, s.peepholes = moved(s.extra, unit), s.linear_bias + unit, moved(s.peepholes, unit)
    return s


cdef void take_step(
    const Block* b, const Cell* whole, const real* packed, Ref coding, bint from_zero, bint odd
) noexcept nogil:
    """Odd steps take the parts in reverse order, starting with the weights that are still in cache.

    A few rows have too little gate maths in one part to hide its latency, and so do all their products first.
    """
    cdef const Grid* g = b.grid
    cdef size row, i, unit, H = g.hidden, parts = (b.units.count + g.part - 1) // g.part
    cdef size part_size = g.gates * g.part * whole.rows
    cdef bint few = whole.rows <= FEW_ROWS
    cdef int stage, phase
    cdef Cell s
    cdef Product p
    for row in range(whole.rows):
        copy_row(whole.h + row * H + b.units.first, whole.previous + row * H + b.units.first, b.units.count)
    for stage in range(g.stage_count):
        sync(b)
        p = product_of_rows(b, whole.extra if stage else whole.previous, whole.rows, H, coding)
        p.depth, p.reverse = 0 if from_zero and not coding else p.depth, odd
        for phase in range(1 + few):
            for i in range(parts):
                unit = b.units.first + (parts - 1 - i if odd else i) * g.part
                s = part_of(whole, unit, min(g.part, H - unit))
                s.tile += few * i * part_size
                if phase == 0:
                    p.columns = p.c_row = g.stages[stage].gates * s.units
                    p.b.data, p.c = packed + part_offset(g, stage, unit), s.tile
                    multiply(&p)
                if phase == few:
                    advance(g.stages[stage].kind, &s)


cdef void run_slot(const Block* b, size layer, size side, Span window) noexcept nogil:
    cdef const Grid* g = b.grid
    cdef Context* now = b.now
    cdef size slot = layer * g.directions + side, all_gates = g.gates * g.hidden
    cdef const Slot* weights = <const Slot*>resolve(now, g.slots) + slot
    cdef Steps source = layer_input(b, layer, window.first), target = layer_input(b, layer + 1, window.first)
    cdef bint backwards = side or g.reverse, constant = weights.packed_recurrent != 0
    cdef real* packed = at(now, weights.packed_recurrent if constant else g.packed_recurrent)
    cdef Matrix weight = Matrix(at(now, weights.weight), 0 if constant else all_gates, not constant)
    cdef Span steps, columns = my_part(now, g.together, all_gates, PANEL)
    cdef size n, i, t, rows, row, live, first_row, opening = b.lengths[0] - 1 if backwards else 0
    cdef Product p
    cdef Cell cell
    if not constant:
        pack_gates(g, at(now, weights.recurrent), b.units, packed)
    for n in range((window.count + b.span - 1) // b.span):
        steps = nth_span(window, b.span, n, backwards)
        first_row, rows = rows_before(b, steps.first), pack_steps(b, &source, steps, at(now, g.packed_inputs))
        sync(b)
        p = product_of_rows(b, at(now, g.packed_inputs), rows, weights.inputs, weights.input_coding)
        p.columns, p.b = columns.count, from_column(weight, columns.first, p.depth)
        p.c, p.c_row = kept_rows(b, g.gate_values, slot, first_row, all_gates) + columns.first, all_gates
        p.add = at(now, weights.bias) + columns.first
        multiply(&p)
        row = rows if backwards else 0
        for i in range(steps.count):
            t = nth_span(steps, 1, i, backwards).first
            live = live_rows(b, t)
            cell = cell_at(b, slot, first_row, row - live if backwards else row, live, 0)
            take_step(b, &cell, packed, weights.state_coding, not g.h0 and t == opening, t & 1)
            emit(b, &target, t, side, cell.h, live)
            row += -live if backwards else live
        sync(b)


cdef void run_recurrent(const void* arguments, Context* now) noexcept nogil:
    cdef const Grid* g = <const Grid*>arguments
    cdef Block b
    cdef Steps result
    cdef size n, layer, side
    b.grid = NULL
    while next_block(g, now, &b):
        exchange_states(&b, g.h0, g.c0, True)
        for n in range((b.lengths[0] + b.window - 1) // b.window):
            for layer in range(g.layers):
                for side in range(g.directions):
                    run_slot(&b, layer, side, nth_span(Span(0, b.lengths[0]), b.window, n, g.reverse))
        exchange_states(&b, g.h_final, g.c_final, False)
        if g.sequence:
            result = layer_input(&b, g.layers, 0)
            clear_padding(&b, &result)
        else:
            result = Steps(moved(at(now, g.y), b.first * g.width), g.width, 0, 0)
            for side in range(g.directions):
                emit(&b, &result, 0, side, state_of(&b, 0, (g.layers - 1) * g.directions + side), b.count)


def recurrent(Grid arguments):
    return command(run_recurrent, &arguments, sizeof(arguments))


def recurrent_slot(Slot slot):
    return (<char*>&slot)[:sizeof(slot)]


def pack_recurrent(size hidden, size gates, size part, int arithmetic, stages, size_t recurrent, size_t packed):
    """Pack constant recurrent weights, given by address."""
    cdef Grid g
    g.hidden, g.gates, g.part, g.arithmetic, g.stage_count = hidden, gates, part, arithmetic, len(stages)
    for i, stage in enumerate(stages):
        g.stages[i] = stage
    pack_gates(&g, <real*>recurrent, Span(0, hidden), <real*>packed)
