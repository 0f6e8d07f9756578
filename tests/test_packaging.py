"""What an install holds."""

import tomllib

from .conftest import CHECKOUT


def test_every_file_that_is_not_python_is_declared_as_package_data():
    """Tests run from the checkout, where a file that a wheel lacks would not be missed."""
    patterns = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]["*"]
    packages = [CHECKOUT / "cuda_src", *(path.parent for path in CHECKOUT.glob("tmva_dnn/**/__init__.py"))]
    declared = {path for package in packages for pattern in ("*.py", *patterns) for path in package.glob(pattern)}
    present = {path for top in ("tmva_dnn", "cuda_src") for path in (CHECKOUT / top).rglob("[!.]*") if path.is_file()}
    assert {path for path in present - declared if path.suffix not in (".pyc", ".so")} == set()
