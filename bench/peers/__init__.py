"""The contenders. Each builds a workload with the same weights, in the fastest way that its users have.

`predictor(workload, x, threads)` gives a function from a NumPy array shaped like x to one of probabilities.
`trainer(workload, x, y, batch, threads)` gives a function that runs so many shuffled epochs of Adam on binary
cross-entropy, and returns the mean loss of the last.
"""

import importlib

import pytest

from ..results import US

_CONTENDERS = {
    US: ("ours", (), {}),
    "pytorch": ("pytorch", ("torch",), {}),
    "pytorch_nhwc": ("pytorch", ("torch",), {"channels_last": True}),
    "jax": ("xla", ("jax",), {}),
    "onnxruntime": ("ort", ("onnx", "onnxruntime"), {}),
    "openvino": ("vino", ("onnx", "openvino"), {}),
}
PREDICTORS = list(_CONTENDERS)
TRAINERS = [US, "pytorch", "pytorch_nhwc", "jax"]
QUANTIZERS = [US, "pytorch", "onnxruntime"]


def build(contender, what, workload, *arguments, **options):
    """A contender's "predictor" or "trainer". Skips if it is not installed or has nothing to offer."""
    module, needed, own = _CONTENDERS[contender]
    for name in needed:
        pytest.importorskip(name)
    if own.get("channels_last") and len(workload.shape) != 3:
        pytest.skip("only images have a second layout")
    return getattr(importlib.import_module(f".{module}", __name__), what)(workload, *arguments, **own, **options)
