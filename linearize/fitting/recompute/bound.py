"""What no amount of recomputation can beat: a peak, and an extra cost at a budget.

When an op, the *pivot*, first runs, its ancestors have run and its descendants have not. All that
the descendants read must then be live, or be made again from what is live. That rests in the end
on the graph's inputs and on results that cannot be made again. So the live storages and the
ancestors that run again are the two kinds of arc in a cut between those and the descendants.
"""

from collections.abc import Iterable, Iterator
from math import fsum

import numpy as np

from linearize._kernels.flow import INFINITE, min_cut
from linearize._kernels.topology import reachable
from linearize.graph import effects
from linearize.graph.arrays import Arrays
from linearize.graph.csr import Ints, Mask
from linearize.graph.memory import profile_of, spans_of, steps_of

_SCALE = 2.0**50  # the sum of the capacities, once prices are rounded down to integers
_MOST_PRICES = 12  # minimum cuts for one bound on the cost
_SAMPLES = 48  # of the storages live at the peak, by size, to find an op that most bytes cross


class Bounds:
    """The bounds of one graph, whose given order says what each read must see."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self.recomputable = arrays, effects.repeatable(arrays.columns)
        count, inputs = arrays.op_count, arrays.columns.inputs
        step = steps_of(arrays.given)
        writers, roots = effects.lasting_writes(
            arrays.columns, arrays.tensor_root, arrays.tensor_producer
        )
        first_write = np.full(len(arrays.tensor_root), count)
        np.minimum.at(first_write, roots, step[writers])
        self.writer = np.append(arrays.given, -1)[first_write[arrays.root]]

        # A storage stands for what it holds once written, so the earlier reads are left out.
        written = first_write[arrays.tensor_root[inputs.items]]
        settled = (written == count) | (written < step[inputs.rows()])
        settled &= arrays.tensor_storage[inputs.items] >= 0
        self.readers = inputs.rows()[settled]
        self.read = arrays.tensor_storage[inputs.items[settled]]

        # Once `overwriter` has run, `victim` can run again only if `restorer` does; -1 is no op.
        self.victim, self.overwriter, root = arrays.write_hazards()
        pristine = step[self.victim] < first_write[root]
        self.restorer = np.where(pristine, arrays.tensor_producer[root], -1)

    def floor(self, pivots: Iterable[int]) -> int:
        """Return the best bound on the peak, of those at both ends and at the `pivots`."""
        arrays = self.arrays
        ends = (int(arrays.size[which].sum()) for which in (arrays.producer < 0, arrays.kept > 0))
        return max(*ends, *(PivotCut(self, pivot).floor() for pivot in set(pivots)))

    def extra_costs(self, pivots: Iterable[int], budget: int) -> Iterator[float]:
        """Yield bounds on the extra cost within `budget`, one for each minimum cut."""
        for pivot in pivots:
            yield from PivotCut(self, pivot).extra_costs(budget)

    def pivots(self, order: Ints) -> list[int]:
        """Return the op that most bytes must cross, the op at the peak, and the largest op."""
        arrays = self.arrays
        if not len(order) or not len(arrays.size):
            return np.argsort(-arrays.workspace, kind="stable")[:1].tolist()
        profile = profile_of(arrays, order)
        top = int(profile.argmax())

        # A storage must cross each op that lies between its producer and one of its users.
        first, last = spans_of(arrays, order)
        live = np.cumsum(np.where((first <= top) & (top <= last), arrays.size, 0))
        crossed = np.zeros(len(order), np.int32)
        for storage in np.searchsorted(live, live[-1] * (np.arange(_SAMPLES) + 0.5) / _SAMPLES):
            if (producer := arrays.producer[storage : storage + 1])[0] >= 0:
                after = reachable(*arrays.succs, producer)
                crossed += after & reachable(*arrays.preds, arrays.users.row(storage))
        best = order[np.lexsort((-profile, -crossed[order]))[0]]
        return list(dict.fromkeys(map(int, (best, order[top], arrays.footprints().argmax()))))


class PivotCut:
    """The network at one pivot. Its nodes are the ops, the storages, a source and a sink; the
    sink's side holds the ops that run later and the storages that are read later.
    """

    def __init__(self, bounds: Bounds, pivot: int) -> None:
        arrays = bounds.arrays
        count, storages = arrays.op_count, len(arrays.size)
        self._source, self._sink = source, sink = count + storages, count + storages + 1
        start = np.array([pivot], np.int32)
        done = reachable(*arrays.preds, start)
        later = reachable(*arrays.succs, start)
        later[pivot] = False
        made = np.append(done, True)[arrays.producer]

        touched = arrays.touches.row(pivot)
        held = touched[made[touched]]
        self._base = int(arrays.size[held].sum() + arrays.workspace[pivot])
        self._size = arrays.size.copy()
        self._size[held] = 0
        self._ancestors = np.flatnonzero(done)
        self._cost = arrays.columns.cost[self._ancestors]

        # A graph input cannot be made again, nor can a storage that has been written.
        lost = (arrays.producer < 0) | (np.append(done, False)[bounds.writer] & made)
        once = np.flatnonzero(done & ~bounds.recomputable)
        stale = done[bounds.overwriter]
        restorer = bounds.restorer[stale]
        restorer = np.where(np.append(done, True)[restorer], restorer, bounds.victim[stale])
        needed = np.concatenate([np.flatnonzero(later), count + np.flatnonzero(arrays.kept)])
        # The first two groups have capacities: holding a storage, and running an ancestor again.
        arcs = [
            (np.where(lost, source, arrays.producer), count + np.arange(storages)),
            (np.full(len(self._ancestors), source), self._ancestors),
            (np.full(len(once), source), once),
            (np.where(restorer < 0, source, restorer), bounds.victim[stale]),
            (count + bounds.read, bounds.readers),
            (needed, np.full(len(needed), sink)),
        ]
        self._tails, self._heads = map(np.concatenate, zip(*arcs, strict=True))

    def floor(self) -> int:
        """The least that is live at the pivot, if recomputing costs nothing."""
        return self._base + self._cut(self._size, np.zeros(len(self._cost), np.int64))[0]

    def extra_costs(self, budget: int) -> Iterator[float]:
        """Yield bounds on the extra cost within `budget`, which is at least the floor.

        At any price of a byte, no plan is cheaper than the minimum cut less the price of the room.
        That is concave in the price, and the next price is where two of its tangents meet.
        """
        room, size, cost = budget - self._base, self._size.astype(float), self._cost
        # Two plans as (extra cost, live bytes): one that is too large, and one that fits.
        over, within = (0.0, fsum(size)), (fsum(cost), 0.0)
        for _ in range(_MOST_PRICES):
            if not (within[1] <= room < over[1] and over[0] < within[0]):
                return
            price = (within[0] - over[0]) / (over[1] - within[1])
            scale = _SCALE / (fsum(cost) + price * fsum(size))
            if not scale < float("inf"):
                return
            holding, redoing = size * (price * scale), cost * scale
            holding = np.where(self._size > room, INFINITE, holding.astype(np.int64))
            value, crossing = self._cut(holding, redoing.astype(np.int64))
            yield max(0.0, value / scale * (1 - 1e-12) - price * room * (1 + 1e-12))
            plan = fsum(cost[crossing[len(size) :]]), fsum(size[crossing[: len(size)]])
            if plan in (over, within):
                return
            over, within = (plan, within) if plan[1] > room else (over, plan)

    def _cut(self, holding: Ints, redoing: Ints) -> tuple[int, Mask]:
        """Return the minimum cut, and which storages and ancestors it pays for."""
        finite = len(holding) + len(redoing)
        capacity = np.concatenate([holding, redoing, np.full(len(self._tails) - finite, INFINITE)])
        value, near = min_cut(
            self._sink + 1, self._tails, self._heads, capacity, self._source, self._sink
        )
        return value, near[self._tails[:finite]] & ~near[self._heads[:finite]]
