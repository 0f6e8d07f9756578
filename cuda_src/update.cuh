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

INLINE real direction(const Update& u, const Pace& pace, real g, real& m, real& v) {
    const real momentum = u.momentum, epsilon = u.epsilon, fresh = 1 - u.decay;
    if (u.rule == SGD) return m = momentum * m + g;
    v += u.rule == ADAGRAD ? g * g : fresh * (g * g - v);
    if (u.rule == ADAGRAD) return g / (sqrt(v) + epsilon);
    if (u.rule == RMSPROP) return m = momentum * m + g / (sqrt(v) + epsilon);
    if (u.rule == ADAM) {
        m += real(1 - u.momentum) * (g - m);
        return m * real(pace.first_gain) / (sqrt(v * real(pace.second_gain)) + epsilon);
    }
    const real change = g * sqrt(m + epsilon) / sqrt(v + epsilon);
    m += fresh * (change * change - m);
    return change;
}

// g has been clipped by the norm already.
INLINE void update_one(const Update& u, const Pace& pace, bool regularised, real g, real& w, real& m, real& v) {
    if (u.clip_value) g = clamped(g, -u.clip_value, u.clip_value);
    if (regularised) {
        if (u.l1 || u.l2) g += real(u.l1) * sign(w) + real(2 * u.l2) * w;
        w *= real(1 - pace.rate * u.weight_decay);
    }
    w -= real(pace.rate) * direction(u, pace, g, m, v);
}
