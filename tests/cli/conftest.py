import shlex
from typing import NamedTuple

import pytest

from tmva_dnn.cli import main

from ..datasets.files import MASSES, higgs_files

pytest.importorskip("uproot")
pytest.importorskip("lark")

TRAIN = f"train --data 'part*.root' --label signal --variables {' '.join(MASSES)} --no-report -o net.npz"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def figure(self, name):
        (line,) = (line for line in self.out.splitlines() if line.startswith(name))
        return float(line.split()[-1].replace(",", ""))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder that holds part000.root and part001.root. By default it must succeed."""
    monkeypatch.chdir(tmp_path)
    higgs_files(tmp_path, 1000, 2)

    def command(line, check=True):
        try:
            status = main(shlex.split(line))
        except SystemExit as ending:
            status = ending.code
        result = Result(status, *capsys.readouterr())
        assert not check or status == 0, result.err
        return result

    return command
