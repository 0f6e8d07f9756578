"""The public ONNX files in the shared folder, each with inputs and the outputs of a reference."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ..conftest import CHECKOUT
from .making import onnxruntime_outputs

FOLDER = CHECKOUT.parent / "shared" / "onnx_public" / "sofie"
NAMES = sorted(path.stem for path in FOLDER.glob("*.onnx"))

RANDOM = {"RandomNormal": (1.0, 3.0), "RandomUniform": (15.0, 10 / 12**0.5)}
"""The mean and standard deviation of the files whose values cannot be compared."""
_POSITIVE = ("Log", "Pow", "Pow_broadcast", "Sqrt")
_CHOSEN = {
    "RangeFloat": {"start": [1], "limit": [10.5], "delta": [2]},
    "RangeInt": {"start": [10], "limit": [1], "delta": [-4]},
    "ScatterElements": {"indices": [[1, 0, 2], [0, -1, 1]]},
}


class Case(NamedTuple):
    """Both are by name, in the file's order. For a file in `RANDOM`, only the outputs' shapes and types count."""

    path: Path
    inputs: dict
    outputs: dict

    def check(self, outputs):
        assert list(outputs) == list(self.outputs)
        for name, expected in self.outputs.items():
            assert (outputs[name].shape, outputs[name].dtype) == (expected.shape, expected.dtype)
            if self.path.stem not in RANDOM:
                np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-5)


def case(name):
    path = FOLDER / f"{name}.onnx"
    model = onnx.load(path)
    stored = {tensor.name for tensor in model.graph.initializer}
    generator = np.random.default_rng(0)
    inputs = {value.name: _drawn(name, value, generator) for value in model.graph.input if value.name not in stored}
    if name.startswith("RNNSequence"):
        outputs = _with_lengths(model, inputs)
    elif name in RANDOM:
        outputs = [np.zeros((2, 3), np.float32)]
    else:
        outputs = ReferenceEvaluator(model).run(None, inputs)
    return Case(path, inputs, {v.name: np.asarray(y) for v, y in zip(model.graph.output, outputs, strict=True)})


def _drawn(name, value, generator):
    tensor = value.type.tensor_type
    shape, dtype = [size.dim_value for size in tensor.shape.dim], helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if value.name in _CHOSEN.get(name, ()):
        return np.array(_CHOSEN[name][value.name], dtype)
    if dtype.kind != "f" or "Equal" in name:
        return generator.integers(0, 2 if dtype.kind == "b" else 3, shape).astype(dtype)
    values = generator.standard_normal(shape).astype(dtype)
    return np.abs(values) if name in _POSITIVE else values


def _with_lengths(model, inputs):
    """ONNX's reference ignores lengths. onnxruntime needs them as int32, no clip of 0, and the steps first."""
    (node,) = model.graph.node
    batchwise = any(attribute.name == "layout" and attribute.i for attribute in node.attribute)
    kept = [attribute for attribute in node.attribute if attribute.name not in ("clip", "layout")]
    node.ClearField("attribute")
    node.attribute.extend(kept)
    for tensor in model.graph.initializer:
        if tensor.name == node.input[4]:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.int32), tensor.name))
        elif batchwise and tensor.name in node.input[5:]:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).swapaxes(0, 1), tensor.name))
    del model.graph.input[1:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    y, h = onnxruntime_outputs(model, {"X": inputs["X"].swapaxes(0, 1) if batchwise else inputs["X"]})
    return [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1)] if batchwise else [y, h]
