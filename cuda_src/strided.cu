// Copies, arithmetic, comparisons, choices and reductions on tensors of any strides. Here REAL may be any element type.
// One thread owns one result, except that a reduction may give each result up to a whole block.
#include "common.cuh"

enum Arithmetic { ADD, SUB, MUL, DIV, POW, MAX, MIN };
enum Comparison { EQUAL, LESS, LESS_EQUAL };

constexpr bool FLOATING = real(0.5) != real(1) && real(0.5) != real(0);

// A shape, innermost axis first, with the strides of up to three operands in elements.
struct Walk {
    int count;
    int rank;
    int sizes[8];
    int a_strides[8];
    int b_strides[8];
    int c_strides[8];
};

struct Offsets {
    int a = 0, b = 0, c = 0;

    INLINE Offsets(const Walk& walk, unsigned number) {
#pragma unroll
        for (int axis = 0; axis < 8; axis++) {
            if (axis >= walk.rank) break;
            const unsigned rest = axis + 1 < walk.rank ? number / walk.sizes[axis] : 0;
            const int index = number - rest * walk.sizes[axis];
            a += index * walk.a_strides[axis];
            b += index * walk.b_strides[axis];
            c += index * walk.c_strides[axis];
            number = rest;
        }
    }
};

template <class T> INLINE T combined(int kind, T a, T b) {
    switch (kind) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return FLOATING || b ? T(a / b) : T(0);
    case MAX: return larger(a, b);
    case MIN: return smaller(a, b);
    default: return pow(double(a), double(b));
    }
}

// The kinds that reduce, without the code of the others.
template <class T> INLINE T folded(int kind, T a, T b) {
    return kind == ADD ? a + b : kind == MUL ? a * b : kind == MAX ? larger(a, b) : smaller(a, b);
}

// Negative indices count from the end, and wild ones are clamped.
INLINE int wrapped(long long index, int size) {
    return smaller<long long>(larger<long long>(index < 0 ? index + size : index, 0), size - 1);
}

// b = a, converted to the type RESULT.
KERNEL copy(const real* a, RESULT* b, Walk walk) {
    await_inputs();
    if (thread_number() >= walk.count) return;
    const Offsets at(walk, thread_number());
    b[at.b] = static_cast<RESULT>(a[at.a]);
}

KERNEL combine(const real* a, const real* b, real* y, int kind, Walk walk) {
    await_inputs();
    if (thread_number() >= walk.count) return;
    const Offsets at(walk, thread_number());
    y[thread_number()] = combined(kind, a[at.a], b[at.b]);
}

KERNEL compare(const real* a, const real* b, bool* y, int kind, Walk walk) {
    await_inputs();
    if (thread_number() >= walk.count) return;
    const Offsets at(walk, thread_number());
    y[thread_number()] = (kind != LESS && a[at.a] == b[at.b]) || (kind != EQUAL && a[at.a] < b[at.b]);
}

KERNEL choose(const bool* a, const real* b, const real* c, real* y, Walk walk) {
    await_inputs();
    if (thread_number() >= walk.count) return;
    const Offsets at(walk, thread_number());
    y[thread_number()] = a[at.a] ? b[at.b] : c[at.c];
}

// Takes from a along an axis of `size` and `stride` at the indices b.
KERNEL take(const real* a, const long long* b, real* y, int size, int stride, Walk walk) {
    await_inputs();
    if (thread_number() >= walk.count) return;
    const Offsets at(walk, thread_number());
    y[thread_number()] = a[at.a + wrapped(b[at.b], size) * stride];
}

// y = the combination of a over `inner` / divisor, for each element of `outer`. `lanes` threads share a result: a power
// of two, and unless it is 1 at most the count of `inner`. If its elements lie `apart`, neighbouring threads take
// neighbouring results. Floating-point numbers are combined in double precision.
KERNEL reduce(const real* a, real* y, double divisor, int kind, int lanes, int apart, Walk outer, Walk inner) {
    await_inputs();
    constexpr int AT_ONCE = 4;
    __shared__ TOTAL shares[THREADS];
    const unsigned each = THREADS / lanes, lane = apart ? threadIdx.x / each : threadIdx.x % lanes;
    const unsigned result = blockIdx.x * each + (apart ? threadIdx.x % each : threadIdx.x / lanes);
    const unsigned count = result < outer.count ? inner.count : 0;
    a += Offsets(outer, count ? result : 0).a;
    TOTAL total = 0;
    for (unsigned first = lane; first < count; first += AT_ONCE * lanes) {
        real seen[AT_ONCE];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++) seen[n] = a[Offsets(inner, smaller(first + n * lanes, count - 1)).a];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++) {
            const unsigned i = first + n * lanes;
            if (i < count) total = i == lane ? static_cast<TOTAL>(seen[n]) : folded<TOTAL>(kind, total, seen[n]);
        }
    }
    for (unsigned span = lanes / 2; span; span /= 2) {
        if (lane >= span && lane < 2 * span) shares[threadIdx.x] = total;
        __syncthreads();
        if (lane < span) total = folded(kind, total, shares[threadIdx.x + span * (apart ? each : 1)]);
    }
    if (result < outer.count && lane == 0) y[result] = divisor == 1 ? real(total) : real(total / divisor);
}

KERNEL fill(real* y, int count, double value) {
    await_inputs();
    if (thread_number() < count) y[thread_number()] = value;
}

// Puts updates [lines / inner, count, inner] into y [lines / inner, size, inner]. One thread owns one line along the
// middle axis. A negative `kind` replaces what is there.
KERNEL scatter(const long long* indices, const real* updates, real* y, int kind, int lines, int size, int count,
               int inner) {
    await_inputs();
    const unsigned line = thread_number(), outer = line / inner;
    for (int j = 0; j < count && line < lines; j++) {
        const size_t from = (size_t(outer) * count + j) * inner + line % inner;
        real& to = y[(size_t(outer) * size + wrapped(indices[from], size)) * inner + line % inner];
        to = kind < 0 ? updates[from] : combined(kind, to, updates[from]);
    }
}

// The indices of the best `count` along the middle axis of x [elements / size / inner, size, inner]. One thread owns
// one element, and counts those that come before it.
KERNEL rank_best(const real* x, long long* y, int largest, int elements, int size, int count, int inner) {
    await_inputs();
    const unsigned i = thread_number(), outer = i / inner / size, own = i / inner % size;
    if (i >= elements) return;
    const auto above = [](real a, real b) { return a > b || (a != a && b == b); };
    int rank = 0;
    for (int j = 0; j < size && rank < count; j++) {
        const real other = x[(size_t(outer) * size + j) * inner + i % inner];
        const bool higher = above(other, x[i]), lower = above(x[i], other);
        rank += higher || lower ? higher == bool(largest) : j < own;
    }
    if (rank < count) y[(size_t(outer) * count + rank) * inner + i % inner] = own;
}
