"""Open sizes, and random chains of the operators that move elements, against onnxruntime."""

import math
import pickle

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.errors import DataError, ShapeError, UnsupportedError

from .making import assert_same, draw, exported, from_text, loaded, onnxruntime_outputs, op_names

_OPEN = (7, 11)
"""Primes that stand for the open sizes while a chain is drawn."""


class Chain:
    """Random nodes, one after the other. `shape` is that of the latest value, `name`."""

    def __init__(self, seed, shape):
        self.random, self.shape, self.name = np.random.default_rng(seed), list(shape), "x"
        self.lines, self.constants = [], {}
        moves = [self.transpose, self.merge, self.cut, self.slice, self.reduce, self.add, self.join, self.pick]
        for move in self.random.choice([*moves, self.transpose, self.product, self.softmax, self.pad, self.tile], 7):
            move(int(self.random.integers(len(self.shape))))

    def node(self, kind, *others):
        names = [other if isinstance(other, str) else self.constant(other) for other in others]
        self.lines.append(f"v{len(self.lines)} = {kind}({', '.join([self.name, *names])})")
        self.name = f"v{len(self.lines) - 1}"

    def constant(self, values):
        self.constants[f"c{len(self.constants)}"] = np.asarray(values)
        return f"c{len(self.constants) - 1}"

    def fixed(self, axis):
        return all(self.shape[axis] % prime for prime in _OPEN)

    def transpose(self, axis):
        order = self.random.permutation(len(self.shape)).tolist()
        self.node(f"Transpose<perm={order}>")
        self.shape = [self.shape[axis] for axis in order]

    def merge(self, axis):
        self.node("Reshape", [0] * axis + [-1])
        self.shape[axis:] = [math.prod(self.shape[axis:])]

    def cut(self, axis):
        factor = next(n for n in self.random.permutation([1, 2, 3, 4]).tolist() if self.shape[-1] % n == 0)
        self.node("Reshape", [0] * (len(self.shape) - 1) + [-1, factor][:: 1 if axis % 2 else -1])
        self.shape[-1:] = [self.shape[-1] // factor, factor][:: 1 if axis % 2 else -1]

    def slice(self, axis):
        step = int(self.random.choice([-2, -1, 1, 2])) if self.fixed(axis) else -1
        self.node("Slice", [0 if step > 0 else -1], [step * 2**40], [axis], [step])
        self.shape[axis] = -(-self.shape[axis] // abs(step))

    def reduce(self, axis):
        self.node(f"Reduce{self.random.choice(['Mean', 'Max'])}", [axis])
        self.shape[axis] = 1

    def add(self, axis):
        self.node("Add", draw(*(size if self.fixed(i) else 1 for i, size in enumerate(self.shape)))[(0,) * axis])

    def join(self, axis):
        other = self.name
        self.node("Tanh")
        self.node(f"Concat<axis={axis}>", other)
        self.shape[axis] *= 2

    def pick(self, axis):
        self.node(f"Gather<axis={axis}>", [[-1], [0]] if axis % 2 else [-1])
        self.shape[axis : axis + 1] = [2, 1] if axis % 2 else [1]

    def product(self, axis):
        if self.fixed(-1):
            self.node("MatMul", draw(self.shape[-1], 4) / self.shape[-1])
            self.shape[-1] = 4

    def softmax(self, axis):
        self.node(f"Softmax<axis={axis}>")

    def pad(self, axis):
        if self.fixed(axis) and self.shape[axis] < 4:
            self.node("Pad", [int(i == axis) for i in range(len(self.shape))] * 2, np.float32(2))
            self.shape[axis] += 2

    def tile(self, axis):
        self.node("Tile", [1 + (i == axis) for i in range(len(self.shape))])
        self.shape[axis] *= 2


def check_chain(seed, architecture, folder):
    """A third of the models have open sizes, a third a batch of one, and a third a batch of two."""
    sizes = [(*_OPEN, 6), (1, 4, 6), (2, 4, 6)][seed % 3]
    chain, declared = Chain(seed, sizes), str(list(sizes)).replace("7, 11", "batch, steps")
    result = ", ".join("?" * len(chain.shape))
    text = f"(float{declared} x) => (float[{result}] {chain.name}) {{{' '.join(chain.lines)}}}"
    proto = from_text(text, **chain.constants)
    model = loaded(proto, folder, architecture)
    for shape in [sizes] if seed % 3 else [(1, 1, 6), (3, 2, 6)]:
        inputs = {"x": draw(*shape)}
        assert_same(model.run(inputs), onnxruntime_outputs(proto, inputs))
    if architecture == "numpy":
        assert_same(model.run(inputs), onnxruntime_outputs(exported(model, folder), inputs))
    if seed % 3 and model._runner(()).graph.eventwise:
        parts = [{"x": draw(*sizes, seed=i)} for i in range(3)]
        expected = np.concatenate([onnxruntime_outputs(proto, part)[0] for part in parts])
        assert_same(model.run({"x": np.concatenate([part["x"] for part in parts])}), [expected])


def test_chains(architecture, tmp_path):
    for seed in range(120):
        check_chain(seed, architecture, tmp_path)


def test_one_model_takes_any_sizes_in_any_order(architecture, tmp_path):
    proto = from_text("(float[batch, steps, 3] x) => (float[batch, 1, 3] y) {y = ReduceMean(x, axes)}", axes=[1])
    model = loaded(proto, tmp_path, architecture).to(architecture, debug=False)
    for events, steps in [(1, 2), (1, 2), (0, 2), (300, 5), (1, 2), (1, 5), (1, 1), (1, 5)]:
        x = draw(events, steps, 3)
        for given in (x, x.astype(np.float64), np.asfortranarray(x), x.tolist() or x):
            np.testing.assert_allclose(model.predict(given), x.mean(1, keepdims=True), atol=1e-6)
    with pytest.raises(ShapeError, match="x must have the shape"):
        model.predict(draw(1, 5, 4))


def test_sizes_that_must_agree_become_one(tmp_path):
    model = loaded(from_text("(float[?, 2] a, float[?, 2] b) => (float[?, 2] y) {y = Add(a, b)}"), tmp_path)
    assert model.graph().eventwise
    with pytest.raises(ShapeError, match="b must have the shape"):
        model.run({"a": draw(3, 2), "b": draw(4, 2)})


def test_a_fixed_batch_whose_rows_meet_stays_fixed(tmp_path):
    model = loaded(from_text("(float[3, 2] x) => (float[3, 2] y) {y = Softmax<axis=0>(x)}"), tmp_path)
    with pytest.raises(ShapeError, match=r"must have the shape \(3, 2\)"):
        model.predict(draw(4, 2))


def test_a_constant_for_each_event_keeps_the_batch_fixed_unless_its_rows_are_equal(tmp_path):
    text, x = "(float[3, 2] x) => (float[3, 2] y) {y = Add(x, c)}", draw(4, 2)
    repeated = np.tile(draw(1, 2), (3, 1))
    np.testing.assert_array_equal(loaded(from_text(text, c=repeated), tmp_path).predict(x), x + repeated[0])
    with pytest.raises(ShapeError, match=r"must have the shape \(3, 2\)"):
        loaded(from_text(text, c=draw(3, 2)), tmp_path).predict(x)


def test_indices_from_a_top_k_need_no_check_on_an_axis_as_long(tmp_path):
    text = """(float[n, 6] x, float[n, %d] z) => (float[n, 2] y) {
        v, i = TopK(x, k) j = Slice(i, one, k, one) y = GatherElements<axis=1>(z, j)}"""
    for length in (6, 5):
        model = loaded(from_text(text % length, k=[3], one=[1]), tmp_path)
        assert ("InRange" in op_names(model)) == (length != 6)


_BUILT_FOR_EACH_CALL = {
    "stride": ("(float[n, 1, t] x) => (float[n, 1, ?] y) {y = MaxPool<kernel_shape=[2], strides=[2]>(x)}", {}),
    "shape": ("(float[n, 1, t] x, int64[2] s) => (float[?, ?] y) {y = Reshape(x, s)}", {"s": np.array([-1, 2])}),
    "branch": (
        """(float[n, 1, t] x, bool c) => (float[n, ?, t] y) {
            y = If(c)<then_branch=t () => (float[n, 2, t] a) {a = Concat<axis=1>(x, x)},
                      else_branch=e () => (float[n, 1, t] b) {b = Neg(x)}>}""",
        {"c": np.array(True)},
    ),
}


@pytest.mark.parametrize("name", _BUILT_FOR_EACH_CALL)
def test_models_that_a_call_shapes(name, architecture, tmp_path):
    """They also survive saving, pickling and exporting."""
    text, others = _BUILT_FOR_EACH_CALL[name]
    model = loaded(from_text(text), tmp_path, architecture)
    assert op_names(model) == ["Deferred"]
    model.save(tmp_path / "model.npz")
    copies = [td.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)), td.load(exported(model, tmp_path))]
    for x in (draw(2, 1, 5), draw(3, 1, 8), draw(4, 1, 5)):
        expected = onnxruntime_outputs(from_text(text), {"x": x, **others})
        for each in (model, *copies):
            assert_same(each.run({"x": x, **others}), expected)
        others = {key: np.array(~value if value.dtype == bool else value[::-1]) for key, value in others.items()}


@pytest.mark.parametrize("index", ["i", "j"])
@pytest.mark.parametrize("wild", [5, -6, 2**40])
def test_indices_out_of_range_are_an_error(index, wild, architecture, tmp_path):
    text = f"(int64[n] i) => (float[n, 2] y) {{j = Add(i, zero) y = Gather(table, {index})}}"
    model = loaded(from_text(text, table=draw(5, 2), zero=0), tmp_path, architecture)
    np.testing.assert_array_equal(model.predict(np.array([4, -5])), draw(5, 2)[[4, 0]])
    with pytest.raises(DataError, match=f"from -5 to 4, but row 1 has {wild}"):
        model.predict(np.array([0, wild]))


def test_one_error_lists_every_unsupported_operator(tmp_path):
    proto = from_text("(float[2] x) => (float[2] y) {a = Det(x) b = Relu(a) c = my.Relu(b) y = Det(c)}")
    proto.graph.node[0].name = "first"
    with pytest.raises(UnsupportedError, match=r"Det \(in 'first', 'y'\); my.Relu \(in 'c'\)"):
        loaded(proto, tmp_path)


@pytest.mark.parametrize(
    ("node", "opset", "text"),
    [("Relu<slope=1.0>", 21, "attribute slope"), ('Gelu<approximate="x">', 21, "approximate"), ("Relu", 99, "set 99")],
)
def test_nothing_is_ignored(node, opset, text, tmp_path):
    with pytest.raises(UnsupportedError, match=text):
        loaded(from_text(f"(float[2] x) => (float[2] y) {{y = {node}(x)}}", opset), tmp_path)
