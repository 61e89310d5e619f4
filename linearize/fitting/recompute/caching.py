"""Sequences to start from where there are many peaks: treat cheap results as a cache.

An op is *cheap* if its results cost little per byte to make again, and if that keeps few other
bytes alive: a chunk that is loaded, but not the mean of many. The other ops run once, in their
order, and each first runs the cheap ops whose results it lacks. Those results stay while there is
room, and are evicted by Belady's rule, furthest next use first. Every op runs after its inputs are
made, and one with a hazard is never cheap, so the sequence is valid; the annealer measures it.
"""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from linearize.fitting.recompute.problem import CopyProblem
from linearize.fitting.recompute.starts import MOST_RUNS_PER_OP
from linearize.graph.csr import Csr, Ints

_PRICES = 2, 6, 18, 54  # the most that a cheap byte costs, in multiples of the median byte
_MOST_PINNED = 0.5  # of its own bytes, that a cheap op may keep alive in order to run again


def cachings(problem: CopyProblem, budget: int) -> Iterator[Ints]:
    """Yield sequences in which ever more ops are cheap."""
    count = len(problem.weight)
    size = np.bincount(problem.maker, problem.size, count).astype(np.int64)
    needs = Csr.from_pairs(problem.reads.rows(), problem.maker[problem.reads.items], count)
    readers = np.bincount(needs.items, minlength=count)
    free = (problem.copyable > 0) & (size > 0) & (readers > 0) & (problem.until.lengths() == 0)
    free &= problem.since.lengths() == 0
    if not free.any():
        return
    per_byte = problem.weight[free] / size[free]
    rising = np.argsort(per_byte, kind="stable")
    below = size[free][rising].cumsum()
    median = per_byte[rising[np.searchsorted(below, below[-1] // 2)]]
    rows, last = needs.tuples(), None
    for price in _PRICES:
        most = np.where(free, price * median * size, -1)
        cheap = _cheap_ops(problem, rows, size.tolist(), readers.tolist(), most.tolist())
        if cheap != last and (sequence := _run(problem, rows, size.tolist(), cheap, budget)):
            yield np.array(sequence, np.int32)
        last = cheap


def _cheap_ops(
    problem: CopyProblem,
    needs: list[tuple[int, ...]],
    size: list[int],
    readers: list[int],
    most: list[float],
) -> list[bool]:
    """Mark the ops that cost at `most` so much, with the cheap ops that they need.

    The readers of a result share its cost if it is cheap, and else the bytes that it keeps alive.
    """
    cheap, weight = [False] * len(size), problem.weight.tolist()
    cost_share, pinned_share = [0.0] * len(size), [0.0] * len(size)
    for op in problem.start.tolist():
        cost = weight[op] + sum(map(cost_share.__getitem__, needs[op]))
        pinned = sum(map(pinned_share.__getitem__, needs[op]))
        cheap[op] = cost <= most[op] and pinned <= _MOST_PINNED * size[op]
        if readers[op]:
            cost_share[op] = cost / readers[op] if cheap[op] else 0
            pinned_share[op] = (pinned if cheap[op] else size[op]) / readers[op]
    return cheap


def _run(
    problem: CopyProblem,
    needs: list[tuple[int, ...]],
    size: list[int],
    cheap: list[bool],
    budget: int,
) -> list[int] | None:
    """Return the sequence, or None if it could take too many runs."""
    anchors = [op for op in problem.start.tolist() if not cheap[op]]
    uses: list[list[int]] = [[] for _ in size]  # the turns that may need an op, the latest first
    cones, allowed = [], MOST_RUNS_PER_OP * len(size)
    for turn in reversed(range(len(anchors))):
        cone = [anchors[turn]]
        for member in cone:
            for need in needs[member] if cheap[member] or member == cone[0] else ():
                if not uses[need] or uses[need][-1] != turn:
                    uses[need].append(turn)
                    cone.append(need)
        cones.append(cone)
        if (allowed := allowed - len(cone)) < 0:
            return None

    workspace, live = problem.workspace.tolist(), [False] * len(size)
    sequence: list[int] = []
    furthest: list[tuple[int, int]] = []  # a heap of (-next use, op); some are stale
    held = 0
    for anchor in anchors:
        missing, unread = [anchor], dict[int, int]()
        for member in missing:
            for need in needs[member]:
                if need not in unread and not live[need]:
                    missing.append(need)
                unread[need] = unread.get(need, 0) + 1
        for used in (cone := cones.pop()[1:]):
            uses[used].pop()
        idle = [op for op in cone if live[op] and op not in unread]
        for op in (*sorted(missing[1:]), anchor, None):
            for done in idle:
                if not uses[done]:
                    live[done], held = False, held - size[done]
                elif cheap[done]:
                    heappush(furthest, (-uses[done][-1], done))
            if op is None:
                break
            held += size[op]
            while furthest and held + workspace[op] > budget:
                later, victim = heappop(furthest)
                if live[victim] and not unread.get(victim) and uses[victim][-1] == -later:
                    live[victim], held = False, held - size[victim]
            sequence.append(op)
            live[op], idle = True, [op] * (op == anchor)
            for need in needs[op]:
                unread[need] -= 1
                if not unread[need]:
                    idle.append(need)
    return sequence
