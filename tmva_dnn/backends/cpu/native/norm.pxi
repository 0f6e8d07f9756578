# Batch normalisation along the last axis. Threads add up their own rows, and meet once to combine the sums.

cdef struct Norm:
    Extent events
    size rows  # of one event
    size channels
    bint training
    double epsilon
    double momentum
    Ref x
    Ref gamma
    Ref beta
    Ref mean
    Ref variance
    Ref lengths
    Ref y
    Ref saved  # [threads, 2, channels]: the batch's mean and one over its standard deviation
    Ref sums  # float64 [threads, 2 channels + 1]: two sums per channel, and the number of rows
    Ref factors  # private [4, channels]

cdef struct NormBackward:
    Norm norm
    Ref dy
    Ref dx
    Ref dgamma
    Ref dbeta

cdef enum:
    SUM_X
    SUM_SQUARES
    SUM_GRADIENTS
    NORMALISE
    NORMALISE_GRADIENT


cdef inline size real_length(const int32_t* lengths, size event, size steps) noexcept nogil:
    return max(0, min(steps, lengths[event])) if lengths else steps


cdef inline void add_lanes(double* sums, size i, size n, vec v) noexcept nogil:
    cdef real lanes[16]
    cdef size lane
    v_store(lanes, v)
    for lane in range(min(<size>LANES, n - i * LANES)):
        sums[i * LANES + lane] += lanes[lane]


cdef inline size sweep(
    int what, const Norm* b, const Context* now, const real* dy, real* result, double* sums
) noexcept nogil:
    """One pass over this thread's real rows, whose number it returns. The factors are: centre, gain, offset, slope."""
    cdef Span events = my_rows(now, b.events)
    cdef const int32_t* lengths = <int32_t*>resolve(now, b.lengths)
    cdef const real* x = at(now, b.x)
    cdef const real* factors = at(now, b.factors)
    cdef size n = b.channels, row = events.first * b.rows, end = row + events.count * b.rows
    cdef size i, r, count, stop, total = 0
    cdef vec centre, gain, offset, slope, first, second, d, v
    while row < end:
        stop = row + b.rows if lengths else min(end, row + SUM_BLOCK)
        count = real_length(lengths, row // b.rows, stop - row)
        for i in range(v_count(n)):
            first, second = v_zero(), v_zero()
            centre, gain = v_get(factors, i, n), v_get(factors + n, i, n)
            offset, slope = v_get(factors + 2 * n, i, n), v_get(factors + 3 * n, i, n)
            for r in range(row, row + count):
                d = v_get(x + r * n, i, n) - centre
                if what == SUM_X:
                    first += d
                elif what == SUM_SQUARES:
                    first, second = first + d, v_fma(d, d, second)
                elif what == SUM_GRADIENTS:
                    v = v_get(dy + r * n, i, n)
                    first, second = first + v, v_fma(v, d, second)
                elif what == NORMALISE:
                    v_put(result + r * n, i, n, v_fma(d, gain, offset))
                else:
                    v_put(result + r * n, i, n, v_fma(v_get(dy + r * n, i, n), gain, v_fma(d, slope, offset)))
            if sums:
                add_lanes(sums, i, n, first)
                add_lanes(sums + n, i, n, second)
        if result:
            clear(result + (row + count) * n, (stop - row - count) * n)
        total += count
        row = stop
    return total


cdef inline double* cleared_sums(const Norm* b, const Context* now) noexcept nogil:
    cdef double* sums = <double*>resolve(now, b.sums) + now.thread * (2 * b.channels + 1)
    memset(sums, 0, (2 * b.channels + 1) * sizeof(double))
    return sums


cdef inline double team_sum(const Norm* b, const Context* now, size index) noexcept nogil:
    cdef double total = 0
    cdef int thread
    for thread in range(now.threads):
        total += (<double*>resolve(now, b.sums))[thread * (2 * b.channels + 1) + index]
    return total


cdef void measure(const Norm* b, Context* now) noexcept nogil:
    """Leave in the shared sums each thread's sum of x, and its sum of squares about its own mean."""
    cdef size c, n = b.channels
    cdef real* centre = at(now, b.factors)
    cdef double* sums = cleared_sums(b, now)
    clear(centre, 4 * n)
    cdef size count = sweep(SUM_X, b, now, NULL, NULL, sums)
    for c in range(n):
        centre[c] = sums[c] / max(count, 1)
    sums = cleared_sums(b, now)
    sums[2 * n] = sweep(SUM_SQUARES, b, now, NULL, NULL, sums)
    for c in range(n):
        sums[n + c] -= sums[c] * sums[c] / max(count, 1)
        sums[c] += count * <double>centre[c]
    now.barrier(now)


cdef void run_norm(const void* arguments, Context* now) noexcept nogil:
    cdef const Norm* b = <const Norm*>arguments
    cdef size c, n = b.channels, events = all_rows(now, b.events)
    cdef real* factors = at(now, b.factors)
    cdef real* mean = at(now, b.mean)
    cdef real* variance = at(now, b.variance)
    cdef real* saved = moved(at(now, b.saved), 2 * n * now.thread)
    cdef const double* theirs
    cdef double centre, spread, gap, count = 0, momentum = b.momentum * events / max(now.batch, events)
    cdef int thread
    if b.training:
        measure(b, now)
        count = team_sum(b, now, 2 * n)
    for c in range(n):
        if b.training:
            centre, spread = team_sum(b, now, c) / max(count, 1), 0
            for thread in range(now.threads):
                theirs = <double*>resolve(now, b.sums) + thread * (2 * n + 1)
                gap = theirs[c] / max(theirs[2 * n], 1) - centre
                spread += (theirs[n + c] + theirs[2 * n] * gap * gap) / max(count, 1)
            spread = 0 if spread < 0 else spread
            saved[c], saved[n + c] = centre, 1 / sqrt(spread + b.epsilon)
            if now.thread == 0 and count > 1:
                mean[c] += momentum * (centre - mean[c])
                variance[c] += momentum * (spread * count / (count - 1) - variance[c])
        else:
            centre, spread = mean[c], variance[c]
        factors[c], factors[n + c] = centre, at(now, b.gamma)[c] / sqrt(spread + b.epsilon)
        factors[2 * n + c] = at(now, b.beta)[c]
    sweep(NORMALISE, b, now, NULL, at(now, b.y), NULL)


cdef void run_norm_backward(const void* arguments, Context* now) noexcept nogil:
    cdef const NormBackward* g = <const NormBackward*>arguments
    cdef const Norm* b = &g.norm
    cdef size c, n = b.channels
    cdef real* factors = at(now, b.factors)
    cdef double* sums = cleared_sums(b, now)
    cdef double inverse, gain, dgamma, dbeta
    cdef const real* saved = at(now, b.saved) + 2 * n * now.thread
    copy_row(saved, factors, n)
    sums[2 * n] = sweep(SUM_GRADIENTS, b, now, at(now, g.dy), NULL, sums)
    now.barrier(now)
    cdef double count = max(team_sum(b, now, 2 * n), 1)
    for c in range(n):
        inverse = saved[n + c]
        gain, dbeta, dgamma = at(now, b.gamma)[c] * inverse, team_sum(b, now, c), team_sum(b, now, n + c) * inverse
        factors[n + c], factors[2 * n + c] = gain, -gain * dbeta / count
        factors[3 * n + c] = -gain * inverse * dgamma / count
        if now.thread == 0 and g.dgamma:
            at(now, g.dgamma)[c] = dgamma
        if now.thread == 0 and g.dbeta:
            at(now, g.dbeta)[c] = dbeta
    if g.dx:
        sweep(NORMALISE_GRADIENT, b, now, at(now, g.dy), at(now, g.dx), NULL)


def norm(Norm arguments):
    return command(run_norm, &arguments, sizeof(arguments))


def norm_backward(NormBackward arguments):
    return command(run_norm_backward, &arguments, sizeof(arguments))
