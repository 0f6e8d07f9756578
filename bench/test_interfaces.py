"""The ways in besides `fit` and `predict` on a Network: primitives, imported files, transforms and validation."""

import functools

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives

from . import peers
from .measures import time_training
from .results import US
from .workloads import WORKLOADS

_SOME = [workload for workload in WORKLOADS if workload.name in ("higgs_mlp", "calo_cnn", "track_lstm")]
_PROBLEMS = {
    "dense_small": primitives.Dense((16, 20), 30, "tanh"),
    "dense_large": primitives.Dense((500, 700), 900, "relu"),
    "tanh": primitives.Activation((1000, 333), "tanh"),
    "softmax": primitives.Softmax((4000, 10)),
    "add": primitives.Binary((1000, 333)),
    "sum": primitives.Reduce((1000, 333), axis=0),
    "scale_rows": primitives.Binary((2000, 100), "mul", other=(100,)),
    "channel_means": primitives.Reduce((32, 16, 20, 20), "mean", (0, 2, 3)),
    "conv": primitives.Conv((32, 12, 24, 24), 20, 3, padding=1),
    "max_pool": primitives.Pool((32, 12, 24, 24), "max", 2),
    "lstm": primitives.Recurrent((64, 20, 25), "lstm", 70),
}


def _in_torch(name, arrays):
    """The same problem as a function without arguments, and the tensors that take gradients."""
    torch = pytest.importorskip("torch")
    functional, own = torch.nn.functional, {key: torch.from_numpy(values) for key, values in arrays.items()}
    if name == "lstm":
        cell = torch.nn.LSTM(25, 70, batch_first=True)
        weights = (own["input_weight_0"][0].T, own["recurrent_weight_0"][0].T, own["bias_0"][0], torch.zeros(280))
        cell.load_state_dict(dict(zip(cell.state_dict(), weights, strict=True)))
        return lambda: cell(own["x"])[0], [own["x"].requires_grad_(), *cell.parameters()]
    if name == "conv":
        own["weight"] = own["weight"].permute(3, 2, 0, 1).contiguous()
    function = {
        "dense_small": lambda x, weight, bias: torch.addmm(bias, x, weight).tanh_(),
        "dense_large": lambda x, weight, bias: torch.addmm(bias, x, weight).relu_(),
        "tanh": torch.tanh,
        "softmax": lambda x: x.softmax(1),
        "add": torch.add,
        "sum": lambda x: x.sum(0),
        "scale_rows": torch.mul,
        "channel_means": lambda x: x.mean((0, 2, 3)),
        "conv": functools.partial(functional.conv2d, padding=1),
        "max_pool": functools.partial(functional.max_pool2d, kernel_size=2),
    }[name]
    return functools.partial(function, *own.values()), [tensor.requires_grad_() for tensor in own.values()]


@pytest.mark.parametrize("contender", [US, "pytorch"])
@pytest.mark.parametrize("training", [False, True], ids=["forward", "both"])
@pytest.mark.parametrize("name", _PROBLEMS)
def test_primitive(name, training, contender, threads, timed):
    problem, random = _PROBLEMS[name], np.random.default_rng(0)
    arrays = {key: random.standard_normal(shape, np.float32) / 8 for key, shape in problem.inputs.items()}
    dy, reference = random.standard_normal(problem.outputs["y"], np.float32), problem.on("numpy", training=True)
    result, first = reference.forward(**arrays), next(iter(arrays))
    expected = reference.backward(result, dy)[first] if training else result["y"]
    if contender == US:
        weights = {key: arrays.pop(key) for key in list(arrays) if not training and key not in ("x", "a", "b")}
        primitive = problem.on("cpu", training=training, weights=weights, threads=threads, debug=False)

        def call():
            result = primitive.forward(**arrays)
            return primitive.backward(result, dy)[first] if training else result["y"]
    else:
        (forward, leaves), torch = _in_torch(name, arrays), pytest.importorskip("torch")
        torch.set_num_threads(threads)

        def call():
            with torch.set_grad_enabled(training):
                y = forward()
            return (torch.autograd.grad(y, leaves, torch.from_numpy(dy))[0] if training else y).numpy()

    assert np.linalg.norm(call() - expected) < 5e-3 * np.linalg.norm(expected)  # A relu may fall on either side of 0.
    timed(f"primitive, forward{' and backward' * training}", name, contender, call)


def _written(workload, events, kind, folder):
    """An ONNX file that is not of our making, or our own TMVA or model file."""
    path = folder / f"model.{kind}"
    if kind == "onnx":
        pytest.importorskip("onnx")
        from .peers.onnx_model import model

        path.write_bytes(model(workload, events).SerializeToString())
    elif kind == "xml":
        workload.network().to_tmva(path)
    else:
        workload.network().save(path)
    return path


@pytest.mark.parametrize("contender", [US, "onnxruntime", "openvino"])
@pytest.mark.parametrize("events", [1, 256])
@pytest.mark.parametrize("kind", ["onnx", "xml"])
@pytest.mark.parametrize("workload", _SOME, ids=str)
def test_imported(workload, kind, events, contender, threads, timed, tmp_path):
    x = workload.events(events)
    if contender == US:
        predict = td.load(_written(workload, events, kind, tmp_path), "cpu", threads, debug=False).predict
    else:
        predict = peers.build(contender, "predictor", workload, x, threads)
    np.testing.assert_allclose(predict(x)[:4], workload.expected(x[:4]), rtol=0, atol=1e-5)
    timed(f"imported from .{kind}", f"{workload}, {events} events", contender, functools.partial(predict, x))


@pytest.mark.parametrize("contender", [US, "onnxruntime"])
@pytest.mark.parametrize("kind", ["onnx", "npz"])
def test_first_call(workload, kind, contender, threads, timed, tmp_path):
    """From a file to one prediction, with the libraries imported already. onnxruntime always reads ONNX."""
    x = workload.events(1)
    if contender == US:
        path = _written(workload, 1, kind, tmp_path)

        def call():
            return td.load(path, "cpu", threads, debug=False).predict(x)
    else:
        onnxruntime, path = pytest.importorskip("onnxruntime"), _written(workload, 1, "onnx", tmp_path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads

        def call():
            return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]

    np.testing.assert_allclose(call(), workload.expected(x), rtol=0, atol=1e-5)
    timed(f"loading .{kind} and a first prediction", workload, contender, call)


@pytest.mark.parametrize("contender", [US, "pytorch", "pytorch_nhwc", "jax"])
@pytest.mark.parametrize("workload", _SOME, ids=str)
def test_validation(workload, contender, threads, timed):
    """After each epoch, the loss of as many other events."""
    count = workload.batch * workload.batches
    held_out = -workload.events(count), workload.labels(count)
    time_training(timed, "training step with validation", workload, contender, threads, validation=held_out)


@pytest.mark.parametrize("contender", [US, "scikit-learn"])
@pytest.mark.parametrize("mode", ["fitting", "applying"])
@pytest.mark.parametrize(
    ("name", "events", "width", "tolerance"),
    [
        *((name, 200_000, 20, 0.02) for name in ("Standardize", "PCA", "Gaussianize")),
        ("PCA", 30_000, 400, 0.04),
        ("Gaussianize", 300, 20, 0.04),
    ],
)
def test_transform(name, events, width, tolerance, mode, contender, threads, timed):
    """Each transform leaves the median of a normal variable near 0."""
    x = np.random.default_rng(0).standard_normal((events, width), np.float32) + 3
    if contender == US:
        fit = getattr(td, name)().fit
        net = td.Network([], (width,), "regression", [fit(x)], "cpu", threads=threads, debug=False)
        apply = net.predict
    else:
        preprocessing, decomposition = (pytest.importorskip(f"sklearn.{m}") for m in ("preprocessing", "decomposition"))
        quantiles = preprocessing.QuantileTransformer(
            n_quantiles=min(events, 1000), output_distribution="normal", subsample=None
        )
        fit = {"Standardize": preprocessing.StandardScaler(), "PCA": decomposition.PCA()}.get(name, quantiles).fit
        apply = fit(x).transform
    np.testing.assert_allclose(np.median(apply(x), 0), 0, atol=tolerance)
    call = functools.partial(fit if mode == "fitting" else apply, x)
    timed(f"transform, {mode}", f"{name}, {events:,} x {width}", contender, call)
