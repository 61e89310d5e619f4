"""Every use of Dask beyond its public API, each with the reason that no public one serves.

| name | needed because |
|---|---|
| `Expr`, `HLGExpr` | a scheduler is handed expressions, and only these hold the chunk shapes |
| `collections_to_expr` | `dask.optimize` does not give the fused graph that `compute` runs |
| `start_state_from_dask`, `finish_task` | callbacks read a state that only these build |
"""

import sys
import traceback
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from dask._expr import Expr, HLGExpr, ProhibitReuse  # noqa: F401
from dask._task_spec import _execute_subgraph, convert_legacy_graph
from dask.base import collections_to_expr  # noqa: F401
from dask.local import finish_task, start_state_from_dask  # noqa: F401

_WITHHELD = "linearize-withheld"  # a resource that no worker has
# The attributes by which xarray, NumPy, fsspec and the Parquet readers lead to their storage.
_STORAGE = "array", "_array", "datastore", "_filename", "filename", "base", "fragment", "path"


def tasks_of(dsk: Any) -> dict[Hashable, Any]:
    """Return a graph or an expression as `dask.task_spec` objects, which no public call makes."""
    nodes = convert_legacy_graph(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__())
    for key, node in nodes.items():
        # A collection that is passed to a delayed call has each task and literal wrapped so.
        while getattr(node, "func", None) is ProhibitReuse._identity:
            nodes[key] = node = node.args[0]
    return nodes


def parts_of(dsk: Any) -> tuple[list[Any], bool]:
    """Return the high-level graphs that a scheduler was handed, and whether any dataframe."""
    if isinstance(dsk, Mapping):
        return [dsk], False
    graphs = [part.hlg for part in dsk.find_operations(HLGExpr)]
    return graphs, any(map(is_dataframe, dsk.walk()))


def is_dataframe(source: Any) -> bool:
    """Tell a dataframe, a series, a scalar or their expressions, without importing pandas."""
    return type(source).__module__.startswith("dask.dataframe")


def parquet_rows(frames: Iterable[Any]) -> dict[Hashable, int]:
    """Return the rows of each Parquet partition, from the footers. `len` gives only their sum."""
    rows: dict[Hashable, int] = {}
    for part in (part for frame in frames for part in frame.expr.lower_completely().walk()):
        lengths = part._get_lengths() if "ReadParquet" in type(part).__name__ else None
        if lengths and len(lengths) == part.npartitions:
            rows.update(((part._name, i), length) for i, length in enumerate(lengths))
    return rows


class ClientStandIn:
    """A client as a scheduler's `__self__`, without the `persist` by which Dask would bypass it."""

    persist = None

    def __init__(self, client: Any) -> None:
        self._client = client

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._client)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def fused_chain(node: Any) -> tuple[Mapping[Any, Any], Any] | None:
    """Return a fused task's inner tasks and the key of the last. It has no class of its own."""
    return node.args[:2] if getattr(node, "func", None) is _execute_subgraph else None


def is_blockwise(node: Any) -> bool:
    """Tell a chunk's fused array operations, whose inner keys are the bare names of layers."""
    return type(node.key) is tuple and type(node.args[1]) is not tuple


def storage_of(value: Any) -> list[Any]:
    """Return the paths and the inner arrays of an array or a file, which each library hides."""
    if type(value).__module__.startswith("zarr.") and hasattr(value, "store_path"):
        store = value.store
        return [f"{getattr(store, 'root', None) or getattr(store, 'path', store)}/{value.path}"]
    if type(value).__module__.startswith("h5py.") and hasattr(value, "dtype"):
        return [value.file.filename + value.name] if value else []
    parts = []
    for name in _STORAGE:
        with suppress(Exception):  # it may be any object of the caller's
            parts.append(getattr(value, name))
    return parts


def pool_size(pool: Any) -> int:
    """Neither kind of pool in the standard library tells its size. Dask reads the same fields."""
    return getattr(pool, "_max_workers", None) or len(pool._pool)


def is_caller(function: Any) -> bool:
    """Tell whether `function` is on the call stack, at or below the nearest frame of Dask's.

    Dask passes a scheduler the same arguments for `persist` as for `compute`. Its public hook, a
    `persist` attribute on the scheduler, is lost behind a `partial` or a lambda.
    """
    code = getattr(getattr(function, "func", function), "__code__", None)
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code is code or frame.f_globals.get("__name__", "").startswith("dask."):
            return frame.f_code is code
    return False


def hold_back(state: dict[str, Any]) -> None:
    """List the ready tasks of a local scheduler's state as waiting, until they are chosen."""
    ready, state["ready"] = state["ready"], []
    state["waiting"].update((key, set()) for key in ready)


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
