"""The fewest live bytes over all sets of nodes that can be done at once, as a minimum cut.

Such a set is closed under predecessors, and its live bytes are a sum of weights. The lightest
closed set is the minimum closure problem, which one minimum cut solves. Every prefix of every order
is such a set, so none holds fewer bytes.
"""

from collections.abc import Generator, Iterator
from functools import cached_property

import numpy as np

from linearize._kernels.flow import INFINITE, FlowNetwork
from linearize._kernels.topology import reachable
from linearize.engine.work import SLICE
from linearize.graph.arrays import Csr, Ints
from linearize.search.problem import Problem

NONE = np.empty(0, np.int32)

_WIDEST_SPLIT = 16  # nodes on either side of a split; each costs a traversal


class Cuts:
    """Minimum cuts of one problem. Its generators yield the work that they have done.

    The network has a vertex for each node and each group. A node needs its predecessors, and a
    group is freed only after all its users; arcs that cannot be cut say both. If `backward`, time
    runs from the last step to the first, so that "done" and "undone" change places.
    """

    def __init__(self, problem: Problem, backward: bool = False) -> None:
        self.problem = problem
        tails = np.concatenate([problem.preds.rows(), len(problem) + problem.users.rows()])
        heads = np.concatenate([problem.preds.items, problem.users.items])
        weights = np.concatenate([problem.delta, -problem.refund])
        parts = (-weights, heads, tails) if backward else (weights, tails, heads)
        self._network = FlowNetwork(*parts, np.full(len(tails), INFINITE))
        self._base = problem.final if backward else problem.base

    @cached_property
    def second_copy(self) -> "Cuts":
        """The generators share one flow, so a caller that interleaves two needs a second one."""
        return Cuts(self.problem)

    @property
    def work(self) -> int:
        return self._network.work

    def valley(self, done: Ints, undone: Ints, pivot: int = -1) -> Generator[int, None, int]:
        """Return the fewest bytes live once `done` have run and while `undone` have not."""
        yield from solving(self._network, done, undone, pivot)
        return self._base + self._network.value

    def valleys(self, undone: Csr, enough: Ints) -> Generator[int, None, Ints]:
        """Return the last `valley` with each row undone too, for as many rows as a slice covers.

        No row holds a node that is done. A valley above its `enough` may be given as any number
        from there up.
        """
        values = self._network.probe(undone, enough - self._base, SLICE)
        yield self._network.new_work() + 40_000
        return self._base + values

    def step(self, pivot: int, done: Ints = NONE, undone: Ints = NONE) -> Generator[int, None, int]:
        """Return the lowest step that `pivot` can have. Unconstrained, it bounds every order."""
        live = yield from self.valley(done, undone, pivot)
        return live + int(self.problem.hill[pivot])

    def members(self) -> Ints:
        """Return a mask of the nodes that are done at the last minimum found."""
        return self._network.members()[: len(self.problem)]

    def splits(self, order: Ints, at: int) -> Generator[int, None, bool]:
        """Tell whether some best order runs all of `order[:at]` before the rest.

        While a node of the first part runs, no node that follows all of that part is done.
        While one of the rest runs, every node that precedes all of the rest is. If the first part
        is a minimum cut between those two sets, then by submodularity moving it to the front of
        any order raises no step. The parts can then be solved apart.
        """
        problem = self.problem
        early = np.zeros(len(problem), bool)
        early[order[:at]] = True
        heads, tails = problem.preds.rows(), problem.preds.items
        firsts, lasts = ~early, early.copy()
        firsts[heads[~early[tails]]] = lasts[tails[early[heads]]] = False
        width = int(firsts.sum() + lasts.sum())
        yield 30_000 + 10 * problem.extent
        if width > _WIDEST_SPLIT:
            return False
        done, undone = _beyond_all(problem.preds, firsts), _beyond_all(problem.succs, lasts)
        yield width * (10_000 + 4 * problem.extent)
        return (yield from self.valley(done, undone)) == problem.valleys(order)[at]


def solving(network: FlowNetwork, inside: Ints, outside: Ints, pivot: int = -1) -> Iterator[int]:
    """Find a minimum cut slice by slice, and yield the work."""
    network.solve(inside, outside, SLICE, pivot)
    yield network.new_work() + 10_000
    while not network.solved:
        network.resume(SLICE)
        yield network.new_work() + 10_000


def _beyond_all(edges: Csr, starts: Ints) -> Ints:
    """Return the other nodes that each node of the mask `starts` reaches."""
    common = ~starts
    for start in np.flatnonzero(starts):
        common &= reachable(edges.ptr, edges.items, np.array([start]))
    return np.flatnonzero(common).astype(np.int32)
