"""The contract on sizes at which the GPU takes other paths: large tiles, shares of the depth, resident kernels."""

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.graph import Window, ops

from ..conftest import need
from ..contract.dense_cases import batch_norm, dense
from ..contract.image_cases import SAME, conv, conv_case
from ..contract.networks import Study
from ..contract.sequence_cases import recurrent_case
from ..contract.sketch import Case, Run, Sketch, infer
from ..contract.targets import EXACT, Target, Variant, assert_close
from ..contract.test_ops import check_training, expected_inference

PLAIN = Variant(debug=False)


def dense_case(events, inputs, outputs):
    return Case(f"dense-{events}x{inputs}x{outputs}", lambda s: dense(s, s.input((inputs,)), outputs, "tanh"), events)


def pooled_case(kind, events, shape, filters, *pool):
    """Among many maxima some are near ties, which would give another gradient than in float64."""

    def draw(s):
        y = conv(s, s.input(shape), filters, (SAME,) * len(pool), "tanh")
        return s.add(ops.Pool(kind, tuple(Window(size, size) for size in pool)), y)

    return Case(f"conv-{events}x{filters}-then-{kind}pool", draw, events, trains=events < 10)


def normalised_case(events, shape, shift=0):
    def draw(s):
        y = conv(
            s, s.input(shape, change=lambda x: x + shift), 10, (Window(3), Window(3)), "identity" if shift else "tanh"
        )
        return conv(s, batch_norm(s, y, 1), 7, (SAME, SAME))

    return Case(f"conv-{events}-batchnorm-conv", draw, events, slack=1 + shift)


def flattened_case(shape, filters):
    def draw(s):
        y = conv(s, s.input(shape), filters, (SAME, SAME), "tanh")
        return s.add(ops.Reshape((s.graph.types[y].shape[0], filters * shape[1] * shape[2])), y)

    return Case(f"conv-{shape[0]}x{filters}-flattened", draw, 3)


def dropped_case(activation):
    return Case(
        f"dense-{activation}-dropout",
        lambda s: s.add(ops.Dropout(0.3, 2, 1), dense(s, s.input((5,)), 37, activation)),
        45,
    )


def whole_pool_case(kind):
    def draw(s):
        y = conv(s, s.input((2, 13, 11)), 21, (SAME, SAME), "tanh")
        return s.add(ops.Pool(kind, (Window(13), Window(11))), y)

    return Case(f"conv-then-whole-{kind}pool", draw, 3)


FUSED = [
    *map(whole_pool_case, ("max", "average")),
    *map(dropped_case, ("elu", "tanh")),
    *(
        dense_case(*sizes)
        for sizes in ((35, 7, 3), (11, 130, 1), (3, 1100, 2), (5, 70, 13), (70, 11, 150), (13, 40, 141))
    ),
]
MANY_ROWS = Case("batchnorm-500x37", lambda s: batch_norm(s, s.input((37,)), 1), 500)
CASES = [
    *FUSED,
    MANY_ROWS,
    flattened_case((3, 19, 17), 10),
    flattened_case((40, 5, 7), 70),
    normalised_case(9, (2, 11, 12)),
    normalised_case(3, (1, 9, 9), 30),
    pooled_case("max", 50, (32, 17, 16), 40, 2, 2),
    pooled_case("max", 3, (17, 9), 5, 2),
    pooled_case("max", 2, (1, 7, 6), 35, 2, 2),
    pooled_case("max", 4, (20, 7, 9), 8, 2, 2),
    pooled_case("average", 4, (20, 5, 9), 6, 2, 4),
    *(
        dense_case(*sizes)
        for sizes in ((2100, 520, 1000), (3001, 301, 299), (9000, 70, 30), (100, 2250, 100), (300, 1100, 700))
    ),
    conv_case(40, (32, 18, 17), 32, (SAME, SAME), "tanh"),
    conv_case(30, (32, 16, 16), 64, (SAME, SAME), "tanh"),
    conv_case(300, (3, 31, 30), 10, (SAME, SAME), "tanh"),
    recurrent_case("lstm", 64, 6, 30, 512, "rif"),
    recurrent_case("gru_linear", 200, 5, 7, 333, "rif", direction="bidirectional"),
    recurrent_case("lstm", 150, 3, 5, 250, "rif"),
    recurrent_case("lstm", 700, 4, 15, 100, "r", sequence=False),
    recurrent_case("gru_linear", 700, 4, 6, 128, sequence=False),
    recurrent_case("lstm", 1100, 4, 15, 100, "r", sequence=False),
    recurrent_case("gru_linear", 2200, 3, 6, 128, "if"),
    recurrent_case("lstm", 1061, 3, 9, 35, "rif", layers=2, direction="bidirectional", peepholes=True),
    recurrent_case("rnn", 1061, 2, 70, 41, "r", direction="bidirectional_sum"),
    recurrent_case("lstm", 1100, 3, 20, 260, "rif", layers=2),
    recurrent_case("lstm", 9, 3, 5, 900, "rif", direction="reverse"),
    recurrent_case("gru_linear", 9, 3, 5, 1000, "rif"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_large(case, gpu):
    for variant in (Variant(), EXACT):
        backend, sketch = Target(gpu).backend(variant), Sketch(case, variant.dtype, training=True)
        if case.trains:
            check_training(case, sketch, Run(sketch, backend, sketch.data + sketch.weights, 3), variant)
        sketch = Sketch(case, variant.dtype, packed=True)
        assert_close(infer(sketch, backend.engine(sketch.graph)), expected_inference(case), variant)


def test_training_fuses_batch_norm_sums_and_maxima_into_convolutions(device):
    from tmva_dnn.backends.cuda.kernels.norm import BatchNorm

    def kernels(case):
        sketch = Sketch(case, "float32", training=True)
        return Run(sketch, Target("cuda").backend(PLAIN), sketch.data + sketch.weights).passes.program.plan.kernels

    norm = next(kernel for kernel in kernels(normalised_case(9, (2, 11, 12))) if isinstance(kernel, BatchNorm))
    assert norm.moments and norm.gradient_parts
    ops_left = {type(kernel.problem.op) for kernel in kernels(pooled_case("max", 4, (20, 7, 9), 8, 2, 2))}
    assert (ops.Pool not in ops_left) == (Target("cuda").backend(PLAIN).tensor_products("float32") == 3)


@pytest.mark.parametrize(
    "case",
    [conv_case(30, (8, 16, 15), 12, (SAME, SAME), "tanh"), conv_case(7, (3, 401), 5, (Window(4, 2, 2),), bias=False)],
    ids=str,
)
def test_weight_gradient_from_written_out_patches(case, monkeypatch):
    need("cudnn")
    from tmva_dnn.backends.cuda.kernels import timing

    monkeypatch.setattr(timing, "fastest", lambda methods: min(methods, key=lambda method: method.name != "cublas"))
    for variant in (Variant(), EXACT):
        sketch = Sketch(case, variant.dtype, training=True)
        run = Run(sketch, Target("cudnn").backend(variant), sketch.data + sketch.weights, 3)
        check_training(case, sketch, run, variant)
        assert "cublas" in run.passes.explain().steps[1].implementation


def relative_error(gpu, **options):
    random = np.random.default_rng(0)
    x, weight = random.random((2048, 1024), np.float32), random.random((1024, 512), np.float32)
    net = td.Network([td.Dense(512, bias=False)], (1024,), "regression", architecture=gpu, **options)
    net.set_weights({"dense_1.weight": weight})
    exact = x.astype(np.float64) @ weight
    return np.linalg.norm(net.predict(x) - exact) / np.linalg.norm(exact)


def test_tf32_is_off_unless_it_is_asked_for(gpu, device):
    """All terms are positive, so that rounding towards zero would add up."""
    assert relative_error(gpu) < 6e-7
    if device.capability >= (8, 0):
        assert 3e-6 < relative_error(gpu, precision="tf32") < 1e-3


@pytest.mark.parametrize(("events", "width"), [(5, 20), (40, 700), (3000, 700)])
def test_infinite_and_extreme_inputs_give_what_plain_arithmetic_gives(events, width, gpu):
    x = np.random.default_rng(1).standard_normal((events, 40), np.float32)
    x[0, 3], x[1, 4], x[2], x[3] = np.inf, -np.inf, x[2] * 1e30, x[3] * 1e-30
    net = td.Network([td.Dense(width, "tanh"), td.Dense(width, "tanh"), td.Dense(1)], (40,), architecture="numpy")
    expected = net.predict(x)
    assert np.isfinite(expected).all()
    assert_close({"y": net.to(gpu).predict(x)}, {"y": expected}, gpu)


STUDIES = [
    Study(
        "resident-dropout",
        [td.Dense(64, "tanh"), td.Dropout(0.2), td.Dense(50, "gelu"), td.Dense(4)],
        (7,),
        "multiclass",
        batch=128,
    ),
    Study("resident-odd", [*[td.Dense(19, "tanh")] * 4, td.Dense(2, bias=False)], (19,), "regression", batch=300),
    Study("resident-many", [*[td.Dense(64, "tanh")] * 3, td.Dense(1)], (3,), batch=600),
    Study("resident-wide", [td.Dense(203, "tanh"), td.Dense(181, "tanh"), td.Dense(1)], (3,), batch=5),
]


REPLAYED = [
    Study(
        "large-arrays",
        [td.Dense(520, "tanh"), td.Dense(530, "tanh"), td.Dense(3)],
        (5,),
        "multiclass",
        optimizer=td.SGD(0.01, 0.5, l2=0.1),
    ),
    Study("both-ways", [td.GRU(9, 2, "bidirectional"), td.Dense(2)], (4, 3), "regression", ragged=True, batch=7),
    Study("both-ways-spread", [td.LSTM(270, direction="bidirectional"), td.Dense(1)], (3, 2), batch=7),
    Study(
        "both-ways-stepwise", [td.GRU(9, 2, "bidirectional", linear_before_reset=False), td.Dense(1)], (3, 2), batch=7
    ),
]


@pytest.mark.parametrize("study", REPLAYED, ids=str)
def test_branches_that_run_side_by_side(study, device):
    expected = study.trained("numpy", EXACT)
    for variant in (PLAIN, EXACT):
        assert_close(study.trained("cuda", variant), expected, variant, slack=10)


@pytest.mark.parametrize("study", STUDIES, ids=str)
def test_resident_training(study, device, monkeypatch):
    events = 3 * study.batch + 11
    monkeypatch.setattr("tests.contract.networks.EVENTS", events)
    monkeypatch.setattr(Study.events, "__defaults__", (events,))
    assert (
        "resident network" in study.network("cuda", PLAIN).explain(study.batch, training=True).steps[0].implementation
    )
    expected = study.trained("numpy", EXACT)
    for variant in (PLAIN, EXACT):
        assert_close(study.trained("cuda", variant), expected, variant, slack=10)


CONVOLUTION = conv_case(6, (4, 10, 9), 8, (SAME, SAME), "tanh")


@pytest.mark.parametrize(
    "algorithms",
    [
        ("implicit", "implicit", "implicit"),
        ("direct", "direct", "cudnn_algo_0"),
        ("cudnn_fft", "cudnn_fft_tiling", "cudnn_fft"),
        ("cudnn_implicit_gemm", "cudnn_algo_1", "cudnn_algo_1"),
    ],
    ids="-".join,
)
def test_convolution_algorithms_are_honoured(algorithms, gpu):
    options = dict(zip(("conv_forward", "conv_backward_data", "conv_backward_filter"), algorithms, strict=True))
    sketch = Sketch(CONVOLUTION, "float32", training=True)
    run = Run(sketch, Target(gpu).backend(Variant(), **options), sketch.data + sketch.weights, 1)
    check_training(CONVOLUTION, sketch, run, algorithms)
    assert ", ".join(algorithms) in run.passes.explain()


def test_an_algorithm_that_cannot_run_is_refused_by_name(gpu):
    sketch = Sketch(conv_case(2, (40, 5, 5), 8, (SAME, Window(2, after=1))), "float32")
    for name, reason in (("direct", "at most 16 channels"), ("cudnn_gemm", "uneven padding")):
        with pytest.raises(td.OptionError, match=f"conv_forward='{name}'.*{reason}"):
            Run(sketch, Target(gpu).backend(PLAIN, conv_forward=name))


def test_cudnn_is_taken_wherever_it_has_the_op(gpu):
    def implementations(layers, shape):
        plan = td.Network([*layers, td.Flatten(), td.Dense(1)], shape, architecture=gpu).explain(32, training=True)
        return {step.op: step.implementation for step in plan.steps}

    found = implementations([td.Conv2D(8, 3), td.BatchNorm(), td.Activation("relu"), td.MaxPool2D(2)], (4, 8, 8))
    found |= implementations([td.LSTM(5)], (4, 3))
    for op in ("Conv", "BatchNorm", "Activation", "Pool", "Recurrent", "Dense"):
        assert found[op].startswith(("cudnn", "cublas")) == (gpu == "cudnn"), found
    assert implementations([td.GRU(5, linear_before_reset=False)], (4, 3))["Recurrent"].startswith("cuda")
