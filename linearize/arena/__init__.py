"""Addresses for buffers and tensors, in the smallest block that holds them all."""

import math
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from linearize.arena.constrained_packer import ConstrainedPacker
from linearize.arena.packer import Packer
from linearize.arena.planner import Planner
from linearize.arena.results import ArenaPlan, Buffer, Layout, Packing
from linearize.arena.rows import check_fixed, check_total, checked_column, checked_rows, rows_of
from linearize.arena.validate import find_fault
from linearize.engine.deadline import Deadline
from linearize.engine.limits import amount, whole
from linearize.engine.loop import Engine
from linearize.graph import Graph
from linearize.graph.arrays import Ints
from linearize.graph.memory import Order, check_order, resolve_order
from linearize.graph.sources import GraphLike, as_graph
from linearize.search.problem import Problem

__all__ = ["ArenaPlan", "Buffer", "Layout", "Packing", "pack", "plan_arena"]


def pack(
    buffers: Iterable[Sequence[int]],
    *,
    alignment: int | Iterable[int | None] = 1,
    offsets: Iterable[int | None] | None = None,
    capacity: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
) -> Packing:
    """Give each `(start, end, size)` row an offset, so that buffers live at once do not overlap.

    Spans are half-open. Each offset is a multiple of `alignment`, which is one number or one for
    each row. `offsets` fixes the rows for which it is not None. The search ends at the proved
    bound, within `capacity`, or after `time_limit` seconds; with 0 it only builds a few packings,
    in about O(n log n). Without a limit it does a fixed amount of work, about a second's, and
    gives the same result on any machine. A missed capacity is no error: see `Packing.fits`.

    >>> packing = pack([(0, 2, 64), (1, 3, 32), (2, 4, 64)])
    >>> packing.size, packing.offsets, packing.optimal
    (96, [32, 0, 32], True)
    >>> pack([(0, 2, 64), (1, 3, 32), (2, 4, 64)], offsets=[0, None, None]).offsets
    [0, 64, 0]
    """
    deadline = Deadline(time_limit)
    capacity, seed = _checked_capacity(capacity), whole("seed", seed)
    rows = checked_rows(buffers)
    if not np.iterable(alignment) or isinstance(alignment, str):
        common = whole("alignment", alignment, 1)
        alignments = np.full(len(rows), min(common, 1 << 62))
    else:
        alignments = checked_column("alignment", alignment, len(rows), 1).clip(1)
        common = math.lcm(*set(alignments.tolist()))
    fixed = np.full(len(rows), -1)
    if offsets is not None:
        fixed = checked_column("offsets", offsets, len(rows), 0)
    check_total(rows[:, 2], int(alignments.max(initial=1)), int(fixed.max(initial=0)))
    packer: Packer | ConstrainedPacker
    if (fixed >= 0).any() or (alignments != alignments[:1]).any():
        check_fixed(rows, alignments, fixed)
        packer = ConstrainedPacker(rows, alignments, fixed, capacity, seed)
    else:
        packer = Packer(rows, int(alignments.max(initial=1)), capacity, seed)
    Engine(packer, target=capacity, label="arena").run(deadline.left)
    placed = _validated(packer, alignments, range(len(rows)), len(rows), fixed)
    offsets = [buffer.offset for buffer in placed]
    return Packing(packer.value, packer.bound, packer.peak, common, capacity, placed, offsets)


def plan_arena(
    graph: GraphLike,
    order: Order | None = None,
    *,
    alignment: int = 1,
    capacity: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
) -> ArenaPlan:
    """Give each storage and workspace of a graph an offset; the options are as for `pack`.

    Aliases share their root's offset, and persistent tensors stay outside. Without `order`, the
    order is chosen too, and `lower_bound` holds for all orders; the given order always competes.

    >>> plan = plan_arena({"a": ["b", "c"], "b": ["d"], "c": ["d"]}, alignment=16)
    >>> plan.size, sorted(set(plan.offsets.values()))
    (33, [0, 16, 32])
    """
    deadline, alignment = Deadline(time_limit), whole("alignment", alignment, 1)
    capacity, seed = _checked_capacity(capacity), whole("seed", seed)
    graph = as_graph(graph)
    if graph.arenas:
        message = "this plans only the head of the runtime's arena; graph.arenas has the whole"
        warnings.warn(message, stacklevel=2)
    arrays = graph.frozen()
    check_total(np.concatenate([arrays.size, arrays.workspace]), alignment)
    if order is None and not Problem.of(arrays).is_chain:
        planner = Planner(arrays, alignment, capacity, seed, timed=time_limit is not None)
        Engine(planner, target=capacity, label="arena", unit=graph.unit).run(deadline.left)
        planner.pack_latest_order()
        ops, packer, bound = planner.order, planner.packer, planner.bound
        check_order(arrays, ops)
    else:
        ops = resolve_order(arrays, order)
        packer = Packer(rows_of(arrays, ops), alignment, capacity, seed)
        Engine(packer, target=capacity, label="arena", unit=graph.unit).run(deadline.left)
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


def _checked_capacity(capacity: Any) -> int | None:
    return None if amount("capacity", capacity) in (None, math.inf) else int(capacity)


def _validated(
    packer: Packer | ConstrainedPacker,
    alignment: int | Ints,
    names: Iterable[Hashable],
    first_workspace: int,
    fixed: int | Ints = -1,
) -> list[Buffer]:
    rows, offsets = packer.rows, packer.offsets
    moved = ((fixed >= 0) & (offsets != fixed)).any() and "a fixed buffer has moved"
    if fault := moved or find_fault(rows, offsets, packer.value, alignment):
        raise RuntimeError(f"internal error: {fault}; please report this, with the input")
    workspace = np.arange(len(rows)) >= first_workspace
    return list(map(Buffer, names, *rows.T.tolist(), offsets.tolist(), workspace.tolist()))
