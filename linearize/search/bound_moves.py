"""Moves that raise the bound, and often find a better order on the way.

A bound is raised only to the optimum of a relaxation (`bounds/`), or by a branch and bound that has
run to its end. The orders come from the relaxations too: running a minimum cut first is what the
relaxation assumed, so it often meets the bound.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from linearize._kernels.exact import BranchAndBound
from linearize.engine.work import SLICE
from linearize.graph.arrays import Ints
from linearize.graph.memory import steps_of
from linearize.graph.structure import depths
from linearize.search.bounds.cuts import Cuts
from linearize.search.bounds.milestones import Milestones
from linearize.search.incumbent import Incumbent

_UNCROSSINGS = 32  # tries in one move; more rarely gain before another move has changed the order


def branch(incumbent: Incumbent, quota: int, limit: int = -1, **rules: Any) -> Iterator[int]:
    """Branch and bound for an order within `limit` (default: any better one)."""
    limit = incumbent.peak - 1 if limit < 0 else limit
    search = BranchAndBound(incumbent.problem, steps_of(incumbent.order), limit, **rules)
    counted = 0
    while search.work < quota and not (search.finished or incumbent.closed):
        search.run(min(SLICE, quota - search.work), incumbent.bound)
        if search.peak < incumbent.peak:
            incumbent.offer(search.best.copy())
        if search.finished:
            incumbent.raise_bound(search.bound)
        work, counted = search.work - counted, search.work
        yield work + incumbent.pass_work // 4


def squeeze(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Raise the bound by ruling out low limits, which leave branch and bound few choices.

    The limits lie ever further into the gap, from a sixteenth to half of it, until one is not ruled
    out.
    """
    for share in (16, 8, 4, 2, 2, 2):
        before = incumbent.bound
        limit = incumbent.bound + (incumbent.peak - incumbent.bound) // share
        for backward in (True, False):
            if incumbent.bound == before:
                yield from branch(incumbent, quota // 4, limit, backward=backward)
        if incumbent.bound == before:
            return


def pivots(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Bound by the cut of each high step; at the peak, also reorder as cut, node, rest."""
    cuts = Cuts(incumbent.problem)
    untried = np.ones(len(incumbent.order), bool)
    while True:
        steps = np.where(untried[incumbent.order], incumbent.steps, -1)
        at = int(steps.argmax())
        if steps[at] <= incumbent.bound:
            return
        node = incumbent.order[at]
        untried[node] = False
        lowest = yield from cuts.step(node)
        incumbent.raise_bound(lowest)
        if lowest < steps[at] == incumbent.peak:
            stage = np.where(cuts.members(), 0, 2)
            stage[node] = 1
            incumbent.offer(_staged(incumbent.order, stage))
            yield 2 * incumbent.pass_work


def uncross(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Run first the minimum cut between two prefixes. By submodularity, that raises no step."""
    cuts, rng = Cuts(incumbent.problem), incumbent.rng
    for _ in range(_UNCROSSINGS):
        at, reach = incumbent.peak_step(), 4 << rng.randrange(len(incumbent.order).bit_length())
        start, end = max(0, at - rng.randrange(reach)), at + 1 + rng.randrange(reach)
        yield from cuts.valley(incumbent.order[:start], incumbent.order[end:])
        incumbent.offer(_staged(incumbent.order, ~cuts.members()))
        yield 2 * incumbent.pass_work


def refine(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Grow a set of milestones: the highest step of the order that their cuts give joins them."""
    problem, cuts = incumbent.problem, Cuts(incumbent.problem)
    order, chosen = incumbent.order, np.zeros(len(incumbent.order), bool)
    node = order[incumbent.peak_step()]
    while not incumbent.closed:
        chosen[node] = True
        milestones = Milestones(cuts, order[chosen[order]], incumbent.bound, incumbent.peak)
        yield from _search_milestones(incumbent, milestones)
        if milestones.sequence is not None:
            order = _staged(order, (yield from milestones.stages()))
            incumbent.offer(order)
            node = order[problem.steps(order).argmax()]
            yield 3 * incumbent.pass_work


def symmetric(incumbent: Incumbent, quota: int) -> Iterator[int]:
    """Take a family of like nodes as milestones.

    The cut of any one of them is weak, since it may run first. But some member must run halfway,
    which the bound over the whole family sees.
    """
    problem, rng, cuts = incumbent.problem, incumbent.rng, Cuts(incumbent.problem)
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
        chosen = incumbent.order[alike[incumbent.order]]
        most = rng.choice([6, 10, 14, 20, 1024])
        if len(chosen) > most:
            picks = sorted(rng.sample(range(len(chosen)), most))
            chosen = chosen[picks if rng.random() < 0.5 else np.arange(most) * len(chosen) // most]
        yield incumbent.pass_work
        spent = 0
        for work in _search_milestones(
            incumbent, Milestones(cuts, chosen, incumbent.bound, incumbent.peak)
        ):
            yield work
            spent += work
            if spent > quota // 2:
                break


def _search_milestones(incumbent: Incumbent, milestones: Milestones) -> Iterator[int]:
    for work in milestones.search():
        incumbent.raise_bound(milestones.bound)
        yield work
    incumbent.raise_bound(milestones.bound)


def _staged(order: Ints, stage: Ints) -> Ints:
    """Sort an order by `stage`, keeping it within each stage."""
    return order[np.argsort(stage[order], kind="stable")]
