# The grid of layers, directions and steps: its blocks of events, and where their steps and states lie.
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
    Ref balanced_weight  # each is present if it is constant and its products pair their terms
    Ref balanced_recurrent
    Ref narrow_recurrent  # present if a block of one event is to read it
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
    bint time_first  # whether x is [steps, events, features]
    bint training
    bint together
    bint lone_rows  # whether a block of one event may take `run_lone_row`
    int arithmetic
    int cut  # for the matrix unit
    size cut_weights  # if it keeps R cut too: how many elements behind the packed R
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
    Ref states  # [2, slots, block * hidden in whole vectors]
    Ref packed_inputs
    Ref order
    Ref packed_recurrent
    Ref tile
    Ref coded
    Ref ready_states  # the a of a step's products, cut or balanced
    Ref panel
    Ref pairs
    Ref balanced_recurrent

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
    return at(b.now, g.states) + (which * g.layers * g.directions + slot) * padded(g.block * g.hidden)


cdef inline real* kept_rows(const Block* b, Ref ref, size slot, size first_row, size length) noexcept nogil:
    """The packed rows of a span that starts at `first_row`."""
    cdef const Grid* g = b.grid
    cdef size row = (b.first * g.layers * g.directions + slot * b.count) * g.steps + first_row
    return moved(at(b.now, ref), row * length if g.training else 0)


cdef inline Steps layer_input(const Block* b, size layer, size first_step) noexcept nogil:
    """The input of a layer, which for `layers` is the result."""
    cdef const Grid* g = b.grid
    cdef size features = (<const Slot*>resolve(b.now, g.slots)).inputs
    if layer == 0 and g.time_first:
        return Steps(at(b.now, g.x) + b.first * features, features, g.events.fixed * features, 0)
    if layer == 0:
        return whole_steps(b, at(b.now, g.x), features)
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


cdef size pack_steps(const Block* b, const Steps* source, Span steps, size n, real* packed) noexcept nogil:
    """Copy the live rows of a span one after another, and return their number."""
    cdef size t, row, live, total = 0
    for t in range(steps.first, steps.first + steps.count):
        live = live_rows(b, t)
        for row in range(b.rows.first, min(live, b.rows.first + b.rows.count)):
            copy_row(step_of(source, b, row, t), packed + (total + row) * n, n)
        total += live
    return total


cdef inline void emit(const Block* b, const Steps* target, size t, size side, const real* h, size rows) noexcept nogil:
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
