"""Lays a plan's bookings into arenas such that threads need no barrier to share them."""

import bisect
from collections.abc import Collection, Iterator
from dataclasses import replace

from ...records import Array
from ...schedule import Arena, Booking
from ..plan import Plan

_GAP_BYTES = 4096  # between private arenas, which keeps one core from prefetching what the next is writing
MOST_EVENT_SIZES = 64


class Arenas:
    """The scratchpad is a shared arena followed by a private one for each thread.

    Between two barriers one thread may be many steps ahead of another, so shared memory is not reused there.
    With `apart` the workspace has an arena of its own; otherwise it is part of the shared one.

    Of a tensor that no `joint` step touches, each thread keeps its own events in its private arena. `event_bytes` has
    the size of one event for those tensors.
    """

    def __init__(self, plan: Plan, joint: Collection[int], threads: int, *, apart: bool, debug: bool) -> None:
        self.threads, self.barriers = threads, {edge for index in joint for edge in (index, index + 1)}
        self.event_bytes = _split_tensors(plan, joint, apart) if threads > 1 else {}
        edges = [0, *sorted(self.barriers), len(plan.schedule.steps) + 1]

        def stand_in(booking: Booking) -> Booking:
            if booking in self.event_bytes:
                return replace(booking, nbytes=-(-plan.capacity // threads) * self.event_bytes[booking], private=True)
            if threads == 1 or booking.private:
                return booking
            first, last = edges[bisect.bisect(edges, booking.first) - 1], edges[bisect.bisect(edges, booking.last)] - 1
            return replace(booking, first=first, last=last)

        self._stand_ins = {booking: stand_in(booking) for booking in plan.bookings}
        regions: dict[str, list[Booking]] = {"shared": [], "private": [], "workspace": []}
        for booking in self._stand_ins.values():
            kept = apart and booking.kind == "workspace"
            regions["private" if booking.private else "workspace" if kept else "shared"].append(booking)
        self.shared, self.private, self.workspace = (Arena(bookings, debug=debug) for bookings in regions.values())
        self.private_stride = self.private.nbytes + _GAP_BYTES * (threads > 1 and self.private.nbytes > _GAP_BYTES)
        self.scratchpad_bytes = self.shared.nbytes + threads * self.private_stride

    def find(self, booking: Booking) -> tuple[Arena, int]:
        stand_in = self._stand_ins[booking]
        arena = self.private if stand_in.private else self.shared if stand_in in self.shared.offsets else self.workspace
        return arena, arena.offsets[stand_in]

    def across(self, booking: Booking) -> tuple[int, int]:
        """For a private booking: its offset in the scratchpad for the first thread, and the bytes to the next one's."""
        return self.shared.nbytes + self.find(booking)[1], self.private_stride

    def parts(self, scratchpad: Array) -> Iterator[tuple[Arena, Array]]:
        yield self.shared, scratchpad
        for thread in range(self.threads):
            yield self.private, scratchpad[self.shared.nbytes + thread * self.private_stride :]


def _split_tensors(plan: Plan, joint: Collection[int], apart: bool) -> dict[Booking, int]:
    """Each size of an event takes one of a program's bases, so their number is limited."""
    schedule = plan.schedule
    touched = {schedule.root(name) for index in joint for name in schedule.steps[index].tensors}
    sizes = {
        booking: schedule.types[name].nbytes(1)
        for name, booking in plan.tensors.items()
        if schedule.types[name].per_event and name not in touched and not (apart and booking.kind == "workspace")
    }
    kept = sorted(set(sizes.values()))[-MOST_EVENT_SIZES:]
    return {booking: size for booking, size in sizes.items() if size in kept}
