"""The methods, in one table."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from linearize.graph.arrays import Arrays, Ints
from linearize.search import baselines, moves, proofs
from linearize.search.board import Move


class Method(NamedTuple):
    """A first order and, unless it is a baseline, the moves that improve it."""

    start: Callable[[Arrays], Ints] = baselines.given
    constructs: bool = False
    cycle: tuple[tuple[Move, int], ...] = ()  # each move with its share of the work
    side_cycle: tuple[tuple[Move, int], ...] = ()  # for the workers beside the first
    work: int = 0  # spent when there is no time limit, besides a share per op
    doublings: int = 0  # how often the budgets double, once a cycle


_BACKWARD = partial(proofs.branch, backward=True)

_AUTO: tuple[tuple[Move, int], ...] = (
    (proofs.pivots, 2),
    (_BACKWARD, 2),
    (proofs.branch, 1),
    (proofs.refine, 3),
    (moves.rebuild, 6),
    (proofs.uncross, 1),
    (moves.sweep, 6),
    (moves.anneal, 4),
    (partial(proofs.branch, by_bytes=True), 1),
    (partial(_BACKWARD, by_bytes=True), 1),
    (moves.repair, 2),
    (moves.restart, 3),
    (proofs.symmetric, 4),
    (proofs.squeeze, 1),
)
_EXACT: tuple[tuple[Move, int], ...] = (
    (proofs.pivots, 1),
    (_BACKWARD, 4),
    (proofs.branch, 4),
    (proofs.refine, 2),
    (moves.anneal, 1),
    (proofs.squeeze, 1),
    (proofs.symmetric, 1),
)
# The moves on cuts spend much of their time in Python, where threads wait for one another, and
# a second worker would only repeat them.
_AUTO_SIDE: tuple[tuple[Move, int], ...] = (
    (moves.rebuild, 6),
    (moves.anneal, 4),
    (_BACKWARD, 2),
    (moves.sweep, 6),
    (moves.anneal, 4),
    (proofs.branch, 1),
    (partial(proofs.branch, by_bytes=True), 1),
    (partial(_BACKWARD, by_bytes=True), 1),
)
_EXACT_SIDE: tuple[tuple[Move, int], ...] = (
    (partial(proofs.branch, by_bytes=True), 4),
    (partial(_BACKWARD, by_bytes=True), 4),
    (moves.anneal, 4),
)

METHODS = {
    "auto": Method(baselines.given, True, _AUTO, _AUTO_SIDE, work=400_000_000, doublings=7),
    "fast": Method(constructs=True),
    "exact": Method(baselines.given, True, _EXACT, _EXACT_SIDE, work=40_000_000_000, doublings=30),
    "given": Method(),
    "waves": Method(baselines.waves),
    "levels": Method(baselines.levels),
    "dfs": Method(baselines.dfs),
    "greedy": Method(baselines.greedy),
}
