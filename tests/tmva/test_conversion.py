"""Weight files, converted to ONNX and C++, still give the values of TMVA::Reader."""

import pytest

import tmva_dnn as td

from ..cpp.building import Batch
from .files import NAMES, agrees, reference

CONVERTED = [*NAMES, "1_conv_bnorm"]


@pytest.mark.parametrize("name", CONVERTED)
def test_onnx(shared, name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    path, x, expected = reference(shared, name)
    td.load(path).to_onnx(tmp_path / "model.onnx")
    agrees(runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x})[0], expected)


def test_cpp(shared, tmp_path):
    batch = Batch(tmp_path)
    for name in CONVERTED:
        path, x, expected = reference(shared, name)
        batch.call(name, batch.export(td.load(path).to_cpp), [x], [len(x)], [expected])
    for name, result in batch.run("g++", "-O0").items():
        agrees(result.clean()[0], reference(shared, name)[2])
