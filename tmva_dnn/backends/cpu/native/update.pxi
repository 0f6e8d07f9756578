# One sweep over a parameter adds up the threads' gradients and takes the optimiser's step of schedule/update.py.

cdef enum:
    SGD
    ADAM
    ADAGRAD
    RMSPROP
    ADADELTA

UPDATE_RULES = "sgd adam adagrad rmsprop adadelta".split()

cdef struct Gradient:
    Partial partial
    int copies
    size count

# target (+)= the gradient; with `squares`, each thread also adds its share of the squared norm to its own float64.
cdef struct Total:
    Gradient gradient
    Ref target
    bint over_chunks
    Ref squares
    bint first

cdef struct Update:
    Gradient gradient
    int owner  # the thread that updates `part`, or -1 if all share the whole
    Span part
    int rule
    double momentum
    double decay
    double epsilon
    double l1
    double l2
    double weight_decay
    double clip_norm
    double clip_value
    Ref squares
    Ref w
    Ref m
    Ref v

cdef enum:
    LINE = 16  # elements that threads never share, which keeps them off each other's cache lines
    AHEAD = 32  # vectors that are fetched early, since other cores hold them


cdef void run_total(const void* arguments, Context* now) noexcept nogil:
    cdef const Total* t = <const Total*>arguments
    cdef Span mine = share(t.gradient.count, LINE, now.thread, now.threads)
    cdef const real* source = at(now, t.gradient.partial.first) + mine.first
    cdef real* target = at(now, t.target) + mine.first
    cdef double* squares = <double*>resolve(now, t.squares)
    cdef double square = 0
    cdef size i, n = mine.count
    cdef vec g
    for i in range(v_count(n)):
        g = summed(source, t.gradient.partial.stride, t.gradient.copies, i, n)
        v_put(target, i, n, g + v_get(target, i, n) if t.over_chunks and now.chunk else g)
    if squares:
        for i in range(n):
            square += <double>target[i] * target[i]
        squares[now.thread * LINE] = square + (0 if t.first else squares[now.thread * LINE])


cdef inline void fetch_early(real* weights, const real* gradients, size stride, int copies, size i) noexcept nogil:
    cdef int copy
    prefetch_to_write(weights + i * LANES)
    for copy in range(copies):
        prefetch(gradients + copy * stride + i * LANES)


cdef inline void descend(int rule, bint plain, const Update* u, const Context* now, real gain) noexcept nogil:
    cdef Span mine = share(u.gradient.count, LINE, now.thread, now.threads) if u.owner < 0 else u.part
    cdef real* source = at(now, u.gradient.partial.first) + mine.first
    cdef real* weights = at(now, u.w) + mine.first
    cdef real* first = at(now, u.m) + mine.first
    cdef real* second = at(now, u.v) + mine.first
    cdef size i, n = mine.count, stride = u.gradient.partial.stride
    cdef int copy, copies = u.gradient.copies, thread = now.thread
    cdef double correction = now.corrections[1] if rule == ADAM else 1
    cdef vec rate = v_splat(-now.rate * correction / now.corrections[0] if rule == ADAM else -now.rate)
    cdef vec epsilon = v_splat(u.epsilon * correction), momentum = v_splat(u.momentum)
    cdef vec blend_m = v_splat(1 - u.momentum), blend_v = v_splat(1 - u.decay)
    cdef vec l1 = v_splat(u.l1), l2 = v_splat(2 * u.l2), shrink = v_splat(1 - now.rate * u.weight_decay)
    cdef real limit = u.clip_value if u.clip_value else INFINITY
    cdef vec w, g, direction, m = v_zero(), v = v_zero()
    for i in range(min(<size>AHEAD, v_count(n)) if now.threads > 1 else 0):
        fetch_early(weights, source, stride, copies, i)
    for i in range(v_count(n)):
        if now.threads > 1 and (i + AHEAD) * LANES < n:
            fetch_early(weights, source, stride, copies, i + AHEAD)
        w, g = v_get(weights, i, n), summed(source, stride, copies, i, n)
        for copy in range(copies if copies > 1 else 0):
            # Its owner will write this line next, and gets it back faster from a core that has written it too.
            if copy != thread:
                v_put(source + copy * stride, i, n, v_zero())
        if not plain:
            g = v_fma(l1, sign(w), v_fma(l2, w, v_clamp(g * v_splat(gain), -limit, limit)))
            w *= shrink
        if rule != SGD:
            v = v_get(second, i, n)
            v = v_fma(g, g, v) if rule == ADAGRAD else v_fma(blend_v, v_fma(g, g, -v), v)
            v_put(second, i, n, v)
        if rule != ADAGRAD:
            m = v_get(first, i, n)
        if rule == ADAM:
            m = v_fma(blend_m, g - m, m)
            direction = m / (v_sqrt(v) + epsilon)
        elif rule == ADAGRAD:
            direction = g / (v_sqrt(v) + epsilon)
        elif rule == ADADELTA:
            direction = g * v_sqrt((m + epsilon) / (v + epsilon))
            m = v_fma(blend_v, v_fma(direction, direction, -m), m)
        else:
            m = direction = v_fma(momentum, m, g if rule == SGD else g / (v_sqrt(v) + epsilon))
        if rule != ADAGRAD:
            v_put(first, i, n, m)
        v_put(weights, i, n, v_fma(rate, direction, w))


cdef void run_update(const void* arguments, Context* now) noexcept nogil:
    cdef const Update* u = <const Update*>arguments
    cdef double square = 0, gain = 1
    cdef int thread
    if u.owner >= 0 and u.owner != now.thread:
        return
    if u.rule == ADAM and not now.corrections[0]:
        now.corrections[0], now.corrections[1] = 1 - pow(u.momentum, now.count), sqrt(1 - pow(u.decay, now.count))
    if u.clip_norm:
        for thread in range(now.threads):
            square += (<double*>resolve(now, u.squares))[thread * LINE]
        gain = min(1.0, u.clip_norm / (sqrt(square) + 1e-6))
    if u.rule == ADAM and not (u.clip_norm or u.clip_value or u.l1 or u.l2 or u.weight_decay):
        descend(ADAM, True, u, now, 1)
    else:
        descend(u.rule, False, u, now, gain)


def total(Total arguments):
    return command(run_total, &arguments, sizeof(arguments))


def update(Update arguments):
    return command(run_update, &arguments, sizeof(arguments))
