"""Addresses for buffers and tensors, in the smallest block that holds them all."""

import math
import warnings
from collections.abc import Hashable, Iterable, Sequence
from time import monotonic
from typing import Any

import numpy as np

from linearize.arena.packer import Packer
from linearize.arena.planner import Planner, has_one_order
from linearize.arena.results import ArenaPlan, Buffer, Layout, Packing
from linearize.arena.rows import check_total, checked_rows, rows_of
from linearize.arena.validate import find_fault
from linearize.engine.limits import amount, whole
from linearize.engine.loop import Engine, Task
from linearize.graph import Graph
from linearize.graph.memory import Order, check_order, resolve_order
from linearize.graph.sources import GraphLike, as_graph

__all__ = ["ArenaPlan", "Buffer", "Layout", "Packing", "pack", "plan_arena"]


def pack(
    buffers: Iterable[Sequence[int]],
    *,
    alignment: int = 1,
    capacity: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
) -> Packing:
    """Give each `(start, end, size)` row an offset, so that buffers live at once do not overlap.

    Spans are half-open, and offsets are multiples of `alignment`. The search ends at the proved
    bound, within `capacity`, or after `time_limit` seconds; with 0 it only builds a few packings,
    in about O(n log n). Without a limit it does a fixed amount of work, about a second's, and
    gives the same result on any machine. A missed capacity is no error: see `Packing.fits`.

    >>> packing = pack([(0, 2, 64), (1, 3, 32), (2, 4, 64)])
    >>> packing.size, packing.offsets, packing.optimal
    (96, [32, 0, 32], True)
    """
    began = monotonic()
    alignment, capacity, seed = _checked_options(alignment, capacity, time_limit, seed)
    rows = checked_rows(buffers)
    check_total(rows[:, 2], alignment)
    packer = Packer(rows, alignment, capacity, seed)
    _run(packer, capacity, time_limit, began, "bytes")
    placed = _validated(packer, alignment, range(len(rows)), len(rows))
    offsets = [buffer.offset for buffer in placed]
    return Packing(packer.value, packer.bound, packer.peak, alignment, capacity, placed, offsets)


def plan_arena(
    graph: GraphLike,
    order: Order | None = None,
    *,
    alignment: int = 1,
    capacity: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
) -> ArenaPlan:
    """Give each storage and workspace of a graph an offset; the options are those of `pack`.

    Aliases share their root's offset, and persistent tensors stay outside. Without `order`, the
    order is chosen too, and `lower_bound` holds for all orders; the given order always competes.

    >>> plan = plan_arena({"a": ["b", "c"], "b": ["d"], "c": ["d"]}, alignment=16)
    >>> plan.size, sorted(set(plan.offsets.values()))
    (33, [0, 16, 32])
    """
    began = monotonic()
    alignment, capacity, seed = _checked_options(alignment, capacity, time_limit, seed)
    graph = as_graph(graph)
    if graph.arenas:
        message = "this plans only the head of the runtime's arena; graph.arenas has the whole"
        warnings.warn(message, stacklevel=2)
    arrays = graph.frozen()
    check_total(np.concatenate([arrays.size, arrays.workspace]), alignment)
    if order is None and not has_one_order(arrays):
        planner = Planner(arrays, alignment, capacity, seed, patient=time_limit is not None)
        _run(planner, capacity, time_limit, began, graph.unit)
        planner.pack_latest_order()
        ops, packer, bound = planner.order, planner.packer, planner.bound
        check_order(arrays, ops)
    else:
        ops = resolve_order(arrays, order)
        packer = Packer(rows_of(arrays, ops), alignment, capacity, seed)
        _run(packer, capacity, time_limit, began, graph.unit)
        bound = packer.bound

    roots = arrays.storage_names(np.arange(len(arrays.size)))
    names = roots + arrays.op_names(np.flatnonzero(arrays.workspace))
    placed = _validated(packer, alignment, names, len(roots))
    tensors = arrays.columns.tensor_names
    views = np.flatnonzero((arrays.tensor_storage >= 0) & (arrays.columns.alias_of >= 0))
    return ArenaPlan(
        packer.value,
        bound,
        packer.peak,
        alignment,
        capacity,
        placed,
        order=arrays.op_names(ops),
        offsets={buffer.name: buffer.offset for buffer in placed[: len(roots)]},
        workspaces={buffer.name: buffer.offset for buffer in placed[len(roots) :]},
        aliases={tensors[view]: tensors[arrays.tensor_root[view]] for view in views.tolist()},
    )


def plan_head(graph: Graph, order: Order | None, **options: Any) -> ArenaPlan:
    """Do what `plan_arena` does, with no warning, for a caller that states the whole arena."""
    if graph.arenas:
        graph = graph.copy()
        graph.arenas = None
    return plan_arena(graph, order, **options)


def _checked_options(
    alignment: Any, capacity: Any, time_limit: Any, seed: Any
) -> tuple[int, int | None, int]:
    amount("time_limit", time_limit)
    capacity = None if amount("capacity", capacity) in (None, math.inf) else int(capacity)
    return whole("alignment", alignment, 1), capacity, whole("seed", seed)


def _run(
    task: Task, capacity: int | None, time_limit: float | None, began: float, unit: str
) -> None:
    left = None if time_limit is None else max(0.0, began + time_limit - monotonic())
    Engine(task, target=capacity, label="arena", unit=unit).run(left)


def _validated(
    packer: Packer, alignment: int, names: Iterable[Hashable], first_workspace: int
) -> list[Buffer]:
    rows, offsets = packer.rows, packer.offsets()
    if fault := find_fault(rows, offsets, packer.value, alignment):
        raise RuntimeError(f"internal error: {fault}; please report this, with the input")
    workspace = np.arange(len(rows)) >= first_workspace
    return list(map(Buffer, names, *rows.T.tolist(), offsets.tolist(), workspace.tolist()))
