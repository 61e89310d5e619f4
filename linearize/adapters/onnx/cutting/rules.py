"""How each ONNX operator can be cut, and how much work it is.

Terms are found at the caller's sizes. Where they depend on those, as for a broadcast or a reshape,
the rule lists what must hold at other sizes too, and the new model checks that when it runs. No
rule sums over parts, so every result is computed from the same numbers as before.
"""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from math import prod
from typing import NamedTuple

from linearize.adapters._axes import broadcast, lettered, reduced, reshaped
from linearize.adapters.onnx.reading import VIEWS
from linearize.adapters.onnx.symbolic import dimensions
from linearize.adapters.onnx.symbolic.dimensions import BROADCASTING, CONVOLUTIONS, POOLS, PRODUCTS
from linearize.adapters.onnx.symbolic.inference import UNSUITED
from linearize.adapters.onnx.symbolic.lengths import Length, sample, sources_of
from linearize.adapters.onnx.symbolic.nodes import Axis, Lengths, NodeView, UnknownError, fixed
from linearize.graph.axes import Window

_UNARY = (
    *("Abs", "Neg", "Not", "BitwiseNot", "Sign", "Ceil", "Floor", "Round", "Reciprocal", "Sqrt"),
    *("Exp", "Log", "Erf", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh"),
    *("Asinh", "Acosh", "Atanh", "Relu", "LeakyRelu", "Elu", "Celu", "Selu", "Gelu", "Mish"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Softplus", "Softsign", "Shrink", "Clip"),
    *("ThresholdedRelu", "IsNaN", "IsInf", "Cast", "CastLike", "Identity", "Dropout"),
)
_REDUCTIONS = (
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2"),
    *("ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"),
)
# Each dimension of their result, if it has the input's rank, is made from the same of the input.
POSITIONWISE = {*_UNARY, *BROADCASTING, *_REDUCTIONS, "BatchNormalization"}
_INTERPOLATION_REACH = {"nearest": 1, "linear": 1, "cubic": 2}  # input positions, to either side
_MOST_DIMENSIONS = 24  # leaves capital letters for labels of a rule's own
_COLUMNS = "N"


class Slide(NamedTuple):
    """Along one label, the input moves by `stride` positions for each position of the output.

    If `n` positions at the input's start are wrong, or it was cut there and `n` is 0, then at most
    `(n * stride.denominator + before) / stride.numerator` are at the output's, and likewise at the
    end with `after`. A true edge is padded from up to `mirrored` positions within. `size` is the
    span of a window, or 0 where the core is to take the two lengths as proportional.
    """

    stride: Fraction
    before: Length
    after: Length
    size: int = 0
    mirrored: int = 0


class NodeRule(NamedTuple):
    """The terms of a node's leading inputs, by slot, and the term of all its outputs.

    Under a label, each of its `needs` must be 0. The input in `shape_slot` states the shape of the
    output, and so must be replaced for a part.
    """

    inputs: list[str]
    output: str
    slides: Mapping[str, Slide] = {}
    needs: tuple[tuple[str, Length], ...] = ()
    shape_slot: int | None = None

    @property
    def windows(self) -> tuple[Window, ...]:
        return tuple(
            Window(label, slide.size, slide.stride.numerator, sample(slide.before))
            for label, slide in self.slides.items()
            if slide.size
        )


def rule_of(node: NodeView) -> NodeRule | None:
    """Return a rule with a term for every slot, or None if the node is not to be cut."""
    facts, names = node.facts, node.proto.input
    outputs = [name for name in node.proto.output if name]
    if node.type not in RULES or not all(name in facts.lengths for name in outputs):
        return None
    sources = sources_of(*(length for name in outputs for length in facts.lengths[name]))
    if any(isinstance(source, Axis) and source.value in outputs for source in sources):
        return None  # only the whole result tells its lengths
    try:
        found = RULES[node.type](node)
        given = [*found.inputs, *[""] * len(names)]
        terms = [term if name else "" for term, name in zip(given, names, strict=False)]
        labelled = [*zip(terms, names, strict=True), *((found.output, name) for name in outputs)]
        if any(term and len(term) != len(facts.lengths[name]) for term, name in labelled):
            return None
    except UNSUITED:
        return None
    shapes = [facts.shapes[name] for term, name in labelled if term]
    if any(
        (0 in shape and node.type != "Concat") or len(shape) > _MOST_DIMENSIONS for shape in shapes
    ):
        return None
    summed = str.maketrans(dict.fromkeys(set("".join(terms)) - set(found.output), "_"))
    return found._replace(inputs=[term.translate(summed) for term in terms])


def macs(node: NodeView) -> int:
    """Return a node's multiply-accumulates. Any other node counts one for each element."""
    shapes, inputs = node.facts.shapes, node.proto.input
    elements = prod(shapes.get(node.proto.output[0], [0])) if node.proto.output else 0
    if node.type in VIEWS:
        return 0
    try:
        if node.type in CONVOLUTIONS:
            return elements * prod(shapes[inputs[CONVOLUTIONS[node.type]]][1:])
        if node.type == "ConvTranspose":
            return prod(shapes[inputs[0]]) * prod(shapes[inputs[1]][1:])
        if node.type in (*PRODUCTS, "Gemm"):
            return elements * shapes[inputs[0]][0 if node.attribute("transA") else -1]
    except LookupError:
        pass
    return elements


def _sampled(lengths: Lengths) -> tuple[int, ...]:
    return tuple(map(sample, lengths))


def _broadcast(operands: Iterable[Lengths], result: Lengths, term: str) -> NodeRule:
    """An operand that is read whole, since its length is 1, must have that length at every size."""
    terms, needs = [], list[tuple[str, Length]]()
    for lengths in operands:
        terms.append(broadcast(_sampled(lengths), _sampled(result), term))
        aligned = zip(lengths[::-1], terms[-1][::-1], term[::-1], strict=False)
        needs += ((label, length - 1) for length, own, label in aligned if own != label)
    return NodeRule(terms, term, needs=tuple(needs))


def _along(node: NodeView, whole: Iterable[int], inputs: int = 1) -> NodeRule:
    """The first inputs and the outputs are alike, but for the dimensions that stay `whole`."""
    term = lettered(len(node.lengths()), set(whole))
    return NodeRule([term] * inputs, term)


def _from_axis(node: NodeView, axis: int) -> NodeRule:
    return _along(node, range(axis, len(node.lengths())))


def _elementwise(node: NodeView) -> NodeRule:
    return _broadcast(map(node.lengths, node.slots), node.result(), lettered(len(node.result())))


def _unary(node: NodeView) -> NodeRule:
    if node.type == "Dropout" and 2 in node.slots and node.numbers(2).any():
        raise UnknownError  # it draws numbers
    return _along(node, ())


def _quantization(node: NodeView) -> NodeRule:
    if node.attribute("block_size"):
        raise UnknownError
    return _along(node, [node.axis(1)] * (prod(node.lengths(1)) != 1))


def _softmax(node: NodeView) -> NodeRule:
    return _along(node, [node.axis(-1)]) if node.opset >= 13 else _from_axis(node, node.axis(1))


def _layer_normalization(node: NodeView) -> NodeRule:
    axis = node.axis(-1)
    if any(len(node.lengths(slot)) > len(node.lengths()) - axis for slot in node.slots[1:]):
        raise UnknownError  # a scale that varies from row to row
    return _from_axis(node, axis)


def _batch_normalization(node: NodeView) -> NodeRule:
    if node.attribute("training_mode") or len(node.proto.output) > 1:
        raise UnknownError
    term = lettered(len(node.lengths()))
    return NodeRule([term, *[term[1]] * 4], term)


def _instance_normalization(node: NodeView) -> NodeRule:
    term = _from_axis(node, 2).output
    return NodeRule([term, term[1], term[1]], term)


def _reduction(node: NodeView) -> NodeRule:
    rank = len(node.lengths())
    dims = [node.axis(0)] if node.type.startswith("Arg") else node.axes(1, rank) or range(rank)
    term = lettered(rank, dims)
    return NodeRule([term], reduced(term, dims, keep=bool(node.attribute("keepdims", 1))))


def _product(node: NodeView) -> NodeRule:
    slot, result = PRODUCTS[node.type], node.result()
    left, right = node.lengths(), node.lengths(slot)
    scalings = [node.lengths(other) for other in node.slots if other not in (0, slot)]
    if min(len(left), len(right)) < 2 or any(len(lengths) > 1 for lengths in scalings):
        raise UnknownError
    batch = _broadcast([left[:-2], right[:-2]], result[:-2], lettered(len(result) - 2))
    of_rows = node.slots[1:3] if slot == 3 else [s for s in node.slots if s == 2]
    rows = "M" if all(prod(node.lengths(s)) == 1 for s in of_rows) else "_"
    columns = "_" if scalings else _COLUMNS
    inputs = [f"{batch.inputs[0]}{rows}_", *[""] * (slot - 1), f"{batch.inputs[1]}_{columns}"]
    return batch._replace(inputs=inputs, output=batch.output + rows + columns)


def _gemm(node: NodeView) -> NodeRule:
    left = "_M" if node.attribute("transA") else "M_"
    right = "N_" if node.attribute("transB") else "_N"
    bias = _broadcast(map(node.lengths, node.slots[2:]), node.result(), "MN")
    return bias._replace(inputs=[left, right, *bias.inputs])


def _einsum(node: NodeView) -> NodeRule:
    left, output = node.attribute("equation").replace(" ", "").split("->")
    terms = left.split(",")
    if "." in left or any(len(set(term)) < len(term) for term in terms):
        raise UnknownError
    result, whole = dict(zip(output, _sampled(node.result()), strict=True)), ""
    for slot, term in enumerate(terms):
        pairs = zip(term, _sampled(node.lengths(slot)), strict=True)
        whole += "".join(label for label, length in pairs if result.get(label) != length)
    mask = str.maketrans(dict.fromkeys(whole, "_"))
    return NodeRule([term.translate(mask) for term in terms], output.translate(mask))


def _convolution(node: NodeView) -> NodeRule:
    """Pools too. The padding at the end is as much as the last window reaches past the input."""
    if len(node.proto.output) > 1:
        raise UnknownError  # the indices of a pool count positions in the whole
    term, slides = lettered(len(node.lengths())), {}
    spatial = zip(term[2:], node.lengths()[2:], node.result()[2:], strict=True)
    for (label, old, new), kernel in zip(spatial, dimensions.kernels(node), strict=True):
        size, stride, before, after = kernel
        if node.type == "ConvTranspose":
            before, after = size - stride - before, new - old * stride + before
            slides[label] = Slide(Fraction(1, stride), before, after)
        else:
            after = (new - 1) * stride + size - before - old
            slides[label] = Slide(Fraction(stride), before, after, size)
    if node.type in POOLS:
        return NodeRule([term], term, slides)
    image = f"{term[0]}_{term[2:]}"
    if node.type != "Conv" or node.attribute("group", 1) > 1:
        return NodeRule([image], image, slides)
    return NodeRule([image, term[1].ljust(len(term), "_"), term[1]], term, slides)


def _pad(node: NodeView) -> NodeRule:
    mode, pads = node.attribute("mode", "constant"), dimensions.paddings(node)
    padded = [dim for dim, pair in enumerate(pads) if pair != (0, 0)]
    whole = [
        dim
        for dim in padded
        if not all(isinstance(n, int) for n in pads[dim])
        or (mode != "constant" and (mode == "wrap" or min(map(sample, pads[dim])) < 0))
    ]
    term = lettered(len(pads), whole)
    slides = {
        term[dim]: Slide(
            Fraction(1), *pads[dim], 1, max(map(fixed, pads[dim])) * (mode != "constant")
        )
        for dim in padded
        if dim not in whole
    }
    return NodeRule([term], term, slides)


def _slice(node: NodeView) -> NodeRule:
    """A slice from a fixed start to a fixed distance from the end is a window of one position."""
    rank, slides = len(node.lengths()), {}
    try:
        spans = dimensions.ranges(node)
    except UnknownError:
        return _along(node, node.axes(3, rank, range(fixed(node.lengths(1)[0]))))
    for dim, (start, end, step) in spans.items():
        is_fixed = isinstance(start, int) and isinstance(end, int)
        if is_fixed and step > 0 <= sample(start) and not 0 <= sample(end) < dimensions.ENDLESS:
            after = (node.result()[dim] - 1) * step + 1 + start - node.lengths()[dim]
            slides[dim] = Slide(Fraction(step), -start, after, 1)
    term = lettered(rank, spans.keys() - slides.keys())
    return NodeRule([term], term, {term[dim]: slide for dim, slide in slides.items()})


def _resize(node: NodeView) -> NodeRule:
    """Enlarging by a whole factor treats all positions alike, unless the corners are aligned."""
    factors, old, new = dimensions.scales(node), node.lengths(), node.result()
    mode = node.attribute("mode", "nearest")
    origin = node.attribute("coordinate_transformation_mode", "half_pixel")
    repeats = (mode, origin, node.attribute("nearest_mode")) == ("nearest", "asymmetric", "floor")
    is_even = origin in ("asymmetric", "half_pixel", "pytorch_half_pixel")
    term, slides, needs = list(lettered(len(old))), {}, []
    for dim, label in enumerate(term):
        factor = sample(new[dim]) // sample(old[dim])
        is_whole = sample(old[dim] * factor - new[dim]) == 0 and (
            not factors or factors[dim] == factor
        )
        if not is_whole or not is_even:
            term[dim] = label if is_whole and factor == 1 and origin == "align_corners" else "_"
        elif factor > 1:
            reach = 0 if repeats else _INTERPOLATION_REACH[mode] * factor
            slides[label] = Slide(Fraction(1, factor), reach, reach)
        needs.append((term[dim], old[dim] * factor - new[dim]))
    return NodeRule(["".join(term)], "".join(term), slides, tuple(needs), None if factors else 3)


def _reshape(node: NodeView) -> NodeRule:
    old, new = node.lengths(), node.result()
    if node.type == "Squeeze" and not node.axes(1, len(old)):
        raise UnknownError  # a part may have more dimensions of length 1
    before, after = reshaped(_sampled(old), _sampled(new))
    needs = tuple(
        (label, prod(old[:dim]) - prod(new[: after.index(label)]))
        for dim, label in enumerate(before)
        if label != "_"
    )
    return NodeRule([before], after, needs=needs, shape_slot=1 if node.type == "Reshape" else None)


def _transpose(node: NodeView) -> NodeRule:
    term = lettered(len(node.lengths()))
    return NodeRule(
        [term], "".join(term[dim] for dim in node.attribute("perm") or range(len(term))[::-1])
    )


def _expand(node: NodeView) -> NodeRule:
    operands = [node.lengths()] if node.type == "Expand" else []
    found = _broadcast(operands, node.result(), lettered(len(node.result())))
    return found._replace(shape_slot=len(operands))


def _gather(node: NodeView) -> NodeRule:
    axis, rank, indices = node.axis(0), len(node.lengths()), len(node.lengths(1))
    term = lettered(rank - 1 + indices)
    return NodeRule([f"{term[:axis]}_{term[axis + indices :]}", term[axis : axis + indices]], term)


def _blocks(node: NodeView) -> NodeRule:
    size = node.attribute("blocksize")
    grows = node.type == "DepthToSpace"
    slide = Slide(Fraction(1, size), 0, 0) if grows else Slide(Fraction(size), 0, 0, size)
    return NodeRule(["n_hw"], "n_hw", {"h": slide, "w": slide})


RULES: dict[str, Callable[[NodeView], NodeRule]] = {
    **dict.fromkeys(_UNARY, _unary),
    **dict.fromkeys(BROADCASTING, _elementwise),
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys([*CONVOLUTIONS, *POOLS, "ConvTranspose"], _convolution),
    **dict.fromkeys([*_REDUCTIONS, "ArgMax", "ArgMin"], _reduction),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], _quantization),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], _softmax),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _layer_normalization),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool"], lambda node: _from_axis(node, 2)),
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze"], _reshape),
    **dict.fromkeys(["Expand", "ConstantOfShape"], _expand),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], _blocks),
    **dict.fromkeys(["LpNormalization", "TopK"], lambda node: _along(node, [node.axis(-1)])),
    "Gemm": _gemm,
    "Einsum": _einsum,
    "BatchNormalization": _batch_normalization,
    "InstanceNormalization": _instance_normalization,
    "GroupNormalization": lambda node: _from_axis(node, 1),
    "LRN": lambda node: _along(node, [1]),
    "CumSum": lambda node: _along(node, [fixed(node.numbers(1).item()) % len(node.lengths())]),
    "Trilu": lambda node: _from_axis(node, len(node.lengths()) - 2),
    "Concat": lambda node: _along(node, [node.axis(0)], len(node.slots)),
    "Split": lambda node: _along(node, [node.axis(0)]),
    "Tile": lambda node: _along(node, (d for d, n in enumerate(node.numbers(1)) if n != 1)),
    "Transpose": _transpose,
    "Gather": _gather,
    "Slice": _slice,
    "Pad": _pad,
    "Resize": _resize,
}
