"""A peak that no order can go below, however much it recomputes."""

from collections.abc import Iterable

import numpy as np

from linearize._kernels.flow import INFINITE, min_cut
from linearize._kernels.topology import reachable
from linearize.arrays import Arrays, Ints
from linearize.memory import steps_of
from linearize.remat.hazards import Mask, declared_writes


def lower_bound(arrays: Arrays, recomputable: Mask, pivots: Iterable[int]) -> int:
    """Return the best of the bounds at both ends, at the largest op and at the `pivots`.

    When an op first runs, its ancestors have run and its descendants have not. All that the
    descendants read must then be live, or be made again from what is live. That rests in the end
    on the graph's inputs and on results that cannot be recomputed, so the live storages cut every
    path from those to the descendants. A minimum cut bounds their size.
    """
    if not arrays.op_count:
        return 0
    count, storages, size = arrays.op_count, len(arrays.size), arrays.size
    step = np.append(steps_of(arrays.given), count)  # the last entry stands for "no op"
    writes = declared_writes(arrays, recomputable)
    first_write = np.full(len(arrays.tensor_root), count)
    np.minimum.at(first_write, writes.rows(), step[writes.items])
    first_write = first_write[arrays.root]
    writer = np.append(arrays.given, count)[first_write]

    # A storage stands for what it holds once written, so the earlier reads are left out.
    read = arrays.tensor_storage[arrays.columns.inputs.items]
    readers, read = arrays.columns.inputs.rows()[read >= 0], read[read >= 0]
    settled = (first_write[read] == count) | (first_write[read] < step[readers])
    readers, read = readers[settled], read[settled]

    def held_by(pivot: int) -> tuple[Mask, Ints]:
        """The ops done once the pivot is, and the storages that are certain to be live in it."""
        done = reachable(arrays.preds.ptr, arrays.preds.items, np.array([pivot], np.int32))
        touched = arrays.touches.row(pivot)
        return done, touched[np.append(done, True)[arrays.producer[touched]]]

    def bound_at(pivot: int) -> int:
        done, held = held_by(pivot)
        later = reachable(arrays.succs.ptr, arrays.succs.items, np.array([pivot], np.int32))
        later[pivot] = False
        source, sink = count + storages, count + storages + 1
        lost = np.append(done & ~recomputable, True)[arrays.producer]
        lost |= np.append(done, False)[writer] & done[arrays.producer]
        needed = np.concatenate([np.flatnonzero(later), count + np.flatnonzero(arrays.kept)])
        tails = [np.where(lost, source, arrays.producer), count + read, needed]
        heads = [count + np.arange(storages), readers, np.full(len(needed), sink)]
        capacity = np.append(size, np.full(len(read) + len(needed), INFINITE))
        capacity[held] = 0
        cut = min_cut(
            sink + 1, np.concatenate(tails), np.concatenate(heads), capacity, source, sink
        )[0]
        return cut + int(size[held].sum() + arrays.workspace[pivot])

    footprint = arrays.workspace.copy()
    np.add.at(footprint, arrays.touches.rows(), size[arrays.touches.items])
    ends = int(size[arrays.producer < 0].sum()), int(size[arrays.kept > 0].sum())
    return max(*ends, *map(bound_at, {int(footprint.argmax()), *pivots}))
