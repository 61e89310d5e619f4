"""A `tf.Graph`, a concrete function or a GraphDef as a `Graph`.

Sizes come from TensorFlow's static shapes, inferred again once the open dimensions have values.
Constants, variables and placeholders are persistent, and ops that pass a buffer on make aliases.
"""

import math
import warnings
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from linearize._support.files import PathLike
from linearize.adapters._dimensions import Dims, bind, with_implied
from linearize.adapters._files import read_model
from linearize.adapters._optimized import some
from linearize.adapters.tensorflow.dataflow import (
    FEEDS,
    VARIABLES,
    Dataflow,
    Operation,
    calls_function,
    is_ref,
    kind,
    tf,
)
from linearize.errors import GraphError, suggest
from linearize.graph import Graph

Feeds = Mapping[str, Any]  # sample inputs, by the names of the placeholders
GraphDef = tf.compat.v1.GraphDef
ConcreteFunction = tf.types.experimental.ConcreteFunction

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_HELD = {"Const", "HostConst", "ReadVariableOp", *VARIABLES, *_PLACEHOLDERS}  # by kernel or caller
_VIEWS = {
    *("Identity", "Reshape", "Squeeze", "ExpandDims", "Bitcast", "EnsureShape", "CheckNumerics"),
    *("StopGradient", "PreventGradient", "PlaceholderWithDefault"),
    *("Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond"),
}
# These kernels write over an input of the same size that nothing else holds.
_OVERWRITING = {
    *("Add", "AddV2", "AddN", "BiasAdd", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Neg"),
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softmax", "Exp", "Log"),
    *("Square", "Sqrt", "Rsqrt", "Abs", "ReluGrad", "TanhGrad", "SigmoidGrad", "FusedBatchNormV3"),
    *("Sin", "Cos", "Tan", "Erf", "Erfc", "Log1p", "Expm1", "Reciprocal", "Floor", "Ceil", "Sign"),
    *("Softplus", "Softsign", "LogSoftmax", "Pow", "SquaredDifference", "Relu6Grad", "EluGrad"),
}


def read(path: PathLike, *, dims: Dims | None = None, inputs: Feeds | None = None) -> Graph:
    """Read a binary GraphDef. `dims` or sample `inputs` must settle each open dimension."""
    flow = Dataflow(imported(load(path)))
    graph = convert(flow, all_dims(flow, dims or {}, inputs or {}), by_name=True)
    graph.name = Path(path).stem
    return graph


def to_graph(source: Any, *, dims: Dims | None = None) -> Graph:
    """Convert a graph. Ops are `tf.Operation`s, or names for a GraphDef; tensors are names.

    In `dims`, "batch" is the open first dimension of the placeholders, and "x:2" axis 2 of `x`.
    What it leaves open counts as 1, with a warning.
    """
    flow = Dataflow(graph_of(source))
    dims = dims or {}
    open_dims = [d for shape in open_dimensions(flow).values() for d in shape if isinstance(d, str)]
    guessed = {dim: 1 for dim in open_dims if dim not in dims}
    graph = convert(flow, {**guessed, **dims}, by_name=isinstance(source, GraphDef))
    if guessed:
        graph.notes.insert(0, f"counted as 1: {some(list(guessed), 'open dimension')}; pass dims")
    for note in graph.notes:
        warnings.warn(note, stacklevel=2)
    return graph


def graph_of(source: Any) -> Any:
    if isinstance(source, GraphDef):
        return imported(source)
    graph = source.graph if isinstance(source, ConcreteFunction) else source
    if not isinstance(graph, tf.Graph):
        raise GraphError(
            f"a {type(source).__name__} is not a graph; pass a tf.Graph, a GraphDef or "
            "function.get_concrete_function(...), and any tensors as targets"
        )
    return graph


def load(path: PathLike) -> Any:
    from google.protobuf.message import DecodeError

    try:
        graph_def = GraphDef.FromString(read_model(path))
    except DecodeError:
        graph_def = GraphDef()
    if not graph_def.node:
        saved = Path(path).name == "saved_model.pb"
        raise GraphError(
            "this is a SavedModel; freeze a signature with convert_variables_to_constants_v2, "
            "and save its graph.as_graph_def()"
            if saved
            else "not a binary GraphDef, or a truncated one; copy or export it again"
        )
    return graph_def


def imported(graph_def: Any) -> Any:
    graph = tf.Graph()
    try:
        with graph.as_default():
            tf.import_graph_def(graph_def, name="")
    except (ValueError, tf.errors.OpError) as error:
        cause = " ".join(str(error).split())
        raise GraphError(f"TensorFlow cannot import the graph ({cause:.400})") from None
    return graph


def all_dims(flow: Dataflow, dims: Dims, inputs: Feeds) -> Dims:
    """Return `dims` with the open dimensions that sample inputs settle."""
    names = [op.name for op in flow.ops if op.type in FEEDS]
    for name in inputs:
        if name not in names:
            raise GraphError(f"the graph has no placeholder {name!r}{suggest(name, names)}")
    implied = {
        dim: size
        for name, shape in open_dimensions(flow).items()
        if name in inputs
        for dim, size in zip(shape, np.shape(inputs[name]), strict=False)
        if isinstance(dim, str)
    }
    return with_implied(dims, implied)


def convert(flow: Dataflow, dims: Dims, *, by_name: bool, overwrite: bool = False) -> Graph:
    """Build the graph. With `overwrite`, its ops list the inputs that they can write over."""
    sizes, unknown = _sizes(flow, dims)
    function = flow.graph.building_function and flow.graph.outputs
    results = flow.graph.outputs if function else [t for op in flow.ends() for t in op.outputs]
    graph = Graph(getattr(flow.graph, "name", ""), outputs=[tensor.name for tensor in results])

    def name(op: Operation) -> Hashable:
        return op.name if by_name else op

    for op in flow.sorted:
        for slot, tensor in enumerate(op.outputs):
            base = _viewed(flow, op, slot)
            size = 0 if base else sizes[tensor.name]
            graph.add_tensor(tensor.name, size, alias_of=base, persistent=op.type in _HELD)
    for op in flow.ops:
        inputs = [tensor.name for tensor in flow.inputs[op]]
        reusable = inputs if overwrite and op.type in _OVERWRITING else []
        graph.add_op(
            name(op),
            inputs,
            [tensor.name for tensor in op.outputs],
            after=map(name, flow.controls[op]),
            type=op.type,
            recomputable=not op.op_def.is_stateful,
            effect="ordered" if flow.is_ordered(op) else "",
            overwrites=[t for t in reusable if inputs.count(t) == 1],  # two references block it
        )
    tensors = graph.tensors
    if unknown := [t for t in unknown if not (tensors[t].alias_of or tensors[t].persistent)]:
        graph.notes.append(
            f"the sizes of {some(unknown, 'tensor')} are estimates, since TensorFlow cannot infer "
            "their shapes"
        )
    if calls := [op.name for op in flow.ops if calls_function(op)]:
        graph.notes.append(f"the memory inside the functions of {some(calls, 'op')} is not counted")
    return graph


def _viewed(flow: Dataflow, op: Operation, slot: int) -> str | None:
    """Return the input whose buffer this output shares."""
    inputs = flow.inputs[op]
    if op.type == "IdentityN":
        return inputs[slot].name
    is_view = kind(op) in _VIEWS and (slot == 0 or kind(op) == "Switch")
    return inputs[0].name if inputs and (is_view or is_ref(op.outputs[slot])) else None


def open_dimensions(flow: Dataflow) -> dict[str, list[int | str]]:
    """Return each placeholder's shape, with a name in place of each open dimension."""
    return {
        op.name: [
            (f"{op.name}:{axis}" if axis else "batch") if size is None else size
            for axis, size in enumerate(op.outputs[0].shape.as_list())
        ]
        for op in flow.ops
        if op.type in _PLACEHOLDERS and op.outputs[0].shape.rank
    }


def _sizes(flow: Dataflow, dims: Dims) -> tuple[dict[str, int], list[str]]:
    """Return each tensor's bytes, and the tensors for which they are an estimate.

    Such a tensor counts as its op's largest input, or as its known dimensions if that is more.
    """
    shapes, shaped = bind(open_dimensions(flow), dims), flow.graph
    if dims:  # only an import infers the shapes afresh
        graph_def = flow.graph.as_graph_def(add_shapes=True)
        for node in graph_def.node:
            if node.name in shapes:
                node.attr["shape"].shape.CopyFrom(tf.TensorShape(shapes[node.name]).as_proto())
        shaped = imported(graph_def)
    sizes: dict[str, int] = {}
    unknown = []
    for op in flow.sorted:
        for tensor in shaped.get_operation_by_name(op.name).outputs:
            shape, dtype = tensor.shape, tensor.dtype.base_dtype
            item = 0 if dtype in (tf.resource, tf.variant) else dtype.size
            known = [size for size in (shape if shape.rank else ()) if size is not None]
            sizes[tensor.name] = item * math.prod(known)
            if item and not shape.is_fully_defined() and _is_stored(tensor):
                sizes[tensor.name] = max(
                    [sizes[tensor.name], *(sizes[t.name] for t in flow.inputs[op])]
                )
                unknown.append(tensor.name)
    return sizes, unknown


def _is_stored(tensor: Any) -> bool:
    """Batch normalization has a last output of unknown shape, which stays empty on a CPU."""
    return not (tensor.op.type.lstrip("_").startswith("FusedBatchNorm") and tensor.value_index == 5)
