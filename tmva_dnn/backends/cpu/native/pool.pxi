# Pooling of channels-last images. Both directions gather, so no pixel is written twice.

# For each position along an axis of the image that is written, the positions that it gathers from.
# `starts` has `count` + 1 indices into `sources`; both are int32.
cdef struct Links:
    size count
    Ref starts
    Ref sources

cdef struct Pool:
    bint maximum
    size channels
    size source_height
    size source_width
    Links rows
    Links columns
    Ref factors  # for averages: one over the divisor of each output pixel

cdef struct PoolStep:
    Pool pool
    Extent events
    bint backward
    Ref source
    Ref target
    Ref winners  # in training: the number of the input pixel that each maximum came from

cdef enum:
    AVERAGE
    MAXIMUM
    MAXIMUM_AND_WINNER
    AVERAGE_BACKWARD
    MAXIMUM_BACKWARD


cdef inline void pool_image(
    int mode, const Pool* p, const Context* now, const real* source, real* target, real* winners
) noexcept nogil:
    cdef const int32_t* row_starts = <int32_t*>resolve(now, p.rows.starts)
    cdef const int32_t* rows = <int32_t*>resolve(now, p.rows.sources)
    cdef const int32_t* column_starts = <int32_t*>resolve(now, p.columns.starts)
    cdef const int32_t* columns = <int32_t*>resolve(now, p.columns.sources)
    cdef const real* factors = at(now, p.factors)
    cdef size n = p.channels, height = p.rows.count, width = p.columns.count, source_width = p.source_width
    cdef size h, w, i, j, k, pixel, other
    cdef vec result, winner, v
    for h in range(height):
        for w in range(width):
            pixel = h * width + w
            for i in range(v_count(n)):
                result = v_splat(-INFINITY) if mode == MAXIMUM or mode == MAXIMUM_AND_WINNER else v_zero()
                winner = v_splat(-1)
                for j in range(row_starts[h], row_starts[h + 1]):
                    for k in range(column_starts[w], column_starts[w + 1]):
                        other = rows[j] * source_width + columns[k]
                        v = v_get(source + other * n, i, n)
                        if mode == AVERAGE:
                            result += v
                        elif mode == AVERAGE_BACKWARD:
                            result = v_fma(v, v_splat(factors[other]), result)
                        elif mode == MAXIMUM_BACKWARD:
                            result += v_if_equal(v_get(winners + other * n, i, n), v_splat(pixel), v, v_zero())
                        else:
                            winner = v_if_greater(v, result, v_splat(other), winner)
                            result = v_max_or_nan(result, v)
                v_put(target + pixel * n, i, n, result * v_splat(factors[pixel]) if mode == AVERAGE else result)
                if mode == MAXIMUM_AND_WINNER:
                    v_put(winners + pixel * n, i, n, winner)


cdef void pool_forward(const Pool* p, const Context* now, const real* x, real* y, real* winners) noexcept nogil:
    if not p.maximum:
        pool_image(AVERAGE, p, now, x, y, NULL)
    elif winners:
        pool_image(MAXIMUM_AND_WINNER, p, now, x, y, winners)
    else:
        pool_image(MAXIMUM, p, now, x, y, NULL)


cdef void run_pool(const void* arguments, Context* now) noexcept nogil:
    cdef const PoolStep* step = <const PoolStep*>arguments
    cdef const Pool* p = &step.pool
    cdef Span events = my_rows(now, step.events)
    cdef size e, read = p.source_height * p.source_width * p.channels
    cdef size written = p.rows.count * p.columns.count * p.channels
    cdef real* source
    cdef real* target
    for e in range(events.first, events.first + events.count):
        source, target = at(now, step.source) + e * read, at(now, step.target) + e * written
        if not step.backward:
            pool_forward(p, now, source, target, moved(at(now, step.winners), e * written))
        elif p.maximum:
            pool_image(MAXIMUM_BACKWARD, p, now, source, target, at(now, step.winners) + e * read)
        else:
            pool_image(AVERAGE_BACKWARD, p, now, source, target, NULL)


def pool(PoolStep arguments):
    return command(run_pool, &arguments, sizeof(arguments))
