"""Moves that look for a better order: greedy constructions, annealing, and windows.

Each draws its parameters at random from a short list, since no one setting suits all graphs. A move
that builds orders spends the rest of its quota on annealing the best one. None of them touches the
bound.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from linearize._kernels.anneal import OrderAnnealer
from linearize._kernels.construct import OrderBuilder
from linearize._kernels.embed import relax
from linearize.engine.work import SLICE
from linearize.graph.arrays import Ints
from linearize.graph.memory import steps_of
from linearize.graph.structure import depths
from linearize.search.bound_moves import branch, uncross
from linearize.search.construction import NO_LIMIT, WALKS, build, largest_first
from linearize.search.incumbent import Incumbent, Move, limited
from linearize.search.smallest_last import smallest_last

_MOST_RESTARTED = 400  # nodes; past this, a random order is too far from a good one
_WORK_PER_NODE = 20_000  # with more, a window is searched better, but a quota covers fewer nodes
_REACH = 4096  # the steps that annealing moves a node at most; a move costs work for each
_REBUILD_PART, _SWEEP_PART = 4, 3  # one part in so many builds orders, and the rest anneals them
_UNWIND_PART = 4
_WALK_SHARE = 7 / 8  # of a quota; the rest is for setting up, or the walk would not cool in time


def rebuild(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Build orders by random rules, and anneal the best of them, even if it is worse so far."""
    problem, rng = incumbent.problem, incumbent.rng
    best, spent = None, 0
    rankings = [problem.identity, incumbent.random_ranks, lambda: steps_of(incumbent.order)]
    while spent < quota // _REBUILD_PART:
        ranks = rng.choice(rankings)()
        if rng.random() < 0.3:
            ranks = len(ranks) - 1 - ranks
        if rng.random() < 0.4:
            ranks = largest_first(problem, ranks)
            spent += 2 * incumbent.pass_work
            yield 2 * incumbent.pass_work
        limit = rng.choice([incumbent.bound, incumbent.peak - 1, NO_LIMIT])
        near, ceiling = rng.choice([0, 0, 1, 4, 16]), NO_LIMIT if best is None else best.peak
        builder = OrderBuilder(problem, ranks, limit, near, ceiling)
        build(builder, problem, rng.choice(WALKS), ranks, rng.choice([8, 32, 128]))
        if best is None or builder.peak < best.peak:
            best = builder
            incumbent.offer(best.order)
        spent += builder.work + incumbent.pass_work
        yield builder.work + incumbent.pass_work
    assert best is not None
    yield from _anneal(incumbent, quota - spent, best.order)


def sweep(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Lay the nodes out on a line by what they share, and run them from one end to the other."""
    problem, rng = incumbent.problem, incumbent.rng
    best, spent = None, 0
    while spent < quota // _SWEEP_PART:
        afresh = rng.random() < 0.5
        places = incumbent.random_ranks() if afresh else steps_of((best or incumbent).order)
        hub = rng.choice([12, 40, 200])
        for _ in range(rng.randint(1, 4)):
            rounds = max(1, min(8 << rng.randrange(5), SLICE // (3 * problem.extent)))
            places = relax(problem, places, rounds, hub)
            line = np.argsort(places, kind="stable").astype(np.int32)
            work = 3 * rounds * problem.extent
            for roots in (line, line[::-1].copy()):
                builder = OrderBuilder(problem, steps_of(roots), NO_LIMIT)
                builder.pull(roots)
                if best is None or builder.peak < best.peak:
                    best = builder
                    incumbent.offer(best.order)
                work += builder.work + incumbent.pass_work
            spent += work
            yield work
    assert best is not None
    yield from _anneal(incumbent, quota - spent, best.order)


def unwind(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Order the sources smallest last, or else a level near the sinks, and anneal the result."""
    problem, nodes = incumbent.problem, incumbent.problem.identity()
    sources = problem.preds.lengths() == 0
    near_sinks = depths(problem.succs, nodes[::-1]) == incumbent.rng.randrange(3)
    yield incumbent.pass_work
    for level, backward in ((sources, False), (near_sinks, True)):
        if built := (yield from smallest_last(incumbent, level, backward, quota)):
            incumbent.offer(built.order)
            yield from _anneal(incumbent, quota // _UNWIND_PART, built.order)
            return


def restart(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Descend from random orders of a small problem: the best may lie beyond any single move."""
    problem, share = incumbent.problem, _WORK_PER_NODE * len(incumbent.order)
    while share < quota and len(problem) <= _MOST_RESTARTED:
        order = problem.sorted_by(incumbent.random_ranks())
        fresh = Incumbent(problem, order, incumbent.bound, incumbent.rng)
        yield from _anneal(fresh, share)
        yield from branch(fresh, share // 4, backward=fresh.rng.random() < 0.5, by_bytes=True)
        incumbent.offer(fresh.order)
        yield 3 * incumbent.pass_work


def anneal(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Anneal the best order; of a large one, the part around the peak that the quota covers."""
    size = max(200, quota // _WORK_PER_NODE)
    if size >= len(incumbent.order):
        yield from _anneal(incumbent, quota)
    else:
        yield from _in_window(incumbent, size, _anneal, int(quota * _WALK_SHARE))


def repair(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Reorder window after window around the peak, as large-neighbourhood search does."""
    rng = incumbent.rng
    while True:
        exact = partial(branch, backward=rng.random() < 0.5, by_bytes=rng.random() < 0.5)
        moves: list[tuple[Move, int, int]] = [  # each with its least window, and work per node
            (exact, 20, 5000),
            (_anneal, 40, 10_000),
            (rebuild, 50, 8000),
            (unwind, 50, 30_000),
            (uncross, 100, 2000),
        ]
        move, least, work_per_node = rng.choice(moves)
        size = min(rng.randrange(least, least << rng.randint(1, 4)), len(incumbent.order))
        yield from _in_window(incumbent, size, move, min(quota // 2, work_per_node * size))


def _in_window(incumbent: Incumbent, size: int, move: Move, quota: int) -> Iterator[int]:
    """Run a move on `size` steps around the peak, leaving the other steps as they are."""
    start = incumbent.peak_step() - incumbent.rng.randrange(size // 4, size - size // 4)
    start = max(0, min(start, len(incumbent.order) - size))
    part = incumbent.window(start, start + size)
    yield 3 * incumbent.pass_work
    yield from limited(move, part, quota)
    incumbent.offer(incumbent.spliced(start, part.order))
    yield incumbent.pass_work


def _anneal(incumbent: Incumbent, quota: int, start: Ints | None = None) -> Iterator[int]:
    """Anneal from `start`, or from the incumbent, cooling quadratically to zero.

    The first temperature and the width of the cost are random multiples of `unit`, the bytes by
    which a typical step changes, so that the walk does not depend on the scale of the sizes.
    """
    problem, rng = incumbent.problem, incumbent.rng
    order = incumbent.order if start is None else start
    changes = np.sort(np.abs(np.diff(problem.valleys(order))))
    changes = changes[np.searchsorted(changes, 1) :]
    unit = int(changes[len(changes) * rng.choice([2, 2, 3]) // 4]) if len(changes) else 1
    width = max(1, min(problem.peak(order), unit * rng.choice([8, 32, 128, 512])))
    heat = unit / width * rng.choice([0.5, 2, 8, 32])
    annealer = OrderAnnealer(problem, order, width, _REACH, rng.getrandbits(64))
    yield annealer.work + 2 * incumbent.pass_work
    rounds = max(8, quota // SLICE)
    per_round = int(quota * _WALK_SHARE // rounds)
    for left in reversed(range(rounds)):
        before = annealer.work
        annealer.run(per_round, heat * left * left / rounds**2, incumbent.bound)
        if annealer.peak < incumbent.peak:
            incumbent.offer(annealer.best.copy())
        yield annealer.work - before
    incumbent.offer(annealer.current())
