import pytest

from ..conftest import need
from .targets import TARGETS


@pytest.fixture(params=TARGETS, ids=str)
def target(request, monkeypatch):
    """Each architecture and, for `cpu`, each instruction set that this processor has."""
    need(request.param.architecture)
    if request.param.instruction_set:
        monkeypatch.setenv("TMVA_DNN_ISA", request.param.instruction_set)
    return request.param
