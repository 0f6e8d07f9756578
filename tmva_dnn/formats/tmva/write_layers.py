"""A graph's nodes as TMVA's layers. What TMVA lacks is built from the layers that it has, where that is exact."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from ...errors import UnsupportedError
from ...graph import Graph, Node, Window, known, ops
from ...records import Array
from ...transforms import Transform
from ...transforms.linear import Linear
from ...transforms.quantiles import Table
from .document import MOST_ELEMENTS, add, add_matrix
from .vocabulary import ACTIVATIONS, BATCH_NORM, GATES, gate_tags

_CODES = {kind: list(ACTIVATIONS.values()).index(kind) for kind in ACTIVATIONS.values()}
_MOST_TARGET_POINTS = 1024
_SATURATED = 30
"""A gate's bias that makes it 0 or 1 in float32."""
_POINT = (Window(1), Window(1))


class LayerWriter:
    """`elements` are the layers, and `layout` is the depth, height and width in which TMVA takes an event.

    `_form` is what the last layer gave: an image's three sizes, a sequence's two, a flat width, or nothing for a
    recurrent layer's last state. A reshape is written only when a layer needs another form.
    """

    def __init__(self, graph: Graph, task: str | None) -> None:
        self.graph, self._parent = graph, Element("Weights")
        self.layout: tuple[int, ...] = ()
        self._form: tuple[int, ...] = ()
        self._shape: tuple[int, ...] = ()
        self._value = graph.inputs[0]
        nodes = [node for node in graph.nodes if not _passes_through(node)]
        self.task = task or _task(nodes, graph)
        if self.task != "regression":
            nodes.pop()
        for node in graph.nodes:
            try:
                self._follow(node, skip=not any(node is kept for kept in nodes))
            except UnsupportedError as error:
                raise UnsupportedError(f"{node.name}: {error}") from None
        shape = graph.types[graph.outputs[0]].shape[1:]
        self.outputs = math.prod(map(known, shape))
        if self._value != graph.outputs[0] or len(shape) > 1 or (self.task == "binary" and self.outputs != 1):
            needs = "one score" if self.task == "binary" else "a vector"
            raise UnsupportedError(f"{graph.outputs[0]}: TMVA needs {needs} for each event, not the shape {shape}")
        if not self.elements or self.elements[-1].tag != "DenseLayer":
            self._dense(_identity(self.outputs))

    @property
    def elements(self) -> list[Element]:
        return list(self._parent)

    def undo(self, transform: Transform) -> None:
        """Append dense layers that undo a transform of the targets."""
        chosen, width = transform.chosen((self.outputs,)), self.outputs
        if isinstance(transform, Linear):
            weight, bias, inverse = np.eye(width), np.zeros(width), transform.inverse_factor
            weight[np.ix_(chosen, chosen)] = np.diag(inverse) if inverse.ndim == 1 else inverse
            bias[chosen] = transform.offset
            self._dense(weight, bias)
        elif isinstance(transform, Table) and transform.knots.size <= _MOST_TARGET_POINTS:
            self._undo_table(transform, chosen)
        else:
            raise UnsupportedError(f"{transform!r} on the targets: its tables are too long to be written as layers")

    def _undo_table(self, table: Table, chosen: list[int]) -> None:
        """A unit for each segment gives its share that lies below the value. Other targets pass as +y and -y."""
        row, point = np.nonzero(np.diff(table.values) > 0)
        others = np.delete(np.eye(self.outputs), chosen, 0)
        signs, owners = np.concatenate([others, -others]), np.eye(self.outputs)[chosen]
        lengths, rises = np.diff(table.values)[row, point], np.diff(table.knots)[row, point]
        is_segment = np.arange(len(row) + len(signs) + 1) < len(row)
        spare = np.zeros((1, self.outputs))
        ends = np.pad(table.values[row, point + 1] / lengths, (0, len(signs) + 1))
        self._dense(np.concatenate([-owners[row] / lengths[:, None], signs, spare]).T, ends, "relu")
        self._dense(np.diag(np.where(is_segment, -1.0, 1.0)), is_segment * 1.0, "relu")
        self._dense(np.concatenate([owners[row] * rises[:, None], signs, spare]), table.knots[:, 0] @ owners)

    def _follow(self, node: Node, *, skip: bool) -> None:
        value, *others = node.inputs
        if value != self._value or not all(name is None or name in self.graph.arrays for name in others):
            raise UnsupportedError("TMVA's networks are one chain of layers with constant weights")
        writers: dict[type, Callable[..., None]] = {
            ops.Dense: self._write_dense,
            ops.Conv: self._write_conv,
            ops.Pool: self._write_pool,
            ops.Activation: self._write_activation,
            ops.BatchNorm: self._write_batch_norm,
            ops.Binary: self._write_binary,
            ops.Recurrent: self._write_recurrent,
        }
        if not skip:
            if type(node.op) not in writers or node.outputs[0] is None:
                raise UnsupportedError(f"TMVA has no layer for {type(node.op).__name__}")
            self._shape = tuple(map(known, self.graph.types[self._value].shape[1:]))
            writers[type(node.op)](node.op, *(name and self.graph.arrays[name] for name in others))
        self._value = node.output

    def _layer(self, tag: str, form: tuple[int, ...], matrices: dict[str, Array], **attributes: Any) -> None:
        element = add(self._parent, tag, None, **attributes)
        for name, matrix in matrices.items():
            add_matrix(element, name, matrix.astype(np.float32))
        self._form = form

    def _need(self, form: tuple[int, ...]) -> None:
        layout = (form[0], 1, form[1]) if len(form) == 2 else (1, 1, *form)[-3:]
        if not self.layout:
            self.layout = layout
            self._form = layout[2:] if layout[:2] == (1, 1) else form
        if self._form != form and len(self._form) != 1:
            size = math.prod(form)
            self._layer("ReshapeLayer", (size,), {}, Depth=1, Height=1, Width=size, Flattening=1)
        if self._form != form:
            self._layer("ReshapeLayer", form, {}, Depth=layout[0], Height=layout[1], Width=layout[2], Flattening=0)

    def _dense(self, weight: Array, bias: Array | None = None, activation: str = "identity") -> None:
        self._need(weight.shape[:1])
        units = weight.shape[1]
        matrices = {"Weights": weight.T, "Biases": np.zeros((units, 1)) if bias is None else bias[:, None]}
        self._layer("DenseLayer", (units,), matrices, Width=units, ActivationFunction=_CODES[activation])

    def _write_dense(self, op: ops.Dense, weight: Array, bias: Array | None = None) -> None:
        steps = math.prod(self._shape[:-1])
        self._dense(_repeated(weight, steps), None if bias is None else np.tile(bias, steps))

    def _image(self, windows: Sequence[Window]) -> tuple[tuple[int, ...], list[Window]]:
        """The event as an image with two axes, and a window for each."""
        if len(windows) > 2:
            raise UnsupportedError("TMVA's images have two axes")
        return (*self._shape, 1)[:3], [*windows, Window(1)][:2]

    def _conv(
        self, image: tuple[int, ...], windows: Sequence[Window], weight: Array, bias: Array | None = None
    ) -> None:
        """TMVA pads both sides alike and needs the windows to end at the edge, so zeros fill up the kernel."""
        self._need(image)
        sizes, taps, paddings, outputs = [], [], [], []
        for window, size in zip(windows, image[1:], strict=True):
            paddings.append(max(window.before, window.overhang(size)))
            outputs.append(window.outputs(size))
            sizes.append(size + 2 * paddings[-1] - (outputs[-1] - 1) * window.stride)
            taps.append(paddings[-1] - window.before + np.arange(window.kernel) * window.dilation)
        filters = weight.shape[-1]
        kernel = np.zeros((*sizes, image[0], filters))
        kernel[np.ix_(*taps)] = weight
        matrices = {
            "Weights": kernel.transpose(3, 2, 0, 1).reshape(filters, -1),
            "Biases": np.zeros((filters, 1)) if bias is None else bias[:, None],
        }
        padding = {"PaddingHeight": paddings[0], "PaddingWidth": paddings[1]}
        attributes = {"Depth": filters, **_window_attributes(sizes, windows), **padding, "ActivationFunction": 0}
        self._layer("ConvLayer", (filters, *outputs), matrices, **attributes)

    def _write_conv(self, op: ops.Conv, weight: Array, bias: Array | None = None) -> None:
        image, windows = self._image(op.windows)
        grouped = np.tile(weight, (op.groups, 1))
        inputs, filters = grouped.shape[-2:]
        same_group = np.arange(inputs)[:, None] * op.groups // inputs == np.arange(filters) * op.groups // filters
        self._conv(image, windows, (grouped * same_group).reshape(windows[0].kernel, -1, inputs, filters), bias)

    def _write_pool(self, op: ops.Pool) -> None:
        image, windows = self._image(op.windows)
        axes = list(zip(windows, image[1:], strict=True))
        padded = any(window.before or window.overhang(size) for window, size in axes)
        if op.kind == "average" and (not padded or (op.count_padding and not any(w.ceil for w in windows))):
            self._conv(image, windows, _identity(image[0]) / math.prod(window.kernel for window in windows))
            return
        if op.kind != "max" or padded or any(window.dilation > 1 for window in windows):
            raise UnsupportedError("TMVA's pooling has no padding, dilation or window that overhangs the image")
        unused = [(size - window.kernel) % window.stride for window, size in axes]
        if any(unused):
            crop = np.zeros((unused[0] + 1, unused[1] + 1, image[0], image[0]))
            crop[0, 0] = _identity(image[0])
            self._conv(image, [Window(count + 1) for count in unused], crop)
        else:
            self._need(image)
        form = (image[0], *(window.outputs(size) for window, size in axes))
        self._layer("MaxPoolLayer", form, {}, **_window_attributes([window.kernel for window in windows], windows))

    def _write_activation(self, op: ops.Activation) -> None:
        if op.kind not in _CODES:
            raise UnsupportedError(f"TMVA has no activation {op.kind}; it has {', '.join(_CODES)}")
        if not len(self._parent) or self._parent[-1].get("ActivationFunction") != "0":
            self._scale(np.ones(1), np.zeros(1))
        self._parent[-1].set("ActivationFunction", str(_CODES[op.kind]))

    def _scale(self, scale: Array, shift: Array) -> None:
        """y = x scale + shift, by a 1 x 1 convolution where that will do, else by a dense layer."""
        full = [np.broadcast_to(array, self._shape) for array in (scale, shift)]
        image = (*self._shape, 1)[:3] if len(self._shape) in (2, 3) else ()
        if image and all((array.reshape(image) == array.reshape(image)[:, :1, :1]).all() for array in full):
            scale, shift = (array.reshape(image)[:, 0, 0] for array in full)
            self._conv(image, _POINT, _identity(image[0]) * scale, shift)
        else:
            self._dense(_identity(full[0].size) * full[0].ravel(), full[1].ravel())

    def _write_binary(self, op: ops.Binary, constant: Array) -> None:
        if op.kind not in ("add", "sub", "mul", "div") or constant.size > math.prod(self._shape):
            raise UnsupportedError(f"TMVA has no layer for this {op.kind}")
        constant = constant.reshape(constant.shape[-len(self._shape) :]).astype(np.float64)
        if op.kind in ("add", "sub"):
            self._scale(np.ones(1), constant if op.kind == "add" else -constant)
        else:
            self._scale(constant if op.kind == "mul" else 1 / constant, np.zeros(1))

    def _write_batch_norm(self, op: ops.BatchNorm, gamma: Array, beta: Array, mean: Array, variance: Array) -> None:
        """TMVA's own layer is right for flat events only, and cannot be the first."""
        along = (-1,) + (1,) * (len(self._shape) - op.axis)
        if len(self._shape) > 1 and op.axis == 1:
            scale = gamma / np.sqrt(variance.astype(np.float64) + op.epsilon)
            self._scale(scale.reshape(along), (beta - mean * scale).reshape(along))
            return
        size = math.prod(self._shape)
        if not len(self._parent):
            self._dense(_identity(size))
        self._need((size,))
        arrays = {"mean": mean, "variance": variance, "gamma": gamma, "beta": beta}
        matrices = {
            tag: np.broadcast_to(arrays[name].reshape(along), self._shape).reshape(1, size)
            for name, tag in BATCH_NORM.items()
        }
        self._layer("BatchNormLayer", (size,), matrices, Momentum=1 - op.momentum, Epsilon=op.epsilon)

    def _write_recurrent(self, op: ops.Recurrent, *inputs: Any) -> None:
        if not op.plain or op.direction != "forward" or any(array is not None for array in inputs[:3]):
            raise UnsupportedError(
                "TMVA's recurrent layers run forward from a zero state, with the usual activations and no extras"
            )
        steps = self._shape[0]
        for layer in range(op.layers):
            weight, recurrent, bias = (array[0] for array in inputs[3 + 3 * layer :][:3])
            write = self._gru_with_reset_bias if bias[op.gates * op.hidden :].any() else self._cell
            write(op, steps, [weight, recurrent, bias], sequence=op.sequence or layer + 1 < op.layers)

    def _gru_with_reset_bias(self, op: ops.Recurrent, steps: int, arrays: list[Array], *, sequence: bool) -> None:
        """TMVA's GRU has no bias inside the reset gate, so one more unit, which stays at 1, supplies it.

        An extra first step of zeros brings that unit to 1. To leave the others at 0 in that step, their biases become
        the weights of an extra feature, which is 1 in the real steps.
        """
        (weight, recurrent, bias), features, units = arrays, len(arrays[0]), op.hidden
        real = np.outer(np.arange(steps + 1) > 0, np.arange(features + 1) < features)
        flag = np.outer(np.arange(steps + 1) > 0, np.arange(features + 1) == features)
        self._dense(_identity(real.size)[real.ravel()], flag.ravel() * 1.0)
        inside = np.append(np.zeros(2 * units), bias[3 * units :])
        blocks = (np.vstack([weight, bias[: 3 * units]]), np.vstack([recurrent, inside]), np.zeros((1, 3 * units)))
        wider = [np.insert(block, units * np.arange(1, 4), 0, 1) for block in blocks]
        wider[2][0, [2 * units + 1, 3 * units + 2]] = -_SATURATED, _SATURATED
        self._cell(op, steps + 1, wider, sequence=sequence)
        kept = np.outer(np.arange(steps + 1) > 0 if sequence else [True], np.arange(units + 1) < units).ravel()
        self._dense(_identity(kept.size)[:, kept])

    def _cell(self, op: ops.Recurrent, steps: int, arrays: list[Array], *, sequence: bool) -> None:
        features, units = len(arrays[0]), len(arrays[1])
        self._need((steps, features))
        by_tag = {
            tag: np.atleast_2d(array)[:, gate * units : (gate + 1) * units].T
            for tags, array in zip(gate_tags(op.cell), arrays, strict=True)
            for gate, tag in enumerate(tags)
        }
        extras: dict[str, Any] = {"lstm": {"CellSize": units}, "gru": {"ResetGateAfter": op.linear_before_reset}}
        sizes = {"StateSize": units, "InputSize": features, "TimeSteps": steps}
        self._layer(
            f"{op.cell.upper()}Layer",
            (steps, units) if sequence else (),
            {tag: by_tag[tag] for gate in GATES[op.cell] for tag in gate},
            **{**sizes, "RememberState": 0, "ReturnSequence": sequence, **extras.get(op.cell, {})},
        )


def _passes_through(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape | ops.Dropout) or node.op == ops.IDENTITY


def _task(nodes: Sequence[Node], graph: Graph) -> str:
    """What a graph's last node makes of it."""
    shape = graph.types[nodes[-1].output].shape if nodes else ()
    if len(shape) == 2 and nodes[-1].op == ops.Softmax(1):
        return "multiclass"
    return "binary" if shape[1:] == (1,) and nodes[-1].op == ops.Activation("sigmoid") else "regression"


def _identity(size: int) -> Array:
    return _repeated(np.ones((1, 1)), size)


def _repeated(block: Array, times: int) -> Array:
    """A block-diagonal matrix."""
    if times > 1 and block.size * times**2 > MOST_ELEMENTS:
        raise UnsupportedError(
            f"TMVA lacks this layer, and a dense one in its place needs over {MOST_ELEMENTS} weights"
        )
    return np.kron(np.eye(times), block)


def _window_attributes(kernel: Sequence[int], windows: Sequence[Window]) -> dict[str, int]:
    strides = {"StrideRows": windows[0].stride, "StrideCols": windows[1].stride}
    return {"FilterHeight": kernel[0], "FilterWidth": kernel[1], **strides}
