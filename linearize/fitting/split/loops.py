"""Splitting for a runtime that has loops: a cut is a loop whose body is one part.

The search is that of `splitter`. Its choices are returned as they are, and not unrolled, so a plan
does not grow with the number of parts. The search works on estimates, so the adapter builds and
measures each plan, and a miss tightens the aim by the share that the estimate was off.
"""

from collections.abc import Callable, Hashable, Iterator
from math import inf
from typing import NamedTuple

from linearize.engine.deadline import Deadline
from linearize.engine.loop import Engine
from linearize.fitting.means import Goal
from linearize.fitting.split.choice import CutSearch, Effort, Path
from linearize.fitting.split.lowering import Lowering
from linearize.fitting.split.parts import Section
from linearize.fitting.split.regions import Region, regions_of, within
from linearize.fitting.split.steps import Role, Stretch
from linearize.fitting.split.targets import TargetSearch, score
from linearize.fitting.split.translation import to_stretch
from linearize.fitting.split.trials import Unrolled
from linearize.graph import Graph
from linearize.graph.memory import peak_memory

_MOST_TRIES = 6  # plans built for one goal
_MOST_OUTER_PARTS = 16  # of a cut around all others; more would make each part's ops too small
_TIGHTER = 0.95  # after a miss, the aim falls by this beyond the share that was missing
_NEAR_LOWEST = 1.1  # within this factor of the lowest peak, the cheapest plan is taken


class LoopCut(NamedTuple):
    """Ops that run part by part, each along its label. `inner` cuts each part further."""

    labels: tuple[tuple[Hashable, str], ...]
    parts: int
    inner: tuple["LoopCut", ...] = ()


Loops = tuple[LoopCut, ...]


def plan_loops(
    graph: Graph,
    goal: Goal,
    lowering: Lowering,
    cost_of: Callable[[Loops], float],
    peak_of: Callable[[Loops, int], int],
) -> Loops:
    """Return the cheapest cuts found that meet the budget, or else those with the lowest peak.

    The ops run in the graph's given order. `cost_of` and `peak_of` tell the extra cost and the
    peak that a plan really has; the second is also given the estimate. Every miss ends with the
    same search for the lowest peak, so a budget of that peak is sure to be met.
    """
    planner, aim = _LoopPlanner(graph, goal, lowering, cost_of), goal.budget
    uncut = peak_of((), peak_memory(graph))
    for _ in range(_MOST_TRIES):
        if not aim or not (plan := planner.affordable(aim, goal.deadline.share(1 / 3))):
            break
        if (peak := peak_of(plan.loops, plan.peak)) <= goal.budget or planner.is_stopped:
            return plan.loops if peak < uncut else ()
        aim = int(plan.peak * goal.budget / peak * _TIGHTER)
    plan = planner.affordable(0, goal.deadline)
    return plan.loops if plan and peak_of(plan.loops, plan.peak) < uncut else ()


class _LoopPlan(NamedTuple):
    """Cuts, with their estimated peak and extra cost."""

    loops: Loops
    peak: int
    cost: float


class _LoopPlanner:
    """Each search meets an `aim` for the least cost, or finds the lowest peak if that is 0."""

    def __init__(
        self, graph: Graph, goal: Goal, lowering: Lowering, cost_of: Callable[[Loops], float]
    ) -> None:
        self._goal, self._lowering, self._cost_of, self._unit = goal, lowering, cost_of, graph.unit
        self._stretch = to_stretch(graph, graph.frozen().given)
        self.is_stopped = False

    def affordable(self, aim: int, deadline: Deadline) -> _LoopPlan | None:
        """Lower the allowance for the estimates until a plan's real cost is within the goal's."""
        allowance = self._goal.allowance
        for _ in range(_MOST_TRIES):
            plan = self._best(self._stretch, 0, aim, allowance, deadline.share(1 / 2))
            if not ((aim and plan) or self.is_stopped):
                nested = self._within_widest(aim, allowance, deadline.share(1 / 2))
                if nested and (not plan or nested.peak * _NEAR_LOWEST < plan.peak):
                    plan = nested
            if not plan or (cost := self._cost_of(plan.loops)) <= self._goal.allowance:
                return plan
            if self.is_stopped or not plan.cost:
                break
            allowance = plan.cost * self._goal.allowance / cost * _TIGHTER
        return None

    def _within_widest(self, aim: int, allowance: float, deadline: Deadline) -> _LoopPlan | None:
        """Cut the widest region without windows, mostly a batch, and then search one part.

        The search itself tries narrow nests first, and on a large graph never gets to this one.
        """
        stretch, length = self._stretch, len(self._stretch.steps)
        regions = (within(stretch, region, 0, length) for region in regions_of(stretch, 1))
        sections = (Section(stretch, region, self._lowering) for region in regions if region)
        plain = (s for s in sections if not s.has_windows and s.most_parts > 1)
        if not (section := max(plain, key=lambda s: len(s.members), default=None)):
            return None
        count = min(section.most_parts, _MOST_OUTER_PARTS)
        unrolled = Unrolled(section, count, section.edge_choices[0], sampled=True)
        part, held = _fullest(unrolled)
        around = [*stretch.profile[: section.start], *stretch.profile[section.end :]]
        floor = max(unrolled.peak_outside_parts, held + 1, *around)
        if floor > (aim or stretch.peak - 1) or (left := allowance - unrolled.price.cost) < 0:
            return None
        inner = self._best(part, 1, (aim or floor) - held, left / count, deadline.share(1 / 2))
        if not (inner or aim):
            inner = self._best(part, 1, 0, left / count, deadline)
        return inner and _LoopPlan(
            (_named(stretch, section.region, count, inner.loops),),
            max(floor, held + inner.peak),
            unrolled.price.cost + inner.cost * count,
        )

    def _best(
        self, stretch: Stretch, depth: int, aim: int, allowance: float, deadline: Deadline
    ) -> _LoopPlan | None:
        effort = Effort(self._lowering, allowance=allowance)
        search, found = CutSearch(stretch, effort, depth), list[tuple[Path, int]]()

        def explore(aim: int) -> None:
            effort.deadline = deadline.share(2 / 3)
            targets = TargetSearch(search, effort, aim, inf)
            engine = Engine(targets, label="memory with cuts", unit=self._unit)
            self.is_stopped |= engine.run(effort.deadline.left) == "interrupted"
            found.extend(targets.found.values())

        explore(aim)
        if not aim and found:
            aim = min(int(min(path.peak for path, _ in found) * _NEAR_LOWEST), stretch.peak - 1)
            if not self.is_stopped:
                explore(aim)
        if not (paths := [(path, target) for path, target in found if path.peak <= aim]):
            return None
        path, target = min(paths, key=lambda found: score(found[0], aim))
        loops = _loops(stretch, path, target, Effort(self._lowering, allowance=allowance))
        return _LoopPlan(tuple(loops), path.peak, path.price.cost)


def _loops(stretch: Stretch, path: Path, target: int, effort: Effort) -> Iterator[LoopCut]:
    """Name the cuts of a path, and search again for those inside them."""
    for choice in path.choices:
        inner: Loops = ()
        if choice.inner is not None:
            section = Section(stretch, choice.region, effort.lowering)
            part, held = _fullest(Unrolled(section, choice.parts, choice.edges, sampled=True))
            if paths := CutSearch(part, effort, 1).paths(target - held):
                inner = tuple(_loops(part, paths[-1], target - held, effort))
        yield _named(stretch, choice.region, choice.parts, inner)


def _fullest(unrolled: Unrolled) -> tuple[Stretch, int]:
    """Return the part that stands for all, and the bytes that are held around it."""
    return max(unrolled.parts(), key=lambda pair: pair[0].peak + pair[1])


def _named(stretch: Stretch, region: Region, parts: int, inner: Loops) -> LoopCut:
    steps = ((stretch.steps[at], label) for at, label in region.items())
    labels = ((s.op.name, label) for s, label in steps if s.role in (Role.WHOLE, Role.PART))
    return LoopCut(tuple(labels), parts, inner)
