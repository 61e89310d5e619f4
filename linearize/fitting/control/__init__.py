"""Control edges: those that force an order, and those that keep parallel runs within a budget.

`chain` forces an order, `worst_case` bounds the memory of any parallel run, `limiting` finds few
edges that lower that bound, and `editing` adds edges to the caller's own object.
"""

from collections.abc import Hashable
from dataclasses import replace

from linearize.engine.deadline import Deadline
from linearize.fitting.control.chain import chain_edges, named_edges
from linearize.fitting.control.editing import add_control_edges, check_editable, force_order
from linearize.fitting.control.limiting import limiting_edges
from linearize.fitting.control.worst_case import worst_case
from linearize.fitting.means import Goal, Rewrite
from linearize.fitting.order import choose_order, moves_a_write
from linearize.graph import Graph
from linearize.graph.budgets import Budget, BudgetError, is_min, resolve_budget
from linearize.graph.csr import Ints
from linearize.graph.memory import Order, peak_of, resolve_order
from linearize.graph.records import in_bulk
from linearize.graph.sources import GraphLike, as_graph
from linearize.graph.structure import Targets, prune, reordered
from linearize.search import get_execution_order, schedule

_SHARE_FOR_A_STAGE = 0.3  # of the time left: for the worst case, and then for the order
_LEAST_SECONDS = 0.2  # so that a small graph gets good edges even when the time is up


def control_edges(
    graph: GraphLike,
    order: Order | None = None,
    *,
    budget: Budget | None = None,
    time_limit: float | None = None,
) -> list[tuple[Hashable, Hashable]]:
    """Return the fewest `(before, after)` edges that force `order` (default: the scheduled one).

    With a `budget`, return instead few edges, at most one per op, after which no parallel run
    exceeds it, chosen to keep the critical path short. An `order` that is passed stays valid.
    Raise `BudgetError` if the budget is below that order's peak; "min" is that peak. If
    `time_limit` is too short, the edges force the order, which holds the budget all the same.

    >>> control_edges({"a": ["b", "c"], "b": ["d"], "c": ["d"]}, ["a", "c", "b", "d"])
    [('c', 'b')]
    >>> control_edges({"a": ["A"], "b": ["B"], "c": ["C"]}, list("aAbBcC"), budget=5)
    [('A', 'C')]
    """
    deadline, graph = _with_grace(Deadline(time_limit)), as_graph(graph)
    arrays, bound = graph.frozen(), 0
    ops = None if order is None else resolve_order(arrays, order)
    limit = None if budget is None else resolve_budget(arrays, budget)
    if limit is not None and worst_case(arrays, limit, deadline.share(_SHARE_FOR_A_STAGE)) <= limit:
        return []
    if ops is None:
        share = 1 if limit is None else _SHARE_FOR_A_STAGE
        found = schedule(graph, time_limit=deadline.share(share).left)
        ops, bound = resolve_order(arrays, found.order), found.lower_bound
    if limit is None:
        return named_edges(arrays, *chain_edges(arrays, ops))
    peak = peak_of(arrays, ops)
    edges = limiting_edges(arrays, ops, max(limit, peak), order is not None, deadline)
    if peak > limit and not is_min(budget):
        whose = "that order's" if order is not None else "the scheduled"
        proof = ", and no order fits" if limit < bound else ""
        raise BudgetError(
            f"the budget of {limit:,} {graph.unit} is below {whose} peak of {peak:,}{proof}; "
            "raise it, or let fit() or rematerialize() recompute",
            peak,
            edges,
            limit < bound,
        )
    return edges


@in_bulk()
def limit_parallel_runs(graph: Graph, order: Ints, goal: Goal, keep_order: bool = True) -> Rewrite:
    """The means: add edges after which no parallel run exceeds a budget that `order` meets.

    Without `keep_order`, look for an order with a lower peak first, which leaves more room.
    """
    arrays, budget, deadline = graph.frozen(), goal.budget, _with_grace(goal.deadline)
    edges, result = [], Rewrite(graph, order)
    if worst_case(arrays, budget, deadline.share(_SHARE_FOR_A_STAGE)) > budget:
        lowest = goal._replace(budget=0, deadline=deadline.share(_SHARE_FOR_A_STAGE))
        start = order if keep_order else choose_order(graph, order, lowest).steps
        edges = limiting_edges(arrays, start, budget, keep_order, deadline)
        add_control_edges(new := reordered(graph, start), edges)
        if not keep_order and moves_a_write(arrays, start[new.frozen().given]):
            return limit_parallel_runs(graph, order, goal)
        result = Rewrite(new) if edges else Rewrite(graph, start)
    peak = min(budget, worst_case(result.graph.frozen(), None, deadline))
    return replace(result, edges=edges, parallel_peak=peak)


def worst_case_peak(graph: GraphLike, *, time_limit: float | None = None) -> int:
    """Return bytes that no parallel run can exceed, with any number of ops in flight.

    The figure is exact if each storage has one reader or the order is forced, and on most small
    graphs. Otherwise it is an upper bound, and a looser one if `time_limit` cuts the work short.

    >>> worst_case_peak({"a": ["A"], "b": ["B"], "c": ["C"]})
    6
    """
    return worst_case(as_graph(graph).frozen(), None, _with_grace(Deadline(time_limit)))


def linearize(graph: GraphLike, targets: Targets = None) -> int:
    """Add to `graph` itself the control edges that force the scheduled order; return how many.

    Only the ops that `targets` need are ordered. A second call adds nothing.

    >>> successors = {"a": ["b", "c"], "b": ["d"], "c": ["d"]}
    >>> linearize(successors), linearize(successors)
    (1, 0)
    """
    converted = as_graph(graph)  # imports the framework's adapter, which registers its editor
    check_editable(graph)
    needed = prune(converted, targets)
    return force_order(graph, needed, get_execution_order(needed))


def _with_grace(deadline: Deadline) -> Deadline:
    return deadline if deadline.left is None else Deadline(max(deadline.left, _LEAST_SECONDS))
