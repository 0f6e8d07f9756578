// A 3x3 convolution of stride 1 by Winograd's F(2x2, 3x3), which needs 16 products for four outputs in place of 36.
//
// Each 4x4 patch d becomes B' d B. At each of its 16 points, a matrix product with the transformed filters G g G' sums
// over the channels. The sums m give the outputs A' m A. Images are channels last.
#include "product.h"

struct Image {
    size height, width;
};

// `Batch` patches are transformed at a time. `Matrix` is the type of the packed filters at one point.
template <size Channels, size Filters, size Batch, class Matrix>
struct Winograd {
    const real *filters, *bias;
    Image in, out;
    size top, left;  // The padding.

    static constexpr size in_step = round_up(Channels, block), out_step = round_up(Filters, block);
    // The extra block keeps the 16 planes from sharing cache sets.
    static constexpr size in_plane = Batch * in_step + block, out_plane = Batch * out_step + block;

    // `room` holds 16 planes of each kind.
    template <class Function>
    void run(Function f, size events, const real* x, real* y, real* room) const {
        real* const sums = room + 16 * in_plane;
        const size across = divide_up(out.width, 2), each = across * divide_up(out.height, 2);
        for (size first = 0; first < events * each; first += Batch) {
            const size count = std::min(Batch, events * each - first);
            const auto for_patches = [&](auto visit) {
                size event = first / each, row = first % each / across * 2, column = first % across * 2;
                for (size i = 0; i < count; i++) {
                    visit(i, event, row, column);
                    if ((column += 2) >= out.width) column = 0, row += 2;
                    if (row >= out.height) row = 0, event++;
                }
            };
            for_patches([&](size i, size event, size row, size column) {
                spread(x + event * in.height * in.width * Channels, row - top, column - left, room + i * in_step);
            });
            for (size point = 0; point < 16; point++)
                Matrix{filters + point * Channels * out_step}.multiply(
                    count, Rows<Channels, in_step>{room + point * in_plane}, {sums + point * out_plane, out_step});
            for_patches([&](size i, size event, size row, size column) {
                collect(f, sums + i * out_step, row, column, y + event * out.height * out.width * Filters);
            });
        }
    }

    void spread(const real* x, size row, size column, real* points) const {
        for (size v = 0; v < v_count(Channels); v++) {
            vec t[4][4];
#pragma GCC unroll 4
            for (size i = 0; i < 4; i++) {
                vec d[4];
#pragma GCC unroll 4
                for (size j = 0; j < 4; j++) {
                    const size r = row + i, c = column + j;
                    const bool inside = r >= 0 && r < in.height && c >= 0 && c < in.width;
                    d[j] = inside ? v_get(x + (r * in.width + c) * Channels, v, Channels) : v_zero();
                }
                t[i][0] = d[0] - d[2], t[i][1] = d[1] + d[2], t[i][2] = d[2] - d[1], t[i][3] = d[1] - d[3];
            }
#pragma GCC unroll 4
            for (size j = 0; j < 4; j++) {
                real* const point = points + j * in_plane + v * lanes;
                v_store(point, t[0][j] - t[2][j]);
                v_store(point + 4 * in_plane, t[1][j] + t[2][j]);
                v_store(point + 8 * in_plane, t[2][j] - t[1][j]);
                v_store(point + 12 * in_plane, t[1][j] - t[3][j]);
            }
        }
    }

    template <class Function>
    void collect(Function f, const real* points, size row, size column, real* y) const {
        for (size v = 0; v < v_count(Filters); v++) {
            const vec shift = bias ? v_load(bias + v * lanes) : v_zero();
            vec t[2][4];
#pragma GCC unroll 4
            for (size j = 0; j < 4; j++) {
                const auto m = [&](size i) { return v_load(points + (4 * i + j) * out_plane + v * lanes); };
                t[0][j] = m(0) + m(1) + m(2), t[1][j] = m(1) - m(2) - m(3);
            }
#pragma GCC unroll 2
            for (size i = 0; i < 2; i++) {
                if (row + i == out.height) break;
                real* const pixel = y + ((row + i) * out.width + column) * Filters;
                v_put(pixel, v, Filters, f(t[i][0] + t[i][1] + t[i][2] + shift));
                if (column + 1 < out.width) v_put(pixel + Filters, v, Filters, f(t[i][1] - t[i][2] - t[i][3] + shift));
            }
        }
    }
};
