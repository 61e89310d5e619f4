"""The peeling bound: of any set of nodes one runs last, while what the others made is waiting.

When the last member of a set has run, the whole set is done and that member's successors are not.
The live bytes are then at least a minimum cut, so the lowest such cut, over the members, bounds
every order. No cut rises when the set shrinks. So the best set is found as a graph's degeneracy
is: start with all nodes, and keep peeling off the members with the lowest cut.
"""

from collections.abc import Generator, Iterator

import numpy as np

from linearize.graph.arrays import Ints
from linearize.search.bounds.cuts import NONE, Cuts
from linearize.search.incumbent import Incumbent
from linearize.search.problem import Problem

_STRIDE = 16  # a set is peeled until it gains one part in so many of the bound, or of the gap
_FIRST_BATCH = 4  # members to measure before the others, whose cuts can then stop early


class LastSteps(Cuts):
    """Cuts that tell how high a step must be if a node is the last of those done to run."""

    def __init__(self, problem: Problem, backward: bool) -> None:
        super().__init__(problem, backward)
        self.later = later = problem.preds if backward else problem.succs
        # Two steps rise from that valley: the node's own, and that of its first successor to run.
        ends = problem.hill - problem.delta, problem.hill
        own, following = ends[::-1] if backward else ends
        self._rises, has_later = own.copy(), later.lengths() > 0
        least = np.minimum.reduceat(following[later.items], later.ptr[:-1][has_later])
        self._rises[has_later] = np.maximum(own[has_later], least)

    def measure(self, nodes: Ints, enough: int) -> Generator[int, None, Ints]:
        """Return such a step for the first few of `nodes`, which the latest `valley` had as done.

        A step above `enough` may be given as any number above it.
        """
        rises = self._rises[nodes]
        valleys = yield from self.valleys(self.later.take(nodes), enough + 1 - rises)
        return valleys + rises[: len(valleys)]


def peel(incumbent: Incumbent, quota: int, backward: bool = False) -> Iterator[int]:
    """Raise the bound by the last member of a set to run or, if `backward`, by the first."""
    problem, direction = incumbent.problem, -1 if backward else 1
    cuts = LastSteps(problem, backward)
    earlier, later = cuts.later.rows(), cuts.later.items
    # What the incumbent runs after its last high step would be peeled off.
    is_member = np.zeros(len(problem), bool)
    highs = np.flatnonzero(incumbent.steps[::direction] > incumbent.bound)
    is_member[incumbent.order[::direction][: highs.max(initial=-1) + 1]] = True
    steps = np.full(len(problem), -1)  # as last measured

    def target(bound: int) -> int:
        return bound + min(bound, max(incumbent.peak - bound, 0)) // _STRIDE

    while is_member.any() and not incumbent.closed:
        may_be_last = is_member.copy()
        may_be_last[earlier[is_member[later]]] = False
        lasts = np.flatnonzero(may_be_last).astype(np.int32)
        lasts = lasts[np.argsort(steps[lasts], kind="stable")]
        yield 60_000 + 2 * problem.extent
        yield from cuts.valley(lasts, NONE)

        # Measure the new members, and then the others from the lowest up, until one can go.
        new, measured, lowest = int((steps[lasts] < 0).sum()), 0, incumbent.peak
        while measured < len(lasts) and (measured < new or lowest > target(incumbent.bound)):
            batch = lasts[measured : _FIRST_BATCH + 4 * measured]
            found = yield from cuts.measure(batch, target(max(lowest, incumbent.bound)))
            steps[batch[: len(found)]] = found
            measured, lowest = measured + len(found), min(lowest, int(found.min()))
        if measured == len(lasts):
            incumbent.raise_bound(lowest)
        is_member[lasts[steps[lasts] <= target(incumbent.bound)]] = False
