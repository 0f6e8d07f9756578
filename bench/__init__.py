"""Benchmarks against other libraries; docs/development.md tells how to run them.

onnxruntime and OpenVINO's converter report their use to their makers by default. Importing this package prevents that.
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = sys.modules["openvino.tools.ovc"] = None
