# Convolutions without a stride on the matrix unit.
#
# Pixels are numbered along rows `pitch` apart, with the padding between them. A tap then adds a constant to the number,
# so a band of the source is cut once and every tap reads its squares from there. The sums for the gaps between rows are
# dropped. One cut of dz serves both gradients: as a for that of the data, and as b for that of the weights.

cdef struct Sliding:
    int cut  # UNCUT if the unit is not used
    size channels
    size filters
    size source_height
    size source_width
    size height
    size width
    size pitch
    size origin  # the number of the source's first pixel
    size band  # target pixels at a time
    size plane  # source pixels that they read
    size taps
    Ref offsets  # of each tap
    Ref staged  # [channels / 16, words, plane, 16]
    Ref weights  # cut, with each tap's channels padded
    Ref sums
    # For the gradient of the weights, whose x has the shape of the target:
    Ref pixels  # [band, filters]
    Ref turned  # their transpose, cut


cdef inline Span pixel_run(size number, size end, size pitch, size height, size width) noexcept nogil:
    """The pixels of an image that follow one another from a number on. `first` is -1 for a run of padding."""
    cdef size row = number // pitch, column = number % pitch
    if number < 0 or row >= height:
        return Span(-1, (min(end, 0) if number < 0 else end) - number)
    if column >= width:
        return Span(-1, min(end - number, pitch - column))
    return Span(row * width + column, min(end - number, width - column))


cdef void cut_taps(const Sliding* s, const real* packed, real* target) noexcept nogil:
    cdef Product p
    cdef size tap, each = cut_size(s.cut, LANES, s.channels)
    p.b, p.depth, p.columns, p.cut = Matrix(packed, 0, 0), s.taps * s.channels, s.filters, s.cut
    for tap in range(s.taps):
        cut_right(&p, Span(tap * s.channels, s.channels), target + tap * each, s.taps * each)


cdef inline void cut_pixels(int cut, const real* x, size count, size n, real* staged, size piece) noexcept nogil:
    cdef size i, pixel
    for pixel in range(count):
        for i in range(v_count(n)):
            cut_vector(cut, v_get(x + pixel * n, i, n), staged + i * words_of(cut) * piece + pixel * LANES, piece)


cdef void stage_band(const Sliding* s, const real* image, Span band, real* staged) noexcept nogil:
    cdef size i, pixel, n = s.channels, piece = s.plane * LANES, number = band.first - s.origin
    cdef size end = number + s.plane - s.band + padded(band.count)
    cdef Span run
    while number < end:
        run = pixel_run(number, end, s.pitch, s.source_height, s.source_width)
        if run.first < 0:
            for i in range(v_count(n) * words_of(s.cut)):
                for pixel in range(run.count):
                    v_store(staged + i * piece + pixel * LANES, v_zero())
        elif s.cut == PIECES:
            cut_pixels(PIECES, image + run.first * n, run.count, n, staged, piece)
        else:
            cut_pixels(ROUNDED, image + run.first * n, run.count, n, staged, piece)
        number, staged = number + run.count, staged + run.count * LANES


cdef bint convolve_band(
    const Sliding* s, const Context* now, Span band, const real* bias, Finish f, real* y
) noexcept nogil:
    cdef const int64_t* offsets = <const int64_t*>resolve(now, s.offsets)
    cdef size i, row, end, column = 0, piece = s.plane * LANES
    cdef real* sums = at(now, s.sums)
    cdef Squares a = Squares(NULL, 0, piece, words_of(s.cut) * piece), b
    cdef Strip out
    cdef Span run
    while column < s.filters:
        out.columns, out.c_row = min(<size>SIDE, s.filters - column), s.filters
        out.add, out.add_row = moved(bias, column), 0
        set_ending(&out, f, column)
        b = squares_at(s.cut, at(now, s.weights), s.taps * padded(s.channels), column, 0, out.columns)
        for i in range((band.count + SIDE - 1) // SIDE):
            row, end = i * SIDE, min((i + 1) * SIDE, band.count)
            a.data, a.half = at(now, s.staged) + row * LANES, AREA if end - row > LANES else 0
            sum_tile(s.cut, &a, &b, v_count(s.channels), offsets, s.taps, NULL, sums)
            while row < end:
                run = pixel_run(band.first + row, band.first + end, s.pitch, s.height, s.width)
                if run.first >= 0:
                    out.c = y + run.first * s.filters + column
                    if store_squares(s.cut, &out, sums + row % SIDE * SIDE, run.count, f, column) < run.count:
                        return False
                row += run.count
        column += SIDE
    return True


cdef void turn_band(const Sliding* s, const Context* now, const real* x, Span band) noexcept nogil:
    cdef size n = s.filters, number = band.first, end = number + band.count
    cdef real* target = at(now, s.pixels)
    cdef Span run
    while number < end:
        run = pixel_run(number, end, s.pitch, s.height, s.width)
        if run.first < 0:
            clear(target, run.count * n)
        else:
            copy_row(x + run.first * n, target, run.count * n)
        number, target = number + run.count, target + run.count * n
    cut_left(s.cut, Matrix(at(now, s.pixels), 1, n), n, band.count, at(now, s.turned))


cdef bint add_band_gradient(const Sliding* s, const Context* now, Span band, real* dweight) noexcept nogil:
    """The taps of the data gradient are those of the weights in reverse order."""
    cdef const int64_t* offsets = <const int64_t*>resolve(now, s.offsets)
    cdef size i, j, tap, rows, piece = s.plane * LANES, block = words_of(s.cut) * piece
    cdef int cut = s.cut
    cdef real* sums = at(now, s.sums)
    cdef Squares a, b = Squares(NULL, 0, piece, AREA)
    cdef Strip out
    set_ending(&out, no_finish(), 0)
    for i in range((s.filters + SIDE - 1) // SIDE):
        for j in range((s.channels + SIDE - 1) // SIDE):
            rows, out.columns = min(<size>SIDE, s.filters - i * SIDE), min(<size>SIDE, s.channels - j * SIDE)
            out.c_row = out.add_row = s.channels
            for tap in range(s.taps):
                a = squares_at(cut, at(now, s.turned), band.count, i * SIDE, 0, rows)
                b.data = at(now, s.staged) + 2 * j * block + offsets[tap] * LANES
                b.half = block if out.columns > LANES else 0
                sum_tile(cut, &a, &b, v_count(band.count), NULL, 1, NULL, sums)
                out.add = out.c = dweight + ((s.taps - 1 - tap) * s.filters + i * SIDE) * s.channels + j * SIDE
                if store_squares(cut, &out, sums, rows, no_finish(), 0) < rows:
                    return False
    return True


cdef bint slide(
    const Sliding* s, const Context* now, const real* image, const real* bias, Finish f, real* y, const real* x,
    real* dw,
) noexcept nogil:
    """Convolve an image into y, and if it is dz add to dw; either may be NULL. Tell whether all sums were finite."""
    cdef size total = (s.height - 1) * s.pitch + s.width
    cdef Span band = Span(0, 0)
    cdef bint finite = True
    squares_start()
    while finite and band.first < total:
        band.count = min(s.band, total - band.first)
        stage_band(s, image, band, at(now, s.staged))
        finite = not y or convolve_band(s, now, band, bias, f, y)
        if finite and dw:
            turn_band(s, now, x, band)
            finite = add_band_gradient(s, now, band, dw)
        band.first += band.count
    squares_stop()
    return finite


def cut_constant_taps(Sliding s, size_t packed, size_t target):
    """Cut constant packed weights, given by address."""
    if AMX_BUILT:
        cut_taps(&s, <real*>packed, <real*>target)


cdef Sliding no_sliding
NO_SLIDING = no_sliding
