"""The memory that a Dask run takes, as Python and Dask's schedulers report it."""

import gc
import tracemalloc
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.callbacks import Callback
from dask.sizeof import sizeof
from distributed import Client, SchedulerPlugin


def traced_peak(run: Callable[[], Any]) -> tuple[Any, int]:
    """Return the result and the most that Python and NumPy had allocated meanwhile."""
    gc.collect()
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def traced_workers_peak(client: Client, run: Callable[[], Any]) -> tuple[Any, int]:
    """Return the result and the sum of what `traced_peak` would give in each worker's process."""
    client.run(gc.collect)
    client.run(tracemalloc.start)
    try:
        return run(), sum(peak for _, peak in client.run(tracemalloc.get_traced_memory).values())
    finally:
        client.run(tracemalloc.stop)


class Chunks(Callback):
    """The `peak` bytes of a local scheduler's results when a task ends, its inputs included.

    A buffer that several results share counts once. `order` lists the tasks as they started.
    """

    def __init__(self) -> None:
        super().__init__()
        self.peak = self._total = 0
        self.order: list[Any] = []
        self._held: dict[Any, tuple[int, int]] = {}
        self._sharers: Counter[int] = Counter()

    def _pretask(self, key: Any, dsk: Any, state: dict[str, Any]) -> None:
        self.order.append(key)

    def _posttask(self, key: Any, value: Any, dsk: Any, state: dict[str, Any], worker: Any) -> None:
        while isinstance(getattr(value, "base", None), np.ndarray):
            value = value.base
        self._held[key] = buffer, size = id(value), sizeof(value)
        self._sharers[buffer] += 1
        self._total += size * (self._sharers[buffer] == 1)
        self.peak = max(self.peak, self._total)
        for freed in state["dependencies"][key] & state["released"] & self._held.keys():
            buffer, size = self._held.pop(freed)
            self._sharers[buffer] -= 1
            self._total -= size * (self._sharers[buffer] == 0)


class _Managed(SchedulerPlugin):
    name = "managed-peak"

    def start(self, scheduler: Any) -> None:
        self.workers, self.peak = scheduler.workers, 0

    def transition(self, *args: Any, **kwargs: Any) -> None:
        self.peak = max(self.peak, sum(worker.nbytes for worker in self.workers.values()))


def managed_peak(client: Client, run: Callable[[], Any]) -> tuple[Any, int]:
    """Return the result and the most managed memory, copies included, of a `LocalCluster`."""
    scheduler, plugin = client.cluster.scheduler, _Managed()
    plugin.start(scheduler)
    scheduler.add_plugin(plugin)
    try:
        return run(), plugin.peak
    finally:
        scheduler.remove_plugin(plugin.name)
