"""Checks on the arrays that a compiler hands to `Graph.from_arrays`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from linearize.errors import GraphError
from linearize.graph.arrays import MAX_TOTAL_BYTES, Columns, Csr, Ints

Rows = tuple[ArrayLike, ArrayLike]


def checked_columns(
    sizes: ArrayLike,
    inputs: Rows,
    producers: ArrayLike | None,
    outputs: ArrayLike,
    alias_of: ArrayLike | None,
    persistent: ArrayLike | None,
    after: Rows | None,
    workspaces: ArrayLike | None,
    costs: ArrayLike | None,
) -> Columns:
    """Copy the arguments of `Graph.from_arrays` into columns, or name the entry that is wrong."""
    size = _whole("sizes", sizes, 0, MAX_TOTAL_BYTES)
    tensors = len(size)
    reads = _rows("inputs", inputs, tensors)
    ops = len(reads.ptr) - 1

    def optional(name: str, values: Any, length: int, default: int, low: int, high: int) -> Ints:
        if values is None:
            return np.full(length, default, np.int64)
        return _of_length(name, _whole(name, values, low, high), length)

    if producers is None:
        producers = np.arange(len(_of_length("sizes (without producers)", size, ops)))
    producer = optional("producers", producers, tensors, -1, -1, ops - 1)
    made = np.flatnonzero(producer >= 0)
    waits = _rows("after", (np.zeros(ops + 1), ()) if after is None else after, ops)
    _of_length("the offsets of after", waits.ptr, ops + 1)
    cost = np.ones(ops) if costs is None else _of_length("costs", _numbers("costs", costs), ops)
    if not ((cost >= 0) & np.isfinite(cost)).all():
        raise GraphError("costs must be finite and not negative")
    return Columns(
        op_names=range(ops),
        tensor_names=range(tensors),
        inputs=reads,
        outputs=Csr.from_pairs(producer[made], made, ops),
        after=waits,
        workspace=optional("workspaces", workspaces, ops, 0, 0, MAX_TOTAL_BYTES),
        cost=cost.astype(np.float64),
        size=size,
        alias_of=optional("alias_of", alias_of, tensors, -1, -1, tensors - 1).astype(np.int32),
        persistent=optional("persistent", persistent, tensors, 0, 0, 1).astype(bool),
        results=_whole("outputs", outputs, 0, tensors - 1).astype(np.int32),
    )


def _numbers(name: str, values: Any) -> Ints:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise GraphError(f"{name} must be a flat array of numbers that fit in 64 bits")
    return array


def _whole(name: str, values: Any, low: int, high: int) -> Ints:
    array = _numbers(name, values)
    good = (array >= low) & (array <= high)
    if array.dtype.kind == "f":
        good &= array == np.floor(array)
    if not good.all():
        at = int(good.argmin())
        raise GraphError(f"{name}[{at}] is {array[at]}, not a whole number from {low} to {high}")
    return array.astype(np.int64)


def _of_length(name: str, array: Ints, length: int) -> Ints:
    if len(array) != length:
        raise GraphError(f"{name} has {len(array):,} entries, where {length:,} are needed")
    return array


def _rows(name: str, rows: Rows, limit: int) -> Csr:
    if len(rows) != 2:
        raise GraphError(f"{name} must be a pair of arrays, (offsets, indices)")
    items = _whole(f"the indices of {name}", rows[1], 0, limit - 1)
    ptr = _whole(f"the offsets of {name}", rows[0], 0, len(items))
    if not len(ptr) or ptr[0] != 0 or ptr[-1] != len(items) or (np.diff(ptr) < 0).any():
        raise GraphError(f"the offsets of {name} must rise from 0 to {len(items):,}")
    return Csr(ptr.astype(np.int32), items.astype(np.int32))
