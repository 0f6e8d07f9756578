"""Memory comes back, kernels stay inside it, and whatever is missing is named."""

import gc
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives

from ..conftest import CHECKOUT, need
from ..processes import python

_MAKE = "import tmva_dnn as td; x = [[0] * 4]; make = lambda a: td.Network([td.Dense(1)], (4,), architecture=a)"


def test_200_networks_leak_nothing(gpu, device):
    from tmva_dnn.backends.cuda.libraries.cudnn import Descriptor

    x = np.random.default_rng(0).standard_normal((40, 4, 8), np.float32)

    def after(networks):
        for number in range(networks):
            layers = [td.Conv1D(4, 3), td.MaxPool1D(2), td.LSTM(5), td.Dense(1)]
            net = td.Network(layers, (4, 8), architecture=gpu, debug=False, data_limit=[0, None][number % 2])
            net.fit(x, np.arange(40) % 2, epochs=1, batch_size=8, progress=False)
            net.predict(x)
        del net
        gc.collect()
        device.trim()
        return device.held_bytes, sum(type(thing) is Descriptor for thing in gc.get_objects()), device.free_bytes()

    *before, free_before = after(4)
    *later, free_later = after(200)
    assert later == before
    assert free_later >= free_before - (4 << 20) or os.environ.get("PYTEST_XDIST_WORKER"), "the driver's own count"


def test_running_out_of_memory_is_an_error_that_can_be_survived(gpu, device):
    primitive = primitives.Activation((3, 4), "relu").on(gpu)
    with pytest.raises(MemoryError, match=r"out of memory.*batch_size"):
        primitive.allocate(2 * device.total_bytes)
    assert primitive.forward(np.ones((3, 4)))["y"].sum() == 12


def test_options_are_refused_by_name(gpu):
    for option, value in (("device", 99), ("precision", "bf16"), ("conv_forward", "im2col")):
        with pytest.raises(td.OptionError, match=option):
            td.Network([td.Dense(1)], (4,), architecture=gpu, **{option: value})


def test_without_a_gpu_the_reason_is_given():
    failed = python("-c", f"{_MAKE}; make('auto').predict(x); make('cuda')", check=False, CUDA_VISIBLE_DEVICES="")
    assert "ArchitectureError" in failed.stderr
    assert any(advice in failed.stderr for advice in ("'cuda' extra", "NVIDIA driver"))


def test_a_missing_nvcc_is_named(device, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(td.ArchitectureError, match=r"nvcc.*CUDA_HOME"):
        td.Network([td.Dense(1)], (4,), architecture="cuda")


def test_cuda_works_without_cudnn_and_cublas(device, monkeypatch):
    from tmva_dnn.backends.cuda.libraries import cublas, cudnn

    for library in (cublas.LIBRARY, cudnn.LIBRARY):
        monkeypatch.setattr(library, "_loaded", None)
        monkeypatch.setattr(library, "_missing", "")
        monkeypatch.setattr(library, "name", "absent")
    layers, x = [td.Conv2D(32, 3), td.Flatten(), td.Dense(100), td.Dense(1)], np.ones((300, 32, 16, 16))
    net = td.Network(layers, x.shape[1:], architecture="cuda", dtype="float64")
    np.testing.assert_allclose(net.predict(x)[:2], net.to("numpy").predict(x[:2]), rtol=1e-10)
    with pytest.raises(td.ArchitectureError, match="pip install nvidia-"):
        net.to("cudnn")


def test_use_after_a_fork_says_what_to_do(device):
    program = f"""
        {_MAKE}
        import os
        net = make("cuda")
        y = net.predict(x)
        if not os.fork():
            try:
                net.predict(x)
            except td.ArchitectureError as error:
                print(error, (net.to("numpy").predict(x) == y).all(), flush=True)
            os._exit(0)
        assert not os.wait()[1] and (net.predict(x) == y).all()
    """
    said = python("-c", program).stdout
    assert "spawn" in said and "True" in said


def test_a_damaged_cache_file_is_made_again(device, tmp_path, monkeypatch):
    from tmva_dnn.backends.cuda.compiler import cached

    monkeypatch.setenv("TMVA_DNN_CACHE", str(tmp_path))
    assert [cached("key", ".x", lambda value=value: value) for value in (b"first", b"second")] == [b"first"] * 2
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert cached("key", ".x", lambda: b"third") == b"third"


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not on the PATH")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_is_clean(tool):
    need("cuda")
    command = [
        "compute-sanitizer",
        f"--tool={tool}",
        "--error-exitcode=9",
        sys.executable,
        "-m",
        "tests.gpu.every_kernel",
    ]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[:4000] + done.stderr[-2000:]


def test_int8_is_declined_by_name(gpu):
    net = td.Network([td.LSTM(4), td.Dense(1)], (3, 2), architecture="numpy")
    x = np.random.default_rng(0).standard_normal((20, 3, 2))
    with pytest.raises(td.UnsupportedError, match="int8 runs on the CPU only"):
        net.quantize(x).to(gpu).predict(x)
