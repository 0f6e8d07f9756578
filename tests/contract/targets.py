"""Where the contract runs, in which variants, and how close a result must come."""

from typing import NamedTuple

import numpy as np

from tmva_dnn.backends.cpu.instruction_sets import usable
from tmva_dnn.backends.options import Options
from tmva_dnn.backends.registry import Placement
from tmva_dnn.errors import ArchitectureError

TOLERANCE = {"float32": 1e-5, "float64": 1e-12}


class Variant(NamedTuple):
    """In debug mode `cpu` uses all its threads, however small the problem. Without it, memory is reused."""

    dtype: str = "float32"
    threads: int | None = None
    debug: bool = True


class Target(NamedTuple):
    architecture: str
    instruction_set: str | None = None

    def __str__(self):
        return "-".join(filter(None, self))

    @property
    def variants(self):
        if self.architecture != "cpu":
            return [Variant(), Variant(debug=False), Variant("float64", debug=False)]
        return [*(Variant(threads=n) for n in (1, 2, 3)), Variant(threads=2, debug=False), Variant("float64", 2)]

    def backend(self, variant, **options):
        return Placement(self.architecture, Options(threads=variant.threads, debug=variant.debug, **options)).default


def _cpu_targets():
    try:
        return [Target("cpu", name) for name in usable()] or [Target("cpu")]
    except ArchitectureError:
        return [Target("cpu")]


REFERENCE = Target("numpy")
EXACT = Variant("float64", debug=False)
CPU_TARGETS = _cpu_targets()
TARGETS = [REFERENCE, *CPU_TARGETS, Target("cuda"), Target("cudnn")]


def assert_close(results, expected, context, *, slack=1, elementwise=False):
    """Compare two dicts of arrays. NaN and infinity must match exactly.

    An error is measured against the array's largest finite magnitude, or with `elementwise` against the element's own,
    and against 1 if that is larger.
    """
    assert results.keys() == expected.keys(), context
    for name, got in results.items():
        if expected[name].dtype.kind != "f":
            np.testing.assert_array_equal(got, expected[name], f"{name}, {context}", strict=True)
            continue
        with np.errstate(all="ignore"):
            want = expected[name].astype(got.dtype)
            assert got.shape == want.shape, f"{name}, {context}"
            size = np.where(np.isfinite(want), np.abs(want), 0)
            scale = np.maximum(size if elementwise else size.max(initial=0), 1)
            close = np.abs(got - want) <= slack * TOLERANCE[got.dtype.name] * scale
        wrong = ~(close | (got == want) | (np.isnan(got) & np.isnan(want)))
        if wrong.any():
            where = np.argwhere(wrong)
            first = tuple(where[0].tolist())
            raise AssertionError(
                f"{name} {got.shape}, {context}: {len(where)} elements differ, from {first} to {where[-1].tolist()}; "
                f"the first is {got[first]!r} in place of {want[first]!r}"
            )
