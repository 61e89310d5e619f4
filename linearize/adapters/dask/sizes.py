"""Sizes that start as estimates and are corrected by each result that a run produces."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from linearize.adapters.dask.estimates import Basis, Estimates, size_of
from linearize.adapters.dask.tasks import Key, Tasks
from linearize.arrays import Ints

_NOTABLE = 0.1  # the share by which a kind's size must move to be worth a new plan


class Sizes:
    """`size` and `base` hold what was measured, and for the other tasks what is expected."""

    def __init__(self, tasks: Tasks, estimates: Estimates) -> None:
        self._tasks, self.estimates = tasks, estimates
        self.size, self.base = estimates.size.copy(), estimates.base.copy()
        self.measured = tasks.literal | (estimates.basis == Basis.EXEMPT)
        self._kind: list[int] = estimates.kind.tolist()
        self._left: list[int] = np.bincount(estimates.kind).tolist()
        self._seen = [0] * len(self._left)
        self._error = [0] * len(self._left)  # bytes above the expected, since the last update
        self._errors = [0] * len(self._left)  # the results that those come from

    def untried(self, task: int) -> int | None:
        """Return the task's kind if nothing at all is known of its size yet."""
        kind = self._kind[task]
        return kind if not self._seen[kind] and self.estimates.basis[task] == Basis.BLIND else None

    def guessed(self) -> Ints:
        """Tell for each task whether neither metadata nor one of its kind has shown its size."""
        unseen = np.array(self._seen)[self.estimates.kind] == 0
        return unseen & ~self.measured & (self.estimates.basis != Basis.KNOWN)

    def blind_share(self) -> float:
        """Return the share of the bytes to come that is expected for no reason."""
        blind = self.guessed() & (self.estimates.basis == Basis.BLIND)
        return float(self.size[blind].sum() / max(1, self.size[~self.measured].sum()))

    def record(self, task: int, value: Any, held: Mapping[Key, Any]) -> float:
        """Measure a result. Return the bytes by which it shows the plan to be off, or 0.

        `held` has the results that are in memory, the task's inputs among them.
        """
        if self.measured[task]:
            return 0
        self.measured[task] = True
        kind, expected, size = self._kind[task], int(self.size[task]), size_of(value)
        base = self._shared_input(task, value, held)
        self._seen[kind] += 1
        self._left[kind] -= 1
        self.size[task] = size
        if base != self.base[task]:
            self.base[task] = base
            return max(size, expected) * (1 + self._left[kind])
        self._error[kind] += size - expected
        self._errors[kind] += 1
        error = abs(self._error[kind]) / self._errors[kind]
        return error * self._left[kind] if error > _NOTABLE * expected else 0

    def update(self) -> None:
        """Expect of each task what the measured ones of its kind have shown."""
        first, reads = self.estimates, self._tasks.reads
        kind, count = first.kind, len(self._seen)
        seen = np.array(self._seen)
        done = self.measured & ~self._tasks.literal & (first.basis != Basis.EXEMPT)

        def total(values: Ints) -> Ints:
            return np.bincount(kind[done], values[done], count)

        scale = np.where(seen > 0, (total(self.size) + 1) / (total(first.size) + 1), 1)
        heirs = np.flatnonzero((seen[kind] == 0) & (first.parent >= 0))
        kinds, examples = np.unique(kind[heirs], return_index=True)
        for heir, source in zip(kinds, kind[first.parent[heirs[examples]]], strict=True):
            scale[heir] = scale[source]
        mean = total(self.size) / np.maximum(seen, 1)
        guessed = (first.basis != Basis.KNOWN) & (seen[kind] > 0)
        expected = np.where(guessed, mean[kind], first.size * scale[kind])
        self.size = np.where(self.measured, self.size, np.rint(expected).astype(np.int64))

        is_view = (2 * total(self.base >= 0) > seen)[kind] & (reads.lengths() == 1)
        only_input = np.append(reads.items, -1)[reads.ptr[:-1]]
        learnt = ~self.measured & (seen[kind] > 0)
        self.base[learnt] = np.where(is_view, only_input, -1)[learnt]
        self._error, self._errors = [0] * count, [0] * count

    def _shared_input(self, task: int, value: Any, held: Mapping[Key, Any]) -> int:
        owner = _owner(value)
        if owner is not None:
            for key in self._tasks.nodes[task].dependencies:
                if _owner(held.get(key)) is owner:
                    return self._tasks.number.get(key, -1)
        return -1


def _owner(value: Any) -> Any:
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    return value
