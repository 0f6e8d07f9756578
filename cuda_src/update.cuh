// The regularisers and optimisers of schedule/update.py, for one parameter.
#pragma once
#include "functions.cuh"

enum Rule { SGD, ADAM, ADAGRAD, RMSPROP, ADADELTA };

// One step's learning rate, and Adam's 1 / (1 - momentum^t) and 1 / (1 - decay^t).
struct Pace {
    double rate;
    double first_gain;
    double second_gain;
};

struct Update {
    double momentum;
    double decay;
    double epsilon;
    double l1;
    double l2;
    double weight_decay;
    double clip_norm;
    double clip_value;
    int rule;
};

// One step's constants in the type of the weights.
struct Stride {
    int rule;
    real momentum, fresh_first, fresh_second, epsilon, l1, l2, clip_value, rate, shrink, first_gain, second_gain;

    INLINE Stride(const Update& u, const Pace& pace)
        : rule(u.rule), momentum(u.momentum), fresh_first(1 - u.momentum), fresh_second(1 - u.decay),
          epsilon(u.epsilon), l1(u.l1), l2(2 * u.l2), clip_value(u.clip_value), rate(pace.rate),
          shrink(1 - pace.rate * u.weight_decay), first_gain(pace.first_gain), second_gain(pace.second_gain) {}

    INLINE real direction(real g, real& m, real& v) const {
        if (rule == SGD) return m = momentum * m + g;
        v += rule == ADAGRAD ? g * g : fresh_second * (g * g - v);
        if (rule == ADAGRAD) return quotient(g, root(v) + epsilon);
        if (rule == RMSPROP) return m = momentum * m + quotient(g, root(v) + epsilon);
        if (rule == ADAM) {
            m += fresh_first * (g - m);
            return quotient(m * first_gain, root(v * second_gain) + epsilon);
        }
        const real change = quotient(g * root(m + epsilon), root(v + epsilon));
        m += fresh_second * (change * change - m);
        return change;
    }

    // g has been clipped by the norm already.
    INLINE void take(bool regularised, real g, real& w, real& m, real& v) const {
        if (clip_value) g = clamped(g, -clip_value, clip_value);
        if (regularised) {
            if (l1 || l2) g += l1 * sign(w) + l2 * w;
            w *= shrink;
        }
        w -= rate * direction(g, m, v);
    }
};
