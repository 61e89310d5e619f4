"""Which ops overwrite which storages, and the orderings that keep each read the same."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from linearize.graph.arrays import Arrays, Csr, Ints
from linearize.graph.memory import steps_of

Mask = NDArray[np.bool_]


class Hazards(NamedTuple):
    """Every run of `before[i]` must precede every run of `after[i]`, for the sake of `root[i]`."""

    before: Ints
    after: Ints
    root: Ints


def declared_writes(arrays: Arrays, recomputable: Mask) -> Csr:
    """Return, by root tensor, the ops that write in place.

    An op that is not recomputable writes each storage of which it outputs an alias. If it has no
    output at all, it runs for its effect, and may write anything that it reads.
    """
    inputs, outputs = arrays.columns.inputs, arrays.columns.outputs
    ops = np.concatenate([outputs.rows(), inputs.rows()])
    roots = arrays.tensor_root[np.concatenate([outputs.items, inputs.items])]
    silent = outputs.lengths()[inputs.rows()] == 0
    writes = np.concatenate([np.ones(len(outputs.items), bool), silent])
    writes &= ~recomputable[ops] & (arrays.tensor_producer[roots] != ops)
    return Csr.from_pairs(roots[writes], ops[writes], len(arrays.tensor_root))


def possible_writes(arrays: Arrays, recomputable: Mask) -> Csr:
    """Return the declared writes, and those that a graph may leave unsaid.

    Batch norm updates its running statistics without returning them. So an op that is not
    recomputable is taken to write each persistent tensor and graph input that it reads. That
    matters only where a recomputable op reads the same storage.
    """
    declared, inputs = declared_writes(arrays, recomputable), arrays.columns.inputs
    ops, roots = inputs.rows(), arrays.tensor_root[inputs.items]
    state = arrays.columns.persistent[roots] | (arrays.tensor_producer[roots] < 0)
    hidden = state & ~recomputable[ops] & np.isin(roots, roots[recomputable[ops]])
    return Csr.from_pairs(
        np.concatenate([declared.rows(), roots[hidden]]),
        np.concatenate([declared.items, ops[hidden]]),
        len(arrays.tensor_root),
    )


def hazards_of(arrays: Arrays, writes: Csr, order: Ints) -> Hazards:
    """Keep each use of a written storage between the writes around it in `order`."""
    inputs, step = arrays.columns.inputs, steps_of(order)
    roots = arrays.tensor_root[inputs.items]
    written = writes.lengths()[roots] > 0
    write_keys = np.sort((writes.rows().astype(np.int64) << 32) | step[writes.items])
    read_keys = (roots[written].astype(np.int64) << 32) | step[inputs.rows()[written]]
    read_keys = np.setdiff1d(read_keys, write_keys)
    fenced = np.concatenate([[-1], write_keys, [-1]])
    slot = np.searchsorted(write_keys, read_keys)
    before = np.concatenate([write_keys[:-1], fenced[slot], read_keys])
    after = np.concatenate([write_keys[1:], read_keys, fenced[slot + 1]])
    same = before >> 32 == after >> 32
    before, after = before[same], after[same]
    return Hazards(order[before & 0xFFFFFFFF], order[after & 0xFFFFFFFF], before >> 32)
