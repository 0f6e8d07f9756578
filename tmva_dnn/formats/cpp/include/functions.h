// The activation functions. `a` and `b` are a function's constants.
#include "vectors.h"

inline vec v_constant(double x) { return v_splat(static_cast<real>(x)); }

struct Identity { vec operator()(vec x) const { return x; } };
struct Relu { vec operator()(vec x) const { return v_max(v_zero(), x); } };
struct Sigmoid { vec operator()(vec x) const { return v_sigmoid(x); } };
struct Tanh { vec operator()(vec x) const { return v_tanh(x); } };
struct SymmetricRelu { vec operator()(vec x) const { return v_abs(x); } };
struct Softsign { vec operator()(vec x) const { return x / (1 + v_abs(x)); } };
struct Gauss { vec operator()(vec x) const { return v_exp(-x * x); } };
struct Silu { vec operator()(vec x) const { return x * v_sigmoid(x); } };
struct Softplus { vec operator()(vec x) const { return v_softplus(x); } };
struct Reciprocal { vec operator()(vec x) const { return 1 / x; } };
struct Square { vec operator()(vec x) const { return x * x; } };
struct Sqrt { vec operator()(vec x) const { return v_sqrt(x); } };
struct Exp { vec operator()(vec x) const { return v_exp(x); } };
struct Log { vec operator()(vec x) const { return v_log(x); } };
struct Erf { vec operator()(vec x) const { return 1 - v_erfc(x); } };
struct Sin { vec operator()(vec x) const { return v_sin(x); } };
struct Cos { vec operator()(vec x) const { return v_cos(x); } };

struct Gelu {
    vec operator()(vec x) const { return x * (v_erfc(x * v_constant(-0.7071067811865476)) / 2); }
};
struct GeluTanh {
    vec operator()(vec x) const {
        return x * v_sigmoid(v_constant(1.5957691216057308) * v_fma(v_constant(0.044715) * x * x, x, x));
    }
};
struct LeakyRelu {
    real a;
    vec operator()(vec x) const { return v_if_greater(x, v_zero(), x, a * x); }
};
struct Elu {
    real a;
    vec operator()(vec x) const { return v_if_greater(x, v_zero(), x, a * v_expm1(x)); }
};
struct Selu {
    real a, b;
    vec operator()(vec x) const { return b * Elu{a}(x); }
};
struct Affine {
    real a, b;
    vec operator()(vec x) const { return a * x + b; }
};
struct ThresholdedRelu {
    real a;
    vec operator()(vec x) const { return v_if_greater(x, v_splat(a), x, v_if_equal(x, x, v_zero(), x)); }
};
struct ScaledTanh {
    real a, b;
    vec operator()(vec x) const { return a * v_tanh(b * x); }
};
struct HardSigmoid {
    real a, b;
    vec operator()(vec x) const { return v_clamp(a * x + b, 0, 1); }
};

// y = f(x) for n elements; y may be x.
template <class Function>
void activate(Function f, size n, const real* x, real* y) {
    for (size i = 0; i < n / lanes; i++) v_store(y + i * lanes, f(v_load(x + i * lanes)));
    if (n % lanes) v_put(y, n / lanes, n, f(v_get(x, n / lanes, n)));
}
