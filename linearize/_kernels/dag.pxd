# A kernel's view of a `Problem`, whose docstring explains the fields.

from linearize._kernels.base cimport Rows, i32, i64, int64s, p64, rows_of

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


cdef inline Dag dag_of(object problem) except *:
    # The caller keeps the problem alive.
    cdef i32 count = len(problem.hill)
    cdef i32 group_count = len(problem.refund)
    return Dag(
        count,
        group_count,
        problem.base,
        int64s(problem.hill, count),
        int64s(problem.delta, count),
        int64s(problem.refund, group_count),
        rows_of(problem.preds, count),
        rows_of(problem.succs, count),
        rows_of(problem.users, group_count),
        rows_of(problem.groups, count),
    )
