"""Sequences to start from: keep checkpoints across the peak, and recompute the rest on demand."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import isqrt

import numpy as np

from linearize._kernels.flow import INFINITE, min_cut
from linearize.arrays import Csr, Ints
from linearize.remat.hazards import Mask
from linearize.remat.problem import Problem

_BISECTIONS = 7
_PRICES = 1e-3, 1e3  # of the whole budget, in whole graphs


def checkpointings(
    problem: Problem, pivot: int, budget: int, fits: Callable[[Ints], bool]
) -> Iterator[None]:
    """Offer `fits`, one a slice, sequences that hold less memory across the op `pivot`.

    The ops up to the pivot are split into segments at narrow places. At a given price per byte,
    a minimum cut then picks what else to keep: the rest costs less to recompute than to hold.
    The price is bisected to the lowest at which the sequence fits.
    """
    for segments in (isqrt(pivot) + 1, isqrt(pivot) // 4 + 1):
        borders = _narrow_places(problem, pivot, segments)
        low, high = _PRICES
        for _ in range(_BISECTIONS):
            price = np.sqrt(low * high)
            again, kept = _cheapest_cut(
                problem, pivot, borders, price * len(problem.weight) / budget
            )
            fitted = fits(_on_demand(problem, pivot, again, kept))
            low, high = (low, price) if fitted else (price, high)
            yield


def _narrow_places(problem: Problem, pivot: int, segments: int) -> Mask:
    """Split the ops up to the pivot evenly by bytes, and return the values that cross a border.

    Each border lies where the fewest bytes cross. That is an articulation point if there is one.
    """
    readers, read = problem.reads.rows(), problem.reads.items
    first = problem.maker
    last = first.copy()
    np.maximum.at(last, read[readers <= pivot], readers[readers <= pivot])
    early = np.flatnonzero(first <= pivot)
    made = np.bincount(first[early], problem.size[early], pivot + 1).cumsum()
    crossing = made - np.bincount(last[early], problem.size[early], pivot + 1).cumsum()
    windows = np.searchsorted(made, made[-1] * (np.arange(segments) + 0.5) / segments)
    borders = [start + crossing[start:end].argmin() for start, end in pairwise(np.unique(windows))]
    return np.searchsorted(borders, first) < np.searchsorted(borders, last)


def _cheapest_cut(problem: Problem, pivot: int, borders: Mask, price: float) -> tuple[Mask, Mask]:
    """Return the ops to run again after the pivot, and the values to keep across it."""
    ops, values = len(problem.weight), len(problem.size)
    source, sink = ops + values, ops + values + 1
    fixed = problem.copyable == 0
    fixed[problem.until.rows()[problem.until.items <= pivot]] = True
    early = (problem.maker <= pivot) | (problem.maker == ops - 2)
    readers, read = problem.reads.rows(), problem.reads.items
    readers, read = readers[early[read]], read[early[read]]
    # The sink's side holds the ops that run again and the values that are needed.
    tails = [
        np.full(ops, source),
        np.where(fixed[problem.maker], source, problem.maker),
        ops + read,
    ]
    heads = [np.arange(ops), ops + np.arange(values), np.where(readers > pivot, sink, readers)]
    costs = np.concatenate([problem.weight, np.where(borders, 0, price * problem.size)])
    capacity = np.append((costs * (2**50 / costs.sum())).astype(np.int64), [INFINITE] * len(read))
    near = min_cut(
        sink + 1,
        np.concatenate(tails),
        np.concatenate(heads),
        capacity.astype(np.int64),
        source,
        sink,
    )[1]
    again = ~near[:ops] & ~fixed
    needed = np.zeros(values, bool)
    needed[read[(readers > pivot) | again[readers]]] = True
    return again, needed & (~again[problem.maker] | borders | (problem.size == 0))


def _on_demand(problem: Problem, pivot: int, again: Mask, kept: Mask) -> Ints:
    """Run each op of `again` once more, when first needed or before its input is overwritten."""
    readers, read = problem.reads.rows(), problem.reads.items
    needs = Csr.from_pairs(
        np.concatenate([readers[~kept[read]], problem.since.rows()]),
        np.concatenate([problem.maker[read[~kept[read]]], problem.since.items]),
        len(again),
    )
    ptr, items = needs.ptr.tolist(), needs.items.tolist()
    start = problem.start.tolist()
    pending = set(np.flatnonzero(again[: pivot + 1]).tolist())
    sequence = start[: pivot + 2]
    for op in start[pivot + 2 :]:
        cone = [op]
        for member in cone:
            for need in items[ptr[member] : ptr[member + 1]]:
                if need in pending:
                    pending.remove(need)
                    cone.append(need)
        sequence += sorted(cone)
    return np.array(sequence, np.int32)
