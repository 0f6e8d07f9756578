# 3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3): 4 or 2.25 products for a pixel in place of 9.
#
# The target is cut into tiles of side x side pixels, and each reads a square d of the source that is two wider. With
# the weights g, a tile is A' [(G g G') . (B' d B)] A, where each of the 16 or 36 points of the product . is a sum over
# channels, and so a matrix product for a block of tiles. The small tiles' error is near a direct sum's, and the large
# ones' two to five times that.

cdef struct Tiling:
    size block  # tiles at a time; 0 if the convolution is a direct one
    int side
    size channels
    size filters
    size source_height
    size source_width
    size height
    size width
    size top  # padding of the source
    size left
    bint cold  # whether the images come from memory, as a training batch does, and not from the core's cache
    Ref inputs  # B' d B: [block, points channels + a gap]
    Ref outputs  # [points, block filters + a gap]
    Ref weights  # G g G', or its gradient: a matrix [channels, filters] for each point

# The next tile: its event, and the place of its first pixel.
cdef struct Cursor:
    size event
    size row
    size column

# A square of vectors of `lanes` elements. Bit 8 row + column of `inside` tells whether one exists.
cdef struct Patch:
    real* first
    size row
    size column
    size lanes
    uint64_t inside

cdef enum:
    SOURCE  # B'
    TARGET  # A'
    TARGET_BACKWARD  # A
    WEIGHTS  # G
    WEIGHTS_BACKWARD  # G'


cdef inline void mix_four(int matrix, vec* v, int step) noexcept nogil:
    """Multiply a line by a matrix of the small tiles, which interpolate at 0, 1, -1 and infinity."""
    cdef vec a = v[0], b = v[step], c = v[2 * step], d = v[3 * step], half = v_splat(0.5)
    if matrix == SOURCE:
        a, b, c, d = a - c, b + c, c - b, b - d
    elif matrix == TARGET:
        a, b = a + b + c, b - c - d
    elif matrix == TARGET_BACKWARD:
        b, c, d = a + b, a - b, -b
    elif matrix == WEIGHTS:
        b, c, d = half * (a + c + b), half * (a + c - b), c
    else:
        a, b, c = v_fma(half, b + c, a), half * (b - c), v_fma(half, b + c, d)
    v[0], v[step], v[2 * step], v[3 * step] = a, b, c, d


cdef inline vec plus(vec x, double factor, vec y) noexcept nogil:
    return v_fma(v_splat(factor), y, x)


cdef inline void opposite_points(vec even, double point, vec odd, vec* v, int step) noexcept nogil:
    v[0], v[step] = plus(even, point, odd), plus(even, -point, odd)


cdef inline void mix_six(int matrix, vec* v, int step) noexcept nogil:
    """The large tiles interpolate at 0, p, -p, q, -q and infinity. With the usual 1 and 2 the error would double."""
    cdef double p = 0.6875, q = 1.5, pp = p * p, qq = q * q
    cdef vec a = v[0], b = v[step], c = v[2 * step], d = v[3 * step], e = v[4 * step], f = v[5 * step]
    cdef vec at_zero = v_splat(1 / (pp * qq))
    cdef vec at_p = v_splat(0.5 / (pp * (pp - qq))), at_q = v_splat(0.5 / (qq * (qq - pp)))
    if matrix == SOURCE:
        v[0], v[5 * step] = plus(plus(e, -pp - qq, c), pp * qq, a), plus(plus(f, -pp - qq, d), pp * qq, b)
        opposite_points(plus(e, -qq, c), p, plus(d, -qq, b), v + step, step)
        opposite_points(plus(e, -pp, c), q, plus(d, -pp, b), v + 3 * step, step)
    elif matrix == TARGET:
        b, c, d, e = b + c, b - c, d + e, d - e
        v[0], v[step] = a + b + d, plus(v_splat(p) * c, q, e)
        v[2 * step], v[3 * step] = plus(v_splat(pp) * b, qq, d), plus(plus(f, p * pp, c), q * qq, e)
    elif matrix == TARGET_BACKWARD:
        v[5 * step] = d
        opposite_points(plus(a, pp, c), p, plus(b, pp, d), v + step, step)
        opposite_points(plus(a, qq, c), q, plus(b, qq, d), v + 3 * step, step)
    elif matrix == WEIGHTS:
        v[0], v[5 * step] = at_zero * a, c
        opposite_points(at_p * plus(a, pp, c), p, at_p * b, v + step, step)
        opposite_points(at_q * plus(a, qq, c), q, at_q * b, v + 3 * step, step)
    else:
        b, c, d, e = at_p * (b + c), at_p * (b - c), at_q * (d + e), at_q * (d - e)
        v[0], v[step] = v_fma(at_zero, a, b + d), plus(v_splat(p) * c, q, e)
        v[2 * step] = plus(plus(f, pp, b), qq, d)


cdef inline void mix(int side, int matrix, vec* v, int step) noexcept nogil:
    if side == 2:
        mix_four(matrix, v, step)
    else:
        mix_six(matrix, v, step)


cdef inline void read_column(int side, int matrix, Patch* source, int column, vec* v) noexcept nogil:
    cdef int row, count = side if matrix == TARGET_BACKWARD else 3 if matrix == WEIGHTS else side + 2
    cdef const real* place = source.first
    for row in range(6):
        v[6 * row + column] = v_zero()
        if row < count and column < count:
            if source.inside >> (8 * row + column) & 1:
                v[6 * row + column] = v_get(place, 0, source.lanes)
            place = unforeseen(place + source.row)
    if column < count:
        mix(side, matrix, v + column, 6)
        source.first = unforeseen(source.first + source.column)


cdef inline void write_row(
    int side, int matrix, vec* v, int row, Patch* target, vec bias, const Finish* finish
) noexcept nogil:
    cdef int column, count = side if matrix == TARGET else 3 if matrix == WEIGHTS_BACKWARD else side + 2
    cdef real* place = target.first
    cdef vec z
    if row >= count:
        return
    mix(side, matrix, v + 6 * row, 1)
    for column in range(count):
        z = v[6 * row + column]
        if target.inside >> (8 * row + column) & 1:
            v_put(place, 0, target.lanes, simply_finished(finish, z + bias, 0, target.lanes) if matrix == TARGET else z)
        place = unforeseen(place + target.column)
    target.first = unforeseen(target.first + target.row)


cdef inline void transform(int side, int matrix, Patch source, Patch target, vec bias, Finish finish) noexcept nogil:
    """target = M source M', for one of the five matrices. TARGET also adds the bias and applies a simple ending.

    Loops of this size would not be unrolled, and so would keep the vectors out of the registers.
    """
    cdef vec v[36]
    read_column(side, matrix, &source, 0, v)
    read_column(side, matrix, &source, 1, v)
    read_column(side, matrix, &source, 2, v)
    read_column(side, matrix, &source, 3, v)
    read_column(side, matrix, &source, 4, v)
    read_column(side, matrix, &source, 5, v)
    write_row(side, matrix, v, 0, &target, bias, &finish)
    write_row(side, matrix, v, 1, &target, bias, &finish)
    write_row(side, matrix, v, 2, &target, bias, &finish)
    write_row(side, matrix, v, 3, &target, bias, &finish)
    write_row(side, matrix, v, 4, &target, bias, &finish)
    write_row(side, matrix, v, 5, &target, bias, &finish)


cdef inline Patch evenly(const real* first, int across, size stride) noexcept nogil:
    """Whole vectors that lie `stride` apart, row after row."""
    return Patch(<real*>first, across * stride, stride, LANES, ~<uint64_t>0)


cdef inline uint64_t inside_bits(size first, int count, size length, int step) noexcept nogil:
    """A bit, `step` from the last, for each of `count` positions from `first` on that lies in the image."""
    cdef uint64_t bits = 0
    cdef int i
    for i in range(count):
        bits |= <uint64_t>(<size_t>(first + i) < <size_t>length) << i * step
    return bits


cdef inline Patch locate(int across, const real* images, size height, size width, size n, Cursor corner) noexcept nogil:
    """The first vector of across x across pixels with n channels."""
    cdef real* first = <real*>images + ((corner.event * height + corner.row) * width + corner.column) * n
    cdef uint64_t inside = inside_bits(corner.row, across, height, 8) * inside_bits(corner.column, across, width, 1)
    return Patch(first, width * n, n, n, inside)


cdef inline Patch vector_of(Patch pixels, size i, size lanes) noexcept nogil:
    return Patch(pixels.first + i * LANES, pixels.row, pixels.column, lanes, pixels.inside)


cdef inline int point_count(const Tiling* t) noexcept nogil:
    return (t.side + 2) * (t.side + 2)


cdef inline size input_row(const Tiling* t) noexcept nogil:
    """The gap of a vector keeps rows from falling on the same sets of the cache."""
    return point_count(t) * padded(t.channels) + LANES


cdef inline size output_plane(const Tiling* t) noexcept nogil:
    return t.block * padded(t.filters) + LANES


cdef inline size tile_count(const Tiling* t, size events) noexcept nogil:
    return events * ((t.height + t.side - 1) // t.side) * ((t.width + t.side - 1) // t.side)


cdef inline void step_on(const Tiling* t, Cursor* tile) noexcept nogil:
    tile.column += t.side
    if tile.column >= t.width:
        tile.row, tile.column = tile.row + t.side, 0
    if tile.row >= t.height:
        tile.event, tile.row = tile.event + 1, 0


cdef inline void transform_vector(
    int side, int matrix, Patch pixels, Patch points, size i, size lanes, const real* bias, Finish f
) noexcept nogil:
    pixels = vector_of(pixels, i, lanes)
    if matrix == TARGET:
        f = finish_from(f, i * LANES)
        transform(side, matrix, points, pixels, v_get(bias + i * LANES, 0, lanes) if bias else v_zero(), f)
    else:
        transform(side, matrix, pixels, points, v_zero(), f)


cdef inline Cursor transform_tiles_of(
    int side, int matrix, const Tiling* t, const Context* now, const real* images, Cursor tile, size count,
    const real* bias, Finish finish,
) noexcept nogil:
    cdef size row, i, start, n = t.channels if matrix == SOURCE else t.filters
    cdef size stride = padded(n) if matrix == SOURCE else output_plane(t)
    cdef real* buffer = at(now, t.inputs if matrix == SOURCE else t.outputs)
    cdef Patch pixels, points
    for row in range(count):
        if matrix == SOURCE:
            pixels = locate(
                side + 2, images, t.source_height, t.source_width, n,
                Cursor(tile.event, tile.row - t.top, tile.column - t.left),
            )
        else:
            pixels = locate(side, images, t.height, t.width, n, tile)
        for i in range(v_count(n)):
            start = row * (input_row(t) if matrix == SOURCE else padded(n)) + i * LANES
            start = packed_offset(count, n, row, i) if matrix == TARGET_BACKWARD else start
            points = evenly(buffer + start, side + 2, stride)
            if (i + 1) * LANES <= n:
                transform_vector(side, matrix, pixels, points, i, LANES, bias, finish)
            else:
                transform_vector(side, matrix, pixels, points, i, <size_t>n % LANES, bias, finish)
        step_on(t, &tile)
    return tile


cdef inline Cursor transform_tiles(
    int matrix, const Tiling* t, const Context* now, const real* images, Cursor tile, size count,
    const real* bias, Finish finish,
) noexcept nogil:
    """Move a block of tiles between the images and `inputs` or `outputs`, and return the tile that follows."""
    if t.side == 2:
        return transform_tiles_of(2, matrix, t, now, images, tile, count, bias, finish)
    return transform_tiles_of(4, matrix, t, now, images, tile, count, bias, finish)


cdef Cursor transform_sources(
    const Tiling* t, const Context* now, const real* images, Cursor tile, size count
) noexcept nogil:
    return transform_tiles(SOURCE, t, now, images, tile, count, NULL, no_finish())


cdef inline void transform_taps(int side, int matrix, Patch source, Patch target) noexcept nogil:
    if side == 2:
        transform(2, matrix, source, target, v_zero(), no_finish())
    else:
        transform(4, matrix, source, target, v_zero(), no_finish())


cdef void transform_weights(int side, size channels, size filters, const real* packed, real* result) noexcept nogil:
    """From the packed matrix [9 channels, filters] of a direct convolution to a packed matrix for each point."""
    cdef size k, i, start
    for k in range(channels):
        for i in range(v_count(filters)):
            start = packed_offset(9 * channels, filters, k, i)
            transform_taps(
                side, WEIGHTS, evenly(packed + start, 3, packed_offset(9 * channels, filters, channels + k, i) - start),
                evenly(result + packed_offset(channels, filters, k, i), side + 2, channels * padded(filters)),
            )


cdef inline void fetch_tiles(
    const Tiling* t, const real* images, size height, size width, size n, Cursor tile, size count, int point
) noexcept nogil:
    """Between two products, fetch a point's share of roughly the pixels that `count` tiles cover."""
    cdef const real* start = images + ((tile.event * height + tile.row) * width + t.side * tile.column) * n
    cdef size line, lines = t.side * t.side * count * n * sizeof(real) // (64 * point_count(t)) + 1
    for line in range(point * lines, (point + 1) * lines):
        prefetch_far(<const char*>start + 64 * line)


cdef inline void fetch_sources(const Tiling* t, const real* images, Cursor tile, size count, int point) noexcept nogil:
    """The tiles above have read the first row."""
    tile.row += 1
    fetch_tiles(t, images, t.source_height, t.source_width, t.channels, tile, count, point)


cdef void convolve_tiles(
    const Tiling* t, const Context* now, const real* images, size events, const real* bias, Finish finish, real* results
) noexcept nogil:
    cdef size n = t.filters, width = padded(n), left = tile_count(t, events), count
    cdef Cursor following, tile = Cursor(0, 0, 0)
    cdef int point
    cdef Product p
    while left:
        count = even_blocks(left, t.block)
        following = transform_sources(t, now, images, tile, count)
        for point in range(point_count(t)):
            if t.cold:
                fetch_sources(t, images, following, count, point)
                fetch_tiles(t, results, t.height, t.width, n, tile, count, point)
            p = product(
                count, width, t.channels, Matrix(at(now, t.inputs) + point * padded(t.channels), input_row(t), 1),
                Matrix(at(now, t.weights) + point * t.channels * width, 0, 0),
                at(now, t.outputs) + point * output_plane(t), width, NULL,
            )
            multiply(&p)
        tile = transform_tiles(TARGET, t, now, results, tile, count, bias, finish)
        left -= count
    finish_rows(finish, 0, results, events * t.height * t.width, n, n)


cdef void add_tile_gradients(
    const Tiling* t, const Context* now, const real* images, const real* dz, size events
) noexcept nogil:
    """Add to the gradient of the points' matrices, whose rows are padded to whole vectors."""
    cdef size n = t.filters, width = padded(n), left = tile_count(t, events), count
    cdef Cursor tile = Cursor(0, 0, 0)
    cdef int point
    while left:
        count = even_blocks(left, t.block)
        transform_sources(t, now, images, tile, count)
        tile = transform_tiles(TARGET_BACKWARD, t, now, dz, tile, count, NULL, no_finish())
        for point in range(point_count(t)):
            if t.cold:
                fetch_sources(t, images, tile, count, point)
                fetch_tiles(t, dz, t.height, t.width, n, tile, count, point)
            accumulate(product(
                t.channels, width, count, Matrix(at(now, t.inputs) + point * padded(t.channels), 1, input_row(t)),
                Matrix(at(now, t.outputs) + point * output_plane(t), 0, 0),
                at(now, t.weights) + point * t.channels * width, width, NULL,
            ))
        left -= count


cdef void collect_tile_gradients(const Tiling* t, const Context* now, real* dweight) noexcept nogil:
    cdef size k, i, n = t.filters
    for k in range(t.channels):
        for i in range(v_count(n)):
            transform_taps(
                t.side, WEIGHTS_BACKWARD,
                evenly(at(now, t.weights) + k * padded(n) + i * LANES, t.side + 2, t.channels * padded(n)),
                vector_of(evenly(dweight + k * n, 3, t.channels * n), i, n - i * LANES),
            )


def pack_tiled(int side, size channels, size filters, size_t packed, size_t result):
    """Transform constant packed weights, given by address."""
    transform_weights(side, channels, filters, <real*>packed, <real*>result)
