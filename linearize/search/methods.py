"""The methods, in one table.

A method that searches is a cycle of moves, each with its share of the work. The quotas double from
one cycle to the next, so cheap moves close easy graphs early, and a move that needs much work gets
it in the end. A checkpoint stores a place in the cycle, so the tables' order matters.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from linearize.engine.work import MILLISECOND, SECOND
from linearize.graph.arrays import Arrays, Ints
from linearize.search import baselines, bound_moves, order_moves
from linearize.search.bounds.peeling import peel
from linearize.search.incumbent import Move
from linearize.search.repetition import repeat

Cycle = tuple[tuple[Move, int], ...]  # each move with its share of the work


class Method(NamedTuple):
    """A first order and, unless it is a baseline, the moves that improve it."""

    start: Callable[[Arrays], Ints] = baselines.given
    constructs: bool = False  # whether it reduces the graph and tries the greedy rules
    cycle: Cycle = ()
    side_cycle: Cycle = ()  # for the workers that leave the cuts to another
    work: int = 2**62  # spent when there is no time limit, besides a share per op
    doublings: int = 0  # how often the quotas double, once a cycle
    gives_up: bool = False  # whether it spends less once the peak has long stopped falling


# These cannot raise the bound, so their work is lost once the peak is as low as they can get it.
# The other moves seldom lower the peak, so their work can wait while it is falling.
ORDER_MOVES = {
    order_moves.rebuild,
    order_moves.sweep,
    order_moves.anneal,
    order_moves.repair,
    order_moves.restart,
    order_moves.unwind,
    repeat,
}
_BACKWARD = partial(bound_moves.branch, backward=True)
_BY_BYTES = partial(bound_moves.branch, by_bytes=True)
_BACKWARD_BY_BYTES = partial(_BACKWARD, by_bytes=True)

_AUTO: Cycle = (
    (bound_moves.pivots, 2),
    (repeat, 6),
    (_BACKWARD, 4),
    (bound_moves.branch, 1),
    (peel, 12),
    (bound_moves.refine, 3),
    (order_moves.rebuild, 6),
    (order_moves.repair, 6),
    (order_moves.unwind, 12),
    (order_moves.rebuild, 6),
    (order_moves.sweep, 3),
    (_BY_BYTES, 1),
    (order_moves.repair, 8),
    (_BACKWARD_BY_BYTES, 1),
    (order_moves.restart, 3),
    (partial(peel, backward=True), 4),
    (bound_moves.symmetric, 2),
    (bound_moves.squeeze, 1),
)
_EXACT: Cycle = (
    (bound_moves.pivots, 1),
    (_BACKWARD, 4),
    (bound_moves.branch, 4),
    (peel, 2),
    (bound_moves.refine, 2),
    (order_moves.anneal, 1),
    (bound_moves.squeeze, 1),
    (bound_moves.symmetric, 1),
)
# The moves on cuts spend much of their time in Python, where threads wait for one another, and
# a second worker would only repeat them.
_AUTO_SIDE: Cycle = (
    (order_moves.rebuild, 6),
    (order_moves.anneal, 4),
    (_BACKWARD, 2),
    (order_moves.sweep, 6),
    (order_moves.anneal, 4),
    (bound_moves.branch, 1),
    (_BY_BYTES, 1),
    (_BACKWARD_BY_BYTES, 1),
)
_EXACT_SIDE: Cycle = (
    (_BY_BYTES, 4),
    (_BACKWARD_BY_BYTES, 4),
    (order_moves.anneal, 4),
)

METHODS = {
    "auto": Method(baselines.given, True, _AUTO, _AUTO_SIDE, 500 * MILLISECOND, 7, gives_up=True),
    "fast": Method(constructs=True),
    "exact": Method(baselines.given, True, _EXACT, _EXACT_SIDE, 40 * SECOND, doublings=30),
    "given": Method(),
    "waves": Method(baselines.waves),
    "levels": Method(baselines.levels),
    "dfs": Method(baselines.dfs),
    "greedy": Method(baselines.greedy),
}
