import pytest

from ..conftest import need


@pytest.fixture(params=["cuda", "cudnn"])
def gpu(request):
    """The name of each GPU architecture."""
    return need(request.param)


@pytest.fixture
def device():
    need("cuda")
    from tmva_dnn.backends.cuda.driver import open_device

    return open_device(0)
