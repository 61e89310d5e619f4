"""Control edges: those that force an order, and those that keep parallel runs within a budget."""

from collections.abc import Hashable

from linearize.control.chain import chain_edges, named_edges
from linearize.control.editing import check_editable, force_order
from linearize.memory import Order, resolve_order
from linearize.search import get_execution_order
from linearize.sources import GraphLike, as_graph
from linearize.structure import Targets, prune


def control_edges(
    graph: GraphLike, order: Order | None = None, *, budget: int | None = None
) -> list[tuple[Hashable, Hashable]]:
    """Return the fewest `(before, after)` edges that force `order` (default: the scheduled one).

    >>> control_edges({"a": ["b", "c"], "b": ["d"], "c": ["d"]}, ["a", "c", "b", "d"])
    [('c', 'b')]
    """
    graph = as_graph(graph)
    arrays = graph._arrays()
    ops = resolve_order(arrays, get_execution_order(graph) if order is None else order)
    return named_edges(arrays, *chain_edges(arrays, ops))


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
