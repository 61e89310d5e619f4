"""Bounds for grids and other graphs with no narrow place, which every order must cut in two.

Both arguments rest on *links*: a storage links its producer to the successors that read it. If some
of those ops are done and others are not, the storage is live. Small storages would let a cut pass
for nothing, so only the large ones are links.
"""

import math
import random
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from linearize._kernels.flow import INFINITE, FlowNetwork
from linearize._kernels.routing import route
from linearize._kernels.topology import distances, reachable
from linearize.engine.work import SLICE
from linearize.graph.arrays import Arrays
from linearize.graph.csr import Csr, Ints, components, is_among, keys

_THICKNESS = 2  # of a band, in edges; a thinner one falls apart in a layered graph
_CUT_SHARE = 2 / 3  # of a band's bytes, a guess at the flow across it
_SOURCES_A_BOUND = 8
_ROUNDING = 1 - 1e-6  # far more than sums of doubles can be wrong by


class Links(NamedTuple):
    """The large storages, and a pair `(storage, reader)` for each op that reads one."""

    op_count: int
    size: Ints
    producer: Ints
    storage: Ints
    reader: Ints

    @classmethod
    def of(cls, arrays: Arrays, least: int) -> "Links":
        """Link by the storages above `least` bytes. A reader of an alias may run too early."""
        storage, reader = arrays.users.rows(), arrays.users.items
        edges = keys(arrays.preds.rows(), arrays.preds.items)
        linked = is_among(keys(reader, arrays.producer[storage]), edges)
        linked &= arrays.size[storage] > least
        storage, reader = storage[linked], reader[linked]
        is_first = np.diff(storage, prepend=-1) > 0
        large = storage[is_first]
        size, producer = arrays.size[large], arrays.producer[large]
        return cls(arrays.op_count, size, producer, np.cumsum(is_first, dtype=np.int32) - 1, reader)


def band_bound(links: Links, rng: random.Random) -> Generator[int, None, int]:
    """Slice the graph into bands, by the distance from one of its ends. Yields work.

    A band is a connected set of storages, whose producers are equally far. Take a run of bands,
    and the step that first finishes one of them. Either all have begun, and each has a live
    storage; or one has not, and the flow through the run passes from done ops to undone ones.
    """
    if not len(links.size):
        return 0
    count, producer = links.op_count, links.producer
    pass_work = 20_000 + 4 * len(links.reader)
    ends = producer[links.storage], links.reader
    neighbours = Csr.from_pairs(np.concatenate(ends), np.concatenate(ends[::-1]), count)
    level = distances(*neighbours, producer[[rng.randrange(len(producer))]])
    level = distances(*neighbours, level.argmax(keepdims=True)) // _THICKNESS
    yield 12 * pass_work

    # An op is in the bands of its own level and of the two beside it, and has a number in each.
    in_band = 3 * links.reader + 1 + level[ends[0]] - level[links.reader]
    piece = components(3 * count, 3 * ends[0] + 1, in_band)
    own = piece[1::3]  # by op: its piece of its own level
    weight = np.bincount(own[producer], links.size, 3 * count)
    by_weight = np.argsort(weight[own[producer]], kind="stable")
    by_weight = by_weight[level[producer[by_weight]] >= 0]
    heaviest = np.full(level.max() + 1, -1)
    np.maximum.at(heaviest, level[producer[by_weight]], np.arange(len(by_weight)))
    band = np.where(heaviest < 0, -1, own[producer[by_weight[heaviest]]])
    level = np.where((level >= 0) & (own == band[level]), level, -1)
    banded = np.flatnonzero(level[producer] >= 0)
    smallest = np.where(band < 0, 0, links.size.max())
    np.minimum.at(smallest, level[producer[banded]], links.size[banded])
    first, last = _best_run(np.where(band < 0, 0, _CUT_SHARE * weight[band]), smallest)
    yield 40 * pass_work

    begun = int(smallest[first : last + 1].sum())
    return (yield from _flow_across(links, level, first, last, begun)) if first < last else 0


def _best_run(widths: Ints, smallest: Ints) -> tuple[int, int]:
    """Widen a run from the widest band, while its narrowest is above the sum of `smallest`."""
    first = last = int(widths.argmax())
    total, padded, sizes = int(smallest[first]), [*widths.tolist(), 0], smallest.tolist()
    while padded[wider := max(first - 1, last + 1, key=padded.__getitem__)] > total:
        first, last, total = min(first, wider), max(last, wider), total + sizes[wider]
    return first, last


def _flow_across(
    links: Links, level: Ints, first: int, last: int, enough: int
) -> Generator[int, None, int]:
    """Return the flow from the first band to the last, up to `enough`. It meets all between."""
    count, storages = links.op_count, np.arange(len(links.size), dtype=np.int32)
    in_run = (first <= level) & (level <= last)
    storage, op = np.append(links.storage, storages), np.append(links.reader, links.producer)
    kept = in_run[op] & in_run[links.producer[storage]]
    storage, op = storage[kept], op[kept]
    entry, exit_ = count + 2 * storages, count + 2 * storages + 1
    tails = np.concatenate([entry, op, exit_[storage]])
    heads = np.concatenate([exit_, entry[storage], op])
    capacities = np.append(links.size, np.full(2 * len(op), INFINITE))
    network = FlowNetwork(np.zeros(count + 2 * len(storages), np.int64), tails, heads, capacities)
    inside, outside = (np.flatnonzero(level == at).astype(np.int32) for at in (first, last))
    network.solve(inside, outside, SLICE)
    counted = 0
    while True:
        yield network.work - counted
        if network.solved or network.value >= enough:
            return min(network.value, enough)
        counted = network.work
        network.resume(SLICE)


def bisection_bounds(links: Links, preds: Csr, rng: random.Random) -> Iterator[tuple[int, int]]:
    """Yield work and a bound, which improves as sources are added, from a multicommodity flow.

    Every order has a moment when half of the *terminals* are done. Each source sends a unit to each
    terminal, and gets one from each. Whether it is done or not, half of one of these two flows then
    passes from done ops to undone ones, through live storages. The bound is the fewest bytes that
    carry so much. A flow may also go from an op to a predecessor, which never crosses that way.
    """
    if not len(links.size):
        return
    count, storages = links.op_count, links.op_count + np.arange(len(links.size))
    tails = np.concatenate([preds.rows(), links.producer, storages[links.storage]])
    heads = np.concatenate([preds.items, storages, links.reader])
    forward = Csr.from_pairs(tails, heads, count + len(storages))
    backward = forward.transposed(count + len(storages))
    start = links.reader[[rng.randrange(len(links.reader))]]
    connected = (reachable(*forward, start) & reachable(*backward, start))[:count]
    terminals = np.flatnonzero(connected & (preds.lengths() > 1)).tolist()
    yield 100_000 + 40 * len(tails), 0

    demands, weights = np.zeros(count + len(storages)), np.ones(count + len(storages))
    demands[terminals], load = 1, np.zeros(len(storages))
    rng.shuffle(terminals)
    for sources, source in enumerate(terminals if len(terminals) > 1 else (), 1):
        sent, received = (route(arcs, source, demands, weights) for arcs in (forward, backward))
        load += np.maximum(sent[count:], received[count:])
        density = load / links.size
        crowding = 1 + density * (load.sum() / (density * load).sum())
        weights[count:] = links.size / (links.size.max() * crowding * crowding)
        is_due = sources % _SOURCES_A_BOUND == 0 or sources == len(terminals)
        crossing = sources * (len(terminals) // 2)
        yield 30_000 + 20 * len(tails), _fewest_bytes(links.size, load, crossing) if is_due else 0


def _fewest_bytes(size: Ints, load: Ints, crossing: int) -> int:
    """Solve the fractional knapsack: the lightest storages whose loads add up to `crossing`."""
    densest = np.argsort(-load / size, kind="stable")
    whole = np.searchsorted(np.cumsum(load[densest]), crossing * _ROUNDING)
    last = densest[whole]
    rest = crossing * _ROUNDING - load[densest[:whole]].sum()
    return int(size[densest[:whole]].sum()) + math.ceil(max(rest, 0) / load[last] * size[last])
