"""The frozen form of a graph, on which every solver works, and the checks that build it.

Freezing follows aliases to their storages and gathers data edges, control edges and effects into
one precedence relation. A solver that respects `preds` therefore respects all three.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linearize._kernels.topology import sort_by_rank
from linearize.errors import GraphError
from linearize.graph import effects
from linearize.graph.columns import MAX_TOTAL_BYTES, Columns
from linearize.graph.csr import Csr, Ints, Realigned


@dataclass(frozen=True, eq=False)
class Arrays(Realigned):
    """Ops, numbered in the given order, and the storages that count towards the peak.

    Indices are int32 and bytes int64. Persistent and untouched storages are left out.
    """

    columns: Columns
    after: Csr  # op -> ops that must run first, by a control edge or because of an effect
    preds: Csr  # op -> those, and the producers of its inputs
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

    def footprints(self) -> Ints:
        """Return the bytes that each op needs by itself: what it touches, and its workspace."""
        own = self.workspace.copy()
        np.add.at(own, self.touches.rows(), self.size[self.touches.items])
        return own

    def write_hazards(self) -> effects.Hazards:
        """Return the hazards of `effects.lasting_writes`, by root tensor, in the given order."""
        inputs = self.columns.inputs
        writes = effects.lasting_writes(self.columns, self.tensor_root, self.tensor_producer)
        return effects.hazards((inputs.rows(), self.tensor_root[inputs.items]), writes, self.given)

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
    data = readers[sources >= 0], sources[sources >= 0]
    hint = ""
    if effects.declared(columns).any():
        # Control edges are left out here, so that adding one never changes what an op reads.
        listed = _sorted(columns, Csr.from_pairs(*data, op_count))
        hazards = effects.precedence(columns, root, listed)
        after = Csr.from_pairs(
            np.append(after.rows(), hazards.after), np.append(after.items, hazards.before), op_count
        )
        hint = "; writes and effects happen in the order in which the ops are listed"
    preds = Csr.from_pairs(
        np.append(data[0], after.rows()), np.append(data[1], after.items), op_count
    )
    succs = preds.transposed(op_count)
    given = _sorted(columns, preds, succs, hint)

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
        after=after,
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


def _sorted(columns: Columns, preds: Csr, succs: Csr | None = None, hint: str = "") -> Ints:
    """Return the listed order, with each op put off until it can run."""
    order = np.arange(len(columns.op_names), dtype=np.int32)
    if (preds.items >= preds.rows()).any():
        order = sort_by_rank(*(succs or preds.transposed(len(order))), order)
        if len(order) < len(columns.op_names):
            raise GraphError(
                f"the ops form a cycle: {_cycle(columns.op_names, preds, order)}{hint}"
            )
    return order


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


def _cycle(names: Sequence[Hashable], preds: Csr, sortable: Ints) -> str:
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
    return _ring([names[op] for op in cycle])


def _ring(names: Sequence[Hashable]) -> str:
    shown = [repr(name) for name in names[:12]]
    if len(names) > len(shown):
        shown.append(f"({len(names) - len(shown):,} more)")
    return " -> ".join([*shown, shown[0]])
