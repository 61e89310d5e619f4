"""When to try the bounds that read the graph's storages, and not the reduced problem."""

from collections.abc import Iterator

import numpy as np

from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import steps_of
from linearize.search.bounds.bands import band_bound
from linearize.search.bounds.links import find_links
from linearize.search.bounds.spectral import spectral_bound
from linearize.search.bounds.trees import tree_bound
from linearize.search.incumbent import Incumbent

_LEAST_GAP = 1.25
_WORTHLESS_GAP = 16  # the other bounds soon come closer to the peak than this


def before_cycle(arrays: Arrays, whole: Incumbent, turn: int) -> Iterator[int]:
    """Try the bounds for wide graphs, which may be too large to get any further.

    The first cycle links by the storages that hold most bytes, and the third by far smaller ones.
    """
    if turn not in (0, 2) or whole.peak <= _LEAST_GAP * whole.bound:
        return
    totals = np.cumsum(ascending := np.sort(np.append(arrays.size, 0)))
    typical = int(ascending[np.searchsorted(totals, totals[-1] // 2)])
    links = yield from find_links(arrays, typical // (32 if turn else 2))
    for bound in (spectral_bound, band_bound):
        known = max(whole.bound, whole.peak // _WORTHLESS_GAP)
        whole.raise_bound((yield from bound(links, known, whole.rng)))
    yield 0


def after_cycle(arrays: Arrays, whole: Incumbent, turn: int, order: Ints) -> Iterator[int]:
    """Try the tree bound, with other successors in each of the first cycles."""
    if turn < 4:
        step, fan_in = steps_of(order), arrays.preds.lengths()
        whole.raise_bound((yield from tree_bound(arrays, (fan_in, step, -step, -fan_in)[turn])))
        yield 0
