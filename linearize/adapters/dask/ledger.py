"""Which tasks may start ahead of their turn without breaking a budget, now or later.

A task is admitted if it fits beside those that are running, and if the tasks not yet started
would still fit when run one by one in the planned order. So a run can always go on within the
budget, as in Dijkstra's banker's algorithm.
"""

from collections.abc import Collection, Iterator

import numpy as np

from linearize.arrays import Arrays, Csr, Ints
from linearize.memory import profile_of, steps_of

_SHORT = 64  # Python finds the maximum of fewer steps sooner than NumPy
_GONE = -(1 << 61)  # the bytes of a step whose task has started, so that no maximum sees it


class Ledger:
    """The memory of a run in which the first `started` tasks of `order` have started.

    Task `i` makes tensor `i`. `held` is the bytes of the results that exist or are being made.
    """

    def __init__(self, arrays: Arrays, order: Ints, started: int, running: Collection[int]) -> None:
        count, step, users = len(order), steps_of(order), arrays.users
        self.front = started  # the first step that has not started
        self._profile = profile_of(arrays, order)
        self._started = bytearray([1]) * started + bytearray(count + 1 - started)
        # A storage that is kept has a user past the last step.
        kept = np.flatnonzero(arrays.kept)
        uses = Csr.from_pairs(
            np.append(users.rows(), kept),
            np.append(step[users.items], np.full(len(kept), count)),
            len(arrays.size),
        )
        finished = step < started
        finished[list(running)] = False
        ended = np.bincount(users.rows()[finished[users.items]], minlength=len(arrays.size))
        unfinished = uses.lengths() - ended
        self.held = int(arrays.size[(step[arrays.producer] < started) & (unfinished > 0)].sum())
        self._scratch = int(arrays.workspace[list(running)].sum())
        owns = arrays.tensor_root == np.arange(count)
        # Memoryviews index as fast as lists, in an eighth of the space.
        self.step, self._unfinished = step.data, unfinished.data
        self._own = np.where(owns, arrays.tensor_storage, -1).data
        self._size, self._workspace = arrays.size.copy().data, arrays.workspace.data
        self._touch_ptr, self._touches = arrays.touches.ptr.data, arrays.touches.items.data
        self._first_use, self._uses = uses.ptr.data, uses.items.data
        self._last_use = (uses.ptr[1:] - 1).data

    def fits(self, task: int, budget: int, reserve: int = 0) -> bool:
        """Whether the task can start now, and leave `reserve` free at the steps that it skips."""
        own, step = self._own[task], self.step[task]
        needed = self._workspace[task] + (self._size[own] if own >= 0 else 0)
        if self.held + self._scratch + needed > budget and needed:
            return False
        if step == self.front:
            return True
        changes = list(self._changes(task))
        if all(change <= 0 for _, change in changes):
            return True
        before = self._profile[self.front : step]
        if step - self.front < _SHORT and max(before.data) + needed <= budget - reserve:
            return True
        after = before.copy()
        for first, change in changes:
            after[first - self.front :] += change
        return not ((after > budget - reserve) & (after > before)).any()

    def start(self, task: int) -> None:
        own, step = self._own[task], self.step[task]
        self._scratch += self._workspace[task]
        self.held += self._size[own] if own >= 0 else 0
        if step != self.front:
            for first, change in list(self._changes(task)):
                self._profile[first:step] += change
            self._profile[step] = _GONE
        self._started[step] = 1
        while self._started[self.front]:
            self.front += 1

    def resize(self, task: int, size: int) -> None:
        """Replace the expected size of a running task's result by the measured one."""
        own = self._own[task]
        if own >= 0 and (change := size - self._size[own]):
            self._size[own] = size
            self.held += change
            self._profile[self.front : self._last_step(own) + 1] += change

    def finish(self, task: int) -> None:
        self._scratch -= self._workspace[task]
        for storage in self._touches[self._touch_ptr[task] : self._touch_ptr[task + 1]]:
            self._unfinished[storage] -= 1
            if not self._unfinished[storage]:
                self.held -= self._size[storage]

    def _changes(self, task: int) -> Iterator[tuple[int, int]]:
        """If the task starts now: `(first, bytes)` to add from step `first` up to its own."""
        own, step = self._own[task], self.step[task]
        for storage in self._touches[self._touch_ptr[task] : self._touch_ptr[task + 1]]:
            last = self._last_step(storage)
            if storage == own:
                if last > step:
                    yield self.front, self._size[storage]
            elif last == step:
                other = self._unstarted(storage, self._last_use[storage] - 1)
                freed = self._uses[other] + 1 if other >= self._first_use[storage] else self.front
                yield freed, -self._size[storage]

    def _last_step(self, storage: int) -> int:
        """The last step that uses the storage and has not started, or -1."""
        self._last_use[storage] = use = self._unstarted(storage, self._last_use[storage])
        return self._uses[use] if use >= self._first_use[storage] else -1

    def _unstarted(self, storage: int, use: int) -> int:
        while use >= self._first_use[storage] and self._started[self._uses[use]]:
            use -= 1
        return use
