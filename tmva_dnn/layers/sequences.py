"""Layers for sequences. Events are (steps, features)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import OptionError, one_of, whole
from ..graph import ops
from .base import Builder, Flow, Layer, as_activation
from .initializers import INITIALIZERS


@dataclass(frozen=True)
class RecurrentLayer(Layer):
    """What RNN, LSTM and GRU share; `ops.Recurrent` has the equations."""

    units: int
    layers: int = 1
    direction: str = "forward"
    return_sequences: bool = False
    activations: tuple[Any, ...] = field(default=(), kw_only=True)
    clip: float | None = field(default=None, kw_only=True)
    initializer: str = field(default="glorot_uniform", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(units=whole("units", self.units), initializer=one_of("initializer", self.initializer, INITIALIZERS))
        given = self.activations if isinstance(self.activations, tuple | list) else (self.activations,)
        self._set(activations=tuple(map(as_activation, given)))
        self._set(direction=self.op().direction)

    def op(self) -> ops.Recurrent:
        raise NotImplementedError

    def build(self, builder: Builder, flow: Flow) -> Flow:
        flow = builder.oriented(flow, channels_first=False)
        op, features = self.op(), builder.shape(flow, "steps, features")[1]
        weights = []
        for layer in range(op.layers):
            for name, shape in op.weights(layer, features).items():
                label = f"{name}_{layer}"
                if name.endswith("weight"):
                    start = (
                        np.tile(np.eye(shape[1], op.hidden), op.gates)
                        if self.initializer == "identity"
                        else self.initializer
                    )
                    weights.append(builder.parameter(label, shape, start, "weight", (shape[1], op.hidden)))
                else:
                    open_forget_gate = name == "bias" and op.cell == "lstm" and self.initializer != "zero"
                    weights.append(
                        builder.parameter(label, shape, np.repeat([0, 1, 0, 0], op.hidden) if open_forget_gate else 0)
                    )
        y = builder.add(op, flow.value, flow.lengths, None, None, *weights)
        return Flow(y, flow.lengths if self.return_sequences else None, channels_first=False)

    def _op(self, cell: str, **options: Any) -> ops.Recurrent:
        shared = {"activations": self.activations, "clip": self.clip, **options}
        return ops.Recurrent(cell, self.units, self.layers, self.direction, self.return_sequences, **shared)


@dataclass(frozen=True)
class RNN(RecurrentLayer):
    """h' = activation(x W + h R + b). `activations` may instead give one for each direction."""

    activation: Any = field(default="tanh", kw_only=True)

    def __post_init__(self) -> None:
        self._set(activation=as_activation(self.activation))
        if self.activations and self.activation.kind != "tanh":
            raise OptionError("give activation or activations, not both")
        super().__post_init__()

    def op(self) -> ops.Recurrent:
        return self._op("rnn", activations=self.activations or (self.activation,))


@dataclass(frozen=True)
class LSTM(RecurrentLayer):
    """Long short-term memory. The forget gate's bias starts at 1."""

    peepholes: bool = field(default=False, kw_only=True)
    coupled: bool = field(default=False, kw_only=True)

    def op(self) -> ops.Recurrent:
        return self._op("lstm", peepholes=self.peepholes, coupled=self.coupled)


@dataclass(frozen=True)
class GRU(RecurrentLayer):
    """Gated recurrent unit. By default the reset gate acts after the recurrent product, as in PyTorch and cuDNN."""

    linear_before_reset: bool = field(default=True, kw_only=True)

    def op(self) -> ops.Recurrent:
        return self._op("gru", linear_before_reset=self.linear_before_reset)


@dataclass(frozen=True)
class SequencePool(Layer):
    """The "sum", "mean" or "max" over an event's real steps; 0 if it has none."""

    kind: str = "sum"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kind=ops.SequencePool(self.kind).kind)

    def build(self, builder: Builder, flow: Flow) -> Flow:
        flow = builder.oriented(flow, channels_first=False)
        builder.shape(flow, "steps, features")
        return Flow(builder.add(ops.SequencePool(self.kind), flow.value, flow.lengths))
