# Pooling and depthwise convolution of channels-last images: each channel of a pixel gathers from that channel alone.
# The backward passes gather too, so no pixel is written twice. The tables come from kernels/pool.py.

# `repeats` strips of `rows` pixels, read at a and written at c, that share their segments or taps.
cdef struct Task:
    int64_t a
    int64_t a_row
    int64_t a_repeat
    int64_t c
    int64_t c_row
    int64_t c_repeat
    int64_t rows
    int64_t repeats
    int64_t first_segment
    int64_t segment_count

cpdef enum:
    AVERAGE
    MAXIMUM
    MAXIMUM_AND_WINNER
    MAXIMUM_BACKWARD
    DEPTHWISE
    DEPTHWISE_GRADIENT

# A tap is a Segment: its offset in the source, and as b its place in the window.
cdef struct Pool:
    int mode
    size channels
    size source_size
    size target_size
    Ref tasks
    size task_count
    Ref taps
    Ref values  # for each tap: of an average its factor, else its place in the window

cdef struct PoolStep:
    Pool pool
    Extent events
    Ref source
    Ref target
    Ref winners  # the place in the window that each maximum came from

cdef struct Depthwise:
    Pool pool
    Extent events
    Ref x
    Ref weight
    Ref bias
    Ending ending
    Ref y

cdef struct DepthwiseBackward:
    Depthwise layer
    Pool data
    size weight_size
    Ref dy
    Ref dx
    Partial dweight
    Partial dbias

# What the pixels of a task have in common.
cdef struct Window:
    const Segment* taps
    const real* values
    size channels
    real* extra  # the winners, the weights or their gradient
    const real* bias
    Finish finish


cdef inline void pool_vector(
    int mode, size count, const Window* w, const real* source, real* target, size a, size c, size i, size n
) noexcept nogil:
    cdef vec v, result = v_zero(), winner = v_zero()
    cdef size k
    cdef real* weights
    if mode == DEPTHWISE_GRADIENT or (mode == DEPTHWISE and w.bias):
        result = v_get(w.bias if mode == DEPTHWISE else <const real*>target + c, i, n)
    for k in range(count):
        v, weights = v_get(source + a + w.taps[k].a, i, n), moved(w.extra, w.taps[k].b * w.channels)
        if mode == AVERAGE:
            result = v_fma(v, v_splat(w.values[k]), result)
        elif mode == DEPTHWISE:
            result = v_fma(v, v_get(weights, i, n), result)
        elif mode == DEPTHWISE_GRADIENT:
            v_put(weights, i, n, v_fma(v, result, v_get(weights, i, n)))
        elif mode == MAXIMUM_BACKWARD:
            result += v_if_equal(v_get(w.extra + a + w.taps[k].a, i, n), v_splat(w.values[k]), v, v_zero())
        elif k == 0:
            result, winner = v, v_splat(w.values[0])
        else:
            result, winner = v_max_or_nan(result, v), v_if_greater(v, result, v_splat(w.values[k]), winner)
    if mode != DEPTHWISE_GRADIENT:
        v_put(target + c, i, n, simply_finished(&w.finish, result, i, n) if mode == DEPTHWISE else result)
    if mode == MAXIMUM_AND_WINNER:
        v_put(w.extra + c, i, n, winner)


cdef inline void pool_task(
    int mode, size count, const Task* t, const Window* given, const real* source, real* target
) noexcept nogil:
    """Pooling takes a strip of neighbouring pixels as one long pixel, which fills the lanes."""
    cdef Window w = given[0]
    cdef size repeat, row, i, a, c, rows = t.rows, repeats = t.repeats, n = w.channels, a_row = t.a_row, c_row = t.c_row
    cdef Segment taps[4]
    cdef real values[4]
    if count <= 4:
        for i in range(count):
            taps[i], values[i] = w.taps[i], w.values[i]
        w.taps, w.values = &taps[0], &values[0]
    if mode < DEPTHWISE and a_row == n and c_row == n:
        rows, n = 1, rows * n
    if rows == 1:
        rows, a_row, c_row, repeats = repeats, t.a_repeat, t.c_repeat, 1
    for repeat in range(repeats):
        a, c = t.a + repeat * t.a_repeat, t.c + repeat * t.c_repeat
        for row in range(rows if n >= LANES else 0):
            for i in range(<size>(<size_t>n // LANES)):
                pool_vector(mode, count, &w, source, target, a + row * a_row, c + row * c_row, i, (i + 1) * LANES)
        for row in range(rows if n % LANES else 0):
            pool_vector(mode, count, &w, source, target, a + row * a_row, c + row * c_row, n // LANES, n)


cdef inline void weigh_nine(
    int mode, const Task* t, const Window* w, const real* source, real* target, size i, size n
) noexcept nogil:
    """One vector of channels under a 3 x 3 kernel, whose weights or gradients stay in registers."""
    cdef vec weights[9]
    cdef size offsets[9]
    cdef size k, repeat, row, rows = t.rows, a_row = t.a_row, c_row = t.c_row
    cdef Finish finish = w.finish
    cdef vec result, bias = v_get(w.bias, i, n) if w.bias else v_zero()
    cdef const real* x
    cdef real* y
    for k in range(9):
        offsets[k] = w.taps[k].a
        weights[k] = v_get(w.extra + w.taps[k].b * w.channels, i, n) if mode == DEPTHWISE else v_zero()
    for repeat in range(t.repeats):
        for row in range(rows):
            x, y = source + t.a + repeat * t.a_repeat + row * a_row, target + t.c + repeat * t.c_repeat + row * c_row
            result = bias if mode == DEPTHWISE else v_get(y, i, n)
            for k in range(9):
                if mode == DEPTHWISE:
                    result = v_fma(v_get(x + offsets[k], i, n), weights[k], result)
                else:
                    weights[k] = v_fma(v_get(x + offsets[k], i, n), result, weights[k])
            if mode == DEPTHWISE:
                v_put(y, i, n, simply_finished(&finish, result, i, n))
    for k in range(0 if mode == DEPTHWISE else 9):
        y = w.extra + w.taps[k].b * w.channels
        v_put(y, i, n, v_get(y, i, n) + weights[k])


cdef inline void pool_tasks(
    int mode, const Pool* p, const Context* now, Window w, const real* source, real* target
) noexcept nogil:
    cdef const Task* task
    cdef size i, j
    for i in range(p.task_count):
        task = <const Task*>resolve(now, p.tasks) + i
        w.taps = <const Segment*>resolve(now, p.taps) + task.first_segment
        w.values = at(now, p.values) + task.first_segment
        if task.segment_count == 9 and mode >= DEPTHWISE:
            for j in range(p.channels // LANES):
                weigh_nine(mode, task, &w, source, target, j, (j + 1) * LANES)
            if p.channels % LANES:
                weigh_nine(mode, task, &w, source, target, p.channels // LANES, p.channels)
        elif task.segment_count == 4 and mode < DEPTHWISE:
            pool_task(mode, 4, task, &w, source, target)
        elif task.segment_count == 1 and mode < DEPTHWISE:
            pool_task(mode, 1, task, &w, source, target)
        else:
            pool_task(mode, task.segment_count, task, &w, source, target)


cdef void pool_image(const Pool* p, const Context* now, const real* source, real* target, real* winners) noexcept nogil:
    cdef Window w = Window(NULL, NULL, p.channels, winners, NULL, no_finish())
    if p.mode == AVERAGE:
        pool_tasks(AVERAGE, p, now, w, source, target)
    elif p.mode == MAXIMUM:
        pool_tasks(MAXIMUM, p, now, w, source, target)
    elif p.mode == MAXIMUM_AND_WINNER:
        pool_tasks(MAXIMUM_AND_WINNER, p, now, w, source, target)
    else:
        pool_tasks(MAXIMUM_BACKWARD, p, now, w, source, target)


cdef void run_pool(const void* arguments, Context* now) noexcept nogil:
    cdef const PoolStep* step = <const PoolStep*>arguments
    cdef const Pool* p = &step.pool
    cdef Span events = my_rows(now, step.events)
    cdef size e, pooled_size = p.source_size if p.mode == MAXIMUM_BACKWARD else p.target_size
    for e in range(events.first, events.first + events.count):
        pool_image(
            p, now, at(now, step.source) + e * p.source_size, at(now, step.target) + e * p.target_size,
            moved(at(now, step.winners), e * pooled_size),
        )


cdef void weigh_image(const Pool* p, const Context* now, Window w, const real* source, real* target) noexcept nogil:
    pool_tasks(DEPTHWISE, p, now, w, source, target)
    finish_rows(w.finish, 0, target, p.target_size // p.channels, p.channels, p.channels)


cdef void run_depthwise(const void* arguments, Context* now) noexcept nogil:
    cdef const Depthwise* d = <const Depthwise*>arguments
    cdef const Pool* p = &d.pool
    cdef Span events = my_rows(now, d.events)
    cdef Window w = Window(NULL, NULL, p.channels, at(now, d.weight), at(now, d.bias), finish_of(now, &d.ending, 0))
    cdef size e
    for e in range(events.first, events.first + events.count):
        weigh_image(p, now, w, at(now, d.x) + e * p.source_size, at(now, d.y) + e * p.target_size)


cdef void run_depthwise_backward(const void* arguments, Context* now) noexcept nogil:
    cdef const DepthwiseBackward* g = <const DepthwiseBackward*>arguments
    cdef const Depthwise* d = &g.layer
    cdef const Pool* p = &d.pool
    cdef Span events = my_rows(now, d.events)
    cdef Window w = Window(NULL, NULL, p.channels, NULL, NULL, no_finish())
    cdef size e, n = p.channels
    cdef real* dz
    clear(my_copy(now, g.dweight), g.weight_size)
    clear(my_copy(now, g.dbias), n)
    for e in range(events.first, events.first + events.count):
        dz = at(now, g.dy) + e * p.target_size
        undo_ending(
            &d.ending.function, at(now, d.y) + e * p.target_size, dz, p.target_size // n, n, my_copy(now, g.dbias)
        )
        w.extra = my_copy(now, g.dweight)
        if w.extra:
            pool_tasks(DEPTHWISE_GRADIENT, p, now, w, at(now, d.x) + e * p.source_size, dz)
        w.extra = at(now, d.weight)
        if g.dx:
            weigh_image(&g.data, now, w, dz, at(now, g.dx) + e * p.source_size)


def pool(PoolStep arguments):
    return command(run_pool, &arguments, sizeof(arguments))


def depthwise(Depthwise arguments):
    return command(run_depthwise, &arguments, sizeof(arguments))


def depthwise_backward(DepthwiseBackward arguments):
    return command(run_depthwise_backward, &arguments, sizeof(arguments))
