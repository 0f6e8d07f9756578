import pytest

from ..conftest import need


@pytest.fixture
def cpu():
    return need("cpu")


@pytest.fixture(params=["numpy", "cpu"])
def host(request):
    """The architectures that compute in the process's own threads and memory."""
    return need(request.param)
