"""Moves that raise the bound, and often find a better order on the way."""

from collections.abc import Iterator

import numpy as np

from linearize._kernels.exact import BranchAndBound
from linearize.graph.arrays import Ints
from linearize.graph.memory import steps_of
from linearize.graph.structure import depths
from linearize.search.board import Board
from linearize.search.bounds.cuts import Cuts
from linearize.search.bounds.milestones import Milestones
from linearize.search.problem import SLICE


def branch(board: Board, budget: int, *, target: int | None = None, **rules: bool) -> Iterator[int]:
    """Branch and bound for an order within `target` (default: any better one)."""
    target = board.peak - 1 if target is None else target
    brancher = BranchAndBound(board.problem, steps_of(board.order), target, **rules)
    counted = 0
    while brancher.work < budget and not board.closed:
        brancher.run(min(SLICE, budget - brancher.work), board.bound)
        if brancher.peak < board.peak:
            board.offer(brancher.best.copy())
        if brancher.finished:
            board.prove(brancher.bound)
        work, counted = brancher.work - counted, brancher.work
        yield work + board.pass_work // 4
        if brancher.finished:
            return


def squeeze(board: Board, budget: int) -> Iterator[int]:
    """Raise the bound by ruling out low targets, which leave branch and bound few choices."""
    for share in (16, 8, 4, 2, 2, 2):
        before = board.bound
        target = board.bound + (board.peak - board.bound) // share
        for backward in (True, False):
            if board.bound == before:
                yield from branch(board, budget // 4, target=target, backward=backward)
        if board.bound == before:
            return


def pivots(board: Board, budget: int) -> Iterator[int]:
    """Bound by the cut of each high step; at the peak, also reorder as cut, node, rest."""
    cuts = Cuts(board.problem)
    untried = np.ones(len(board.order), bool)
    while True:
        steps = np.where(untried[board.order], board.steps, -1)
        at = int(steps.argmax())
        if steps[at] <= board.bound:
            return
        node = board.order[at]
        untried[node] = False
        lowest = yield from cuts.step(node)
        board.prove(lowest)
        if lowest < steps[at] == board.peak:
            stage = np.where(cuts.members(), 0, 2)
            stage[node] = 1
            board.offer(_staged(board.order, stage))
            yield 2 * board.pass_work


def uncross(board: Board, budget: int) -> Iterator[int]:
    """Run the minimum cut between two prefixes first. That raises no step."""
    cuts, rng = Cuts(board.problem), board.rng
    for _ in range(32):
        at, reach = board.peak_step(), 4 << rng.randrange(len(board.order).bit_length())
        start, end = max(0, at - rng.randrange(reach)), at + 1 + rng.randrange(reach)
        yield from cuts.valley(board.order[:start], board.order[end:])
        board.offer(_staged(board.order, ~cuts.members()))
        yield 2 * board.pass_work


def refine(board: Board, budget: int) -> Iterator[int]:
    """Grow a set of milestones: the highest step of the order that their cuts give joins them."""
    problem, cuts = board.problem, Cuts(board.problem)
    order, chosen = board.order, np.zeros(len(board.order), bool)
    node = order[board.peak_step()]
    while not board.closed:
        chosen[node] = True
        milestones = Milestones(cuts, order[chosen[order]], board.bound, board.peak)
        yield from _proving(board, milestones)
        if milestones.sequence is not None:
            order = _staged(order, (yield from milestones.stages()))
            board.offer(order)
            node = order[problem.steps(order).argmax()]
            yield 3 * board.pass_work


def symmetric(board: Board, budget: int) -> Iterator[int]:
    """Take like nodes as milestones: one of them must run first, one last and one halfway."""
    problem, rng, cuts = board.problem, board.rng, Cuts(board.problem)
    nodes = problem.identity()
    depth, height = depths(problem.preds, nodes), depths(problem.succs, nodes[::-1])
    kinds = [depth, height, problem.hill, problem.preds.lengths(), problem.succs.lengths()]
    while True:
        alike = np.ones(len(nodes), bool)
        # Pick a level before a node, so that the few joins of a graph get their turn.
        level = np.flatnonzero(depth == rng.randint(0, int(depth.max())))
        node = level[rng.randrange(len(level))]
        for kind in rng.sample(kinds, rng.randint(1, 2)):
            alike &= kind == kind[node]
        chosen = board.order[alike[board.order]]
        most = rng.choice([6, 10, 14, 20, 1024])
        if len(chosen) > most:
            picks = sorted(rng.sample(range(len(chosen)), most))
            chosen = chosen[picks if rng.random() < 0.5 else np.arange(most) * len(chosen) // most]
        yield board.pass_work
        spent = 0
        for work in _proving(board, Milestones(cuts, chosen, board.bound, board.peak)):
            yield work
            spent += work
            if spent > budget // 2:
                break


def _proving(board: Board, milestones: Milestones) -> Iterator[int]:
    for work in milestones.search():
        board.prove(milestones.bound)
        yield work
    board.prove(milestones.bound)


def _staged(order: Ints, stage: Ints) -> Ints:
    return order[np.argsort(stage[order], kind="stable")]
