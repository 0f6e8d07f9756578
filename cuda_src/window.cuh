// The window arithmetic of graph/windows.py, for channels-last images with three spatial axes of constant sizes.
// Pixels are numbered in C order over events and axes, and taps in C order over the window.
#pragma once
#include "common.cuh"

template <int SIZE_, int OUTPUTS_, int TAPS_, int STRIDE, int DILATION, int BEFORE, int AFTER> struct Axis {
    static constexpr unsigned SIZE = SIZE_, OUTPUTS = OUTPUTS_, TAPS = TAPS_;

    // These two give a number beyond the axis where there is no such element.
    static INLINE unsigned source(unsigned output, unsigned tap) { return output * STRIDE + tap * DILATION - BEFORE; }

    static INLINE unsigned reader(unsigned input, unsigned tap) {
        const unsigned start = input + BEFORE - tap * DILATION;
        return start % STRIDE ? OUTPUTS : start / STRIDE;
    }

    // How many elements an average is taken over.
    static INLINE int divisor(unsigned output, bool count_padding) {
        int count = 0;
        for (unsigned tap = 0; tap < TAPS; tap++)
            count += count_padding ? source(output, tap) + BEFORE < SIZE + BEFORE + AFTER : source(output, tap) < SIZE;
        return count;
    }
};

using Deep = Axis<AXIS_0>;
using High = Axis<AXIS_1>;
using Wide = Axis<AXIS_2>;
constexpr unsigned TAPS = Deep::TAPS * High::TAPS * Wide::TAPS;

struct Point {
    unsigned event, deep, high, wide;
};

// The number means nothing unless the pixel lies inside its image.
struct Pixel {
    unsigned number;
    bool inside;
};

template <unsigned DEEP, unsigned HIGH, unsigned WIDE> struct Grid {
    static INLINE Point point(unsigned n) {
        return {n / (WIDE * HIGH * DEEP), n / (WIDE * HIGH) % DEEP, n / WIDE % HIGH, n % WIDE};
    }

    static INLINE Pixel pixel(const Point& p) {
        return {((p.event * DEEP + p.deep) * HIGH + p.high) * WIDE + p.wide,
                bool((p.deep < DEEP) & (p.high < HIGH) & (p.wide < WIDE))};
    }
};

using Inputs = Grid<Deep::SIZE, High::SIZE, Wide::SIZE>;
using Outputs = Grid<Deep::OUTPUTS, High::OUTPUTS, Wide::OUTPUTS>;
using Taps = Grid<Deep::TAPS, High::TAPS, Wide::TAPS>;

// The input pixel that a tap of an output pixel reads.
INLINE Pixel source_pixel(const Point& o, unsigned tap) {
    const Point t = Taps::point(tap);
    return Inputs::pixel(
        {o.event, Deep::source(o.deep, t.deep), High::source(o.high, t.high), Wide::source(o.wide, t.wide)});
}

// The output pixel that reads an input pixel through a tap.
INLINE Pixel reader_pixel(unsigned input, unsigned tap) {
    const Point i = Inputs::point(input), t = Taps::point(tap);
    return Outputs::pixel(
        {i.event, Deep::reader(i.deep, t.deep), High::reader(i.high, t.high), Wide::reader(i.wide, t.wide)});
}
