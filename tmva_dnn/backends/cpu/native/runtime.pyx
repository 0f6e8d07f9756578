"""Runs flat lists of commands without the GIL, chunk of events by chunk, on one thread or a team."""

import os

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport uint32_t
from libc.stdlib cimport calloc, free
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from .context cimport BASE_SHIFT, MOST_BASES, Context, Routine, share
from .simd cimport FLUSH_DENORMALS, float_mode, float_mode_set, spin_pause

cnp.import_array()

# The bases that every program has. The caller's tensors follow, and then any further ways into the private arena.
cpdef enum:
    PRIVATE = 1
    SCRATCHPAD = 2
    WORKSPACE = 3
    FIRST_TENSOR = 4
    MOST_THREADS = 1024

cdef enum:
    BRIEF_SHARE = 8  # a call is brief if so many of them are not worth a thread: a few microseconds
    MOST_CONVERTED = 1 << 16  # elements of an input that a shortcut copies

REF_SHIFT = BASE_SHIFT
MOST_TENSORS = MOST_BASES - FIRST_TENSOR

include "team.pxi"
include "features.pxi"

cdef struct Command:
    Routine routine
    const void* arguments

# How far a base moves for each event, chunk and thread, and back for each event of the chunk that earlier threads have.
cdef struct Strides:
    Py_ssize_t event
    Py_ssize_t chunk
    Py_ssize_t thread
    Py_ssize_t others

cdef struct Job:
    Word next_chunk
    const Command* commands
    Py_ssize_t command_count
    const Strides* strides
    char** bases
    int base_count
    int given_count
    int team_size  # 1 if each thread takes whole chunks for itself
    Py_ssize_t events
    Py_ssize_t chunk_events
    Py_ssize_t batch
    uint32_t seed
    uint32_t first_step
    double steps_done
    const double* rates
    Crew* crew
    void* errors


cdef void team_barrier(Context* now) noexcept nogil:
    if now.threads > 1:
        meet((<Job*>now.job).crew, now.thread, now.threads)


cdef void work_on(void* argument, int thread) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Context now
    cdef Py_ssize_t i, start, others
    cdef Strides s
    cdef bint alone = job.team_size == 1, competes = alone and job.crew != NULL
    cdef unsigned long long mode = float_mode()
    float_mode_set(mode | FLUSH_DENORMALS)
    now.thread, now.threads = 0 if alone else thread, job.team_size
    now.batch, now.seed, now.job, now.barrier = job.batch, job.seed, job, team_barrier
    now.chunk = -1
    while True:
        now.chunk = atomic_add(&job.next_chunk.value, 1, IN_ORDER) if competes else now.chunk + 1
        start = now.chunk * job.chunk_events
        if start >= job.events:
            break
        now.events = min(job.chunk_events, job.events - start)
        now.step, now.count = job.first_step + now.chunk, job.steps_done + now.chunk + 1
        now.rate, now.corrections[0] = job.rates[now.chunk] if job.rates else 0, 0
        others = share(now.events, 1, now.thread, now.threads).first
        for i in range(job.base_count):
            s = job.strides[i]
            now.bases[i] = <char*>(
                <size_t>job.bases[i if i < job.given_count else <int>PRIVATE]
                + start * s.event + now.chunk * s.chunk + thread * s.thread - others * s.others
            )
        for i in range(job.command_count):
            job.commands[i].routine(job.commands[i].arguments, &now)
        team_barrier(&now)
    float_mode_set(mode)


cdef void run_barrier(const void* _arguments, Context* now) noexcept nogil:
    team_barrier(now)


cdef void run_callback(const void* function, Context* now) noexcept nogil:
    cdef Job* job = <Job*>now.job
    cdef unsigned long long mode = float_mode()
    if now.thread == 0:
        float_mode_set(mode & ~<unsigned long long>FLUSH_DENORMALS)
        with gil:
            try:
                bases = [<size_t>now.bases[i] for i in range(job.base_count)]
                (<object>function)(bases, now.events, now.seed, now.step, now.batch)
            except BaseException as error:
                (<list>job.errors).append(error)
        float_mode_set(mode)


BARRIER = (<size_t>run_barrier, b"")


def callback(function):
    """A command in which thread 0 calls function(bases, events, seed, step, batch) with the GIL."""
    return <size_t>run_callback, function


def address(cnp.ndarray array not None):
    return <size_t>array.data


def memory(size_t address, Py_ssize_t nbytes):
    return PyMemoryView_FromMemory(<char*>address, nbytes, PyBUF_WRITE)


@cython.final
cdef class Program:
    """An immutable list of commands, each a routine's address and its arguments. Any number of callers may run it.

    With a `team_size` above 1, that many threads go through every chunk together. Otherwise each thread that a
    run is given takes whole chunks. `strides` has the `Strides` of every base.
    """

    cdef Command* commands
    cdef Strides* strides
    cdef list owners
    cdef int base_count
    cdef int team_size

    def __cinit__(self, commands, strides, int team_size):
        self.owners, self.base_count, self.team_size = list(commands), len(strides), team_size
        self.commands = <Command*>calloc(len(self.owners) + 1, sizeof(Command))
        self.strides = <Strides*>calloc(self.base_count, sizeof(Strides))
        if not self.commands or not self.strides:
            raise MemoryError
        for i, (routine, arguments) in enumerate(self.owners):
            self.commands[i].routine = <Routine><size_t>routine
            self.commands[i].arguments = <void*><char*>arguments if type(arguments) is bytes else <void*>arguments
        for i, (event, chunk, thread, others) in enumerate(strides):
            self.strides[i] = Strides(event, chunk, thread, others)

    def __dealloc__(self):
        free(self.commands)
        free(self.strides)

    def run(
        self, arrays, Py_ssize_t events, Py_ssize_t chunk_events, int threads, state=None, rates=None, steps_done=0
    ):
        """`arrays` has a NumPy array or None for each base from PRIVATE to the last tensor.

        `rates` has a float64 for each chunk.
        """
        cdef Job job
        cdef char* bases[MOST_BASES]
        self.describe(&job, events, chunk_events)
        bases[0] = NULL
        job.given_count = min(len(arrays) + 1, self.base_count)
        for i in range(1, job.given_count):
            bases[i] = NULL if arrays[i - 1] is None else cnp.PyArray_BYTES(<cnp.ndarray?>arrays[i - 1])
        job.bases, job.steps_done = bases, steps_done
        if state is not None:
            job.seed, job.first_step, job.batch = state.seed & 0xFFFFFFFF, state.step & 0xFFFFFFFF, state.batch
        if rates is not None:
            job.rates = <double*>cnp.PyArray_DATA(<cnp.ndarray?>rates)
        self.execute(&job, threads, False)

    cdef inline void describe(self, Job* job, Py_ssize_t events, Py_ssize_t chunk_events) noexcept:
        job.commands, job.command_count, job.team_size = self.commands, len(self.owners), self.team_size
        job.strides, job.base_count = self.strides, self.base_count
        job.next_chunk.value, job.events, job.chunk_events = 0, events, chunk_events
        job.batch, job.seed, job.first_step, job.steps_done, job.rates, job.crew = 0, 0, 0, 0, NULL, NULL

    cdef execute(self, Job* job, int threads, bint brief):
        """A `brief` job keeps the GIL, since passing it on and getting it back would take as long."""
        cdef Team team
        cdef list errors = []
        job.errors = <void*>errors
        if threads == 1 and brief:
            work_on(job, 0)
        elif threads == 1:
            with nogil:
                work_on(job, 0)
        else:
            team = idle_teams.pop() if idle_teams else Team()
            try:
                team.grow(threads)
                job.crew = team.crew
                with nogil:
                    run_on(job.crew, threads, work_on, job)
            finally:
                idle_teams.append(team)
        if errors:
            raise errors[0]


cpdef (int, Py_ssize_t) deal(Py_ssize_t events, Py_ssize_t capacity, Py_ssize_t thread_events, int most_threads):
    """How many threads to use, with at least `thread_events` each, and the size of chunks that keep them even."""
    if 0 < events <= capacity and events < 2 * thread_events:
        return 1, events
    cdef int threads = max(1, min(most_threads, events // thread_events))
    cdef Py_ssize_t chunks = max(1, (events + threads * capacity - 1) // (threads * capacity)) * threads
    return threads, max(1, (events + chunks - 1) // chunks)


@cython.final
cdef class Spares:
    """The arenas that no caller is using. One stays out of the list, which would reallocate at every call."""

    cdef object first
    cdef list others

    def __cinit__(self):
        self.others = []

    cpdef take(self):
        """An arena, or None."""
        arena, self.first = self.first, None
        return self.others.pop() if arena is None and self.others else arena

    cpdef give(self, arena):
        if self.first is None:
            self.first = arena
        else:
            self.others.append(arena)


cdef inline bint per_event(cnp.ndarray like) noexcept:
    return like.ndim and not like.shape[0]


cdef inline bint is_real(int kind) noexcept:
    return kind == cnp.NPY_FLOAT or kind == cnp.NPY_DOUBLE


cdef cnp.ndarray converted(cnp.ndarray x, int kind):
    """A few numbers as a contiguous array of reals, or None. NumPy would warn of those that become infinite."""
    cdef cnp.npy_intp i, count = cnp.PyArray_SIZE(x)
    if count > MOST_CONVERTED or not is_real(kind) or not (is_real(cnp.PyArray_TYPE(x)) or cnp.PyArray_ISINTEGER(x)):
        return None
    if kind == cnp.NPY_DOUBLE or cnp.PyArray_TYPE(x) != cnp.NPY_DOUBLE:
        return cnp.PyArray_FROM_OTF(x, kind, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)
    x = cnp.PyArray_FROM_OTF(x, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray y = cnp.PyArray_SimpleNew(x.ndim, x.shape, kind)
    cdef const double* source = <double*>x.data
    cdef float* target = <float*>y.data
    for i in range(count):
        target[i] = <float>source[i]
    return y


@cython.final
cdef class Shortcut:
    """Calls a program, or gives None if an argument needs Python's help.

    `arenas` are those that its owner has made. `inputs` and `outputs` are examples, with no rows if they are per event.
    It takes on the counts of `events`, and hands larger ones to `more`, once that is set. With a `thread_events` of 0,
    chunks are as large as they may be, and otherwise as `deal` has them.
    """

    cdef Program program
    cdef Spares arenas
    cdef tuple inputs, outputs
    cdef Py_ssize_t least, most, capacity, thread_events, private_offset
    cdef int threads
    cdef object owner
    cdef public Shortcut more

    def __cinit__(self, owner, program, arenas, inputs, outputs, events, sharing, private_offset):
        self.owner, self.program, self.arenas, self.inputs, self.outputs = owner, program, arenas, inputs, outputs
        self.least, self.most, self.private_offset = events.start, events.stop - 1, private_offset
        self.capacity, self.thread_events, self.threads = sharing

    def only(self, x, /):
        """The only output from the only input."""
        cdef PyObject* given = <PyObject*>x
        return self.call(&given, 1, None, None)

    def run(self, list given):
        """All outputs. Inputs that had to be converted are replaced in the list."""
        outputs = []
        return None if self.call(PySequence_Fast_ITEMS(given), len(given), given, outputs) is None else outputs

    cdef call(self, PyObject** given, Py_ssize_t count, list inputs, list outputs):
        """Returns the last output. With several inputs or outputs, `inputs` holds `given` and `outputs` collects."""
        cdef char* bases[MOST_BASES]
        cdef cnp.npy_intp[64] shape
        cdef cnp.ndarray x, like
        cdef Py_ssize_t i, events = -1
        cdef int axis, threads
        if len(self.inputs) != count:
            return None
        for i in range(count):
            if not cnp.PyArray_CheckExact(<object>given[i]):
                return None
            x, like = <cnp.ndarray>given[i], <cnp.ndarray>self.inputs[i]
            if x.ndim != like.ndim:
                return None
            if events < 0 and per_event(like):
                events = x.shape[0]
            for axis in range(x.ndim):
                if x.shape[axis] != (like.shape[axis] if axis or not per_event(like) else events):
                    return None
        events = 1 if events < 0 else events
        cdef Shortcut more = self.more if events > self.most else None
        if more is not None:
            return more.call(given, count, inputs, outputs)
        if not self.least <= events <= self.most:
            return None
        cdef cnp.ndarray copy
        for i in range(count):
            x, like = <cnp.ndarray>given[i], <cnp.ndarray>self.inputs[i]
            if cnp.PyArray_TYPE(x) != cnp.PyArray_TYPE(like) or not cnp.PyArray_ISCARRAY_RO(x):
                x = copy = converted(x, cnp.PyArray_TYPE(like))
                if x is None:
                    return None
                if inputs is not None:
                    inputs[i] = copy
            bases[<int>FIRST_TENSOR + i] = x.data
        for i in range(len(self.outputs)):
            like = <cnp.ndarray>self.outputs[i]
            for axis in range(like.ndim):
                shape[axis] = like.shape[axis] if axis or not per_event(like) else events
            x = cnp.PyArray_SimpleNew(like.ndim, shape, cnp.PyArray_TYPE(like))
            if outputs is not None:
                outputs.append(x)
            bases[<int>FIRST_TENSOR + count + i] = x.data
        cdef cnp.ndarray arena = <cnp.ndarray>self.arenas.take()
        if arena is None:
            return None
        bases[0], bases[<int>WORKSPACE] = NULL, NULL
        bases[<int>PRIVATE], bases[<int>SCRATCHPAD] = arena.data + self.private_offset, arena.data
        cdef Job job
        self.program.describe(&job, events, min(events, self.capacity))
        threads, job.bases, job.given_count = job.team_size, bases, FIRST_TENSOR + count + len(self.outputs)
        if threads == 1 and self.thread_events:
            threads, job.chunk_events = deal(events, self.capacity, self.thread_events, self.threads)
        try:
            self.program.execute(&job, threads, events * BRIEF_SHARE < self.thread_events)
        finally:
            self.arenas.give(arena)
        return x
