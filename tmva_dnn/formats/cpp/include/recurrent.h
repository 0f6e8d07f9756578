// One direction of one recurrent layer. The inputs of all steps are multiplied first, so that the loop over the steps
// reads only the recurrent weights.
//
// A cell's `update` gets one event's a = x W + b and p = h R. Their gates lie `Units` apart, which is the hidden size
// or that with padding; h, c, the peepholes and the second bias have the same padding.
#include "functions.h"
#include "product.h"

// The sigmoid of a gate, where only the absolute error counts.
struct Gate { vec operator()(vec x) const { return v_gate(x); } };

template <class Function>
struct Clipped {
    Function f;
    real limit;
    vec operator()(vec x) const { return f(v_clamp(x, -limit, limit)); }
};

template <size Units>
vec gate(const real* gates, size which, size i) { return v_get(gates + which * Units, i, Units); }

template <size Units, class F>
struct Rnn {
    F f;
    static constexpr size units = Units, gates = 1;
    static constexpr bool resets_first = false;

    void update(const real* a, const real* p, real* h, real*) const {
        for (size i = 0; i < v_count(Units); i++)
            v_store(h + i * lanes, f(gate<Units>(a, 0, i) + gate<Units>(p, 0, i)));
    }
};

template <size Units, class F, class G, class H, bool Coupled = false, bool Peepholes = false>
struct Lstm {
    F f;
    G g;
    H squash;
    const real* peepholes = nullptr;
    static constexpr size units = Units, gates = 4;
    static constexpr bool resets_first = false;

    void update(const real* a, const real* p, real* h, real* c) const {
        const auto sum = [&](size which, size i) { return gate<Units>(a, which, i) + gate<Units>(p, which, i); };
        const auto peeping = [&](vec x, size which, size i, vec state) {
            return Peepholes ? v_fma(gate<Units>(peepholes, which, i), state, x) : x;
        };
        for (size i = 0; i < v_count(Units); i++) {
            const vec before = v_load(c + i * lanes), input = f(peeping(sum(0, i), 0, i, before));
            const vec forget = Coupled ? 1 - input : f(peeping(sum(1, i), 1, i, before));
            v_store(c + i * lanes, v_fma(forget, before, input * g(sum(2, i))));
        }
        // A loop of its own halves the chain of dependent instructions, so that more iterations overlap.
        for (size i = 0; i < v_count(Units); i++) {
            const vec after = v_load(c + i * lanes);
            v_store(h + i * lanes, f(peeping(sum(3, i), 2, i, after)) * squash(after));
        }
    }
};

// With `ResetsFirst` the third gate of p is (r h) R, for which `reset` gives r h. Otherwise r scales h R + bias.
template <size Units, class F, class G, bool ResetsFirst>
struct Gru {
    F f;
    G g;
    const real* bias = nullptr;
    static constexpr size units = Units, gates = 3;
    static constexpr bool resets_first = ResetsFirst;

    vec opening(const real* a, const real* p, size which, size i) const {
        return f(gate<Units>(a, which, i) + gate<Units>(p, which, i));
    }

    void reset(const real* a, const real* p, const real* h, real* scaled) const {
        for (size i = 0; i < v_count(Units); i++)
            v_store(scaled + i * lanes, opening(a, p, 0, i) * v_load(h + i * lanes));
    }

    // c is spare room.
    void update(const real* a, const real* p, real* h, real* c) const {
        for (size i = 0; i < v_count(Units); i++) {
            vec memory = gate<Units>(p, 2, i);
            if constexpr (!ResetsFirst) memory = opening(a, p, 0, i) * (memory + gate<Units>(bias, 0, i));
            v_store(c + i * lanes, gate<Units>(a, 2, i) + memory);
        }
        for (size i = 0; i < v_count(Units); i++) {
            const vec z = opening(a, p, 1, i);
            v_store(h + i * lanes, v_fma(z, v_load(h + i * lanes), (1 - z) * g(v_load(c + i * lanes))));
        }
    }
};

// What a layer works on. Rows of h, c and the gates are padded to whole blocks.
struct Sweep {
    size events, steps;
    const std::int32_t* lengths;  // May be null.
    const real* x;
    real *h, *c;                  // The initial states, which become the final ones.
    real *a, *p;                  // Room for [events, steps, gates] and [events, gates].
    real* y;                      // May be null. Its rows lie `y_step` apart, and padding is left alone.
    size y_step;
    bool reverse, adds_to_y;
    bool from_zero;               // Whether h starts as zero, which saves the first product.

    size length(size event) const { return lengths ? lengths[event] : steps; }
};

// `candidate` is the third gate of R for a GRU that resets first; `recurrent` then has the other two.
template <size Features, size Hidden, class Cell, class Input, class Recurrent, class Candidate = std::nullptr_t>
void recur(const Cell& cell, const Sweep& s, Input input, const real* bias, Recurrent recurrent,
           [[maybe_unused]] Candidate candidate = nullptr) {
    constexpr size gates = round_up(Cell::gates * Cell::units, block), state = round_up(Cell::units, block);
    size longest = s.lengths ? 0 : s.steps;
    if (!s.lengths) input.multiply(s.events * s.steps, Rows<Features>{s.x}, {s.a, gates, bias});
    for (size e = 0; s.lengths && e < s.events; e++) {
        longest = std::max(longest, s.length(e));
        const size first = e * s.steps;
        input.multiply(s.length(e), Rows<Features>{s.x + first * Features}, {s.a + first * gates, gates, bias});
    }
    for (size done = 0; done < longest; done++) {
        const size t = s.reverse ? longest - 1 - done : done;
        const auto a = [&](size e) { return s.a + (e * s.steps + t) * gates; };
        if (done == 0 && s.from_zero) {
            std::fill_n(s.p, s.events * gates, real{0});
        } else {
            recurrent.multiply(s.events, Rows<Hidden, state>{s.h}, {s.p, gates}, done % 2);
            if constexpr (Cell::resets_first) {
                for (size e = 0; e < s.events; e++)
                    if (t < s.length(e)) cell.reset(a(e), s.p + e * gates, s.h + e * state, s.c + e * state);
                candidate.multiply(s.events, Rows<Hidden, state>{s.c}, {s.p + 2 * Cell::units, gates}, done % 2);
            }
        }
        for (size e = 0; e < s.events; e++) {
            if (t >= s.length(e)) continue;
            real* const h = s.h + e * state;
            cell.update(a(e), s.p + e * gates, h, s.c + e * state);
            if (!s.y) continue;
            real* const y = s.y + (e * s.steps + t) * s.y_step;
            for (size i = 0; i < v_count(Hidden); i++)
                v_put(y, i, Hidden, s.adds_to_y ? v_get(y, i, Hidden) + v_load(h + i * lanes) : v_load(h + i * lanes));
        }
    }
}
