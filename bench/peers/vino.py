"""OpenVINO, held to float32; left alone, it computes in bfloat16 where the processor can."""

import openvino
import pytest

from .onnx_model import model


def predictor(workload, x, threads):
    if workload.dtype == "float64":
        pytest.skip("OpenVINO computes float64 models in float32")
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,
    }
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(model(workload, len(x)).SerializeToString()), "CPU", settings)
    infer = compiled.create_infer_request().infer
    if workload.ragged:
        lengths = workload.lengths(len(x))
        return lambda x: infer([x, lengths], share_inputs=True)[0]
    return lambda x: infer(x, share_inputs=True)[0]
