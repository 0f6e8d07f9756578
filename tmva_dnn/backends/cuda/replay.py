"""CUDA graphs in which a command waits only for those that touch the same memory."""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .commands import Bases, Command, Region
from .driver import STREAM, Device, call, cu, fail

_LANES = 6


def predecessors(commands: Sequence[Command]) -> list[list[int]]:
    """For each command, the fewest earlier ones that it must wait for, latest first."""
    regions = {region for command in commands for region in command.reads + command.writes}
    overlapping = {a: [b for b in regions if a[0] == b[0] and a[1] < b[2] and b[1] < a[2]] for a in regions}
    readers: dict[Region, int] = dict.fromkeys(regions, 0)  # Sets of commands, as bits.
    writers = dict(readers)
    strands: dict[object, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    ancestors: list[int] = []
    result = []
    for number, command in enumerate(commands):
        needed = 0
        for region in command.reads + command.writes:
            for other in overlapping[region]:
                needed |= writers[other] | (readers[other] if region in command.writes else 0)
        if command.strand:
            owner, own = command.strand
            strands[owner][own] |= 1 << number
            needed &= ~sum(members for other, members in strands[owner].items() if other != own)
        direct, covered = [], 0
        while needed & ~covered:
            direct.append(latest := (needed & ~covered).bit_length() - 1)
            covered |= ancestors[latest]
        result.append(direct)
        ancestors.append(covered | 1 << number)
        for touched, users in ((command.reads, readers), (command.writes, writers)):
            for region in touched:
                users[region] |= 1 << number
    return result


class Replay(Command):
    """Captures the commands on several streams. A command follows one of its predecessors on that one's stream."""

    def __init__(self, device: Device, commands: Sequence[Command], bases: Bases) -> None:
        origin, *lanes = (device.stream(number) for number in range(_LANES + 1))
        events = [call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING) for _ in commands]
        call(cu.cuStreamBeginCapture, origin, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            for lane in lanes:
                device.order(origin, lane)
            _queue(device, commands, bases, lanes, events)
            for lane in lanes:
                device.order(lane, origin)
        except BaseException:
            cu.cuStreamEndCapture(origin)
            raise
        else:
            graph = call(cu.cuStreamEndCapture, origin)
        finally:
            for event in events:
                cu.cuEventDestroy(event)
        try:
            self._executable = call(cu.cuGraphInstantiate, graph, 0)
        finally:
            cu.cuGraphDestroy(graph)
        weakref.finalize(self, device.release, cu.cuGraphExecDestroy, self._executable).atexit = False

    def run(self, device: Device, bases: Bases, stream: Any = STREAM) -> None:
        """The addresses are those of the capture."""
        if status := cu.cuGraphLaunch(self._executable, stream)[0]:
            fail(cu.cuGraphLaunch, status)


def _queue(device: Device, commands: Sequence[Command], bases: Bases, lanes: list[Any], events: list[Any]) -> None:
    last = [-1] * len(lanes)
    for number, (command, earlier) in enumerate(zip(commands, predecessors(commands), strict=True)):
        lane = last.index(next((other for other in earlier if other in last), min(last)))
        for other in earlier:
            if other != last[lane]:
                call(cu.cuStreamWaitEvent, lanes[lane], events[other], 0)
        command.run(device, bases, lanes[lane])
        call(cu.cuEventRecord, events[number], lanes[lane])
        last[lane] = number
