"""Every rule holds in the real kernel: cut, run, join and compare, at sizes it was not made for."""

import re

import numpy as np
import onnx.parser
import pytest

from linearize.adapters.onnx.cutting import rules
from linearize.adapters.onnx.cutting.building import build
from linearize.fitting.split.loops import LoopCut
from linearize.fitting.split.regions import regions_of, sections_of, within
from linearize.fitting.split.translation import to_stretch
from tests.adapters.onnx.cuts import (
    assert_same,
    feeds_for,
    kernel_runs,
    planned,
    random_images,
    random_tokens,
)

SAMPLE = {"n": 4, "h": 24, "w": 18}
LARGER = {"n": 7, "h": 38, "w": 26}
SIZES = [
    SAMPLE,
    LARGER,
    {"n": 5, "h": 25, "w": 19},
    {"n": 1, "h": 1, "w": 1},
    {"n": 2, "h": 4, "w": 6},
]

X = "float[n,h,w] x"
IMAGE = "float[n,4,h,w] x"
BYTES = "uint8[n,4,h,w] x"
SCALES = "s = 0.1, z = u8:3"
FLOAT_FUNCTIONS = set(rules._UNARY) - {"Not", "BitwiseNot", "Cast", "CastLike", "Swish", "Gelu"}

# The inputs, the node, and the opset if it is not 20. `NAME = VALUE` is a constant, and
# `NAME = ~4,3` one of noise.
CASES = [
    *((X, f"{kind}(x)") for kind in sorted(FLOAT_FUNCTIONS)),
    *(
        (f"{X}, float[h,1] b", f"{kind}(x, b)")
        for kind in [
            "Add",
            "Sub",
            "Mul",
            "Div",
            "Pow",
            "Min",
            "Max",
            "Sum",
            "Mean",
            "PRelu",
            "Mod<fmod=1>",
            "Equal",
            "Less",
            "Greater",
            "LessOrEqual",
            "GreaterOrEqual",
        ]
    ),
    *(("bool[n,1,w] x, bool[h,w] b", f"{kind}(x, b)") for kind in ("And", "Or", "Xor")),
    *(
        ("uint8[n,h] x, uint8[h] b", f"{kind}(x, b)")
        for kind in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", 'BitShift<direction="LEFT">')
    ),
    *((f"{X}, a = [1]", f"{kind}(x, a)") for kind in rules._REDUCTIONS),
    *((X, f"com.microsoft.{kind}(x)") for kind in ("Gelu", "FastGelu", "QuickGelu")),
    (f"{X}, float[w] b", "com.microsoft.BiasGelu(x, b)"),
    ("bool[n,h] x", "Not(x)"),
    ("int32[n,h] x", "BitwiseNot(x)"),
    (X, "Gelu(x)"),
    (X, "Swish(x)", 24),
    (X, "Cast<to=6>(x)"),
    (f"{X}, double[1] b", "CastLike(x, b)"),
    (f"{X}, c = 0.5", "Clip(x, , c)"),
    (f"{X}, bool[w] c, b = 0.5", "Where(c, x, b)"),
    (X, "ReduceMean<axes=[0,-1], keepdims=0>(x)", 11),
    (X, "ArgMax<axis=1, keepdims=0>(x)"),
    (X, "ArgMin(x)"),
    *((X, f"{kind}<axis=1>(x)") for kind in ("Softmax", "LogSoftmax", "Hardmax")),
    (X, "Softmax(x)"),
    (X, "Softmax<axis=1>(x)", 11),
    (X, "LpNormalization<axis=1>(x)"),
    (f"{X}, k = [1]", "y, second = TopK<axis=1>(x, k)"),
    (f"{X}, a = 1", "CumSum(x, a)"),
    (X, "Trilu(x)"),
    (f"{X}, float[w] s", "LayerNormalization(x, s)"),
    (f"{X}, float[h,w] s", "y, second = LayerNormalization<axis=1>(x, s)"),
    (f"{X}, float[w] s", "RMSNormalization(x, s)", 23),
    (f"{IMAGE}, s = ~4, v = [1.,2.,3.,4.]", "BatchNormalization(x, s, v, s, v)"),
    (f"{IMAGE}, s = ~4", "InstanceNormalization(x, s, s)"),
    (f"{IMAGE}, s = ~4", "GroupNormalization<num_groups=2>(x, s, s)", 21),
    (IMAGE, "LRN<size=3>(x)"),
    (IMAGE, "GlobalAveragePool(x)"),
    (IMAGE, "GlobalMaxPool(x)"),
    (f"{X}, b = ~4,6, float[w,4] c", "MatMul(x, c)"),
    ("float[n,1,h,6] x, float[4,6,w] b", "MatMul(x, b)"),
    ("float[h,6] x, b = ~6,8, c = ~8", "Gemm(x, b, c)"),
    ("float[6,h] x, float[w,6] b, float[h,1] c", "Gemm<transA=1, transB=1>(x, b, c)"),
    (f"{X}, float[n,w,6] b", 'Einsum<equation="bij,bjk->kbi">(x, b)'),
    (f"{BYTES}, uint8[w,5] b, z = u8:3", "MatMulInteger(x, b, z, z)"),
    (f"{BYTES}, uint8[w,5] b, {SCALES}", "QLinearMatMul(x, s, z, b, s, z, s, z)"),
    (f"{IMAGE}, {SCALES}", "QuantizeLinear(x, s, z)"),
    (f"{BYTES}, s = ~4", "DequantizeLinear(x, s)"),
    (f"{BYTES}, uint8[2,4,3,3] k, z = u8:1", "ConvInteger<pads=[1,1,1,1]>(x, k, z)"),
    (f"{BYTES}, uint8[2,4,3,3] k, {SCALES}", "QLinearConv<pads=[1,0,1,2]>(x, s, z, k, s, z, s, z)"),
    (f"{IMAGE}, k = ~6,4,3,3, b = ~6", "Conv<pads=[1,1,1,1]>(x, k, b)"),
    (
        f"{IMAGE}, k = ~4,2,3,2",
        "Conv<group=2, pads=[0,2,3,1], strides=[2,1], dilations=[1,2]>(x, k)",
    ),
    (f"{IMAGE}, k = ~4,4,4,3", 'Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, k)'),
    ("float[n,4,h] x, k = ~4,4,5", "Conv(x, k)"),
    (
        f"{IMAGE}, k = ~4,2,4,3",
        "ConvTranspose<strides=[2,3], pads=[1,0,1,1], output_padding=[0,1]>(x, k)",
    ),
    (IMAGE, "MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)"),
    (IMAGE, "AveragePool<kernel_shape=[3,2], pads=[1,1,1,0]>(x)"),
    (
        IMAGE,
        "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], count_include_pad=1>(x)",
    ),
    (IMAGE, 'LpPool<kernel_shape=[2,3], auto_pad="SAME_UPPER">(x)'),
    *(
        (f"{X}, p = [0,2,0,0,1,3]", f'Pad<mode="{mode}">(x, p)')
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    (f"{X}, p = [-1,2], c = 1.5, a = [1]", "Pad(x, p, c, a)"),
    *(
        (f"{IMAGE}, s = [1.,1.,2.,3.]", f"Resize<{options}>(x, , s)")
        for options in (
            'mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"',
            'mode="nearest"',
            'mode="linear"',
            'mode="cubic", coordinate_transformation_mode="pytorch_half_pixel"',
            'mode="linear", coordinate_transformation_mode="align_corners"',
        )
    ),
    (f"{X}, s = [1,-3], e = [-1,9999], a = [1,2], t = [2,1]", "Slice(x, s, e, a, t)"),
    (IMAGE, "DepthToSpace<blocksize=2>(x)"),
    (IMAGE, "SpaceToDepth<blocksize=2>(x)"),
    ("float[n,h,12] x, s = [0,0,4,3]", "Reshape(x, s)"),
    ("float[n,h,12] x, s = [-1,12]", "Reshape(x, s)"),
    (IMAGE, "Flatten<axis=2>(x)"),
    ("float[n,1,h] x, a = [1]", "Squeeze(x, a)"),
    (X, "Unsqueeze<axes=[1]>(x)", 11),
    (X, "Transpose<perm=[1,2,0]>(x)"),
    (X, "Transpose(x)"),
    ("float[h,1] x, s = [4,1,6]", "Expand(x, s)"),
    ("s = [4,6]", "ConstantOfShape(s)"),
    (f"{X}, r = [1,2,1]", "Tile(x, r)"),
    (f"{X}, float[n,3,w] b", "Concat<axis=1>(x, b, x)"),
    (f"{IMAGE}, s = [1,3]", "y, second = Split<axis=1>(x, s)"),
    ("float[n,4,w] x, int64[h,2] i", "Gather<axis=1>(x, i)"),
]


def model_of(inputs, node, opset=20):
    """The node, with an Identity behind each result: a loop needs a value inside it."""
    node = node if " = " in node else f"y = {node}"
    results = node.split(" = ")[0].split(", ")
    given, constants = [], []
    for item in inputs.split(", "):
        name, _, text = item.partition(" = ")
        if not text:
            given.append(item)
            continue
        if text[0] == "~":
            array = np.random.default_rng(1).normal(size=np.atleast_1d(eval(text[1:])))
        else:
            array = np.uint8(text[3:]) if text.startswith("u8:") else np.array(eval(text))
        array = array.astype(np.float32) if array.dtype == float else array
        constants.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    copies = " ".join(f"{y}_out = Identity({y})" for y in results)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> '
        f"g ({', '.join(given)}) => () {{{node} {copies}}}"
    )
    model.graph.initializer.extend(constants)
    for name in results:
        model.graph.output.add(name=f"{name}_out")
    return model


def test_every_rule_has_a_case():
    tested = {re.match(r"(.* = )?([\w.]+)", case[1])[2] for case in CASES}
    assert tested == set(rules.RULES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[1])
def test_a_rule_holds_in_the_real_kernel(case):
    model = model_of(*case)
    node, *ends = (node for node in model.graph.node)
    for at, each in enumerate(model.graph.node):
        each.name = f"node{at}"
    cuttable = planned(model, SAMPLE)
    names = [each.name for each in model.graph.node]
    if not cuttable.groups:  # a constant is never cut, so give the node a shape that is not one
        model.graph.ClearField("initializer")
        model.graph.input.append(onnx.helper.make_tensor_value_info("x", 1, ["n", "h"]))
        model.graph.node.insert(0, onnx.helper.make_node("Shape", ["x"], ["s"]))
        cuttable = planned(model, SAMPLE)
    term = cuttable.rules[node.name].output
    dims = [dim for dim, label in enumerate(term) if label != "_"]
    assert dims
    for dim in dims:
        labels = ((op, group.rule.output[dim]) for op, group in cuttable.groups.items())
        built = build(cuttable, (LoopCut(tuple(labels), 3),), 1)
        assert [sorted(loop.ops) for loop in built.loops] == [names]
        assert assert_same(model, built.proto, SIZES, fused=False) >= 2
        # One part would be right too, so make sure that a larger input is really cut.
        assert kernel_runs(built.proto, feeds_for(model, LARGER), False)["Identity"] >= 2 * (
            len(ends) + 1
        )


def random_cuts(cuttable, rng, count):
    """Yield sections that the core may choose, some with a second cut inside."""
    stretch = to_stretch(cuttable.graph, cuttable.graph.frozen().given)
    sections = [
        inside
        for region in regions_of(stretch, 1)
        for span in sections_of(stretch, region)
        if (inside := within(stretch, region, *span))
    ]

    def cut(section, inner=()):
        labels = tuple((stretch.steps[at].op.name, label) for at, label in section.items())
        return LoopCut(labels, int(rng.integers(2, 7)), inner)

    weights = np.array([len(section) ** 2 for section in sections])
    for at in rng.choice(len(sections), count, p=weights / weights.sum()) if sections else ():
        nested = [other for other in sections if other.keys() <= sections[at].keys()]
        yield (cut(sections[at], (cut(nested[rng.integers(len(nested))]),) * rng.integers(2)),)


def check_random_cuts(model, sizes, seed):
    """Return the number of loops that were tested."""
    if not assert_same(model, model, sizes[:1]):
        return 0
    cuttable, loops = planned(model, sizes[0]), 0
    for cuts in random_cuts(cuttable, np.random.default_rng(seed), 3):
        built = build(cuttable, cuts, 1)
        assert_same(model, built.proto, sizes, fused=seed % 2)
        loops += len(built.loops)
    return loops


def image_sizes(seed):
    rng = np.random.default_rng(seed)
    sizes = [(2, 48, 12), (1, 1, 1), (3, 96, 16), *rng.integers(1, (4, 70, 20), (4, 3)).tolist()]
    sizes.append((1, *rng.integers(1, 8, 2).tolist()))
    return [dict(zip(("batch", "height", "width"), size, strict=True)) for size in sizes]


def token_sizes(seed):
    first = [(6, 6, 6, 6), (4, 12, 1, 12), (1, 9, 1, 1), (3, 8, 3, 8)][seed % 4]
    others = [
        (1, 1, 1, 1),
        (7, 13, 7, 13),
        (7, 13, 1, 13),
        (5, 5, 5, 1),
        (9, 2, 1, 1),
        (1, 1, 3, 4),
    ]
    names = ("batch", "length", "rows", "columns")
    return [dict(zip(names, size, strict=True)) for size in (first, *others)]


@pytest.mark.parametrize("first", range(0, 30, 5))
def test_any_cut_of_random_convolutions_is_right_at_any_size(first):
    seeds = range(first, first + 5)
    assert sum(check_random_cuts(random_images(n), image_sizes(n), n) for n in seeds) >= 5


@pytest.mark.parametrize("first", range(0, 20, 5))
def test_any_cut_of_random_token_models_is_right_at_any_size(first):
    seeds = range(first, first + 5)
    assert sum(check_random_cuts(random_tokens(n), token_sizes(n), n) for n in seeds) >= 5
