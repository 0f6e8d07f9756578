"""Cases for the ops of a dense network. Sizes lie on both sides of vector widths, tiles and cache blocks."""

import numpy as np

from tmva_dnn.graph import EVENTS, ops
from tmva_dnn.graph.ops.arithmetic import BINARY, REDUCTIONS
from tmva_dnn.graph.ops.functions import FUNCTIONS
from tmva_dnn.graph.ops.loss import LOSSES

from .sketch import Case

POSITIVE_ONLY = ("reciprocal", "sqrt", "log")
LAYER_ACTIVATIONS = (
    *("identity", "relu", "sigmoid", "tanh", "symmetric_relu", "softsign", "gauss"),
    *("leaky_relu", "elu", "selu", "gelu", "gelu_tanh", "silu", "softplus", "hard_sigmoid"),
)
_LARGE = (999, 200, 104, 89, 87, 44, 20, 17, 9, 5, 1e-3, 1e-10)
_EXTREME = (1e30, 1e10, 1e-30, 1e-40, 0, np.nan, *_LARGE)


def label(*sizes):
    return "x".join(map(str, sizes))


def activated(s, value, kind):
    return s.add(ops.Activation(kind), value) if kind else value


def dense(s, x, outputs, activation=None, *, bias=True):
    inputs = s.graph.types[x].shape[-1]
    weight = s.weight("weight", (inputs, outputs), inputs**-0.5)
    return activated(s, s.add(ops.Dense(), x, weight, s.weight("bias", (outputs,)) if bias else None), activation)


def batch_norm(s, x, axis, *lengths):
    size = (s.graph.types[x].shape[axis],)
    trained = s.weight("gamma", size), s.weight("beta", size)
    running = s.statistic("mean", s.normal(size)), s.statistic("variance", s.positive(size))
    return s.add(ops.BatchNorm(axis, 1e-3, 0.2), x, *trained, *running, *lengths)


def alone(name, op, shape, events=7, change=lambda x: x, **options):
    """The case of an op with one input."""
    return Case(name, lambda s: s.add(op, s.input(shape, change=change)), events, **options)


def _dense_case(events, shape, outputs, activation=None, *, bias=True):
    name = f"dense-{label(events, *shape, outputs)}-{activation or 'linear'}{'' if bias else '-no_bias'}"
    return Case(name, lambda s: dense(s, s.input(shape), outputs, activation, bias=bias), events)


def _dense_cases():
    widths = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 81, 127, 130)
    counts = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 24, 25, 29, 31, 33, 50, 67)
    for i, outputs in enumerate(widths):
        inputs, events = widths[(7 * i + 3) % len(widths)], counts[(5 * i + 11) % len(counts)]
        yield _dense_case(events, (inputs,), outputs, (None, "tanh", "relu")[i % 3], bias=i % 4 != 3)
    for events, inputs, outputs in (
        *((8, 600, 600), (1, 700, 530), (3, 40, 1100), (5, 2100, 17), (9, 2500, 1)),
        *((70, 300, 300), (131, 257, 129), (64, 128, 256), (600, 9, 20), (1100, 33, 1)),
    ):
        yield _dense_case(events, (inputs,), outputs, "tanh")
    yield _dense_case(5, (7, 9), 19, "relu")
    yield _dense_case(3, (2, 3, 17), 1)
    for kind in LAYER_ACTIVATIONS:
        yield _dense_case(9, (6,), 19, kind)

    def stack(s):
        return dense(s, dense(s, dense(s, s.input((7,)), 33, "tanh"), 17, "relu"), 2)

    def fork(s):
        shared = dense(s, s.input((7,)), 18, "tanh")
        return s.add(ops.Binary("add"), shared, dense(s, shared, 18, "sigmoid")), dense(s, shared, 3)

    yield Case("dense-stack", stack, 37)
    yield Case("dense-fork", fork, 21)
    yield Case("dense-then-batchnorm", lambda s: activated(s, batch_norm(s, dense(s, s.input((5,)), 19), 1), "elu"), 20)
    yield Case("dense-tanh-then-batchnorm", lambda s: batch_norm(s, dense(s, s.input((5,)), 19, "tanh"), 1), 20)


def _positive(x):
    return np.abs(x) + 0.25


def _both_signs(magnitudes):
    return lambda x: np.resize([*magnitudes, *np.negative(magnitudes)], x.shape)


def _activation_cases():
    for i, kind in enumerate(FUNCTIONS):
        change = _positive if kind in POSITIVE_ONLY else (lambda x: 3 * x)
        yield alone(f"activation-{kind}", ops.Activation(kind), ((1, 15, 16, 17, 67)[i % 5],), 13, change)
    for kind in (kind for kind, function in FUNCTIONS.items() if function.constants):
        op = ops.Activation(kind, *(0.3, 0.7)[: len(FUNCTIONS[kind].constants)])
        yield alone(f"activation-{kind}-constants", op, (3, 7))
    for kind in LAYER_ACTIVATIONS:
        op, name = ops.Activation(kind), f"activation-{kind}"
        yield alone(f"{name}-large", op, (13,), 3, _both_signs(_LARGE), elementwise=True)
        yield alone(f"{name}-extreme", op, (13,), 3, _both_signs(_EXTREME), elementwise=True, trains=False)
    for shape, axis in (((1,), 1), ((3,), 1), ((16,), 1), ((17,), 1), ((130,), 1), ((4, 5), 2), ((4, 5), 1), ((3,), 0)):
        yield alone(f"softmax-{label(*shape)}-axis{axis}", ops.Softmax(axis), shape)
    yield alone("softmax-large", ops.Softmax(1), (5,), 9, lambda x: 400 * x)


def _normalization_cases():
    def case(events, shape, axis):
        name = f"batchnorm-{label(events, *shape)}-axis{axis}"
        return Case(name, lambda s: batch_norm(s, s.input(shape), axis), events, slack=3 if events < 4 else 1)

    for events, features in ((1, 5), (2, 3), (7, 1), (9, 15), (64, 16), (33, 17), (5, 130), (700, 10)):
        yield case(events, (features,), 1)
    for shape, axis in (((3, 5, 4), 1), ((17, 3, 3), 1), ((3, 5, 4), 2), ((6, 9), 2), ((6, 9), 1)):
        yield case(5, shape, axis)

    def ragged(s):
        x, lengths = s.sequence(6, 19, ragged=True)
        return batch_norm(s, x, 2, lengths)

    yield Case("batchnorm-ragged", ragged, 9)
    yield Case("batchnorm-far_mean", lambda s: batch_norm(s, s.input((9,), change=lambda x: x + 300), 1), 200, slack=20)
    for shape, axis, rate in (((1,), 1, 0.5), ((17,), 1, 0.1), ((64,), 1, 0.9), ((3, 4, 5), 1, 0.3), ((5, 6), 2, 0.4)):
        yield alone(f"dropout-{label(*shape)}-{rate}", ops.Dropout(rate, 2, axis), shape, 23)
    yield alone("dropout-none", ops.Dropout(0.0, 1, 1), (5,))


def _loss_case(kind, events, outputs, scale=2):
    def draw(s):
        z = s.given("z", s.normal((events, outputs), scale))
        targets = s.given("targets", s.positive((events, outputs)) - 0.5)
        return s.graph.add_all("loss", ops.Loss(kind), z, targets, s.given("weights", s.normal(events)))

    return Case(f"loss-{kind}-{label(events, outputs)}-scale{scale}", draw, events)


def binary_case(kind, left, right, *, swap=False):
    """`right` is the shape of one event, or as a list that of an array which all events share."""

    def draw(s):
        a = s.input(left, "a", _positive)
        b = s.input(right, "b", _positive) if isinstance(right, tuple) else s.weight("b", tuple(right))
        return s.add(ops.Binary(kind), *((b, a) if swap else (a, b)))

    name = f"binary-{kind}-{label(*left)}-{'event' if isinstance(right, tuple) else 'shared'}{label(*right)}"
    return Case(name + "-swapped" * swap, draw, trains=ops.Binary(kind).differentiable(0))


def _arithmetic_cases():
    for kind in BINARY:
        yield binary_case(kind, (19,), (19,))
        yield binary_case(kind, (3, 17), [17])
        yield binary_case(kind, (37, 3), [3])
    for kind in ("add", "sub", "mul", "div"):
        yield binary_case(kind, (5,), [], swap=True)
        yield binary_case(kind, (3, 1), (1, 5))
    yield binary_case("mul", (3, 4, 5), [3, 1, 1])
    yield Case("binary-same_operand", lambda s: s.add(ops.Binary("mul"), *[s.input((33,))] * 2))
    for kind in REDUCTIONS:
        yield alone(f"reduce-{kind}-short", ops.Reduce(kind, (2,)), (5, 3), trains=kind in ("sum", "mean"))
        for axes in ((2,), (1,), (0,), (0, 1, 2)) if kind in ("sum", "mean") else ((2,), (1,)):
            op = ops.Reduce(kind, axes)
            yield alone(f"reduce-{kind}-axes{label(*axes)}", op, (3, 17), trains=op.differentiable(0))


def _layout_cases():
    for shape, order in (((3, 17), (0, 2, 1)), ((5, 4), (1, 0, 2)), ((33,), (1, 0)), ((3, 9, 18), (0, 2, 3, 1))):
        yield alone(f"transpose-{label(*order)}", ops.Transpose(order), shape)
    yield alone("transpose-0x3x2x1", ops.Transpose((0, 3, 2, 1)), (2, 3, 5))
    yield alone("reshape", ops.Reshape((EVENTS, 2, 9)), (3, 6))

    def concat(axis, *shapes):
        return lambda s: s.add(ops.Concat(axis), *(s.input(shape, f"x{i}") for i, shape in enumerate(shapes)))

    yield Case("concat-vectors", concat(1, (1,), (17,), (6,)))
    yield Case("concat-axis1", concat(1, (2, 5), (3, 5)))
    yield Case("concat-axis2", concat(2, (3, 16), (3, 2)))


def _interpolate_case(shape, points):
    def draw(s):
        knots, values = (np.sort(s.normal((shape[-1], points)), 1) for _ in range(2))
        knots[0, points // 2 + 1 :], values[0, points // 2 + 1 :] = knots[0, points // 2], values[0, points // 2]
        x = s.input(shape, change=lambda x: 2 * x)
        s.values[x][0], s.values[x][1] = knots[:, 0], knots[:, -1]
        return s.add(ops.Interpolate(), x, s.constant("knots", knots), s.constant("values", values))

    return Case(f"interpolate-{label(*shape)}-{points}points", draw, 37, trains=False)


CASES = [
    *_dense_cases(),
    *_activation_cases(),
    *_normalization_cases(),
    *(_loss_case(kind, *sizes) for kind in LOSSES for sizes in ((37, 1), (5, 3), (9, 17), (6, 4, 300))),
    *_arithmetic_cases(),
    *_layout_cases(),
    *(_interpolate_case(*sizes) for sizes in (((1,), 2), ((7,), 33), ((3, 17), 200))),
]
