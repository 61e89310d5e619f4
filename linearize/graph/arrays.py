"""The frozen array form of a graph, on which every solver works, and the checks that build it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linearize._kernels.topology import group_pairs, row_numbers, sort_by_rank
from linearize.errors import GraphError

Ints = NDArray[Any]

MAX_TOTAL_BYTES = 1 << 62  # so that the sum of any two steps fits in an int64


class Csr(NamedTuple):
    """Rows of int32 items: row `i` is `items[ptr[i]:ptr[i + 1]]`."""

    ptr: Ints
    items: Ints

    @classmethod
    def from_lengths(cls, lengths: Ints, items: Ints) -> "Csr":
        ptr = np.zeros(len(lengths) + 1, np.int32)
        np.cumsum(lengths, out=ptr[1:])
        return cls(ptr, np.ascontiguousarray(items, np.int32))

    @classmethod
    def from_pairs(cls, rows: Ints, items: Ints, count: int) -> "Csr":
        """Group `(row, item)` pairs into `count` sorted rows, without repeats."""
        rows, items = (np.ascontiguousarray(column, np.int32) for column in (rows, items))
        return cls(*group_pairs(rows, items, count))

    def lengths(self) -> Ints:
        return self.ptr[1:] - self.ptr[:-1]

    def rows(self) -> Ints:
        """The row of each item."""
        return row_numbers(self.ptr)

    def row(self, index: int) -> Ints:
        return self.items[self.ptr[index] : self.ptr[index + 1]]

    def take(self, rows: Ints) -> "Csr":
        """Return these rows, in this order."""
        starts = self.ptr[rows]
        lengths = self.ptr[rows + 1] - starts
        shifts = np.repeat(starts - np.cumsum(lengths, dtype=np.int32) + lengths, lengths)
        return Csr.from_lengths(
            lengths, self.items[shifts + np.arange(len(shifts), dtype=np.int32)]
        )

    def transposed(self, count: int) -> "Csr":
        return Csr.from_pairs(self.items, self.rows(), count)


@dataclass(frozen=True, eq=False)
class Columns:
    """Everything that a graph says about memory, with ops and tensors as their positions."""

    op_names: Sequence[Hashable]
    tensor_names: Sequence[Hashable]
    inputs: Csr  # op -> tensors
    outputs: Csr  # op -> tensors
    after: Csr  # op -> ops
    workspace: Ints
    cost: NDArray[np.float64]
    size: Ints  # by tensor
    alias_of: Ints  # -1 for a tensor that owns its storage
    persistent: NDArray[np.bool_]
    results: Ints  # the graph's outputs


@dataclass(frozen=True, eq=False)
class Arrays:
    """Ops, numbered in the given order, and the storages that count towards the peak.

    Indices are int32 and bytes int64. Persistent and untouched storages are left out.
    """

    columns: Columns
    preds: Csr  # op -> ops that must run first, by data or control
    succs: Csr
    touches: Csr  # op -> storages of which it reads or produces a tensor
    users: Csr  # storage -> ops that touch it, its producer included
    size: Ints  # by storage
    producer: Ints  # -1 for a graph input
    kept: Ints  # 1 if it lives to the end
    root: Ints  # the tensor that owns it
    tensor_root: Ints  # by tensor: the tensor that owns its storage
    tensor_storage: Ints  # by tensor: its storage, or -1 if that does not count
    tensor_producer: Ints
    given: Ints  # the given order; if that is not topological, the nearest one that is

    @property
    def op_count(self) -> int:
        return len(self.given)

    @property
    def workspace(self) -> Ints:
        return self.columns.workspace

    @cached_property
    def op_index(self) -> dict[Hashable, int]:
        return dict(zip(self.columns.op_names, range(self.op_count), strict=True))

    def op_names(self, ops: Ints) -> list[Hashable]:
        """Translate op numbers to the caller's names."""
        return list(map(self.columns.op_names.__getitem__, ops.tolist()))

    def storage_names(self, storages: Ints) -> list[Hashable]:
        """Translate storage numbers to the names of their root tensors."""
        return list(map(self.columns.tensor_names.__getitem__, self.root[storages].tolist()))


def freeze(columns: Columns) -> Arrays:
    """Resolve aliases and edges, in O(E log E). Raise GraphError if the graph is malformed."""
    op_count = len(columns.op_names)
    inputs, outputs, after = columns.inputs, columns.outputs, columns.after
    readers, writers = inputs.rows(), outputs.rows()
    producer = _producers(columns, writers)
    root = _roots(columns)
    _check_total(columns)

    sources = producer[inputs.items]
    preds = Csr.from_pairs(
        np.concatenate([readers[sources >= 0], after.rows()]),
        np.concatenate([sources[sources >= 0], after.items]),
        op_count,
    )
    succs = preds.transposed(op_count)
    given = np.arange(op_count, dtype=np.int32)
    if (preds.items >= preds.rows()).any():
        given = sort_by_rank(succs.ptr, succs.items, given)
        if len(given) < op_count:
            raise _cycle_error(columns.op_names, preds, given)

    touched = root[np.concatenate([inputs.items, outputs.items])]
    kept = np.zeros(len(root), bool)
    kept[root[columns.results]] = True
    counts = kept.copy()
    counts[touched] = True
    counts &= ~columns.persistent
    owners = np.flatnonzero(counts).astype(np.int32)
    storage = np.full(len(root), -1, np.int32)
    storage[owners] = np.arange(len(owners))
    counted = counts[touched]
    touches = Csr.from_pairs(
        np.concatenate([readers, writers])[counted], storage[touched[counted]], op_count
    )
    return Arrays(
        columns=columns,
        preds=preds,
        succs=succs,
        touches=touches,
        users=touches.transposed(len(owners)),
        size=columns.size[owners],
        producer=producer[owners],
        kept=kept[owners].astype(np.int32),
        root=owners,
        tensor_root=root,
        tensor_storage=storage[root],
        tensor_producer=producer,
        given=given,
    )


def _producers(columns: Columns, writers: Ints) -> Ints:
    made = columns.outputs.items
    twice = np.flatnonzero(np.bincount(made) > 1)
    if len(twice):
        first, second = (columns.op_names[op] for op in writers[made == twice[0]][:2])
        raise GraphError(
            f"tensor {columns.tensor_names[twice[0]]!r} is produced twice, by op {first!r} and op "
            f"{second!r}; give an in-place result its own name, with alias_of"
        )
    producer = np.full(len(columns.tensor_names), -1, np.int32)
    producer[made] = writers
    return producer


def _roots(columns: Columns) -> Ints:
    alias_of = columns.alias_of
    root = np.where(alias_of < 0, np.arange(len(alias_of), dtype=np.int32), alias_of)
    for _ in range(len(root).bit_length() + 1):  # each round doubles the links followed
        if (alias_of[root] < 0).all():
            return root
        root = root[root]
    loop = [int(root[np.argmax(alias_of[root] >= 0)])]
    while (tensor := int(alias_of[loop[-1]])) != loop[0]:
        loop.append(tensor)
    ring = _ring([columns.tensor_names[tensor] for tensor in loop])
    raise GraphError(f"the aliases form a loop: {ring}; one of these tensors must own its storage")


def exact_sum(sizes: Ints) -> int:
    """Add up sizes whose total may not fit in an int64."""
    return (int((sizes >> 31).sum()) << 31) + int((sizes & 0x7FFFFFFF).sum())


def total_bytes(columns: Columns) -> int:
    """Return the sum of all sizes and workspaces, which `MAX_TOTAL_BYTES` limits."""
    return exact_sum(np.concatenate([columns.size[columns.alias_of < 0], columns.workspace]))


def _check_total(columns: Columns) -> None:
    if (total := total_bytes(columns)) > MAX_TOTAL_BYTES:
        largest = columns.tensor_names[int(columns.size.argmax())] if columns.size.any() else None
        hint = "" if largest is None else f"; the largest tensor is {largest!r}"
        raise GraphError(
            f"sizes and workspaces add up to {total:,} bytes, which would overflow "
            f"the limit of 2**62{hint}"
        )


def _cycle_error(names: Sequence[Hashable], preds: Csr, sortable: Ints) -> GraphError:
    """Each op that could not be sorted waits for another, so walking back must close a cycle."""
    stuck = np.ones(len(names), bool)
    stuck[sortable] = False
    waits_for = np.empty(len(names), np.int32)
    blocking = stuck[preds.items]
    waits_for[preds.rows()[blocking]] = preds.items[blocking]
    op, walked = int(stuck.argmax()), dict[int, int]()
    while op not in walked:
        walked[op] = len(walked)
        op = int(waits_for[op])
    cycle = [op, *reversed(list(walked)[walked[op] + 1 :])]
    return GraphError(f"the ops form a cycle: {_ring([names[op] for op in cycle])}")


def _ring(names: Sequence[Hashable]) -> str:
    shown = [repr(name) for name in names[:12]]
    if len(names) > len(shown):
        shown.append(f"({len(names) - len(shown):,} more)")
    return " -> ".join([*shown, shown[0]])
