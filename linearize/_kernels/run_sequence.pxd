# The state of `run_sequence.RunSequence`, which the annealer in `recompute.py` reads and edits.

cimport cython

from linearize._kernels.base cimport Rows, i32, i64, p32, p64
from linearize._kernels.containers cimport vector

cdef enum:
    FREE = -1  # the op of an unused run


cdef struct Run:
    i64 label  # rises along the sequence
    i64 taken  # the bytes allocated when it starts
    i64 freed  # and released when it ends
    i32 op
    i32 before
    i32 after
    i32 placed


cdef struct Span:
    i64 change  # in live bytes, across the span
    i64 top  # its highest step, above the bytes live at its start
    double soft_count  # the sum over its steps of exp((step - top) / softness); 0 if it has none


cdef struct Saved:
    i32 node
    Span span


cdef struct Mark:
    i32 edits
    i32 saved
    double cost


@cython.final
cdef class RunSequence:
    cdef object problem
    cdef Rows reads, makes, until, since
    cdef p32 maker, copyable
    cdef p64 size, workspace
    cdef double* op_cost
    cdef i32 head, tail, leaves, length, unmet
    cdef i64 work
    cdef double cost, hardness
    cdef vector[Run] run
    cdef vector[vector[i32]] runs_of, events
    cdef vector[i32] spare, edits, first, dirty, stale
    cdef vector[Span] tree
    cdef vector[Saved] saved

    cdef int load(self, p32 ops, i32 count, i32 room, double softness) except -1 nogil
    cdef i32 insert(self, i32 op, i32 anchor) except -2 nogil
    cdef int erase(self, i32 run) except -1 nogil
    cdef bint valid(self) noexcept nogil
    cdef int measure(self) except -1 nogil
    cdef Mark mark(self) noexcept nogil
    cdef int rewind(self, Mark mark) except -1 nogil
    cdef int commit(self) except -1 nogil
    cdef i32 find(self, i32 value, i64 label) noexcept nogil
    cdef i32 rank(self, i32 run) noexcept nogil
    cdef i32 run_from(self, i64 label) noexcept nogil
    cdef int _toggle(self, i32 run) except -1 nogil
    cdef int _toggle_event(self, i32 value, i32 event, i32 sign) except -1 nogil
    cdef int _touch(self, i32 run) except -1 nogil
    cdef Span _join(self, Span left, Span right) noexcept nogil
