# A kernel's view of a `Problem`, whose docstring explains the fields.

from linearize._kernels.base cimport i32, i64, int32s, int64s, p32, p64

cdef struct Rows:
    p32 ptr
    p32 items

cdef struct Dag:
    i32 count
    i32 group_count
    i64 base
    p64 hill
    p64 delta
    p64 refund
    Rows preds
    Rows succs
    Rows users
    Rows groups


cdef inline Rows rows_of(object csr) except *:
    return Rows(int32s(csr.ptr), int32s(csr.items))


cdef inline Dag dag_of(object problem) except *:
    # The caller keeps the problem alive.
    return Dag(
        len(problem.hill),
        len(problem.refund),
        problem.base,
        int64s(problem.hill),
        int64s(problem.delta),
        int64s(problem.refund),
        rows_of(problem.preds),
        rows_of(problem.succs),
        rows_of(problem.users),
        rows_of(problem.groups),
    )


cdef inline i32 degree(Rows rows, i32 row) noexcept nogil:
    return rows.ptr[row + 1] - rows.ptr[row]
