"""Lays a plan's bookings into arenas such that threads need no barrier to share them."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from ...records import Array
from ...schedule import Arena, Booking
from ..plan import Plan


class Arenas:
    """The scratchpad is a shared arena followed by a private one for each thread.

    Between two barriers one thread may be many steps ahead of another, so shared memory is not reused there. The
    exception is tensors of equal size that are split by events, since a thread then meets only its own bytes.
    With `apart` the workspace has an arena of its own; otherwise it is part of the shared one.
    """

    def __init__(self, plan: Plan, barriers: Sequence[int], threads: int, *, apart: bool, debug: bool) -> None:
        self.threads = threads
        self._stand_ins = {booking: booking for booking in plan.bookings}
        if threads > 1 and not debug:
            self._widen(plan, barriers)
        regions: dict[str, list[Booking]] = {"shared": [], "private": [], "workspace": []}
        for booking in dict.fromkeys(self._stand_ins.values()):
            regions[
                "private" if booking.private else "workspace" if apart and booking.kind == "workspace" else "shared"
            ].append(booking)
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

    def _widen(self, plan: Plan, barriers: Sequence[int]) -> None:
        """`barriers` lists, in rising order, the steps that have one in front of them."""
        by_events = {booking for name, booking in plan.tensors.items() if plan.schedule.types[name].per_event}
        edges = [0, *barriers, len(plan.schedule.steps) + 1]
        chains: list[list[Booking]] = []
        for booking in sorted((booking for booking in plan.bookings if not booking.private), key=attrgetter("first")):
            free = (
                chain
                for chain in (chains if booking in by_events else ())
                if (latest := chain[-1]) in by_events
                and (latest.nbytes, latest.kind) == (booking.nbytes, booking.kind)
                and latest.last < booking.first
            )
            if chain := next(free, None):
                chain.append(booking)
            else:
                chains.append([booking])
        for chain in chains:
            first, last = (
                edges[bisect.bisect(edges, chain[0].first) - 1],
                edges[bisect.bisect(edges, chain[-1].last)] - 1,
            )
            self._stand_ins.update(dict.fromkeys(chain, replace(chain[0], first=first, last=last)))
