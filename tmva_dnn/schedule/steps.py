"""The order of forward and backward steps, and the tensors that pass between them."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..errors import UnsupportedError
from ..graph import Graph, Node, ops

_KEEP_GRADIENTS = ops.Activation, ops.Binary, ops.Reduce, ops.Reshape, ops.Softmax, ops.Transpose
"""No back end overwrites the gradient that arrives at these, so that a caller's need not be copied."""


@dataclass(frozen=True)
class Step:
    """A node run forward or backward. A backward step may overwrite `output_gradients`; None there means zero."""

    node: Node
    backward: bool = False
    output_gradients: tuple[str | None, ...] = ()
    input_gradients: tuple[str | None, ...] = ()

    @property
    def tensors(self) -> list[str]:
        return [*filter(None, self.node.inputs + self.node.outputs + self.output_gradients + self.input_gradients)]


class Schedule:
    """A graph as steps, with a backward pass to the inputs and parameters in `wanted`.

    `seeds` names, for some values, the tensor in the graph that holds their gradient. Without it, the caller supplies
    a gradient for each output, under the names in `output_gradients`. The results have the names in `gradients`.
    A Reshape takes no step: `root` tells whose memory a tensor shares.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        training: bool = False,
        wanted: Collection[str] = (),
        seeds: Mapping[str, str] | None = None,
    ) -> None:
        self.graph, self.training = graph, training
        self.types = dict(graph.types)
        self.steps: list[Step] = []
        self.output_gradients: dict[str, str] = {}
        self.gradients: dict[str, str] = {}
        self._views: dict[str, str] = {}
        self._parts: dict[str, list[str]] = defaultdict(list)
        for node in graph.nodes:
            if isinstance(node.op, ops.Reshape) and node.output not in graph.outputs:
                self._views[node.output] = self.root(str(node.inputs[0]))
            else:
                self.steps.append(Step(node))
        self.forward_count = len(self.steps)
        if wanted:
            self._add_backward(wanted, seeds)

    def root(self, name: str) -> str:
        return self._views.get(name, name)

    def _add_backward(self, wanted: Collection[str], seeds: Mapping[str, str] | None) -> None:
        nodes = [step.node for step in self.steps]
        varying = set(wanted)
        for node in nodes:
            if any(self._flows(node, varying)):
                varying.update(filter(None, node.outputs))
        for value, gradient in (seeds or {}).items():
            self._parts[self.root(value)].append(gradient)
        only_read = {node.output for node in nodes if isinstance(node.op, _KEEP_GRADIENTS)}
        for value in self.graph.outputs if seeds is None else ():
            given = self.output_gradients[value] = self._like(value)
            if value in only_read:
                self._parts[value].append(given)
            else:
                self._compute(ops.Reshape(self.types[value].shape), (given,), self._part(value))
        for node in reversed(nodes):
            if any(name in self._parts for name in node.outputs):
                self._add_gradient_step(node, varying)
        self.gradients = {name: self.root(total) for name in wanted if (total := self._total(name))}

    def _flows(self, node: Node, varying: set[str]) -> list[bool]:
        return [
            name is not None and self.root(name) in varying and node.op.differentiable(position)
            for position, name in enumerate(node.inputs)
        ]

    def _add_gradient_step(self, node: Node, varying: set[str]) -> None:
        flows = self._flows(node, varying)
        if any(flows):
            arriving = tuple(name and self._total(name) for name in node.outputs)
            leaving = tuple(
                self._part(str(name)) if flow else None for name, flow in zip(node.inputs, flows, strict=True)
            )
            self.steps.append(Step(node, True, arriving, leaving))
        elif any(name is not None and self.root(name) in varying for name in node.inputs):
            raise UnsupportedError(f"{node.name}: {type(node.op).__name__} has no gradient")

    def _like(self, value: str) -> str:
        name = f"d({value})#{len(self.types)}"
        self.types[name] = self.types[value]
        return name

    def _part(self, value: str) -> str:
        """A new tensor for one reader's share of a value's gradient."""
        self._parts[self.root(value)].append(part := self._like(value))
        return part

    def _total(self, value: str) -> str | None:
        """The sum of the shares of a value's gradient, in the value's shape."""
        total = None
        for part in self._parts.pop(value, ()):
            view = self._like(value)
            self._views[view] = self.root(part)
            total = view if total is None else self._compute(ops.Binary("add"), (total, view), self._like(value))
        return total

    def _compute(self, op: ops.Op, inputs: tuple[str, ...], output: str) -> str:
        self.steps.append(Step(Node("gradient", op, inputs, (output,))))
        return output
