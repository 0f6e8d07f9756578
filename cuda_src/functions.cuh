// The element-wise functions of graph/ops/functions.py and their slopes. The switch folds away for a constant kind.
#pragma once
#include "common.cuh"

enum Kind {
    IDENTITY,
    RELU,
    SIGMOID,
    TANH,
    SYMMETRIC_RELU,
    SOFTSIGN,
    GAUSS,
    LEAKY_RELU,
    ELU,
    SELU,
    GELU,
    GELU_TANH,
    SILU,
    SOFTPLUS,
    AFFINE,
    THRESHOLDED_RELU,
    SCALED_TANH,
    HARD_SIGMOID,
    RECIPROCAL,
    SQUARE,
    SQRT,
    EXP,
    LOG,
    ERF,
    SIN,
    COS
};

struct Function {
    double alpha;
    double beta;
    int kind;
};

constexpr real CUBIC = 0.044715, GAIN = 1.5957691216057308, ROOT_HALF = 0.7071067811865476;
constexpr real GAUSS_PEAK = 0.3989422804014327, ERF_SLOPE = 1.1283791670955126;

// In float32 these two are good to two units in the last place, and have no branches.
template <class T> INLINE T quotient(T a, T b) { return a / b; }
template <class T> INLINE T root(T x) { return sqrt(x); }

#ifdef __CUDA_ARCH__
INLINE float quotient(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float root(float x) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
}
#endif

INLINE real sigmoid(real x) { return quotient(real(1), 1 + exp(-x)); }
INLINE real softplus(real x) { return larger<real>(x, 0) + log1p(exp(-fabs(x))); }
INLINE real clamped(real x, real low, real high) { return smaller(larger(x, low), high); }
INLINE real sign(real x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
// A sum has no branch, so that a thread's elements go through it side by side.
INLINE real elu(real x, real alpha) { return fmax(x, real(0)) + alpha * expm1(smaller<real>(x, 0)); }
INLINE real gelu_gate(real x) { return sigmoid(GAIN * (x + CUBIC * x * x * x)); }

INLINE real activate(const Function& f, real x) {
    const real a = f.alpha, b = f.beta;
    switch (f.kind) {
    case RELU: return larger<real>(x, 0);
    case SIGMOID: return sigmoid(x);
    case TANH: return tanh(x);
    case SYMMETRIC_RELU: return fabs(x);
    case SOFTSIGN: return x / (1 + fabs(x));
    case GAUSS: return exp(-x * x);
    case LEAKY_RELU: return x > 0 ? x : a * x;
    case ELU: return elu(x, a);
    case SELU: return b * elu(x, a);
    case GELU: return x * (erfc(-x * ROOT_HALF) / 2);
    case GELU_TANH: return x * gelu_gate(x);
    case SILU: return x * sigmoid(x);
    case SOFTPLUS: return softplus(x);
    case AFFINE: return a * x + b;
    case THRESHOLDED_RELU: return x <= a ? 0 : x;
    case SCALED_TANH: return a * tanh(b * x);
    case HARD_SIGMOID: return clamped(a * x + b, 0, 1);
    case RECIPROCAL: return 1 / x;
    case SQUARE: return x * x;
    case SQRT: return sqrt(x);
    case EXP: return exp(x);
    case LOG: return log(x);
    case ERF: return erf(x);
    case SIN: return sin(x);
    case COS: return cos(x);
    default: return x;
    }
}

// The slopes that are cheap enough for a layer to apply on behalf of the layer that feeds it.
INLINE real common_slope(int kind, real y) {
    return kind == RELU ? real(y > 0) : kind == SIGMOID ? y * (1 - y) : kind == TANH ? 1 - y * y : 1;
}

// The slope at x, where y = f(x). Each function reads only one of the two: y if it is `from_output`.
INLINE real slope(const Function& f, real x, real y) {
    const real a = f.alpha, b = f.beta;
    switch (f.kind) {
    case SYMMETRIC_RELU: return sign(x);
    case SOFTSIGN: return (1 - fabs(y)) * (1 - fabs(y));
    case GAUSS: return -2 * x * exp(-x * x);
    case LEAKY_RELU: return x > 0 ? 1 : a;
    case ELU: return x > 0 ? 1 : a * exp(x);
    case SELU: return b * (x > 0 ? 1 : a * exp(x));
    case GELU: return erfc(-x * ROOT_HALF) / 2 + x * exp(-x * x / 2) * GAUSS_PEAK;
    case GELU_TANH: return gelu_gate(x) * (1 + x * (1 - gelu_gate(x)) * GAIN * (1 + 3 * CUBIC * x * x));
    case SILU: return sigmoid(x) * (1 + x * sigmoid(-x));
    case SOFTPLUS: return -expm1(-y);
    case AFFINE: return a;
    case THRESHOLDED_RELU: return x > a;
    case SCALED_TANH: return a * b * (1 - tanh(b * x) * tanh(b * x));
    case HARD_SIGMOID: return y > 0 && y < 1 ? a : 0;
    case RECIPROCAL: return -y * y;
    case SQUARE: return 2 * x;
    case SQRT: return real(0.5) / y;
    case EXP: return y;
    case LOG: return 1 / x;
    case ERF: return ERF_SLOPE * exp(-x * x);
    case SIN: return cos(x);
    case COS: return -sin(x);
    default: return common_slope(f.kind, y);
    }
}
