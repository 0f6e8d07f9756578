"""Holds every contender to AVX2 by hiding the wider features from the whole process.

The libraries' own switches would not suffice, as onnxruntime has none.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


def hold():
    if "numpy" in sys.modules:
        raise pytest.UsageError("--avx2 comes too late: a plugin has imported NumPy, which has seen the processor")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/avx2.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-O1", Path(__file__).with_suffix(".c"), "-o", library], check=True)
        if ctypes.CDLL(library).hold_to_avx2():
            raise pytest.UsageError("--avx2 needs Linux on a processor with cpuid_fault among its /proc/cpuinfo flags")
    os.environ["TMVA_DNN_ISA"] = "avx2"
    os.environ["TORCHINDUCTOR_CPP_MARCH"] = "haswell"  # Its compiler is another process, which sees everything.
