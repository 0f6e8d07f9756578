# What a command is told when it runs, and how it finds its memory and its share of the work.

from libc.stdint cimport uint32_t, uint64_t

# An address that is settled at run time: the number of a base above BASE_SHIFT bits of byte offset.
# Base 0 is the null pointer, so a plain address is a Ref, and the Ref 0 means "absent".
ctypedef uint64_t Ref

cdef enum:
    BASE_SHIFT = 48
    MOST_BASES = 1024

cdef struct Context:
    int thread
    int threads
    Py_ssize_t chunk  # which batch or chunk of the run this is
    Py_ssize_t events  # how many events it has
    Py_ssize_t batch  # how many a full training batch has
    uint32_t seed
    uint32_t step  # steps of the network so far
    double count  # steps of the optimiser, this one included
    double rate
    double corrections[2]  # Adam's, for this step; the first is 0 until an update has worked them out
    void* job
    void (*barrier)(Context*) noexcept nogil
    char* bases[MOST_BASES]

ctypedef void (*Routine)(const void* arguments, Context* now) noexcept nogil

# A number of rows: `fixed`, or `per_event` times the live events.
cdef struct Extent:
    Py_ssize_t fixed
    Py_ssize_t per_event

cdef struct Span:
    Py_ssize_t first
    Py_ssize_t count


cdef inline void* resolve(const Context* now, Ref ref) noexcept nogil:
    return <void*>(<size_t>now.bases[ref >> BASE_SHIFT] + (ref & ((<Ref>1 << BASE_SHIFT) - 1)))


cdef inline Span share(Py_ssize_t total, Py_ssize_t unit, int rank, int size) noexcept nogil:
    """One of `size` nearly equal parts of `total`, cut at multiples of `unit`."""
    if size == 1:
        return Span(0, total)
    cdef Py_ssize_t units = (total + unit - 1) // unit
    cdef Py_ssize_t first = min(total, (units * rank + size - 1) // size * unit)
    return Span(first, min(total, (units * (rank + 1) + size - 1) // size * unit) - first)


cdef inline Py_ssize_t all_rows(const Context* now, Extent rows) noexcept nogil:
    return rows.fixed + rows.per_event * now.events


cdef inline Span my_rows(const Context* now, Extent rows) noexcept nogil:
    """A thread has the same events in every command, which is why most commands need no barrier between them."""
    cdef Span mine = share(now.events if rows.per_event else rows.fixed, 1, now.thread, now.threads)
    return Span(mine.first * rows.per_event, mine.count * rows.per_event) if rows.per_event else mine
