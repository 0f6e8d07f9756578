"""Workloads imported from PyTorch's ONNX files against the same networks built here, and the time of loading."""

import functools
import gc
import time
import warnings

import numpy as np
import pytest

import tmva_dnn as td

from .results import US

onnx = pytest.importorskip("onnx")

EXPORTS = {
    "traced": {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}},
    "traced, batch of 1": {"dynamo": False},
    "dynamo": {"dynamo": True, "dynamic_shapes": ({0: "batch"},)},
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    from .peers import pytorch

    @functools.cache
    def export(workload, exporter):
        options, path = EXPORTS[exporter], tmp_path_factory.mktemp("onnx") / "model.onnx"
        model = pytorch.network(workload).append(torch.nn.Sigmoid()).eval()
        example = torch.from_numpy(workload.events(1 if len(options) == 1 else 3))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(model, (example,), path, input_names=["x"], verbose=False, **options)
        return path

    return export


def steps(model, events):
    return [(step.op, step.implementation) for step in model.explain(events).steps]


@pytest.mark.parametrize("exporter", EXPORTS)
@pytest.mark.parametrize("events", [1, 256])
def test_imported(workload, exporter, events, exported, threads, record, request):
    """The two take turns, so that a change in the machine's load meets both."""
    threads, x = threads if events > 1 else 1, workload.events(events)
    models = {US: td.load(exported(workload, exporter), "cpu", threads, debug=False)}
    models["built here"] = workload.network(threads=threads)
    np.testing.assert_allclose(models[US].predict(x)[:4], workload.expected(x[:4]), rtol=0, atol=1e-5)
    assert steps(models[US], events) == steps(models["built here"], events)
    calls, times = 1, {name: [] for name in models}
    while _seconds(models["built here"].predict, x, calls) < 0.002:
        calls *= 2
    end = time.perf_counter() + request.config.getoption("seconds")
    while time.perf_counter() < end or len(times[US]) < 3:
        for name, model in models.items():
            times[name].append(_seconds(model.predict, x, calls) / calls)
    for name, seconds in times.items():
        record(f"imported, {exporter}, {events} events", workload, name, np.median(seconds) * 1e6, "µs")


def _seconds(call, argument, count):
    start = time.perf_counter()
    for _ in range(count):
        call(argument)
    return time.perf_counter() - start


def _stack(path, layers, width):
    """Residual dense layers, of three nodes each."""
    helper, nodes, weights = onnx.helper, [], []
    for i in range(layers):
        weights.append(onnx.numpy_helper.from_array(np.full((width, width), -1 - i, np.float32), f"w{i}"))
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}"], [f"z{i}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"z{i}"], [f"a{i}"]))
        nodes.append(helper.make_node("Add", [f"x{i}", f"a{i}"], [f"x{i + 1}"]))
    x, y = ([helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["batch", width])] for i in (0, layers))
    graph = helper.make_graph(nodes, "stack", x, y, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)


@pytest.mark.parametrize(
    ("unit", "sizes"),
    [("node", [(200, 4), (800, 4), (3200, 4)]), ("MB", [(4, 1000), (16, 1000), (64, 1000)])],
    ids=["nodes", "bytes"],
)
def test_loading_is_linear(unit, sizes, tmp_path, record):
    """From the file to the first prediction."""
    costs = []
    for layers, width in sizes:
        path, x = tmp_path / "model.onnx", np.ones((1, width), np.float32)
        _stack(path, layers, width)
        count = 3 * layers if unit == "node" else round(path.stat().st_size / 1e6)
        gc.collect()
        start = time.perf_counter()
        model = td.load(path, "cpu", 1, debug=False)
        loaded = time.perf_counter()
        np.testing.assert_array_equal(model.predict(x), x)
        costs.append((time.perf_counter() - start) / count)
        for column, cost in (("load", (loaded - start) / count), ("and first call", costs[-1])):
            record(f"loading, per {unit}", f"{count:,} {unit}s", column, cost * 1e6, "µs")
    assert costs[-1] < 2 * costs[-2]  # The smallest model has the caches on its side.
