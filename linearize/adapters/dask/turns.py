"""A plugin of the `distributed` scheduler that holds each task of a job back until its turn.

A task is held by a resource that no worker has, so the scheduler lists it as "no-worker" once its
inputs exist. It is held only once: what a lost worker makes the cluster repeat runs at will.
"""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from distributed import SchedulerPlugin

from linearize.adapters.dask.cluster_dispatch import ClusterDispatcher
from linearize.adapters.dask.plan import Plan
from linearize.adapters.dask.tasks import Key

_TURN = "linearize-turn"


class Turns(SchedulerPlugin):
    """Steers the job that `client` sends next for the results of `plan`."""

    def __init__(self, plan: Plan, client: str) -> None:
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
        with self._or_let_go():
            self._hold([scheduler.tasks[key] for key in wanted])
            done = [t for t in self._plan.order.tolist() if tasks.keys[t] not in self._held]
            self._dispatcher = ClusterDispatcher(self._plan, scheduler, done)

    def transition(self, key: Key, start: str, finish: str, *_: Any, **__: Any) -> None:
        task, dispatcher = self._plan.tasks.number.get(key), self._dispatcher
        if task is None or dispatcher is None:
            return
        if finish == "no-worker" and key in self._held and task not in self._offered:
            self._offered.add(task)
            dispatcher.offer(task)
        elif start == "memory":
            dispatcher.copies.forget(task)
        elif task in dispatcher.running and _is_over(state := self._scheduler.tasks[key]):
            self._ended.append((task, state.get_nbytes() if finish == "memory" else None))
        else:
            return
        self._wake()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._wake()

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            self.let_go()

    def let_go(self) -> int:
        """Leave the scheduler, holding no task, and return the most that the results took."""
        peak = self._dispatcher.peak if self._dispatcher else 0
        self._dispatcher = None
        self._scheduler.remove_plugin(self.name)
        for key in list(self._held):
            self._release(key)
        return peak

    def _hold(self, stack: list[Any]) -> None:
        """Hold these tasks and what they need, but for those that another job has begun."""
        while stack:
            state = stack.pop()
            resources = state.resource_restrictions
            is_new = state.state == "released" and _TURN not in (resources or ())
            if is_new and state.key in self._plan.tasks.number:
                self._held[state.key] = resources, state.loose_restrictions
                state.resource_restrictions, state.loose_restrictions = {_TURN: 1}, False
                stack.extend(state.dependencies)

    def _wake(self) -> None:
        """A transition must not start others, so they wait until the scheduler is through."""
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
        with self._or_let_go():
            ended, self._ended = self._ended, []
            for task, size in ended:
                if task in dispatcher.running:
                    dispatcher.finish(task, size, int(self._plan.sizes.base[task]))
            for task in dispatcher.take():
                self._offered.remove(task)
                if state := self._scheduler.tasks.get(keys[task]):
                    state.priority = (*state.priority[:2], dispatcher.rank(task))
                self._release(keys[task], state and dispatcher.home(task, state))
            if dispatcher.patience < math.inf:
                self._timer = asyncio.get_running_loop().call_later(dispatcher.patience, self._wake)

    def _release(self, key: Key, home: Any = None) -> None:
        """Let a task run: on `home`, unless it is tied to workers or resources."""
        restrictions = self._held.pop(key)
        if state := self._scheduler.tasks.get(key):
            state.resource_restrictions, state.loose_restrictions = restrictions
            if state.state != "no-worker":
                return
            workers = state.worker_restrictions
            if home and not (workers or state.host_restrictions or state.resource_restrictions):
                state.worker_restrictions = {home.address}
            # Only from "waiting" is a root task sent to a free worker, whatever it reads.
            finish = "released" if self._scheduler.is_rootish(state) else "processing"
            self._scheduler.transitions({key: finish}, self.name)
            state.worker_restrictions = workers  # it may still be stolen, or outlive that worker

    @contextmanager
    def _or_let_go(self) -> Iterator[None]:
        """The scheduler only logs a plugin's error, and the job would wait for ever."""
        try:
            yield
        except Exception:
            self.let_go()
            raise


def _is_over(state: Any) -> bool:
    """A task that is released while others wait for it is only on its way to another worker."""
    return state.state in ("memory", "erred") or not (state.waiters or state.who_wants)
