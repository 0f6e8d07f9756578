"""Compiles in many processes at once, and then measures in whichever is asked."""

import contextlib
import multiprocessing
import queue
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

_measures = {}


@contextlib.contextmanager
def in_workers(prepared, jobs, count):
    """Starts `prepared(*job)` for each job, and gives an iterator over functions that call the results."""
    context, idle = multiprocessing.get_context("spawn"), queue.SimpleQueue()

    def placed(job):
        worker = idle.get()
        try:
            worker.submit(_prepare, prepared, job).result()
        finally:
            idle.put(worker)
        return lambda: worker.submit(_measure, job).result()

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(count) as threads:
        for _ in range(count):
            idle.put(stack.enter_context(ProcessPoolExecutor(1, context)))
        yield threads.map(placed, jobs)


def _prepare(prepared, job):
    _measures[job] = prepared(*job)


def _measure(job):
    return _measures.pop(job)()
