"""The processes that train one network: a single one, or the ranks of an MPI communicator."""

import contextlib
import os
import socket
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ..errors import Error, OptionError, require
from ..records import Array

_Value = TypeVar("_Value")
_Failure = TypeVar("_Failure", bound=BaseException)


class Team:
    """Every rank must make the same calls in the same order."""

    def __init__(self, comm: Any = None) -> None:
        self.comm, self.rank, self.size = comm, 0, 1
        self._shared: BaseException | None = None
        if comm is not None:
            self._mpi = require("mpi4py.MPI", "mpi")
            if not isinstance(comm, self._mpi.Intracomm) or not comm:
                raise OptionError(f"comm must be a communicator of mpi4py, such as MPI.COMM_WORLD, not {comm!r}")
            self.rank, self.size = comm.Get_rank(), comm.Get_size()

    def gather(self, value: _Value) -> list[_Value]:
        """Each rank's value."""
        return self.comm.allgather(value) if self.size > 1 else [value]

    def first(self, value: _Value) -> _Value:
        """The value of rank 0."""
        return self.comm.bcast(value) if self.size > 1 else value

    def add(self, array: Array) -> None:
        """Replace an array by its sum over the ranks."""
        self.comm.Allreduce(self._mpi.IN_PLACE, array)

    def neighbours(self) -> tuple[int, int]:
        """This rank's number among those on its machine, and how many of them may run on its cores."""
        host, cores = socket.gethostname(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        local = {rank: theirs for rank, (name, theirs) in enumerate(self.gather((host, cores))) if name == host}
        return list(local).index(self.rank), sum(not cores.isdisjoint(theirs) for theirs in local.values())

    def shared(self, failure: _Failure) -> _Failure:
        """Mark an exception as one that all ranks raise at this point, so that none is left waiting."""
        self._shared = failure
        return failure

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A block without communication. Bad input or a file error on one rank is raised on all."""
        failure = None
        try:
            yield
        except (Error, OSError) as error:
            if self.size == 1:
                raise
            failure = type(error), str(error)
        for rank, found in enumerate(self.gather(failure)):
            if found:
                raise self.shared(found[0](f"rank {rank}: {found[1]}"))

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A block in which an exception of one rank alone ends the job, since the others would wait for ever."""
        try:
            yield
        except BaseException as error:
            if self.size > 1 and error is not self._shared:
                print(f"rank {self.rank} failed, which ends the job:\n{traceback.format_exc()}", file=sys.stderr)
                sys.stderr.flush()
                self.comm.Abort(1)
            raise


def dealt(counts: Sequence[int], rank: int, firsts: Array) -> Array:
    """How many of a rank's events are among the first so many of all ranks' events.

    Event i of a rank with n events stands at (i + 1/2) / n in the common order, and the lower rank goes first. So all
    shares run out together, and the shares x[rank::size] fall back into the order of x.
    """
    own = counts[rank]
    low, high = np.zeros_like(firsts), np.minimum(firsts, own)
    while (open_ := low < high).any():
        middle = (low + high) // 2
        ahead = sum(((2 * middle + 1) * n + own - (other >= rank)) // (2 * own) for other, n in enumerate(counts))
        inside = open_ & (ahead < firsts)
        low, high = np.where(inside, middle + 1, low), np.where(inside, high, middle)
    return low
