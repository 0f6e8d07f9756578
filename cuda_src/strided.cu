// Copies, arithmetic, comparisons, choices and reductions on tensors of any strides. Here REAL may be any element type.
// One thread owns one result, except that a reduction may give each result a whole warp.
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

// y = the combination of a over `inner` / divisor, for each element of `outer`. `lanes` is 1, or 32 if `inner` has at
// least so many elements. Floating-point numbers are combined in double precision.
KERNEL reduce(const real* a, real* y, double divisor, int kind, int lanes, Walk outer, Walk inner) {
    await_inputs();
    const unsigned result = blockIdx.x * (THREADS / lanes) + threadIdx.x / lanes, lane = threadIdx.x % lanes;
    if (result >= outer.count) return;
    a += Offsets(outer, result).a;
    TOTAL total = a[Offsets(inner, lane).a];
    for (unsigned i = lane + lanes; i < inner.count; i += lanes)
        total = combined<TOTAL>(kind, total, a[Offsets(inner, i).a]);
    for (int distance = lanes / 2; distance; distance /= 2)
        total = combined(kind, total, __shfl_xor_sync(~0u, total, distance));
    if (lane == 0) y[result] = divisor == 1 ? real(total) : real(total / divisor);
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
