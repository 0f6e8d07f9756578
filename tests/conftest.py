"""Fixtures that all tests share. Tests run in debug mode, with poisoned arenas and guards between bookings."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import tmva_dnn as td

os.environ.setdefault("TMVA_DNN_DEBUG", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ARCHITECTURES = ("numpy", "cpu", "cuda", "cudnn")
CHECKOUT = Path(__file__).resolve().parents[1]


@functools.cache
def _found():
    return td.architectures()


def need(architecture):
    """Skip unless an architecture is usable. Those in TMVA_DNN_REQUIRE, a comma-separated list, fail instead."""
    entry = _found().get(architecture)
    if entry is None or not entry.usable:
        required = architecture in os.environ.get("TMVA_DNN_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)(entry.detail if entry else f"{architecture} is not registered")
    return architecture


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    """The name of each architecture that is usable here."""
    return need(request.param)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and model files that lies beside the checkout."""
    folder = CHECKOUT.parent / "shared"
    if not folder.is_dir():
        pytest.skip(f"there is no folder {folder} with public files")
    return folder


@pytest.fixture(scope="session")
def root_prefix():
    """The folder in which ROOT is installed."""
    if os.environ.get("ROOTSYS") and (Path(os.environ["ROOTSYS"]) / "bin" / "root").exists():
        return Path(os.environ["ROOTSYS"])
    if not shutil.which("root-config"):
        pytest.skip("ROOT is neither in $ROOTSYS nor on the PATH")
    return Path(subprocess.check_output(["root-config", "--prefix"], text=True).strip())
