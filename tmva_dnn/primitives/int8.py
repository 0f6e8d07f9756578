"""Recurrent inference on 8-bit numbers."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from ..errors import DataError, OptionError, within
from ..graph import Graph, Shape, known, ops
from ..graph.quantization import int8_arrays
from ..records import Array
from .form import Form, Operand
from .sequences import Recurrent


@dataclass(frozen=True)
class Int8Recurrent(Recurrent):
    """An "lstm" or "gru" whose products are exact sums of unsigned data bytes times signed weight bytes.

    A coding is (scale, shift), each a number or one for each feature: a value's code is round(value scale + shift),
    held within 0 to 255. x is coded with `coding`, or with `coded_input` is given as those codes. With an
    `output_coding`, y holds codes too. States are float32; h is coded over +-`state_bound`, which h0 must keep within.

    `on` takes all weights as floats, and rounds them with one scale for each gate and unit.
    """

    _: KW_ONLY
    coding: tuple[Any, Any]
    coded_input: bool = False
    output_coding: tuple[Any, Any] | None = None
    state_bound: float = 1.0

    def _x(self, form: Form, shape: Shape) -> str:
        table = _table("coding", self.coding, self.shape[2])
        if not self.coded_input:
            return super()._x(form, shape)
        codes = form.input("x", shape, Operand("given"), "uint8")
        return form.add(ops.Dequantize(), codes, form.graph.array("coding", table))

    def _build(self, form: Form) -> dict[str, str]:
        within("state_bound", self.state_bound, 1)
        op = self._op()
        if op.cell == "rnn" or self.dtype != "float32" or op.activations != replace(op, activations=()).activations:
            raise OptionError("int8 is for LSTM and GRU cells in float32 with their usual activations")
        outputs = super()._build(form)
        if self.output_coding is not None:
            table = _table("output_coding", self.output_coding, known(form.graph.types[outputs["y"]].shape[-1]))
            outputs["y"] = form.add(ops.Quantize(), outputs["y"], form.graph.array("output coding", table))
        return outputs

    def _packed(self, weights: Mapping[str, Any], *, training: bool) -> Graph:
        if training:
            raise OptionError("int8 is for inference; leave training out")
        floating = super()._packed(weights, training=False)
        if missing := [name for name in floating.inputs if self._form.operands[name].kind == "weight"]:
            raise OptionError(f"weights: int8 packs them all, and {missing} are missing")
        graph = floating.blank()
        for node in floating.nodes:
            if isinstance(node.op, ops.Recurrent):
                own = [floating.arrays[str(name)] for name in node.inputs[4:]]
                if not all(np.isfinite(values).all() for values in own):
                    raise DataError("weights: int8 cannot hold NaN or infinity")
                arrays = int8_arrays(node.op, own, _table("coding", self.coding, self.shape[2]), self.state_bound)
                names = [graph.array("int8", values) for values in arrays]
                node = replace(node, op=ops.Int8Recurrent(node.op), inputs=(*node.inputs[:4], *names))
            graph.append(node)
        return graph


def _table(name: str, given: Any, features: int) -> Array:
    """A coding as ops take it: [2, features]."""
    try:
        with np.errstate(over="ignore"):
            scale, shift = (np.broadcast_to(np.asarray(part, np.float32), features) for part in given)
        if np.isfinite([scale, shift]).all() and (scale > 0).all():
            return np.stack([scale, shift])
    except (TypeError, ValueError):
        pass
    raise OptionError(f"{name} must be (scale, shift), each one finite number or {features}, with scales above 0")
