# The grid of grid.pxi, forward.

# R as the steps read it. The last two may be NULL.
cdef struct Forms:
    real* packed
    real* balanced
    real* narrow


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
    p.arithmetic, p.cut, p.pairs = g.arithmetic, g.cut, at(b.now, g.pairs)
    return p


cdef inline size part_column(const Grid* g, int stage, size unit) noexcept nogil:
    """The column of the packed weights at which a part starts. Every stage has room for whole parts."""
    cdef size rounded = (g.hidden + g.part - 1) // g.part * g.part if stage else 0
    return g.stages[stage].first_gate * rounded + g.stages[stage].gates * unit


cdef inline size part_offset(const Grid* g, int stage, size unit) noexcept nogil:
    return part_column(g, stage, unit) * depth_of(g, g.hidden)


cdef inline size cut_part_offset(const Grid* g, int stage, size unit) noexcept nogil:
    return g.cut_weights + cut_size(g.cut, part_column(g, stage, unit), depth_of(g, g.hidden) - (g.cut == WORDS))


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
            if AMX_BUILT and g.cut_weights:
                cut_packed(
                    g.cut, packed + part_offset(g, stage, unit), depth, s.gates * n,
                    packed + cut_part_offset(g, stage, unit),
                )
            unit += n


cdef inline size balanced_offset(const Grid* g, int stage, size unit) noexcept nogil:
    return balanced_right_size(g.hidden, part_column(g, stage, unit))


cdef inline void forget_balanced(const Grid* g, Span units, real* balanced) noexcept nogil:
    cdef size count
    cdef int stage
    for stage in range(g.stage_count):
        count = balanced_right_size(g.hidden, g.stages[stage].gates * units.count)
        clear(moved(balanced, balanced_offset(g, stage, units.first)), count)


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


cdef void take_step(
    const Block* b, const Cell* whole, const Forms* r, Ref coding, bint from_zero, bint odd
) noexcept nogil:
    """Odd steps take the weights in reverse order, starting with those that are still in cache.

    A few rows have too little gate maths in one part to hide its latency, and so do all their products first.
    """
    cdef const Grid* g = b.grid
    cdef size i, unit, columns, H = g.hidden, parts = (b.units.count + g.part - 1) // g.part
    cdef size part_size = g.gates * g.part * whole.rows
    cdef bint few = whole.rows <= FEW_ROWS, may_pair = g.pairs != 0 and g.ready_states != 0
    cdef int stage, phase
    cdef real* narrow
    cdef Cell s
    cdef Product p
    if b.units.count == H:
        copy_row(whole.h, whole.previous, whole.rows * H)
    else:
        copy_rows(whole.h + b.units.first, H, whole.previous + b.units.first, H, whole.rows, b.units.count)
    for stage in range(g.stage_count):
        sync(b)
        p = product_of_rows(b, whole.extra if stage else whole.previous, whole.rows, H, coding)
        columns = g.stages[stage].gates * b.units.count
        p.depth, p.reverse = 0 if from_zero and not coding else p.depth, odd
        if p.cut and not cut_pays(p.cut, p.rows, columns, p.depth, g.cut_weights > 0):
            p.cut = UNCUT
        if AMX_BUILT and p.cut:
            p.ready_a = at(b.now, g.ready_states)
            cut_left(p.cut, p.a, p.rows, p.depth - (p.cut == WORDS), at(b.now, g.ready_states))
        if PAIRS_BUILT and may_pair and pairs_pay(p.rows, columns, p.depth, r.balanced != NULL):
            p.ready_a = at(b.now, g.ready_states)
            balance_left(p.a, p.rows, H, at(b.now, g.ready_states))
        else:
            p.pairs = NULL
        for phase in range(1 + few):
            for i in range(parts):
                unit = b.units.first + (parts - 1 - i if odd else i) * g.part
                s = part_of(whole, unit, min(g.part, H - unit))
                s.tile += few * i * part_size
                if phase == 0:
                    p.columns = p.c_row = g.stages[stage].gates * s.units
                    p.b.data, p.c = r.packed + part_offset(g, stage, unit), s.tile
                    p.cut_b = r.packed + cut_part_offset(g, stage, unit) if p.cut and g.cut_weights else NULL
                    p.balanced = moved(r.balanced, balanced_offset(g, stage, unit))
                    narrow = moved(r.narrow, narrow_size(H, part_column(g, stage, unit)))
                    if not narrow or not multiply_narrow(&p, narrow):
                        multiply(&p)
                if phase == few:
                    advance(g.stages[stage].kind, &s)


cdef void run_lone_row(
    const Block* b, size slot, const Forms* r, Span steps, bint backwards, size from_zero, const Steps* target
) noexcept nogil:
    """`take_step` for all of a span, where short steps wait for one another and bookkeeping would take half the time.

    The parts make up one packed matrix, and the state is read where it lies. Step `from_zero` needs no product.
    """
    cdef const Grid* g = b.grid
    cdef size i, t, H = g.hidden, all_gates = g.gates * H
    cdef Cell s = cell_at(b, slot, 0, 0, 1, 0)
    cdef real* gates = s.gates
    cdef Product p = product(1, all_gates, H, Matrix(s.h, H, 1), Matrix(r.packed, 0, 0), s.tile, all_gates, NULL)
    cdef Part part = Part(0, 1, 0, H, p.a, p.c, NULL, 0, no_finish())
    cdef Segment terms
    s.previous = s.h
    for i in range(steps.count):
        t = nth_span(steps, 1, i, backwards).first
        p.reverse, terms = t & 1, Segment(0, 0, 0 if t == from_zero else H)
        if not r.narrow or t == from_zero or not multiply_narrow(&p, r.narrow):
            multiply_block(&p, &part, &terms, 1)
        s.gates = gates + (t - steps.first) * all_gates
        advance_lone_row(g.stages[0].kind, &s, g.part)
        emit(b, target, t, slot % g.directions, s.h, 1)


cdef inline bint is_bounded_row(const Block* b, size slot) noexcept nogil:
    """Whether a block is one event whose state starts between -1 and 1, as narrow weights need it to stay."""
    cdef const Grid* g = b.grid
    cdef const real* h = moved(at(b.now, g.h0), (b.first * g.layers * g.directions + slot) * g.hidden)
    cdef vec largest = v_zero()
    cdef size i
    for i in range(v_count(g.hidden) if h else 0):
        largest = v_max(v_abs(v_get(h, i, g.hidden)), largest)
    return b.count == 1 and (not h or v_largest(largest) <= 1)


cdef void run_slot(const Block* b, size layer, size side, Span window) noexcept nogil:
    cdef const Grid* g = b.grid
    cdef Context* now = b.now
    cdef size slot = layer * g.directions + side, all_gates = g.gates * g.hidden
    cdef const Slot* weights = <const Slot*>resolve(now, g.slots) + slot
    cdef Steps source = layer_input(b, layer, window.first), target = layer_input(b, layer + 1, window.first)
    cdef bint backwards = side or g.reverse, constant = weights.packed_recurrent != 0
    cdef Forms r = Forms(
        at(now, weights.packed_recurrent if constant else g.packed_recurrent),
        at(now, weights.balanced_recurrent if constant else g.balanced_recurrent),
        at(now, weights.narrow_recurrent if is_bounded_row(b, slot) else 0),
    )
    cdef Matrix weight = Matrix(at(now, weights.weight), 0 if constant else all_gates, not constant)
    cdef Span steps, columns = my_part(now, g.together, all_gates, PANEL)
    cdef size n, i, t, rows, row, live, first_row, from_zero = -1 if g.h0 else b.lengths[0] - 1 if backwards else 0
    cdef bint lone = g.lone_rows and b.count == 1
    cdef real* x = at(now, g.packed_inputs)
    cdef Product p
    cdef Cell cell
    if not constant:
        pack_gates(g, at(now, weights.recurrent), b.units, r.packed)
        forget_balanced(g, b.units, r.balanced)
    for n in range((window.count + b.span - 1) // b.span):
        steps = nth_span(window, b.span, n, backwards)
        first_row = rows_before(b, steps.first)
        if lone and source.row == weights.inputs:
            x, rows = step_of(&source, b, 0, steps.first), steps.count
        else:
            rows = pack_steps(b, &source, steps, weights.inputs, x)
        sync(b)
        p = product_of_rows(b, x, rows, weights.inputs, weights.input_coding)
        p.columns, p.b = columns.count, from_column(weight, columns.first, p.depth)
        p.c, p.c_row = kept_rows(b, g.gate_values, slot, first_row, all_gates) + columns.first, all_gates
        p.add = at(now, weights.bias) + columns.first
        p.balanced = moved(at(now, weights.balanced_weight), balanced_right_size(p.depth, columns.first))
        multiply(&p)
        if lone:
            run_lone_row(b, slot, &r, steps, backwards, from_zero, &target)
            continue
        row = rows if backwards else 0
        for i in range(steps.count):
            t = nth_span(steps, 1, i, backwards).first
            live = live_rows(b, t)
            cell = cell_at(b, slot, first_row, row - live if backwards else row, live, 0)
            take_step(b, &cell, &r, weights.state_coding, t == from_zero, t & 1)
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


def pack_recurrent(dict fields, size_t recurrent, size_t packed):
    """Pack constant recurrent weights, given by address."""
    cdef Grid g
    g.hidden, g.gates, g.part, g.arithmetic = fields["hidden"], fields["gates"], fields["part"], fields["arithmetic"]
    g.stage_count, g.stages = fields["stage_count"], fields["stages"]
    g.cut, g.cut_weights = fields["cut"], fields["cut_weights"]
    pack_gates(&g, <real*>recurrent, Span(0, g.hidden), <real*>packed)
