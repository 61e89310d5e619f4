"""The lengths of a node's results, for the operators that compute them.

ONNX's own inference only hands a symbolic length on, and gives up at a sum or a product of two.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from linearize.adapters.onnx.symbolic.lengths import (
    Length,
    broadcast_length,
    if_negative,
    maximum,
    minimum,
    rounded_up,
    sample,
    truncated,
)
from linearize.adapters.onnx.symbolic.nodes import Lengths, NodeView, UnknownError, fixed

Result = Sequence[Length | None]  # None is a length that only a run can tell

ENDLESS = 1 << 62  # exporters write the largest integer for "up to the end"
BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Where", "PRelu"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor"),
    *("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
    *(f"com.microsoft.{name}" for name in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")),
)
# The slot of each operator's weights, or of its second factor.
CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
PRODUCTS = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
POOLS = ("MaxPool", "AveragePool", "LpPool")


class Kernel(NamedTuple):
    """A kernel along one dimension: the span that it covers, and the padding at both ends."""

    size: int
    stride: int
    before: Length
    after: Length


def broadcast_shape(*shapes: Lengths) -> Lengths:
    rank = max(map(len, shapes))
    padded = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    return tuple(map(broadcast_length, zip(*padded, strict=True)))


def kernels(node: NodeView) -> list[Kernel]:
    """Return the kernel of a convolution or a pool along each spatial dimension."""
    spatial, mode = node.lengths()[2:], node.attribute("auto_pad", "NOTSET")
    rank = len(spatial)
    sizes = node.attribute("kernel_shape") or node.lengths(CONVOLUTIONS.get(node.type, 1))[2:]
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (mode != "VALID" and node.attribute("pads")) or [0] * 2 * rank
    found = []
    for dim, length in enumerate(spatial):
        size, stride = (fixed(sizes[dim]) - 1) * dilations[dim] + 1, strides[dim]
        before, after = pads[dim], pads[rank + dim]
        if mode.startswith("SAME"):
            if dilations[dim] > 1 or node.type == "ConvTranspose" or node.attribute("ceil_mode"):
                raise UnknownError  # runtimes differ on these
            total = maximum((rounded_up(length, stride) - 1) * stride + size - length, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        found.append(Kernel(size, stride, before, after))
    return found


def paddings(node: NodeView) -> list[tuple[Length, Length]]:
    """Return what a Pad adds before and after each dimension."""
    rank, pads = len(node.lengths()), node.listed("pads", 1)
    axes = node.axes(3, rank, range(rank))
    given = {axis: (pads[at], pads[len(axes) + at]) for at, axis in enumerate(axes)}
    return [given.get(dim, (0, 0)) for dim in range(rank)]


def ranges(node: NodeView) -> dict[int, tuple[Length, Length, int]]:
    """Return the start, end and step of each dimension that a Slice names."""
    starts, ends = node.listed("starts", 1), node.listed("ends", 2)
    axes = node.axes(3, len(node.lengths()), range(len(starts)))
    steps = map(fixed, node.listed("steps", 4, [1] * len(starts)))
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def scales(node: NodeView) -> list[float] | None:
    """Return the factors of a Resize, or None if it states its result's lengths."""
    if node.attribute("axes") or node.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnknownError
    if node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise UnknownError
    return None if 3 in node.slots and node.lengths(3) != (0,) else node.numbers(2).tolist()


def _convolution(node: NodeView) -> Result:
    batch, channels, *spatial = node.lengths()
    result = [batch, channels if node.type in POOLS else node.lengths(CONVOLUTIONS[node.type])[0]]
    for length, (size, stride, before, after) in zip(spatial, kernels(node), strict=True):
        room = length + before + after - size
        if node.attribute("auto_pad", "").startswith("SAME"):
            result.append(rounded_up(length, stride))
        elif node.attribute("ceil_mode"):  # but no window starts in the padding at the end
            result.append(
                minimum(rounded_up(room, stride) + 1, rounded_up(length + before, stride))
            )
        elif node.type in POOLS:  # ONNX Runtime pools an input that is a little too short
            result.append(truncated(room, stride) + 1)
        else:
            result.append(room // stride + 1)
    return result


def _transposed_convolution(node: NodeView) -> Result:
    batch, _, *spatial = node.lengths()
    if node.attribute("output_shape"):
        raise UnknownError
    extras = node.attribute("output_padding") or [0] * len(spatial)
    lengths = (
        (length - 1) * k.stride + k.size - k.before - k.after + extra
        for length, k, extra in zip(spatial, kernels(node), extras, strict=True)
    )
    return [batch, node.lengths(1)[1] * node.attribute("group", 1), *lengths]


def _product(node: NodeView) -> Result:
    left, right = node.lengths(), node.lengths(PRODUCTS[node.type])
    return [*broadcast_shape(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:]]


def _stated(node: NodeView, slot: int) -> list[Length | None]:
    """Return the elements of an input that holds a shape, of which the rank at least is known."""
    if node.proto.input[slot] in node.facts.numbers:
        return node.numbers(slot).ravel().tolist()
    return [None] * fixed(prod(node.lengths(slot)))


def _reshape(node: NodeView) -> Result:
    stated = _stated(node, 1)
    if node.proto.input[0] not in node.facts.lengths:
        return [n if isinstance(n, int) and n > 0 else None for n in stated]
    if any(n is None or (sample(n) < 0 and n != -1) for n in stated):
        return [None] * len(stated)
    old, copies = node.lengths(), not node.attribute("allowzero")
    new = [old[dim] if n == 0 and copies else n or 0 for dim, n in enumerate(stated)]
    return [prod(old) // -prod(new) if n == -1 else n for n in new]


def _flatten(node: NodeView) -> Result:
    lengths, axis = node.lengths(), node.attribute("axis", 1)
    return [prod(lengths[:axis]), prod(lengths[axis:])]


def _expand(node: NodeView) -> Result:
    stated = _stated(node, 1)
    if None in stated:
        return [None] * max(len(stated), len(node.lengths()))
    return broadcast_shape(node.lengths(), tuple(node.numbers(1).ravel()))


def _concat(node: NodeView) -> Result:
    axis, columns = node.axis(0), zip(*map(node.lengths, node.slots), strict=True)
    return [
        sum(column) if dim == axis else next((n for n in column if isinstance(n, int)), column[0])
        for dim, column in enumerate(columns)
    ]


def _slice(node: NodeView) -> Result:
    result: list[Length | None] = list(node.lengths())
    if any(node.proto.input[slot] not in node.facts.numbers for slot in node.slots[1:]):
        named = node.axes(3, len(result), range(fixed(node.lengths(1)[0])))
        return [None if dim in named else length for dim, length in enumerate(result)]
    for dim, (start, end, step) in ranges(node).items():
        length = node.lengths()[dim]
        if step > 0:
            count = _clamped(end, length) - _clamped(start, length)
            result[dim] = rounded_up(maximum(count, 0), step)
        elif all(isinstance(n, int) for n in (start, end, length)) and sample(end) < 0:
            result[dim] = len(range(fixed(length))[fixed(start) : fixed(end) : step]) or None
        else:
            reverses = (start, step) == (-1, -1) and isinstance(end, int) and end <= -ENDLESS
            result[dim] = length if reverses else None
    return result


def _clamped(position: Length, length: Length) -> Length:
    if position == 0 or (isinstance(position, int) and abs(position) >= ENDLESS):
        return length if sample(position) > 0 else 0
    return if_negative(position, maximum(position + length, 0), minimum(position, length))


def _resize(node: NodeView) -> Result:
    if (factors := scales(node)) is None:
        return _stated(node, 3)
    pairs = zip(node.lengths(), factors, strict=True)
    return [length * int(factor) if factor % 1 == 0 else None for length, factor in pairs]


def _range(node: NodeView) -> Result:
    start, limit, step = (node.numbers(slot).item() for slot in range(3))
    return [rounded_up(maximum(limit - start, 0), step) if fixed(step) > 0 else None]


def _blocks(node: NodeView) -> Result:
    (batch, channels, height, width), size = node.lengths(), node.attribute("blocksize")
    if node.type == "DepthToSpace":
        return [batch, channels // size**2, height * size, width * size]
    return [batch, channels * size**2, height // size, width // size]


# Each gives the shape of the node's first result.
RESULTS: dict[str, Callable[[NodeView], Result]] = {
    **dict.fromkeys(BROADCASTING, lambda node: broadcast_shape(*map(node.lengths, node.slots))),
    **dict.fromkeys([*CONVOLUTIONS, *POOLS], _convolution),
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], _blocks),
    "ConvTranspose": _transposed_convolution,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Expand": _expand,
    "Concat": _concat,
    "Slice": _slice,
    "Resize": _resize,
    "Range": _range,
    "TopK": lambda node: [
        node.numbers(1).item() if dim == node.axis(-1) else length
        for dim, length in enumerate(node.lengths())
    ],
    "ConstantOfShape": lambda node: _stated(node, 0),
    "Pad": lambda node: [n + sum(p) for n, p in zip(node.lengths(), paddings(node), strict=True)],
    "Tile": lambda node: [a * b for a, b in zip(node.lengths(), node.numbers(1), strict=True)],
}
