"""`train` as one of the processes that mpiexec or srun has started."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from ..errors import OptionError, require

_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


@contextlib.contextmanager
def world() -> Iterator[Any]:
    """The communicator of all ranks, or None in a lone process. An error ends every rank once it has been shown."""
    name, size = next(((name, os.environ[name]) for name in _SIZES if name in os.environ), ("", "1"))
    if size == "1":
        yield None
        return
    comm = require("mpi4py.MPI", "mpi").COMM_WORLD
    if str(comm.size) != size:
        raise OptionError(
            f"{name} is {size}, but mpi4py sees {comm.size} rank(s); use the launcher of its MPI library "
            "or, for separate jobs, set that variable to 1"
        )
    try:
        yield comm
    except Exception:
        require("mpi4py.run", "mpi").set_abort_status(1)
        raise
