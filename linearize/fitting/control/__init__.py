"""Control edges: those that force an order, and those that keep parallel runs within a budget."""

from collections.abc import Hashable

from linearize.fitting.control.chain import chain_edges, named_edges
from linearize.fitting.control.editing import check_editable, force_order
from linearize.fitting.control.limiting import limiting_edges
from linearize.fitting.control.tasks import tasks_of
from linearize.fitting.control.worst_case import worst_case
from linearize.graph.budgets import Budget, BudgetError, resolve_budget
from linearize.graph.memory import Order, peak_of, resolve_order
from linearize.graph.sources import GraphLike, as_graph
from linearize.graph.structure import Targets, prune
from linearize.search import get_execution_order, schedule


def control_edges(
    graph: GraphLike, order: Order | None = None, *, budget: Budget | None = None
) -> list[tuple[Hashable, Hashable]]:
    """Return the fewest `(before, after)` edges that force `order` (default: the scheduled one).

    With a `budget`, return instead few edges, at most one per op, after which no parallel run
    exceeds it, chosen to keep the critical path short. An `order` that is passed stays valid.
    Raise `BudgetError` if the budget is below that order's peak.

    >>> control_edges({"a": ["b", "c"], "b": ["d"], "c": ["d"]}, ["a", "c", "b", "d"])
    [('c', 'b')]
    >>> control_edges({"a": ["A"], "b": ["B"], "c": ["C"]}, list("aAbBcC"), budget=5)
    [('A', 'C')]
    """
    graph = as_graph(graph)
    arrays = graph.frozen()
    ops = None if order is None else resolve_order(arrays, order)
    if budget is not None:
        budget = resolve_budget(arrays, budget)
        if worst_case(tasks_of(arrays, arrays.given), budget) <= budget:
            return []
    bound = 0
    if ops is None:
        found = schedule(graph)
        ops, bound = resolve_order(arrays, found.order), found.lower_bound
    if budget is None:
        return named_edges(arrays, *chain_edges(arrays, ops))
    peak = peak_of(arrays, ops)
    edges = named_edges(arrays, *limiting_edges(arrays, ops, max(budget, peak), order is not None))
    if peak > budget:
        whose = "that order's" if order is not None else "the scheduled"
        proof = ", and no order fits" if budget < bound else ""
        raise BudgetError(
            f"the budget of {budget:,} {graph.unit} is below {whose} peak of {peak:,}{proof}; "
            "raise it, or recompute with rematerialize()",
            peak,
            edges,
            budget < bound,
        )
    return edges


def worst_case_peak(graph: GraphLike) -> int:
    """Return bytes that no parallel run can exceed, with any number of ops in flight.

    The figure is exact if each storage has one reader or the order is forced, and on most small
    graphs. Otherwise it is an upper bound.

    >>> worst_case_peak({"a": ["A"], "b": ["B"], "c": ["C"]})
    6
    """
    arrays = as_graph(graph).frozen()
    return worst_case(tasks_of(arrays, arrays.given))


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
