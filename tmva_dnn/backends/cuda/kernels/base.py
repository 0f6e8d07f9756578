"""What the GPU kernels share: their operands, and how they name a launch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from ....graph import FLOATS, ops
from ....schedule import Booking, Memory
from ...base import Kernel, Problem
from .. import sources
from ..commands import THREADS, Command, Launch, Ref, Shape
from ..compiler import Unit

if TYPE_CHECKING:
    from ..backend import CudaBackend

Commands = Iterable[Command]
Settings = Mapping[str, Any]
During = Literal["forward", "backward"]
MOST_ELEMENTS = 2**31 - 2**20


@dataclass
class Operands:
    """A step's inputs x and outputs y, the gradients dy that arrive and dx that leave. What is absent is None."""

    events: int
    batch: int
    x: list[Any]
    y: list[Any]
    dy: list[Any]
    dx: list[Any]
    state: Ref
    at: Callable[[Booking, int], Ref]

    def __post_init__(self) -> None:
        for refs in (self.x, self.y, self.dy, self.dx):
            refs += [None] * (6 - len(refs))


class Family:
    """Makes launches of the kernels for one element type."""

    def __init__(self, backend: "CudaBackend", dtype: str) -> None:
        self.backend, self.dtype, self.item = backend, dtype, np.dtype(dtype).itemsize

    @property
    def tensor_products(self) -> int:
        return self.backend.tensor_products(self.dtype)

    def launch(
        self, file: str, name: str, shape: Shape, settings: Settings | None = None, /, **arguments: Any
    ) -> Launch:
        defined = ("REAL", sources.C_TYPES[self.dtype]), ("THREADS", shape.threads), *(settings or {}).items()
        return Launch(Unit(file, defined), name, shape, arguments)

    def each(self, file: str, name: str, threads: int, settings: Settings | None = None, /, **arguments: Any) -> Launch:
        """A launch of at least so many threads."""
        return self.launch(file, name, Shape((-(-threads // THREADS),)), settings, **arguments)

    def width(self, *counts: int) -> int:
        """The most elements, up to 16 bytes, that divide all the counts."""
        width = 16 // self.item
        while any(count % width for count in counts):
            width //= 2
        return width


class GpuKernel(Kernel):
    """If it `can_slope`, it may be asked to multiply the gradient of x by the `slope` of the activation that made x.

    The kernel that holds that activation is then told that its gradient arrives `sloped`. One whose work is
    `handed_over` to a neighbour launches nothing.
    """

    backend: "CudaBackend"
    name = "cuda"
    floats_only: ClassVar[bool] = True
    can_slope = handed_over = False

    def __init__(self, problem: Problem, backend: "CudaBackend") -> None:
        super().__init__(problem, backend)
        self.device, self.dtype = backend.device, problem.input(0).dtype
        self.family = Family(backend, self.dtype)
        self.slope: ops.Activation | None = None
        self.sloped = False

    @classmethod
    def declines(cls, problem: Problem, backend: Any) -> str | None:
        if cls.floats_only and problem.input(0).dtype not in FLOATS:
            return f"it takes floating-point numbers, not {problem.input(0).dtype}"
        if any(t and t.count(problem.capacity) > MOST_ELEMENTS for t in problem.inputs + problem.outputs):
            return "a tensor has over 2^31 elements; lower the batch size"
        return cls.objection(problem, backend)

    @classmethod
    def objection(cls, problem: Problem, backend: "CudaBackend") -> str | None:
        """Why this kernel in particular declines."""
        return None

    def forward(self, o: Operands) -> Commands:
        raise NotImplementedError

    def backward(self, o: Operands) -> Commands:
        raise NotImplementedError

    def scratch(self, memory: Memory, name: str, elements: int, during: During = "forward") -> Booking | None:
        return memory.scratch(name, (elements,), self.dtype, during=during) if elements else None

    def at(self, o: Operands, booking: Booking | None) -> Any:
        return booking and o.at(booking, self.family.item)

    def shape(self, o: Operands, position: int = 0) -> tuple[int, ...]:
        return self.problem.input(position).sized(o.events)

    def apply_slope(self, o: Operands, function: ops.Activation) -> Command:
        """Multiply the gradient of y, in place, by the slope that the function has where it gives y."""
        count = self.problem.output.count(o.events)
        operands = {"kept": o.y[0], "dy": o.dy[0], "dx": o.dy[0], "count": count}
        return self.family.each("activation", "activation_backward", count, **operands, **function_arguments(function))

    def slope_arguments(self, o: Operands) -> dict[str, Any]:
        return {"sloped": o.x[0], "sloped_kind": kind_of(self.slope)} if self.slope else {}


class Int8(Kernel):
    """Only here to say why nothing takes these ops."""

    op = ops.Quantize, ops.Dequantize, ops.Int8Recurrent  # type: ignore[assignment]
    name = "cuda"

    @classmethod
    def declines(cls, problem: Problem, backend: Any) -> str | None:
        return 'int8 runs on the CPU only; use architecture="cpu" or "auto"'


def kind_of(function: ops.Activation) -> int:
    return sources.member("activation", "Kind", function.kind)


def function_arguments(function: ops.Activation) -> dict[str, Any]:
    return {"alpha": function.constants[0], "beta": function.constants[1], "kind": kind_of(function)}


def ending_arguments(ending: Settings) -> dict[str, Any]:
    """For the kernels that are told their function when they run."""
    fields = dict(ending)
    return function_arguments(fields.pop("function", ops.IDENTITY)) | fields


def function_literal(function: ops.Activation) -> str:
    """A function as a setting, so that only its own code is compiled."""
    return "Function{{{!r}, {!r}, Kind({})}}".format(*map(float, function.constants), kind_of(function))
