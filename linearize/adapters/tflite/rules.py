"""How each TFLite operator can be cut, and how much work it is.

No rule sums over parts: a quantized sum is rounded once, and a float one in a fixed order, so that
would change the results. With these rules, every output is computed exactly as before.
"""

from collections.abc import Callable
from typing import NamedTuple

from linearize.adapters._axes import broadcast, lettered, reduced, reshaped, rule
from linearize.adapters.tflite.model import ModelTensor, Operator, Subgraph
from linearize.graph.axes import Window

SAME, VALID = 0, 1  # the schema's paddings

_MOST_DIMENSIONS = 4  # of TFLite Micro's PAD and CONCATENATION
_MOVABLE = ("FLOAT32", "INT8", "INT16")  # the types that its SLICE, PAD and CONCATENATION all take
_ELEMENTWISE = (
    *("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU", "RELU", "RELU6"),
    *("LEAKY_RELU", "ELU", "HARD_SWISH", "LOGISTIC", "TANH", "ABS", "NEG", "SQUARE", "EXP"),
    *("QUANTIZE", "DEQUANTIZE", "CAST", "SIN", "COS", "FLOOR", "CEIL", "ROUND"),
)
# Their integer kernels fail on some values, and a part may compute on values that are never used.
_ELEMENTWISE_IN_FLOAT = ("DIV", "SQRT", "RSQRT", "LOG")
# With one output left, FULLY_CONNECTED treats a scale for each as a scale for all, and rounds it
# differently. No cut has more than half this many parts.
_FEWEST_OUTPUTS = 128
MOST_PARTS = _FEWEST_OUTPUTS // 2


class Rule(NamedTuple):
    """The terms of the leading inputs, and of the one output."""

    inputs: list[str]
    output: str
    windows: tuple[Window, ...] = ()


def axes_of(subgraph: Subgraph, op: Operator) -> tuple[str, tuple[Window, ...]]:
    """Return an operator's axes and windows, which are empty if it is not to be cut."""
    inputs = [subgraph.tensors[n] for n in op.inputs if n >= 0]
    outputs = [subgraph.tensors[n] for n in op.outputs]
    if op.custom or op.type not in _RULES or len(outputs) != 1:
        return "", ()
    if not all(map(_is_movable, (*inputs, *outputs))):
        return "", ()
    try:
        found = _RULES[op.type](op, inputs, outputs[0])
    except (AttributeError, IndexError, TypeError, ValueError, ZeroDivisionError):
        return "", ()  # a form that the kernel rejects too
    if found is None:
        return "", ()
    terms = [*found.inputs, *[""] * len(inputs)][: len(inputs)]
    whole = ""  # labels that are on a constant that cannot be sliced
    for term, tensor in zip([*terms, found.output], (*inputs, *outputs), strict=True):
        if term and len(term) != len(tensor.shape):
            return "", ()
        if tensor.constant and tensor.values is None:
            whole += term
    mask = str.maketrans(dict.fromkeys(whole, "_"))
    windows = tuple(window for window in found.windows if window.label not in whole)
    return rule([term.translate(mask) for term in terms], [found.output.translate(mask)]), windows


def macs(subgraph: Subgraph, op: Operator) -> int:
    """Return an operator's multiply-accumulates."""
    tensors = subgraph.tensors
    if len(op.inputs) < 2 or not op.outputs or not (weights := tensors[op.inputs[1]]).elements:
        return 0
    outputs = tensors[op.outputs[0]].elements
    if op.type in ("CONV_2D", "FULLY_CONNECTED") and weights.shape:
        return outputs * weights.elements // weights.shape[0]
    if op.type == "DEPTHWISE_CONV_2D" and weights.shape:
        return outputs * weights.elements // weights.shape[-1]
    if op.type == "TRANSPOSE_CONV" and weights.shape and len(op.inputs) > 2:
        return tensors[op.inputs[2]].elements * weights.elements // weights.shape[-1]
    return 0


def leading_padding(padding: int, length: int, window: Window) -> tuple[int, int]:
    """Return the output's length, and the padding before the input, under SAME or VALID."""
    if padding == VALID:
        return (length - window.size) // window.stride + 1, 0
    outputs = -(-length // window.stride)
    return outputs, max((outputs - 1) * window.stride + window.size - length, 0) // 2


def _is_movable(tensor: ModelTensor) -> bool:
    if tensor.constant:
        return True
    plain = tensor.fixed and not tensor.variable and tensor.scales <= 1 and tensor.elements > 0
    return plain and tensor.dtype in _MOVABLE and len(tensor.shape) <= _MOST_DIMENSIONS


def _windows(
    op: Operator, image: ModelTensor, output: ModelTensor, kernel: tuple[int, ...]
) -> tuple[Window, ...]:
    options, windows = op.options, []
    strides = options.strideH, options.strideW
    dilations = getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)
    for dim, (label, size, stride, dilation) in enumerate(
        zip("hw", kernel, strides, dilations, strict=True), 1
    ):
        window = Window(label, (size - 1) * dilation + 1, stride)
        length, padding = leading_padding(options.padding, image.shape[dim], window)
        if length != output.shape[dim] or min(size, stride, dilation) < 1:
            raise ValueError("the stored shape is not the one that the kernel computes")
        windows.append(window._replace(padding=padding))
    return tuple(windows)


def _convolution(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    image, weights = inputs[:2]
    windows = _windows(op, image, output, weights.shape[1:3])
    if weights.shape[3] != image.shape[3]:  # in groups
        return Rule(["nhw_"], "nhw_", windows)
    return Rule(["nhw_", "c___", "c"], "nhwc", windows)


def _depthwise(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    image, weights = inputs[:2]
    channels = "c" if image.shape[3] > 1 else "_"
    return Rule(
        [f"nhw{channels}", "___c", "c"], "nhwc", _windows(op, image, output, weights.shape[1:3])
    )


def _pool(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    kernel = op.options.filterHeight, op.options.filterWidth
    return Rule(["nhwc"], "nhwc", _windows(op, inputs[0], output, kernel))


def _pad(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    term = lettered(len(output.shape))
    pairs = zip(term, _numbers(inputs[1])[::2], inputs[0].shape, output.shape, strict=True)
    windows = (Window(label, 1, 1, before) for label, before, old, new in pairs if old != new)
    return Rule([term], term, tuple(windows))


def _fully_connected(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule | None:
    rows, weights = inputs[:2]
    if getattr(op.options, "weightsFormat", 0) or (weights.scales and not rows.scales):
        return None  # shuffled weights, or inputs that the kernel quantizes as a whole
    label = "Z" if weights.scales <= 1 or weights.shape[0] >= _FEWEST_OUTPUTS else "_"
    before, after = "_" * len(rows.shape), "_" * len(output.shape)
    if rows.shape[-1] == weights.shape[1]:
        before, after = (f"{term}_" for term in reshaped(rows.shape[:-1], output.shape[:-1]))
    return Rule([before, f"{label}_", label], after[:-1] + label)


def _elementwise(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule | None:
    if op.type in _ELEMENTWISE_IN_FLOAT and output.dtype != "FLOAT32":
        return None
    term = lettered(len(output.shape))
    return Rule([broadcast(tensor.shape, output.shape, term) for tensor in inputs], term)


def _reshape(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    before, after = reshaped(inputs[0].shape, output.shape)
    return Rule([before], after)


def _reduction(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    rank = len(inputs[0].shape)
    dims = {dim % rank for dim in _numbers(inputs[1])}
    term = lettered(rank, dims)
    return Rule([term], reduced(term, dims, keep=len(output.shape) == rank))


def _softmax(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    term = lettered(len(output.shape), [len(output.shape) - 1])
    return Rule([term], term)


def _concatenation(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    term = lettered(len(output.shape), [op.options.axis % len(output.shape)])
    return Rule([term] * len(inputs), term)


def _transpose(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    term = lettered(len(output.shape))
    return Rule([term], "".join(term[dim] for dim in _numbers(inputs[1])))


def _resize(op: Operator, inputs: list[ModelTensor], output: ModelTensor) -> Rule:
    """Repeating each position a power of two times is exact in the kernel's float arithmetic."""
    repeats = op.type == "RESIZE_NEAREST_NEIGHBOR" and not getattr(
        op.options, "alignCorners", False
    )
    factors = {dim: output.shape[dim] / inputs[0].shape[dim] for dim in (1, 2)}
    term = lettered(4, [dim for dim in factors if not repeats or factors[dim] not in (1, 2, 4, 8)])
    return Rule([term], term)


def _numbers(tensor: ModelTensor) -> list[int]:
    if tensor.values is None:
        raise ValueError("the numbers are known only when the model runs")
    return tensor.values.ravel().tolist()


_RULES: dict[str, Callable[[Operator, list[ModelTensor], ModelTensor], Rule | None]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "CONCATENATION": _concatenation,
    "TRANSPOSE": _transpose,
    **dict.fromkeys(["MAX_POOL_2D", "AVERAGE_POOL_2D"], _pool),
    **dict.fromkeys(["PAD", "PADV2"], _pad),
    **dict.fromkeys(["RESHAPE", "EXPAND_DIMS", "SQUEEZE"], _reshape),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"], _reduction),
    **dict.fromkeys(["SOFTMAX", "LOG_SOFTMAX"], _softmax),
    **dict.fromkeys(["RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"], _resize),
    **dict.fromkeys([*_ELEMENTWISE, *_ELEMENTWISE_IN_FLOAT], _elementwise),
}
