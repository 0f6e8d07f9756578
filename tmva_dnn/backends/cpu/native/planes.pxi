# Forward convolution of channels-first images with a stride of 1, for filters too few to fill the lanes.
#
# Pixels take the lanes instead. The planes are copied with a border of zeros, so that a tap is a shift of the flat
# plane. The weights are then a of a product and the shifted planes are b; the columns on the border are thrown away.

cdef struct Planes:
    Extent events
    size channels
    size x_height
    size x_width
    size filters
    size height  # of the result
    size width
    size pitch  # of the rows in the staging buffer and in `sums`
    size a_step
    size b_step
    size plane  # the distance between staged planes
    size corner  # where the first pixel lies in one
    Ref segments
    size segment_count
    Ref staging
    size staging_size
    Ref sums
    Ref x
    Ref weight
    Ref bias
    Ending ending
    Ref y


cdef inline void gather_plane(
    const real* sums, size pitch, size height, size n, real bias, bint rectify, real scale, real shift, real* y
) noexcept nogil:
    cdef size row, i
    cdef vec z
    for i in range(v_count(n)):
        for row in range(height):
            z = v_load(sums + row * pitch + i * LANES) + v_splat(bias)
            v_put(y + row * n, i, n, v_fma(v_max(v_zero(), z) if rectify else z, v_splat(scale), v_splat(shift)))


cdef void convolve_planes(const Planes* p, const Context* now, const real* x, real* y) noexcept nogil:
    cdef size f, vectors, done = 0, pixels = p.height * p.width, length = padded((p.height - 1) * p.pitch + p.width)
    cdef Finish finish = finish_of(now, &p.ending, 0)
    cdef const real* bias = at(now, p.bias)
    cdef bint scaled = finish.scale != NULL and is_simple(finish.function)
    cdef Strip s
    for f in range(p.channels):
        copy_rows(
            x + f * p.x_height * p.x_width, p.x_width, at(now, p.staging) + f * p.plane + p.corner, p.pitch,
            p.x_height, p.x_width,
        )
    s.segments, s.segment_count, s.arithmetic = <const Segment*>resolve(now, p.segments), p.segment_count, NUMBERS
    s.a, s.a_row, s.a_step, s.b_step, s.b_unit = at(now, p.weight), 1, p.a_step, p.b_step, 1
    s.c_row, s.add = length, NULL
    while done < length:
        vectors = even_blocks((length - done) // LANES, PANEL_VECTORS)
        s.b, s.c, s.columns = at(now, p.staging) + done, at(now, p.sums) + done, vectors * LANES
        finished_strip(&s, p.filters, no_finish(), 0)
        done += s.columns
    for f in range(p.filters):
        gather_plane(
            at(now, p.sums) + f * length, p.pitch, p.height, p.width, bias[f] if bias else 0,
            rectifies(finish.function), finish.scale[f] if scaled else 1, finish.shift[f] if scaled else 0,
            y + f * pixels,
        )
    if not is_simple(finish.function):
        apply_function(finish.function, y, y, 1, p.filters * pixels, 0)
        for f in range(p.filters if finish.scale else 0):
            for done in range(f * pixels, (f + 1) * pixels):
                y[done] = y[done] * finish.scale[f] + finish.shift[f]


cdef void run_planes(const void* arguments, Context* now) noexcept nogil:
    cdef const Planes* p = <const Planes*>arguments
    cdef Span events = my_rows(now, p.events)
    cdef size e, x_size = p.channels * p.x_height * p.x_width
    clear(at(now, p.staging), p.staging_size)
    for e in range(events.first, events.first + events.count):
        convolve_planes(p, now, at(now, p.x) + e * x_size, at(now, p.y) + e * p.filters * p.height * p.width)


def planes(Planes arguments):
    return command(run_planes, &arguments, sizeof(arguments))
