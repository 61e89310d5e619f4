"""Sizes that start as estimates and are corrected by each result that a run produces.

Tasks of one *kind* (name, function and basis) are assumed to err alike. This is a ratio estimator:
the measured total of a kind over its estimated total scales the estimates of its remaining tasks.
A kind without metadata takes its measured mean, and one not yet seen the scale of its input's kind.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from linearize.adapters.dask.sizing.estimates import Basis, Estimates, size_of
from linearize.adapters.dask.task_graph import Key, TaskGraph
from linearize.graph.arrays import Ints

_NOTABLE = 0.1  # the share by which a kind's size must move to be worth a new plan


class Sizes:
    """`size` and `base` hold what was measured, and for the other tasks what is expected."""

    def __init__(self, tasks: TaskGraph, estimates: Estimates) -> None:
        self._tasks, self.estimates = tasks, estimates
        self.size, self.base = estimates.size.copy(), estimates.base.copy()
        self.measured = tasks.literal | (estimates.basis == Basis.EXEMPT)
        # One item of a memoryview is read several times faster than one of an array.
        self._size, self._base = self.size.data, self.base.data
        self._measured, self._kind = self.measured.data, estimates.kind.data
        self._unknown = (estimates.basis == Basis.UNKNOWN).data
        self._left: list[int] = np.bincount(estimates.kind).tolist()
        self._seen = [0] * len(self._left)
        self._error = [0] * len(self._left)  # bytes above the expected, since the last update
        self._errors = [0] * len(self._left)  # the results that those come from

    def __reduce__(self) -> tuple[Any, ...]:
        """Memoryviews cannot be pickled. Sizes are sent before the run, so they are rebuilt."""
        return Sizes, (self._tasks, self.estimates)

    def unseen_kind(self, task: int) -> int | None:
        """Return the task's kind if nothing at all is known of its size yet."""
        return (
            self._kind[task] if self._unknown[task] and not self._seen[self._kind[task]] else None
        )

    def guessed(self) -> Ints:
        """Tell for each task whether neither metadata nor one of its kind has shown its size."""
        unseen = np.array(self._seen)[self.estimates.kind] == 0
        return unseen & ~self.measured & (self.estimates.basis != Basis.KNOWN)

    def unknown_share(self) -> float:
        """Return the share of the bytes to come that rests on the nominal size alone."""
        unknown = self.guessed() & (self.estimates.basis == Basis.UNKNOWN)
        return float(self.size[unknown].sum() / max(1, self.size[~self.measured].sum()))

    def record(self, task: int, size: int, base: int) -> float:
        """Take in a measured result, and return the bytes by which it shows the plan to be off."""
        self._measured[task] = True
        kind, expected = self._kind[task], self._size[task]
        error: float = math.inf if self._unknown[task] and not self._seen[kind] else 0
        self._seen[kind] += 1
        self._left[kind] -= 1
        self._size[task] = size
        self._error[kind] += size - expected
        self._errors[kind] += 1
        if base != self._base[task]:
            self._base[task] = base
            error += max(size, expected) * (1 + self._left[kind])
        elif (mean := abs(self._error[kind]) / self._errors[kind]) > _NOTABLE * expected:
            error += mean * self._left[kind]
        return error

    def update(self) -> None:
        """Expect of each task what the measured ones of its kind have shown."""
        first, reads = self.estimates, self._tasks.reads
        kind, count = first.kind, len(self._seen)
        seen = np.array(self._seen)
        done = self.measured & ~self._tasks.literal & (first.basis != Basis.EXEMPT)

        def total(values: Ints) -> Ints:
            return np.bincount(kind[done], values[done], count)

        scale = np.where(seen > 0, (total(self.size) + 1) / (total(first.size) + 1), 1)
        # A source of unknown size is taken to be like the ones seen so far.
        source = (first.basis == Basis.UNKNOWN) & (first.parent < 0) & (first.base < 0)
        if (source & done).any():
            like = self.size[source & done].sum() / first.size[source & done].sum()
            scale[kind[source & (seen[kind] == 0)]] = like
        children = np.flatnonzero((seen[kind] == 0) & (first.parent >= 0))
        kinds, examples = np.unique(kind[children], return_index=True)
        for child, parent in zip(kinds, kind[first.parent[children[examples]]], strict=True):
            scale[child] = scale[parent]
        mean = total(self.size) / np.maximum(seen, 1)
        guessed = (first.basis != Basis.KNOWN) & (seen[kind] > 0)
        expected = np.where(guessed, mean[kind], first.size * scale[kind])
        self.size[:] = np.where(self.measured, self.size, np.rint(expected).astype(np.int64))

        is_view = (2 * total(self.base >= 0) > seen)[kind] & (reads.lengths() == 1)
        only_input = np.append(reads.items, -1)[reads.ptr[:-1]]
        learnt = ~self.measured & (seen[kind] > 0)
        self.base[learnt] = np.where(is_view, only_input, -1)[learnt]
        self._error, self._errors = [0] * count, [0] * count


def measure(value: Any, inputs: Mapping[Key, Any], number: Mapping[Key, int]) -> tuple[int, int]:
    """Return the size of a result, and the input whose storage it shares, or -1."""
    owner = _owner(value)
    if owner is not None:
        for key, other in inputs.items():
            if _owner(other) is owner:
                return int(size_of(value)), number.get(key, -1)
    return int(size_of(value)), -1


def _owner(value: Any) -> Any:
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    return value
