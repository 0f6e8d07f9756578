"""OpenVINO, held to float32; left alone, it computes in bfloat16 where the processor can."""

import openvino
import pytest

from .onnx_model import model


def loaded(content, threads, lengths=None):
    """From x to the first output, for the bytes of an ONNX file."""
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,
    }
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(content), "CPU", settings)
    infer = compiled.create_infer_request().infer
    if lengths is not None:
        return lambda x: infer([x, lengths], share_inputs=True)[0]
    return lambda x: infer(x, share_inputs=True)[0]


def predictor(workload, x, threads):
    if workload.dtype == "float64":
        pytest.skip("OpenVINO computes float64 models in float32")
    return loaded(model(workload, len(x)).SerializeToString(), threads, workload.lengths(len(x)))
