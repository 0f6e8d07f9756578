"""Generated C++ against SOFIE and onnxruntime, one event at a time on one thread, and its compile time.

Calls cycle through different events. Libraries are built for this processor, and kept in pytest's cache.
"""

import ctypes
import hashlib
import os
import shlex
import subprocess
import time
import timeit

import numpy as np
import pytest

from tests.conftest import root_prefix  # noqa: F401

from . import peers
from .results import US
from .workloads import WORKLOADS

_ONE_EVENT = "C++, 1 event"
_FLAGS = ("-march=native", "-shared", "-fPIC", "-fvisibility=hidden")
_SCORE = """
#include "{header}"
extern "C" __attribute__((visibility("default"))) void score(const float* x, long events, long together, float* y) {{
    static {session};
    for (long i = 0; i < events; i += together, x += together * {size}) {call};
}}
"""


def events(workload):
    """Enough that no cache or branch predictor can learn them, or few if they take long."""
    return workload.events(4 if sum(w.size for w in workload.weights.values()) > 2e6 else 64)


def build(folder, source, *command):
    (folder / "score.cpp").write_text(source)
    subprocess.run([*command, *_FLAGS, "-o", "score.so"], cwd=folder, check=True)


def build_ours(workload, folder):
    """$CXX chooses the compiler."""
    call = "session.infer(x, together, y + i)"
    source = _SCORE.format(header="net.hpp", session="net::Session session", size="net::Session::in_x_size", call=call)
    compiler = shlex.split(os.environ.get("CXX", "g++"))
    build(folder, source, *compiler, "-std=c++17", "-O2", f"-I{folder}", str(folder / "score.cpp"))


def time_library(timed, kind, workload, contender, folder, together=1):
    score, x = ctypes.CDLL(folder / "score.so").score, events(workload)
    y = np.zeros((len(x), 1), np.float32)
    counts = map(ctypes.c_long, (len(x), min(together, len(x))))
    arguments = ctypes.c_void_p(x.ctypes.data), *counts, ctypes.c_void_p(y.ctypes.data)
    score(*arguments)
    np.testing.assert_allclose(y[:4], workload.expected(x[:4]), rtol=0, atol=1e-5)
    timed(kind, workload, contender, lambda: score(*arguments), per=len(x))


@pytest.fixture
def kept(request):
    """`kept(*parts)` is a folder for what is built from these parts."""
    return lambda *parts: request.config.cache.mkdir(f"cpp-{hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}")


@pytest.mark.parametrize("together", [1, 64])
def test_ours(workload, together, kept, timed, tmp_path):
    workload.network("numpy").to_cpp(tmp_path / "net.hpp")
    folder = kept((tmp_path / "net.hpp").read_text(), os.environ.get("CXX"))
    if not (folder / "score.so").exists():
        for path in tmp_path.iterdir():
            (folder / path.name).write_bytes(path.read_bytes())
        build_ours(workload, folder)
    time_library(timed, _ONE_EVENT if together == 1 else "C++, each event of a batch", workload, US, folder, together)


def test_sofie(workload, kept, timed, root_prefix, monkeypatch):  # noqa: F811
    pytest.importorskip("onnx")
    from .peers import sofie

    if not (root_prefix / "include" / "TMVA" / "RModel.hxx").exists():
        pytest.skip("this ROOT has no SOFIE")
    folder = kept(root_prefix, [(name, w.shape, float(w.sum())) for name, w in workload.weights.items()])
    if not (folder / "score.so").exists():
        sofie.write(workload, folder, root_prefix)
        session = f'TMVA_SOFIE_rival::Session session("{folder}/rival.dat")'
        call = "y[i] = session.infer(const_cast<float*>(x))[0]"
        source = _SCORE.format(header="rival.hxx", session=session, size=np.prod(workload.shape), call=call)
        root = f"-I{root_prefix}/include", f"-L{root_prefix}/lib", f"-Wl,-rpath,{root_prefix}/lib"
        build(folder, source + sofie.SUPPORT, "g++", "-std=c++20", "-O3", "score.cpp", *root, "-lblas")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    time_library(timed, _ONE_EVENT, workload, "sofie", folder)


def test_onnxruntime(workload, timed, record, benchmark):
    """Its wheel has no C++ headers. So that Python does not count, the time of a model without work is taken off."""
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    singles = [x[None] for x in events(workload)]
    predict = peers.build("onnxruntime", "predictor", workload, singles[0], 1)
    np.testing.assert_allclose(predict(singles[0]), workload.expected(singles[0]), rtol=0, atol=1e-5)
    text = '<ir_version: 8, opset_import: ["": 17]> idle (float[1, 1] x) => (float[1, 1] y) { y = Identity(x) }'
    idle, x = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString()), np.zeros((1, 1), "f")
    overhead = min(timeit.repeat(lambda: idle.run(["y"], {"x": x}), number=1000, repeat=5)) / 1000
    timed("1 event, from Python", workload, "onnxruntime", lambda: list(map(predict, singles)), per=len(singles))
    if benchmark.stats:
        record(_ONE_EVENT, workload, "onnxruntime", (benchmark.stats["median"] / len(singles) - overhead) * 1e6, "µs")


@pytest.mark.parametrize("workload", [w for w in WORKLOADS if w.name in ("track_lstm", "jet_cnn")], ids=str)
def test_compile_time(workload, record, tmp_path):
    workload.network("numpy").to_cpp(tmp_path / "net.hpp")
    start = time.perf_counter()
    build_ours(workload, tmp_path)
    seconds = time.perf_counter() - start
    record("C++, compiling at -O2", workload, US, seconds, "s")
    assert seconds < 10 or workload.name != "track_lstm"
