"""A graph as an undirected hypergraph, for the bounds on graphs with no narrow place.

A *link* is a set of ops, its *pins*, with a size. Whenever some pins are done and others are not,
that many bytes are live, and no byte is counted for two links. A storage with its producer and its
readers is a link. So is a connected set of storages, at the size of the smallest. An op with an
ancestor and a descendant among the pins may be added: when it is done so is the one, and when it is
not, neither is the other.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from linearize._kernels.topology import reachable
from linearize.graph.arrays import Arrays
from linearize.graph.csr import Csr, Ints, Mask, components, is_among, keys

_LONGEST_ALIAS_CHAIN = 4  # the readers of later aliases are left out, which is safe
_LEAST_FAN_OUT = 4  # of a hub
_HUB_ENTRIES = 5_000_000  # the edges that all hubs' traversals may visit together


class Links(NamedTuple):
    """Each link has two pins or more. Ops are numbered anew, without those that are no pins."""

    size: Ints
    pins: Csr
    op_count: int

    def among(self, kept: Mask) -> "Links":
        """Keep the pins that `kept` marks in `pins.items`."""
        link = self.pins.rows()
        lengths = np.bincount(link[kept], minlength=len(self.size))
        ops = self.pins.items[kept & (lengths > 1)[link]]
        number = np.cumsum(np.bincount(ops, minlength=1) > 0)
        pins = Csr.from_lengths(lengths[lengths > 1], number[ops] - 1)
        return Links(self.size[lengths > 1], pins, int(number[-1]))

    def largest_component(self) -> "Links":
        """Keep the connected part that has most pins."""
        first = self.pins.items[self.pins.ptr[self.pins.rows()]]
        part = components(self.op_count, first, self.pins.items)[first]
        return self.among(part == np.bincount(part, minlength=1).argmax())


def find_links(arrays: Arrays, least: int) -> Generator[int, None, Links]:
    """Link by the storages above `least` bytes, since a small one would let a cut pass for nothing.

    An op in only one link is left out of it.
    """
    count, op_count = len(arrays.size), arrays.op_count
    readers = Csr.from_pairs(*_reads(arrays, (arrays.size > least) & (arrays.producer >= 0)), count)
    large = np.flatnonzero(readers.lengths())
    link, op = np.append(readers.rows(), large), np.append(readers.items, arrays.producer[large])
    size = arrays.size.copy()

    def join_at(is_joint: Mask) -> tuple[Ints, Ints]:
        name = components(count + op_count, link[is_joint[op]], count + op[is_joint[op]])[:count]
        np.minimum.at(size, name, size.copy())
        pins = Csr.from_pairs(name[link], op, count)
        return pins.rows(), pins.items

    def per_op(ops: Ints) -> Ints:
        return np.bincount(ops, minlength=op_count)

    # A reduction tree becomes one link. A link that hangs from one other becomes part of it.
    link, op = join_at(per_op(readers.items[readers.lengths()[readers.rows()] > 1]) == 0)
    degree = per_op(op)
    hangs = np.bincount(link[degree[op] > 1], minlength=count) == 1
    link, op = join_at((degree == 2) & (per_op(op[hangs[link]]) > 0))
    yield 400_000 + 80 * len(arrays.users.items)

    # A hub, such as a mean that many ops subtract, is as good as a pin of the links that span it.
    fan_out = np.where(per_op(arrays.producer[large]), 0, arrays.succs.lengths())
    hubs, pairs = np.flatnonzero(fan_out >= _LEAST_FAN_OUT), [np.stack([link, op])]
    for hub in hubs if len(hubs) * len(arrays.preds.items) <= _HUB_ENTRIES else ():
        before, after = (link[reachable(*e, [hub])[op]] for e in (arrays.preds, arrays.succs))
        spanning = np.intersect1d(before, after)
        pairs.append(np.stack([spanning, np.full_like(spanning, hub)]))
        yield 60_000 + 4 * (op_count + len(op))
    link, op = np.concatenate(pairs, axis=1)
    pins = Csr.from_pairs(link, op, count)
    return Links(size, pins, op_count).among(per_op(pins.items)[pins.items] > 1)


def _reads(arrays: Arrays, wanted: Mask) -> tuple[Ints, Ints]:
    """Return `(storage, reader)` pairs in which the reader must run after the producer.

    The format lets an op make an alias without reading its storage, so that is checked.
    """
    inputs, storage = arrays.columns.inputs, arrays.tensor_storage
    is_wanted = np.append(wanted, False)[storage]
    follows = is_wanted & (arrays.columns.alias_of < 0)
    aliases = np.flatnonzero(is_wanted & ~follows)
    readers, tensors = inputs.rows(), inputs.items
    for _ in range(_LONGEST_ALIAS_CHAIN):
        if len(aliases := aliases[~follows[aliases]]):
            known = np.sort(keys(readers, storage[tensors])[follows[tensors]])
            follows[aliases] = is_among(keys(arrays.tensor_producer, storage)[aliases], known)
    return storage[tensors[follows[tensors]]], readers[follows[tensors]]
