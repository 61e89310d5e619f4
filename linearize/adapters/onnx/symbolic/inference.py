"""Symbolic shape inference: one pass over the nodes, in a topological order.

Each open dimension of each input is a symbol of its own, since no runtime checks that two of one
name are equal. A length that has no formula becomes a new symbol, which is read off that value when
the model runs. Only then is the model run here, for that length at the caller's sizes.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from math import prod

import numpy as np

from linearize.adapters.onnx.model import Proto, random_nodes, subgraphs
from linearize.adapters.onnx.reading import reads
from linearize.adapters.onnx.symbolic.dimensions import RESULTS, Result
from linearize.adapters.onnx.symbolic.lengths import Length, symbol
from linearize.adapters.onnx.symbolic.nodes import Axis, Facts, NodeView, UnknownError
from linearize.adapters.onnx.symbolic.numbers import MOST_NUMBERS, NUMBERS, stored_numbers
from linearize.errors import require

Observer = Callable[[str], tuple[int, tuple[int, ...]] | None]  # a tensor's type and shape in a run

# What a malformed node raises. The runtime will say what is wrong with it.
UNSUITED = (UnknownError, ArithmeticError, LookupError, TypeError, ValueError)
_ANY_RANK = ("If", "Squeeze", "Reshape", "Expand", "ConstantOfShape", "SequenceAt")


def opset_of(proto: Proto) -> int:
    return max((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), default=0)


def infer(
    proto: Proto, nodes: Iterable[Proto], shapes: Mapping[str, list[int]], observe: Observer
) -> Facts:
    """Return what is known of each value. `shapes` are those of the caller's inputs."""
    onnx, facts = require("onnx", "onnx"), Facts(opset_of(proto))
    inputs = {value.name: value for value in proto.graph.input}
    for tensor in proto.graph.initializer:
        facts.types[tensor.name] = onnx.helper.make_tensor_type_proto(tensor.data_type, None)
        facts.set_lengths(tensor.name, tuple(tensor.dims))
        if tensor.name not in inputs:  # or else a caller may replace it
            facts.constants.add(tensor.name)
            if (numbers := stored_numbers(tensor)) is not None:
                facts.numbers[tensor.name] = numbers
    for name, value in inputs.items():
        facts.types[name], declared = value.type, value.type.tensor_type.shape.dim
        shape = shapes.get(name, facts.shapes.get(name))
        facts.lengths.pop(name, None)
        if shape is not None and value.type.tensor_type.HasField("shape"):
            lengths = (d.dim_value if d.dim_value > 0 else None for d in declared)
            _record(facts, name, list(lengths), tuple(shape))
        elif shape is not None:
            facts.shapes[name] = tuple(shape)
    for node in nodes:
        _infer_node(NodeView(node, facts), proto, observe)
    return facts


def _infer_node(node: NodeView, model: Proto, observe: Observer) -> None:
    facts, needed, outputs = node.facts, reads(node.proto), node.proto.output
    results = _by_onnx(node, needed, model)
    if node.type in RESULTS:
        with suppress(*UNSUITED):
            results[outputs[0]] = RESULTS[node.type](node)
            if node.type == "TopK":  # the indices are shaped like the values
                results[outputs[1]] = results[outputs[0]]
            if not facts.element_type(outputs[0]) and node.proto.domain:
                facts.types[outputs[0]] = facts.types[node.proto.input[0]]
    has_one_rank = node.type not in _ANY_RANK and all(name in facts.lengths for name in needed)
    for name in filter(None, outputs):
        result = results.get(name)
        if result is not None and None not in result and facts.element_type(name):
            _record(facts, name, result, ())
        elif (name not in facts.types or facts.element_type(name)) and (seen := observe(name)):
            facts.types[name] = require("onnx", "onnx").helper.make_tensor_type_proto(seen[0], None)
            facts.shapes[name] = seen[1]
            if result is not None or has_one_rank:
                _record(facts, name, [None] * len(seen[1]) if result is None else result, seen[1])
    is_plain = not subgraphs(node.proto) and not random_nodes([node.proto])
    if is_plain and not node.proto.domain and facts.constants.issuperset(needed):
        facts.constants.update(outputs)
    if (
        node.type in NUMBERS
        and prod(facts.shapes.get(outputs[0], [MOST_NUMBERS + 1])) <= MOST_NUMBERS
    ):
        with suppress(*UNSUITED):
            numbers = NUMBERS[node.type](node)
            if numbers is not None and numbers.shape == node.result():
                facts.numbers[outputs[0]] = numbers


def _record(facts: Facts, name: str, result: Result, seen: tuple[int, ...]) -> None:
    if None not in result or len(result) == len(seen):
        lengths = (symbol(Axis(name, d), seen[d]) if n is None else n for d, n in enumerate(result))
        facts.set_lengths(name, tuple(lengths))


def _by_onnx(node: NodeView, needed: list[str], model: Proto) -> dict[str, Result]:
    """Ask ONNX's inference about a model of this node alone, and record the types."""
    onnx, facts = require("onnx", "onnx"), node.facts
    alone = onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
    alone.graph.node.append(node.proto)
    for body in subgraphs(alone.graph.node[0]):  # declared shapes are often those of one size
        body.ClearField("value_info")
        for value in body.output:
            value.ClearField("type")
    names: dict[Length, str] = {}
    for name in needed:
        numbers, kind = facts.numbers.get(name), facts.element_type(name)
        if numbers is not None and all(isinstance(n, int | np.floating) for n in numbers.flat):
            array = numbers.astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
            alone.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        elif kind:
            shape = name in facts.lengths and [
                n if isinstance(n, int) else names.setdefault(n, f"length {len(names)}")
                for n in facts.lengths[name]
            ]
            declared = None if shape is False else shape
            alone.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, declared))
        else:
            alone.graph.input.add(name=name)
    try:
        inferred = onnx.shape_inference.infer_shapes(alone).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    formulas, results = {name: length for length, name in names.items()}, dict[str, Result]()
    for value in inferred:
        tensor = value.type.tensor_type
        if tensor.elem_type:
            facts.types[value.name] = onnx.helper.make_tensor_type_proto(tensor.elem_type, None)
        if tensor.HasField("shape"):
            results[value.name] = [
                dim.dim_value if dim.HasField("dim_value") else formulas.get(dim.dim_param)
                for dim in tensor.shape.dim
            ]
    return results
