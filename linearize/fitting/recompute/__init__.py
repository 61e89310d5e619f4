"""Rematerialization: run some ops again, so that their results need not be kept.

`problem` states the graph as values and runs, `starts`, `caching` and `search` find a sequence of
runs by checkpointing, eviction and simulated annealing, `rewrite` turns it into a graph, and
`bound` proves how good that is.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil

import numpy as np

from linearize.engine.deadline import Deadline
from linearize.fitting.means import Goal, Rewrite, extra_cost, sooner
from linearize.fitting.order import choose_order
from linearize.fitting.recompute.bound import Bounds
from linearize.fitting.recompute.problem import pose
from linearize.fitting.recompute.rewrite import rewrite
from linearize.fitting.recompute.search import best_sequence
from linearize.graph import Graph
from linearize.graph.budgets import Budget, Share, is_min
from linearize.graph.csr import Ints
from linearize.graph.memory import profile_of, steps_of
from linearize.graph.sources import GraphLike, as_graph

_PIVOTS = 8  # the highest steps at which a missed budget is tested for being impossible
_QUICK_TO_BOUND = 10_000  # ops: so few are tested even after the deadline
_SHARE_FOR_THE_ORDER = 0.2  # of the time
_SECONDS_TO_WRITE_AN_OP = 15e-6


@dataclass(frozen=True)
class Rematerialization:
    """A graph with copies, whose given order is `order` and has the peak `peak`.

    `copies` maps each new op and tensor to its original, and `extra_cost` is the cost of the new
    ops. No amount of recomputation reaches a peak below `lower_bound`, and none meets the budget
    (or `peak`, if that is higher) for less than `cost_bound`.
    """

    graph: Graph
    order: list[Hashable] = field(repr=False)
    peak: int
    extra_cost: float
    copies: dict[Hashable, Hashable] = field(repr=False)
    budget: int
    lower_bound: int
    cost_bound: float

    @property
    def fits(self) -> bool:
        """Whether the budget is met. If not, `peak` is the lowest that was reached."""
        return self.peak <= self.budget

    @property
    def impossible(self) -> bool:
        """Whether the budget is proved to be out of reach."""
        return self.budget < self.lower_bound


def rematerialize(
    graph: GraphLike,
    budget: Budget,
    *,
    time_limit: float | None = None,
    seed: int = 0,
    max_extra_cost: Share | None = None,
) -> Rematerialization:
    """Copy and order ops so that the peak is at most `budget`, for as little cost as is found.

    Only `recomputable` ops are copied, and every valid order of the new graph computes what the
    old one does. If the budget is not met, the result has the lowest peak reached and `fits` is
    false. Without `time_limit`, the search is a fixed amount of work, a few seconds for a large
    network, and its result is the same on any machine. `fit` explains the other arguments.

    >>> graph = {"a": ["b", "e"], "b": ["c", "d"], "c": ["d"], "d": ["e"]}
    >>> result = rematerialize(graph, 3)
    >>> result.order, result.peak, result.extra_cost
    (['a', 'b', 'c', 'd', 'a@2', 'e'], 3, 1)
    """
    deadline, graph = Deadline(time_limit), as_graph(graph)
    goal = Goal.of(graph, budget, max_extra_cost, deadline, seed)
    first = goal._replace(deadline=deadline.share(_SHARE_FOR_THE_ORDER))
    found = recompute(graph, choose_order(graph, graph.frozen().given, first).steps, goal)
    new, peak, origins = found.listed(), found.peak, {**found.op_origins, **found.tensor_origins}
    return Rematerialization(
        new, list(new.ops), peak, extra_cost(graph, found.graph),
        {name: origin.original for name, origin in origins.items()},
        peak if is_min(budget) else goal.budget, found.lower_bound, found.cost_bound,
    )  # fmt: skip


def recompute(graph: Graph, order: Ints, goal: Goal, work: int | None = None) -> Rewrite:
    """The means: starting from `order`, add the copies that meet the goal most cheaply.

    `work` makes the search brief, for a graph that runs only once: its starts, and that much more.
    """
    arrays, found, cost_bound = graph.frozen(), Rewrite(graph, order), 0.0
    goal = goal._replace(deadline=sooner(goal.deadline, _SECONDS_TO_WRITE_AN_OP * len(order)))
    bounds = Bounds(arrays)
    pivots = bounds.pivots(order)
    floor = bounds.floor(pivots)
    aim = max(goal.budget, floor, 1)  # the search's prices are per byte of it
    lowest, profile = goal.budget <= floor <= goal.ceiling, profile_of(arrays, order)
    if profile.max(initial=0) > aim and floor <= goal.ceiling and not goal.deadline.passed:
        problem = pose(arrays, order)
        top = int(profile[steps_of(order)[problem.original]].argmax())
        cost_bounds = partial(bounds.extra_costs, pivots)
        sequence, cost_bound = best_sequence(
            problem, top, cost_bounds, goal._replace(budget=aim), lowest, work
        )
        found = rewrite(graph, problem, sequence)
        profile = profile_of(found.graph.frozen(), found.steps)

    if (peak := int(profile.max(initial=0))) > aim:
        cost_bound = 0.0
        if len(order) <= _QUICK_TO_BOUND or not goal.deadline.passed:
            highest = found.steps[np.argsort(-profile, kind="stable")[:_PIVOTS]]
            names = found.graph.frozen().op_names(highest)
            ops = {arrays.op_index[found.op_origins.get(name, [name])[0]] for name in names}
            floor = max(floor, bounds.floor(ops - set(pivots)))
            cost_bound = max(bounds.extra_costs(pivots[:1], peak), default=0.0)
    if not (arrays.columns.cost % 1).any():
        cost_bound = ceil(cost_bound)
    return replace(found, lower_bound=floor, cost_bound=cost_bound, lowest=lowest)
