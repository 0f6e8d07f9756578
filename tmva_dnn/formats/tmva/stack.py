"""A chain of layers that follows TMVA's rules for shapes, whether it comes from a weight file or a Layout option."""

import math
from collections import Counter
from dataclasses import replace

from ...errors import ShapeError, UnsupportedError
from ...layers import GRU, LSTM, RNN, BatchNorm, Conv2D, Flatten, Layer, MaxPool2D, Reshape
from ...layers.images import windows
from ..limits import WINDOW
from .document import MOST_ELEMENTS

MOST_LAYERS = 1000


class Stack:
    """`shape` is that of an event after the layers so far, and `layout` the one that TMVA gives the input."""

    def __init__(self, shape: tuple[int, ...], layout: tuple[int, ...]) -> None:
        limited(math.prod(shape))
        self.shape, self.layout = shape, layout
        self.layers: list[Layer] = []
        self._counts: Counter[str] = Counter()

    def add(self, layer: Layer, shape: tuple[int, ...]) -> str:
        """Append a layer that gives events of this shape, and return its name."""
        limited(math.prod(shape))
        kind = type(layer).__name__.lower()
        self._counts[kind] += 1
        self.layers.append(replace(layer, name=(name := f"{kind}_{self._counts[kind]}")))
        self.shape = shape
        return name

    def flatten(self) -> None:
        if len(self.shape) > 1:
            self.add(Flatten(), (math.prod(self.shape),))

    def reshape(self, shape: tuple[int, ...]) -> None:
        if math.prod(shape) != math.prod(self.shape):
            raise ShapeError(f"it needs events of shape {shape}, and gets {self.shape}")
        if shape != self.shape:
            self.add(Reshape(shape), shape)

    def image(self) -> tuple[int, ...]:
        """The shape of the image that a convolution or pooling gets."""
        if not self._counts.keys() - {"dropout"} and math.prod(self.layout[:-1]) > 1:
            self.reshape(self.layout)
        if len(self.shape) != 3:
            raise UnsupportedError(f"it needs an image from InputLayout or RESHAPE, not events of shape {self.shape}")
        return self.shape

    def add_sliding(self, layer: Conv2D | MaxPool2D) -> str:
        channels, *sizes = self.image()
        axes = list(zip(windows(sizes, layer.kernel, layer.stride, layer.padding), sizes, strict=True))
        if any(max(window.stride, window.before) > WINDOW for window, _ in axes):
            raise ShapeError(f"a stride or padding is past the limit of {WINDOW}")
        limited(channels * math.prod(size + 2 * window.before for window, size in axes))
        return self.add(layer, (getattr(layer, "filters", channels), *(window.outputs(size) for window, size in axes)))

    def add_recurrent(
        self, cell: str, units: int, features: int, steps: int, remember: int, sequence: int, reset_after: int
    ) -> str:
        if remember:
            raise UnsupportedError(
                "with RememberState=1 the state runs on from one event to the next, so a score depends on the events "
                "before it; train with RememberState=0"
            )
        self.reshape((steps, features))
        layer = {"rnn": RNN, "lstm": LSTM, "gru": GRU}[cell](units, return_sequences=bool(sequence))
        if isinstance(layer, GRU):
            layer = replace(layer, linear_before_reset=bool(reset_after))
        return self.add(layer, (steps, units) if sequence else (units,))


def batch_norm(momentum: float, epsilon: float) -> BatchNorm:
    """TMVA's momentum is the old value's share, or -1 for a plain average."""
    return BatchNorm(momentum=BatchNorm.momentum if momentum < 0 else 1 - momentum, epsilon=epsilon)


def limited(size: int) -> int:
    if size > MOST_ELEMENTS:
        raise ShapeError(f"an event of {size} values is past the limit of {MOST_ELEMENTS}")
    return size
