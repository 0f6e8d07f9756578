// Products of 8-bit numbers. A coding holds a scale for each feature, and then a shift for each.
#include "product.h"

#if defined(__AVX512F__) ? defined(__AVX512VNNI__) : defined(__AVXVNNI__)
constexpr bool has_vnni = true;
#else
constexpr bool has_vnni = false;
#endif

// Vector i of a row's codes, before rounding. NaN stays.
template <size Features>
vec codes(const real* x, const real* coding, size i) {
    return v_clamp(v_get(x, i, Features) * v_get(coding, i, Features) + v_get(coding + Features, i, Features), 0, 255);
}

template <size Features>
void quantize(size rows, const real* x, const real* coding, std::uint8_t* y) {
    for (size row = 0; row < rows; row++, x += Features, y += Features) {
        for (size i = 0; i < v_count(Features); i++) {
            unsigned char bytes[lanes];
            v_store_bytes(bytes, v_max(codes<Features>(x, coding, i), v_zero()));
            std::copy_n(bytes, std::min(lanes, Features - i * lanes), y + i * lanes);
        }
    }
}

// Each element stands for four bytes, and each sum for an int32.
template <size Depth, size Step>
struct ByteRows : Rows<Depth, Step> {
    using Rows<Depth, Step>::Rows;
    static vec multiply_add(const real* a, vec b, vec sum) { return v_dot_bytes(a, b, sum, has_vnni); }
    static vec add(vec a, vec b) { return (vec)((vec_bits)a + (vec_bits)b); }
};

// An int8 matrix that takes the place of a Packed one. A lane holds four rows of its column.
// It codes `Batch` rows at a time into `room`, which has a byte for each of their elements, in whole blocks.
template <size Columns, size Panel, size Batch>
struct Coded {
    const std::int8_t* data;
    const real *scales, *coding;
    real* room;

    template <size Depth, size Step>
    void multiply(size rows, Rows<Depth, Step> a, Result c, bool backwards = false) const {
        constexpr size step = round_up(Depth, block) / 4;
        const Packed<Columns, Panel> weights{reinterpret_cast<const real*>(data)};
        for (size first = 0; first < rows; first += Batch) {
            const size count = std::min(Batch, rows - first);
            real spoilt[Batch];  // NaN for a row that holds one, else zero.
            for (size row = 0; row < count; row++) {
                vec total = v_zero();
                for (size i = 0; i < v_count(Depth); i++) {
                    const vec v = codes<Depth>(a.data + (first + row) * Step, coding, i);
                    v_store_bytes(reinterpret_cast<unsigned char*>(room + row * step) + i * lanes, v);
                    total += v;
                }
                spoilt[row] = v_sum(total) * 0;
            }
            real* y = c.data + first * c.step;
            weights.multiply(count, ByteRows<divide_up(Depth, 4), step>{room}, {y, c.step}, backwards);
            for (size row = 0; row < count; row++, y += c.step) {
                for (size j = 0; j < v_count(Columns); j++) {
                    const vec shift = (c.bias ? v_load(c.bias + j * lanes) : v_zero()) + spoilt[row];
                    const vec sums = v_from_integers(v_get(y, j, Columns));
                    v_put(y, j, Columns, v_fma(sums, v_load(scales + j * lanes), shift));
                }
            }
        }
    }
};
