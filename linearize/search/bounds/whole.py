"""When to try the bounds that read the graph's storages, and not the reduced problem."""

from collections.abc import Iterator

import numpy as np

from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import steps_of
from linearize.graph.structure import depths
from linearize.search.bounds.separators import Links, band_bound, bisection_bounds
from linearize.search.bounds.trees import tree_bound
from linearize.search.incumbent import Incumbent

# These bounds reach about an eighth and a half of the peak, so they are tried only on wider gaps.
_BAND_GAP, _BISECTION_GAP = 8, 2
_WIDE = 32  # ops for each of a graph's depths; networks have a few
_BISECTION_SHARE = 8


def before_cycle(arrays: Arrays, whole: Incumbent, turn: int) -> Iterator[int]:
    """Try the bands of a wide graph, which may be too large to get any further."""
    if whole.peak <= _BAND_GAP * whole.bound:
        return
    if arrays.op_count > _WIDE * (int(depths(arrays.preds, arrays.given).max()) + 1):
        links = _links(arrays, turn)
        yield 2 * whole.pass_work
        whole.raise_bound((yield from band_bound(links, whole.rng)))
        yield 0


def after_cycle(
    arrays: Arrays, whole: Incumbent, turn: int, order: Ints, unit: int
) -> Iterator[int]:
    """Try the tree bound, with other successors in each of the first cycles, and a bisection."""
    if turn < 4:
        step, fan_in = steps_of(order), arrays.preds.lengths()
        whole.raise_bound((yield from tree_bound(arrays, (fan_in, step, -step, -fan_in)[turn])))
        yield 0
    if whole.peak > _BISECTION_GAP * whole.bound:
        quota = _BISECTION_SHARE * unit
        for work, bound in bisection_bounds(_links(arrays, turn), arrays.preds, whole.rng):
            whole.raise_bound(bound)
            yield work
            if (quota := quota - work) <= 0:
                break


def _links(arrays: Arrays, turn: int) -> Links:
    """Link by the storages that hold most bytes, and now and then by far smaller ones too."""
    totals = np.cumsum(ascending := np.sort(np.append(arrays.size, 0)))
    typical = int(ascending[np.searchsorted(totals, totals[-1] // 2)])
    return Links.of(arrays, typical // (64 if turn % 4 == 3 else 2))
