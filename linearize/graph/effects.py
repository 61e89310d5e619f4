"""What ops do besides making their outputs, and the precedence that follows from it.

| an op says | and so |
|---|---|
| `writes=[t]` | each other use of `t`'s storage stays on its side of the write |
| `effect="random"` or `"ordered"` | it keeps its place among all such ops |
| `effect="barrier"` | no op crosses it |

This is a compiler's dependence analysis: read after write, write after read, write after write.
The last two rows reduce to the first. Random and ordered ops write one imaginary storage, and a
barrier writes another that every op reads. In any order that keeps these hazards, each read
follows the same write as in the listed order, so each op computes the same.

An op with a write or an effect runs once, unless it is `replayable`: then the runtime can repeat
its results without them, as by saving a generator's state, and its copies have neither.
"""

from typing import NamedTuple

import numpy as np

from linearize.errors import GraphError
from linearize.graph.columns import EFFECTS, Columns
from linearize.graph.csr import Ints, Mask, components, keys

_BARRIER = EFFECTS.index("barrier")

Uses = tuple[Ints, Ints]  # ops, and beside each the tensor or storage that it reads or writes


class Hazards(NamedTuple):
    """The op `before[i]` must precede the op `after[i]`, for the sake of the storage `place[i]`."""

    before: Ints
    after: Ints
    place: Ints


def declared(columns: Columns) -> Mask:
    """Return a mask of the ops that declare a write or an effect."""
    return (columns.writes.lengths() > 0) | (columns.effect > 0)


def repeatable(columns: Columns) -> Mask:
    """Return a mask of the ops that may run a second time."""
    return columns.recomputable & (columns.replayable | ~declared(columns))


def precedence(columns: Columns, root: Ints, order: Ints) -> Hazards:
    """Return the hazards of all declared writes and effects, when the ops run in `order`."""
    readers, read = columns.inputs.rows(), columns.inputs.items
    writers, written = columns.writes.rows(), columns.writes.items
    if (unread := ~np.isin(keys(writers, written), keys(readers, read))).any():
        op, tensor = writers[unread][0], written[unread][0]
        raise GraphError(
            f"op {columns.op_names[op]!r} writes {columns.tensor_names[tensor]!r}, which is not "
            "its input; list it among the inputs too"
        )
    place, state = places(columns, root), len(root)  # the imaginary storages come after the real
    acting = np.flatnonzero(columns.effect)
    imaginary = state + (columns.effect[acting] == _BARRIER)
    return hazards(
        (np.append(readers, order), np.append(place[read], np.full(len(order), state + 1))),
        (np.append(writers, acting), np.append(place[written], imaginary)),
        order,
    )


def places(columns: Columns, root: Ints) -> Ints:
    """Give each tensor a number that it shares with all whose storage is, or may be, the same."""
    linked = np.flatnonzero(columns.may_alias >= 0)
    return components(len(root), root[linked], root[columns.may_alias[linked]])[root]


def hazards(reads: Uses, writes: Uses, order: Ints) -> Hazards:
    """Keep the writes to each storage in `order`, and each read between the two around it."""
    step = np.argsort(order)
    write_keys = np.unique(keys(writes[1], step[writes[0]]))
    exposed = np.isin(reads[1], writes[1])
    read_keys = np.setdiff1d(keys(reads[1][exposed], step[reads[0][exposed]]), write_keys)
    fenced = np.concatenate([[-1], write_keys, [-1]])
    slot = np.searchsorted(write_keys, read_keys)
    before = np.concatenate([write_keys[:-1], fenced[slot], read_keys])
    after = np.concatenate([write_keys[1:], read_keys, fenced[slot + 1]])
    same = before >> 32 == after >> 32
    before, after = before[same], after[same]
    return Hazards(order[before & 0xFFFFFFFF], order[after & 0xFFFFFFFF], before >> 32)


def lasting_writes(columns: Columns, root: Ints, producer: Ints, *, hidden: bool = False) -> Uses:
    """Return the ops that write and run only once, each with a tensor that it writes.

    Version 1 of the format has only `recomputable: false` to hint at a write. Such an op, if it
    declares nothing, is assumed to write each storage of which it outputs an alias, or all that
    it reads if it has no output. That limits recomputation, but is no precedence.

    With `hidden`, it is also assumed to write the persistent tensors and graph inputs that it
    reads, as batch norm does its statistics, wherever an op that may run again reads them too.
    """
    inputs, outputs, writes = columns.inputs, columns.outputs, columns.writes
    again, vague = repeatable(columns), ~columns.recomputable & ~declared(columns)
    readers, read = inputs.rows(), root[inputs.items]
    suspect = outputs.lengths()[readers] == 0
    if hidden:
        state = columns.persistent[read] | (producer[read] < 0)
        suspect |= state & np.isin(read, read[again[readers]])
    ops = np.concatenate([readers, outputs.rows(), writes.rows()])
    tensors = root[np.concatenate([inputs.items, outputs.items, writes.items])]
    chosen = np.concatenate(
        [suspect & vague[readers], vague[outputs.rows()], ~again[writes.rows()]]
    )
    chosen &= producer[tensors] != ops
    return ops[chosen], tensors[chosen]
