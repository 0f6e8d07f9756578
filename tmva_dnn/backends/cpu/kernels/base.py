"""What the CPU kernels share: how they see the plan, and how they describe sizes and memory to the Cython side."""

import contextlib
import math
import mmap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ....graph import FLOATS, Tensor, known, ops
from ....records import Array
from ....schedule import Booking, Memory, Step
from ....schedule.memory import allocate
from ...base import Kernel, Problem
from ...options import Options
from .. import instruction_sets

Command = tuple[int, Any]
Fields = dict[str, Any]

_MOST_SPARE_BYTES = 1 << 23  # a larger matrix does without a second form, to save memory


@dataclass
class Target:
    """What a plan's kernels are made for. `packed` holds constant weights, and may be shared between plans."""

    name: ClassVar[str] = "cpu"
    kernels: Sequence[type[Kernel]]
    instruction_set: str
    options: Options
    threads: int = 1
    lean: bool = False
    fitting: bool = False
    tile_sides: Sequence[int] = ()  # Winograd's, which `Compiled` sets for its graph
    packed: dict[Hashable, tuple[Array, Array]] = field(default_factory=dict)

    def describe(self) -> str:
        rounding = " in bf16" * (self.options.precision == "bf16")
        return f"cpu ({self.instruction_set}{rounding}, {self.threads} thread{'s' * (self.threads > 1)})"


class Operands(NamedTuple):
    """The references of a step's tensors, 0 where one is absent, and `at` and `copies` for those of bookings."""

    inputs: list[int]
    outputs: list[int]
    output_gradients: list[int]
    input_gradients: list[int]
    at: Callable[[Booking | None], int]
    copies: Callable[[Booking], tuple[int, int]]
    step: Step
    named: Callable[[str], tuple[int, Tensor]]


class Partials(NamedTuple):
    """The threads' copies of a gradient, which the program adds up."""

    booking: Booking
    copies: int
    size: int


class CpuKernel(Kernel):
    """Turns a step into commands. A thread works on its own events, unless the kernel runs `together`.

    Such a kernel gets barriers around it. A `chunkable` one gives the same results if a batch comes in pieces.
    """

    together = False
    chunkable = True
    dtypes: Sequence[str] = FLOATS
    backend: Target

    def __init__(self, problem: Problem, backend: Target) -> None:
        super().__init__(problem, backend)
        self.dtype = problem.output.dtype
        self.real = self.dtype if self.dtype in FLOATS else "float32"
        self.partials: dict[int, Partials] = {}
        self._tables: list[Array] = []

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        for tensor in (problem.output, *filter(None, problem.inputs if cls.dtypes != FLOATS else ())):
            if tensor.dtype not in cls.dtypes:
                return f"it has no {tensor.dtype} version"
        if not all(tensor.count(1) for tensor in (*problem.inputs, *problem.outputs) if tensor):
            return "a tensor is empty"
        return None

    @property
    def native(self) -> Any:
        return instruction_sets.kernels(self.backend.instruction_set, self.real)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def cut(self) -> int:
        """How operands are cut for the matrix unit, if they are."""
        if self.backend.instruction_set != "amx" or self.real != "float32":
            return int(self.native.UNCUT)
        if self.backend.options.precision == "bf16":
            return int(self.native.PAIRS)
        return int(self.native.PIECES if instruction_sets.cuts_float32() else self.native.UNCUT)

    def pairs_pay(self, rows: int, columns: int, depth: int, *, kept: bool = False) -> bool:
        """Whether such a product gains from taking its terms in pairs, where its balanced weights may be `kept`."""
        return self.backend.instruction_set == "avx512_zen" and self.native.pairs_pay(rows, columns, depth, kept)

    def forward(self, o: Operands) -> list[Command]:
        raise NotImplementedError

    def backward(self, o: Operands) -> list[Command]:
        raise NotImplementedError

    def function(self, activation: ops.Activation) -> Fields:
        alpha, beta = activation.constants
        kind = self.native.FUNCTION_KINDS.index(activation.kind)
        return {"kind": kind, "from_output": activation.from_output, "alpha": alpha, "beta": beta}

    def ending(self, o: Operands) -> Fields:
        return {"function": self.function(self.problem.op.activation), "scale": o.inputs[3], "shift": o.inputs[4]}

    def table(self, values: Any, dtype: str = "int64") -> int:
        """Keep an array for as long as the kernel lives, and return its reference."""
        self._tables.append(np.array(values, dtype))
        return address(self._tables[-1])

    def prepacked(self, source: Array, layout: Hashable, size: int, pack: Callable[[int], None]) -> int:
        """The reference of constant weights that `pack` has written, once, to `size` elements at an address."""
        key = (address(source), layout)
        if key not in self.backend.packed:
            packed = allocate(size * self.itemsize, zeroed=False)
            pack(address(packed))
            self.backend.packed.setdefault(key, (source, packed))  # Another thread may be planning too.
        return address(self.backend.packed[key][1])

    def spare(self, source: Array, layout: Hashable, size: int) -> int:
        """The reference of zeros in which the first product that needs another form of these weights leaves it, or 0.

        They are fresh pages, which until then cost neither time nor memory.
        """
        key, nbytes = (address(source), layout), size * self.itemsize
        if not 0 < nbytes <= _MOST_SPARE_BYTES:
            return 0
        if key not in self.backend.packed:
            pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
            self.backend.packed.setdefault(key, (source, np.frombuffer(pages, np.uint8)))
        return address(self.backend.packed[key][1])

    def book_partials(self, memory: Memory, position: int, copies: int) -> None:
        if self.problem.wants(position):
            size = self.problem.input(position).count(1)
            booking = memory.scratch(f"gradient {position}", (size,), self.dtype, during="update", private=copies > 1)
            self.partials[position] = Partials(booking, copies, size)

    def partial(self, o: Operands, position: int, offset: int = 0) -> Fields:
        return self.spread(o, self.partials[position].booking if position in self.partials else None, offset)

    def spread(self, o: Operands, booking: Booking | None, offset: int = 0) -> Fields:
        """A booking of which one thread may read another's copy."""
        if booking is None:
            return {"first": 0, "stride": 0}
        first, stride = o.copies(booking)
        return {"first": first + offset * self.itemsize, "stride": stride // self.itemsize}

    def book_both(
        self, memory: Memory, name: str, shape: Sequence[int], dtype: str = "", *, private: bool = True
    ) -> list[Booking]:
        """Scratch for the forward call and, if there is one, for the backward call."""
        passes: Any = ("forward", "backward") if self.problem.gradients else ("forward",)
        return [memory.scratch(name, shape, dtype or self.dtype, during=during, private=private) for during in passes]


def address(array: Array) -> int:
    return int(instruction_sets.runtime().address(array))


def extent(tensor: Tensor, axes: int | None = None) -> Fields:
    """The number of rows that the first `axes` axes make up; by default all."""
    shape = tensor.shape[:axes]
    if tensor.per_event:
        return {"fixed": 0, "per_event": math.prod(map(known, shape[1:]))}
    return {"fixed": math.prod(map(known, shape)), "per_event": 0}


def last_size(tensor: Tensor) -> int:
    return known(tensor.shape[-1])
