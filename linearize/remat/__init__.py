"""Rematerialization: run some ops again, so that their results need not be kept."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import fsum
from time import monotonic

import numpy as np

from linearize.arrays import Ints
from linearize.budgets import Budget, resolve_budget
from linearize.graph import Graph
from linearize.memory import peak_of, profile_of, resolve_order, steps_of
from linearize.remat.bound import lower_bound
from linearize.remat.hazards import Mask, declared_writes, hazards_of
from linearize.remat.problem import pose
from linearize.remat.rewrite import rewrite
from linearize.remat.search import CopySearch
from linearize.search import get_execution_order
from linearize.search.engine import Engine
from linearize.search.limits import amount, whole
from linearize.sources import GraphLike, as_graph
from linearize.structure import reorder

_PIVOTS = 8  # the highest steps at which a missed budget is tested for being impossible


@dataclass(frozen=True)
class Rematerialization:
    """A graph with copies, whose given order is `order` and has the peak `peak`.

    `copies` maps each new op and tensor to its original, and `extra_cost` is the cost of the new
    ops. No amount of recomputation reaches a peak below `lower_bound`.
    """

    graph: Graph
    order: list[Hashable] = field(repr=False)
    peak: int
    extra_cost: float
    copies: dict[Hashable, Hashable] = field(repr=False)
    budget: int
    lower_bound: int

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
    false. Without `time_limit`, the search is a fixed amount of work, a few seconds at most, and
    its result is the same on any machine.

    >>> graph = {"a": ["b", "e"], "b": ["c", "d"], "c": ["d"], "d": ["e"]}
    >>> result = rematerialize(graph, 3)
    >>> result.order, result.peak, result.extra_cost
    (['a', 'b', 'c', 'd', 'a@2', 'e'], 3, 1)
    """
    began = monotonic()
    amount("time_limit", time_limit)
    seed = whole("seed", seed)
    graph = as_graph(graph)
    arrays = graph._arrays()
    budget = resolve_budget(arrays, budget)
    recomputable = np.array([op.recomputable for op in graph.ops.values()], bool)

    order = arrays.given
    if peak_of(arrays, order) > budget:
        hurried = time_limit is not None and time_limit < 1
        order = _safe_order(graph, recomputable, "fast" if hurried else "auto", seed)
    profile = profile_of(arrays, order)
    floor = lower_bound(arrays, recomputable, order[np.argsort(-profile, kind="stable")[:1]])
    new, copies = graph, dict[Hashable, Hashable]()
    if profile.max(initial=0) > max(budget, floor):
        problem = pose(arrays, recomputable, order)
        pivot = int(profile[steps_of(order)[problem.original]].argmax())
        search = CopySearch(problem, budget, floor, pivot, seed)
        left = None if time_limit is None else max(0, time_limit - (monotonic() - began))
        Engine(search, label="extra cost, per cent:", unit="").run(left)
        new, copies = rewrite(graph, problem, search.sequence)
    else:
        new = reorder(graph, arrays.op_names(order))

    names = list(new.ops)
    profile = profile_of(new._arrays(), new._arrays().given)
    peak = int(profile.max(initial=0))
    if peak > budget:
        highest = [names[step] for step in np.argsort(-profile, kind="stable")[:_PIVOTS]]
        pivots = [arrays.op_index[name if name in graph.ops else copies[name]] for name in highest]
        floor = max(floor, lower_bound(arrays, recomputable, pivots))
    extra = fsum(op.cost for op in new.ops.values() if op.name not in graph.ops)
    return Rematerialization(
        new, names, peak, extra if extra % 1 else int(extra), copies, budget, floor
    )


def _safe_order(graph: Graph, recomputable: Mask, method: str, seed: int) -> Ints:
    """Schedule the graph. Where it lets a write race with a read, the given order decides."""
    arrays = graph._arrays()
    order = resolve_order(arrays, get_execution_order(graph, method=method, seed=seed))
    before, after, _ = hazards_of(arrays, declared_writes(arrays, recomputable), arrays.given)
    step = steps_of(order)
    if (step[before] < step[after]).all():
        return order
    ordered = graph.copy()
    for edge in zip(arrays.op_names(before), arrays.op_names(after), strict=True):
        ordered.add_control_edge(*edge)
    return resolve_order(arrays, get_execution_order(ordered, method=method, seed=seed))
