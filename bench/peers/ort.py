"""onnxruntime."""

import tempfile
from pathlib import Path

import onnxruntime
import pytest

from .onnx_model import model

onnxruntime.disable_telemetry_events()


def _quantized(floating):
    from onnxruntime.quantization import quantize_dynamic

    if not any(node.op_type == "LSTM" for node in floating.graph.node):
        pytest.skip("onnxruntime has int8 for the LSTM only")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "int8.onnx"
        quantize_dynamic(floating, path, op_types_to_quantize=["LSTM"])
        return path.read_bytes()


def predictor(workload, x, threads, *, int8=False):
    if workload.dtype == "float64" and (workload.images or workload.recurrent):
        pytest.skip("onnxruntime has convolutions and recurrent layers in float32 only")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    floating = model(workload, len(x))
    content = _quantized(floating) if int8 else floating.SerializeToString()
    run = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"]).run
    names = [floating.graph.output[0].name]
    if workload.ragged:
        lengths = workload.lengths(len(x))
        return lambda x: run(names, {"x": x, "lengths": lengths})[0]
    return lambda x: run(names, {"x": x})[0]
