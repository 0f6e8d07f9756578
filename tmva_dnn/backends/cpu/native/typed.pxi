# Rows of strided.pxi whose elements are not all of the type `real`: masks, indices and casts.
#
# A piece of a row is widened to int64 or float64, worked on, and narrowed to the result's type.

cdef enum:  # in the order of Walking.dtypes
    BOOL, INT32, INT64, FLOAT32, FLOAT64

cdef enum:
    PIECE = 128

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


cdef void typed_row(const Strided* s, size n, Places places) noexcept nogil:
    cdef int64_t integers[2 * PIECE]
    cdef double numbers[2 * PIECE]
    cdef size count
    while n > 0:
        count = min(n, <size>PIECE)
        if s.operands[0].type < FLOAT32:
            typed_piece(s, count, places, &integers[0], &integers[PIECE])
        else:
            typed_piece(s, count, places, &numbers[0], &numbers[PIECE])
        n, places = n - count, stepped(s, places, s.rank - 1, count)
