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


cdef void copy_runs(const Copy* copies, size count, const real* image, real* staging) noexcept nogil:
    """Padding in the staging buffer is never written, and so stays zero."""
    cdef Copy c
    cdef size i, run
    for i in range(count):
        c = copies[i]
        for run in range(c.count):
            copy_row(image + c.source + run * c.source_step, staging + c.target + run * c.target_step, c.length)


cdef void run_tasks(
    const Tables* t, const Context* now, const real* image, const real* b, real* c, const real* add, Finish finish
) noexcept nogil:
    """Run all strips. `add` is a bias, NULL, or c itself."""
    cdef const real* a = image
    cdef const Task* task
    cdef Strip s
    cdef size group, column, i, repeat, first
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
            for i in range(t.task_count):
                task = <const Task*>resolve(now, t.tasks) + i
                s.segments = <const Segment*>resolve(now, t.segments) + task.first_segment
                s.segment_count, s.a_row, s.c_row = task.segment_count, task.a_row, task.c_row
                for repeat in range(task.repeats):
                    s.a = a + group * t.a_group + task.a + repeat * task.a_repeat
                    s.c = c + first + task.c + repeat * task.c_repeat
                    s.add, s.add_row = s.c if add == c else moved(add, first), s.c_row if add == c else 0
                    finished_strip(&s, task.rows, finish, first)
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
        transform_weights(filters, t.columns, at(now, t.b), at(now, t.tiling.weights))


cdef void convolve(const Conv* c, const Context* now, size first, size count) noexcept nogil:
    cdef const Tables* t = &c.tables
    cdef Finish finish = finish_of(now, &c.ending, 0)
    cdef const real* x = at(now, c.x) + first * c.x_size
    cdef real* y = at(now, c.y) + first * c.y_size
    cdef real* z = at(now, c.unpooled) if c.unpooled else y
    cdef size e
    if t.tiling.block:
        convolve_tiles(&t.tiling, now, x, count, at(now, c.bias), finish, z)
    for e in range(count):
        if not t.tiling.block:
            run_tasks(t, now, x + e * c.x_size, at(now, t.b), z + e * c.z_size, at(now, c.bias), finish)
        if c.unpooled:
            pool_image(&c.pool, now, z + e * c.z_size, y + e * c.y_size, NULL)


cdef void run_conv(const void* arguments, Context* now) noexcept nogil:
    cdef const Conv* c = <const Conv*>arguments
    cdef Span events = my_rows(now, c.events)
    cdef size first = events.first, end = first + events.count
    prepare(c, now)
    while first < end:
        convolve(c, now, first, min(c.at_once, end - first))
        first += c.at_once


cdef void add_weight_gradient(
    const ConvGradient* g, const Context* now, const real* x, const real* dz, size count
) noexcept nogil:
    """Here dz is b, and the sum runs over pixels."""
    cdef const Tables* t = &g.tables
    cdef real* dweight = my_copy(now, g.dweight)
    cdef const real* b
    cdef size e
    if t.tiling.block:
        add_tile_gradients(&t.tiling, now, x, dz, count)
        return
    for e in range(count):
        b = dz + e * t.depth * t.groups * t.columns
        if t.b:
            pack_groups(t, b, at(now, t.b))
            b = at(now, t.b)
        run_tasks(t, now, x + e * g.x_size, b, dweight, dweight, no_finish())


cdef void run_conv_backward(const void* arguments, Context* now) noexcept nogil:
    """Take all gradients of a few events while their dz is in cache."""
    cdef const ConvGradient* g = <const ConvGradient*>arguments
    cdef const Tables* t = &g.tables
    cdef Span events = my_rows(now, g.events)
    cdef size count, first = events.first, end = first + events.count
    cdef size filters = t.groups * t.columns, z_size = t.depth * filters
    cdef real* dweight = my_copy(now, g.dweight)
    cdef real* dbias = my_copy(now, g.dbias)
    cdef real* dz
    clear(dweight, g.weight_size)
    clear(dbias, filters)
    clear(at(now, t.staging), t.staging_size)
    clear(at(now, t.tiling.weights), 16 * t.tiling.channels * padded(filters))
    if g.has_data:
        prepare(&g.data, now)
    while first < end:
        count, dz = min(g.at_once, end - first), at(now, g.dy) + first * z_size
        undo_ending(&g.function, at(now, g.y) + first * z_size, dz, count * t.depth, filters, dbias)
        if dweight:
            add_weight_gradient(g, now, at(now, g.x) + first * g.x_size, dz, count)
        if g.has_data:
            convolve(&g.data, now, first, count)
        first += count
    if dweight and t.tiling.block:
        collect_tile_gradients(&t.tiling, now, dweight)


def conv(Conv arguments):
    return command(run_conv, &arguments, sizeof(arguments))


def conv_backward(ConvGradient arguments):
    return command(run_conv_backward, &arguments, sizeof(arguments))
