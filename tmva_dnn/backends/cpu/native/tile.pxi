# The matrix microkernel, on which dense, convolutional and recurrent layers all stand.
#
# c[r, j] = add[r, j] + sum over segments and their steps k of a[r, k] b[k, j], for up to PANEL columns j.
# a may have any strides, so it can be a transposed matrix or an image. b is read in whole vectors.
# Every element is summed in the same order whatever the tile's shape, so a row's result does not depend on its place.

cdef enum:
    PANEL = PANEL_VECTORS * LANES
    MOST_ROWS = 8
    DEPTH_BLOCK = 512  # the most steps that product.pxi sums at a time
    BALANCED_ROW = DEPTH_BLOCK + LANES  # a constant stride spares the paired tiles a register for each row
    PAIRS_BUILT = ACCUMULATORS >= 24

# With bytes, an element of a holds four unsigned ones and an element of b four signed ones. Both have one more step:
# the integer sum is multiplied by the number there in b, and the number there in a is added.
cpdef enum:
    NUMBERS
    BYTES
    BYTES_VNNI
    PICKED  # numbers, for a single row. Each segment is one step, whose number is its `b`.
    PAIRED  # numbers that pairs.pxi has balanced. b is packed, and the rows of a are contiguous.

# The phases of a tile's ending.
cdef enum:
    ADDING
    STORING

# A run of the sum: where it starts in a (in elements) and in b (in units), and its number of steps.
cdef struct Segment:
    int64_t a
    int64_t b
    int64_t depth

cdef struct Strip:
    const Segment* segments
    size segment_count
    size columns
    const real* a
    size a_row
    size a_step
    const real* b
    size b_step
    size b_unit  # of the segments' starts
    const real* spill  # if a single row has more than PANEL columns: a panel one vector wide with the rest
    real* c
    size c_row
    const real* add  # may be c, a bias with an add_row of 0, or NULL
    size add_row
    bint rectify
    const real* scale  # may be NULL
    const real* shift
    const int32_t* places  # of the rows in c and add; may be NULL
    int arithmetic
    size terms  # in place of the segments, if they are paired


cdef inline void tile(int arithmetic, const Strip* s, size row, int height, int width) noexcept nogil:
    cdef vec sums[MOST_ROWS][5]
    cdef vec weights[5]
    cdef const real* a = s.a
    cdef const real* b = s.b
    cdef const real* spill = s.b
    cdef size segment, _k, a_row = s.a_row, a_step = s.a_step, b_step = s.b_step
    cdef size spill_step = LANES if b_step > 0 else -LANES
    cdef bint numbers = arithmetic == NUMBERS or arithmetic == PICKED
    cdef int r, j
    if arithmetic == PAIRED:
        paired_tile(s, row, height, width)
        return
    for r in range(height):
        for j in range(width):
            sums[r][j] = v_zero()
    for segment in range(s.segment_count):
        a = s.a + row * a_row + (s.segments[segment].b if arithmetic == PICKED else s.segments[segment].a)
        b = s.b + s.segments[segment].b * s.b_unit
        if width > PANEL_VECTORS:
            spill = s.spill + s.segments[segment].b * LANES
        for _k in range(1 if arithmetic == PICKED else s.segments[segment].depth):
            for j in range(width):
                weights[j] = v_load(b + j * LANES if j < PANEL_VECTORS else spill)
            for r in range(height):
                for j in range(width):
                    if numbers:
                        sums[r][j] = v_fma(v_splat(a[r * a_row]), weights[j], sums[r][j])
                    else:
                        sums[r][j] = v_dot_bytes(a + r * a_row, weights[j], sums[r][j], arithmetic == BYTES_VNNI)
            a += a_step
            b += b_step
            spill += spill_step
    for r in range(0 if numbers else height):
        for j in range(width):
            weights[j] = v_load(b + j * LANES if j < PANEL_VECTORS else spill)
            sums[r][j] = v_fma(v_from_integers(sums[r][j]), weights[j], v_splat(a[r * a_row]))
    if s.columns == width * LANES:
        store_tile(s, row, sums, height, width, LANES)
    else:
        store_tile(s, row, sums, height, width, s.columns & LANES - 1)


cdef inline void add_term(vec[5]* sums, const real* a, size a_row, const real* b, int height, int width) noexcept nogil:
    cdef int r, j
    for r in range(height):
        for j in range(width):
            sums[r][j] = v_fma(v_splat(a[r * a_row]), v_load(b + j * LANES), sums[r][j])


cdef inline void paired_tile(const Strip* s, size row, int height, int width) noexcept nogil:
    cdef vec sums[MOST_ROWS][5]
    cdef size _k, a_row = BALANCED_ROW, b_step = width * LANES, terms = s.terms
    cdef const real* a = s.a + row * a_row
    cdef const real* b = s.b
    cdef int r, j
    for r in range(height):
        for j in range(width):
            sums[r][j] = -v_splat(a[r * a_row + terms]) - v_load(b + terms * b_step + j * LANES)
    for _k in range(<size_t>terms // 3):
        for r in range(height):
            for j in range(width):
                sums[r][j] = v_fma(
                    v_splat(a[r * a_row]) + v_load(b + b_step + j * LANES),
                    v_splat(a[r * a_row + 1]) + v_load(b + j * LANES), sums[r][j],
                )
        add_term(sums, a + 2, a_row, b + 2 * b_step, height, width)
        a, b = a + 3, b + 3 * b_step
    for _k in range(<size_t>terms % 3):
        add_term(sums, a, a_row, b, height, width)
        a, b = a + 1, b + b_step
    for r in range(height):
        for j in range(width):
            sums[r][j] *= v_splat(a[r * a_row + 1]) * v_load(b + b_step + j * LANES)
    store_tile(s, row, sums, height, width, s.columns - (width - 1) * LANES)


cdef inline vec tile_get(const real* p, int j, int width, size last) noexcept nogil:
    return v_get(p + j * LANES, 0, LANES if j < width - 1 else last)


cdef inline void end_row(int phase, const Strip* s, size row, vec* sums, int width, size last) noexcept nogil:
    """`last` is the number of columns in the last vector."""
    cdef int j
    row = s.places[row] if s.places else row
    if phase == ADDING:
        for j in range(width):
            sums[j] += tile_get(unforeseen(s.add + row * s.add_row), j, width, last)
        return
    if s.rectify:
        for j in range(width):
            sums[j] = v_max(v_zero(), sums[j])
    if s.scale:
        for j in range(width):
            sums[j] = v_fma(sums[j], tile_get(s.scale, j, width, last), tile_get(s.shift, j, width, last))
    for j in range(width):
        v_put(unforeseen(s.c + row * s.c_row) + j * LANES, 0, LANES if j < width - 1 else last, sums[j])


cdef inline void end_rows(
    int phase, const Strip* s, size row, vec[5]* sums, int height, int width, size last
) noexcept nogil:
    """gcc would leave a loop over the rows rolled up, and so keep the sums in memory."""
    end_row(phase, s, row, sums[0], width, last)
    if height > 1:
        end_row(phase, s, row + 1, sums[1], width, last)
    if height > 2:
        end_row(phase, s, row + 2, sums[2], width, last)
    if height > 3:
        end_row(phase, s, row + 3, sums[3], width, last)
    if height > 4:
        end_row(phase, s, row + 4, sums[4], width, last)
    if height > 5:
        end_row(phase, s, row + 5, sums[5], width, last)
    if height > 6:
        end_row(phase, s, row + 6, sums[6], width, last)
    if height > 7:
        end_row(phase, s, row + 7, sums[7], width, last)


cdef inline void store_tile(const Strip* s, size row, vec[5]* sums, int height, int width, size last) noexcept nogil:
    """All loads come first, as each would wait for a masked store to the row before."""
    cdef Strip ending = s[0]
    if ending.add:
        end_rows(ADDING, &ending, row, sums, height, width, last)
    end_rows(STORING, &ending, row, sums, height, width, last)


cdef inline void tiles(int arithmetic, const Strip* s, size rows, int width) noexcept nogil:
    """Cover the rows with the tallest tiles, and the last two tiles' worth evenly."""
    cdef int registers = ACCUMULATORS * (2 if arithmetic == BYTES else 3 if arithmetic == PAIRED else 4) // 4
    cdef int tallest = min(<int>MOST_ROWS, registers // width)
    cdef size height, row = 0
    while row < rows:
        height = rows - row
        height = tallest if height >= 2 * tallest else (height + 1) >> 1 if height > tallest else height
        if height == tallest:
            tile(arithmetic, s, row, tallest, width)
        elif height == 1:
            tile(arithmetic, s, row, 1, width)
        elif height == 2 and tallest > 2:
            tile(arithmetic, s, row, 2, width)
        elif height == 3 and tallest > 3:
            tile(arithmetic, s, row, 3, width)
        elif height == 4 and tallest > 4:
            tile(arithmetic, s, row, 4, width)
        elif height == 5 and tallest > 5:
            tile(arithmetic, s, row, 5, width)
        elif height == 6 and tallest > 6:
            tile(arithmetic, s, row, 6, width)
        elif height == 7 and tallest > 7:
            tile(arithmetic, s, row, 7, width)
        row += height


cdef inline void any_width(int arithmetic, const Strip* s, size rows) noexcept nogil:
    if s.columns > PANEL and arithmetic != PAIRED:
        tile(arithmetic, s, 0, 1, PANEL_VECTORS + 1)
    elif s.columns <= LANES:
        tiles(arithmetic, s, rows, 1)
    elif s.columns <= 2 * LANES:
        tiles(arithmetic, s, rows, 2)
    elif s.columns <= 3 * LANES and PANEL_VECTORS >= 3:
        tiles(arithmetic, s, rows, 3)
    elif PANEL_VECTORS >= 4 and arithmetic != PAIRED:
        tiles(arithmetic, s, rows, 4)


cdef void byte_strip(const Strip* s, size rows) noexcept nogil:
    if s.arithmetic == BYTES_VNNI and LANES >= 8:
        any_width(BYTES_VNNI, s, rows)
    else:
        any_width(BYTES, s, rows)


cdef void tall_strip(const Strip* s, size rows) noexcept nogil:
    any_width(NUMBERS, s, rows)


cdef void paired_strip(const Strip* s, size rows) noexcept nogil:
    if PAIRS_BUILT:
        any_width(PAIRED, s, rows)


cdef void single_row(const Strip* s) noexcept nogil:
    """A function of its own, which spares a short product the set-up of the tall tiles."""
    if s.arithmetic == PICKED:
        any_width(PICKED, s, 1)
    else:
        any_width(NUMBERS, s, 1)


cdef inline void strip(const Strip* s, size rows) noexcept nogil:
    if rows == 1 and (s.arithmetic == NUMBERS or s.arithmetic == PICKED):
        single_row(s)
    elif s.arithmetic == NUMBERS:
        tall_strip(s, rows)
    elif sizeof(real) == 4:
        byte_strip(s, rows)
