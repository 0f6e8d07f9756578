// One time step of one unit of a recurrent cell, forward and backward: the equations of graph/ops/recurrent.py.
// The settings are CELL, the functions GATE, CANDIDATE and SQUASH, CLIP (0 for none), PEEPHOLES and COUPLED.
#pragma once
#include "functions.cuh"

#define VANILLA 0
#define LSTM 1
#define LINEAR_GRU 2
#define GRU 3

constexpr int GATES = CELL == VANILLA ? 1 : CELL == LSTM ? 4 : 3;

// One direction of one layer. Arrays are [events, steps, ...] unless said otherwise, and most may be null.
// Going backward, the fields from `first_h` to `last_y` point to the gradients of what they name.
struct Sweep {
    real* gates;       // Arrives as x W + b. Training leaves the arguments of the activations here.
    real* before;      // Training: h before each step.
    real* kept;        // Training: c before each step, or h R + b', or r h, as the cell needs.
    real* dgates;      // The gradient of x W + b.
    real* dproducts;   // The gradient of h R, for the cell in which it is another.
    real* dpeepholes;  // Each step's share of the gradient of the peepholes.
    const real* linear_bias;
    const real* peepholes;
    const int* lengths;
    real* first_h;  // States are [events, state_stride].
    real* first_c;
    real* last_h;
    real* last_c;
    real* y;       // [events, steps, width]
    real* last_y;  // [events, width]
    int events;
    int steps;
    int hidden;
    int state_stride;
    int width;
    int reverse;
    int adds;  // Whether the other direction's outputs are there already.
};

struct State {
    real h, c;
};

// What the forward pass left for one step of one unit, and the gradient of its output.
struct Saved {
    real a[GATES], h, kept, dy;
};

struct Gate {
    real value, slope;

    INLINE Gate(const Function& f, real a) {
        value = activate(f, CLIP ? clamped(a, -CLIP, CLIP) : a);
        slope = !CLIP || fabs(a) <= real(CLIP) ? ::slope(f, a, value) : 0;
    }
};

struct Unit {
    const Sweep& s;
    int hidden, event, unit, length;
    real peephole[3] = {}, linear_bias = 0;

    INLINE Unit(const Sweep& sweep, int hidden, int event, int unit)
        : s(sweep), hidden(hidden), event(event), unit(unit), length(real_steps(s.lengths, event, s.steps)) {
        for (int i = 0; i < 3 && PEEPHOLES; i++) peephole[i] = s.peepholes[i * hidden + unit];
        if (CELL == LINEAR_GRU) linear_bias = s.linear_bias[unit];
    }

    // The step that is taken at the given turn.
    INLINE int step(int turn) const { return s.reverse ? s.steps - 1 - turn : turn; }

    // Where the unit's element of step t lies in an array with `blocks` blocks of `hidden`, and in y.
    INLINE size_t at(int t, int blocks = 1, int block = 0) const {
        return (size_t(event * s.steps + t) * blocks + block) * hidden + unit;
    }
    INLINE size_t in_y(int t) const { return size_t(event * s.steps + t) * s.width + unit; }

    INLINE State read(const real* h, const real* c) const {
        const size_t i = size_t(event) * s.state_stride + unit;
        return {h ? h[i] : 0, c ? c[i] : 0};
    }

    INLINE void write(real* h, real* c, const State& state) const {
        const size_t i = size_t(event) * s.state_stride + unit;
        if (h) h[i] = state.h;
        if (c) c[i] = state.c;
    }

    INLINE void emit(real& to, real value) const { to = s.adds ? to + value : value; }

    INLINE void load_gates(int t, real (&a)[GATES]) const {
        for (int g = 0; g < GATES; g++) a[g] = s.gates[at(t, GATES, g)];
    }

    INLINE State start() const { return read(s.first_h, s.first_c); }

    INLINE void finish(const State& state) const {
        write(s.last_h, s.last_c, state);
        if (s.last_y) emit(s.last_y[size_t(event) * s.width + unit], state.h);
    }

    // `a` is x W + b, and `products` is h R, or (r h) R in the last block of a GRU that resets first.
    // A thread with several cells interleaves them best without branches, so it may say that one `writes` nothing.
    template <bool MAY_TRAIN = true> INLINE void advance(int t, real (&a)[GATES], const real (&products)[GATES],
                                                         State& state, bool writes = true) const {
        State next = state;
        real kept = 0;
        for (int g = 0; g < (CELL == LINEAR_GRU ? 2 : GATES); g++) a[g] += products[g];
#if CELL == VANILLA
        next.h = Gate(GATE, a[0]).value;
#elif CELL == LSTM
        kept = state.c;
        for (int g = 0; g < 2 && PEEPHOLES; g++) a[g] += peephole[g] * state.c;
        const real i = Gate(GATE, a[0]).value, f = COUPLED ? 1 - i : Gate(GATE, a[1]).value;
        next.c = f * state.c + i * Gate(CANDIDATE, a[2]).value;
        if (PEEPHOLES) a[3] += peephole[2] * next.c;
        next.h = Gate(GATE, a[3]).value * activate(SQUASH, next.c);
#else
        const real r = Gate(GATE, a[0]).value, z = Gate(GATE, a[1]).value;
        kept = CELL == GRU ? r * state.h : products[2] + linear_bias;
        if (CELL == LINEAR_GRU) a[2] += r * kept;
        next.h = z * state.h + (1 - z) * Gate(CANDIDATE, a[2]).value;
#endif
        if (MAY_TRAIN && s.before) {
            for (int g = 0; g < GATES; g++) s.gates[at(t, GATES, g)] = a[g];
            s.before[at(t)] = state.h;
            if (CELL != VANILLA) s.kept[at(t)] = t < length ? kept : 0;
        }
        if (t < length) state = next;
        if (s.y && writes) emit(s.y[in_y(t)], t < length ? next.h : 0);
    }

    INLINE State start_backward() const {
        State d = read(s.last_h, s.last_c);
        if (s.last_y) d.h += s.last_y[size_t(event) * s.width + unit];
        return d;
    }

    INLINE void finish_backward(const State& d) const { write(s.first_h, s.first_c, d); }

    INLINE Saved recall(int t) const {
        Saved saved;
        load_gates(t, saved.a);
        saved.h = s.before[at(t)];
        saved.kept = CELL == VANILLA ? 0 : s.kept[at(t)];
        saved.dy = s.y ? s.y[in_y(t)] : 0;
        return saved;
    }

    // Takes the gradients d of the state one step back, but for what passes through R: the caller multiplies `sent`
    // by it and adds that to d.h. A GRU that resets first is also left to finish its reset gate.
    INLINE void retreat(int t, const Saved& saved, State& d, real (&sent)[GATES]) const {
        const real dh = d.h + saved.dy;
        real da[GATES] = {}, dpeephole[3] = {}, reset = 1;
        State earlier = {};
#if CELL == VANILLA
        da[0] = dh * Gate(GATE, saved.a[0]).slope;
#elif CELL == LSTM
        const Gate i(GATE, saved.a[0]), forget(GATE, saved.a[1]), g(CANDIDATE, saved.a[2]), o(GATE, saved.a[3]);
        const real f = COUPLED ? 1 - i.value : forget.value, c = f * saved.kept + i.value * g.value;
        const real squashed = activate(SQUASH, c), dao = dh * squashed * o.slope;
        const real dc = d.c + dh * o.value * slope(SQUASH, c, squashed) + (PEEPHOLES ? dao * peephole[2] : 0);
        const real dai = dc * (COUPLED ? g.value - saved.kept : g.value) * i.slope;
        const real daf = COUPLED ? 0 : dc * saved.kept * forget.slope;
        da[0] = dai, da[1] = daf, da[2] = dc * i.value * g.slope, da[3] = dao;
        dpeephole[0] = dai * saved.kept, dpeephole[1] = daf * saved.kept, dpeephole[2] = dao * c;
        earlier.c = dc * f + (PEEPHOLES ? dai * peephole[0] + daf * peephole[1] : 0);
#else
        const Gate r(GATE, saved.a[0]), z(GATE, saved.a[1]), n(CANDIDATE, saved.a[2]);
        da[2] = dh * (1 - z.value) * n.slope;
        da[1] = dh * (saved.h - n.value) * z.slope;
        if (CELL == LINEAR_GRU) da[0] = da[2] * saved.kept * r.slope, reset = r.value;
        earlier.h = dh * z.value;
#endif
        if (t < length) d = earlier;
        for (int g = 0; g < GATES; g++) {
            s.dgates[at(t, GATES, g)] = t < length ? da[g] : 0;
            sent[g] = t >= length ? 0 : g == GATES - 1 ? da[g] * reset : da[g];
            if (CELL == LINEAR_GRU) s.dproducts[at(t, GATES, g)] = sent[g];
        }
        for (int i = 0; i < 3 && PEEPHOLES; i++) s.dpeepholes[at(t, 3, i)] = t < length ? dpeephole[i] : 0;
    }
};
