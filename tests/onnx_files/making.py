"""Makes small ONNX models, and runs them in onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import tmva_dnn as td


def from_text(text, opset=21, **constants):
    """A model from ONNX's text syntax."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    return model


def from_node(node, inputs, constants, opset=21):
    """A model of one node, whose outputs declare no type."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    stored = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph([node], "model", declared, outputs, stored)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def loaded(model, folder, architecture="numpy"):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return td.load(folder / "model.onnx", architecture)


def onnxruntime_outputs(model, inputs):
    """`model` is a message or a path."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, inputs)


def assert_same(outputs, expected, tolerance=1e-5):
    for output, wanted in zip(outputs.values(), expected, strict=True):
        assert (output.shape, output.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(output, wanted, rtol=10 * tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(output, wanted)


def op_names(model):
    return [type(node.op).__name__ for node in model.graph().nodes]


def exported(model, folder, **options):
    """The path of the model's export, which has passed ONNX's full check."""
    path = folder / "exported.onnx"
    model.to_onnx(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return path


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
