"""`fit(comm=...)` on real ranks."""

import importlib.util
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tmva_dnn.training.team import dealt

from ..conftest import CHECKOUT


def launcher():
    found = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if not found or not importlib.util.find_spec("mpi4py"):
        pytest.skip("mpiexec or mpi4py is missing")
    return found


def mpiexec(ranks, folder, *scenes):
    command = [launcher(), "-n", str(ranks), sys.executable, "-m", "tests.training.ranks", folder, *scenes]
    environment = os.environ | {"TMVA_DNN_DEBUG": "0"}
    return subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, timeout=240)


@pytest.mark.parametrize(
    "scene",
    [
        "like_one_process",
        "uneven_shares",
        "one_rank_stops_all",
        "errors_reach_every_rank",
        "a_signal_to_one_rank",
        "streamed_and_resumed",
    ],
)
def test_two_ranks(scene, tmp_path):
    if scene.startswith("streamed"):
        pytest.importorskip("lark")
    job = mpiexec(2, tmp_path, scene)
    assert (job.returncode, job.stdout.count("done")) == (0, 2), job.stderr


def test_a_rank_that_fails_ends_the_job(tmp_path):
    job = mpiexec(2, tmp_path, "a_rank_fails")
    assert job.returncode
    assert "rank 1 failed" in job.stderr
    assert "ZeroDivisionError" in job.stderr
    assert "done" not in job.stdout


@pytest.mark.parametrize("counts", [(7, 7), (34, 33, 33), (5, 5, 5, 4), (1, 100), (9, 0, 250, 31)])
def test_dealing(counts):
    firsts = np.arange(sum(counts) + 1)
    shares = np.array([dealt(counts, rank, firsts) for rank in range(len(counts))])
    assert (shares.sum(0) == firsts).all()
    assert (np.diff(shares) >= 0).all()
    assert np.abs(shares - np.outer(counts, firsts) / sum(counts)).max() < 1.5
    if max(counts) - min(counts) < 2:
        assert (np.diff(shares).argmax(0) == firsts[:-1] % len(counts)).all()
