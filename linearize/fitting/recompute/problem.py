"""A graph as the annealer sees it: ops that read and make values, with the views folded away.

A value is a storage, or a token of no size that orders the first runs of two ops. A view costs
no memory and must follow its storage wherever that is made again, so its readers read the
storage itself, and `rewrite` puts the views back.
"""

from dataclasses import dataclass
from functools import cached_property
from math import fsum

import numpy as np
from numpy.typing import NDArray

from linearize.graph import effects
from linearize.graph.arrays import MAX_TOTAL_BYTES, Arrays, exact_sum, total_bytes
from linearize.graph.csr import Csr, Ints, Mask, keys
from linearize.graph.memory import steps_of

_COPY_WEIGHT = 1e-3  # of the mean op's cost, added to each copy, so that none is pointless


@dataclass(frozen=True, eq=False)
class CopyProblem:
    """The ops are the graph's, in the starting order and without the folded views.

    Two more follow: a head that makes the graph's inputs, and a tail that reads its outputs. A
    *sequence* lists runs of these ops from head to tail, and each run reads the latest values.
    """

    arrays: Arrays
    hazards: effects.Hazards
    viewed: Ints  # by op of the graph: the tensor of which it is a view that can be redone, or -1
    original: Ints  # by op: its number in the graph
    reads: Csr  # op -> values
    makes: Csr
    until: Csr  # op -> writers that all its runs must precede
    since: Csr  # writer -> those ops
    workspace: Ints
    copy_cost: NDArray[np.float64]  # of a copy and its views, in the graph's unit
    cost: NDArray[np.float64]  # the same, in units of the mean op's cost
    copyable: Ints
    size: Ints  # by value
    maker: Ints

    @cached_property
    def weight(self) -> NDArray[np.float64]:
        """What the search charges for a copy."""
        return self.cost + _COPY_WEIGHT

    def weight_of(self, sequence: Ints) -> float:
        """What the search charges for all the copies in a sequence."""
        return fsum(self.weight * (np.bincount(sequence) - 1))

    def extra_cost(self, sequence: Ints) -> float:
        """The most that its copies cost; less if some of their views are never read."""
        return fsum(self.copy_cost * (np.bincount(sequence) - 1))

    def overflows(self, sequence: Ints) -> bool:
        """Whether the copies would take the graph's sizes past the limit on their sum."""
        made = self.workspace.copy()
        np.add.at(made, self.maker, self.size)
        copied = exact_sum(made[sequence]) - exact_sum(made)
        return total_bytes(self.arrays.columns) + copied > MAX_TOTAL_BYTES

    @property
    def start(self) -> Ints:
        """The sequence with no copies."""
        ops = len(self.original)
        return np.concatenate([[ops], np.arange(ops), [ops + 1]]).astype(np.int32)


def pose(arrays: Arrays, order: Ints) -> CopyProblem:
    """State the problem of copying ops so that each read sees what it sees in `order`."""
    columns, count, storages = arrays.columns, arrays.op_count, len(arrays.size)
    inputs, outputs, after = columns.inputs, columns.outputs, arrays.after
    hazards, recomputable, written = _effects(arrays, order)
    viewed, pinned = _views(arrays, recomputable & ~effects.declared(columns), written)
    copyable = recomputable & (viewed < 0)
    copyable[outputs.rows()[pinned[arrays.tensor_root[outputs.items]]]] = False

    too_large = arrays.size > MAX_TOTAL_BYTES - total_bytes(columns)  # for even one copy
    copyable[arrays.producer[too_large & (arrays.producer >= 0)]] = False

    # A view that no control edge names is folded into the op that makes what it looks at.
    folded = (viewed >= 0) & (after.lengths() == 0)
    folded[after.items] = False
    original = order[~folded[order]]
    head, tail = len(original), len(original) + 1
    number = np.full(count + 1, head, np.int32)  # the last entry answers for "no producer"
    number[original] = np.arange(head)
    for view in order[folded[order]].tolist():  # a folded view stands for what it waits for
        number[view] = number[arrays.tensor_producer[viewed[view]]]

    # The format lets an op touch a storage, through an alias, before it is allocated.
    step = np.append(steps_of(order), -1)
    toucher, touched = arrays.touches.rows(), arrays.touches.items
    lead = step[toucher] - step[arrays.producer[touched]]
    reading, early = (lead > 0) & ~folded[toucher], lead < 0
    copyable[toucher[early]] = False  # a later run would keep that storage alive

    # Each ordering that no storage already implies passes a token from one op to the other.
    storage, source = arrays.tensor_storage[inputs.items], arrays.tensor_producer[inputs.items]
    maker = number[arrays.producer]
    implied = np.append(maker, head)[storage] == number[source]
    unimplied = ~implied & (source >= 0) & ~folded[inputs.rows()]
    to_writer = ~recomputable[hazards.after]
    orderings = [
        (source[unimplied], inputs.rows()[unimplied]),
        (after.items, after.rows()),
        (hazards.before, hazards.after),
        (toucher[early], arrays.producer[touched[early]]),
    ]
    first, then = (number[np.concatenate(ends)] for ends in zip(*orderings, strict=True))
    signallers, token = np.unique(first, return_inverse=True)
    kept = np.flatnonzero(arrays.kept)
    maker = np.concatenate([maker, signallers]).astype(np.int32)
    until = Csr.from_pairs(
        number[hazards.before[to_writer]], number[hazards.after[to_writer]], tail + 1
    )

    # An op is charged for its views, which may all have to be taken again after it.
    cost = np.bincount(number[:-1], columns.cost, tail + 1)
    views = np.flatnonzero((viewed >= 0) & ~folded)
    owners = number[arrays.tensor_producer[arrays.tensor_root[viewed[views]]]]
    np.add.at(cost, owners, cost[number[views]])
    return CopyProblem(
        arrays=arrays,
        hazards=hazards,
        viewed=viewed,
        original=original,
        reads=Csr.from_pairs(
            np.concatenate([number[toucher[reading]], then, np.full(len(kept), tail)]),
            np.concatenate([touched[reading], storages + token, kept]),
            tail + 1,
        ),
        makes=Csr.from_pairs(maker, np.arange(len(maker)), tail + 1),
        until=until,
        since=until.transposed(tail + 1),
        workspace=np.append(columns.workspace[original], [0, 0]),
        copy_cost=cost.astype(float),
        cost=cost / (fsum(columns.cost) or 1) * head,
        copyable=np.append(copyable[original], [0, 0]).astype(np.int32),
        size=np.concatenate([arrays.size, np.zeros(len(signallers), np.int64)]),
        maker=maker,
    )


def _effects(arrays: Arrays, order: Ints) -> tuple[effects.Hazards, Mask, Mask]:
    """Return the hazards that copies must keep, and masks of the ops that may run again and of
    the tensors that are written.
    """
    columns, root = arrays.columns, arrays.tensor_root
    place, inputs, writes = effects.places(columns, root), columns.inputs, columns.writes
    readers, read = inputs.rows(), place[inputs.items]
    writers, tensors = effects.lasting_writes(columns, root, arrays.tensor_producer, hidden=True)
    hazards = effects.hazards((readers, read), (writers, place[tensors]), order)

    # The annealer keeps copies clear only of writers that run once. So what reads the work of a
    # replayable writer runs once, unless it is such a writer of that storage itself.
    again = effects.repeatable(columns)
    replayed = again[writes.rows()]
    owners, owned = writes.rows()[replayed], place[writes.items[replayed]]
    foreign = ~np.isin(keys(readers, read), keys(owners, owned))
    again[readers[foreign & np.isin(read, owned)]] = False
    return hazards, again, np.isin(place, place[np.append(tensors, writes.items)])


def _views(arrays: Arrays, recomputable: Mask, written: Mask) -> tuple[Ints, Mask]:
    """Return what each view looks at, and a mask of the root tensors that are never made again.

    A view is a recomputable op that only makes aliases of one input. It may also read constants,
    such as a shape. A storage is made again only if nothing writes it and views can restore all
    of its aliases.
    """
    columns, count = arrays.columns, arrays.op_count
    inputs, outputs = columns.inputs, columns.outputs
    root, producer = arrays.tensor_root, arrays.tensor_producer
    constant = (producer < 0) & (producer[root] < 0) & columns.persistent[root] & ~written[root]
    readers, read = inputs.rows()[~constant[inputs.items]], inputs.items[~constant[inputs.items]]
    viewed = np.full(count, -1, np.int32)
    viewed[readers] = read
    viewed[(np.bincount(readers, minlength=count) != 1) | ~recomputable] = -1
    viewed[columns.workspace > 0] = -1
    viewed[outputs.lengths() == 0] = -1
    makers, made = outputs.rows(), outputs.items
    viewed[makers[(root[made] != root[viewed[makers]]) | (root[made] == made)]] = -1

    pinned = written | columns.persistent | (producer < 0)
    restorable = (producer == producer[root]) | (np.append(viewed, -1)[producer] >= 0)
    pinned[root[~restorable]] = True
    views = np.flatnonzero(viewed >= 0)
    viewed[views[pinned[root[viewed[views]]]]] = -1
    return viewed, pinned
