"""A plugin that runs the paths for an older GPU on a newer one: `pytest -p tests.gpu.older --capability 7.5`.

The device claims that capability and a small card's size, and the kernels go to the driver as PTX for it.
"""

import subprocess

import pytest

SHARED_BYTES = {"7.5": 64 << 10, "8.0": 163 << 10, "8.6": 99 << 10}
PROCESSORS = 40


def pytest_addoption(parser):
    parser.addoption("--capability", choices=SHARED_BYTES, default="7.5")


@pytest.fixture(autouse=True, scope="session")
def _older_device(request):
    from tmva_dnn.backends.cuda import compiler
    from tmva_dnn.backends.cuda.driver import open_device

    def as_ptx(unit, source, architecture):
        command = [compiler.find_nvcc(), "--ptx", "-std=c++17", f"-arch={architecture}", "-x", "cu", "-", "-o", "-"]
        return subprocess.run(command, input=source.encode(), stdout=subprocess.PIPE, check=True).stdout

    capability, device = request.config.getoption("capability"), open_device(0)
    device.capability = tuple(map(int, capability.split(".")))
    device.shared_bytes, device.processors = SHARED_BYTES[capability], PROCESSORS
    compiler.Modules.of(device).architecture = "compute_{}{}".format(*device.capability)
    compiler._compiled = as_ptx
