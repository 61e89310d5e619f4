"""Recomputation and splitting together, as a training step needs them.

Cuts shrink what is made and used within one region, and can do nothing about what is held from one
region to another. So copies are chosen first, on the graph that is still small, and memory counts
only at the barriers between regions. The cuts that follow take care of the steps in between, the
copies included: a layer that runs again and its backward pass become one region.
"""

from dataclasses import replace

import numpy as np

from linearize.engine.loop import Engine
from linearize.fitting.means import Goal, Rewrite, composed, extra_cost
from linearize.fitting.recompute.problem import CopyProblem, pose
from linearize.fitting.recompute.rewrite import rewrite
from linearize.fitting.recompute.search import CopySearch
from linearize.fitting.split.lowering import Lowering
from linearize.fitting.split.parts import Section
from linearize.fitting.split.regions import LONGEST_SPAN, Region, regions_of, weight_of
from linearize.fitting.split.splitter import Measure, split_ops
from linearize.fitting.split.steps import Stretch
from linearize.fitting.split.translation import to_stretch
from linearize.graph import Graph
from linearize.graph.csr import Ints
from linearize.graph.memory import profile_of

# The shares of the budget that may be held at barriers, tried in turn. The rest is for the parts.
_HELD_SHARES = 0.75, 0.5, 0.3
# Each search aims at this share of what the last one has reached. One far jump ends much higher.
_LOWERING, _MOST_LOWERINGS = 0.4, 5
_ALLOWANCE_FOR_COPIES = 0.8  # the rest is for the parts
_FEWEST_PARTS = 8  # a region that cannot be cut so finely is not relied on
_SMALLEST_SEED = 4096  # a step with less than this share of the peak, inverted, starts no region


def split_recomputed(
    graph: Graph,
    order: Ints,
    goal: Goal,
    *,
    lowering: Lowering | None = None,
    measure: Measure | None = None,
) -> Rewrite:
    """The means. It changes nothing unless some copy helps; see `split_ops` for the options."""
    best = Rewrite(graph, order, lowest=not goal.budget)
    if best.peak <= goal.budget or not (relief := _relief(to_stretch(graph, order))):
        return best
    copies = _Copies(graph, order, relief, goal)
    aims = [int(goal.budget * share) for share in _HELD_SHARES] if goal.budget else [0]
    for aim in aims:
        has_copies = copies.lower(aim)
        if copies.held > goal.ceiling or goal.deadline.passed:
            break
        if not has_copies:
            continue
        copied = rewrite(graph, copies.problem, copies.sequence)
        left = goal.allowance - extra_cost(graph, copied.graph)
        rest = goal._replace(allowance=left, deadline=goal.deadline.share(1 / 2 if aim else 1))
        cut = split_ops(copied.graph, copied.steps, rest, lowering=lowering, measure=measure)
        if cut.peak < best.peak:
            best = replace(composed(copied, cut), lowest=not aim)
        if best.peak <= goal.budget or copies.held > aim:
            break
    return best


class _Copies:
    """A sequence of runs, and the most bytes that it holds at a barrier."""

    def __init__(self, graph: Graph, order: Ints, relief: dict[int, int], goal: Goal) -> None:
        arrays, self._goal = graph.frozen(), goal
        problem, profile = pose(arrays, order), profile_of(arrays, order)
        # A negative workspace takes from a step's memory. Most steps do not count at all.
        taken = np.full(len(order), int(profile.max()) * 4, np.int64)
        taken[[*relief]] = [*relief.values()]
        step = np.argsort(order)[problem.original]
        workspace = problem.workspace - np.append(taken[step], [0, 0])
        self.problem: CopyProblem = replace(problem, workspace=workspace)
        held = (profile - taken)[step]
        self.sequence, self.held, self._pivot = problem.start, int(held.max()), int(held.argmax())

    def lower(self, aim: int) -> bool:
        """Hold at most `aim` bytes, or as few as can be. Tell whether that took new copies."""
        before, missed = self.held, 0
        for _ in range(_MOST_LOWERINGS):
            target = max(aim, (missed + self.held) // 2 if missed else int(self.held * _LOWERING))
            if self.held <= max(target, aim) or self._goal.deadline.passed:
                break
            search = self._search(max(target, 1))
            if not search.affordable:
                if target >= self._goal.budget > 0:
                    break
                missed = max(target, search.peak)
                continue
            self.sequence, self.held = search.sequence, search.peak
            if search.peak > target:
                break
        return self.held < before

    def _search(self, target: int) -> CopySearch:
        goal = self._goal._replace(
            budget=target,
            allowance=self._goal.allowance * _ALLOWANCE_FOR_COPIES,
            deadline=self._goal.deadline.share(1 / 5),
        )
        search = CopySearch(self.problem, goal, self._pivot, iter(()), self.sequence, probe=True)
        engine = Engine(search, label="extra cost, per cent:", unit="")
        engine.run(goal.deadline.left, work=search.default_work)
        return search


def _relief(stretch: Stretch) -> dict[int, int]:
    """Return the positions at which memory counts, each with the bytes that a cut would remove.

    Those are the steps that lie on a path between two regions, and the first step of each region
    that needs a result of another.
    """
    steps, home = stretch.steps, _cover(stretch)
    sources = [
        [at for value in step.inputs if (at := stretch.producer.get(value)) is not None]
        for step in steps
    ]
    follows, precedes = set(home), set(home)
    for at, earlier in enumerate(sources):
        if not follows.isdisjoint(earlier):
            follows.add(at)
    for at in reversed(range(len(steps))):
        if at in precedes:
            precedes.update(sources[at])
    relief = dict.fromkeys(follows & precedes - home.keys(), 0)
    entered = set()
    for at in sorted(home):
        from_outside = (home.get(s) is not home[at] and s in follows for s in sources[at])
        if id(home[at]) not in entered and any(from_outside):
            entered.add(id(home[at]))
            relief[at] = steps[at].workspace + sum(value.size for value in steps[at].outputs)
    return {at: size for at, size in relief.items() if not steps[at].is_view}


def _cover(stretch: Stretch) -> dict[int, Region]:
    """Give steps to the short regions that can be cut finely, greedily by their bytes."""
    weights = [*map(weight_of, stretch.steps)]
    regions = [
        region
        for region in regions_of(stretch, max(stretch.peak // _SMALLEST_SEED, 1))
        if 1 < len(region) <= LONGEST_SPAN
        and Section(stretch, region, Lowering()).most_parts >= _FEWEST_PARTS
    ]
    home: dict[int, Region] = {}
    for region in sorted(regions, key=lambda r: sum(weights[at] for at in r), reverse=True):
        new = [at for at in region if at not in home]
        if 2 * sum(weights[at] for at in new) > sum(weights[at] for at in region):
            home |= dict.fromkeys(new, region)
    return home
