"""Every use of Dask beyond its public API, each with the reason that no public one serves.

| name | needed because |
|---|---|
| `HLGExpr` | a scheduler is handed expressions, and only these hold the chunk shapes |
| `collections_to_expr` | `dask.optimize` does not give the fused graph that `compute` runs |
| `start_state_from_dask`, `finish_task` | callbacks read a state that only these build |
"""

import sys
import traceback
from collections.abc import Hashable, Iterator, Mapping
from types import FrameType
from typing import Any

from dask._expr import HLGExpr  # noqa: F401
from dask._task_spec import _execute_subgraph, convert_legacy_graph
from dask.base import collections_to_expr  # noqa: F401
from dask.local import finish_task, start_state_from_dask  # noqa: F401

_WITHHELD = "linearize-withheld"  # a resource that no worker has


def tasks_of(dsk: Any) -> dict[Hashable, Any]:
    """Return a graph or an expression as `dask.task_spec` objects, which no public call makes."""
    return convert_legacy_graph(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__())


def fused_chain(node: Any) -> tuple[Mapping[Any, Any], Any] | None:
    """Return a fused task's inner tasks and the key of the last. It has no class of its own."""
    return node.args[:2] if getattr(node, "func", None) is _execute_subgraph else None


def pool_size(pool: Any) -> int:
    """Neither kind of pool in the standard library tells its size. Dask reads the same fields."""
    return getattr(pool, "_max_workers", None) or len(pool._pool)


def is_caller(function: Any) -> bool:
    """Tell whether `function` is on the call stack, at or below the nearest frame of Dask's.

    Dask passes a scheduler the same arguments for `persist` as for `compute`. Its public hook, a
    `persist` attribute on the scheduler, is lost behind a `partial` or a lambda, which is how a
    configured scheduler gets its budget.
    """
    code = getattr(getattr(function, "func", function), "__code__", None)
    return any(frame.f_code is code for frame in _frames())


def running_priorities() -> Mapping[Hashable, int] | None:
    """Return, to a callback, the result of `dask.order` in the local scheduler that called it.

    The scheduler keeps it in a local variable. To compute it again would add a sixth to a job of
    small tasks; that is all that is lost if the variable goes.
    """
    return list(_frames())[-1].f_locals.get("keyorder")


def hold_back(state: dict[str, Any]) -> list[Hashable]:
    """Empty a local scheduler's ready list, and return it. No hook chooses its next task.

    The tasks are listed as waiting, so that progress bars still count them.
    """
    ready, state["ready"] = state["ready"], []
    state["waiting"].update((key, set()) for key in ready)
    return ready


def withhold(state: Any) -> tuple[Any, bool] | None:
    """Keep a new task off a cluster's workers, and return its restrictions; None if it is not new.

    A scheduler plugin can watch transitions but not veto one, so the task is made unrunnable.
    """
    restrictions = state.resource_restrictions, state.loose_restrictions
    if state.state != "released" or _WITHHELD in (restrictions[0] or ()):
        return None
    state.resource_restrictions, state.loose_restrictions = {_WITHHELD: 1}, False
    return restrictions


def admit(scheduler: Any, state: Any, restrictions: tuple[Any, bool], worker: Any = None) -> None:
    """Undo `withhold`, and send a ready task off: to `worker`, unless it has restrictions.

    The scheduler looks at unrunnable tasks again only when a worker joins.
    """
    state.resource_restrictions, state.loose_restrictions = restrictions
    if state.state == "no-worker":
        own = state.worker_restrictions
        if worker and not (own or state.host_restrictions or state.resource_restrictions):
            state.worker_restrictions = {worker.address}
        # Only from "waiting" is a root task sent to a free worker, whatever it reads.
        finish = "released" if scheduler.is_rootish(state) else "processing"
        scheduler.transitions({state.key: finish}, "linearize")
        state.worker_restrictions = own  # it may still be stolen, or outlive that worker


def drop_replica(scheduler: Any, worker: Any, key: Hashable) -> None:
    """The public Active Memory Manager acts only every few seconds, by when the peak has passed."""
    scheduler.request_remove_replicas(worker.address, [key], stimulus_id="linearize")


def _frames() -> Iterator[FrameType]:
    """Yield the frames from the caller's up to the nearest one of Dask's."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        yield frame
        if frame.f_globals.get("__name__", "").startswith("dask."):
            return
