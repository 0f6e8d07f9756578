"""What PyTorch's two exporters write gives PyTorch's own results."""

import functools
import itertools

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.errors import ShapeError
from tmva_dnn.graph.settling import folded

from .making import assert_same, exported, onnxruntime_outputs, op_names

torch = pytest.importorskip("torch")

from . import torch_models  # noqa: E402

TRACED = ("Mlp", "Cnn", "SequenceCnn", "LastStep", "FinalStates", "Packed", "LastRealStep", "DeepSets", "Transformer")
DYNAMO = ("Mlp", "Cnn", "LastStep", "LastRealStep", "DeepSets", "Transformer")
"""torch.export cannot export packed sequences, and takes seconds for each model."""
EXPORTS = [*((name, "traced") for name in TRACED), *((name, "dynamo") for name in DYNAMO)]
FIXED_STEPS = [("Transformer", "traced"), ("LastRealStep", "dynamo")]
"""Here the exporter writes the example's number of steps into the file."""


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Gives a PyTorch model and the path of its export."""

    @functools.cache
    def export(name, exporter, **options):
        if exporter == "dynamo":
            pytest.importorskip("onnxscript")
        torch.manual_seed(0)
        model, path = getattr(torch_models, name)(), tmp_path_factory.mktemp(name) / "model.onnx"
        torch_models.export(model, path, dynamo=exporter == "dynamo", **options)
        return model, path

    return export


def sample(model, events, steps):
    """The inputs, and the list of PyTorch's outputs."""
    inputs = model.inputs(events, steps)
    return {name: x.numpy() for name, x in inputs.items()}, [model(**inputs).detach().numpy()]


@pytest.mark.parametrize(("name", "exporter"), [*EXPORTS, ("StepsFirst", "traced")])
def test_values(name, exporter, architecture, export):
    model, path = export(name, exporter)
    imported = td.load(path, architecture)
    for events, steps in ((3, 5), (1, 1), (11, 9)):
        inputs, expected = sample(model, events, 5 if (name, exporter) in FIXED_STEPS else steps)
        assert_same(imported.run(inputs), expected)


@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_one_plan_serves_every_batch(name, exporter, export):
    """Once the steps are known, no shape arithmetic is left and events are independent."""
    assert folded(td.load(export(name, exporter)[1], "numpy").graph().bound({"steps": 5})).eventwise


@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_exporting_again(name, exporter, export, tmp_path):
    model, path = export(name, exporter)
    inputs, expected = sample(model, 4, 5 if (name, exporter) in FIXED_STEPS else 7)
    again = exported(td.load(path, "numpy"), tmp_path)
    assert_same(dict(enumerate(onnxruntime_outputs(again, inputs))), expected)
    assert_same(td.load(again, "numpy").run(inputs), expected)


@pytest.mark.parametrize("exporter", ["traced", "dynamo"])
def test_a_stack_is_one_op(exporter, export):
    assert op_names(td.load(export("LastStep", exporter)[1], "numpy")) == ["Recurrent", "Dense"]


def test_external_data_is_what_dynamo_writes(export):
    assert export("Mlp", "dynamo")[1].with_suffix(".onnx.data").stat().st_size


def test_steps_that_the_file_fixes_are_named(export):
    model, path = export("Transformer", "traced")
    with pytest.raises(ShapeError, match=r"x must have the shape \(events=2, 5, 6\)"):
        td.load(path, "numpy").run(sample(model, 2, 7)[0])


def test_a_batch_that_cannot_be_opened_is_named(export):
    model, path = export("Packed", "traced", open_sizes=False)
    with pytest.raises(ShapeError, match="fixes the first axis at 3"):
        td.load(path, "numpy").run(sample(model, 2, 5)[0])


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 17])
@pytest.mark.parametrize("name", ["SequenceCnn", "LastStep", "FinalStates"])
def test_older_operator_sets(name, opset, export):
    model, path = export(name, "traced", opset_version=opset, open_sizes=opset >= 9)
    inputs, expected = sample(model, 3, 5)
    assert_same(td.load(path, "numpy").run(inputs), expected)


_OPENED = itertools.product(["Mlp", "Cnn", "SequenceCnn", "LastStep", "FinalStates", "DeepSets"], [1, 3])


@pytest.mark.parametrize(("name", "batch"), [*_OPENED, ("Transformer", 3)])
def test_a_fixed_batch_is_opened(name, batch, export):
    model, path = export(name, "traced", open_sizes=False, batch=batch)
    inputs, (expected,) = sample(model, 7, 5)
    np.testing.assert_allclose(td.load(path).predict(inputs), expected, atol=1e-5)
