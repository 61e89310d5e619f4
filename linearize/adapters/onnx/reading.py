"""An ONNX model as a `Graph`: an op for each node, and a tensor for each value.

Sizes come from ONNX's shape inference or, where that leaves any unknown, from one profiled run.
Weights are persistent, and reshapes are aliases.
"""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from linearize._support.files import PathLike
from linearize.adapters._dimensions import Dims
from linearize.adapters._optimized import some
from linearize.adapters.onnx.model import OnnxModel, Proto, load, random_nodes, subgraphs, weights
from linearize.adapters.onnx.runtime import ProfiledRun, TemporaryFileError, trace
from linearize.adapters.onnx.shapes import (
    Feeds,
    inferred_sizes,
    input_shapes,
    required_inputs,
    sample_inputs,
    tensor_bytes,
)
from linearize.errors import GraphError, LinearizeError, require
from linearize.graph import Graph

VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"}


def read(path: PathLike, *, dims: Dims | None = None, inputs: Feeds | None = None) -> Graph:
    graph = sized_graph(load(path), dims or {}, inputs or {})
    graph.name = Path(path).stem
    return graph


def to_graph(
    model: PathLike | Proto, *, dims: Dims | None = None, inputs: Feeds | None = None
) -> Graph:
    """Convert a model. `dims` gives its symbolic dimensions and `inputs` sample arrays, by name.

    Sizes that cannot be inferred are taken from one run, and a warning says so.
    """
    graph = sized_graph(load(model), dims or {}, inputs or {})
    for note in graph.notes:
        warnings.warn(note, stacklevel=2)
    return graph


def sized_graph(model: OnnxModel, dims: Dims, inputs: Feeds) -> Graph:
    body = model.proto.graph
    shapes = input_shapes(body, dims, inputs)
    structure(model.proto, {}).validate()  # a malformed model gets our message, not the runtime's
    sizes = inferred_sizes(model.proto, shapes, dims)
    sizes.update((name, _bytes_of(value)) for name, value in inputs.items())
    notes, run = [], None
    if unknown := [
        name for node in body.node for name in node.output if name and name not in sizes
    ]:
        feeds = sample_inputs(body, shapes, inputs)
        try:
            run = trace(model, feeds)
        except TemporaryFileError:
            raise
        except LinearizeError as error:
            raise GraphError(
                f"the sizes of {some(unknown, 'value')} can come only from a run, but {error}"
            ) from None
        sizes = traced_sizes(model, feeds, run, sizes)
        source = "the given inputs" if len(feeds) == len(inputs) else "made-up inputs"
        advice = "; if they depend on the values, pass --inputs" * (len(feeds) > len(inputs))
        notes.append(f"the sizes of {some(unknown, 'value')} come from one run on {source}{advice}")
    graph = structure(model.proto, sizes, run)
    if nested := [n for n, node in zip(graph.ops, body.node, strict=True) if subgraphs(node)]:
        counted = "as in that run" if unknown else "not at all"
        notes.append(f"the memory inside the bodies of {some(nested, 'node')} counts {counted}")
    graph.notes = notes
    return graph


def structure(
    proto: Proto,
    sizes: Mapping[str, int],
    run: ProfiledRun | None = None,
    *,
    as_runtime: bool = False,
) -> Graph:
    """Build the graph; op `n` is node `n`. A `run` gives the memory inside the nodes' bodies.

    `as_runtime` counts as ONNX Runtime does: the caller holds the inputs, and a value that nothing
    reads is never freed.
    """
    body, workspaces = proto.graph, {s.node: s.workspace for s in run.steps} if run else {}
    graph = Graph(body.name, outputs=[value.name for value in body.output])
    copied = set(graph.outputs)  # a result that is handed to the caller is never a view
    for name, tensor in weights(body).items():
        graph.add_tensor(name, tensor_bytes(tensor.data_type, tensor.dims), persistent=True)
    for value in required_inputs(body):
        graph.add_tensor(value.name, sizes.get(value.name, 0), persistent=as_runtime)
    for position, (name, node) in enumerate(zip(op_names(body), body.node, strict=True)):
        outputs = [output for output in node.output if output]
        for output in outputs:
            is_view = node.op_type in VIEWS and node.input and output not in copied
            base, constant = node.input[0] if is_view else None, node.op_type == "Constant"
            graph.add_tensor(
                output, 0 if base else sizes.get(output, 0), alias_of=base, persistent=constant
            )
        random = random_nodes([node])
        graph.add_op(
            name,
            reads(node),
            outputs,
            effect="random" if random else "",
            workspace=workspaces.get(position, 0),
            type=node.op_type,
            recomputable=not random,
        )
    if as_runtime:
        read = {tensor for op in graph.ops.values() for tensor in op.inputs}
        graph.add_output(*(t for op in graph.ops.values() for t in op.outputs if t not in read))
    return graph


def reads(node: Proto) -> list[str]:
    """Return a node's inputs, and the outer values that its bodies capture."""
    found = dict.fromkeys(node.input)
    for body in subgraphs(node):
        made = (name for inner in body.node for name in inner.output)
        own = {*made, *weights(body), *(value.name for value in body.input)}
        used = [*chain.from_iterable(map(reads, body.node)), *(value.name for value in body.output)]
        found.update((name, None) for name in used if name not in own)
    return [name for name in found if name]


def traced_sizes(
    model: OnnxModel, feeds: Feeds, run: ProfiledRun, known: Mapping[str, int]
) -> dict[str, int]:
    """Return the bytes of every value that a node makes, preferring the run's to `known`."""
    nodes, sizes = model.proto.graph.node, dict(known)
    types = {
        name.lower(): code for name, code in require("onnx", "onnx").TensorProto.DataType.items()
    }
    for step in run.steps:
        names = [name for name in nodes[step.node].output if name]
        kinds = [kind.lower() for kind, _ in step.outputs]
        if len(names) == 1 and kinds in ([], ["string"]):  # no shape gives the bytes of these
            sizes |= {} if step.allocated is None else {names[0]: max(step.allocated, 0)}
        elif len(names) == len(kinds) and all(kind in types for kind in kinds):
            for name, (kind, shape) in zip(names, step.outputs, strict=True):
                sizes[name] = tensor_bytes(types[kind.lower()], shape)
    # The profiler does not see the nodes that the runtime replaces.
    if unseen := [name for node in nodes for name in node.output if name and name not in sizes]:
        extra = [name for name in unseen if name not in run.outputs]
        values = trace(model, feeds, fetch=extra).outputs if extra else run.outputs
        sizes.update((name, _bytes_of(values[name])) for name in unseen)
    return sizes


def _bytes_of(value: Any) -> int:
    """A value is a tensor, a sequence, a map, or an optional one that is absent."""
    items: Iterable[Any] = value if isinstance(value, list) else [value]
    return sum(
        np.asarray(list(item.values()) if isinstance(item, dict) else item).nbytes
        for item in items
        if item is not None
    )


def op_names(body: Proto) -> list[str]:
    """A node without a name of its own is called TYPE#POSITION."""
    uses = Counter(node.name for node in body.node)
    return [
        node.name if node.name and uses[node.name] == 1 else f"{node.name or node.op_type}#{at}"
        for at, node in enumerate(body.node)
    ]
