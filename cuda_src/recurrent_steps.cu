// The cells of a recurrent sweep as one launch for each step, between the launches of its matrix products.
// One thread owns one unit of one event. `h` and `c` [events, hidden] carry the state, or its gradient, between
// launches.
#include "cells.cuh"

// `products` [parts, events + 1, columns] is the last matrix product, as parts that are still to be added up.
struct Carry {
    real* h;
    real* c;
    const real* products;
    int parts;
    int turn;
};

INLINE bool outside(const Sweep& sweep) { return thread_number() >= sweep.events * sweep.hidden; }

INLINE Unit own_unit(const Sweep& sweep) {
    return Unit(sweep, sweep.hidden, thread_number() / sweep.hidden, thread_number() % sweep.hidden);
}

INLINE real product(const Carry& carry, const Unit& cell, int blocks = 1, int block = 0) {
    real total = 0;
#pragma unroll 4
    for (int part = 0; part < carry.parts; part++)
        total += carry.products[((size_t(part) * (cell.s.events + 1) + cell.event) * blocks + block) * cell.hidden +
                                cell.unit];
    return total;
}

INLINE State carried(const Carry& carry) { return {carry.h[thread_number()], carry.c[thread_number()]}; }

INLINE void carry_on(const Carry& carry, const State& state) {
    carry.h[thread_number()] = state.h;
    carry.c[thread_number()] = state.c;
}

KERNEL start_forward(Carry carry, Sweep sweep) {
    await_inputs();
    if (!outside(sweep)) carry_on(carry, own_unit(sweep).start());
}

// For a GRU that resets first: adds the products of r and z to their gates, and gives r h for the third product.
KERNEL reset_forward(real* reset, Carry carry, Sweep sweep) {
    await_inputs();
    if (outside(sweep)) return;
    const Unit cell = own_unit(sweep);
    const int t = cell.step(carry.turn);
    for (int g = 0; g < 2; g++) sweep.gates[cell.at(t, GATES, g)] += product(carry, cell, 2, g);
    reset[thread_number()] = Gate(GATE, sweep.gates[cell.at(t, GATES)]).value * carry.h[thread_number()];
}

KERNEL step_forward(Carry carry, Sweep sweep) {
    await_inputs();
    if (outside(sweep)) return;
    const Unit cell = own_unit(sweep);
    State state = carried(carry);
    real a[GATES], products[GATES] = {};
    cell.load_gates(cell.step(carry.turn), a);
    if (CELL == GRU) products[GATES - 1] = product(carry, cell);
    for (int g = 0; g < GATES && CELL != GRU; g++) products[g] = product(carry, cell, GATES, g);
    cell.advance(cell.step(carry.turn), a, products, state);
    carry_on(carry, state);
    if (carry.turn == sweep.steps - 1) cell.finish(state);
}

// Turn -1 comes after the first step, and hands over the gradient of the initial state.
KERNEL step_backward(Carry carry, Sweep sweep) {
    await_inputs();
    if (outside(sweep)) return;
    const Unit cell = own_unit(sweep);
    const Saved saved = cell.recall(cell.step(max(carry.turn, 0)));
    const bool first = carry.turn == sweep.steps - 1;
    State d = first ? cell.start_backward() : carried(carry);
    if (!first) d.h += product(carry, cell);
    if (carry.turn < 0) return cell.finish_backward(d);
    real sent[GATES];
    cell.retreat(cell.step(carry.turn), saved, d, sent);
    carry_on(carry, d);
}

// For a GRU that resets first: shares the gradient of r h between r and h.
KERNEL reset_backward(Carry carry, Sweep sweep) {
    await_inputs();
    if (outside(sweep)) return;
    const Unit cell = own_unit(sweep);
    const int t = cell.step(carry.turn);
    if (t >= cell.length) return;
    const Gate r(GATE, sweep.gates[cell.at(t, GATES)]);
    const real both = product(carry, cell);
    sweep.dgates[cell.at(t, GATES)] = both * sweep.before[cell.at(t)] * r.slope;
    carry.h[thread_number()] += both * r.value;
}
