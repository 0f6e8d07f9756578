"""Finds the fastest algorithm for a pass of a convolution, and remembers it, so that later runs give the same bits."""

import math
from collections.abc import Sequence

import numpy as np

from .. import commands, sources
from ..arrays import DeviceArray
from ..commands import Ref
from ..compiler import cached
from ..driver import STREAM, call, cu
from ..replay import Replay
from .conv_methods import PASSES, Method

_FILLING = int(np.float32(0.37).view(np.uint32))
_RUNS = 3


def fastest(methods: Sequence[Method]) -> Method:
    first, named = methods[0], {method.name: method for method in methods}
    if len(named) == 1:
        return first
    family = first.family
    device, sizes = family.backend.device, (first.events, first.groups, first.image, first.channels, first.filters)
    key = repr(
        (device.name, family.dtype, family.tensor_products, first.option, first.problem.op.windows, sizes, [*named])
    )

    def remembered() -> str:
        return cached(key + sources.text("convolution"), ".choice", lambda: _race(methods).encode()).decode()

    return named[device.kept(key, remembered)]


def _race(methods: Sequence[Method]) -> str:
    first = methods[0]
    problem, family, device = first.problem, first.family, first.family.backend.device
    x, z, weight = (tensor.sized(problem.capacity) for tensor in (problem.input(0), problem.output, problem.input(1)))
    shapes = ((x, weight, z), (z, weight, x), (x, z, weight))[PASSES.index(first.option)]
    counts = [*map(math.prod, shapes), max(method.scratch for method in methods), z[-1]]
    arrays = [DeviceArray(device, (count,), family.dtype).fill(_FILLING) for count in counts]
    bases = {str(number): array.address for number, array in enumerate(arrays)}
    a, b, out, scratch, bias = (Ref(name, 0, 1, family.item) for name in bases)
    extra = ({"bias": bias}, {"sloped": out}, {"column_sums": bias})[PASSES.index(first.option)]
    ending = {"out": out, "out_stride": shapes[2][-1], **extra}
    queues = {method.name: list(method(first.events, scratch, a, b, dict(ending))) for method in methods}
    commands.compiled(device, (command for queue in queues.values() for command in queue))
    start, end = (device.kept(("clock", number), lambda: call(cu.cuEventCreate, 0)) for number in range(2))

    def milliseconds(name: str) -> float:
        commands.run(device, queues[name], bases)
        replay, times = Replay(device, queues[name], bases), []
        for _ in range(_RUNS):
            replay.run(device, bases)
            call(cu.cuEventRecord, start, STREAM)
            replay.run(device, bases)
            call(cu.cuEventRecord, end, STREAM)
            call(cu.cuEventSynchronize, end)
            times.append(float(call(cu.cuEventElapsedTime, start, end)))
        return min(times)

    return min(queues, key=milliseconds)
