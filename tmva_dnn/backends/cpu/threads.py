"""The one rule for how many threads to use."""

import contextlib
import functools
import math
import os
from pathlib import Path

THREAD_WORK = 750_000
"""The multiply-adds that a thread must have to do before it is worth its barriers."""


def available() -> int:
    """The cores that this process may use, given its affinity, its container's quota and OMP_NUM_THREADS.

    Batch systems set that variable to a job's share of a machine.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return max(1, min(cores, *quotas(), int(asked) if asked.isdecimal() else cores))


@functools.cache
def quotas(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> list[int]:
    """The CPU quotas, in whole cores, of this process's control groups and their ancestors."""
    found = []
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):
                    quota, period = map(
                        int, " ".join((root / controllers / group / n).read_text() for n in files).split()
                    )
                    found += [math.ceil(quota / period)] if quota > 0 else []
    return found


def worthwhile(work: float, most: int) -> int:
    return int(max(1, min(most, work // THREAD_WORK)))
