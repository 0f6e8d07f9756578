# Operands for the paired terms of pairs.pxi. Lines are the rows of a, or the columns of b.
#
# Pairs are as accurate as a plain sum only if both operands have one size, and their large terms meet. So each line is
# *balanced*: divided by a power of two near its root mean square. It is *fit* if enough of it is then large, by limits
# under which a twelfth of the terms must be large in both operands. A line that is not finite is never fit.
# Two more steps follow a balanced line: its sum of a0 a1 over the pairs, and its size.

cdef enum:
    FEWEST_PAIRED = 48  # terms; fewer would not tell whether a line is fit

# Both operands change the sign of every other pair's first term, or the a0 a1 of positive numbers would pile up.
cdef real SIGNS[DEPTH_BLOCK + 16]
cdef real PAIR_SIGNS[DEPTH_BLOCK + 16]  # 0 unless a term starts a pair
for _term in range(DEPTH_BLOCK + 16):
    SIGNS[_term] = -1 if _term % 6 == 3 else 1
    PAIR_SIGNS[_term] = SIGNS[_term] * (_term % 3 == 0)

# A fit line has at least `share` of its balanced terms above `large`.
cdef struct Limit:
    real large
    real share

# What is summed over a vector of columns while they are multiplied by `factor`.
cdef struct Columns:
    vec factor
    vec large
    vec total  # of the absolute values
    vec products
    vec lost  # in rounding them. It would be the same error in every row, and pile up in sums over events.

# The rows of a part by their numbers. The balanced ones follow, in the order of `fit`.
cdef struct Sorted:
    size fit_count
    int32_t fit[ROW_BLOCK]
    int32_t unfit[ROW_BLOCK]


cdef inline Limit limit_of(bint left, bint gradient) noexcept nogil:
    """One operand must be as even as weights are, and the other may be what a ReLU has left.

    In the gradient of weights, the activations must be even. The other operand may rest on a single event, which
    leaves each sum accurate on the scale of what such an event usually adds to it.
    """
    if left == gradient:
        return Limit(1.0 / 16, 3.0 / 4)
    return Limit(1.0 / 8, 1.0 / DEPTH_BLOCK if gradient else 1.0 / 3)


cdef inline vec line_size(vec squares, size depth) noexcept nogil:
    """Where the squares have underflowed or overflowed, this leaves no term large."""
    cdef vec root = v_sqrt(squares * v_splat(<real>2 / depth))
    return v_if_greater(v_splat(2.0**-50), root, v_splat(1), v_power_of_two(root))


cdef inline vec count_large(Limit limit, vec x, vec count) noexcept nogil:
    return v_if_greater(v_abs(x), v_splat(limit.large), count + v_splat(1), count)


cdef inline vec masked(const real* x, size i, size n) noexcept nogil:
    """`v_get` without a branch, which would keep gcc from unrolling the loop around it."""
    return v_load_some(x + i * LANES, max(0, min(<size>LANES, n - i * LANES)))


cdef inline real* balanced_rows(const Sorted* rows) noexcept nogil:
    return <real*>rows + padded(sizeof(Sorted) // sizeof(real))


cdef inline size left_block_size(size rows) noexcept nogil:
    return padded(sizeof(Sorted) // sizeof(real)) + rows * BALANCED_ROW


cdef inline size depth_blocks(size depth) noexcept nogil:
    return (depth + DEPTH_BLOCK - 1) // DEPTH_BLOCK


cpdef inline size balanced_left_size(size rows, size depth) noexcept nogil:
    return depth_blocks(depth) * left_block_size(rows)


cdef inline void balance_few(int height, Limit limit, Matrix a, size first, size depth, Sorted* rows) noexcept nogil:
    """Several rows at once, since each is a chain of additions. They may lie where they will be written, or later."""
    cdef vec squares[4]
    cdef vec products[4]
    cdef vec factors[4]
    cdef vec large[4]
    cdef bint fit[4]
    cdef vec x, signs
    cdef const real* source = a.data + first * a.row
    cdef real* target = balanced_rows(rows) + rows.fit_count * BALANCED_ROW
    cdef size i, partners = depth - depth % 3 - 1
    cdef int r
    for r in range(height):
        squares[r] = products[r] = large[r] = v_zero()
    for i in range(v_count(depth)):
        signs = v_load(PAIR_SIGNS + i * LANES)
        for r in range(height):
            x = masked(source + r * a.row, i, depth)
            squares[r] = v_fma(x, x, squares[r])
            products[r] = v_fma(x * signs, masked(source + r * a.row + 1, i, partners), products[r])
    for r in range(height):
        squares[r] = line_size(v_splat(v_sum(squares[r])), depth)
        factors[r] = v_splat(1) / squares[r]
    for i in range(v_count(depth)):
        signs = v_load(SIGNS + i * LANES)
        for r in range(height):
            x = masked(source + r * a.row, i, depth) * factors[r]
            large[r] = count_large(limit, x, large[r])
            v_store(target + r * BALANCED_ROW + i * LANES, x * signs)
    for r in range(height):
        target[r * BALANCED_ROW + depth] = v_sum(products[r] * factors[r] * factors[r])
        v_put(target + r * BALANCED_ROW + depth + 1, 0, 1, squares[r])
        fit[r] = v_sum(large[r]) >= limit.share * depth
    for r in range(height):
        sort_row(rows, first + r, target + r * BALANCED_ROW, depth, fit[r])


cdef inline void sort_row(Sorted* rows, size row, const real* balanced, size depth, bint fit) noexcept nogil:
    cdef real* place = balanced_rows(rows) + rows.fit_count * BALANCED_ROW
    if not fit:
        rows.unfit[row - rows.fit_count] = row
        return
    if place != balanced:
        memcpy(place, balanced, (depth + 2) * sizeof(real))
    rows.fit[rows.fit_count] = row
    rows.fit_count += 1


cdef inline bint has_zeros(const real* a, size depth) noexcept nogil:
    """Whether a row had better skip its zeros than pair its terms. One that starts without any is not read further."""
    if bit_count(nonzero_steps(a, FEWEST_PAIRED)) == FEWEST_PAIRED:
        return False
    return nonzero_count(a, depth) < 0.44 * depth


cdef void balance_rows(Matrix a, size count, size depth, Sorted* rows) noexcept nogil:
    """A transposed a holds activations beside a gradient."""
    cdef Limit limit = limit_of(True, a.column != 1)
    cdef size group, row = 0
    if a.column != 1:
        transpose(a.data, a.column, balanced_rows(rows), BALANCED_ROW, depth, count, True)
        a = Matrix(balanced_rows(rows), BALANCED_ROW, 1)
    rows.fit_count = 0
    while row < count:
        group = 0
        while group < min(4, count - row) and not has_zeros(a.data + (row + group) * a.row, depth):
            group += 1
        if group == 4:
            balance_few(4, limit, a, row, depth, rows)
        elif group:
            balance_few(1, limit, a, row, depth, rows)
        else:
            sort_row(rows, row, NULL, depth, False)
        row += 4 if group == 4 else 1


cdef inline void balance_terms(int count, Limit limit, real* b, size step, real sign, Columns* sums) noexcept nogil:
    """Three terms of a vector of columns, or a last one."""
    cdef vec x[3]
    cdef vec total = v_zero()
    cdef int i
    for i in range(count):
        x[i] = v_load(b + i * step) * (sums.factor if i else sums.factor * v_splat(sign))
        v_store(b + i * step, x[i])
        sums.large, total = count_large(limit, x[i], sums.large), total + v_abs(x[i]) if i else v_abs(x[i])
    sums.total += total
    if count == 3:
        total = v_fma(x[0], x[1], sums.products)
        sums.lost += v_fma(x[0], x[1], sums.products - total)
        sums.products = total


cdef inline bint balance_vectors(
    int width, Limit limit, Matrix b, size depth, size columns, real* target
) noexcept nogil:
    """Columns of zeros count as fit, and have the size 0."""
    cdef Columns sums[3]
    cdef vec sizes[3]
    cdef vec others[3]
    cdef vec x, unfit = v_zero()
    cdef size i, k, step = width * LANES
    cdef int j
    for j in range(width):
        sizes[j] = others[j] = v_zero()
    for k in range(depth):
        for j in range(width):
            x = masked(b.data + k * b.row, j, columns)
            v_store(target + k * step + j * LANES, x)
            sizes[j], others[j] = others[j], v_fma(x, x, sizes[j])
    for j in range(width):
        sizes[j] = line_size(sizes[j] + others[j], depth)
        sums[j] = Columns(v_splat(1) / sizes[j], v_zero(), v_zero(), v_zero(), v_zero())
    for i in range(depth // 3):
        for j in range(width):
            balance_terms(3, limit, target + 3 * i * step + j * LANES, step, SIGNS[3 * i], &sums[j])
    for k in range(depth - depth % 3, depth):
        for j in range(width):
            balance_terms(1, limit, target + k * step + j * LANES, step, SIGNS[k], &sums[j])
    for j in range(width):
        x = v_if_equal(sums[j].total * sizes[j], v_zero(), v_zero(), sizes[j])
        unfit += v_if_greater(v_splat(limit.share * depth), sums[j].large, x, v_zero())
        v_store(target + depth * step + j * LANES, sums[j].products + sums[j].lost)
        v_store(target + (depth + 1) * step + j * LANES, x)
    return not v_nonzero(unfit)


cdef inline size strip_columns(size columns) noexcept nogil:
    """Paired tiles have no registers for four vectors side by side, so such a panel is balanced as two halves."""
    return 2 * LANES if columns > 3 * LANES else padded(columns)


cdef bint balance_panel(Limit limit, Matrix b, size depth, size columns, real* target) noexcept nogil:
    """b must not be transposed."""
    cdef size _, width = strip_columns(columns)
    cdef bint fit = True
    for _ in range(1 + (width < columns)):
        if width == 3 * LANES:
            fit &= balance_vectors(3, limit, b, depth, columns, target)
        elif width == 2 * LANES:
            fit &= balance_vectors(2, limit, b, depth, columns, target)
        else:
            fit &= balance_vectors(1, limit, b, depth, columns, target)
        b.data, columns, target = b.data + width, columns - width, target + (depth + 2) * width
    return fit


cdef void balance_left(Matrix a, size rows, size depth, real* target) noexcept nogil:
    """The whole of an a with at most ROW_BLOCK rows, as a product's `ready_a`."""
    cdef size i, block = even_blocks(depth, DEPTH_BLOCK)
    for i in range(depth_blocks(depth)):
        balance_rows(from_corner(a, 0, i * block), rows, min(block, depth - i * block), <Sorted*>target)
        target += left_block_size(rows)
