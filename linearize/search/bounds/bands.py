"""The band bound, for grids: every order cuts across many bands, or between two of them.

A *band* is the links at one distance from an end of the graph. Its *spine* is a set of ops that no
cut of those links below some *strength* parts. Take a run of bands, and the step that first
finishes a spine. Either all spines have begun, and each band holds its strength in live bytes; or
one has not, and a flow through the run passes from done ops to undone ones, by live links.
"""

import random
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from linearize._kernels.connectivity import tied_pairs
from linearize._kernels.flow import INFINITE, FlowNetwork
from linearize._kernels.topology import distances
from linearize.graph.csr import Csr, Ints, components, keys
from linearize.search.bounds.cuts import solving
from linearize.search.bounds.links import Links

_MOST_STRENGTH = 10  # in links; each weaker one is tried too
_MOST_ROUNDS = 16  # of contraction at one strength
_MOST_LINKS = 100_000  # the corner of a larger grid gives a fair bound, in about a second


class _Bands(NamedTuple):
    """Consecutive bands, and the bytes that are live if all their spines have begun."""

    first: int
    last: int
    begun: int


def band_bound(links: Links, known: int, rng: random.Random) -> Generator[int, None, int]:
    """Return the bound of the run of bands that looks best, or 0 if it cannot beat `known`."""
    if not len(links.size):
        return 0
    level, unit = _levels(links, rng), int(np.sort(links.size)[len(links.size) // 10])
    yield 100_000 + 50 * len(links.pins.items)
    link, op = links.pins.rows(), links.pins.items
    link, op = link[level[link] >= 0], op[level[link] >= 0]
    vertex = 2 * op + level[link] % 2  # an op is in two bands at most, and is a vertex of each
    degrees = np.sort(np.bincount(vertex)[vertex])
    strongest = min(int(degrees[len(degrees) // 2]), _MOST_STRENGTH)
    widths = np.bincount(level[level >= 0], links.size[level >= 0])
    if _run(widths, strongest * unit).begun <= known:
        return 0

    # A weaker spine holds more ops, and so admits a wider flow.
    spine, best, kept = np.arange(2 * links.op_count, dtype=np.int32), _Bands(0, 0, 0), level
    for strength in range(strongest * unit, 0, -unit):
        if _run(widths, strength).begun <= max(best.begun, known):
            break
        pins = Csr.from_pairs(link, spine[vertex], len(links.size))
        spine = (yield from _contracted(pins, links.size, len(spine), strength))[spine]
        touching = _touching(level, link, vertex, spine)
        run = _run(np.bincount(level[touching], links.size[touching], len(widths)), strength)
        if run.begun > best.begun:
            best, kept = (
                run,
                touching[(run.first <= level[touching]) & (level[touching] <= run.last)],
            )
        yield 200_000 + 40 * len(op)
    return (yield from _flow_across(links, kept, level[kept], best)) if best.begun > known else 0


def _levels(links: Links, rng: random.Random) -> Ints:
    """Return each link's distance from one that is far from a random one, or -1."""
    count, links_of = len(links.size), links.pins.transposed(links.op_count)
    ptr = np.append(links.pins.ptr, links_of.ptr[1:] + links.pins.ptr[-1])
    items = np.append(links.pins.items + count, links_of.items)
    end = distances(ptr, items, np.array([rng.randrange(count)]))[:count].argmax(keepdims=True)
    level = distances(ptr, items, end)[:count] // 2
    too_far = np.searchsorted(np.bincount(level[level >= 0]).cumsum(), _MOST_LINKS)
    return np.where(level <= too_far, level, -1)


def _contracted(pins: Csr, size: Ints, count: int, strength: int) -> Generator[int, None, Ints]:
    """Name each vertex by a class that no cut below `strength` parts."""
    name = np.arange(count, dtype=np.int32)
    for _ in range(_MOST_ROUNDS):
        apart = np.flatnonzero(pins.lengths() > 1)
        pins, size = pins.take(apart), size[apart]
        yield 100_000 + 20 * count + 100 * len(pins.items)
        firsts, seconds = tied_pairs(pins, pins.transposed(count), size, strength)
        if not len(firsts):
            break
        merged = components(count, firsts, seconds)
        name, pins = merged[name], Csr.from_pairs(pins.rows(), merged[pins.items], len(size))
    return name


def _touching(level: Ints, link: Ints, vertex: Ints, name: Ints) -> Ints:
    """Return the links with a pin in their band's spine, which is its largest class."""
    members = np.bincount(name)[name[vertex]]
    rank, largest = keys(members, name[vertex]), np.zeros(level.max() + 1, np.int64)
    np.maximum.at(largest, level[link], rank)
    # A spine of one op would pass from undone to finished in one step.
    return np.flatnonzero(np.bincount(link[(rank == largest[level[link]]) & (members > 1)]))


def _run(widths: Ints, strength: int) -> _Bands:
    """Widen a run from the widest band, while the next is wider than the sum of the strengths."""
    first = last = int(widths.argmax())
    padded, begun = [*widths.tolist(), 0], strength
    while padded[wider := max(first - 1, last + 1, key=padded.__getitem__)] > begun:
        first, last, begun = min(first, wider), max(last, wider), begun + strength
    return _Bands(first, last, begun if first < last else 0)


def _flow_across(links: Links, kept: Ints, level: Ints, run: _Bands) -> Generator[int, None, int]:
    """Return the flow through the `kept` links, up to `run.begun`. It meets every band."""
    pins, count = links.pins.take(kept), links.op_count
    entries = count + 2 * np.arange(len(kept), dtype=np.int32)
    exits, link = entries + 1, pins.rows()
    tails = np.concatenate([entries, pins.items, exits[link]])
    heads = np.concatenate([exits, entries[link], pins.items])
    capacities = np.append(links.size[kept], np.full(2 * len(link), INFINITE))
    network = FlowNetwork(np.zeros(count + 2 * len(kept), np.int64), tails, heads, capacities)
    for work in solving(network, entries[level == run.first], exits[level == run.last]):
        yield work
        if network.value >= run.begun:
            break
    return min(network.value, run.begun)
