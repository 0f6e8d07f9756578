"""Window arithmetic for convolution and pooling: the one source for shapes, kernels and exports."""

import itertools
from dataclasses import dataclass, replace

from ..errors import ShapeError, whole
from ..records import Record


@dataclass(frozen=True)
class Window(Record):
    """A window sliding along one axis. Tap `k` of output `o` reads input `o * stride + k * dilation - before`.

    With `ceil`, a last window that overhangs the padding is kept, unless it would start beyond the input.
    """

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil: bool = False

    def __post_init__(self) -> None:
        self._set(
            kernel=whole("kernel", self.kernel),
            stride=whole("stride", self.stride),
            dilation=whole("dilation", self.dilation),
            before=whole("padding", self.before, 0),
            after=whole("padding", self.after, 0),
        )

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def same(self, size: int, *, lower: bool = False) -> "Window":
        """Pad for ceil(size / stride) outputs. An odd element goes after the input, or before it if `lower`."""
        total = max(0, (-(-size // self.stride) - 1) * self.stride + self.extent - size)
        before = (total + lower) // 2
        return replace(self, before=before, after=total - before)

    def outputs(self, size: int) -> int:
        room = size + self.before + self.after - self.extent
        if room < 0:
            raise ShapeError(
                f"a window of {self.extent} is larger than the input of {room + self.extent}, with padding"
            )
        count = room // self.stride + 1
        return count + (self.ceil and room % self.stride > 0 and count * self.stride < size + self.before)

    def source(self, output: int, tap: int) -> int:
        return output * self.stride + tap * self.dilation - self.before

    def overhang(self, size: int) -> int:
        """How far the last window reaches past the input's end."""
        return max(0, self.source(self.outputs(size) - 1, self.kernel - 1) + 1 - size)

    def taps(self, size: int, output: int) -> range:
        """The taps of an output that fall on the input rather than on padding."""
        return _inside(self.source(output, 0), self.dilation, self.kernel, size)

    def misses(self, size: int) -> bool:
        """Whether some window holds only padding. One that starts on the input does not."""
        count = self.outputs(size)
        suspects = itertools.chain(range(min(count, -(-self.before // self.stride))), [count - 1])
        return not all(self.taps(size, output) for output in suspects)

    def readers(self, size: int, tap: int) -> range:
        """The outputs for which a tap falls on the input."""
        return _inside(self.source(0, tap), self.stride, self.outputs(size), size)

    def divisor(self, size: int, output: int, *, count_padding: bool) -> int:
        """How many elements an average is taken over. The overhang that `ceil` adds never counts."""
        if count_padding:
            return len(_inside(output * self.stride, self.dilation, self.kernel, size + self.before + self.after))
        return len(self.taps(size, output))


def _inside(start: int, step: int, count: int, size: int) -> range:
    """Those i below `count` with 0 <= start + i * step < size."""
    return range(max(0, -(start // step)), min(count, -((start - size) // step)))
