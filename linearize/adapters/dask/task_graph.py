"""A Dask graph as numbered tasks, and a simulation of how Dask's local scheduler runs them.

The simulation gives the order to beat, and the memory that Dask itself would take.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from heapq import heappop, heappush
from itertools import chain, repeat
from typing import Any

import numpy as np
from dask.core import flatten
from dask.order import order
from dask.task_spec import Alias, DataNode, Task, TaskRef

from linearize.adapters.dask._compat import tasks_of
from linearize.graph.arrays import Csr, Ints
from linearize.graph.memory import steps_of

Key = Hashable
Prioritise = Callable[[dict[Key, Any]], Mapping[Key, int]]


class TaskGraph:
    """Dask's `nodes` by number, with their `keys` and the tasks that each `reads`.

    A dependency that is not in the graph, such as a future's, is left out and listed in `absent`.
    `originals` maps the key of a task that repeats another to that one's.
    """

    def __init__(
        self, keys: list[Key], nodes: list[Any], reads: Csr, results: list[Key], absent: list[Key]
    ) -> None:
        self.keys, self.nodes, self.reads, self.absent = keys, nodes, reads, absent
        self.number = dict(zip(keys, range(len(keys)), strict=True))
        self.readers = reads.transposed(len(keys))
        self.results = np.array(sorted({self.number[key] for key in results}), np.int32)
        self.literal = np.array([isinstance(node, DataNode) for node in nodes], bool)
        self.originals: dict[Key, Key] = {}

    @classmethod
    def of(cls, dsk: Mapping[Key, Any], wanted: Any, prioritise: Prioritise) -> "TaskGraph":
        """Return the nodes that `wanted` need, numbered by a priority such as `dask.order`'s."""
        nodes = tasks_of(dsk)
        results = [key for key in flatten([wanted]) if key in nodes]
        needed, absent = _needed(nodes, results)
        keys = sorted(needed, key=prioritise(needed).__getitem__)
        number = dict(zip(keys, range(len(keys)), strict=True))
        # A new list for each task would trigger the garbage collector over and over.
        needs = [needed[key].dependencies for key in keys]
        reads = np.fromiter(map(number.get, chain.from_iterable(needs), repeat(-1)), np.int32)
        readers = np.repeat(np.arange(len(needs)), np.fromiter(map(len, needs), np.int32))
        present = Csr.from_pairs(readers[reads >= 0], reads[reads >= 0], len(needs))
        return cls(keys, [needed[key] for key in keys], present, results, absent)

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's scheduler is sent the structure alone."""
        return {**vars(self), "nodes": [], "originals": {}}

    def __len__(self) -> int:
        return len(self.keys)

    def missing_inputs(self) -> Ints:
        """Return for each task how many of its inputs must first be computed."""
        return np.bincount(self.reads.rows()[~self.literal[self.reads.items]], minlength=len(self))

    def deferred(self, sources: Ints, order: Ints) -> Ints:
        """Return `order` with each task marked in `sources` just before its first reader."""
        step = steps_of(order)
        needed = np.full(len(self), len(self))
        np.minimum.at(needed, self.reads.items, step[self.reads.rows()])
        return np.lexsort((step, ~sources, np.where(sources, needed, step))).astype(np.int32)

    def local_run(self, workers: int, costs: Ints) -> tuple[Ints, Ints]:
        """Return when each task starts and ends on Dask's local scheduler, in tasks started.

        That scheduler pops a stack of ready tasks, and leaves only the ties to the priority.
        """
        ptr, readers = (part.data for part in self.readers)
        missing = self.missing_inputs()
        ready = np.flatnonzero((missing == 0) & ~self.literal)[::-1].tolist()
        waits, durations = missing.data, costs.data
        started, now = int(self.literal.sum()), 0
        starts = np.cumsum(self.literal) - 1
        ends = starts.copy()
        running: list[tuple[int, int]] = []
        while ready or running:
            while ready and len(running) < workers:
                task = ready.pop()
                heappush(running, (now + durations[task], task))
                starts[task] = started
                started += 1
            now, task = heappop(running)
            ends[task] = started - 1
            for reader in reversed(readers[ptr[task] : ptr[task + 1]]):
                waits[reader] -= 1
                if not waits[reader]:
                    ready.append(reader)
        return starts, ends

    def local_order(self) -> Ints:
        """Return the order in which the synchronous scheduler runs the tasks, literals first."""
        return np.argsort(self.local_run(1, np.ones(len(self)))[0]).astype(np.int32)


def suffixed(key: Key, suffix: str) -> Key:
    """Return another key of the same kind, as dashboards and task times group them."""
    return (f"{key[0]}-{suffix}", *key[1:]) if type(key) is tuple and key else f"{key}-{suffix}"


def rewired(node: Any, key: Key, reads: Mapping[Key, Key]) -> Any:
    """Return a node like this one under `key`, which reads the new keys in place of the old."""
    if isinstance(node, Alias):
        return Alias(key, reads.get(node.target, node.target))
    return node.substitute(reads, key)


def _needed(nodes: Mapping[Key, Any], wanted: Iterable[Key]) -> tuple[dict[Key, Any], list[Key]]:
    needed, absent, stack = {}, [], list(wanted)
    while stack:
        key = stack.pop()
        if key in needed:
            continue
        if (node := nodes.get(key)) is None:
            absent.append(key)
        else:
            needed[key] = node
            stack.extend(node.dependencies)
    return needed, absent


def stable_priority(nodes: Mapping[Key, Any]) -> dict[Key, int]:
    """`dask.order` under any `PYTHONHASHSEED`: it is given integers, whose sets do not vary."""
    # `dask.order` breaks ties by the text of the keys. Numbers of one length keep that order.
    first = 10 ** len(str(len(nodes)))
    number = {key: first + rank for rank, key in enumerate(sorted(nodes, key=str))}
    copy = {}
    for key, new in number.items():
        reads = sorted(number[k] for k in nodes[key].dependencies if k in number)
        if isinstance(nodes[key], DataNode):
            copy[new] = DataNode(new, None)
        elif isinstance(nodes[key], Alias) and reads:
            copy[new] = Alias(new, *reads)
        else:
            copy[new] = Task(new, max, *map(TaskRef, reads))
    priority = order(copy)
    return {key: priority[new] for key, new in number.items()}
