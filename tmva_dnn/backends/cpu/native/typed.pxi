# Rows of strided.pxi whose elements are not all of the type `real`: masks, indices and casts.
#
# A piece of a row is widened to int64 or float64, worked on, and narrowed to the result's type.

cdef enum:  # in the order of Walking.dtypes
    BOOL, INT32, INT64, FLOAT32, FLOAT64

cdef enum:
    PIECE = 128
    MOST_RANKS = 64

MOST_TOP = MOST_RANKS

# y[row] = the indices of the `count` largest, or smallest, of the `length` elements of x[row], best first.
cdef struct Top:
    Extent rows
    size length
    size count
    bint largest
    Ref x
    Ref y

ctypedef fused wide:
    int64_t
    double

ctypedef fused element:
    uint8_t
    int32_t
    int64_t
    float
    double


cdef inline void read_elements(const element* x, size stride, size n, wide* values) noexcept nogil:
    cdef size i
    if stride == 1:
        for i in range(n):
            values[i] = <wide>x[i]
    else:
        for i in range(n):
            values[i] = <wide>x[i * stride]


cdef void widen(int type, const char* x, size stride, size n, wide* values) noexcept nogil:
    if type == BOOL:
        read_elements(<const uint8_t*>x, stride, n, values)
    elif type == INT32:
        read_elements(<const int32_t*>x, stride, n, values)
    elif type == INT64:
        read_elements(<const int64_t*>x, stride, n, values)
    elif type == FLOAT32:
        read_elements(<const float*>x, stride, n, values)
    else:
        read_elements(<const double*>x, stride, n, values)


cdef void narrow(int type, const wide* values, size n, char* y) noexcept nogil:
    cdef size i
    for i in range(n):
        if type == BOOL:
            (<uint8_t*>y)[i] = values[i] != 0
        elif type == INT32:
            (<int32_t*>y)[i] = <int32_t>values[i]
        elif type == INT64:
            (<int64_t*>y)[i] = <int64_t>values[i]
        elif type == FLOAT32:
            (<float*>y)[i] = <float>values[i]
        else:
            (<double*>y)[i] = <double>values[i]


cdef inline wide typed_value(int operation, wide a, wide b) noexcept nogil:
    """Integers wrap around. Arithmetic on floating-point numbers does not come here."""
    if operation == ADD:
        return <int64_t>(<uint64_t>a + <uint64_t>b)
    if operation == SUB:
        return <int64_t>(<uint64_t>a - <uint64_t>b)
    if operation == MUL:
        return <int64_t>(<uint64_t>a * <uint64_t>b)
    if operation == MAX or operation == MIN:
        return max(a, b) if operation == MAX else min(a, b)
    return a == b if operation == EQUAL else a < b if operation == LESS else a <= b


cdef void typed_piece(const Strided* s, size n, Places places, wide* a, wide* b) noexcept nogil:
    cdef const Operand* o = &s.operands[0]
    cdef int last = s.rank - 1, operation = s.operation
    cdef size i, a_stride = o[0].strides[last], b_stride = o[1].strides[last], c_stride = o[2].strides[last]
    cdef int64_t index
    if operation == GATHER:
        for i in range(n):
            index = (<int64_t*>places.of[1])[i * b_stride]
            index = (index + s.extra[0] if index < 0 else index) * s.extra[1] + i * a_stride
            widen(o[0].type, places.of[0] + index * o[0].itemsize, 0, 1, a + i)
    else:
        widen(o[0].type, places.of[0], a_stride, n, a)
    if operation != COPY and operation != GATHER:
        widen(o[1].type, places.of[1], b_stride, n, b)
        if operation == WHERE:
            for i in range(n):
                a[i] = a[i] if places.of[2][i * c_stride] else b[i]
        else:
            for i in range(n):
                a[i] = typed_value(operation, a[i], b[i])
    narrow(o[3].type, a, n, places.of[3])


cdef void pick_reals(const Strided* s, size n, Places places) noexcept nogil:
    """WHERE and GATHER only move elements, so the usual type need not be widened."""
    cdef int last = s.rank - 1
    cdef const real* a = <real*>places.of[0]
    cdef const real* b = <real*>places.of[1]
    cdef const int64_t* indices = <int64_t*>places.of[1]
    cdef real* y = <real*>places.of[3]
    cdef size i, index, a_stride = s.operands[0].strides[last], b_stride = s.operands[1].strides[last]
    cdef size c_stride = s.operands[2].strides[last]
    if s.operation == GATHER:
        for i in range(n if b_stride else min(n, <size>1)):
            index = indices[i * b_stride]
            index = (index + s.extra[0] if index < 0 else index) * s.extra[1]
            if b_stride:
                y[i] = a[index + i * a_stride]
            else:
                map_row(COPY, a + index, a_stride, a, 0, y, n)
    elif c_stride:
        for i in range(n):
            y[i] = (a + i * a_stride if places.of[2][i * c_stride] else b + i * b_stride)[0]
    elif n and places.of[2][0]:
        map_row(COPY, a, a_stride, a, 0, y, n)
    else:
        map_row(COPY, b, b_stride, b, 0, y, n)


cdef void typed_row(const Strided* s, size n, Places places) noexcept nogil:
    cdef int64_t integers[2 * PIECE]
    cdef double numbers[2 * PIECE]
    cdef size count
    cdef bint reals = s.operands[0].type >= FLOAT32 and s.operands[0].itemsize == sizeof(real)
    if reals and (s.operation == WHERE or s.operation == GATHER):
        pick_reals(s, n, places)
        return
    while n > 0:
        count = min(n, <size>PIECE)
        if s.operands[0].type < FLOAT32:
            typed_piece(s, count, places, &integers[0], &integers[PIECE])
        else:
            typed_piece(s, count, places, &numbers[0], &numbers[PIECE])
        n, places = n - count, stepped(s, places, s.rank - 1, count)


cdef inline bint larger(real a, real b) noexcept nogil:
    """NaN is larger than every number."""
    return not a <= b and b == b


cdef inline void rank_row(bint largest, const real* x, size length, size count, int64_t* y) noexcept nogil:
    """Each element is inserted among the best so far, behind its equals."""
    cdef real best[MOST_RANKS + 1]
    cdef int64_t places[MOST_RANKS + 1]
    cdef size i, j
    for i in range(length):
        j = min(i, count)
        while j and (larger(x[i], best[j - 1]) if largest else larger(best[j - 1], x[i])):
            best[j], places[j] = best[j - 1], places[j - 1]
            j -= 1
        best[j], places[j] = x[i], i
    memcpy(y, places, count * sizeof(int64_t))


cdef void run_top(const void* arguments, Context* now) noexcept nogil:
    cdef const Top* t = <const Top*>arguments
    cdef Span mine = my_rows(now, t.rows)
    cdef int64_t* y = <int64_t*>resolve(now, t.y)
    cdef size row
    for row in range(mine.first, mine.first + mine.count):
        if t.largest:
            rank_row(True, at(now, t.x) + row * t.length, t.length, t.count, y + row * t.count)
        else:
            rank_row(False, at(now, t.x) + row * t.length, t.length, t.count, y + row * t.count)


def top(Top arguments):
    return command(run_top, &arguments, sizeof(arguments))
