// The product of two computed matrices, whose sizes may all be open.
#include "product.h"

struct OpenRows : Operand {
    const real* data;
    size depth, step;
};

// b is packed one panel at a time. `room` holds (depth + rows) * Panel elements.
template <size Panel>
void matmul(size rows, size depth, size columns, const real* a, const real* b, real* c, real* room) {
    real* const sums = room + depth * Panel;
    for (size first = 0; first < columns; first += Panel) {
        const size n = std::min(Panel, columns - first);
        for (size k = 0; k < depth; k++)
            for (size j = 0; j < Panel / lanes; j++)
                v_store(room + k * Panel + j * lanes, j * lanes < n ? v_get(b + k * columns + first, j, n) : v_zero());
        const Result result = n == Panel ? Result{c + first, columns} : Result{sums, Panel};
        panel<Panel>(rows, OpenRows{{}, a, depth, depth}, room, result);
        for (size row = 0; row < rows && n < Panel; row++)
            std::copy_n(sums + row * Panel, n, c + row * columns + first);
    }
}
