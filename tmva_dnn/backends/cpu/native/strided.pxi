# Copies, arithmetic and reductions over tensors with any strides, and gathering a batch's rows.

cdef enum:
    MOST_AXES = 8
    GATHERED_LINES = 128  # cache lines of a batch's rows that are fetched ahead
    SHORT_ROW = 24  # elements, up to which a row that is broadcast is tiled

cdef enum Operation:
    COPY, ADD, SUB, MUL, DIV, POW, MAX, MIN, EQUAL, LESS, LESS_EQUAL, WHERE, GATHER, MATMUL, COPY_TWICE

OPERATIONS = "copy add sub mul div pow max min equal less less_equal where gather matmul copy_twice".split()

cdef struct Operand:
    Ref data
    int type
    size itemsize
    size strides[MOST_AXES]

# y = operation(a, b, c), the operands in that order. Threads split the first axis, whose size is `lead`. The last axis
# of y is contiguous. `extra` is for GATHER the size and stride of a's axis, and for MATMUL rows, columns and depth.
# COPY_TWICE writes a contiguous a to both b and y.
cdef struct Strided:
    int operation
    bint typed  # whether this is a job for typed.pxi
    int rank
    Extent lead
    size sizes[MOST_AXES]
    Operand operands[4]
    size extra[3]
    Ref panel

cdef struct Places:
    char* of[4]

# y[outer, inner] = gain * (operation over middle of x[outer, middle, inner])
cdef struct Reduction:
    int operation
    Extent outer
    size middle
    size inner
    bint by_rows  # whether each thread reduces its share of `middle`, to a row of its own in y
    double start
    double gain
    Ref x
    Ref y

# Each thread's copy of `sums` = the sum of its rows of x.
cdef struct ColumnSums:
    Extent rows
    size columns
    Ref x
    Partial sums

# y[i] = x[order[i]], for rows of `nbytes`.
cdef struct Gather:
    size nbytes
    Ref x
    Ref order
    Ref y


cdef inline vec combine(int operation, vec a, vec b) noexcept nogil:
    if operation == ADD:
        return a + b
    if operation == SUB:
        return a - b
    if operation == MUL:
        return a * b
    if operation == DIV:
        return a / b
    if operation == POW:
        return v_pow(a, b)
    return v_max_or_nan(a, b) if operation == MAX else -v_max_or_nan(-a, -b)


cdef inline vec fetch(const real* x, size stride, size i, size n) noexcept nogil:
    cdef real lanes[16]
    cdef size lane
    if stride == 1:
        return v_get(x, i, n)
    if stride == 0:
        return v_splat(x[0])
    for lane in range(LANES):
        lanes[lane] = x[min(i * LANES + lane, n - 1) * stride]
    return v_load(lanes)


cdef inline void map_row(
    int operation, const real* a, size a_stride, const real* b, size b_stride, real* y, size n
) noexcept nogil:
    cdef size i
    cdef vec v
    for i in range(v_count(n)):
        v = fetch(a, a_stride, i, n)
        v_put(y, i, n, v if operation == COPY else combine(operation, v, fetch(b, b_stride, i, n)))


cdef inline void map_matrix(
    int operation, size a_stride, size b_stride, const Strided* s, size rows, size n, Places places
) noexcept nogil:
    """Rows along the last axis but one, if there is such an axis."""
    cdef const real* a = <real*>places.of[0]
    cdef const real* b = a if operation == COPY else <real*>places.of[1]
    cdef real* y = <real*>places.of[3]
    cdef int axis = max(s.rank - 2, 0)
    cdef size row, a_row = s.operands[0].strides[axis], b_row = s.operands[1].strides[axis]
    cdef size y_row = s.operands[3].strides[axis]
    for row in range(rows):
        map_row(operation, a + row * a_row, a_stride, b + row * b_row, b_stride, y + row * y_row, n)


cdef inline void map_usual(int operation, const Strided* s, size rows, size n, Places places) noexcept nogil:
    if s.operands[1].strides[s.rank - 1]:
        map_matrix(operation, 1, 1, s, rows, n, places)
    else:
        map_matrix(operation, 1, 0, s, rows, n, places)


cdef void map_elements(const Strided* s, size rows, size n, Places places) noexcept nogil:
    """Contiguous and repeated operands get loops of their own."""
    cdef size a_stride = s.operands[0].strides[s.rank - 1], b_stride = s.operands[1].strides[s.rank - 1]
    cdef int operation = s.operation
    if operation == COPY and a_stride == 1:
        map_matrix(COPY, 1, 0, s, rows, n, places)
    elif operation == COPY and a_stride == 0:
        map_matrix(COPY, 0, 0, s, rows, n, places)
    elif a_stride != 1 or not 0 <= b_stride <= 1 or operation == POW:
        map_matrix(operation, a_stride, b_stride, s, rows, n, places)
    elif operation == ADD:
        map_usual(ADD, s, rows, n, places)
    elif operation == SUB:
        map_usual(SUB, s, rows, n, places)
    elif operation == MUL:
        map_usual(MUL, s, rows, n, places)
    elif operation == DIV:
        map_usual(DIV, s, rows, n, places)
    elif operation == MAX:
        map_usual(MAX, s, rows, n, places)
    else:
        map_usual(MIN, s, rows, n, places)


cdef inline void walk_row(const Strided* s, const Context* now, size n, Places at_row) noexcept nogil:
    cdef const real* a = <real*>at_row.of[0]
    cdef real* b = <real*>at_row.of[1]
    cdef real* y = <real*>at_row.of[3]
    cdef size i, a_stride = s.operands[0].strides[s.rank - 1], b_stride = s.operands[1].strides[s.rank - 1]
    cdef size columns = s.extra[1], depth = s.extra[2]
    cdef Product p
    cdef vec v
    if s.typed:
        typed_row(s, n, at_row)
    elif s.operation == MATMUL:
        for i in range(n):
            p = product(
                s.extra[0], columns, depth, Matrix(a + i * a_stride, depth, 1), Matrix(b + i * b_stride, columns, 1),
                y + i, columns, at(now, s.panel),
            )
            multiply(&p)
    elif s.operation == COPY_TWICE:
        for i in range(v_count(n)):
            v = v_get(a, i, n)
            v_put(b, i, n, v)
            v_put(y, i, n, v)
    else:
        map_elements(s, 1, n, at_row)


cdef inline Places stepped(const Strided* s, Places places, int axis, size steps) noexcept nogil:
    cdef int k
    for k in range(4):
        places.of[k] = <char*>(<size_t>places.of[k] + steps * s.operands[k].strides[axis] * s.operands[k].itemsize)
    return places


cdef inline bint has_short_rows(const Strided* s) noexcept nogil:
    """Whether the result's rows are short, contiguous and end within a vector."""
    cdef size n = s.sizes[s.rank - 1]
    return n <= SHORT_ROW and n % LANES and s.operands[3].strides[s.rank - 2] == n


cdef inline bint repeats_short_row(const Strided* s) noexcept nogil:
    """Whether the last two axes are arithmetic between short, contiguous rows and one row for all of them."""
    cdef int axis = s.rank - 2
    cdef const size* a = &s.operands[0].strides[axis]
    return (
        ADD <= s.operation <= MIN and not s.typed and has_short_rows(s) and a[0] == s.sizes[axis + 1] and a[1] == 1
        and s.operands[1].strides[axis] == 0
    )


cdef void repeat_start(real* y, size period, size n) noexcept nogil:
    cdef size i
    for i in range(1, (n + period - 1) // period):
        copy_row(y, y + i * period, min(period, n - i * period))


cdef void walk_tiled(const Strided* s, size rows, Places places) noexcept nogil:
    """So many copies of the one row fill whole vectors."""
    cdef real tiled[SHORT_ROW * 16]
    cdef size i, j, n = s.sizes[s.rank - 1], stride = s.operands[1].strides[s.rank - 1]
    for i in range(LANES):
        for j in range(n):
            tiled[i * n + j] = (<real*>places.of[1])[j * stride]
    for i in range(v_count(rows)):
        j = i * LANES * n
        map_row(
            s.operation, <real*>places.of[0] + j, 1, tiled, 1, <real*>places.of[3] + j,
            min(<size>LANES, rows - i * LANES) * n,
        )


cdef void fill_short_rows(const Strided* s, size rows, Places places) noexcept nogil:
    """One number for each row of less than a vector. What a store spills, the next rows overwrite."""
    cdef size i, n = s.sizes[s.rank - 1], stride = s.operands[0].strides[s.rank - 2]
    for i in range(rows - LANES):
        v_store(<real*>places.of[3] + i * n, v_splat((<real*>places.of[0])[i * stride]))
    map_elements(s, LANES, n, stepped(s, places, s.rank - 2, rows - LANES))


cdef void walk(const Strided* s, const Context* now, int axis, size n, Places places) noexcept nogil:
    cdef const size* a = &s.operands[0].strides[axis]
    cdef bint copies = s.operation == COPY and not s.typed
    cdef size i
    if axis == s.rank - 1:
        walk_row(s, now, n, places)
    elif axis < s.rank - 2:
        for i in range(n):
            walk(s, now, axis + 1, s.sizes[axis + 1], stepped(s, places, axis, i))
    elif copies and a[0] == 1 and a[1] > 1:
        transpose(
            <real*>places.of[0], a[1], <real*>places.of[3], s.operands[3].strides[axis], s.sizes[axis + 1], n, False
        )
    elif n >= 2 * LANES and repeats_short_row(s):
        walk_tiled(s, n, places)
    elif n >= 2 * LANES and copies and a[0] == 0 and has_short_rows(s):
        map_elements(s, LANES, s.sizes[axis + 1], places)
        repeat_start(<real*>places.of[3], LANES * s.sizes[axis + 1], n * s.sizes[axis + 1])
    elif n >= 2 * LANES and copies and a[1] == 0 and s.sizes[axis + 1] < LANES and has_short_rows(s):
        fill_short_rows(s, n, places)
    elif s.operation <= MIN and not s.typed:
        map_elements(s, n, s.sizes[axis + 1], places)
    else:
        for i in range(n):
            walk_row(s, now, s.sizes[axis + 1], stepped(s, places, axis, i))


cdef void run_strided(const void* arguments, Context* now) noexcept nogil:
    cdef const Strided* s = <const Strided*>arguments
    cdef Span mine = my_rows(now, s.lead)
    cdef Places places
    cdef int k
    for k in range(4):
        places.of[k] = <char*>resolve(now, s.operands[k].data)
    walk(s, now, 0, mine.count, stepped(s, places, 0, mine.first))


cdef inline void fold_rows(
    int operation, int vectors, const real* x, size rows, size stride, size n, vec* results
) noexcept nogil:
    cdef vec own[4]
    cdef size row
    cdef int i
    for i in range(vectors):
        own[i] = results[i]
    for row in range(rows):
        for i in range(vectors):
            own[i] = combine(operation, own[i], v_get(x + row * stride, i, n))
    for i in range(vectors):
        results[i] = own[i]


cdef void reduce_rows(const Reduction* r, const real* x, size rows, size stride, size n, vec* results) noexcept nogil:
    """Combine rows of `n` elements, which are up to four vectors, pairwise above a block."""
    cdef vec others[4]
    cdef size half = rows >> 1
    cdef int i
    if rows > SUM_BLOCK:
        reduce_rows(r, x, half, stride, n, results)
        reduce_rows(r, x + half * stride, rows - half, stride, n, others)
        for i in range(v_count(n)):
            results[i] = combine(r.operation, results[i], others[i])
        return
    for i in range(v_count(n)):
        results[i] = v_splat(r.start)
    if n == 4 * LANES and r.operation == ADD:
        fold_rows(ADD, 4, x, rows, stride, 4 * LANES, results)
    elif n > 3 * LANES:
        fold_rows(r.operation, 4, x, rows, stride, n, results)
    elif n > 2 * LANES:
        fold_rows(r.operation, 3, x, rows, stride, n, results)
    elif n > LANES:
        fold_rows(r.operation, 2, x, rows, stride, n, results)
    elif r.operation == ADD:
        fold_rows(ADD, 1, x, rows, stride, n, results)
    else:
        fold_rows(r.operation, 1, x, rows, stride, n, results)


cdef vec reduce_line(const Reduction* r, const real* x, size n) noexcept nogil:
    """The reduction of n contiguous elements, in the first lane."""
    cdef real lanes[32]
    cdef size whole = n // LANES
    cdef vec result
    reduce_rows(r, x, whole, LANES, LANES, &result)
    v_store(lanes, result)
    v_store(lanes + LANES, v_splat(r.start))
    v_put(lanes + LANES, 0, n - whole * LANES, v_get(x, whole, n))
    v_store(lanes, combine(r.operation, v_load(lanes), v_load(lanes + LANES)))
    reduce_rows(r, lanes, LANES, 1, 1, &result)
    return result


cdef void sum_lines(const Reduction* r, const real* x, real* y, size count, size n) noexcept nogil:
    """The sums of the first n elements in each of `count` runs of `r.middle` contiguous ones."""
    cdef size line, i, whole = n // LANES
    cdef real total, gain = r.gain
    cdef vec totals
    for line in range(count):
        if n <= 8:
            total = 0
            for i in range(n):
                total += x[i]
        else:
            totals = v_zero()
            if whole > SUM_BLOCK:
                reduce_rows(r, x, whole, LANES, LANES, &totals)
            else:
                fold_rows(ADD, 1, x, whole, LANES, LANES, &totals)
            total = v_sum(totals + v_get(x, whole, n))
        y[line], x = total * gain, x + r.middle


cdef inline void pick_in_lines(int operation, const real* x, real* y, size n) noexcept nogil:
    """The extremes of a vector's worth of lines of n elements. The last vector of a line overlaps the one before."""
    cdef vec square[16]
    cdef vec result
    cdef size i
    cdef int line
    for line in range(LANES):
        square[line] = v_get(x + line * n + max(n - LANES, 0), 0, n)
    for i in range(v_count(n) - 1):
        for line in range(LANES):
            square[line] = combine(operation, square[line], v_load(x + line * n + i * LANES))
    v_transpose(square)
    result = square[0]
    for line in range(1, LANES):
        if line < n:
            result = combine(operation, result, square[line])
    v_store(y, result)


cdef void run_reduction(const void* arguments, Context* now) noexcept nogil:
    """With a single outer index, threads split the middle or the inner one."""
    cdef const Reduction* r = <const Reduction*>arguments
    cdef bint single = r.outer.fixed == 1
    cdef Span rows = rows_to_read(now, single, r.outer), middle = my_part(now, r.by_rows, r.middle, 1)
    cdef Span columns = my_part(now, single and not r.by_rows, r.inner, LANES)
    cdef size outer, i, j, n
    cdef const real* x
    cdef real* y = at(now, r.y) + r.by_rows * now.thread * r.inner + columns.first
    cdef vec results[4]
    if r.inner == 1 and r.operation == ADD and columns.count:
        sum_lines(r, at(now, r.x) + rows.first * r.middle + middle.first, y + rows.first, rows.count, middle.count)
        return
    while r.inner == 1 and r.operation >= MAX and rows.count >= LANES:
        x = at(now, r.x) + rows.first * r.middle
        if r.operation == MAX:
            pick_in_lines(MAX, x, y + rows.first, r.middle)
        else:
            pick_in_lines(MIN, x, y + rows.first, r.middle)
        rows = Span(rows.first + LANES, rows.count - LANES)
    for outer in range(rows.first, rows.first + rows.count):
        x, j = at(now, r.x) + (outer * r.middle + middle.first) * r.inner + columns.first, 0
        while j < columns.count:
            n = min(<size>(4 * LANES), columns.count - j)
            if r.inner == 1:
                results[0] = reduce_line(r, x, middle.count)
            else:
                reduce_rows(r, x + j, middle.count, r.inner, n, results)
            for i in range(v_count(n)):
                v_put(y + outer * r.inner + j, i, n, results[i] * v_splat(r.gain))
            j += n


cdef void run_column_sums(const void* arguments, Context* now) noexcept nogil:
    cdef const ColumnSums* c = <const ColumnSums*>arguments
    cdef Span mine = my_rows(now, c.rows)
    clear(my_copy(now, c.sums), c.columns)
    add_column_sums(at(now, c.x) + mine.first * c.columns, mine.count, c.columns, c.columns, my_copy(now, c.sums))


cdef void run_gather(const void* arguments, Context* now) noexcept nogil:
    cdef const Gather* g = <const Gather*>arguments
    cdef Span mine = my_rows(now, Extent(0, 1))
    cdef const int64_t* order = <int64_t*>resolve(now, g.order)
    cdef const char* x = <char*>resolve(now, g.x)
    cdef char* y = <char*>resolve(now, g.y)
    cdef size i, line, n = g.nbytes, fetched = mine.first, end = mine.first + mine.count
    cdef size lines = min((n + 126) // 64, <size>GATHERED_LINES // 2), ahead = GATHERED_LINES // max(lines, 1)
    for i in range(mine.first, end):
        while fetched < min(end, i + ahead):
            for line in range(lines):
                prefetch(x + order[fetched] * n + min(64 * line, n - 1))
            fetched += 1
        if n == sizeof(real):
            memcpy(y + i * n, x + order[i] * n, sizeof(real))
        else:
            memcpy(y + i * n, x + order[i] * n, n)


def strided(Strided arguments):
    return command(run_strided, &arguments, sizeof(arguments))


def reduction(Reduction arguments):
    return command(run_reduction, &arguments, sizeof(arguments))


def column_sums(ColumnSums arguments):
    return command(run_column_sums, &arguments, sizeof(arguments))


def gather(Gather arguments):
    return command(run_gather, &arguments, sizeof(arguments))
