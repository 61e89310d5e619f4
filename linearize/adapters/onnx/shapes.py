"""The inputs of an ONNX model, and the sizes that follow from them without a run.

ONNX's shape inference runs on a copy without the weights, in which each open dimension of the
inputs has the caller's value. A size that it cannot find is left out, and never guessed.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from linearize.adapters._dimensions import Dims, Shape, bind, with_implied
from linearize.adapters.onnx.model import Proto, weights
from linearize.errors import GraphError, require, suggest

Feeds = Mapping[str, Any]

_MOST_SHAPE_ELEMENTS = 1024  # inference reads the values of tensors that hold shapes or axes


def required_inputs(graph: Proto) -> list[Proto]:
    stored = weights(graph)
    return [value for value in graph.input if value.name not in stored]


def input_shapes(graph: Proto, dims: Dims, inputs: Feeds) -> dict[str, list[int]]:
    """Return the shape of each tensor input: that of the caller's array, or the one declared."""
    names = [value.name for value in graph.input]
    for name in inputs:
        if name not in names:
            raise GraphError(f"the model has no input {name!r}{suggest(name, names)}")
    declared: dict[str, Shape] = {}
    axes: dict[int | str, int] = {}
    for value in required_inputs(graph):
        tensor = value.type.tensor_type
        if value.name in inputs and value.type.HasField("tensor_type"):
            declared[value.name] = np.shape(inputs[value.name])
            axes.update(zip(_dimensions(value), np.shape(inputs[value.name]), strict=False))
        elif tensor.HasField("shape"):
            declared[value.name] = _dimensions(value)
        elif value.name not in inputs:
            raise GraphError(
                f"input {value.name!r} declares no tensor shape; pass a sample of it with "
                "--inputs FILE.npz (in Python, inputs=...)"
            )
    implied = {dim: size for dim, size in axes.items() if isinstance(dim, str)}
    inner = (dim for value in (*graph.value_info, *graph.output) for dim in _dimensions(value))
    others = [*implied, *(dim for dim in inner if isinstance(dim, str))]
    return bind(declared, with_implied(dims, implied), others)


def sample_inputs(graph: Proto, shapes: Mapping[str, list[int]], inputs: Feeds) -> Feeds:
    """Make up the inputs that the caller did not give: valid as an index, a length or a scale."""
    random, feeds = np.random.default_rng(0), dict(inputs)
    for value in required_inputs(graph):
        if value.name not in feeds:
            dtype = _dtype(value.type.tensor_type.elem_type)
            shape = shapes[value.name]
            if dtype.kind == "f":
                feeds[value.name] = np.asarray(random.uniform(0.5, 1, shape), dtype)
            else:
                feeds[value.name] = np.full(shape, "a" if dtype.kind == "O" else 1, dtype)
    return feeds


def _dtype(element_type: int) -> np.dtype[Any]:
    try:
        return require("onnx", "onnx").helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise GraphError(
            f"the tensor type {element_type} is unknown; run: pip install -U onnx"
        ) from None


def tensor_bytes(element_type: int, shape: Any) -> int:
    whole = _dtype(element_type).itemsize
    name = require("onnx", "onnx").TensorProto.DataType.Name(element_type)
    packed = 4 if name.endswith(("INT4", "4E2M1")) else 2 if name.endswith("INT2") else 0
    return -(-math.prod(shape) * (packed or 8 * whole) // 8)


def inferred_sizes(proto: Proto, shapes: Mapping[str, list[int]], dims: Dims) -> dict[str, int]:
    """Return the bytes of each value whose shape can be inferred."""
    onnx = require("onnx", "onnx")
    graph = proto.graph
    light = onnx.ModelProto(
        ir_version=proto.ir_version, opset_import=proto.opset_import, functions=proto.functions
    )
    light.graph.node.extend(graph.node)
    declare = onnx.helper.make_tensor_value_info
    for value in required_inputs(graph):
        shape, dtype = shapes.get(value.name), value.type.tensor_type.elem_type
        light.graph.input.append(value if shape is None else declare(value.name, dtype, shape))
    for tensor in graph.initializer:
        light.graph.input.append(declare(tensor.name, tensor.data_type, tensor.dims))
        if math.prod(tensor.dims) <= _MOST_SHAPE_ELEMENTS and not tensor.external_data:
            light.graph.initializer.append(tensor)

    # Declared shapes are often those of another batch size, so they are believed only for the
    # operators that inference does not know.
    opaque = (node for node in graph.node if not onnx.defs.has(node.op_type, node.domain))
    for_opaque = {name for node in opaque for name in node.output}
    for value in (*graph.value_info, *graph.output):
        if value.name in for_opaque and (shape := _known_shape(value, dims)) is not None:
            element_type = value.type.tensor_type.elem_type
            light.graph.value_info.append(declare(value.name, element_type, shape))
    try:
        result = onnx.shape_inference.infer_shapes(light, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        result = light.graph  # a run will find the sizes, or say what is wrong
    return {
        value.name: tensor_bytes(value.type.tensor_type.elem_type, shape)
        for value in (*result.input, *result.value_info)
        if (shape := _known_shape(value, dims)) is not None
    }


def _dimensions(value: Proto) -> list[int | str]:
    """An open dimension with no name of its own is called INPUT:AXIS."""
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param or f"{value.name}:{axis}"
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    ]


def _known_shape(value: Proto, dims: Dims) -> list[int] | None:
    tensor = value.type.tensor_type
    shape = [dims.get(dim, -1) if isinstance(dim, str) else dim for dim in _dimensions(value)]
    known = tensor.elem_type and tensor.HasField("shape") and -1 not in shape
    return shape if known else None
