"""The cheapest means of all: another order of the same ops."""

from linearize.fitting.means import Goal, Rewrite
from linearize.graph import Graph
from linearize.graph.arrays import Arrays
from linearize.graph.csr import Ints
from linearize.graph.memory import peak_of, resolve_order, steps_of
from linearize.search import Search


def choose_order(graph: Graph, order: Ints, goal: Goal) -> Rewrite:
    """Search until an order meets the budget, for the default work at most.

    Where the graph only hints at a write, and no edge orders it against a read, the two stay as
    they were given.
    """
    arrays = graph.frozen()
    if (peak := peak_of(arrays, order)) <= goal.budget:
        return Rewrite(graph, order)

    def search(graph: Graph) -> tuple[Ints, int]:
        running = Search(graph, seed=goal.seed, target=goal.budget)
        left = goal.deadline.left
        found = running.run(left, work=None if left is None else running.task.default_work)
        return resolve_order(arrays, found.order), found.lower_bound

    found, bound = search(graph)
    if moves_a_write(arrays, found):
        before, after, _ = arrays.write_hazards()
        ordered = graph.copy()
        for edge in zip(arrays.op_names(before), arrays.op_names(after), strict=True):
            ordered.add_control_edge(*edge)
        found, _ = search(ordered)
    if (new_peak := peak_of(arrays, found)) <= peak:
        order, peak = found, new_peak
    return Rewrite(graph, order, lower_bound=bound, lowest=peak > goal.budget)


def moves_a_write(arrays: Arrays, order: Ints) -> bool:
    """Tell whether a valid order swaps a read with a write that the graph only hints at."""
    before, after, _ = arrays.write_hazards()
    step = steps_of(order)
    return bool((step[before] > step[after]).any())
