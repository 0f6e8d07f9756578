"""Outputs, running statistics, gradients and optimiser steps, against PyTorch in float64."""

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.graph import Window, ops

from ..contract.cases import TRAINED
from ..contract.dense_cases import alone
from ..contract.image_cases import conv_case, pool_case, random_geometry
from ..contract.sketch import Run, Sketch
from ..contract.targets import EXACT, REFERENCE, assert_close

torch = pytest.importorskip("torch")
torch_ops = pytest.importorskip(f"{__package__}.torch_ops")


def has_counterpart(case):
    """ONNX's recurrent options are held against onnxruntime with the ONNX tests."""
    for op in (node.op for node in Sketch(case, "float32").graph.nodes):
        if isinstance(op, ops.Recurrent):
            relu = op.cell == "rnn" and op.activations[0].kind == "relu"
            return relu or (op.plain and (op.cell != "gru" or op.linear_before_reset))
        if isinstance(op, ops.Dropout | ops.Mask):
            return False
    return not case.name.startswith("batchnorm-1x")


def random_cases():
    random = np.random.default_rng(7)
    for i in range(60):
        sizes, windows = random_geometry(random)
        groups = int(random.integers(1, 4))
        yield conv_case(2, (groups * (1 + i % 3), *sizes), groups * 2, windows, groups=groups)
    for i in range(20):  # Enough channels for a product at each tap down the rows.
        sizes, windows = random_geometry(random)
        yield conv_case(2, (34, *sizes), 18, windows, groups=1 + i % 2)
    for i in range(120):
        sizes, windows = random_geometry(random, pooling=True)
        if i % 2:
            windows = tuple(Window(w.kernel, w.stride, 1, *[w.before // 2] * 2, i % 4 == 1) for w in windows)
            sizes = [size + 3 for size in sizes]
        kind = "average" if i % 3 else "max"
        yield pool_case(kind, (2, *sizes), windows, f"-ties{i}", np.round, count_padding=i % 3 == 2)
    for kind in ("relu", "symmetric_relu", "leaky_relu", "elu", "selu"):
        yield alone(f"activation-{kind}-at_zero", ops.Activation(kind), (9,), change=np.round)


@pytest.mark.parametrize("case", [*filter(has_counterpart, TRAINED), *random_cases()], ids=str)
def test_op(case):
    for training in (True, False):
        sketch = Sketch(case, "float64", training=training)
        wanted = sketch.data + sketch.weights if training else []
        values = {name: torch.tensor(array, requires_grad=name in wanted) for name, array in sketch.values.items()}
        outputs = torch_ops.run(sketch.graph, values, training=training)
        expected = {f"output {i}": output for i, output in enumerate(outputs)}
        if wanted:
            torch.autograd.backward(outputs, [*map(torch.from_numpy, sketch.upstream)])
            expected |= {f"gradient of {name}": values[name].grad for name in wanted}
            expected |= {name: values[name] for name in sketch.statistics}
        expected = {name: tensor.detach().numpy() for name, tensor in expected.items()}
        results = Run(sketch, REFERENCE.backend(EXACT), wanted).results()
        assert_close(results, expected, f"training={training}", **case.close())


@pytest.mark.parametrize("case", [*random_cases()][::7], ids=str)
def test_op_in_runs_of_one_event(case, monkeypatch):
    monkeypatch.setattr("tmva_dnn.backends.numpy.definition._RUN_ELEMENTS", 1)
    test_op(case)


_OPTIMIZERS = [
    (td.SGD(0.1), "SGD", {}),
    (td.SGD(0.1, momentum=0.8, l1=0.01, l2=0.02), "SGD", {"momentum": 0.8}),
    (td.SGD(0.1, clip_norm=0.1, l2=0.02), "SGD", {}),
    (td.Adam(0.01), "Adam", {}),
    (td.Adam(0.01, clip_value=0.01), "Adam", {}),
    (td.Adam(0.01, 0.7, 0.9, 1e-3, weight_decay=0.3), "AdamW", {"betas": (0.7, 0.9), "eps": 1e-3}),
    (td.Adagrad(0.05), "Adagrad", {}),
    (td.RMSProp(0.01), "RMSprop", {"alpha": 0.9}),
    (td.RMSProp(0.01, rho=0.8, momentum=0.5), "RMSprop", {"alpha": 0.8, "momentum": 0.5}),
    (td.Adadelta(), "Adadelta", {"rho": 0.95}),
]


@pytest.mark.parametrize(("ours", "name", "options"), _OPTIMIZERS, ids=[name for _, name, _ in _OPTIMIZERS])
def test_fit(ours, name, options):
    """Event weights, some negative, are divided by two constants, so the short last batch counts for less."""
    random, batch = np.random.default_rng(0), 16
    x, y, w = random.normal(size=(40, 5)), random.integers(0, 3, 40), random.uniform(-0.5, 2, 40)
    net = td.Network([td.Dense(6, "tanh"), td.Dense(3)], (5,), "multiclass", architecture="numpy", dtype="float64")
    p = {key: torch.tensor(values, requires_grad=True) for key, values in net.get_weights().items()}
    net.fit(x, y, w, epochs=3, batch_size=batch, optimizer=ours, validation=None, shuffle=False, progress=False)

    weights, biases = ([p[key] for key in p if key.endswith(role)] for role in ("weight", "bias"))
    groups = [{"params": weights, "weight_decay": ours.weight_decay}, {"params": biases, "weight_decay": 0}]
    optimizer = getattr(torch.optim, name)(groups, ours.learning_rate, **options)
    columns = (torch.from_numpy(column).split(batch) for column in (x, y, w / np.abs(w).mean() / batch))
    for events, labels, shares in 3 * list(zip(*columns, strict=True)):
        optimizer.zero_grad()
        z = (events @ weights[0] + biases[0]).tanh() @ weights[1] + biases[1]
        (shares @ torch.nn.functional.cross_entropy(z, labels, reduction="none")).backward()
        if ours.clip_norm:
            torch.nn.utils.clip_grad_norm_(p.values(), ours.clip_norm)
        if ours.clip_value:
            torch.nn.utils.clip_grad_value_(p.values(), ours.clip_value)
        sum(ours.l1 * weight.abs().sum() + ours.l2 * weight.square().sum() for weight in weights).backward()
        optimizer.step()
    assert_close(net.get_weights(), {key: tensor.detach().numpy() for key, tensor in p.items()}, name, slack=100)
