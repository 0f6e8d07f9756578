# The gate maths of the recurrent cells, on up to a panel's worth of hidden units of one step.
#
# A plain cell keeps its gates' values for backward. One with ONNX's options keeps their arguments, since not every
# activation's slope follows from its value.

cdef enum:
    VANILLA
    LSTM
    LINEAR_GRU
    GRU_GATES  # a GRU that resets first takes two stages, with a product before each
    GRU_CANDIDATE

CELL_STAGES = "rnn lstm linear_gru gru_gates gru_candidate".split()

cdef struct CellOptions:
    bint plain
    bint coupled
    double clip
    Function functions[3]

# Pointers are to the first unit of the first row. Rows of h, c, previous and extra are `hidden` long.
cdef struct Cell:
    const CellOptions* options
    size rows
    size units
    size limit  # of the units that a vector may touch; where the compiler sees that it is whole, no mask is needed
    size hidden
    bint keep  # whether backward will follow
    real* gates  # [rows, gates, hidden]: x W + b on entry
    real* tile  # [rows, gates of the stage, units]: h R
    real* h  # the state, or in backward its gradient
    real* c
    real* previous  # h before this step
    real* extra  # for backward. LSTM: c before this step; linear GRU: h R + b'; the other GRU: r h
    const real* linear_bias
    const real* peepholes
    real* dgates  # rows as long as the bias
    real* dpeepholes

cdef struct Gate:
    vec value
    vec slope


cdef inline Cell part_of(const Cell* whole, size unit, size units) noexcept nogil:
    cdef Cell s = whole[0]
    s.units, s.gates, s.h, s.c, s.previous = units, s.gates + unit, s.h + unit, s.c + unit, s.previous + unit
    s.extra, s.linear_bias, s.peepholes = moved(s.extra, unit), s.linear_bias + unit, moved(s.peepholes, unit)
    return s


cdef inline vec open_gate(bint plain, const Cell* s, int which, int usual, real* kept, size i, vec a) noexcept nogil:
    cdef const CellOptions* o = s.options
    cdef vec y
    if plain:
        y = v_gate(a) if usual == SIGMOID else v_tanh(a)
    else:
        y = any_value(&o.functions[which], v_clamp(a, -o.clip, o.clip))
    if kept:
        v_put(kept, i, s.limit, y if plain else a)
    return y


cdef inline Gate with_slope(const Function* f, vec x) noexcept nogil:
    cdef vec y = any_value(f, x)
    return Gate(y, any_slope(f, y if f.from_output else x))


cdef inline Gate kept_gate(bint plain, const Cell* s, int which, int usual, const real* kept, size i) noexcept nogil:
    cdef const CellOptions* o = s.options
    cdef vec v = v_get(kept, i, s.limit)
    if plain:
        return Gate(v, common_slope(usual, v))
    cdef Gate gate = with_slope(&o.functions[which], v_clamp(v, -o.clip, o.clip))
    return Gate(gate.value, v_if_greater(v_abs(v), v_splat(o.clip), v_zero(), gate.slope))


cdef inline vec peep(bint plain, const Cell* s, int which, size i, vec c, vec a) noexcept nogil:
    if plain or not s.peepholes:
        return a
    return v_fma(v_get(s.peepholes + which * s.hidden, i, s.limit), c, a)


cdef inline vec argument(const Cell* s, const real* gates, const real* tile, int gate, size i) noexcept nogil:
    return v_get(gates + gate * s.hidden, i, s.limit) + v_get(tile + gate * s.units, i, s.limit)


cdef inline void advance_lstm(bint second, bint plain, const Cell* s, size row, size i) noexcept nogil:
    cdef size n = s.limit, H = s.hidden
    cdef real* gates = s.gates + row * 4 * H
    cdef real* kept = gates if s.keep else NULL
    cdef const real* tile = s.tile + row * 4 * s.units
    cdef vec c = v_get(s.c + row * H, i, n), a, enter, stay
    if second:
        a = peep(plain, s, 2, i, c, argument(s, gates, tile, 3, i))
        c = v_tanh(c) if plain else any_value(&s.options.functions[2], c)
        v_put(s.h + row * H, i, n, open_gate(plain, s, 0, SIGMOID, moved(kept, 3 * H), i, a) * c)
        return
    enter, stay, a = argument(s, gates, tile, 0, i), argument(s, gates, tile, 1, i), argument(s, gates, tile, 2, i)
    enter = open_gate(plain, s, 0, SIGMOID, kept, i, peep(plain, s, 0, i, c, enter))
    stay = open_gate(plain, s, 0, SIGMOID, moved(kept, H), i, peep(plain, s, 1, i, c, stay))
    if s.keep:
        v_put(s.extra + row * H, i, n, c)
    if not plain and s.options.coupled:
        stay = v_splat(1) - enter
    v_put(s.c + row * H, i, n, v_fma(stay, c, enter * open_gate(plain, s, 1, TANH, moved(kept, 2 * H), i, a)))


cdef inline void advance_gru(bint second, int stage, bint plain, const Cell* s, size row, size i) noexcept nogil:
    """A linear GRU's first half leaves the candidate's argument in c, for which a GRU has no other use."""
    cdef size n = s.limit, H = s.hidden
    cdef real* gates = s.gates + row * 3 * H
    cdef real* kept = gates if s.keep or stage == GRU_GATES else NULL
    cdef const real* tile = s.tile + row * s.units * (3 if stage == LINEAR_GRU else 2 if stage == GRU_GATES else 1)
    cdef vec h = v_get(s.previous + row * H, i, n), a = v_get(gates + 2 * H, i, n), r, z, linear, candidate
    if second or stage == GRU_CANDIDATE:
        if second:
            z = open_gate(plain, s, 0, SIGMOID, moved(kept, H), i, argument(s, gates, tile, 1, i))
            a = v_get(s.c + row * H, i, n)
        else:
            z, a = kept_gate(plain, s, 0, SIGMOID, gates + H, i).value, a + v_get(tile, i, n)
        candidate = open_gate(plain, s, 1, TANH, moved(kept, 2 * H), i, a)
        v_put(s.h + row * H, i, n, v_fma(z, h - candidate, candidate))
        return
    r = open_gate(plain, s, 0, SIGMOID, kept, i, argument(s, gates, tile, 0, i))
    if stage == GRU_GATES:
        open_gate(plain, s, 0, SIGMOID, gates + H, i, argument(s, gates, tile, 1, i))
        v_put(s.extra + row * H, i, n, r * h)
        return
    linear = v_get(tile + 2 * s.units, i, n) + v_get(s.linear_bias, i, s.units)
    if s.keep:
        v_put(s.extra + row * H, i, n, linear)
    v_put(s.c + row * H, i, n, v_fma(r, linear, a))


cdef inline void retreat_lstm(bint plain, const Cell* s, size row, size i) noexcept nogil:
    cdef size n = s.limit, H = s.hidden
    cdef const real* gates = s.gates + row * 4 * H
    cdef real* dgates = s.dgates + row * 4 * H
    cdef Gate enter = kept_gate(plain, s, 0, SIGMOID, gates, i), stay = kept_gate(plain, s, 0, SIGMOID, gates + H, i)
    cdef Gate new = kept_gate(plain, s, 1, TANH, gates + 2 * H, i), squashed
    cdef Gate leave = kept_gate(plain, s, 0, SIGMOID, gates + 3 * H, i)
    cdef vec before = v_get(s.extra + row * H, i, n), dh = v_get(s.h + row * H, i, n), gain = new.value
    if not plain and s.options.coupled:
        stay, gain = Gate(v_splat(1) - enter.value, v_zero()), new.value - before
    cdef vec c = v_fma(stay.value, before, enter.value * new.value)
    if plain:
        squashed.value = v_tanh(c)
        squashed.slope = common_slope(TANH, squashed.value)
    else:
        squashed = with_slope(&s.options.functions[2], c)
    cdef vec dao = dh * squashed.value * leave.slope
    cdef vec dc = peep(plain, s, 2, i, dao, v_fma(dh * leave.value, squashed.slope, v_get(s.c + row * H, i, n)))
    cdef vec dai = dc * gain * enter.slope, daf = dc * before * stay.slope
    v_put(s.c + row * H, i, n, peep(plain, s, 0, i, dai, peep(plain, s, 1, i, daf, dc * stay.value)))
    v_put(dgates, i, n, dai)
    v_put(dgates + H, i, n, daf)
    v_put(dgates + 2 * H, i, n, dc * enter.value * new.slope)
    v_put(dgates + 3 * H, i, n, dao)
    if not plain and s.dpeepholes:
        v_put(s.dpeepholes, i, n, v_fma(dai, before, v_get(s.dpeepholes, i, n)))
        v_put(s.dpeepholes + H, i, n, v_fma(daf, before, v_get(s.dpeepholes + H, i, n)))
        v_put(s.dpeepholes + 2 * H, i, n, v_fma(dao, c, v_get(s.dpeepholes + 2 * H, i, n)))


cdef inline void retreat_gru(int stage, bint plain, const Cell* s, size row, size i) noexcept nogil:
    """Leaves in h the part of its gradient that passes no product. GRU_GATES finds the gradient of r h in the tile."""
    cdef size n = s.limit, H = s.hidden
    cdef const real* gates = s.gates + row * 3 * H
    cdef real* dgates = s.dgates + row * H * (4 if stage == LINEAR_GRU else 3)
    cdef vec h = v_get(s.previous + row * H, i, n), dh = v_get(s.h + row * H, i, n), d
    cdef Gate r = kept_gate(plain, s, 0, SIGMOID, gates, i), z, candidate
    if stage == GRU_GATES:
        d = v_get(s.tile + row * s.units, i, n)
        v_put(dgates, i, n, d * h * r.slope)
        v_put(s.h + row * H, i, n, v_fma(d, r.value, dh))
        return
    z, candidate = kept_gate(plain, s, 0, SIGMOID, gates + H, i), kept_gate(plain, s, 1, TANH, gates + 2 * H, i)
    d = dh * (v_splat(1) - z.value) * candidate.slope
    v_put(s.h + row * H, i, n, dh * z.value)
    v_put(dgates + H, i, n, dh * (h - candidate.value) * z.slope)
    v_put(dgates + 2 * H, i, n, d)
    if stage == LINEAR_GRU:
        v_put(dgates, i, n, d * v_get(s.extra + row * H, i, n) * r.slope)
        v_put(dgates + 3 * H, i, n, d * r.value)


cdef enum:
    BACKWARD
    FORWARD
    SECOND_HALF  # of a forward step. Two short chains of dependent instructions overlap better than one long one.


cdef inline void visit(int way, int stage, bint plain, const Cell* s, size row, size i) noexcept nogil:
    cdef size start = row * s.hidden
    cdef real* gates = s.gates + start
    cdef vec v
    if stage == VANILLA and way != BACKWARD:
        v = argument(s, gates, s.tile + row * s.units, 0, i)
        v = open_gate(plain, s, 0, TANH, gates if s.keep else NULL, i, v)
        v_put(s.h + start, i, s.limit, v)
    elif stage == VANILLA:
        v = v_get(s.h + start, i, s.limit) * kept_gate(plain, s, 0, TANH, gates, i).slope
        v_put(s.dgates + start, i, s.limit, v)
    elif stage == LSTM and way != BACKWARD:
        advance_lstm(way == SECOND_HALF, plain, s, row, i)
    elif stage == LSTM:
        retreat_lstm(plain, s, row, i)
    elif way != BACKWARD:
        advance_gru(way == SECOND_HALF, stage, plain, s, row, i)
    else:
        retreat_gru(stage, plain, s, row, i)


cdef inline size apart(size i, size rows) noexcept nogil:
    """The even rows and then the odd ones, as a short row's load would wait for the masked store to the one before."""
    return 2 * i if 2 * i < rows else 2 * i - (rows - 1 | 1)


cdef inline void visit_rows(int way, int stage, bint plain, Cell s) noexcept nogil:
    cdef size row, i, whole = <size_t>s.units // LANES if plain else 0
    for row in range(s.rows if whole else 0):
        for i in range(whole):
            s.limit = (i + 1) * LANES
            visit(way, stage, plain, &s, row, i)
    s.limit = s.units
    for i in range(whole, v_count(s.units)):
        for row in range(s.rows):
            visit(way, stage, plain, &s, apart(row, s.rows), i)


cdef inline void visit_cell(int way, int stage, const Cell* s) noexcept nogil:
    if not s.options.plain:
        visit_rows(way, stage, False, s[0])
    elif stage == LSTM:
        visit_rows(way, LSTM, True, s[0])
    elif stage == LINEAR_GRU:
        visit_rows(way, LINEAR_GRU, True, s[0])
    else:
        visit_rows(way, stage, True, s[0])


cdef void advance(int stage, const Cell* s) noexcept nogil:
    visit_cell(FORWARD, stage, s)
    if stage == LSTM or stage == LINEAR_GRU:
        visit_cell(SECOND_HALF, stage, s)


cdef inline void visit_lone_row(int stage, int gates, const Cell* whole, size part) noexcept nogil:
    cdef Cell s
    cdef size i, unit
    cdef int way
    for way in range(FORWARD, SECOND_HALF + (stage != VANILLA)):
        unit = 0
        while unit < whole.hidden:
            s = part_of(whole, unit, min(part, whole.hidden - unit))
            s.keep, s.tile = False, s.tile + gates * unit
            for i in range(v_count(s.units)):
                s.limit = (i + 1) * LANES
                visit(way, stage, True, &s, 0, i)
            unit += part


cdef inline void advance_lone_row(int stage, const Cell* whole, size part) noexcept nogil:
    """`advance` for one row of a plain cell at inference, with all its parts side by side in the tile.

    It reads and writes whole vectors, past the row's end: what a masked store wrote cannot be read until it has
    reached the cache, and a lone row has nothing else to do meanwhile.
    """
    if stage == LSTM:
        visit_lone_row(LSTM, 4, whole, part)
    elif stage == LINEAR_GRU:
        visit_lone_row(LINEAR_GRU, 3, whole, part)
    else:
        visit_lone_row(VANILLA, 1, whole, part)


cdef void retreat(int stage, const Cell* s) noexcept nogil:
    visit_cell(BACKWARD, stage, s)
