"""Moves that look for a better order."""

from collections.abc import Callable, Iterator

import numpy as np

from linearize._kernels.anneal import OrderAnnealer
from linearize._kernels.construct import OrderBuilder
from linearize._kernels.embed import relax
from linearize._kernels.topology import tree_sizes
from linearize.graph.arrays import Ints
from linearize.graph.memory import steps_of
from linearize.search.board import Board
from linearize.search.problem import SLICE, Problem
from linearize.search.proofs import branch

_NO_LIMIT = 2**63 - 1
_SMALL = 400  # nodes; past this, a random order is too far from a good one


def construct(board: Board, budget: int) -> Iterator[int]:
    """Try each constructive rule once."""
    problem = board.problem
    given = problem.identity()
    rules: list[tuple[int, Callable[[OrderBuilder], None]]] = [
        (board.bound, lambda builder: builder.pull(problem.sinks)),
        (board.bound, lambda builder: builder.greedy()),
        (_NO_LIMIT, lambda builder: builder.pull(given)),
        (_NO_LIMIT, lambda builder: builder.follow(given, 16, False, False)),
    ]
    for limit, rule in rules:
        builder = OrderBuilder(problem, given, limit)
        rule(builder)
        if builder.peak < board.peak:
            board.offer(builder.order)
        yield builder.work + board.pass_work


def rebuild(board: Board, budget: int) -> Iterator[int]:
    """Build orders by random rules, and anneal the best of them, even if it is worse so far."""
    problem, rng = board.problem, board.rng
    best, spent, is_sink = None, 0, problem.succs.lengths() == 0
    while spent < budget // 4:
        ranks = rng.choice([problem.identity, board.noise, lambda: steps_of(board.order)])()
        if rng.random() < 0.3:
            ranks = len(ranks) - 1 - ranks
        if rng.random() < 0.4:
            ranks = _largest_first(problem, ranks)
            spent += 2 * board.pass_work
            yield 2 * board.pass_work
        targets = np.argsort(ranks).astype(np.int32)
        builder = OrderBuilder(problem, ranks, rng.choice([board.bound, board.peak - 1, _NO_LIMIT]))
        rule = rng.randrange(5)
        if rule == 0:
            builder.greedy()
        elif rule == 1:
            builder.pull(targets[is_sink[targets]])
        else:
            builder.follow(
                targets, rng.choice([8, 32, 128]), rng.random() < 0.5, rng.random() < 0.5
            )
        if best is None or builder.peak < best.peak:
            best = builder
            board.offer(best.order)
        spent += builder.work + board.pass_work
        yield builder.work + board.pass_work
    assert best is not None
    yield from _anneal(board, best.order, budget - spent)


def sweep(board: Board, budget: int) -> Iterator[int]:
    """Lay the nodes out on a line by what they share, and run them from one end to the other."""
    problem, rng = board.problem, board.rng
    best, spent = None, 0
    while spent < budget // 3:
        places = board.noise() if rng.random() < 0.5 else steps_of((best or board).order)
        hub = rng.choice([12, 40, 200])
        for _ in range(rng.randint(1, 4)):
            rounds = max(1, min(8 << rng.randrange(5), SLICE // (3 * problem.extent)))
            places = relax(problem, places, rounds, hub)
            line = np.argsort(places, kind="stable").astype(np.int32)
            work = 3 * rounds * problem.extent
            for targets in (line, line[::-1].copy()):
                builder = OrderBuilder(problem, steps_of(targets), _NO_LIMIT)
                builder.pull(targets)
                if best is None or builder.peak < best.peak:
                    best = builder
                    board.offer(best.order)
                work += builder.work + board.pass_work
            spent += work
            yield work
    assert best is not None
    yield from _anneal(board, best.order, budget - spent)


def restart(board: Board, budget: int) -> Iterator[int]:
    """Descend from random orders of a small problem: the best may lie beyond any single move."""
    problem, share = board.problem, 20_000 * len(board.order)
    while share < budget and len(problem) <= _SMALL:
        fresh = Board(problem, problem.sorted_by(board.noise()), board.bound, board.rng)
        yield from _anneal(fresh, fresh.order, share)
        yield from branch(fresh, share // 4, backward=board.rng.random() < 0.5, by_bytes=True)
        board.offer(fresh.order)
        yield 3 * board.pass_work


def anneal(board: Board, budget: int) -> Iterator[int]:
    """Anneal the best order; of a large one, the part around the peak that the budget covers."""
    size = max(200, budget // 20_000)
    if size >= len(board.order):
        yield from _anneal(board, board.order, budget)
    else:
        yield from _in_window(board, size, lambda part: _anneal(part, part.order, budget * 7 // 8))


def repair(board: Board, budget: int) -> Iterator[int]:
    """Solve windows around the peak exactly, or as far as a share of the budget goes."""
    rng = board.rng
    while True:
        size = rng.randrange(16, 32 << rng.randrange(5))
        share = min(budget // 8, 20_000 * size)
        options = {"backward": rng.random() < 0.5, "by_bytes": rng.random() < 0.5}
        yield from _in_window(board, size, lambda part, s=share, o=options: branch(part, s, **o))  # type: ignore[misc]


def _largest_first(problem: Problem, ranks: Ints) -> Ints:
    """Rank the nodes depth first, the largest subtree first, while the least is held."""
    by_size = steps_of(np.lexsort((ranks, -tree_sizes(*problem.preds))))
    builder = OrderBuilder(problem, by_size, -1)
    builder.pull(problem.sinks[np.argsort(by_size[problem.sinks])])
    return steps_of(builder.order)


def _in_window(board: Board, size: int, move: Callable[[Board], Iterator[int]]) -> Iterator[int]:
    start = board.peak_step() - board.rng.randrange(size // 4, size - size // 4)
    start = max(0, min(start, len(board.order) - size))
    part = board.window(start, min(start + size, len(board.order)))
    yield 3 * board.pass_work
    yield from move(part)
    board.offer(board.spliced(start, part.order))
    yield board.pass_work


def _anneal(board: Board, order: Ints, budget: int) -> Iterator[int]:
    """Cool from a random temperature. Heights and heat scale with the bytes of a typical node."""
    problem, rng = board.problem, board.rng
    changes = np.sort(np.abs(np.diff(problem.valleys(order))))
    changes = changes[np.searchsorted(changes, 1) :]
    unit = int(changes[len(changes) * rng.choice([2, 2, 3]) // 4]) if len(changes) else 1
    width = max(1, min(problem.peak(order), unit * rng.choice([8, 32, 128, 512])))
    heat = unit / width * rng.choice([0.5, 2, 8, 32])
    annealer = OrderAnnealer(problem, order, width, 4096, rng.getrandbits(64))
    yield annealer.work + 2 * board.pass_work
    rounds = max(8, budget // SLICE)
    for left in reversed(range(rounds)):
        before = annealer.work
        annealer.run(budget * 7 // (8 * rounds), heat * left * left / rounds**2, board.bound)
        if annealer.peak < board.peak:
            board.offer(annealer.best.copy())
        yield annealer.work - before
    board.offer(annealer.current())
