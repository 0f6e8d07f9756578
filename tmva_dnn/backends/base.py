"""What an architecture provides. Layers, models and the training loop see nothing else of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ..errors import UnsupportedError
from ..graph import Graph, Tensor, ops
from ..records import Array
from ..schedule import Memory, Parameters, Schedule, Update, prune
from ..schedule.memory import allocate, borrow
from .explanation import Explanation
from .options import Options

Shortcut = Callable[[list[Any]], list[Any] | None]


@dataclass(frozen=True)
class Problem:
    """One node, described before any data exists.

    `capacity` is the most events that a call will bring. `gradients` tells for which inputs backward must give one,
    and is empty if there is no backward step. `constants` has the data of the inputs that never change.
    """

    op: Any
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor | None, ...]
    capacity: int
    training: bool = False
    gradients: tuple[bool, ...] = ()
    constants: tuple[Array | None, ...] = field(default=(), compare=False, repr=False)

    def input(self, position: int) -> Tensor:
        """An input that is not optional."""
        tensor = self.inputs[position]
        assert tensor is not None
        return tensor

    @property
    def output(self) -> Tensor:
        """The first output that is in use."""
        return next(filter(None, self.outputs))

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def wants(self, position: int) -> bool:
        return position < len(self.gradients) and self.gradients[position]


class Kernel:
    """An implementation of one kind of op, made for one problem. How it is run is up to its back end."""

    op: ClassVar[type[ops.Op]] = ops.Op
    name = ""

    def __init__(self, problem: Problem, backend: Any) -> None:
        self.problem, self.backend = problem, backend

    @classmethod
    def applies(cls, problem: Problem, backend: Any) -> bool:
        """False if this is a special case that the problem is not, and so is passed over without a word."""
        return True

    @classmethod
    def declines(cls, problem: Problem, backend: Any) -> str | None:
        """Why this implementation cannot take the problem, or None."""
        return None

    def book(self, memory: Memory) -> None:
        """Book scratchpad and workspace."""


class Engine(ABC):
    """Inference with constant weights, for any number of events and of concurrent callers."""

    shortcut: Callable[[Any], Array | None] | None = None
    """Optional, for one input and one output: gives the result, or None for whatever needs checks or conversion."""

    device_shortcut: Callable[..., Any] | None = None
    """The same for device arrays, one for each input, and the first output."""

    @abstractmethod
    def run(self, inputs: Sequence[Any], events: int) -> list[Any]:
        """Compute the graph's outputs from contiguous inputs of the right types, both in the graph's order."""

    @abstractmethod
    def explain(self, events: int) -> Explanation: ...


class Passes(ABC):
    """Forward and backward passes on the caller's arrays and buffers, for up to `capacity` events."""

    scratchpad_bytes: int
    workspace_bytes: int

    @abstractmethod
    def run(
        self, tensors: dict[str, Any], events: int, state: ops.StepState, buffers: Sequence[Any], *, backward: bool
    ) -> None:
        """Run one pass. `buffers` are the scratchpad and the workspace.

        `tensors` holds the graph's inputs and outputs and, for backward, the tensors named by the schedule's
        `output_gradients` and `gradients`.
        """

    def shortcut(self, scratchpad: Any, *, backward: bool) -> Shortcut | None:
        """Optional, for passes without a state: a function from arrays to new ones, or to None if they need checks.

        Forward it goes from the graph's inputs to its outputs, and backward from both and the outputs' gradients to
        `gradients`. It leaves the inputs that it has converted in their list.
        """
        return None

    @abstractmethod
    def explain(self) -> Explanation: ...


@dataclass(frozen=True)
class Objective:
    """A graph whose only output is the per-event loss of its last node, a Loss, and how to minimise the sum.

    `first_step` is the number of steps that earlier fits have taken, which keeps dropout masks from repeating.
    """

    graph: Graph
    update: Update
    batch: int
    seed: int = 0
    first_step: int = 0


class Trainer(ABC):
    """Holds parameters and optimiser state in flat buffers, and takes training steps on them."""

    leaves_host_idle: ClassVar[bool] = False

    def __init__(self, objective: Objective, backend: "Backend") -> None:
        self.objective = objective
        self.parameters = Parameters(objective.graph)
        self.steps = 0
        loss = objective.graph.nodes[-1]
        graph = objective.graph.bound({})
        graph.outputs = [str(name) for name in loss.outputs]
        graph = backend.prepare(graph, training=True)
        seeds = {str(graph.nodes[-1].inputs[0]): graph.outputs[1]}
        self.training = Schedule(graph, training=True, wanted=self.parameters.trained_names, seeds=seeds)
        self.validation = Schedule(backend.prepare(objective.graph, training=False))

    def load(self, columns: Sequence[Any]) -> Any:
        """Take a sample, one array for each input of the graph, and return what `train` and `evaluate` need of it."""
        return columns

    @abstractmethod
    def train(self, sample: Any, order: Array, rates: Array) -> float:
        """Take one step for each float64 rate, on consecutive batches of the int64 row numbers in `order`.

        The last batch may be short. Adds to `steps`, and returns the sum of the events' losses.
        """

    @abstractmethod
    def evaluate(self, sample: Any, order: Array) -> float:
        """The sum of the losses of the given rows, in inference mode with the present parameters."""

    @abstractmethod
    def read(self) -> Array:
        """A host copy of the flat parameters."""

    def checksum(self) -> float:
        """A number that is finite if all parameters are."""
        return float(self.read().sum(dtype=np.float64))

    def release(self) -> None:  # noqa: B027
        """Free what only steps need, to make room for copies of the parameters. Only `read` may follow."""

    def state(self) -> list[Array]:
        """Host copies of the flat parameters, and of the optimiser's m and v as far as the trained ones go."""
        raise UnsupportedError("this architecture takes no checkpoint and no comm")

    def restore(self, state: Sequence[Array], steps: int) -> None:
        """Go on from a result of `state`, taken after so many steps."""
        raise UnsupportedError("this architecture takes no checkpoint and no comm")

    def gradient(self, sample: Any, rows: Array) -> tuple[float, Array]:
        """The first half of a step on one batch: the sum of its losses, and the flat gradient on the host.

        The caller may change that array, which is valid until the next call.
        """
        raise UnsupportedError("this architecture takes no comm")

    def update(self, gradient: Array, rate: float) -> None:
        """The second half of a step, with any flat gradient on the host. Adds 1 to `steps`."""
        raise UnsupportedError("this architecture takes no comm")

    @abstractmethod
    def explain(self) -> Explanation: ...


class Backend(ABC):
    """An architecture. Its constructor raises ArchitectureError if it cannot work here, or OptionError."""

    name: ClassVar[str]
    kernels: Sequence[type[Kernel]]
    """Implementations in order of preference."""
    takes_device_arrays: ClassVar[bool] = False

    def __init__(self, options: Options) -> None:
        self.options = options

    def describe(self) -> str:
        """The name, with the hardware in use."""
        return self.name

    def for_rank(self, local_rank: int, sharing: int) -> "Backend":
        """The back end for one MPI rank of a machine, whose cores it has in common with `sharing` - 1 others."""
        return self

    def prepare(self, graph: Graph, *, training: bool) -> Graph:
        """Rewrite a graph as suits this architecture. The inputs keep their names, and the outputs their order."""
        return prune(graph)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        """An array in this architecture's memory, aligned for use as a scratchpad or workspace."""
        return allocate(math.prod(shape) * np.dtype(dtype).itemsize, zeroed=False).view(dtype).reshape(shape)

    def borrow(self, name: str, buffer: object, nbytes: int) -> Any:
        """Check a scratchpad or workspace that the caller supplies, and return it as `Passes.run` takes it."""
        return borrow(name, buffer, nbytes)

    def to_host(self, array: Any) -> Array:
        return np.asarray(array)

    @abstractmethod
    def engine(self, graph: Graph) -> Engine:
        """`graph` has no parameters and no open size but, if it is eventwise, the event count."""

    @abstractmethod
    def passes(self, schedule: Schedule, capacity: int) -> Passes:
        """`schedule` is that of a prepared graph."""

    @abstractmethod
    def trainer(self, objective: Objective) -> Trainer: ...
