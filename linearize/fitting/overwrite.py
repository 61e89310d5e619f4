"""The means "overwriting" of `fit`: ops write their results over inputs that they use up."""

from linearize.fitting.means import Goal, Rewrite
from linearize.graph import Graph
from linearize.graph.csr import Ints
from linearize.graph.overwriting import overwrite


def overwrite_inputs(graph: Graph, order: Ints, goal: Goal) -> Rewrite:
    """Make every overwrite that is safe in this order. It costs nothing, so none is held back."""
    given = Rewrite(graph, order)
    if given.peak <= goal.budget:
        return given
    new = overwrite(graph, graph.frozen().op_names(order))
    return Rewrite(new, order if new is graph else None, lowest=True)


def can_overwrite(graph: Graph) -> bool:
    return any(op.overwrites for op in graph.ops.values())
