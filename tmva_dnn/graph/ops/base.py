"""What every op provides: a shape rule, its definition in NumPy and, if it can be trained through, a gradient rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...records import Array, Record
from ..tensor import Tensor

Operands = Sequence[Tensor | None]
Arrays = tuple[Array | None, ...]


@dataclass(frozen=True)
class StepState:
    """What changes from one training step to the next.

    `step` counts the steps that the network has taken so far. `batch` is the size of a full batch.
    """

    seed: int = 0
    step: int = 0
    batch: int = 0


@dataclass
class Call:
    """What an op's definition is told besides its inputs. The last three fields are for `backward`."""

    training: bool = False
    state: StepState = field(default_factory=StepState)
    workspace: Mapping[str, Array] = field(default_factory=dict)
    outputs: Sequence[Any] = ()
    gradients: Sequence[Any] = ()
    wanted: Sequence[bool] = ()


@dataclass(frozen=True)
class Op(Record):
    """An operation and its attributes. `infer`, `forward` and `backward` take the op's inputs by position."""

    family: ClassVar[str] = "op"
    outputs_optional: ClassVar[bool] = False
    """Whether implementations cope with None in place of an output that nobody reads."""
    by_event: ClassVar[bool] = False
    """Whether the definition may be given any part of the first input's first axis, with the other inputs whole."""

    def infer(self, *args: Any, **kwargs: Any) -> Tensor | tuple[Tensor, ...]:
        """Return the output types, or raise a ShapeError that names the offending input."""
        raise NotImplementedError

    def forward(self, call: Call, *args: Any, **kwargs: Any) -> Array | Arrays:
        raise NotImplementedError

    def backward(self, call: Call, *args: Any, **kwargs: Any) -> Array | Arrays:
        """Return the gradients of the inputs, in order; those that `call.wanted` leaves out may be None."""
        raise NotImplementedError

    def differentiable(self, position: int) -> bool:
        """Whether `backward` gives a gradient for this input."""
        return False

    def workspace(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """What the NumPy definition keeps from `forward` for `backward`."""
        return {}

    @property
    def mixes_events(self) -> bool:
        """Whether, at inference, the op works across its first axis even though that axis keeps its size."""
        return False

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        """An estimate of the multiply-adds of `forward`, for choosing threads and architectures."""
        return 4 * max((tensor.count(events) for tensor in (*inputs[:1], *outputs) if tensor), default=0)
