"""Admission control inside the `distributed` scheduler, as a plugin.

Each new task of the job is withheld, so the scheduler lists it as "no-worker" once its inputs
exist. That transition tells the dispatcher that it is ready, and the plugin admits the tasks that
the dispatcher picks. A task is withheld only once, and all are admitted if the plugin fails or its
client leaves, so recovery from a lost worker stays Dask's own and no job can hang on the plugin.
"""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from distributed import SchedulerPlugin

from linearize.adapters.dask._compat import admit, withhold
from linearize.adapters.dask.cluster.dispatch import ClusterDispatcher
from linearize.adapters.dask.plan import JobPlan
from linearize.adapters.dask.task_graph import Key


class AdmissionPlugin(SchedulerPlugin):
    """Steers the job that `client` sends next for the results of `plan`.

    If it `outlives_call`, as for `persist`, it detaches itself when the last task is admitted or
    one is no longer wanted.
    """

    def __init__(self, plan: JobPlan, client: str, outlives_call: bool = False) -> None:
        self._outlives_call, self._is_dropped = outlives_call, False
        self.name = f"linearize-{uuid4().hex}"
        self._plan, self._client = plan, client
        self._dispatcher: ClusterDispatcher | None = None
        self._held: dict[Key, tuple[Any, bool]] = {}  # the restrictions that a task came with
        self._offered: set[int] = set()
        self._ended: list[tuple[int, int | None]] = []
        self._timer: asyncio.Handle | None = None
        self._is_due = False

    def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def update_graph(self, scheduler: Any, *, client: str, keys: set[Key], **_: Any) -> None:
        tasks = self._plan.tasks
        wanted = [tasks.keys[task] for task in tasks.results]
        if self._dispatcher or client != self._client or not keys.issuperset(wanted):
            return
        with self._detach_on_error():
            self._hold([scheduler.tasks[key] for key in wanted])
            done = [t for t in self._plan.order.tolist() if tasks.keys[t] not in self._held]
            self._dispatcher = ClusterDispatcher(self._plan, scheduler, done)
            self._wake()

    def transition(self, key: Key, start: str, finish: str, *_: Any, **__: Any) -> None:
        task, dispatcher = self._plan.tasks.number.get(key), self._dispatcher
        if task is None or dispatcher is None:
            return
        if finish == "no-worker" and key in self._held and task not in self._offered:
            self._offered.add(task)
            dispatcher.offer(task)
        elif finish in ("forgotten", "erred") and key in self._held:
            self._is_dropped = True
        elif start == "memory":
            dispatcher.replicas.forget(task)
        elif task in dispatcher.running and _is_over(state := self._scheduler.tasks[key]):
            self._ended.append((task, state.get_nbytes() if finish == "memory" else None))
        else:
            return
        self._wake()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._wake()

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            self.detach()

    def detach(self) -> int:
        """Admit all tasks, remove the plugin, and return the most that the results took."""
        peak = self._dispatcher.peak if self._dispatcher else 0
        self._dispatcher = None
        self._scheduler.remove_plugin(self.name)
        for key in list(self._held):
            self._release(key)
        return peak

    def _hold(self, stack: list[Any]) -> None:
        """Withhold these tasks and what they need, except those that another job has begun."""
        while stack:
            state = stack.pop()
            if state.key in self._plan.tasks.number and (restrictions := withhold(state)):
                self._held[state.key] = restrictions
                stack.extend(state.dependencies)

    def _wake(self) -> None:
        """Schedule `_advance` on the event loop, since a transition must not start others."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._advance)

    def _advance(self) -> None:
        self._is_due = False
        if self._timer:
            self._timer.cancel()
        if (dispatcher := self._dispatcher) is None:
            return
        keys = self._plan.tasks.keys
        with self._detach_on_error():
            ended, self._ended = self._ended, []
            for task, size in ended:
                if task in dispatcher.running:
                    dispatcher.finish(task, size, int(self._plan.sizes.base[task]))
            for task in dispatcher.take():
                self._offered.remove(task)
                if state := self._scheduler.tasks.get(keys[task]):
                    state.priority = (*state.priority[:2], dispatcher.rank(task))
                self._release(keys[task], state and dispatcher.worker_for(task, state))
            if self._outlives_call and (self._is_dropped or not self._held):
                self.detach()
            elif dispatcher.timeout < math.inf:
                self._timer = asyncio.get_running_loop().call_later(dispatcher.timeout, self._wake)

    def _release(self, key: Key, worker: Any = None) -> None:
        restrictions = self._held.pop(key)
        if state := self._scheduler.tasks.get(key):
            admit(self._scheduler, state, restrictions, worker)

    @contextmanager
    def _detach_on_error(self) -> Iterator[None]:
        """The scheduler only logs a plugin's error, and the job would wait for ever."""
        try:
            yield
        except Exception:
            self.detach()
            raise


def _is_over(state: Any) -> bool:
    """A task that is released while others wait for it is only on its way to another worker."""
    return state.state in ("memory", "erred") or not (state.waiters or state.who_wants)
