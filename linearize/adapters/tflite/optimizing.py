"""Choosing a TFLite model's operator order and arena plan."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from linearize._support.files import PathLike, write_atomically
from linearize.adapters._optimized import Optimized, some
from linearize.adapters.tflite.firmware import HEADER_SUFFIXES, to_header
from linearize.adapters.tflite.layout import Orders, head_size, is_sound, timeline
from linearize.adapters.tflite.model import ALIGNMENT, Model, aligned, load, parse
from linearize.adapters.tflite.reading import main_graph, to_graph, unfixed_tensors
from linearize.adapters.tflite.rewriting import rewrite
from linearize.adapters.tflite.runtime import compare, whole_arena
from linearize.arena import pack
from linearize.errors import GraphError, LinearizeError
from linearize.graph import Graph
from linearize.graph.memory import peak_memory
from linearize.graph.whole_arena import ModelArenas, WholeArena
from linearize.search import schedule

_COMPILED: dict[str | bytes, str] = {  # by a custom operator or an entry of the metadata
    "ethos-u": "its Ethos-U commands hold the addresses of the present plan",
    "TFLM_DECODE": "its decompressed weights may share memory outside the arena",
    b"COMPRESSION_METADATA": "its compressed weights expand into buffers that it does not list",
}
_NUMBERED_OPS = b"model_control_dependencies"  # metadata that names operators by position
_MOST_OFFSET = (1 << 31) - 1


def read(path: PathLike) -> Graph:
    """Return the main subgraph, with the whole arena that the model needs as `arenas`."""
    model = load(path)
    graph = main_graph(model)
    graph.name = Path(path).stem
    graph.arenas = ModelArenas(partial(whole_arena, model.data), partial(_best_arena, model.data))
    return graph


def optimize(
    model: PathLike | bytes,
    *,
    verify: bool = False,
    time_limit: float | None = None,
    seed: int = 0,
) -> Optimized:
    """Reorder a model's operators and embed the arena plan that TFLite Micro reads.

    The result's `model` is bytes: the input's own, unless a smaller arena was found. Its `arenas`
    are the whole arena, and its other figures the head. `verify` runs both models and raises
    unless their outputs are identical.
    """
    old = load(model)
    _check_order(old)
    orders, bound = _schedule(old, time_limit and time_limit / 2, seed)
    live = timeline(old, old.file_orders)
    marks = [*_custom_ops(old), *old.metadata]
    obstacle = next((_COMPILED[mark] for mark in marks if mark in _COMPILED), None)
    broken = not obstacle and not is_sound(old, live)
    # The file with a broken plan computes nothing useful, so it is judged without that plan.
    base = parse(rewrite(old.data, old.file_orders, [-1] * len(old.tensors))) if broken else old
    before = after = head_size(live, base.usable_plan)

    data = base.data
    if obstacle:
        bound, notes = 0, [f"the model is left as it is: {obstacle}"]
    else:
        notes = list(_notes(old, broken))
        # The file's own order goes first, so that operators move only for a gain.
        candidates = (
            [old.file_orders] if _NUMBERED_OPS in old.metadata else [old.file_orders, orders]
        )
        for number, candidate in enumerate(candidates):
            if after <= bound or (number and candidate == old.file_orders):
                break
            plan = _plan(old, candidate, time_limit and time_limit / 4, seed)
            if plan and (size := head_size(timeline(old, candidate), plan)) < after:
                data, after = _checked(old, candidate, plan), size

    verified = compare(base, data, notes) if verify else None
    arenas = ModelArenas(partial(whole_arena, base.data), partial(whole_arena, data))
    write = partial(_write, data, arenas)
    return Optimized(data, "arena head", before, after, bound, notes, verified, write, arenas)


def _best_arena(data: bytes) -> WholeArena:
    try:
        return whole_arena(optimize(data).model)
    except GraphError:  # such as for operators out of order, which only a rewrite refuses
        return whole_arena(data)


def _write(data: bytes, arenas: ModelArenas, path: PathLike) -> None:
    is_header = os.fspath(path).lower().removesuffix(".gz").endswith(HEADER_SUFFIXES)
    write_atomically(path, to_header(parse(data), arenas.optimized, path) if is_header else data)


def _schedule(model: Model, time_limit: float | None, seed: int) -> tuple[Orders, int]:
    """Order each subgraph; return the orders and a bound on the main subgraph's live bytes."""
    orders = model.file_orders
    peaks: dict[int, int] = {}
    bounds: dict[int, int] = {}
    for number in model.callees_first():
        subgraph = model.subgraphs[number]
        graph = to_graph(subgraph, peaks, ALIGNMENT)
        result = schedule(graph, time_limit=time_limit and time_limit / len(orders), seed=seed)
        position = {name: at for at, name in enumerate(graph.ops)}
        if result.peak < peak_memory(graph):
            orders[number] = [position[name] for name in result.order]
        # A better order of a callee would lower one step by no more than the callee's own gap.
        gaps = [peaks[n] - bounds[n] for op in subgraph.operators for n in op.calls]
        inputs = (subgraph.tensors[n] for n in set(subgraph.inputs))  # used or not, all are filled
        entry = sum(aligned(tensor.size) for tensor in inputs if tensor.in_arena)
        peaks[number] = max(result.peak, entry)
        bounds[number] = max(result.lower_bound - max(gaps, default=0), entry)
    return orders, bounds[0]


def _plan(model: Model, orders: Orders, time_limit: float | None, seed: int) -> list[int] | None:
    """Return an offset for each tensor, or -1 to leave it to the runtime.

    Scratch buffers and tensors of uncertain size are packed too, which leaves gaps for them.
    """
    called = {n for subgraph in model.subgraphs for op in subgraph.operators for n in op.calls}
    live = timeline(model, orders, [n for n in range(len(orders)) if n == 0 or n not in called])
    spans = {n: span for n, span in live.tensors.items() if span.start >= 0}
    rows = [*spans.values(), *(span for span, _ in live.scratch)]
    packing = pack(rows, alignment=ALIGNMENT, time_limit=time_limit, seed=seed)
    if packing.size > _MOST_OFFSET:
        return None
    tensors = model.tensors
    plan = [-1] * len(tensors)
    for n, offset in zip(spans, packing.offsets, strict=False):
        if tensors[n].fixed:
            plan[n] = offset
    return plan


def _checked(old: Model, orders: Orders, plan: list[int]) -> bytes:
    """Rewrite the model, and check the bytes afresh: the runtime checks neither order nor plan."""
    new = parse(rewrite(old.data, orders, plan))
    _check_order(new)
    moved = all(
        [was.operators[n][:4] for n in order] == [op[:4] for op in now.operators]
        for was, now, order in zip(old.subgraphs, new.subgraphs, orders, strict=True)
    )
    sound = new.plan == plan and is_sound(new, timeline(new, new.file_orders))
    if not moved or not sound or new.tensors != old.tensors:
        raise LinearizeError("the rewritten model failed its checks; please report this as a bug")
    return new.data


def _check_order(model: Model) -> None:
    for subgraph in model.subgraphs:
        made_at = {n: step for step, op in enumerate(subgraph.operators) for n in op.outputs}
        for step, op in enumerate(subgraph.operators):
            for n in op.inputs:
                if made_at.get(n, -1) >= step and not subgraph.tensors[n].variable:
                    raise GraphError(
                        f"operator {step} ({op.type}) reads tensor {subgraph.tensors[n].name!r} "
                        f"before operator {made_at[n]} writes it; convert the model again"
                    )


def _custom_ops(model: Model) -> list[str]:
    return sorted({op.type for graph in model.subgraphs for op in graph.operators if op.custom})


def _notes(model: Model, broken: bool) -> Iterator[str]:
    if broken:
        yield (
            "the file's plan was stale or overlapped live tensors, and is replaced; "
            "'before' is the runtime's own layout"
        )
    if variables := [tensor.name for tensor in model.tensors if tensor.variable]:
        yield f"left to the runtime, in the arena's tail: {some(variables, 'variable tensor')}"
    if unfixed := unfixed_tensors(model):
        yield f"left to the runtime, since the size may vary: {some(unfixed, 'tensor')}"
    if scratch := timeline(model, model.file_orders).scratch:
        yield (
            f"left to the runtime: the scratch buffers of {len(scratch):,} of the operators, "
            "counted at the sizes of the reference kernels"
        )
    if custom := _custom_ops(model):
        yield f"kept in order, any scratch buffers uncounted: {some(custom, 'custom operator')}"
    if _NUMBERED_OPS in model.metadata:
        yield "the operators keep their order, since the metadata holds control dependencies"
    if len(model.subgraphs) > 1:
        yield "old builds of TFLite Micro, as of 2022, misread a plan for several subgraphs"
    if model.external_files:
        yield "the weights are in other files, which must lie beside the new model too"
