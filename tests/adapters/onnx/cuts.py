"""Models that gain from cutting, and ways to run them and to cut them at will."""

import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

from linearize.adapters.onnx.cutting.planning import cuttable
from linearize.adapters.onnx.cutting.preparing import ShapeObserver
from linearize.adapters.onnx.model import OnnxModel
from tests.adapters.onnx.nets import Net, value


def feeds_for(model, dims):
    """Noise for floats, and small numbers for all else."""
    rng, feeds = np.random.default_rng(3), {}
    stored = {tensor.name for tensor in model.graph.initializer}
    for given in (given for given in model.graph.input if given.name not in stored):
        tensor = given.type.tensor_type
        shape = [
            dims[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
        ]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 4, shape)
        feeds[given.name] = np.asarray(numbers % 2 if dtype.kind == "b" else numbers, dtype)
    return feeds


def planned(model, dims):
    feeds = feeds_for(model, dims)
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    return cuttable(model, shapes, ShapeObserver(OnnxModel(model), feeds))


def opened(model, fused=True, profile=None):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not fused:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
    source = model if isinstance(model, Path) else model.SerializeToString()
    return ort.InferenceSession(source, options)


def kernel_runs(model, feeds, fused=True):
    """Count how often each type of kernel runs."""
    with tempfile.TemporaryDirectory() as folder:
        session = opened(model, fused, f"{folder}/profile")
        session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_text())
    return Counter(e["args"]["op_name"] for e in events if e["name"].endswith("_kernel_time"))


def assert_same(old, new, sizes, fused=True):
    """Compare two models at each of these sizes at which the old one runs. Return how many."""
    before, after, compared = opened(old, fused), opened(new, fused), 0
    for dims in sizes:
        feeds = feeds_for(old, dims)
        try:
            expected = before.run(None, feeds)
        except Exception:
            continue
        for a, b in zip(expected, after.run(None, feeds), strict=True):
            assert (a.shape, a.dtype) == (b.shape, b.dtype), dims
            a, b = a.astype(float), b.astype(float)
            scale = np.abs(a).max(initial=0, where=np.isfinite(a))
            np.testing.assert_allclose(b, a, rtol=0, atol=2e-5 * scale, err_msg=str(dims))
        compared += 1
    return compared


class Layers(Net):
    """Layers as PyTorch exports them to opset 17 and before, with shapes computed in the graph."""

    def ints(self, *numbers):
        return self.constant(np.int64(numbers))

    def number(self, number):
        return self.constant(np.float32(number))

    def length(self, x, dim):
        return self.op("Gather", self.op("Shape", x), self.ints(dim))

    def view(self, x, *rest):
        shape = self.op("Concat", self.length(x, 0), self.length(x, 1), self.ints(*rest), axis=0)
        return self.op("Reshape", x, shape)

    def norm(self, x, width):
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centred, self.number(2)), axes=[-1])
        deviation = self.op("Sqrt", self.op("Add", variance, self.number(1e-5)))
        scaled = self.op("Mul", self.op("Div", centred, deviation), self.weights(width))
        return self.op("Add", scaled, self.weights(width))

    def gelu(self, x):
        erf = self.op("Erf", self.op("Div", x, self.number(2**0.5)))
        return self.op(
            "Mul", self.op("Mul", x, self.op("Add", erf, self.number(1))), self.number(0.5)
        )

    def mlp(self, x, width, wide):
        hidden = self.op("Add", self.dense(x, width, wide), self.weights(wide))
        return self.dense(self.gelu(hidden), wide, width)

    def attention(self, x, width, heads, mask=None):
        q, k, v = (self.view(self.dense(x, width, width), heads, -1) for _ in range(3))
        q, v = (self.op("Transpose", y, perm=[0, 2, 1, 3]) for y in (q, v))
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 2, 3, 1]))
        scores = self.op("Div", scores, self.number(3))
        scores = self.op("Add", scores, mask) if mask else scores
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=3), v)
        return self.view(self.op("Transpose", mixed, perm=[0, 2, 1, 3]), width)

    def block(self, x, width, heads, mask=None):
        x = self.op("Add", x, self.attention(self.norm(x, width), width, heads, mask))
        return self.op("Add", x, self.mlp(self.norm(x, width), width, 8 * width))

    def conv(self, x, old, new, size=3, **attributes):
        attributes = attributes or {"pads": [size // 2] * 4}
        weights = self.constant(np.float32(self.normal(new, old, size, size) / size / old**0.5))
        return self.op("Conv", x, weights, self.weights(new), **attributes)

    def normal(self, *shape):
        return np.random.default_rng(len(self.initializers)).normal(size=shape)


def encoder(opset=17, batch="batch", length="length"):
    net = Layers()
    x = net.input("x", [batch, length, 16])
    mask = net.input("mask", [batch, 1, 1, length])
    return net.model(value(net.block(x, 16, 4, mask), [batch, length, 16]), opset=opset)


def decoder():
    """Tokens, learned positions, a causal mask made from the length, and one head."""
    net = Layers()
    tokens = net.input("tokens", ["batch", "length"], TensorProto.INT64)
    length = net.length(tokens, 1)
    positions = net.op("Slice", net.weights(400, 8), net.ints(0), length)
    x = net.op("Add", net.op("Gather", net.weights(4, 8), tokens), positions)
    zero, one = (net.constant(np.int64(n)) for n in (0, 1))
    steps = net.op("Range", zero, net.op("Squeeze", length, net.ints(0)), one)
    is_later = net.op("Greater", steps, net.op("Unsqueeze", steps, net.ints(1)))
    mask = net.op("Where", is_later, net.number(-1e9), net.number(0))
    return net.model(value(net.block(x, 8, 1, mask), ["batch", "length", 8]))


def convolutions(opset=17, batch="batch", height="height", width="width"):
    net = Layers()
    x = net.op("Relu", net.conv(net.input("x", [batch, 3, height, width]), 3, 32))
    x = net.op("Relu", net.op("Add", x, net.conv(net.op("Relu", net.conv(x, 32, 32)), 32, 32)))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return net.model(value(net.conv(x, 32, 4), [batch, 4, None, None]), opset=opset)


def random_images(seed):
    """Windows of every kind, residual sums, and changes of resolution, on four channels."""
    rng, net = random.Random(seed), Layers()
    made = [net.input("x", ["batch", 4, "height", "width"])]
    for _ in range(rng.randint(2, 7)):
        x, kind = made[-1], rng.choice("cccsrrptuzdkenb")
        size, pads = rng.randint(1, 4), [rng.randint(0, 2) for _ in range(4)]
        strides = [rng.choice([1, 1, 2, 3]), rng.choice([1, 2])]
        if kind == "c":
            x = net.conv(
                x, 4, 4, size, pads=pads, strides=strides, dilations=[rng.randint(1, 2), 1]
            )
        elif kind == "s":
            same = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
            x = net.conv(x, 4, 4, size, auto_pad=same, strides=strides)
        elif kind == "r":
            x = net.op("Add", x, net.conv(net.op("Tanh", x), 4, 4, rng.choice([1, 3, 5])))
        elif kind == "p":
            shape = {"kernel_shape": [size] * 2, "pads": [min(pad, size - 1) for pad in pads]}
            pool = rng.choice(["MaxPool", "AveragePool"])
            x = net.op(pool, x, **shape, strides=strides, ceil_mode=rng.randint(0, 1))
        elif kind == "t":
            shape = {"strides": strides, "pads": [pad % size for pad in pads]}
            x = net.op("ConvTranspose", x, net.weights(4, 4, size, size), **shape)
        elif kind == "u":
            scales = net.constant(np.float32([1, 1, rng.randint(1, 3), 2]))
            x = net.op("Resize", x, "", scales, mode=rng.choice(["nearest", "linear", "cubic"]))
        elif kind == "z":  # to the size of an earlier value, as a feature pyramid does
            coarse = net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
            x = net.op(
                "Add", x, net.op("Resize", coarse, "", "", net.op("Shape", x), mode="linear")
            )
        elif kind == "d":
            amounts = net.ints(0, 0, *pads[:2], 0, 0, *pads[2:])
            x = net.op("Pad", x, amounts, mode=rng.choice(["constant", "edge", "reflect"]))
        elif kind == "k":
            ends = net.ints(rng.choice([-1, -2, 2**63 - 1]))
            x = net.op("Slice", x, net.ints(pads[0]), ends, net.ints(2), net.ints(strides[0]))
        elif kind == "e":  # as tokens, and back
            tokens = net.op("Transpose", net.op("Reshape", x, net.ints(0, 4, -1)), perm=[0, 2, 1])
            tokens = net.op("Transpose", net.mlp(tokens, 4, 6), perm=[0, 2, 1])
            x = net.op("Reshape", tokens, net.op("Shape", x))
        elif kind == "n":
            x = net.op("Mul", x, net.op("ReduceMean", x, axes=[rng.randrange(4)]))
        else:
            x = net.op("DepthToSpace", net.conv(x, 4, 16, 1), blocksize=2)
        made.append(x)
    return net.model(made[-1], *(x for x in made[1:-1] if rng.random() < 0.15))


def random_tokens(seed):
    """Attention, merged dimensions, lengths as numbers, captures, and inputs that may broadcast."""
    rng, net = random.Random(seed), Layers()
    made = [net.input("x", ["batch", "length", 8])]
    other = net.input("other", ["rows", "columns", 8])
    for _ in range(rng.randint(2, 6)):
        x, twin, kind = made[-1], rng.choice(made), rng.choice("ammfflosicwe")
        if kind == "a":
            x = net.attention(x, 8, rng.choice([1, 2, 4]))
        elif kind == "m":
            x = net.op("Add", twin, net.mlp(net.norm(x, 8), 8, 12))
        elif kind == "f":
            rows = net.op("Reshape", x, net.ints(-1, 8))
            rows = net.op("Gemm", rows, net.weights(8, 8), net.weights(8), transB=1)
            x = net.op("Reshape", net.op("Tanh", rows), net.op("Shape", twin))
        elif kind == "l":
            length = net.op("Cast", net.length(net.op("Neg", x), rng.randrange(2)), to=1)
            x = net.op("Div", x, length)
        elif kind == "o":
            x = net.op("Mul", net.op("Sin", x), net.op("Cos", other))
        elif kind == "s":
            x = net.op("Softmax", x, axis=rng.randrange(3))
        elif kind == "i":
            then, otherwise = (Net(f"{side}{len(net.nodes)}_") for side in "te")
            bodies = {
                "then_branch": then.graph(then.op("Add", x, twin)),
                "else_branch": otherwise.graph(otherwise.op("Sub", x, twin)),
            }
            x = net.op("If", net.op("Greater", net.length(twin, 1), net.ints(4)), **bodies)
        elif kind == "c":
            halves = net.op("Split", net.op("Abs", x), outputs=2, axis=2)
            x = net.op("Concat", net.op("Neg", halves[1]), halves[0], axis=2)
        elif kind == "w":
            ones = net.op("ConstantOfShape", net.op("Shape", twin))
            mean = net.op("ReduceMean", x, axes=[rng.randrange(3)])
            x = net.op("Sum", x, ones, net.op("Expand", mean, net.op("Shape", x)))
        else:  # the same elements in another shape, whose dimensions match at some sizes only
            swapped = net.op("Concat", net.length(x, 1), net.length(x, 0), net.ints(8), axis=0)
            y = net.op("Softmax", net.op("Reshape", net.op("Tanh", x), swapped), axis=1)
            x = net.op("Reshape", y, net.op("Shape", x))
        made.append(x)
    return net.model(made[-1], *(x for x in made[1:-1] if rng.random() < 0.15))
