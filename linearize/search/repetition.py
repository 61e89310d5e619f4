"""Orders one copy of a repeated part, and gives every other copy the same order.

Mending one of a thousand equal parts leaves the peak where it was. But a list-scheduling rule
treats equal parts alike, so they show as equal runs of steps, which a rolling hash finds (Karp and
Rabin 1987). A false match does no harm: the result is sorted topologically, and then measured.
"""

from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from linearize.graph.arrays import Ints
from linearize.graph.memory import steps_of
from linearize.search.bound_moves import branch, pivots
from linearize.search.incumbent import Incumbent, Move, limited
from linearize.search.order_moves import anneal, repair

_BASE = np.uint64(0x9E3779B97F4A7C15)  # odd, so that its powers do not vanish
_CONTEXT = 16  # equal steps that mark the same place in two copies
_FEWEST_COPIES = 12  # the other moves reach each of fewer
_WORK_PER_NODE = 100_000  # of a part, for each move
_PART_MOVES: tuple[Move, ...] = (pivots, partial(branch, backward=True), branch, anneal, repair)


def repeat(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Improve the copies with the highest step, and then the odd ones, such as the first."""
    found = _copies(incumbent)
    yield 4 * incumbent.pass_work
    if found:
        starts, period = found
        length = period
        while (yield from _improve(incumbent, starts, length, quota)):
            length = 2 * period
            starts = np.clip([incumbent.peak_step() - period], 0, len(incumbent.order) - length)


def _improve(
    incumbent: Incumbent, starts: Ints, length: int, quota: int
) -> Generator[int, None, bool]:
    """Reorder the highest of these runs, and the others in the same way; tell whether it fell."""
    windows = starts[:, None] + np.arange(length)
    highest = int(starts[incumbent.steps[windows].max(axis=1).argmax()])
    part = incumbent.window(highest, highest + length)
    before = part.peak
    for move in _PART_MOVES:
        yield from limited(move, part, min(quota // 16, _WORK_PER_NODE * length))
    if part.peak < before:
        order = incumbent.order.copy()
        order[windows] = order[windows[:, part.order]]
        incumbent.offer(incumbent.problem.sorted_by(steps_of(order)))
        yield 5 * incumbent.pass_work
    return part.peak < before


def _copies(incumbent: Incumbent) -> tuple[Ints, int] | None:
    """Return the starts and the length of equal runs of steps, one period around a high step."""
    problem, order = incumbent.problem, incumbent.order
    valleys, powers = problem.valleys(order), np.cumprod(np.full(len(order), _BASE))
    marks = np.zeros(len(order), np.uint64)
    for column in (problem.hill[order], np.diff(valleys), problem.preds.lengths()[order]):
        marks = (marks ^ marks >> np.uint64(29) ^ column.astype(np.uint64)) * _BASE
    sums = np.append(np.uint64(0), np.cumsum(marks * powers))

    def hashes(length: int) -> Ints:
        """Hash the run from each step, each scaled to the same power."""
        return (sums[length:] - sums[:-length]) * powers[: len(sums) - length][::-1]

    if len(order) < _FEWEST_COPIES * _CONTEXT:
        return None
    _, kind, counts = np.unique(hashes(_CONTEXT), return_inverse=True, return_counts=True)
    heights = np.where(counts[kind] < _FEWEST_COPIES, 0, incumbent.steps[: len(kind)])
    if heights.max() <= incumbent.bound:
        return None
    places = np.flatnonzero(kind == kind[heights.argmax()])
    period = int(np.diff(places).min())
    length = period * -(-_CONTEXT // period)
    # The copy in the middle is the least likely to be special. It begins at its deepest valley.
    middle = int(places[len(places) // 2])
    start = middle - int(valleys[middle::-1][:length].argmin())
    if start + length > len(order):
        return None
    runs, starts = hashes(length), [-length]
    for at in np.flatnonzero(runs == runs[start]).tolist():
        if at >= starts[-1] + length:
            starts.append(at)
    return (np.array(starts[1:]), length) if len(starts) > _FEWEST_COPIES else None
