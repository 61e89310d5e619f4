"""Rewriting a GraphDef so that TensorFlow runs it in less memory.

Grappler fuses ops, the result is scheduled, and control edges force that order as far as they
safely can. Edges change no value. The peaks are worst cases over all timings that the edges allow.
"""

import os
from copy import deepcopy
from functools import partial
from typing import Any

from linearize._support.files import PathLike, write_atomically
from linearize.adapters._dimensions import Dims
from linearize.adapters._optimized import Optimized
from linearize.adapters.tensorflow.chaining import chain
from linearize.adapters.tensorflow.dataflow import Dataflow, is_write
from linearize.adapters.tensorflow.reading import Feeds, GraphDef, all_dims, convert, imported, load
from linearize.adapters.tensorflow.runtime import compare, fuse, sample_inputs
from linearize.engine.deadline import Deadline
from linearize.errors import GraphError
from linearize.fitting.control import worst_case_peak
from linearize.fitting.overwrite.ordering import order_in_place
from linearize.graph import Graph
from linearize.graph.overwriting import in_every_order, merged
from linearize.graph.structure import Targets, prune


def optimize(
    model: PathLike | Any,
    *,
    targets: Targets = None,
    dims: Dims | None = None,
    inputs: Feeds | None = None,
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

    results = [source.graph.get_tensor_by_name(name).op for name in outputs]
    new = deepcopy(old) if portable else fuse(old, source, results)
    flow = source if portable else Dataflow(imported(new))

    def fetched(flow: Dataflow) -> Graph:
        return prune(convert(flow, dims, by_name=True, overwrite=True), [*outputs, *ends])

    graph = fetched(flow)
    order, bound = order_in_place(graph, Deadline(time_limit), seed)
    before = after = _worst_case(flow, graph)
    if bound < before and (added := chain(new, flow, graph, order)):
        # Some ops can take no edge, so the order's own peak would promise too much. The import
        # also refuses a cycle, on which a session would hang.
        after = _worst_case(flow, fetched(Dataflow(imported(new))))
    notes = [
        *graph.notes,
        "the peaks are the most that any timing of the ops can take; with few cores the old graph "
        "often takes much less, which --verify measures",
    ]
    if after < before:
        notes.append(f"{added:,} control edges force the order, except under XLA")
        if not portable:
            notes.append(
                "Grappler has fused ops and placed them on the CPU; --portable avoids that"
            )
    else:
        new, after = old, before

    verified = None
    if verify:
        feeds = sample_inputs(source, dims, inputs)
        steps = [] if targets is None else ends
        verified, first = compare(source, old, new, outputs, steps, feeds)
        if (measured := verified.after or 0) > after:
            notes.append(
                f"TensorFlow took {measured - after:,} bytes more than predicted, in the kernels' "
                "own buffers or in tensors that are not counted; the peaks include them"
            )
            before, after = max(before + measured - after, verified.before or 0), measured
        if first > after:
            notes.append(f"the first run took {first:,} bytes, with the kernels' copies of weights")
    else:
        notes.append(
            "the kernels' buffers and copies of weights are not counted; --verify shows them"
        )
    write = partial(write_atomically, data=new.SerializeToString(deterministic=True))
    return Optimized(new, "peak", before, after, bound, notes, verified, write)


def _worst_case(flow: Dataflow, graph: Graph) -> int:
    """Allow for a copy of each updated variable, which is made if its old value is still in use."""
    updated = {op.inputs[0].name for op in flow.ops if op.name in graph.ops and is_write(op)}
    reads = (op for op in graph.ops.values() if op.type == "ReadVariableOp")
    sizes = {op.inputs[0]: graph.tensors[op.outputs[0]].size for op in reads}
    copies = sum(sizes.get(variable, 0) for variable in updated)
    return worst_case_peak(merged(graph, in_every_order(graph))) + copies
