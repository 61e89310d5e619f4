"""Sequences to start from: keep checkpoints across the peak, and recompute the rest on demand.

These are the classic schemes of gradient checkpointing, carried from chains to graphs: about √n
segments, and binomial checkpointing, which nests them. They are only starts, and the annealer
measures each.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import pairwise
from math import comb, isqrt

import numpy as np

from linearize._kernels.flow import INFINITE, min_cut
from linearize.fitting.recompute.problem import CopyProblem
from linearize.graph.csr import Csr, Ints, Mask

MOST_RUNS_PER_OP = 8  # on average

_BISECTIONS = 7  # of the price
_SPLIT_LEEWAY = 0.4  # of the shorter part: how far a split may move, to reach a narrower place
# The range of what it costs to hold the whole budget, in multiples of the whole graph's cost.
_PRICES = 1e-3, 1e3


def checkpointings(
    problem: CopyProblem, pivot: int, budget: int, fits: Callable[[Ints], bool]
) -> Iterator[None]:
    """Call `fits` on sequences that hold less memory across the op `pivot`, and yield after each.

    The ops up to the pivot are split into segments at narrow places. At a given price per byte,
    a minimum cut then picks what else to keep: the rest costs less to recompute than to hold.
    The price is bisected to the lowest at which the sequence fits.
    """
    places, unit = _Places(problem, pivot), len(problem.weight) / budget
    for segments in (isqrt(pivot) + 1, isqrt(pivot) // 4 + 1):
        borders = places.crossing_borders(segments)
        low, high = _PRICES
        for _ in range(_BISECTIONS):
            price = np.sqrt(low * high)
            again, kept = _cheapest_cut(problem, pivot, borders, price * unit)
            fitted = fits(_on_demand(problem, pivot, again, kept, lambda _: ()))
            low, high = (low, price) if fitted else (price, high)
            yield


def nested_checkpointings(
    problem: CopyProblem, pivot: int, budget: int, peak_of: Callable[[Ints], int]
) -> Iterator[None]:
    """Call `peak_of` on binomial checkpointings, and yield after each.

    The number of checkpoints is halved until the sequence fits, and then bisected. It ends early
    once fewer checkpoints no longer lower the peak.
    """
    places, price = _Places(problem, pivot), _PRICES[1] * len(problem.weight) / budget
    again, kept = _cheapest_cut(problem, pivot, np.zeros(len(problem.size), bool), price)
    fitting, too_many, lowest = 0, 4 * isqrt(pivot) + 4, None
    while too_many - fitting > 1:
        slots = (fitting + too_many) // 2
        peak = peak_of(_on_demand(problem, pivot, again, kept, partial(places.let_go, slots)))
        yield
        if peak <= budget:
            fitting = slots
        elif fitting or lowest is None or peak < lowest:
            too_many, lowest = slots, peak
        else:
            return


class _Places:
    """Where few bytes cross between the ops up to the pivot. Border `b` lies after op `b`."""

    def __init__(self, problem: CopyProblem, pivot: int) -> None:
        readers, read = problem.reads.rows(), problem.reads.items
        self._pivot, self._first = pivot, problem.maker
        self._last = last = problem.maker.copy()
        np.maximum.at(last, read[readers <= pivot], readers[readers <= pivot])
        early = np.flatnonzero((problem.maker <= pivot) & (problem.size > 0))
        first, last, size = problem.maker[early], last[early], problem.size[early]
        self._made = np.bincount(first, size, pivot + 1).cumsum()
        self._crossing = self._made - np.bincount(last, size, pivot + 1).cumsum()
        reach = np.zeros(pivot + 1, np.int32)
        np.maximum.at(reach, first, last)
        self._reach = reach.tolist()
        self._split = cache(self._narrowest)

    def crossing_borders(self, segments: int) -> Mask:
        """Split evenly by bytes, and return the values that cross a border.

        Each border lies where the fewest bytes cross: at an articulation point if there is one.
        """
        marks = self._made[-1] * (np.arange(segments) + 0.5) / segments
        windows = pairwise(np.unique(np.searchsorted(self._made, marks)))
        borders = [start + self._crossing[start:end].argmin() for start, end in windows]
        return np.searchsorted(borders, self._first) < np.searchsorted(borders, self._last)

    def let_go(self, slots: int, ops: list[int]) -> list[int]:
        """Return those of the sorted `ops` that need not be held, now that the last has run.

        The ops are split in two, and so is each part. Only what crosses a border on the way to the
        last op is held, and each such border takes one of the slots.
        """
        low, high, borders = 0, self._pivot, []
        while low < ops[-1] and slots > 1:
            if (border := self._split(low, high, slots)) <= ops[-1]:
                borders.append(border)
                low, slots = border + 1, slots - 1
            else:
                high = border - 1
        borders.append(self._pivot)
        return [op for op in ops[:-1] if self._reach[op] <= borders[bisect_left(borders, op)]]

    def _narrowest(self, low: int, high: int, slots: int) -> int:
        """Return the narrowest border near the best one for a chain of equal ops."""
        best = low + _binomial_advance(high - low + 2, slots) - 1
        leeway = int(_SPLIT_LEEWAY * min(best - low + 1, high - best + 1) + 0.5)
        start = max(low, best - leeway)
        near = self._crossing[start : min(high, best + leeway) + 1]
        narrowest = start + np.flatnonzero(near == near.min())
        return int(narrowest[np.abs(narrowest - best).argmin()])


def _binomial_advance(states: int, slots: int) -> int:
    """Return the steps to the next checkpoint that make a chain cheapest to reverse.

    With `s` slots, and each step run `r` times, `comb(s + r, s)` states can be visited backwards
    (Griewank 1992). The part behind the checkpoint has one run fewer left, and the part ahead of
    it one slot fewer.
    """
    runs = 1
    while comb(slots + runs, slots) < states:
        runs += 1
    return min(comb(slots + runs - 1, slots), states - comb(slots + runs - 2, slots - 1))


def _cheapest_cut(
    problem: CopyProblem, pivot: int, borders: Mask, price: float
) -> tuple[Mask, Mask]:
    """Return the ops to run again after the pivot, and the values to keep across it."""
    ops, values = len(problem.weight), len(problem.size)
    source, sink = ops + values, ops + values + 1
    fixed = problem.copyable == 0
    fixed[problem.until.rows()[problem.until.items <= pivot]] = True
    early = (problem.maker <= pivot) | (problem.maker == ops - 2)
    readers, read = problem.reads.rows(), problem.reads.items
    readers, read = readers[early[read]], read[early[read]]
    # The sink's side holds the ops that run again and the values that are needed.
    tails = [
        np.full(ops, source),
        np.where(fixed[problem.maker], source, problem.maker),
        ops + read,
    ]
    heads = [np.arange(ops), ops + np.arange(values), np.where(readers > pivot, sink, readers)]
    costs = np.concatenate([problem.weight, np.where(borders, 0, price * problem.size)])
    capacity = np.append((costs * (2**50 / costs.sum())).astype(np.int64), [INFINITE] * len(read))
    near = min_cut(
        sink + 1,
        np.concatenate(tails),
        np.concatenate(heads),
        capacity.astype(np.int64),
        source,
        sink,
    )[1]
    again = ~near[:ops] & ~fixed
    needed = np.zeros(values, bool)
    needed[read[(readers > pivot) | again[readers]]] = True
    return again, needed & (~again[problem.maker] | borders | (problem.size == 0))


def _on_demand(
    problem: CopyProblem,
    pivot: int,
    again: Mask,
    kept: Mask,
    let_go: Callable[[list[int]], Iterable[int]],
) -> Ints:
    """Run each op of `again` once more, when needed or before its input is overwritten.

    Of the ops that have just run, those that `let_go` picks will run yet again when needed.
    """
    readers, read = problem.reads.rows(), problem.reads.items
    needs = Csr.from_pairs(
        np.concatenate([readers[~kept[read]], problem.since.rows()]),
        np.concatenate([problem.maker[read[~kept[read]]], problem.since.items]),
        len(again),
    )
    ptr, items = needs.ptr.tolist(), needs.items.tolist()
    start = problem.start.tolist()
    pending = set(np.flatnonzero(again[: pivot + 1]).tolist())
    if nested := let_go(list(range(pivot + 1))):
        pending.intersection_update(nested)
    sequence = start[: pivot + 2]
    for op in start[pivot + 2 :]:
        cone = [op]
        for member in cone:
            for need in items[ptr[member] : ptr[member + 1]]:
                if need in pending:
                    pending.remove(need)
                    cone.append(need)
        *copies, _ = cone = sorted(cone)
        sequence += cone
        if copies and len(sequence) + len(start) < (MOST_RUNS_PER_OP - 1) * len(start):
            pending.update(set(let_go(copies)).difference(items[ptr[op] : ptr[op + 1]]))
    return np.array(sequence, np.int32)
