"""The public primitives: their results, their buffers and their errors. The contract suite covers the kernels."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives as p

from .contract.targets import assert_close

PROBLEMS = [
    p.Dense((9, 7), 18, "tanh"),
    p.Dense((4, 3, 7), 2, bias=False),
    p.Activation((5, 17), td.Activation("leaky_relu", 0.2), alpha=-2),
    p.Activation((40,), "gelu"),
    p.Affine((5, 3), 2, -1),
    p.Binary((5, 17), "mul"),
    p.Binary((5, 3, 4), "add", 2, 3, other=(3, 1)),
    p.Reduce((5, 17)),
    p.Reduce((5, 3, 4), "mean", 1),
    p.Transpose((5, 3, 4)),
    p.Softmax((5, 6)),
    p.BatchNorm((6, 3, 4, 5)),
    p.Conv((3, 4, 7, 6), 6, (3, 2), (2, 1), "same", activation="relu", groups=2),
    p.Conv((3, 2, 11), 5, 3, dilation=2, bias=False),
    p.Pool((3, 4, 7, 6), "max", 3, 2, 1, ceil_mode=True),
    p.Pool((3, 4, 7), "average"),
    p.SequencePool((5, 4, 3), "mean"),
    p.Recurrent((5, 4, 3), "lstm", 6, 2, "bidirectional", lengths=True, states=True, peepholes=True),
    p.Recurrent((4, 5, 3), "gru", 6, time_first=True, lengths=True, states=True),
    p.Recurrent((5, 4, 3), "rnn", 6, return_sequences=False, activations="relu", clip=2),
]


def drawn(shapes, seed=0):
    random = np.random.default_rng(seed)
    arrays = {name: random.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    if "lengths" in arrays:
        arrays["lengths"] = random.integers(0, 5, shapes["lengths"])
    if "variance" in arrays:
        arrays["variance"] = 1 + arrays["variance"] ** 2
    return arrays


def weights_of(problem):
    return {name: values for name, values in drawn(problem.inputs).items() if "weight" in name or "bias" in name}


def both_passes(primitive, problem, **buffers):
    inputs = drawn(problem.inputs)
    result = primitive.forward(**inputs, **buffers)
    buffers.pop("workspace", None)
    gradients = primitive.backward(result, **drawn(problem.outputs, 1), **buffers)
    return inputs | result | {f"d{name}": gradient for name, gradient in gradients.items()}


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: type(problem).__name__)
def test_own_or_supplied_buffers_and_plain_or_packed_weights(problem, architecture):
    expected = both_passes(problem.on("numpy", training=True), problem)
    primitive = problem.on(architecture, training=True)
    assert primitive.architecture == architecture
    results = both_passes(primitive, problem)
    assert_close(results, expected, "own buffers")
    assert_close(both_passes(primitive, problem), expected, "a second time, which skips the checks")
    for name, shape in problem.outputs.items():
        assert results[name].shape == shape
    for name in problem.inputs.keys() - {"lengths", "mean", "variance"}:
        assert results[f"d{name}"].shape == problem.inputs[name]

    buffers = {name: primitive.allocate(getattr(primitive, f"{name}_bytes")) for name in ("scratchpad", "workspace")}
    assert_close(both_passes(primitive, problem, **buffers), expected, "supplied buffers")

    inputs, weights = drawn(problem.inputs), weights_of(problem)
    packed = problem.on(architecture, weights=weights)
    for values in weights.values():
        values[...] = np.nan
    assert packed.workspace_bytes == 0
    results = packed.forward(**{name: inputs[name] for name in inputs.keys() - weights.keys()})
    assert_close(results, problem.on("numpy").forward(**inputs), "packed")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("problem", [*PROBLEMS, p.Loss((5, 3), "squared_error"), p.Dense((900, 70), 300)], ids=repr)
def test_later_calls_give_and_refuse_what_the_first_does(problem, packed):
    inputs, weights = drawn(problem.inputs), weights_of(problem) if packed and not isinstance(problem, p.Loss) else {}
    inputs = {name: values for name, values in inputs.items() if name not in weights}
    primitive = problem.on("auto", weights=weights, threads=2, debug=False)
    (name, first), *others = inputs.items()
    expected = primitive.forward(**inputs)
    for result in (primitive.forward(**inputs), primitive.forward(first.astype(float), **dict(others[::-1]))):
        np.testing.assert_equal(result, expected)
    for ordered, named in (
        ((first,), inputs),
        ((), inputs | {"other": first}),
        ((), dict(others) | {"other": first}),
        ((), inputs | {name: np.concatenate([first, first])}),
        ((), inputs | {name: first[:0]}),
    ):
        with pytest.raises(td.Error):
            primitive.forward(*ordered, **named)


def test_later_calls_cut_the_events_into_the_same_chunks():
    problem = p.Dense((130, 300), 128)
    x, primitive = drawn(problem.inputs)["x"], problem.on(weights=weights_of(problem), threads=1, debug=False)
    np.testing.assert_equal(primitive.forward(x), primitive.forward(x))


@pytest.mark.parametrize("problem", [*PROBLEMS, p.Softmax((3, 4, 37), 1)], ids=repr)
def test_later_backward_passes_give_and_refuse_what_the_first_does(problem):
    primitive, inputs = problem.on("auto", training=True, threads=2, debug=False), drawn(problem.inputs)
    arriving, (name, first) = drawn(problem.outputs), next(iter(inputs.items()))
    expected = primitive.backward(primitive.forward(**inputs), **arriving)
    for out in (None, {name: np.empty_like(first)}):
        result = primitive.forward(**inputs | {name: first.astype(float)})
        with pytest.raises(td.ShapeError):
            primitive.backward(result, arriving["y"][..., None])
        np.testing.assert_equal(primitive.backward(result, *arriving.values(), out=out), expected)
        with pytest.raises(td.OptionError, match="only once"):
            primitive.backward(result, **arriving)
    np.testing.assert_equal(arriving, drawn(problem.outputs))


def test_dense_by_hand_with_fewer_events(architecture):
    problem = p.Dense((64, 3), 2, dtype=np.float64)
    x, weight, bias, dy = np.arange(12.0).reshape(4, 3), np.eye(3, 2), np.array([1.0, -1]), np.ones((4, 2))
    dense = problem.on(architecture, training=True)
    y, dx = np.empty((4, 2)), np.empty((4, 3))
    result = dense.forward(x.astype(">i4"), weight.tolist(), bias, out=y)
    gradients = dense.backward(result, dy, out={"x": dx})
    assert result["y"] is y and gradients["x"] is dx
    assert_close(
        {"y": y} | gradients, {"y": x @ weight + bias, "x": dy @ weight.T, "weight": x.T @ dy, "bias": dy.sum(0)}, ""
    )


def test_arithmetic(architecture):
    a, b = np.abs(drawn({"a": (2, 5, 3, 4)})["a"]) + 0.5
    for problem, inputs, expected in (
        (p.Binary(a.shape), (a, b), a + b),
        (p.Binary(a.shape, "add", beta=0.5), (a, b), a + 0.5 * b),
        (p.Binary(a.shape, "mul", other=(4,)), (a, b[0, 0]), a * b[0, 0]),
        (p.Affine(a.shape, 3, 2), (a,), 3 * a + 2),
        (p.Activation(a.shape, "reciprocal"), (a,), 1 / a),
        (p.Activation(a.shape, "square"), (a,), a * a),
        (p.Activation(a.shape, "sqrt"), (a,), np.sqrt(a)),
        (p.Reduce(a.shape), (a,), np.asarray(a.sum())),
        (p.Reduce(a.shape, axis=0), (a,), a.sum(0)),
        (p.Reduce(a.shape, "max", (1, -1)), (a,), a.max((1, 2))),
        (p.Transpose(a.shape), (a,), a.swapaxes(0, 1)),
        (p.Pool(a.shape, "average"), (a,), a.mean(2, keepdims=True)),
    ):
        assert_close(problem.on(architecture).forward(*inputs), {"y": expected}, problem)


@pytest.mark.parametrize(("alpha", "beta"), [(1, 0), (2, 0), (1, 1), (-0.5, 3)])
def test_activation_blends_and_works_in_place(alpha, beta, architecture):
    x, former, dy = drawn({"a": (3, 7, 19)})["a"]
    tanh = p.Activation(x.shape, "tanh", alpha, beta).on(architecture, training=True)
    y = former.copy() if beta else np.full_like(x, np.nan)
    tanh.forward(x, out=y)
    same, gradient = x.copy(), dy.copy()
    tanh.backward(tanh.forward(same, out=same), gradient, out=gradient)
    expected = {
        "y": alpha * np.tanh(x) + beta * former,
        "same": alpha * np.tanh(x) + beta * x,
        "gradient": alpha * dy / np.cosh(x) ** 2,
    }
    assert_close({"y": y, "same": same, "gradient": gradient}, expected, "")


def test_scale_add_in_place(architecture):
    a, b = drawn({"a": (2, 7, 19)})["a"]
    expected = a + 2 * b, 2 * (a + 2 * b) + b
    p.Binary(a.shape, beta=2).on(architecture).forward(a, b, out=a)
    p.Binary(a.shape, alpha=2).on(architecture).forward(a, b, out=b)
    assert_close({"a": a, "b": b}, dict(zip("ab", expected, strict=True)), "")


def test_batch_norm_moves_its_statistics_only_in_training(architecture):
    problem = p.BatchNorm((64, 3), momentum=0.5)
    x, mean, variance = drawn({"x": (10, 3)})["x"], np.zeros(3, np.float32), np.ones(3, np.float32)
    problem.on(architecture, training=True).forward(x, [1, 1, 1], [0, 0, 0], mean, variance)
    y = problem.on(architecture).forward(x, [2, 2, 2], [1, 1, 1], mean, variance)["y"]
    expected = {"mean": x.mean(0) / 2, "variance": (1 + x.var(0, ddof=1)) / 2}
    expected["y"] = 2 * (x - expected["mean"]) / np.sqrt(expected["variance"] + 1e-5) + 1
    assert_close({"mean": mean, "variance": variance, "y": y}, expected, "")


def test_dropout_follows_seed_and_step(architecture):
    x = np.ones((50, 40), np.float32)
    first, second = (p.Dropout(x.shape, 0.25, seed).on(architecture, training=True) for seed in (0, 1))
    result = first.forward(x, step=3)
    assert np.mean(result["y"] == 0) == pytest.approx(0.25, abs=0.04)
    np.testing.assert_array_equal(first.backward(result, x)["x"], result["y"])
    np.testing.assert_array_equal(first.forward(x, step=3)["y"], result["y"])
    assert (first.forward(x, step=4)["y"] != result["y"]).any() and (
        second.forward(x, step=3)["y"] != result["y"]
    ).any()
    np.testing.assert_array_equal(p.Dropout(x.shape, 0.25).on(architecture).forward(x)["y"], x)


def test_loss(architecture):
    z, targets = drawn({"a": (2, 6, 3)})["a"]
    loss = p.Loss((8, 3), "squared_error").on(architecture)
    expected = {"loss": np.square(z - targets).mean(1), "gradient": 2 * (z - targets) / 3}
    assert_close(loss.forward(z, targets), expected, "")
    assert_close(loss.forward(z, targets, [-2] * 6), {name: -2 * values for name, values in expected.items()}, "")


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_streaming_and_time_first_agree_with_one_call(cell, architecture):
    whole = p.Recurrent((5, 4, 3), cell, 9, 2)
    x, weights = drawn(whole.inputs)["x"], weights_of(whole)
    expected = whole.on(architecture, weights=weights).forward(x)

    results = p.Recurrent((4, 5, 3), cell, 9, 2, time_first=True).on(architecture).forward(x.swapaxes(0, 1), **weights)
    assert_close(results | {"y": results["y"].swapaxes(0, 1)}, expected, "time first")

    step, state, ys = p.Recurrent((5, 1, 3), cell, 9, 2, states=True).on(architecture, weights=weights), {}, []
    for t in range(4):
        state = step.forward(x[:, t : t + 1], *state.values())
        ys.append(state.pop("y"))
    assert_close(state | {"y": np.concatenate(ys, 1)}, expected, "streamed")


def test_a_recurrent_primitive_takes_the_weights_of_a_layer(architecture):
    net = td.Network([td.GRU(5, 2, "bidirectional")], (4, 3), "regression", architecture="numpy")
    weights = {name.partition(".")[2]: values for name, values in net.get_weights().items()}
    problem = p.Recurrent((6, 4, 3), "gru", 5, 2, "bidirectional", return_sequences=False)
    x = drawn(problem.inputs)["x"]
    assert_close({"y": problem.on(architecture, weights=weights).forward(x)["y"]}, {"y": net.predict(x)}, "")


@pytest.mark.parametrize("time_first", [False, True])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("architecture", ["numpy", "cpu"], indirect=True)
def test_int8_takes_and_gives_floats_or_codes(cell, time_first, architecture):
    settings = {"time_first": time_first, "lengths": True, "states": True}
    exact = p.Recurrent((4, 4, 3), cell, 19, 2, "bidirectional", **settings)
    weights = {name: values / 3 for name, values in weights_of(exact).items()}
    inputs = {name: values for name, values in drawn(exact.inputs).items() if name not in weights}
    scale, shift = (60, 50, 70), 100
    codes = np.rint(inputs["x"] * scale + shift).astype(np.uint8)

    def int8(x, **options):
        problem = p.Int8Recurrent(
            exact.shape, cell, 19, 2, "bidirectional", coding=(scale, shift), **settings, **options
        )
        return problem.on(architecture, weights=weights).forward(**inputs | {"x": x})

    floats, expected = int8(inputs["x"], state_bound=2), exact.on("numpy", weights=weights).forward(**inputs)
    for name, values in expected.items():
        assert floats[name].dtype == np.float32 and 1e-4 < np.abs(floats[name] - values).max() < 0.03
    coded = int8(codes, state_bound=2, coded_input=True, output_coding=(60, 128))
    np.testing.assert_array_equal(coded["h"], floats["h"])
    assert coded["y"].dtype == np.uint8 and np.abs(coded["y"] - (60 * floats["y"] + 128)).max() <= 0.501
    assert np.abs(int8(inputs["x"])["h"] - expected["h"]).max() != np.abs(floats["h"] - expected["h"]).max()
    with pytest.raises(td.ShapeError, match="x must hold codes as uint8"):
        int8(inputs["x"], coded_input=True)


def test_calls_may_be_interleaved_and_concurrent(architecture):
    problem = p.Recurrent((5, 4, 3), "lstm", 6)
    lstm = problem.on(architecture, training=True, gradients=["x"])
    inputs, dy = [drawn(problem.inputs, seed) for seed in range(8)], drawn(problem.outputs)["y"]
    expected = [lstm.backward(lstm.forward(**arrays), dy) for arrays in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda arrays: lstm.forward(**arrays), inputs))
        for got, want in zip(pool.map(lambda result: lstm.backward(result, dy), results), expected, strict=True):
            assert list(got) == ["x"]
            assert_close(got, want, "")


def test_problems_are_values():
    assert {p.Conv([2, 1, 5, 5], 3, [3, 3], dtype=np.float32): 1}[p.Conv((2, 1, 5, 5), 3, (3, 3))]
    assert "conv" in p.Conv((2, 1, 5, 5), 3, 3).on("numpy").explain()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: p.Dense(5, 3), "shape must be a tuple"),
        (lambda: p.Dense((5,), 3), r"shape must be \(events"),
        (lambda: p.Dense((5, 0), 3), "each size in shape"),
        (lambda: p.Dense((5, 2), 3, "tahn"), "did you mean 'tanh'"),
        (lambda: p.Dense((5, 2), 3, dtype="int32"), "dtype"),
        (lambda: p.Activation((5, 2), "relu", np.nan), "alpha"),
        (lambda: p.Binary((5, 2), other=(2, 5, 2)), "other must be a shape"),
        (lambda: p.Softmax((5, 2), 2), "axis=2"),
        (lambda: p.BatchNorm((5, 2), 0), "axis 0"),
        (lambda: p.Dropout((5, 2), 1), "rate"),
        (lambda: p.Conv((5, 2, 3, 3), 4, 5), "conv: a window of 5 is larger"),
        (lambda: p.Conv((5, 3, 3, 3), 4, 1, groups=2), "groups"),
        (lambda: p.Pool((5, 2, 4), "max", 2, count_padding=True), "count_padding"),
        (lambda: p.Recurrent((5, 2), "lstm", 3), "events, steps, features"),
        (lambda: p.Recurrent((5, 2, 3), "gru", 3, peepholes=True), "peepholes"),
        (lambda: p.Int8Recurrent((5, 2, 3), "rnn", 3, coding=(1, 0)), "LSTM and GRU"),
        (lambda: p.Int8Recurrent((5, 2, 3), "gru", 3, coding=(1, 0), dtype="float64"), "float32"),
        (lambda: p.Int8Recurrent((5, 2, 3), "gru", 3, coding=(1, 0), activations=("relu", "relu")), "activations"),
        *(
            (lambda bad=bad: p.Int8Recurrent((5, 2, 3), "gru", 3, coding=bad), "coding must be")
            for bad in (5, (0, 128), (1, np.nan), ((1, 2), 0), ("a", 0), (1e39, 0))
        ),
        (lambda: p.Int8Recurrent((5, 2, 3), "gru", 3, coding=(1, 0)).on("numpy"), "input_weight_0.* missing"),
        (lambda: p.Int8Recurrent((5, 2, 3), "gru", 3, coding=(1, 0)).on("numpy", training=True), "inference"),
        (lambda: p.Dense((5, 2), 3).on("numpy", thread=1), "did you mean 'threads'"),
        (lambda: p.Dense((5, 2), 3).on("numpy", weights={"weight": np.ones((3, 2))}), "weight must have the shape"),
        (lambda: p.Dense((5, 2), 3).on("numpy", weights={"x": np.ones((5, 2))}), "'x' cannot be packed"),
        (lambda: p.BatchNorm((5, 2)).on("numpy", training=True, weights={"mean": [0, 0]}), "'mean' cannot be packed"),
        (lambda: p.Dense((5, 2), 3).on("numpy", gradients=["x"]), "training=True"),
        (lambda: p.Dense((5, 2), 3).on("numpy", training=True, gradients=["w"]), "'w' takes none"),
    ],
)
def test_bad_descriptions_are_refused(make, message):
    with pytest.raises(td.Error, match=message):
        make()


_X = np.zeros((5, 4, 3), np.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": None}, "x is missing"),
        ({"x": np.zeros((6, 4, 3))}, r"x must have the shape \(5, 4, 3\)"),
        ({"x": np.zeros((5, 4, 2))}, r"x must have the shape \(5, 4, 3\)"),
        ({"x": _X[:0]}, "at least one"),
        ({"bias_0": None}, "bias_0 is missing"),
        ({"h0": np.zeros((4, 1, 3))}, r"h0 must have the shape \(5, 1, 3\)"),
        ({"c0": np.zeros((5, 1, 3))}, "there is no 'c0'"),
        ({"step": 1}, "there is no 'step'"),
        ({"lengths": [1, 2, 3]}, "lengths must have the shape"),
        *(({"lengths": [0, 4, bad, 1, 1]}, "lengths .* 0 to 4, but row 2") for bad in (5, -1, 1.5, np.nan, 2**32)),
        ({"out": np.zeros((5, 4, 3))}, r"out\['y'\] must hold float32"),
        ({"out": np.zeros((5, 4, 6), np.float32)[..., ::2]}, "C-contiguous"),
        ({"out": np.frombuffer(_X.tobytes(), np.float32).reshape(_X.shape)}, "writable"),
        ({"out": {"h": _X.copy()}}, r"out\['h'\] must have the shape"),
        ({"x": _X, "out": _X}, "shares memory with x"),
        ({"workspace": np.zeros(8, np.uint8)}, "workspace has 8 bytes"),
        ({"workspace": [0]}, "workspace must be"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    problem = p.Recurrent((5, 4, 3), "gru", 3, lengths=True, states=True)
    with pytest.raises(td.Error, match=message):
        problem.on("numpy", training=True).forward(**drawn(problem.inputs) | changes)


def test_misuse_is_refused():
    x, gelu = _X.copy(), p.Activation(_X.shape, "gelu")
    first, second = (gelu.on("numpy", training=True) for _ in range(2))
    used, buffer = first.forward(x), first.allocate(1 << 16)
    first.backward(used, x)
    lstm = p.Recurrent(_X.shape, "lstm", 3, 2, time_first=True)
    for call, message in (
        (lambda: first.forward(x, out=x), "shares memory"),
        (lambda: first.backward(used, x), "only once"),
        (lambda: first.backward(second.forward(x), x), "this primitive's forward"),
        (lambda: first.backward(first.forward(x), x[1:]), "the gradient of y must have the shape"),
        (lambda: first.backward(first.forward(x)), "at least one"),
        (lambda: gelu.on("numpy").backward(used, x), "training=True"),
        (lambda: p.Activation(x.shape, "relu", beta=1).on("numpy").forward(x), "pass y as out"),
        (lambda: p.Dropout(x.shape, 0.5).on("numpy", training=True).forward(x), "step"),
        (lambda: p.BatchNorm((5, 1)).on("numpy", training=True).forward([[1]], [1], [0], [0], [1]), "mean is written"),
        (
            lambda: lstm.on("numpy", training=True).forward(**drawn(lstm.inputs), scratchpad=buffer, workspace=buffer),
            "workspace shares memory with scratchpad",
        ),
    ):
        with pytest.raises(td.Error, match=message):
            call()


def test_a_repeated_call_is_checked_and_converted_like_the_first():
    dense, random = p.Dense((4, 3), 3, bias=False).on(training=True), np.random.default_rng(0)
    x, weight = random.standard_normal((2, 3, 3), np.float32)
    for given in (x, 2 * x, x.T, x.astype(np.float64), x.astype(np.float64), x[:2], x[1:]):
        result = dense.forward(given, weight)
        np.testing.assert_allclose(result["y"], given @ weight, atol=1e-5)
        np.testing.assert_allclose(dense.backward(result, result["y"])["weight"], given.T @ result["y"], atol=1e-4)
    with pytest.raises(td.ShapeError, match="weight must have the shape"):
        dense.forward(weight=x[1:], x=weight)


def test_the_gradient_of_a_single_channel_has_the_shape_of_the_image(architecture):
    pool, x = p.Pool((3, 1, 4, 4), "average", 2).on(architecture, training=True), np.ones((3, 1, 4, 4), np.float32)
    for out in (None, np.empty_like(x)):
        dx = pool.backward(pool.forward(x), x[:, :, :2, :2], out=out)["x"]
        np.testing.assert_array_equal(dx, x / 4, strict=True)
