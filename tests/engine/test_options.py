"""Every option has an effect, and a misspelt one raises. An option that these tables lack fails the test."""

import dataclasses
import functools

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives
from tmva_dnn.backends.options import Options
from tmva_dnn.layers import Layer
from tmva_dnn.training.optimizers import Optimizer
from tmva_dnn.transforms import Transform

EVENTS = 24
PUBLIC = [kind for kind in map(functools.partial(getattr, td), td.__all__) if dataclasses.is_dataclass(kind)]
OTHER = {
    "units": 4, "filters": 6, "activation": "tanh", "bias": False, "initializer": "gauss", "kernel": 2, "stride": 2,
    "padding": 1, "dilation": 2, "groups": 2, "ceil_mode": True, "count_padding": True, "layers": 2, "clip": 0.1,
    "direction": "reverse", "return_sequences": True, "peepholes": True, "coupled": True, "linear_before_reset": False,
    "kind": "max", "alpha": 0.4, "beta": 0.1, "axis": 3, "momentum": 0.5, "epsilon": 0.1, "rate": 0.5, "name": "mine",
    "learning_rate": 0.3, "schedule": td.ExponentialDecay(0.5), "l1": 0.1, "l2": 0.1, "weight_decay": 0.5, "rho": 0.5,
    "clip_norm": 1e-3, "clip_value": 1e-4, "beta1": 0.5, "beta2": 0.5, "columns": (0, 1), "per": "element",
    "fit_class": 1, "every": 0.5, "factor": 0.3, "epochs": 4, "warmup": 0.5, "final": 0.5,
}  # fmt: skip
"""For each option a value that is not the one below."""
FITTED = {"offset", "factor", "knots", "values", "histograms"}

IMAGE, LINE = (2, 8, 8), (2, 8)
LAYERS = {
    td.Dense(3): (LINE, {}),
    td.Activation("hard_sigmoid"): (LINE, {"kind": "scaled_tanh"}),
    td.BatchNorm(): (IMAGE, {}),
    td.Dropout(0.2): (LINE, {}),
    td.Flatten(): (LINE, {}),
    td.Reshape((4, 4)): (LINE, {"shape": (8, 2)}),
    td.Conv1D(4, 3): (LINE, {}),
    td.Conv2D(4, 3): (IMAGE, {}),
    td.MaxPool1D(3): (LINE, {}),
    td.MaxPool2D(3): (IMAGE, {}),
    td.AveragePool1D(4, padding=2, stride=3): (LINE, {"kernel": 5}),
    td.AveragePool2D(4, padding=2, stride=3): (IMAGE, {"kernel": 5}),
    td.GlobalPool(): (IMAGE, {}),
    td.SequencePool(): (LINE, {}),
    td.RNN(3): (LINE, {"activation": "relu", "activations": ("relu",)}),
    td.LSTM(3): (LINE, {"activations": ("tanh",) * 3}),
    td.GRU(3): (LINE, {"activations": ("tanh",) * 2}),
}
OPTIMIZERS = [kind() for kind in PUBLIC if issubclass(kind, Optimizer)]
TRANSFORMS = [kind() for kind in PUBLIC if issubclass(kind, Transform)]
SCHEDULES = [td.StepDecay(1, 0.5), td.ExponentialDecay(0.5), td.CosineDecay(2)]


def outcome(layers=(), shape=LINE, architecture="numpy", network=(), **fit):
    """What a user can see of a short fit."""
    x, y = np.random.default_rng(0).standard_normal((EVENTS, *shape)), np.arange(EVENTS) % 2
    x[y == 0] *= 2
    layers = [*layers, td.Flatten(), td.Dense(2)]
    net = td.Network(layers, shape, **{"task": "multiclass", "architecture": architecture, **dict(network)})
    history = net.fit(x, y, **{"epochs": 2, "batch_size": 8, "validation": None, "progress": False} | fit)
    return history.loss, net.predict(x).tolist(), net.summary()


def check_each_field(base, result, special=(), spared=()):
    before, other = result(base), OTHER | dict(special)
    assert result(base) == before
    for name in {field.name for field in dataclasses.fields(base)} - set(spared):
        after = result(dataclasses.replace(base, **{name: other[name]}))
        seen = slice(None) if name in ("name", "shape") else slice(2)
        assert after[seen] != before[seen], f"{name} has no effect"
    with pytest.raises(TypeError, match="misspelt"):
        dataclasses.replace(base, misspelt=1)


def test_the_table_has_every_layer():
    assert {kind for kind in PUBLIC if issubclass(kind, Layer)} == {td.Join, *map(type, LAYERS)}


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
def test_layers(layer, architecture):
    shape, special = LAYERS[layer]
    check_each_field(layer, lambda layer: outcome([layer], shape, architecture), special)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: type(optimizer).__name__)
def test_optimizers(optimizer, architecture):
    check_each_field(optimizer, lambda rule: outcome(architecture=architecture, optimizer=rule))


@pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda schedule: type(schedule).__name__)
def test_schedules(schedule):
    check_each_field(schedule, lambda schedule: outcome(optimizer=td.SGD(schedule=schedule)))


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: type(transform).__name__)
def test_transforms(transform):
    check_each_field(transform, lambda step: outcome(shape=(2, 3), network={"transforms": [step]}), spared=FITTED)


def test_network_and_fit():
    variants = [
        {},
        *({"network": {name: value}} for name, value in (("seed", 1), ("dtype", "float64"), ("loss", "squared_error"))),
        *({"epochs": 3}, {"batch_size": 5}, {"shuffle": False}, {"validation": 0.25}, {"lengths": [1] * EVENTS}),
        *({"sample_weight": np.arange(EVENTS)}, {"callbacks": [lambda epoch: True]}),
        *({"validation": 0.25, "epochs": 9, "optimizer": td.SGD(3), "patience": patience} for patience in (1, None)),
    ]
    assert len({str(outcome(**variant)[:2]) for variant in variants}) == len(variants)


@pytest.mark.parametrize("name", [option.name for option in dataclasses.fields(Options) if option.name != "data_limit"])
def test_an_option_of_an_architecture_shows_in_the_plan_or_is_refused_by_name(name, cpu):
    """`data_limit` caps a GPU's memory, of which `cpu` takes none."""

    def plan(**options):
        net = td.Network([td.Conv2D(40, 3, padding=1)] * 2 + [td.Flatten(), td.Dense(1)], IMAGE, architecture=cpu)
        return net.to(cpu, **{"threads": 1, "debug": False} | options).explain(64, training=True)

    others = {"threads": 2, "device": 1, "precision": "bf16", "scratchpad_limit": 0, "debug": True}
    value = "im2col" if name.startswith("conv") else others[name]
    try:
        assert plan(**{name: value}) != plan()
    except td.OptionError as error:
        assert f"{name}={value!r}" in str(error)


def test_a_misspelt_option_raises(tmp_path):
    net, x = td.Network([td.Dense(1)], (2,)), np.ones((4, 2))
    net.save(tmp_path / "net.npz")
    for call in (
        functools.partial(td.Network, [td.Dense(1)], (2,)),
        functools.partial(td.Network.from_tmva_options, "Layout=DENSE|1|LINEAR", (2,)),
        functools.partial(td.Model, net.graph()),
        functools.partial(td.load, tmp_path / "net.npz"),
        functools.partial(net.to, "auto"),
        functools.partial(net.fit, x, [0, 1, 0, 1]),
        functools.partial(net.predict, x),
        *(functools.partial(export, tmp_path / "out") for export in (net.to_onnx, net.to_tmva, net.to_cpp)),
        primitives.Dense((4, 2), 1).on,
        net.explain,
    ):
        with pytest.raises((td.OptionError, TypeError)):
            call(thread=1)
    for option in ("task", "dtype", "loss", "architecture", "precision", "conv_forward", "conv_backward_data"):
        with pytest.raises(td.OptionError, match="misspelt"):
            td.Network([td.Dense(1)], (2,), **{option: "misspelt"})
    assert [path.name for path in tmp_path.iterdir()] == ["net.npz"]


def test_a_convolution_that_cannot_be_is_named(cpu):
    for layer, name in ((td.Conv2D(2, (3, 9)), "conv2d_2"), (td.MaxPool2D(9, name="coarse"), "coarse")):
        with pytest.raises(td.ShapeError, match=f"{name}: a window of 9 is larger"):
            td.Network([td.Conv2D(2, 1), layer], IMAGE)
    with pytest.raises(td.OptionError, match="conv2d_1: conv_forward='winograd' needs"):
        td.Network([td.Conv2D(2, 3, stride=2)], IMAGE, architecture=cpu, conv_forward="winograd").explain()
