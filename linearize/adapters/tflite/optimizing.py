"""`optimize` for TFLite: the order, the arena plan and, under a budget, the cuts."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from linearize._support.files import PathLike, write_atomically
from linearize.adapters._optimized import Optimized, bytes_of, check_budget, some
from linearize.adapters.tflite.cutting import CutModel, cut
from linearize.adapters.tflite.firmware import HEADER_SUFFIXES, to_header
from linearize.adapters.tflite.float_ends import with_int8_ends
from linearize.adapters.tflite.floor import explain
from linearize.adapters.tflite.layout import is_sound, timeline
from linearize.adapters.tflite.model import Build, Model, load, parse
from linearize.adapters.tflite.planning import NUMBERED_OPS, Planned, check_order, head_of, plan
from linearize.adapters.tflite.reading import main_graph, unfixed_tensors
from linearize.adapters.tflite.rewriting import rewrite
from linearize.adapters.tflite.runtime import compare, whole_arena
from linearize.adapters.tflite.scratch import CMSIS_NN
from linearize.adapters.tflite.tail import estimate
from linearize.engine.deadline import Deadline
from linearize.errors import GraphError, LinearizeError
from linearize.graph import Graph
from linearize.graph.budgets import (
    Budget,
    BudgetError,
    Share,
    is_min,
)
from linearize.graph.whole_arena import ModelArenas, SweepPoint, WholeArena

_COMPILED: dict[str | bytes, str] = {  # by a custom operator or an entry of the metadata
    "ethos-u": "its Ethos-U commands hold the addresses of the present plan",
    "TFLM_DECODE": "its decompressed weights may share memory outside the arena",
    b"COMPRESSION_METADATA": "its compressed weights expand into buffers that it does not list",
}
_KERNELS = {"reference": "reference", "cmsis-nn": CMSIS_NN, "cmsis_nn": CMSIS_NN}
_SWEPT = (0.25, 0.1, 0.05, 0.02, 0)  # the values of `max_extra_cost`


def read(path: PathLike) -> Graph:
    """Return the main subgraph, with the whole arena that the model needs as `arenas`."""
    model = load(path)
    graph = main_graph(model)
    graph.name = Path(path).stem
    graph.arenas = ModelArenas(
        partial(whole_arena, model), partial(_best_arena, model), partial(sweep, model.data)
    )
    return graph


def optimize(
    model: PathLike | bytes,
    *,
    budget: Budget | None = None,
    max_extra_cost: Share | None = None,
    int8_io: bool = False,
    kernels: str = "reference",
    pointer_bits: int = 64,
    verify: bool = False,
    time_limit: float | None = None,
    seed: int = 0,
) -> Optimized:
    """Reorder a model's operators and embed the arena plan that TFLite Micro reads.

    With a `budget` for the whole arena, or "min", operators are also cut into parts, for at most
    `max_extra_cost` more MACs. A missed budget raises `BudgetError`, whose `result` is the model
    with the smallest arena. `int8_io` drops the conversions from and to float at the model's ends.
    Arenas hold for `kernels` ("reference" or "cmsis-nn") and `pointer_bits` (64 or 32).

    The result's `model` is bytes: the input's own, unless a smaller arena was found. Its `arenas`
    are the whole arena, and its other figures the head. `verify` runs both models and raises
    unless their outputs are identical.
    """
    deadline = Deadline(time_limit)
    check_budget(budget, max_extra_cost)
    old = load(model, _build(pointer_bits, kernels))
    check_order(old)
    obstacle = next(
        (_COMPILED[m] for m in (*_custom_ops(old), *old.metadata) if m in _COMPILED), ""
    )
    broken = not obstacle and not is_sound(old, timeline(old, old.file_orders))
    notes = [f"the model is left as it is: {obstacle}"] if obstacle else list(_notes(old, broken))
    if broken:  # the file computes nothing useful, so it is judged without its plan
        old = parse(rewrite(old.data, old.file_orders, [-1] * len(old.tensors)), old.build)
    arena = None if budget is None else bytes_of(budget, whole_arena(old).total)
    source, can_rebuild = old, not (obstacle or old.outer_data or old.external_files)
    can_rebuild = can_rebuild and NUMBERED_OPS not in old.metadata
    if (int8_io or budget is not None) and not can_rebuild:
        notes.append("no operator is added or removed, since the file cannot be rebuilt whole")
    elif int8_io:
        data, recipes = with_int8_ends(old)
        source, notes = parse(data, old.build), notes + recipes

    first = deadline if arena is None else deadline.share(1 / 5)
    planned = Planned(old, head_of(old), 0) if obstacle else plan(source, first, seed)
    best = CutModel(planned, 0, {})
    if arena is not None and can_rebuild and whole_arena(planned.model).total > arena:
        best = cut(planned, arena, max_extra_cost, deadline, seed)
    new = best.planned.model
    if kinds := sorted(_kinds(new) - _kinds(old)):
        notes.append(f"the firmware must now also register {', '.join(kinds)}")
    arenas = ModelArenas(partial(whole_arena, old), partial(whole_arena, new))
    result = Optimized(
        *(new.data, "arena head", head_of(old), best.planned.head, best.planned.bound, notes),
        verified=compare(source, new.data, notes) if verify else None,
        _write=partial(_write, new, arenas),
        arenas=arenas,
        arena_32_bit=_on_32_bits(new),
        extra_cost=best.extra_cost,
        cuts=best.cuts,
        new_kinds=tuple(kinds),
    )
    if arena is not None and not is_min(budget) and (reached := arenas.optimized).total > arena:
        more = ". A higher --max-extra-cost may help" * (max_extra_cost is not None)
        raise BudgetError(explain(new, reached, arena) + more, reached.total, result)
    return result


def sweep(model: PathLike | bytes, **options: object) -> Iterator[SweepPoint]:
    """Yield the smallest arena for less and less extra work. `options` go to `optimize`."""
    spent = 1.0
    for share in _SWEPT:
        if share < spent:
            result = optimize(model, budget="min", max_extra_cost=share, **options)  # type: ignore[arg-type]
            assert result.arenas
            spent, operators = result.extra_cost, parse(result.model).subgraphs[0].operators
            yield SweepPoint(result.arenas.optimized, spent, len(operators), share)


def _build(pointer_bits: int, kernels: str) -> Build:
    if pointer_bits not in (32, 64):
        raise LinearizeError(f"pointers have 32 or 64 bits, not {pointer_bits!r:.40}")
    if str(kernels).lower() not in _KERNELS:
        raise LinearizeError(f"the kernels are 'reference' or 'cmsis-nn', not {kernels!r:.40}")
    return Build(int(pointer_bits), _KERNELS[kernels.lower()])


def _on_32_bits(model: Model) -> WholeArena:
    return estimate(model, model.build._replace(pointer_bits=32))


def _best_arena(model: Model) -> WholeArena:
    try:
        return whole_arena(parse(optimize(model.data).model))
    except GraphError:  # such as for operators out of order, which only a rewrite refuses
        return whole_arena(model)


def _write(model: Model, arenas: ModelArenas, path: PathLike) -> None:
    if os.fspath(path).lower().removesuffix(".gz").endswith(HEADER_SUFFIXES):
        write_atomically(path, to_header(model, arenas.optimized, _on_32_bits(model), path))
    else:
        write_atomically(path, model.data)


def _kinds(model: Model) -> set[str]:
    return {op.type for subgraph in model.subgraphs for op in subgraph.operators}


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
            f"counted at the sizes of the {model.build.kernels} kernels"
        )
    if custom := _custom_ops(model):
        yield f"kept in order, any scratch buffers uncounted: {some(custom, 'custom operator')}"
    if NUMBERED_OPS in model.metadata:
        yield "the operators keep their order, since the metadata holds control dependencies"
    if len(model.subgraphs) > 1:
        yield "old builds of TFLite Micro, as of 2022, misread a plan for several subgraphs"
    if model.external_files:
        yield "the weights are in other files, which must lie beside the new model too"
