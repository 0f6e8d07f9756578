# 3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3): 16 products for four pixels in place of 36.
#
# The target is cut into tiles of 2 x 2 pixels, and each reads 4 x 4 pixels d of the source. With the weights g,
# a tile is A' [(G g G') . (B' d B)] A, where each of the 16 points of the product . is a sum over channels, and so a
# matrix product for a block of tiles. The matrices hold only 0, 1/2 and 1, which keeps the error near a direct sum's.

cdef struct Tiling:
    size block  # tiles at a time; 0 if the convolution is a direct one
    size channels
    size filters
    size source_height
    size source_width
    size height
    size width
    size top  # padding of the source
    size left
    bint cold  # whether the images come from memory, as a training batch does, and not from the core's cache
    Ref inputs  # B' d B: [block, 16 channels + a gap]
    Ref outputs  # [16, block filters + a gap]
    Ref weights  # G g G', or its gradient: 16 matrices [channels, filters]

# The next tile: its event, and the place of its first pixel.
cdef struct Cursor:
    size event
    size row
    size column

# Up to 4 x 4 pixels. Bit 4 row + column of `inside` tells whether one lies in the image.
cdef struct Patch:
    real* first
    size row
    size pixel
    unsigned inside


cdef inline size input_row(const Tiling* t) noexcept nogil:
    """The gap of a vector keeps rows from falling on the same sets of the cache."""
    return 16 * padded(t.channels) + LANES


cdef inline size output_plane(const Tiling* t) noexcept nogil:
    return t.block * padded(t.filters) + LANES


cdef inline void step_on(const Tiling* t, Cursor* tile) noexcept nogil:
    tile.column += 2
    if tile.column >= t.width:
        tile.row, tile.column = tile.row + 2, 0
    if tile.row >= t.height:
        tile.event, tile.row = tile.event + 1, 0


cdef inline unsigned inside_bits(size first, int side, size length, int step) noexcept nogil:
    """A bit, `step` from the last, for each of `side` positions from `first` on that lies in the image."""
    cdef unsigned bits = 0
    cdef int i
    for i in range(side):
        bits |= (<size_t>(first + i) < <size_t>length) << i * step
    return bits


cdef inline Patch locate(int side, const real* images, size height, size width, size n, Cursor corner) noexcept nogil:
    cdef real* first = <real*>images + ((corner.event * height + corner.row) * width + corner.column) * n
    return Patch(
        first, width * n, n, inside_bits(corner.row, side, height, 4) * inside_bits(corner.column, side, width, 1)
    )


cdef enum:
    SOURCE  # B'
    TARGET  # A'
    TARGET_BACKWARD  # A
    WEIGHTS  # G
    WEIGHTS_BACKWARD  # G'


cdef inline void mix_line(int matrix, vec* v, int step) noexcept nogil:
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


cdef inline void mix(int matrix, vec* v) noexcept nogil:
    """M v M' on 4 x 4 vectors, of which a smaller operand or result takes the first rows and columns."""
    cdef int i
    for i in range(4):
        mix_line(matrix, v + i, 4)
    for i in range(4):
        mix_line(matrix, v + 4 * i, 1)


cdef inline void read_pixels(vec* v, Patch p, int side, size i, size n) noexcept nogil:
    cdef const real* pixel
    cdef int row, column
    for row in range(4):
        pixel = unforeseen(p.first + row * p.row + i * LANES)
        for column in range(4):
            v[4 * row + column] = v_zero()
            if row < side and column < side and p.inside >> (4 * row + column) & 1:
                v[4 * row + column] = v_get(pixel + column * p.pixel, 0, n - i * LANES)


cdef inline void write_pixels(const vec* v, Patch p, const real* bias, Finish finish, size i, size n) noexcept nogil:
    cdef vec z, term = v_get(bias, i, n) if bias else v_zero()
    cdef int row, column
    for row in range(2):
        for column in range(2):
            z = simply_finished(&finish, v[4 * row + column] + term, i, n)
            if p.inside >> (4 * row + column) & 1:
                v_put(p.first + row * p.row + column * p.pixel, i, n, z)


cdef inline void write_points(const vec* v, real* target, size stride) noexcept nogil:
    cdef int point
    for point in range(16):
        v_store(target, v[point])
        target = unforeseen(target + stride)


cdef inline void read_points(vec* v, const real* source, size stride) noexcept nogil:
    cdef int point
    for point in range(16):
        v[point], source = v_load(source), unforeseen(source + stride)


cdef void transform_weights(size channels, size filters, const real* packed, real* result) noexcept nogil:
    """From the packed matrix [9 channels, filters] of a direct convolution to 16 packed matrices."""
    cdef vec v[16]
    cdef size k, i, start, tap
    for k in range(channels):
        for i in range(v_count(filters)):
            start = packed_offset(9 * channels, filters, k, i)
            tap = packed_offset(9 * channels, filters, channels + k, i) - start
            read_pixels(v, Patch(<real*>packed + start, 3 * tap, tap, 0xFFFF), 3, 0, LANES)
            mix(WEIGHTS, v)
            write_points(v, result + packed_offset(channels, filters, k, i), channels * padded(filters))


cdef Cursor transform_sources(
    const Tiling* t, const Context* now, const real* images, Cursor tile, size count
) noexcept nogil:
    """Returns the tile that follows."""
    cdef vec v[16]
    cdef Patch pixels
    cdef real* target = at(now, t.inputs)
    cdef size _, i, n = t.channels
    for _ in range(count):
        pixels = locate(
            4, images, t.source_height, t.source_width, n, Cursor(tile.event, tile.row - t.top, tile.column - t.left)
        )
        for i in range(v_count(n)):
            if (i + 1) * LANES <= n:
                read_pixels(v, pixels, 4, i, (i + 1) * LANES)
            else:
                read_pixels(v, pixels, 4, i, n)
            mix(SOURCE, v)
            write_points(v, target + i * LANES, padded(n))
        target += input_row(t)
        step_on(t, &tile)
    return tile


cdef inline size tile_count(const Tiling* t, size events) noexcept nogil:
    return events * ((t.height + 1) // 2) * ((t.width + 1) // 2)


cdef inline void fetch_tiles(
    const real* images, size height, size width, size n, Cursor tile, size count, int point
) noexcept nogil:
    """Between two products, fetch one of 16 parts of roughly the pixels that `count` tiles cover."""
    cdef const char* start = <const char*>(images + ((tile.event * height + tile.row) * width + 2 * tile.column) * n)
    cdef size line, lines = 4 * count * n * sizeof(real) // (16 * 64) + 1
    for line in range(point * lines, (point + 1) * lines):
        prefetch_far(start + 64 * line)


cdef inline void fetch_sources(const Tiling* t, const real* images, Cursor tile, size count, int point) noexcept nogil:
    """The tiles above have read the first row."""
    tile.row += 1
    fetch_tiles(images, t.source_height, t.source_width, t.channels, tile, count, point)


cdef void convolve_tiles(
    const Tiling* t, const Context* now, const real* images, size events, const real* bias, Finish finish, real* results
) noexcept nogil:
    cdef size n = t.filters, width = padded(n), left = tile_count(t, events), count, row, i
    cdef real* outputs = at(now, t.outputs)
    cdef Patch pixels
    cdef Cursor following, tile = Cursor(0, 0, 0)
    cdef vec v[16]
    cdef int point
    cdef Product p
    while left:
        count = even_blocks(left, t.block)
        following = transform_sources(t, now, images, tile, count)
        for point in range(16):
            if t.cold:
                fetch_sources(t, images, following, count, point)
                fetch_tiles(results, t.height, t.width, n, tile, count, point)
            p = product(
                count, width, t.channels, Matrix(at(now, t.inputs) + point * padded(t.channels), input_row(t), 1),
                Matrix(at(now, t.weights) + point * t.channels * width, 0, 0), outputs + point * output_plane(t), width,
                NULL,
            )
            multiply(&p)
        for row in range(count):
            pixels = locate(2, results, t.height, t.width, n, tile)
            for i in range(v_count(n)):
                read_points(v, outputs + row * width + i * LANES, output_plane(t))
                mix(TARGET, v)
                if (i + 1) * LANES <= n:
                    write_pixels(v, pixels, bias, finish, i, (i + 1) * LANES)
                else:
                    write_pixels(v, pixels, bias, finish, i, n)
            step_on(t, &tile)
        left -= count
    finish_rows(finish, 0, results, events * t.height * t.width, n, n)


cdef void add_tile_gradients(
    const Tiling* t, const Context* now, const real* images, const real* dz, size events
) noexcept nogil:
    """Add to the gradient of the 16 matrices, whose rows are padded to whole vectors."""
    cdef size n = t.filters, width = padded(n), left = tile_count(t, events), count, row, i
    cdef real* outputs = at(now, t.outputs)
    cdef Patch pixels
    cdef Cursor following, tile = Cursor(0, 0, 0)
    cdef vec v[16]
    cdef int point
    while left:
        count = even_blocks(left, t.block)
        following = transform_sources(t, now, images, tile, count)
        for row in range(count):
            pixels = locate(2, dz, t.height, t.width, n, tile)
            for i in range(v_count(n)):
                read_pixels(v, pixels, 2, i, n)
                mix(TARGET_BACKWARD, v)
                write_points(v, outputs + packed_offset(count, n, row, i), output_plane(t))
            step_on(t, &tile)
        for point in range(16):
            if t.cold:
                fetch_sources(t, images, following, count, point)
                fetch_tiles(dz, t.height, t.width, n, following, count, point)
            accumulate(product(
                t.channels, width, count, Matrix(at(now, t.inputs) + point * padded(t.channels), 1, input_row(t)),
                Matrix(outputs + point * output_plane(t), 0, 0), at(now, t.weights) + point * t.channels * width, width,
                NULL,
            ))
        left -= count


cdef void collect_tile_gradients(const Tiling* t, const Context* now, real* dweight) noexcept nogil:
    cdef size k, i, n = t.filters
    cdef vec v[16]
    cdef int tap
    for k in range(t.channels):
        for i in range(v_count(n)):
            read_points(v, at(now, t.weights) + k * padded(n) + i * LANES, t.channels * padded(n))
            mix(WEIGHTS_BACKWARD, v)
            for tap in range(9):
                v_put(dweight + (tap * t.channels + k) * n, i, n, v[tap // 3 * 4 + tap % 3])


def pack_tiled(size channels, size filters, size_t packed, size_t result):
    """Transform constant packed weights, given by address."""
    transform_weights(channels, filters, <real*>packed, <real*>result)
