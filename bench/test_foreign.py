"""ONNX files of other kinds of network than the workloads, as PyTorch exports them, in each runtime."""

import functools
import warnings

import numpy as np
import pytest

import tmva_dnn as td

from . import peers
from .results import US

torch = pytest.importorskip("torch")
pytest.importorskip("onnx")

from . import foreign  # noqa: E402

_MODELS = ["NormedMlp", "DeepSets", "Transformer", "EdgeConv", "Interactions", "ResNet", "Autoencoder", "TrackTagger"]
_MODELS += ["Mobile", "Voxels"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The file for a fixed number of events, which suits the peers best, an input, and PyTorch's result."""

    @functools.cache
    def export(name, events):
        torch.manual_seed(0)
        model, path = getattr(foreign, name)().eval(), tmp_path_factory.mktemp(f"{name}_{events}_") / "model.onnx"
        x = torch.randn(events, *model.shape)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(model, (x,), path, dynamo=False)
        return path, x.numpy(), model(x).detach().numpy()

    return export


@pytest.mark.parametrize("contender", [US, "onnxruntime", "openvino"])
@pytest.mark.parametrize("events", [1, 100])
@pytest.mark.parametrize("name", _MODELS)
def test_foreign(name, events, contender, exported, threads, timed):
    (path, x, expected), threads = exported(name, events), threads if events > 1 else 1
    if contender == US:
        predict = td.load(path, "cpu", threads, debug=False).predict
    else:
        predict = peers.module(contender).loaded(path.read_bytes(), threads)
    np.testing.assert_allclose(predict(x), expected, rtol=0, atol=1e-4 * max(1, np.abs(expected).max()))
    kind = f"foreign ONNX, {events} events" if events > 1 else "foreign ONNX, 1 event, 1 thread"
    timed(kind, name, contender, functools.partial(predict, x))
