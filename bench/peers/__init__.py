"""The contenders. Each builds a workload with the same weights, in the fastest way that its users have.

`predictor(workload, x, threads)` gives a function from a NumPy array shaped like x to one of predictions.
`trainer(workload, x, y, batch, threads)` gives a function that runs so many shuffled epochs and returns the
mean loss of the last. Both take the lengths of ragged events from the workload.
"""

import importlib

import pytest

import tmva_dnn as td

from ..results import BF16, NO_AMX, US

_CONTENDERS = {
    US: ("ours", (), {}),
    BF16: ("ours", (), {"precision": "bf16"}),
    NO_AMX: ("ours", (), {"amx": False}),
    "pytorch": ("pytorch", ("torch",), {}),
    "pytorch_nhwc": ("pytorch", ("torch",), {"channels_last": True}),
    "pytorch_packed": ("pytorch", ("torch",), {"packed": True}),
    "pytorch_compiled": ("pytorch", ("torch",), {"compiled": True}),
    "jax": ("xla", ("jax",), {}),
    "onnxruntime": ("ort", ("onnx", "onnxruntime"), {}),
    "openvino": ("vino", ("onnx", "openvino"), {}),
}
_MOST_COMPILED_STEPS = 20
PREDICTORS = list(_CONTENDERS)
TRAINERS = [name for name in _CONTENDERS if name not in ("onnxruntime", "openvino")]
QUANTIZERS = [US, "pytorch", "onnxruntime"]


def module(contender):
    """Skips if the contender is not installed."""
    name, needed, _ = _CONTENDERS[contender]
    for package in needed:
        pytest.importorskip(package)
    return importlib.import_module(f".{name}", __name__)


def build(contender, what, workload, *arguments, **options):
    """A contender's "predictor" or "trainer". Skips if it is not installed or has nothing to offer."""
    builder, own = getattr(module(contender), what), _CONTENDERS[contender][2]
    if own.get("channels_last") and len(workload.shape) != 3:
        pytest.skip("only images have a second layout")
    if contender == BF16 and workload.dtype != "float32":
        pytest.skip("bfloat16 stands in for float32 only")
    if own.get("packed") and not (workload.ragged and workload.recurrent):
        pytest.skip("only the ragged input of a recurrent layer can be packed")
    if own.get("compiled") and workload.recurrent:
        if isinstance(workload.hidden[0], td.LSTM):
            pytest.skip("an LSTM is one call of oneDNN already, and torch.compile fails on its backward pass")
        if workload.ragged or workload.shape[0] > _MOST_COMPILED_STEPS:
            pytest.skip("torch.compile unrolls the steps, so they must be few and the same for all events")
    return builder(workload, *arguments, **own, **options)
