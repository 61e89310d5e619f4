"""Rematerialization: run some ops again, so that their results need not be kept."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import ceil, fsum
from time import monotonic

import numpy as np

from linearize.engine.limits import amount, whole
from linearize.engine.loop import Engine
from linearize.fitting.recompute.bound import Bounds
from linearize.fitting.recompute.problem import pose
from linearize.fitting.recompute.rewrite import rewrite
from linearize.fitting.recompute.search import CopySearch
from linearize.graph import Graph
from linearize.graph.arrays import Ints
from linearize.graph.budgets import Budget, resolve_budget
from linearize.graph.memory import peak_of, profile_of, resolve_order, steps_of
from linearize.graph.sources import GraphLike, as_graph
from linearize.graph.structure import reorder
from linearize.search import Search

_PIVOTS = 8  # the highest steps at which a missed budget is tested for being impossible
_SECONDS_TO_WRITE_AN_OP = 25e-6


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
    graph: GraphLike, budget: Budget, *, time_limit: float | None = None, seed: int = 0
) -> Rematerialization:
    """Copy and order ops so that the peak is at most `budget`, for as little cost as is found.

    Only `recomputable` ops are copied, and every valid order of the new graph computes what the
    old one does. If the budget is not met, the result has the lowest peak reached and `fits` is
    false. Without `time_limit`, the search is a fixed amount of work, a few seconds for a large
    network, and its result is the same on any machine.

    >>> graph = {"a": ["b", "e"], "b": ["c", "d"], "c": ["d"], "d": ["e"]}
    >>> result = rematerialize(graph, 3)
    >>> result.order, result.peak, result.extra_cost
    (['a', 'b', 'c', 'd', 'a@2', 'e'], 3, 1)
    """
    began = monotonic()
    amount("time_limit", time_limit)
    seed = whole("seed", seed)
    graph = as_graph(graph)
    arrays = graph.frozen()
    budget = resolve_budget(arrays, budget)

    order = arrays.given
    if peak_of(arrays, order) > budget:
        order = _safe_order(graph, budget, time_limit, seed)
    bounds = Bounds(arrays)
    pivots = bounds.pivots(order)
    floor, cost_bound = bounds.floor(pivots), 0.0
    aim = max(budget, floor, 1)  # prices are per byte of it
    profile = profile_of(arrays, order)
    if profile.max(initial=0) > aim:
        problem = pose(arrays, order)
        top = int(profile[steps_of(order)[problem.original]].argmax())
        if time_limit is not None:
            spent = monotonic() - began + _SECONDS_TO_WRITE_AN_OP * arrays.op_count
            time_limit = max(0.0, 0.99 * time_limit - spent)
        search = CopySearch(problem, aim, top, bounds.extra_costs(pivots, aim), seed, time_limit)
        Engine(search, label="extra cost, per cent:", unit="").run(time_limit)
        new, copies = rewrite(graph, problem, search.sequence)
        cost_bound = search.cost_bound
    else:
        new, copies = reorder(graph, arrays.op_names(order)), {}

    names = list(new.ops)
    profile = profile_of(new.frozen(), resolve_order(new.frozen(), names))
    peak = int(profile.max(initial=0))
    if peak > aim:
        highest = [names[step] for step in np.argsort(-profile, kind="stable")[:_PIVOTS]]
        ops = [arrays.op_index[name if name in graph.ops else copies[name]] for name in highest]
        floor = max(floor, bounds.floor(set(ops) - set(pivots)))
        cost_bound = max(bounds.extra_costs(pivots[:1], peak), default=0.0)
    extra = fsum(op.cost for op in new.ops.values() if op.name not in graph.ops)
    if not (arrays.columns.cost % 1).any():
        extra, cost_bound = int(extra), ceil(cost_bound)
    return Rematerialization(new, names, peak, extra, copies, budget, floor, cost_bound)


def _safe_order(graph: Graph, budget: int, time_limit: float | None, seed: int) -> Ints:
    """Schedule the graph. Where it lets a write race with a read, the given order decides."""
    arrays = graph.frozen()

    def scheduled(graph: Graph) -> Ints:
        search = Search(graph, seed=seed, target=budget)
        if time_limit is None:
            return resolve_order(arrays, search.run().order)
        return resolve_order(
            arrays, search.run(time_limit / 5, work=search.task.default_work).order
        )

    order = scheduled(graph)
    before, after, _ = arrays.write_hazards()
    step = steps_of(order)
    if (step[before] < step[after]).all():
        return order
    ordered = graph.copy()
    for edge in zip(arrays.op_names(before), arrays.op_names(after), strict=True):
        ordered.add_control_edge(*edge)
    return scheduled(ordered)
