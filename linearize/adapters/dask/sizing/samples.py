"""Sizes that nothing tells, taken from the first task of each kind before the job is planned.

A task is sampled only if it and all that it needs may run twice, and those are few: the first
partition of a table and the steps that follow it, but not the mean of all partitions.
"""

from collections.abc import Callable, Mapping
from time import perf_counter_ns
from typing import Any

import numpy as np

from linearize.adapters.dask.sizing.estimates import Basis, Estimates
from linearize.adapters.dask.sizing.measured import Sizes, measure
from linearize.adapters.dask.task_graph import Key, TaskGraph
from linearize.graph.csr import Ints, Mask

# Runs some tasks, given in order, and returns the bytes and the nanoseconds (or -1) of each.
Sampler = Callable[[dict[Key, Any]], list[tuple[int, int]]]

_MOST_NEEDED = 8  # tasks for one sample, which may all be in memory at once
_MOST_SAMPLES = 32  # tasks in all; a job with more kinds would run a good part of itself twice


def sample_here(nodes: dict[Key, Any]) -> list[tuple[int, int]]:
    last_reader = {read: key for key, node in nodes.items() for read in (key, *node.dependencies)}
    values: dict[Key, Any] = {}
    samples = []
    for key, node in nodes.items():
        start = perf_counter_ns()
        values[key] = node(values)
        elapsed = perf_counter_ns() - start
        samples.append((measure(values[key], {}, {})[0], elapsed))
        values = {held: value for held, value in values.items() if last_reader[held] != key}
    return samples


def sampled(
    tasks: TaskGraph, first: Estimates, pure: Mask, sampler: Sampler, rows: Mapping[Key, int]
) -> Estimates:
    """Return the estimates as corrected by samples. A partition of known `rows` is scaled."""
    count = np.array([rows.get(key, -1) for key in tasks.keys])
    chosen = _choose(tasks, first, pure, count)
    if not chosen:
        return first
    sizes, time = Sizes(tasks, first), first.time.copy()
    samples = sampler({tasks.keys[task]: tasks.nodes[task] for task in chosen})
    for task, (size, elapsed) in zip(chosen, samples, strict=True):
        if not sizes.measured[task]:
            sizes.record(task, size, int(first.base[task]))
            time[(first.kind == first.kind[task]) & (time < 0)] = elapsed
    sizes.update()
    for task in chosen:
        if count[task] > 0:
            alike = (first.kind == first.kind[task]) & (count >= 0)
            sizes.size[alike] = count[alike] * (sizes.size[task] / count[task])
    is_seen = (first.basis == Basis.UNKNOWN) & ~sizes.guessed()
    basis = np.where(is_seen, Basis.INFERRED, first.basis)
    return first._replace(size=sizes.size, basis=basis, time=time)


def _choose(tasks: TaskGraph, first: Estimates, pure: Mask, rows: Ints) -> list[int]:
    """Return one task of each unknown kind, and what it needs, in an order that can be run."""
    unknown = np.flatnonzero((first.basis == Basis.UNKNOWN) & pure & (rows != 0))
    chosen: set[int] = set()
    for task in unknown[np.sort(np.unique(first.kind[unknown], return_index=True)[1])].tolist():
        needed = [task]
        for member in needed:
            if len(needed) > _MOST_NEEDED or not (pure[member] or tasks.literal[member]):
                break
            if len(reads := tasks.reads.row(member)) < len(tasks.nodes[member].dependencies):
                break  # it reads a future
            needed += set(reads.tolist()).difference(needed)
        else:
            if len(chosen.union(needed)) <= _MOST_SAMPLES:
                chosen.update(needed)
    return [task for task in tasks.local_order().tolist() if task in chosen] if chosen else []
