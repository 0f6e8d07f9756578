"""Lays a plan's bookings into arenas such that threads need no barrier to share them."""

import bisect
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from ...records import Array
from ...schedule import Arena, Booking
from ..plan import Plan

STAGGER_BYTES = 4096


class Arenas:
    """The scratchpad is a shared arena followed by a private one for each thread.

    Between two barriers one thread may be many steps ahead of another, so shared memory is not reused there. The
    exception is tensors of equal size that are split by events, since a thread then meets only its own bytes.
    With `apart` the workspace has an arena of its own; otherwise it is part of the shared one.

    Tensors that no `joint` step touches are `staggered`: a gap between the threads' events keeps one core from
    prefetching what the next is writing.
    """

    def __init__(self, plan: Plan, joint: Collection[int], threads: int, *, apart: bool, debug: bool) -> None:
        self.threads, self.barriers = threads, {edge for index in joint for edge in (index, index + 1)}
        schedule = plan.schedule
        self._by_events = {booking for name, booking in plan.tensors.items() if schedule.types[name].per_event}
        touched = {plan.tensors.get(schedule.root(name)) for index in joint for name in schedule.steps[index].tensors}
        self.staggered = self._by_events - touched if threads > 1 and not apart else set()
        self._stand_ins = {
            booking: replace(booking, nbytes=booking.nbytes + (threads - 1) * STAGGER_BYTES)
            if booking in self.staggered
            else booking
            for booking in plan.bookings
        }
        if threads > 1 and not debug:
            self._widen([0, *sorted(self.barriers), len(schedule.steps) + 1])
        regions: dict[str, list[Booking]] = {"shared": [], "private": [], "workspace": []}
        for booking in dict.fromkeys(self._stand_ins.values()):
            kept = apart and booking.kind == "workspace"
            regions["private" if booking.private else "workspace" if kept else "shared"].append(booking)
        self.shared, self.private, self.workspace = (Arena(bookings, debug=debug) for bookings in regions.values())
        self.scratchpad_bytes = self.shared.nbytes + threads * self.private.nbytes

    def find(self, booking: Booking) -> tuple[Arena, int]:
        stand_in = self._stand_ins[booking]
        arena = next(arena for arena in (self.shared, self.private, self.workspace) if stand_in in arena.offsets)
        return arena, arena.offsets[stand_in]

    def parts(self, scratchpad: Array) -> Iterator[tuple[Arena, Array]]:
        yield self.shared, scratchpad
        for thread in range(self.threads):
            yield self.private, scratchpad[self.shared.nbytes + thread * self.private.nbytes :]

    def _widen(self, edges: Sequence[int]) -> None:
        """Let shared bookings last from barrier to barrier. `edges` are the steps that have one in front, rising."""
        alike: dict[object, list[list[Booking]]] = {}
        for booking in sorted((booking for booking in self._stand_ins if not booking.private), key=attrgetter("first")):
            key = (booking.nbytes, booking.kind, booking in self.staggered) if booking in self._by_events else booking
            chains = alike.setdefault(key, [])
            if chain := next((chain for chain in chains if chain[-1].last < booking.first), None):
                chain.append(booking)
            else:
                chains.append([booking])
        for chain in (chain for chains in alike.values() for chain in chains):
            first = edges[bisect.bisect(edges, chain[0].first) - 1]
            last = edges[bisect.bisect(edges, chain[-1].last)] - 1
            self._stand_ins.update(dict.fromkeys(chain, replace(self._stand_ins[chain[0]], first=first, last=last)))
