"""Every CPU kernel. setup.py builds this one body for each instruction set and floating-point type.

A public function takes a kernel's arguments as a dict, and returns a command for `runtime.Program`.
Inline functions are always inlined, so passing one a constant specialises it.
"""

from libc.math cimport INFINITY, log, pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .context cimport Context, Extent, Ref, Routine, Span, all_rows, my_rows, resolve, share
from .simd cimport *

ctypedef Py_ssize_t size


cdef inline real* at(const Context* now, Ref ref) noexcept nogil:
    return <real*>resolve(now, ref)


cdef inline real* moved(const real* pointer, size elements) noexcept nogil:
    """pointer + elements, or NULL for an operand that is absent."""
    return <real*>pointer + elements if pointer else NULL


cdef tuple command(Routine routine, const void* arguments, size nbytes):
    return <size_t>routine, (<const char*>arguments)[:nbytes]


include "rows.pxi"
include "functions.pxi"
include "tile.pxi"
include "ending.pxi"
include "amx.pxi"
include "product.pxi"
include "amx_cut.pxi"
include "amx_product.pxi"
include "sparse.pxi"
include "balancing.pxi"
include "pairs.pxi"
include "narrow.pxi"
include "dense.pxi"
include "pool.pxi"
include "winograd.pxi"
include "amx_conv.pxi"
include "conv.pxi"
include "planes.pxi"
include "norm.pxi"
include "layer_norm.pxi"
include "pointwise.pxi"
include "strided.pxi"
include "typed.pxi"
include "sequence.pxi"
include "coding.pxi"
include "cells.pxi"
include "grid.pxi"
include "recurrent.pxi"
include "recurrent_backward.pxi"
include "loss.pxi"
include "update.pxi"
