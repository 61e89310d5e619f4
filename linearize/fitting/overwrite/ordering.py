"""Scheduling for a runtime that overwrites an input by itself wherever the order lets it.

The sizes then depend on the order, which the search cannot model. So it solves a relaxation, in
which each op overwrites at best, for a lower bound and an order. If that order loses overwrites,
it also solves the graph with only those that hold in every order. The true peak decides.
"""

from collections.abc import Callable, Hashable

from linearize.engine.deadline import Deadline
from linearize.graph import Graph, overwriting
from linearize.graph.memory import Order, peak_memory
from linearize.search import schedule


def peak_in_place(graph: Graph, order: list[Hashable]) -> int:
    return peak_memory(overwriting.merged(graph, overwriting.in_order(graph, order)), order)


def order_in_place(
    graph: Graph, deadline: Deadline, seed: int, executed: Callable[[Order], list[Hashable]] = list
) -> tuple[list[Hashable], int]:
    """Return the best order found and a bound. `executed` gives what a runtime makes of one.

    The graph must declare no `writes`, whose hazards would spread over the merged storages.
    """
    best, sure = overwriting.at_best(graph), overwriting.in_every_order(graph)
    first = deadline if best == sure else deadline.share(1 / 2)
    relaxed = schedule(overwriting.merged(graph, best), time_limit=first.left, seed=seed)
    orders = [graph.frozen().op_names(graph.frozen().given), relaxed.order]
    if best != sure and peak_in_place(graph, executed(relaxed.order)) > relaxed.peak:
        certain = overwriting.merged(graph, sure)
        orders.append(schedule(certain, time_limit=deadline.left, seed=seed).order)
    return min(map(executed, orders), key=lambda o: peak_in_place(graph, o)), relaxed.lower_bound
