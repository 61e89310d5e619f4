"""The elements of the small integer tensors with which a model computes its shapes.

They are NumPy arrays of lengths, so the operators are NumPy's. A Boolean is 0 or 1.
"""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from linearize.adapters.onnx.model import Proto
from linearize.adapters.onnx.symbolic.dimensions import ranges
from linearize.adapters.onnx.symbolic.lengths import (
    Length,
    if_negative,
    if_zero,
    is_natural,
    maximum,
    minimum,
    sample,
    truncated,
)
from linearize.adapters.onnx.symbolic.nodes import NodeView, UnknownError, fixed
from linearize.errors import require

Numbers = np.ndarray[Any, Any]

MOST_NUMBERS = 64  # elements; a shape has no more
FLOAT, INT32, INT64, BOOL = 1, 6, 7, 9  # ONNX's element types


def stored_numbers(tensor: Proto) -> Numbers | None:
    """Return a stored tensor's elements, if it could hold a shape, axes or scales."""
    if tensor.data_type not in (FLOAT, INT32, INT64, BOOL) or tensor.external_data:
        return None
    if prod(tensor.dims) > MOST_NUMBERS:
        return None
    array = require("onnx", "onnx").numpy_helper.to_array(tensor)
    return array if tensor.data_type == FLOAT else array.astype(np.int64).astype(object)


def _constant(node: NodeView) -> Any:
    name = node.proto.attribute[0].name
    if name in ("value_int", "value_ints", "value_float", "value_floats"):
        return np.array(node.attribute(name), object if "int" in name else np.float32)
    return stored_numbers(node.attribute(name)) if name == "value" else None


def _filled(node: NodeView) -> Any:
    value = node.attribute("value")
    fill = None if value is None else stored_numbers(value)
    return None if fill is None else np.full(_shape(node), fill.item(), fill.dtype)


def _shape(node: NodeView) -> list[int]:
    return list(map(fixed, node.result()))


def _integers(node: NodeView, slot: int = 0) -> Numbers:
    if (numbers := node.numbers(slot)).dtype != object:
        raise UnknownError
    return numbers


def _each(function: Callable[..., Length], arity: int = 2) -> Callable[[NodeView], Any]:
    """Apply a function to each element. Further operands are folded in."""
    apply: Any = np.frompyfunc(function, arity, 1)

    def evaluate(node: NodeView) -> Any:
        operands = [_integers(node, slot) for slot in node.slots]
        return np.array(reduce(apply, operands) if arity == 2 else apply(*operands), object)

    return evaluate


def _divided(a: Length, b: Length) -> Length:
    """ONNX rounds towards zero."""
    if sample(b) <= 0:
        raise UnknownError
    return truncated(a, b) if is_natural(b) else if_negative(b, -truncated(a, -b), truncated(a, b))


def _remainder(a: Length, b: Length) -> Length:
    if fixed(b) <= 0:
        raise UnknownError
    return a - a // b * b


def _cast(node: NodeView) -> Any:
    to = node.facts.element_type(node.proto.output[0])
    if to == BOOL:
        return _each(lambda a: if_zero(a, 0, 1), 1)(node)
    if to == INT32 and any(abs(sample(n)) >> 31 for n in _integers(node).flat):
        return None
    return _integers(node) if to in (INT32, INT64) else None


def _slice(node: NodeView) -> Any:
    spans = {dim: slice(*map(fixed, span)) for dim, span in ranges(node).items()}
    return node.numbers()[tuple(spans.get(dim, slice(None)) for dim in range(node.numbers().ndim))]


def _gather(node: NodeView) -> Any:
    indices = np.reshape(list(map(fixed, _integers(node, 1).flat)), node.numbers(1).shape)
    return np.array(node.numbers().take(indices.astype(int), node.axis(0)), node.numbers().dtype)


# Each gives the elements of a node's one result, or None.
NUMBERS: dict[str, Callable[[NodeView], Any]] = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Shape": lambda node: np.array(
        node.lengths()[node.attribute("start") : node.attribute("end")], object
    ),
    "Size": lambda node: np.array(prod(node.lengths()), object),
    **dict.fromkeys(
        ["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"],
        lambda node: node.numbers().reshape(_shape(node)),
    ),
    "Expand": lambda node: np.broadcast_to(node.numbers(), _shape(node)),
    "Transpose": lambda node: node.numbers().transpose(node.attribute("perm")),
    "Concat": lambda node: np.concatenate(list(map(node.numbers, node.slots)), node.axis(0)),
    "Slice": _slice,
    "Gather": _gather,
    "Cast": _cast,
    "Add": _each(lambda a, b: a + b),
    "Sub": _each(lambda a, b: a - b),
    "Mul": _each(lambda a, b: a * b),
    "Div": _each(_divided),
    "Mod": lambda node: None if node.attribute("fmod") else _each(_remainder)(node),
    "Neg": _each(lambda a: -a, 1),
    "Abs": _each(lambda a: maximum(a, -a), 1),
    "Not": _each(lambda a: 1 - a, 1),
    "Min": _each(minimum),
    "Max": _each(maximum),
    "Equal": _each(lambda a, b: if_zero(a - b, 1, 0)),
    "Less": _each(lambda a, b: if_negative(a - b, 1, 0)),
    "Greater": _each(lambda a, b: if_negative(b - a, 1, 0)),
    "Where": _each(lambda test, a, b: if_zero(test, b, a), 3),
}
