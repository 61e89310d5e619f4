"""The control edges that leave a graph one order."""

from collections.abc import Hashable

import numpy as np

from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import steps_of


def chain_edges(arrays: Arrays, ops: Ints) -> tuple[Ints, Ints]:
    """Return the tails and heads of the fewest edges that force a valid order, in linear time.

    No longer path can join two ops that are neighbours in the order, so each such pair needs
    an edge of its own.
    """
    step = steps_of(ops)
    tails, heads = step[arrays.preds.items], step[arrays.preds.rows()]
    loose = np.ones(len(ops), bool)
    loose[tails[tails + 1 == heads]] = False
    steps = np.flatnonzero(loose[:-1])
    return ops[steps], ops[steps + 1]


def named_edges(arrays: Arrays, before: Ints, after: Ints) -> list[tuple[Hashable, Hashable]]:
    """Translate the two ends of some edges to pairs of the caller's names."""
    return list(zip(arrays.op_names(before), arrays.op_names(after), strict=True))
