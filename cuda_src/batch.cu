// What surrounds a step: gathering its batch from the sample, adding up its losses, and counting it.
#include "common.cuh"

// Up to eight columns of a batch. A row of column c has words[c] words of four bytes.
struct Columns {
    unsigned* batches[8];
    int words[8];
};

// blockIdx.y is the column, and one thread owns four words of its batch. `samples` holds the address of each column.
KERNEL gather(const size_t* samples, const long long* order, const StepState* state, int batch, int events,
              const GRID_CONSTANT Columns columns) {
    await_inputs();
    const unsigned words = columns.words[blockIdx.y], count = events * words,
                   first = blockIdx.x * 4 * THREADS + threadIdx.x;
    if (first >= count) return;
    order += size_t(state->current) * batch;
    unsigned seen[4];
#pragma unroll
    for (int n = 0; n < 4; n++) {
        const unsigned i = first + n * THREADS < count ? first + n * THREADS : first;
        seen[n] = reinterpret_cast<const unsigned*>(samples[blockIdx.y])[order[i / words] * words + i % words];
    }
#pragma unroll
    for (int n = 0; n < 4; n++)
        if (first + n * THREADS < count) columns.batches[blockIdx.y][first + n * THREADS] = seen[n];
}

// One block.
KERNEL tally(const real* losses, double* total, int events) {
    await_inputs();
    double sum = 0;
    for (int event = threadIdx.x; event < events; event += THREADS) sum += losses[event];
    sum = block_sum(sum);
    if (threadIdx.x == 0) *total += sum;
}

// One thread owns one of the states.
KERNEL advance(StepState* states, int count, int steps) {
    await_inputs();
    if (thread_number() < count) states[thread_number()].current += steps;
}
