"""Running Python in a process of its own, for whatever could hang, crash or change the one that runs the tests."""

import json
import os
import platform
import subprocess
import sys
import textwrap

import pytest

from .conftest import CHECKOUT


def python(*arguments, check=True, cwd=CHECKOUT, timeout=300, **environment):
    """The finished process. An indented program after "-c" is dedented."""
    command = [sys.executable, *(textwrap.dedent(str(argument)) for argument in arguments)]
    path = os.pathsep.join(filter(None, [str(CHECKOUT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | environment
    process = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=timeout, env=environment)
    assert not check or process.returncode == 0, f"exit status {process.returncode}\n{process.stdout}{process.stderr}"
    return process


def program(*arguments, **environment):
    """The result of a function of engine/programs.py. They look into /proc and glibc."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs Linux with glibc")
    return json.loads(python("-m", "tests.engine.programs", *arguments, OPENBLAS_NUM_THREADS="1", **environment).stdout)
