# Convolution of channels-last images. The geometry comes as tables from kernels/conv_tables.py, so that the forward
# pass and both gradients are the same loop over strips, whatever the direct algorithm.

# `count` runs of `length` elements, from the image into the staging buffer.
cdef struct Copy:
    int64_t source
    int64_t target
    int64_t length
    int64_t count
    int64_t source_step
    int64_t target_step

cdef struct Tables:
    size groups
    size columns  # of b and c, for one group
    size depth  # of b
    size a_step
    size a_group
    Ref copies
    size copy_count
    Ref tasks
    size task_count
    Ref segments
    Ref staging  # absent if the image is read in place
    size staging_size
    Ref b
    Tiling tiling
    Sliding sliding  # where it fails, the tasks stand in

cdef struct Conv:
    Tables tables
    Extent events
    size at_once  # events
    size x_size  # the elements of one event
    size z_size
    size y_size
    size taps
    bint transposed  # for the data gradient, which reads dz and writes dx
    Ref x
    Ref weight  # absent if tables.b is packed already
    Ref bias
    Ending ending
    Ref y
    Ref unpooled  # present if `pool` is
    Pool pool
    Ref winners  # of its maxima, if backward follows

cdef struct ConvGradient:
    Tables tables
    Extent events
    size at_once
    size x_size
    size weight_size
    Function function
    Ref x
    Ref y
    Ref dy
    Partial dweight
    Partial dbias
    bint has_data
    Conv data
    size y_size
    Ref unpooled  # present if y holds maxima, for `pool` to put dz in
    Pool pool
    Ref winners

# So many places of a strip, evenly spaced in a and in c.
cdef struct Series:
    size count
    size a
    size c


cdef inline bint on_unit(const Tables* t) noexcept nogil:
    return AMX_BUILT and t.sliding.cut != UNCUT


cdef void copy_runs(const Copy* copies, size count, const real* image, real* staging) noexcept nogil:
    """Padding in the staging buffer is never written, and so stays zero."""
    cdef Copy c
    cdef size i
    for i in range(count):
        c = copies[i]
        copy_rows(image + c.source, c.source_step, staging + c.target, c.target_step, c.count, c.length)


cdef void run_tasks(
    const Tables* t, const Context* now, Series events, const real* image, const real* b, real* c, const real* add,
    Finish finish,
) noexcept nogil:
    """Run all strips. `add` is a bias, NULL, or c itself. Several `events` need images that are read in place.

    Where a task has fewer pixels than there are events, a strip takes one pixel of each event. An ending that is not
    simple is left to the caller.
    """
    cdef const real* a = image
    cdef const Task* task
    cdef Strip s
    cdef Series rows, others
    cdef size group, column, i, repeat, other, first
    if t.staging:
        copy_runs(<const Copy*>resolve(now, t.copies), t.copy_count, image, at(now, t.staging))
        a = at(now, t.staging)
    s.a_step, s.arithmetic = t.a_step, NUMBERS
    for group in range(t.groups):
        column = 0
        while column < t.columns:
            first = group * t.columns + column
            s.columns = min(<size>PANEL, t.columns - column)
            s.b, s.b_step = b + (group * padded(t.columns) + column) * t.depth, padded(s.columns)
            s.b_unit = s.b_step
            set_ending(&s, finish, first)
            for i in range(t.task_count):
                task = <const Task*>resolve(now, t.tasks) + i
                s.segments = <const Segment*>resolve(now, t.segments) + task.first_segment
                rows, others = Series(task.rows, task.a_row, task.c_row), events
                if events.count > task.rows:
                    rows, others = events, rows
                s.segment_count, s.a_row, s.c_row = task.segment_count, rows.a, rows.c
                for other in range(others.count):
                    for repeat in range(task.repeats):
                        s.a = a + group * t.a_group + task.a + repeat * task.a_repeat + other * others.a
                        s.c = c + first + task.c + repeat * task.c_repeat + other * others.c
                        s.add, s.add_row = s.c if add == c else moved(add, first), s.c_row if add == c else 0
                        strip(&s, rows.count)
            column += PANEL


cdef void pack_groups(const Tables* t, const real* matrix, real* packed) noexcept nogil:
    cdef size group
    for group in range(t.groups):
        pack_rows(
            Matrix(matrix + group * t.columns, t.groups * t.columns, 1), 0, t.depth, t.depth, t.columns,
            packed + group * padded(t.columns) * t.depth,
        )


cdef void prepare(const Conv* c, const Context* now) noexcept nogil:
    """Pack the weights; for the data gradient transposed and with the taps in reverse order."""
    cdef const Tables* t = &c.tables
    cdef const real* weight = at(now, c.weight)
    cdef size group, tap, filters = t.depth // c.taps, row = t.groups * filters
    clear(at(now, t.staging), t.staging_size)
    if c.transposed:
        for group in range(t.groups):
            for tap in range(c.taps):
                pack_rows(
                    Matrix(weight + tap * t.columns * row + group * filters, 1, row), (c.taps - 1 - tap) * filters,
                    filters, t.depth, t.columns, at(now, t.b) + group * padded(t.columns) * t.depth,
                )
    elif weight:
        pack_groups(t, weight, at(now, t.b))
    if t.tiling.block and weight:
        transform_weights(t.tiling.side, filters, t.columns, at(now, t.b), at(now, t.tiling.weights))
    if on_unit(t) and weight:
        cut_taps(&t.sliding, at(now, t.b), at(now, t.sliding.weights))


cdef void convolve(const Conv* c, const Context* now, const real* x, size first, size count) noexcept nogil:
    cdef const Tables* t = &c.tables
    cdef Finish finish = finish_of(now, &c.ending, 0)
    cdef real* y = at(now, c.y) + first * c.y_size
    cdef real* z = at(now, c.unpooled) if c.unpooled else y
    cdef const real* bias = at(now, c.bias)
    cdef size e, filters = t.groups * t.columns, pixels = c.z_size // filters
    cdef bint singly = not t.tiling.block and (t.staging or on_unit(t))
    if t.tiling.block:
        convolve_tiles(&t.tiling, now, x, count, bias, finish, z)
    elif not singly:
        run_tasks(t, now, Series(count, c.x_size, c.z_size), x, at(now, t.b), z, bias, finish)
        finish_rows(finish, 0, z, count * pixels, filters, filters)
    for e in range(first, first + count):
        if singly and not (on_unit(t) and slide(&t.sliding, now, x, bias, finish, z, NULL, NULL)):
            run_tasks(t, now, Series(1, 0, 0), x, at(now, t.b), z, bias, finish)
            finish_rows(finish, 0, z, pixels, filters, filters)
        if c.unpooled:
            pool_image(&c.pool, now, z, y, moved(at(now, c.winners), e * c.y_size))
        x, y, z = x + c.x_size, y + c.y_size, z + c.z_size


cdef void run_conv(const void* arguments, Context* now) noexcept nogil:
    cdef const Conv* c = <const Conv*>arguments
    cdef Span events = my_rows(now, c.events)
    cdef size first = events.first, end = first + events.count
    prepare(c, now)
    while first < end:
        convolve(c, now, at(now, c.x) + first * c.x_size, first, min(c.at_once, end - first))
        first += c.at_once


cdef const real* z_gradient(const ConvGradient* g, const Context* now, size first, size count) noexcept nogil:
    """dz of some events, whose dy has been through `undo_ending`."""
    cdef size e, start
    for e in range(count if g.unpooled else 0):
        start = (first + e) * g.y_size
        pool_image(
            &g.pool, now, at(now, g.dy) + start, at(now, g.unpooled) + e * g.pool.target_size,
            at(now, g.winners) + start,
        )
    return at(now, g.unpooled) if g.unpooled else at(now, g.dy) + first * g.y_size


cdef void add_weight_gradient(
    const ConvGradient* g, const Context* now, const real* dz, size first, size count
) noexcept nogil:
    """Here dz is b, and the sum runs over pixels."""
    cdef const Tables* t = &g.tables
    cdef real* dweight = my_copy(now, g.dweight)
    cdef const real* x = at(now, g.x) + first * g.x_size
    cdef const real* b
    cdef size e
    if not dweight:
        return
    if t.tiling.block:
        add_tile_gradients(&t.tiling, now, x, dz, count)
        return
    for e in range(count):
        b = dz + e * t.depth * t.groups * t.columns
        if t.b:
            pack_groups(t, b, at(now, t.b))
            b = at(now, t.b)
        run_tasks(t, now, Series(1, 0, 0), x + e * g.x_size, b, dweight, dweight, no_finish())


cdef bint slide_back(const ConvGradient* g, const Context* now, const real* dz, size first, size count) noexcept nogil:
    """Both gradients of some events, that of the weights on the matrix unit. Tell whether all sums were finite."""
    cdef Sliding s = g.tables.sliding
    cdef bint shared = g.has_data and on_unit(&g.data.tables)
    cdef size e
    s.weights = g.data.tables.sliding.weights
    for e in range(first, first + count):
        if not slide(
            &s, now, dz + (e - first) * s.source_height * s.source_width * s.channels, NULL, no_finish(),
            at(now, g.data.y) + e * g.x_size if shared else NULL, at(now, g.x) + e * g.x_size, my_copy(now, g.dweight),
        ):
            return False
    if g.has_data and not shared:
        convolve(&g.data, now, dz, first, count)
    return True


cdef void run_conv_backward(const void* arguments, Context* now) noexcept nogil:
    """Take all gradients of a few events while their dz is in cache."""
    cdef const ConvGradient* g = <const ConvGradient*>arguments
    cdef const Tables* t = &g.tables
    cdef Span events = my_rows(now, g.events)
    cdef size count, first = events.first, end = first + events.count
    cdef size e, start, filters = t.groups * t.columns, pixels = g.y_size // filters
    cdef real* dweight = my_copy(now, g.dweight)
    cdef real* dbias = my_copy(now, g.dbias)
    cdef const real* dz
    cdef bint sliding = on_unit(t)
    clear(dweight, g.weight_size)
    clear(dbias, filters)
    clear(at(now, t.staging), t.staging_size)
    clear(at(now, t.tiling.weights), point_count(&t.tiling) * t.tiling.channels * padded(filters))
    if g.has_data:
        prepare(&g.data, now)
    while first < end:
        count, start = min(g.at_once, end - first), first * g.y_size
        undo_ending(&g.function, at(now, g.y) + start, at(now, g.dy) + start, count * pixels, filters, dbias)
        dz = z_gradient(g, now, first, count)
        if sliding and not slide_back(g, now, dz, first, count):
            sliding = False
            clear(dweight, g.weight_size)
            for e in range(events.first, first):
                add_weight_gradient(g, now, z_gradient(g, now, e, 1), e, 1)
            dz = z_gradient(g, now, first, count)
        if not sliding:
            add_weight_gradient(g, now, dz, first, count)
        if not sliding and g.has_data:
            convolve(&g.data, now, dz, first, count)
        first += count
    if dweight and t.tiling.block:
        collect_tile_gradients(&t.tiling, now, dweight)


def conv(Conv arguments):
    return command(run_conv, &arguments, sizeof(arguments))


def conv_backward(ConvGradient arguments):
    return command(run_conv_backward, &arguments, sizeof(arguments))
