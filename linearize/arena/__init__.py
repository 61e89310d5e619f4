"""Addresses for buffers and tensors, in the smallest block that holds them all."""

from collections.abc import Iterable, Sequence

import numpy as np

from linearize._kernels.first_fit import FirstFit
from linearize._kernels.skyline import Skyline
from linearize.arena.problem import Problem
from linearize.arena.results import ArenaPlan, Buffer, Layout, Packing
from linearize.arena.validate import find_fault
from linearize.memory import Order, resolve_order, spans_of, steps_of
from linearize.search import get_execution_order
from linearize.sources import GraphLike, as_graph

__all__ = ["ArenaPlan", "Buffer", "Layout", "Packing", "pack", "plan_arena"]


def pack(
    buffers: Iterable[Sequence[int]],
    *,
    alignment: int = 1,
    capacity: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
) -> Packing:
    """Give each `(start, end, size)` row an offset."""
    rows = np.array(list(buffers), np.int64).reshape(-1, 3)
    start, end, size = rows.T
    real = np.flatnonzero((start < end) & (size > 0))
    offsets, peak = np.zeros(len(rows), np.int64), 0
    if len(real):
        pad = -size[real] % alignment
        p = Problem.from_spans(start[real], end[real], size[real] + pad, pad)
        peak = int(p.total(p.size - p.pad).max())
        tries = [np.zeros(len(p), np.int64)]
        queue = np.argsort(-p.size, kind="stable").astype(np.int32)
        FirstFit(p.sections).place(queue, p.start, p.end, p.size, tries[0], 1 << 62)
        skyline = Skyline(p.start, p.end, p.size)
        for keys in ((-p.size, p.start - p.end), (p.start - p.end, -p.size)):
            tries.append(skyline.place(np.lexsort(keys).astype(np.int32)))
        offsets[real] = min(tries, key=p.height)
    arena = int((offsets + size).max(initial=0))
    if fault := find_fault(rows, offsets, arena, alignment):
        raise AssertionError(fault)
    placed = list(map(Buffer, range(len(rows)), *rows.T.tolist(), offsets.tolist()))
    return Packing(arena, peak, peak, alignment, capacity, placed, offsets.tolist())


def plan_arena(
    graph: GraphLike,
    order: Order | None = None,
    *,
    alignment: int = 1,
    capacity: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
) -> ArenaPlan:
    """Give each storage and workspace an offset."""
    graph = as_graph(graph)
    arrays = graph._arrays()
    ops = resolve_order(arrays, get_execution_order(graph) if order is None else order)
    first, last = spans_of(arrays, ops)
    busy = np.flatnonzero(arrays.workspace)
    step = steps_of(ops)[busy]
    rows = [
        *zip(first, last + 1, arrays.size, strict=True),
        *zip(step, step + 1, arrays.workspace[busy], strict=True),
    ]
    p = pack(rows, alignment=alignment, capacity=capacity)
    roots, names = arrays.storage_names(np.arange(len(first))), arrays.columns.tensor_names
    placed = [
        buffer._replace(name=name, workspace=at >= len(roots))
        for at, (buffer, name) in enumerate(
            zip(p.buffers, roots + arrays.op_names(busy), strict=True)
        )
    ]
    views = np.flatnonzero((arrays.tensor_storage >= 0) & (arrays.columns.alias_of >= 0))
    return ArenaPlan(
        *(p.size, p.lower_bound, p.peak, alignment, capacity, placed, arrays.op_names(ops)),
        {b.name: b.offset for b in placed if not b.workspace},
        {b.name: b.offset for b in placed if b.workspace},
        {names[view]: names[arrays.tensor_root[view]] for view in views},
    )
