"""`fit`: meet a memory budget by the cheapest means.

Each means in `table` takes a graph and an order, and returns them with a lower peak. They are
applied in turn, and share one deadline and one allowance of extra cost. A rewrite can stand in
the way of a later one, so the rest of the table is also tried without it. The result
that fits for the least cost wins, or else the one with the lowest peak. The memory model
measures every peak, so no means is taken at its word.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from linearize._support.units import format_size
from linearize.engine.deadline import Deadline
from linearize.engine.events import Events
from linearize.engine.loop import observing
from linearize.errors import LinearizeError, suggest
from linearize.fitting import table
from linearize.fitting.means import (
    Edge,
    Goal,
    Means,
    Origins,
    Rewrite,
    composed,
    extra_cost,
    sooner,
)
from linearize.graph import Graph
from linearize.graph.budgets import Budget, BudgetError, Share, is_min, resolve_budget
from linearize.graph.records import as_names
from linearize.graph.sources import GraphLike, as_graph

Options = Mapping[str, Mapping[str, Any]]  # the name of a means -> keywords for it

_SHARE_BEFORE_EDGES = 0.8  # of the time, if control edges are to follow
_SECONDS_TO_ADD_AN_EDGE = 5e-6  # there may be one for each op


@dataclass(frozen=True)
class Fit:
    """A graph whose given order is `order`, and which takes `peak` bytes.

    `extra_cost` is what its ops cost more than the old graph's, in that graph's unit. The origins
    map each new op and tensor to the old graph's. `means` names those that were used, and `edges`
    lists the control edges that hold parallel runs within `peak`, if that was asked for.

    The permitted means reach no peak below `lower_bound`, and none meets the budget (or `peak`,
    if that is higher) for less than `cost_bound`. Either is 0 where nothing is proved.
    """

    graph: Graph
    order: list[Hashable] = field(repr=False)
    peak: int
    extra_cost: float
    op_origins: Origins = field(repr=False)
    tensor_origins: Origins = field(repr=False)
    means: tuple[str, ...]
    edges: list[Edge] = field(repr=False)
    budget: int
    lower_bound: int
    cost_bound: float

    @property
    def fits(self) -> bool:
        """Whether the budget is met: always, but for the `result` of a `BudgetError`."""
        return self.peak <= self.budget

    @property
    def impossible(self) -> bool:
        """Whether the budget is proved to be out of reach."""
        return self.budget < self.lower_bound


def fit(
    graph: GraphLike,
    budget: Budget,
    *,
    max_extra_cost: Share | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    means: Collection[str] | None = None,
    options: Options | None = None,
    parallel: bool = False,
) -> Fit:
    """Order and rewrite the graph so that its peak is at most `budget`, for little extra cost.

    A budget of "min" asks for the lowest peak. `max_extra_cost` is a share of the graph's cost,
    such as 0.1 or "10%". `means` names those that may be used (default: all), and `options` maps
    such a name to keywords for it. With `parallel`, control edges hold the budget in any run.

    A missed budget raises `BudgetError`. Its `result` is the fit with the lowest peak, and
    without a `time_limit`, the same call with its `peak` as the budget is sure to succeed.

    >>> graph = {"a": ["b", "e"], "b": ["c", "d"], "c": ["d"], "d": ["e"]}
    >>> result = fit(graph, "min", max_extra_cost="20%")
    >>> result.order, result.peak, result.extra_cost, result.op_origins["a@2"].original
    (['a', 'b', 'c', 'd', 'a@2', 'e'], 3, 1, 'a')
    """
    deadline, graph, options = Deadline(time_limit), as_graph(graph), options or {}
    goal = Goal.of(graph, budget, max_extra_cost, deadline, seed)
    _check_names(options)
    permitted = _check_names(means)
    rows = [r for r in table.MEANS if {r.name, *r.includes} <= {*permitted} and r.applies(graph)]
    if parallel:
        deadline = sooner(deadline, _SECONDS_TO_ADD_AN_EDGE * len(graph)).share(_SHARE_BEFORE_EDGES)
    attempt = _attempts(graph, rows, goal._replace(deadline=deadline), options)
    best, aim = attempt.best, attempt.best.peak if is_min(budget) else goal.budget
    if parallel:
        name, limit = table.CONTROL.name, goal._replace(budget=max(aim, best.peak))
        # An order with new ops has no room to spare, so a search for another would gain nothing.
        keywords = {"keep_order": bool(best.op_origins), **options.get(name, {})}
        best = best.then(
            table.CONTROL.run(best.graph, best.steps, limit, **keywords), table.CONTROL
        )
    listed = best.listed()
    result = Fit(
        listed, list(listed.ops), best.parallel_peak or best.peak, extra_cost(graph, best.graph),
        best.op_origins, best.tensor_origins, best.means, list(best.edges), aim,
        attempt.lower_bound, attempt.cost_bound,
    )  # fmt: skip
    if not result.fits:
        raise BudgetError(_missed(result, max_extra_cost), result.peak, result, result.impossible)
    return result


def closest_fit(graph: Graph, budget: Budget, **arguments: Any) -> Fit:
    """Return what `fit` finds, whether or not it meets the budget."""
    try:
        return fit(graph, budget, **arguments)
    except BudgetError as error:
        return error.result


def sweep(graph: Graph, budgets: Iterable[Budget], **arguments: Any) -> Iterator[Fit]:
    """Yield a fit for each of some falling budgets that the last does not meet, up to a miss."""
    last = None
    for budget in budgets:
        if last is None or (last.fits and resolve_budget(graph.frozen(), budget) < last.peak):
            yield (last := closest_fit(graph, budget, **arguments))


@dataclass(frozen=True, eq=False)
class _Rewritten(Rewrite):
    """Several rewrites as one. Its origins lead to the caller's graph."""

    means: tuple[str, ...] = ()

    def then(self, step: Rewrite, row: Means) -> "_Rewritten":
        means = self.means
        if step.graph is not self.graph or step.peak < self.peak:
            means += (table.ORDER.name,) if step.graph is self.graph else (*row.includes, row.name)
        return _Rewritten(**vars(composed(self, step)), means=tuple(dict.fromkeys(means)))


def _attempts(graph: Graph, rows: Sequence[Means], goal: Goal, options: Options) -> "_Attempt":
    """Aim at the budget, and after a miss at the lowest peak.

    A search takes another path for each budget. Ending every miss with the same search makes sure
    that the peak which it reports, or which "min" does, is reached again when it is asked for.
    """

    timed = goal.deadline.left is not None

    def aimed_at(budget: int) -> _Attempt:
        ceiling = inf if timed or not budget else budget
        own = rows if budget else sorted(rows, key=lambda r: r.adds_cost and not r.goes_lowest)
        return _Attempt(graph, own, goal._replace(budget=budget, ceiling=ceiling), options)

    first = aimed_at(goal.budget)
    peak = first.best.peak
    if peak <= goal.budget or not goal.budget or first.lowest or first.interrupted or timed:
        return first
    lowest = aimed_at(0)
    if peak < lowest.best.peak and (lowest.interrupted or aimed_at(peak).best.peak <= peak):
        return first
    if lowest.best.peak <= goal.budget:
        lowest.cost_bound = 0  # it was proved for a lower budget
    return lowest


class _Attempt:
    """One pass through the table for one goal. `best` is its result.

    `lowest` says that every lower budget would have given the same.
    """

    def __init__(self, graph: Graph, rows: Sequence[Means], goal: Goal, options: Options) -> None:
        self._graph, self._goal, self._options = graph, goal, options
        # A means proves its bounds for every order, but not for what other rewrites allow.
        self._proves = all(row is table.ORDER for row in rows[:-1])
        self.lower_bound, self.cost_bound, self.lowest = 0, 0.0, True
        events: set[Hashable] = set()
        with observing(lambda _, event: events.add(event)):
            self.best = self._cheapest(_Rewritten(graph), rows, goal)
        self.interrupted = Events.INTERRUPTED in events

    def _cheapest(self, start: _Rewritten, rows: Sequence[Means], goal: Goal) -> _Rewritten:
        if not rows:
            return start
        row, *rest = rows
        own = goal._replace(deadline=goal.deadline.share(row.time_share if rest else 1))
        after = self._apply(row, start, own, not rest)
        unbeatable = self._rank(after) <= (goal.budget, 0)
        if after.graph is start.graph or unbeatable or not rest:
            return self._cheapest(after, rest, goal)
        if not row.is_final:
            after = self._cheapest(after, rest, goal._replace(deadline=goal.deadline.share(1 / 2)))
        peak, cost = self._rank(after)
        allowance = min(goal.allowance, cost) if peak <= goal.budget else goal.allowance
        rival = goal._replace(ceiling=min(goal.ceiling, peak), allowance=allowance)
        return min(after, self._cheapest(start, rest, rival), key=self._rank)

    def _apply(self, row: Means, start: _Rewritten, goal: Goal, last: bool) -> _Rewritten:
        """Run one means, and keep its result if that lowers the peak within the allowance."""
        left = goal.allowance - extra_cost(self._graph, start.graph) if row.adds_cost else 0
        options = self._options.get(row.name, {})
        step = row.run(start.graph, start.steps, goal._replace(allowance=left), **options)
        self.lowest &= step.lowest
        if self._proves and last:
            self.lower_bound, self.cost_bound = step.lower_bound, step.cost_bound
        affordable = extra_cost(self._graph, step.graph) <= goal.allowance
        return start.then(step, row) if affordable and step.peak < start.peak else start

    def _rank(self, result: _Rewritten) -> tuple[int, float]:
        return max(result.peak, self._goal.budget), extra_cost(self._graph, result.graph)


def _check_names(names: Iterable[str] | None) -> Collection[str]:
    """Return the names of some means, or of all for None."""
    known = dict.fromkeys(row.name for row in (*table.MEANS, table.CONTROL))
    chosen = list(known if names is None else map(str, as_names(names)))
    for name in chosen:
        if name not in known:
            hint = suggest(name, known) or f"; use {', '.join(map(repr, known))}"
            raise LinearizeError(f"unknown means {name!r:.60}{hint}")
    return chosen


def _missed(result: Fit, max_extra_cost: Share | None) -> str:
    unit = result.graph.unit
    proof = f", and nothing can go below {result.lower_bound:,}" * result.impossible
    remedy = "" if max_extra_cost is None or result.impossible else " or max_extra_cost"
    return (
        f"the budget of {result.budget:,} {unit} is not met: the lowest peak reached is "
        f"{result.peak:,} ({format_size(result.peak, unit)}){proof}; raise the budget{remedy}"
    )
