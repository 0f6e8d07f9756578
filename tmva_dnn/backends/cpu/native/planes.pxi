# Work on channels-first images. Convolution has a stride of 1, and is for filters too few to fill the lanes.
#
# Pixels take the lanes instead. The planes are copied with a border of zeros, so that a tap is a shift of the flat
# plane. The weights are then a of a product and the shifted planes are b; the columns on the border are thrown away.

cdef struct Planes:
    Extent events
    size channels
    size x_height
    size x_width
    size filters
    size height  # before pooling
    size width
    size pool_height  # of the windows, a pixel apart, whose maxima are the result; 1 without pooling
    size pool_width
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


cdef enum:
    SOFTMAX_VECTORS = 64  # of each plane at a time; planes a power of two apart would crowd single ones out of cache

# Batch normalisation or a softmax over the channels of [events, channels, pixels].
cdef struct OverPlanes:
    Extent events
    size channels
    size pixels
    double epsilon
    Ref x
    Ref gamma
    Ref beta
    Ref mean
    Ref variance
    Ref y
    Ref dy  # present for the gradient of a softmax
    Ref dx


cdef inline void gather_plane(
    size down, size across, const Planes* p, const real* sums, real bias, bint rectify, real scale, real shift, real* y
) noexcept nogil:
    """Maxima of `down` x `across` sums may come before the ending, as that never falls where there is pooling."""
    cdef size row, i, j, k, pitch = p.pitch, height = p.height + 1 - down, n = p.width + 1 - across
    cdef vec z
    for i in range(v_count(n)):
        for row in range(height):
            z = v_load(sums + row * pitch + i * LANES)
            for j in range(down):
                for k in range(j == 0, across):
                    z = v_max_or_nan(z, v_load(sums + (row + j) * pitch + i * LANES + k))
            z += v_splat(bias)
            v_put(y + row * n, i, n, v_fma(v_max(v_zero(), z) if rectify else z, v_splat(scale), v_splat(shift)))


cdef inline size result_pixels(const Planes* p) noexcept nogil:
    return (p.height + 1 - p.pool_height) * (p.width + 1 - p.pool_width)


cdef inline void gather_planes(
    size down, size across, const Planes* p, const Context* now, size length, Finish finish, real* y
) noexcept nogil:
    cdef const real* bias = at(now, p.bias)
    cdef bint scaled = finish.scale != NULL and is_simple(finish.function)
    cdef size f
    for f in range(p.filters):
        gather_plane(
            down, across, p, at(now, p.sums) + f * length, bias[f] if bias else 0, rectifies(finish.function),
            finish.scale[f] if scaled else 1, finish.shift[f] if scaled else 0, y + f * result_pixels(p),
        )


cdef void convolve_planes(const Planes* p, const Context* now, const real* x, real* y) noexcept nogil:
    cdef size f, vectors, done = 0, pixels = result_pixels(p), length = padded((p.height - 1) * p.pitch + p.width)
    cdef Finish finish = finish_of(now, &p.ending, 0)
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
    if p.pool_height == p.pool_width == 1:
        gather_planes(1, 1, p, now, length, finish, y)
    elif p.pool_height == p.pool_width == 2:
        gather_planes(2, 2, p, now, length, finish, y)
    else:
        gather_planes(p.pool_height, p.pool_width, p, now, length, finish, y)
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
        convolve_planes(p, now, at(now, p.x) + e * x_size, at(now, p.y) + e * p.filters * result_pixels(p))


cdef void run_plane_norm(const void* arguments, Context* now) noexcept nogil:
    cdef const OverPlanes* p = <const OverPlanes*>arguments
    cdef Span events = my_rows(now, p.events)
    cdef size e, c, i, n = p.pixels
    cdef const real* x = at(now, p.x) + events.first * p.channels * n
    cdef real* y = at(now, p.y) + events.first * p.channels * n
    cdef vec centre, gain, offset
    for e in range(events.count):
        for c in range(p.channels):
            centre, offset = v_splat(at(now, p.mean)[c]), v_splat(at(now, p.beta)[c])
            gain = v_splat(at(now, p.gamma)[c] / sqrt(at(now, p.variance)[c] + p.epsilon))
            for i in range(v_count(n)):
                v_put(y, i, n, v_fma(v_get(x, i, n) - centre, gain, offset))
            x, y = x + n, y + n


cdef void softmax_pixels(const real* x, real* y, size channels, size stride, size n) noexcept nogil:
    cdef vec largest[SOFTMAX_VECTORS]
    cdef vec totals[SOFTMAX_VECTORS]
    cdef vec power
    cdef size c, i
    for i in range(v_count(n)):
        largest[i], totals[i] = v_get(x, i, n), v_zero()
    for c in range(1, channels):
        for i in range(v_count(n)):
            largest[i] = v_max(largest[i], v_get(x + c * stride, i, n))
    for c in range(channels):
        for i in range(v_count(n)):
            power = v_exp(v_get(x + c * stride, i, n) - largest[i])
            totals[i] += power
            v_put(y + c * stride, i, n, power)
    for i in range(v_count(n)):
        totals[i] = v_splat(1) / totals[i]
    for c in range(channels):
        for i in range(v_count(n)):
            v_put(y + c * stride, i, n, v_get(y + c * stride, i, n) * totals[i])


cdef void undo_softmax_pixels(
    const real* y, const real* dy, real* dx, size channels, size stride, size n
) noexcept nogil:
    cdef vec means[SOFTMAX_VECTORS]
    cdef size c, i
    for i in range(v_count(n)):
        means[i] = v_zero()
    for c in range(channels):
        for i in range(v_count(n)):
            means[i] = v_fma(v_get(y + c * stride, i, n), v_get(dy + c * stride, i, n), means[i])
    for c in range(channels):
        for i in range(v_count(n)):
            v_put(dx + c * stride, i, n, v_get(y + c * stride, i, n) * (v_get(dy + c * stride, i, n) - means[i]))


cdef void run_plane_softmax(const void* arguments, Context* now) noexcept nogil:
    """Without events, threads share out the vectors of pixels."""
    cdef const OverPlanes* p = <const OverPlanes*>arguments
    cdef size first, n, count, across = v_count(p.pixels)
    cdef Span mine = my_rows(now, Extent(p.events.fixed * across, p.events.per_event * across))
    cdef real* y = at(now, p.y)
    while mine.count:
        first, count = mine.first % across, min(<size>SOFTMAX_VECTORS, mine.count, across - mine.first % across)
        n = min(count * LANES, p.pixels - first * LANES)
        first = mine.first // across * p.channels * p.pixels + first * LANES
        if p.dy:
            undo_softmax_pixels(y + first, at(now, p.dy) + first, at(now, p.dx) + first, p.channels, p.pixels, n)
        else:
            softmax_pixels(at(now, p.x) + first, y + first, p.channels, p.pixels, n)
        mine = Span(mine.first + count, mine.count - count)


def plane_norm(OverPlanes arguments):
    return command(run_plane_norm, &arguments, sizeof(arguments))


def plane_softmax(OverPlanes arguments):
    return command(run_plane_softmax, &arguments, sizeof(arguments))


def planes(Planes arguments):
    return command(run_planes, &arguments, sizeof(arguments))
