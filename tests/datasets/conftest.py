import pytest

pytest.importorskip("uproot")
pytest.importorskip("lark")
