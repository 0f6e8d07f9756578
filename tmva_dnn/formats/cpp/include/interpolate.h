// Maps each column through its own piecewise linear table. Outside the knots the end values hold.
#include "base.h"

template <size Columns, size Points, class T>
void interpolate(size rows, const T* x, const T* all_knots, const T* all_values, T* y) {
    for (size row = 0; row < rows; row++, x += Columns, y += Columns) {
        for (size column = 0; column < Columns; column++) {
            const T *knots = all_knots + column * Points, *values = all_values + column * Points, at = x[column];
            size j = 0;  // Becomes the last knot at or below x, by a bisection without branches.
            for (size left = Points; left > 1; left -= left / 2) j += knots[j + left / 2] <= at ? left / 2 : 0;
            if (j == Points - 1 || at <= knots[j]) y[column] = values[j];
            else y[column] = values[j] + (at - knots[j]) / (knots[j + 1] - knots[j]) * (values[j + 1] - values[j]);
        }
    }
}
