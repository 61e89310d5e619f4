"""Rewriting a GraphDef so that TensorFlow runs it in less memory."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from linearize._support.files import PathLike, write_atomically
from linearize.adapters._dimensions import Dims
from linearize.adapters._optimized import Optimized
from linearize.adapters.tensorflow.chaining import chain
from linearize.adapters.tensorflow.dataflow import Dataflow
from linearize.adapters.tensorflow.reading import (
    GraphDef,
    all_dims,
    convert,
    imported,
    load,
    placeholder_shapes,
)
from linearize.adapters.tensorflow.runtime import compare, fuse, sample_inputs
from linearize.errors import GraphError
from linearize.graph.memory import peak_memory
from linearize.graph.structure import Targets, levels, prune
from linearize.search import schedule


def optimize(
    model: PathLike | Any,
    *,
    targets: Targets = None,
    dims: Dims | None = None,
    inputs: Mapping[str, Any] | None = None,
    portable: bool = False,
    verify: bool = False,
    time_limit: float | None = None,
    seed: int = 0,
) -> Optimized:
    """Return a GraphDef with control edges that force the best order found for `targets`.

    Control edges would block Grappler's fusions, so it runs first, for the CPU, unless `portable`.
    Of the old names, those of the placeholders, the targets and the ops that nothing reads are
    sure to remain. Where no order is better, the model is the old one.
    """
    if not isinstance(model, GraphDef | str | os.PathLike):
        raise GraphError(
            f"a {type(model).__name__} is not a GraphDef; pass graph.as_graph_def(), or edit a "
            "live graph with linearize()"
        )
    old = model if isinstance(model, GraphDef) else load(model)
    source, inputs = Dataflow(imported(old)), inputs or {}
    dims = all_dims(source, dims or {}, inputs)
    wanted = prune(convert(source, dims, by_name=True), targets)
    outputs = [str(name) for name in wanted.outputs]
    # Grappler renames what lies inside, so the part to order is named by its ends.
    ends = [op.name for op in source.ends() if op.name in wanted.ops]

    new = GraphDef()
    if portable:
        new.CopyFrom(old)
    else:
        results = [source.graph.get_tensor_by_name(name).op for name in outputs]
        new = fuse(old, source, [*source.ends(), *source.initializers(), *results])
    flow = source if portable else Dataflow(imported(new))
    graph = prune(convert(flow, dims, by_name=True, overwrite=True), [*outputs, *ends])
    result = schedule(graph, time_limit=time_limit, seed=seed)
    # The executor starts every op that is ready, so it advances level by level.
    before = peak_memory(graph, [op for level in levels(graph) for op in level])
    notes = [*graph.notes, "'before' is an estimate: unconstrained, the order varies between runs"]
    after = min(before, result.peak)
    if after < before and (added := chain(new, flow, graph, result.order)):
        Dataflow(imported(new))  # refuses a cycle, on which a session would hang
        notes.append(f"{added:,} control edges force the order, except under XLA")
        if not portable:
            notes.append(
                "Grappler has fused ops and placed them on the CPU; --portable avoids that"
            )
    else:
        new, after = old, before

    verified = None
    if verify:
        feeds = sample_inputs(source, placeholder_shapes(source, dims), inputs)
        verified = compare(source, old, new, outputs, [] if targets is None else ends, feeds)
    write = partial(write_atomically, data=new.SerializeToString(deterministic=True))
    return Optimized(new, "peak", before, after, result.lower_bound, notes, verified, write)
