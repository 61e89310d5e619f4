"""What is left of a graph when only the peak of its orders matters.

Names, aliases and persistent tensors are gone, and each storage has become bytes that one node adds
and one node or group frees. Every order has the same steps here as in the memory model. The words
*hill* and *valley* are Liu's (1987), from the scheduling of trees.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linearize._kernels.topology import sort_by_rank
from linearize.graph.arrays import Arrays, Csr, Ints
from linearize.graph.memory import steps_of

Pairs = tuple[Ints, Ints]


@dataclass(frozen=True, eq=False)
class Problem:
    """Nodes, each a run of ops, numbered in a topological order.

    `base` bytes are live at the start. While a node runs, `hill` more bytes are in use than
    before it; afterwards, `delta` more. A storage that one node frees in every order is part of
    that node's `delta`. Any other is a *group*, whose `refund` is freed after the last of its
    `users`. So the live bytes depend only on the set of nodes done, and are submodular in it.
    """

    base: int
    hill: Ints
    delta: Ints
    preds: Csr
    users: Csr  # group -> two or more nodes
    refund: Ints

    @classmethod
    def build(
        cls, base: int, hill: Ints, delta: Ints, edges: Pairs, uses: Pairs, refund: Ints
    ) -> "Problem":
        """Take `(node, predecessor)` and `(group, user)` pairs, which may repeat."""
        users = Csr.from_pairs(*uses, len(refund))
        sharers = users.lengths()
        delta = delta.copy()
        np.subtract.at(delta, users.items[users.ptr[:-1][sharers == 1]], refund[sharers == 1])
        shared = (sharers > 1) & (refund > 0)
        users = Csr.from_lengths(sharers[shared], users.items[np.repeat(shared, sharers)])
        return cls(base, hill, delta, Csr.from_pairs(*edges, len(hill)), users, refund[shared])

    @classmethod
    def of(cls, arrays: Arrays) -> "Problem":
        """Node `i` is the op at step `i` of the given order."""
        node = steps_of(arrays.given)
        made = arrays.producer >= 0
        allocated = np.zeros(len(node), np.int64)
        np.add.at(allocated, node[arrays.producer[made]], arrays.size[made])
        storages, users = arrays.users.rows(), arrays.users.items
        # A producer is not the last user of its storage if an op reads the root tensor.
        is_read = np.zeros(len(arrays.tensor_root), bool)
        is_read[arrays.columns.inputs.items] = True
        last = ~(is_read[arrays.root][storages] & (arrays.producer[storages] == users))
        last &= arrays.kept[storages] == 0
        base, hill = int(arrays.size[~made].sum()), allocated + arrays.workspace[arrays.given]
        edges = (node[arrays.preds.rows()], node[arrays.preds.items])
        uses = (storages[last], node[users[last]])
        return cls.build(base, hill, allocated, edges, uses, arrays.size)

    def __len__(self) -> int:
        return len(self.hill)

    @cached_property
    def succs(self) -> Csr:
        return self.preds.transposed(len(self))

    @cached_property
    def groups(self) -> Csr:
        """Node -> the groups that it uses."""
        return self.users.transposed(len(self))

    @property
    def sinks(self) -> Ints:
        return np.flatnonzero(self.succs.lengths() == 0).astype(np.int32)

    @property
    def extent(self) -> int:
        """The entries that one pass over the problem visits."""
        return len(self) + len(self.preds.items) + len(self.users.items)

    @property
    def final(self) -> int:
        """The bytes that are live at the end."""
        return self.base + int(self.delta.sum()) - int(self.refund.sum())

    @property
    def is_chain(self) -> bool:
        """Whether there is only one order."""
        return int((self.preds.rows() - self.preds.items == 1).sum()) >= len(self) - 1

    def identity(self) -> Ints:
        return np.arange(len(self), dtype=np.int32)

    def sorted_by(self, keys: Ints) -> Ints:
        """Return the order that always runs the ready node with the lowest key."""
        ranks = steps_of(np.argsort(keys, kind="stable"))
        return sort_by_rank(self.succs.ptr, self.succs.items, ranks)

    def valleys(self, order: Ints) -> Ints:
        """Return the live bytes before each step of `order`, and after the last."""
        change = np.concatenate([[self.base], self.delta[order]])
        np.subtract.at(change, self._last_steps(steps_of(order)) + 1, self.refund)
        return np.cumsum(change)

    def steps(self, order: Ints) -> Ints:
        """Return the bytes in use during each step of `order`."""
        return self.valleys(order)[:-1] + self.hill[order]

    def peak(self, order: Ints) -> int:
        return int(self.steps(order).max(initial=0))

    def window(self, order: Ints, start: int, end: int) -> "Problem":
        """Return the problem of reordering `order[start:end]`, whose nodes it numbers so."""
        step = steps_of(order)
        nodes = order[start:end]
        heads, tails = step[self.preds.rows()], step[self.preds.items]
        inside = (tails >= start) & (heads < end)
        groups, users = self.users.rows(), step[self.users.items]
        last = self._last_steps(step)
        freed = (users >= start) & (last[groups] < end)
        base = self.base + int(self.delta[order[:start]].sum() - self.refund[last < start].sum())
        edges = (heads[inside] - start, tails[inside] - start)
        uses = (groups[freed], users[freed] - start)
        return Problem.build(base, self.hill[nodes], self.delta[nodes], edges, uses, self.refund)

    def _last_steps(self, step: Ints) -> Ints:
        return np.maximum.reduceat(step[self.users.items], self.users.ptr[:-1])
