"""Cases for convolution and pooling: the usual geometries, awkward ones, and seeded random ones."""

import math

import numpy as np

from tmva_dnn.graph import EVENTS, Window, ops

from .dense_cases import activated, alone, batch_norm, dense, label
from .sketch import Case

SAME = Window(3, before=1, after=1)


def conv(s, x, filters, windows, activation=None, *, groups=1, bias=True):
    shape = (*(window.kernel for window in windows), s.graph.types[x].shape[1] // groups, filters)
    weight = s.weight("weight", shape, math.prod(shape[:-1]) ** -0.5)
    z = s.add(ops.Conv(tuple(windows), groups), x, weight, s.weight("bias", (filters,)) if bias else None)
    return activated(s, z, activation)


def window_label(windows):
    return "_".join(f"k{w.kernel}s{w.stride}d{w.dilation}p{w.before}.{w.after}{'c' * w.ceil}" for w in windows)


def random_geometry(random, *, pooling=False):
    """Sizes and windows of one or two axes. A pooling window always meets the image."""
    sizes, windows = [], []
    for _ in range(1 if random.random() < 0.25 else 2):
        kernel, stride = random.integers(1, 5), random.integers(1, 4)
        dilation = 1 if pooling else random.integers(1, 3)
        before, after = random.integers(0, kernel + (not pooling), 2)
        windows.append(Window(kernel, stride, dilation, before, after, ceil=pooling and bool(random.integers(2))))
        sizes.append(max(windows[-1].extent - windows[-1].before, 1) + int(random.integers(0, 10)))
    return sizes, tuple(windows)


def conv_case(events, shape, filters, windows, activation=None, **options):
    name = f"conv-{label(events, *shape, filters)}-{window_label(windows)}-{activation or 'linear'}"
    name += "".join(f"-{option}{value}" for option, value in options.items())
    return Case(name, lambda s: conv(s, s.input(shape), filters, windows, activation, **options), events)


def _conv_cases():
    for i, (channels, filters) in enumerate(((1, 1), (1, 10), (3, 16), (10, 10), (4, 17), (16, 33), (17, 5), (33, 65))):
        yield conv_case(1 + i % 5, (channels, 3 + i % 4, 13 - i), filters, (SAME, SAME), ("relu", None)[i % 2])
    yield conv_case(2, (32, 18, 33), 32, (SAME, SAME), "tanh")
    yield conv_case(2, (130, 4, 5), 140, (SAME, SAME), "tanh")
    yield conv_case(70, (2, 5, 5), 6, (SAME, SAME), "sigmoid")
    yield conv_case(1, (3, 40, 50), 8, (Window(5, 2, 1, 2, 2),) * 2, "silu")
    yield conv_case(3, (9, 4, 7), 20, (Window(1), Window(1)), bias=False)
    yield conv_case(5, (3, 4, 5), 7, (Window(4), Window(5)))
    yield conv_case(4, (5, 1, 1), 3, (SAME, SAME))
    yield conv_case(3, (2, 3, 3), 4, (Window(2, 1, 1, 3, 3), Window(1, 3, 1, 2, 0)))
    yield conv_case(3, (18, 6, 5), 18, (SAME, SAME), "relu", groups=18)
    yield conv_case(3, (34, 4, 5), 38, (SAME, Window(2)), groups=2)
    yield conv_case(6, (7, 90), 19, (Window(5, 1, 2, 8, 0),), "tanh")
    yield conv_case(2, (2, 4, 5, 3), 5, (SAME, Window(2, 2), Window(2)))
    random = np.random.default_rng(1)
    for i in range(20):
        sizes, windows = random_geometry(random)
        groups = (1, 1, 1, 2, 3)[i % 5]
        channels, filters = (groups * int(n) for n in random.integers(1, (6, 20)))
        yield conv_case(1 + i % 6, (channels, *sizes), filters, windows, (None, "tanh")[i % 2], groups=groups)


def pool_case(kind, shape, windows, note="", change=lambda x: x, *, count_padding=False, trains=True):
    name = f"pool-{kind}-{label(*shape)}-{window_label(windows)}{'-count_padding' * count_padding}{note}"
    return alone(name, ops.Pool(kind, tuple(windows), count_padding), shape, 5, change, trains=trains)


def _pool_cases():
    halve, overlap = (Window(2, 2),) * 2, (Window(3, 1, 1, 1, 1), Window(2))
    for kind in ("max", "average"):
        for channels in (1, 10, 16, 35):
            yield pool_case(kind, (channels, 6, 7), halve if channels > 10 else overlap)
        yield pool_case(kind, (17, 18, 19), (Window(18), Window(19)))
        yield pool_case(kind, (3, 5, 6), halve, "-nan", lambda x: np.where(x > 1.3, np.nan, x), trains=False)
    for windows in (halve, overlap):
        yield pool_case("max", (9, 6, 6), windows, "-ties", lambda x: np.round(x) - 5)
    yield pool_case("max", (4, 9, 8), (Window(2, 1, 2), Window(3, 2, 2)))
    random = np.random.default_rng(2)
    for i in range(15):
        sizes, windows = random_geometry(random, pooling=True)
        shape = (int(random.integers(1, 20)), *sizes)
        yield pool_case("average" if i % 3 else "max", shape, windows, count_padding=i % 3 == 2)


def _chain_cases():
    """What the rewrites merge or reorder."""

    def pooled(kind, window, activation, filters):
        def draw(s):
            y = conv(s, s.input((3, 9, 8)), filters, (SAME, SAME), activation)
            return s.add(ops.Pool(kind, (window, window)), y)

        return Case(f"conv-{filters}-{activation}-then-{kind}pool-{window_label([window])}", draw, 5)

    def classifier(s):
        y = batch_norm(s, conv(s, s.input((1, 8, 7)), 10, (SAME, SAME), "relu"), 1)
        y = s.add(ops.Pool("max", (Window(2), Window(2))), conv(s, y, 6, (SAME, SAME), "relu"))
        return dense(s, s.add(ops.Reshape((EVENTS, 6 * 7 * 6)), y), 9, "tanh")

    def normalised(s):
        y = activated(s, batch_norm(s, conv(s, s.input((3, 5, 6)), 17, (SAME, SAME), bias=False), 1), "relu")
        return s.add(ops.Dropout(0.25, 1, 1), y)

    yield pooled("max", Window(2, 2), "relu", 32)
    yield pooled("max", Window(3, 2, 1, 1, 1, ceil=True), "gauss", 5)
    yield pooled("average", Window(2), "tanh", 18)
    yield Case("conv-classifier", classifier, 9)
    yield Case("conv-then-batchnorm", normalised, 6)


def _tiled_cases():
    """3 x 3 kernels, as Winograd's algorithm takes them, with every padding and with tiles that overhang."""
    random = np.random.default_rng(3)
    for i, (channels, filters) in enumerate(
        ((1, 1), (3, 17), (16, 16), (17, 5), (24, 33), (40, 70), (65, 18), (33, 32))
    ):
        windows = tuple(Window(3, 1, 1, *random.integers(0, 4, 2)) for _ in range(2))
        shape = (channels, *(int(size) for size in random.integers(3, 12, 2)))
        yield conv_case((1, 2, 9)[i % 3], shape, filters, windows, ("tanh", None)[i % 2])


def _sliding_cases():
    """Without a stride and with less padding than the kernel, as the matrix unit takes them."""
    random = np.random.default_rng(4)
    for i, (channels, filters) in enumerate(
        ((1, 1), (3, 17), (16, 32), (17, 15), (33, 48), (49, 70), (64, 33), (9, 5))
    ):
        kernels = random.integers(1, (6, 3), (1 + (i % 3 > 0), 2))
        windows = [Window(k, 1, d, *random.integers(0, (k - 1) * d + 1, 2)) for k, d in kernels]
        sizes = [w.extent + int(random.integers(0, 45 if i == 5 else 12)) for w in windows]
        yield conv_case(1 + i % 4, (channels, *sizes), filters, windows, ("tanh", None, "relu")[i % 3])


CONVOLUTIONS = list(_conv_cases())
TILED = list(_tiled_cases())
SLIDING = list(_sliding_cases())
CASES = [*CONVOLUTIONS, *TILED, *SLIDING, *_pool_cases(), *_chain_cases()]
