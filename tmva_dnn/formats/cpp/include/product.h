// The matrix product c = a b + bias, on which dense, convolutional and recurrent layers all stand.
//
// b is packed: its columns are padded to whole blocks and cut into panels, each of which is stored row by row. That
// serves every vector width. A panel is worked off in strips of a few vectors, and a strip in tiles of a few rows,
// whose sums stay in registers.
#include <type_traits>

#include "vectors.h"

// What kinds of left operand have in common, unless they say otherwise.
struct Operand {
    static constexpr size runs = 1;
    static constexpr size start(size) { return 0; }
    static constexpr size place(size k) { return k; }
    static vec multiply_add(const real* a, vec b, vec sum) { return v_fma(v_splat(*a), b, sum); }
    static vec add(vec a, vec b) { return a + b; }
};

// The usual left operand: rows that lie `Step` apart. A row consists of `Runs` runs of `Depth` elements, which begin
// at `starts`. The rows of an image's patches have one run for each line of the kernel.
template <size Depth, size Step = Depth, size Runs = 1>
struct Rows : Operand {
    explicit Rows(const real* first, const size* offsets = nullptr) : data(first), starts(offsets) {}
    const real* data;
    const size* starts;
    static constexpr size depth = Depth, step = Step, runs = Runs;
    static constexpr size total() { return Depth * Runs; }
    size start(size run) const { return Runs > 1 ? starts[run] : 0; }
};

// Where the result goes. The bias, if any, is padded as b is.
struct Result {
    real* data;
    size step;
    const real* bias = nullptr;

    Result from(size row, size column) const { return {data + row * step + column, step, bias ? bias + column : bias}; }
};

// `Columns` of a panel `Width` wide. A small tile keeps several partial sums, so as not to wait for each addition.
template <size Height, size Columns, size Width, class Left>
void tile(const Left& a, size row, const real* b, Result c) {
    constexpr size vectors = divide_up(Columns, lanes), parts = std::max<size>(1, 8 / (Height * vectors));
    vec sums[parts][Height][vectors];
#pragma GCC unroll 32
    for (size j = 0; j < vectors; j++) {
        const vec bias = c.bias ? v_load(c.bias + j * lanes) : v_zero();
#pragma GCC unroll 32
        for (size i = 0; i < parts * Height; i++) sums[i / Height][i % Height][j] = i < Height ? bias : v_zero();
    }
    for (size run = 0; run < a.runs; run++, b += a.depth * Width) {
        const real* x = a.data + row * a.step + a.start(run);
        const auto add = [&](size part, size k) __attribute__((always_inline)) {
#pragma GCC unroll 32
            for (size i = 0; i < Height; i++) {
#pragma GCC unroll 32
                for (size j = 0; j < vectors; j++)
                    sums[part][i][j] =
                        Left::multiply_add(x + i * a.step + k, v_load(b + k * Width + j * lanes), sums[part][i][j]);
            }
        };
        const size even = a.depth - a.depth % parts;
        for (size k = 0; k < even; k += parts) {
#pragma GCC unroll 8
            for (size part = 0; part < parts; part++) add(part, a.place(k + part));
        }
#pragma GCC unroll 8
        for (size part = 0; part < parts - 1; part++)
            if (even + part < a.depth) add(part, a.place(even + part));
    }
#pragma GCC unroll 32
    for (size i = 0; i < Height; i++) {
#pragma GCC unroll 32
        for (size j = 0; j < vectors; j++) {
            vec sum = sums[0][i][j];
#pragma GCC unroll 8
            for (size part = 1; part < parts; part++) sum = Left::add(sum, sums[part][i][j]);
            v_put(c.data + (row + i) * c.step, j, Columns, sum);
        }
    }
}

constexpr size tallest(size columns) { return std::min<size>(12, ACCUMULATORS / divide_up(columns, lanes)); }

// A known number of rows is shared evenly among the tiles.
template <size Columns, size Width, size Count, class Left>
void strip(Fixed<Count>, const Left& a, const real* b, Result c) {
    if constexpr (Count > 0) {
        constexpr size tiles = divide_up(Count, tallest(Columns)), low = Count / tiles, tall = Count % tiles;
        size row = 0;
        if constexpr (tall > 0)
            for (; row < tall * (low + 1); row += low + 1) tile<low + 1, Columns, Width>(a, row, b, c);
        for (; row < Count; row += low) tile<low, Columns, Width>(a, row, b, c);
    }
}

template <size Columns, size Width, size Height = tallest(Columns), class Left>
void strip(size rows, const Left& a, const real* b, Result c, size row = 0) {
    for (; row + Height <= rows; row += Height) tile<Height, Columns, Width>(a, row, b, c);
    if constexpr (Height > 1) strip<Columns, Width, (Height > 4 ? 4 : Height / 2)>(rows, a, b, c, row);
}

// A single row has all the registers to itself, so its strips are wider.
template <size Columns, class Count, class Left>
void panel(Count rows, const Left& a, const real* b, Result c) {
    constexpr size width = round_up(Columns, block), vectors = divide_up(Columns, lanes);
    constexpr size most = std::is_same_v<Count, Fixed<1>> ? size{ACCUMULATORS} : lanes == block ? 4 : 2;
    constexpr size each = divide_up(vectors, divide_up(vectors, most)) * lanes, rest = Columns % each;
    if constexpr (Columns >= each)
        for (size j = 0; j < Columns - rest; j += each) strip<each, width>(rows, a, b + j, c.from(0, j));
    if constexpr (rest > 0) strip<rest, width>(rows, a, b + Columns - rest, c.from(0, Columns - rest));
}

// A packed matrix, in panels of `Panel` columns and a narrower last one.
template <size Columns, size Panel>
struct Packed {
    const real* data;

    // Going `backwards` every other time begins with the panels that are still in the cache.
    template <class Count, class Left>
    void multiply(Count rows, const Left& a, Result c, bool backwards = false) const {
        if constexpr (std::is_same_v<Count, size>)
            if (rows == 1) return multiply(Fixed<1>{}, a, c, backwards);
        constexpr size panels = divide_up(Columns, Panel), rest = Columns % Panel;
        for (size i = 0; i < panels; i++) {
            const size first = (backwards ? panels - 1 - i : i) * Panel;
            if constexpr (Columns >= Panel)
                if (first < Columns - rest) panel<Panel>(rows, a, data + first * a.total(), c.from(0, first));
            if constexpr (rest > 0)
                if (first == Columns - rest) panel<rest>(rows, a, data + first * a.total(), c.from(0, first));
        }
    }
};
