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


def loaded(content, threads, lengths=None):
    """From x to the first output, for the bytes of an ONNX file."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    run, first, outputs = session.run, session.get_inputs()[0].name, [session.get_outputs()[0].name]
    if lengths is not None:
        return lambda x: run(outputs, {first: x, "lengths": lengths})[0]
    return lambda x: run(outputs, {first: x})[0]


def predictor(workload, x, threads, *, int8=False):
    if workload.dtype == "float64" and (workload.images or workload.recurrent):
        pytest.skip("onnxruntime has convolutions and recurrent layers in float32 only")
    floating = model(workload, len(x))
    return loaded(_quantized(floating) if int8 else floating.SerializeToString(), threads, workload.lengths(len(x)))
