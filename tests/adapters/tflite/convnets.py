"""Networks of every operator that can be cut, in float or int8 with uneven zero points."""

import random

import numpy as np
from ai_edge_litert import schema_py_generated as fb

from tests.adapters.tflite.nets import Net

SAME, VALID = fb.Padding.SAME, fb.Padding.VALID


class ConvNet(Net):
    def __init__(self, dtype, seed=0):
        super().__init__()
        self.dtype, self.rng = dtype, random.Random(seed)
        self.numbers = np.random.default_rng(seed)

    def activation(self, shape, like=None, scale=0.04, zero=None):
        number = self.tensor(shape, self.dtype)
        if self.dtype == "int8":
            zero = self.rng.randint(-30, 30) if zero is None else zero
            own = fb.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
            self.graph.tensors[number].quantization = own if like is None else self.scales(like)
        return number

    def scales(self, tensor):
        return self.graph.tensors[tensor].quantization

    def image(self, *shape):
        self.graph.inputs.append(self.activation(shape))
        return self.graph.inputs[-1]

    def filter(self, x, shape, dim):
        """Return weights with a scale for each channel along `dim`, and their bias."""
        channels = shape[dim]
        spread, values = (np.prod(shape) / channels) ** -0.5, self.numbers.normal(size=shape)
        if self.dtype == "float32":
            return self.constant(values * spread), self.constant(self.numbers.normal(size=channels))
        weights = self.constant(np.clip(values * 40, -127, 127), "int8")
        bias = self.constant(self.numbers.integers(-300, 300, channels), "int32")
        scales = self.numbers.uniform(0.7, 1.3, channels).astype("f") * np.float32(spread / 40)
        for tensor, factor, axis in (weights, 1, dim), (bias, self.scales(x).scale[0], 0):
            self.graph.tensors[tensor].quantization = fb.QuantizationParametersT(
                scale=scales * np.float32(factor), zeroPoint=[0] * channels, quantizedDimension=axis
            )
        return weights, bias

    def slid(self, x, kernel, stride, dilation, padding, channels):
        batch, *sides, _ = self.shape(x)
        spans = [
            (k - 1) * d + 1 if padding == VALID else 1
            for k, d in zip(kernel, dilation, strict=True)
        ]
        sides = [(n - span) // s + 1 for n, span, s in zip(sides, spans, stride, strict=True)]
        return [batch, *sides, channels]

    def conv(self, x, channels, kernel=(1, 1), stride=(1, 1), dilation=(1, 1), padding=SAME):
        inputs = [x, *self.filter(x, (channels, *kernel, self.shape(x)[3]), 0)]
        output = self.activation(self.slid(x, kernel, stride, dilation, padding, channels))
        return self.op(
            "CONV_2D", inputs, output, fb.Conv2DOptionsT(padding, *stride[::-1], 0, *dilation[::-1])
        )

    def depthwise(self, x, times=1, kernel=(3, 3), stride=(1, 1), dilation=(1, 1), padding=SAME):
        channels = self.shape(x)[3] * times
        inputs = [x, *self.filter(x, (1, *kernel, channels), 3)]
        output = self.activation(self.slid(x, kernel, stride, dilation, padding, channels))
        options = fb.DepthwiseConv2DOptionsT(padding, *stride[::-1], times, 0, *dilation[::-1])
        return self.op("DEPTHWISE_CONV_2D", inputs, output, options)

    def pool(self, x, kind, kernel=(3, 3), stride=(2, 2), padding=SAME):
        shape = self.slid(x, kernel, stride, (1, 1), padding, self.shape(x)[3])
        options = fb.Pool2DOptionsT(padding, *stride[::-1], *kernel[::-1])
        return self.op(kind, [x], self.activation(shape, x), options)

    def pad(self, x, pairs, kind="PAD"):
        shape = [int(n) for n in np.sum(pairs, axis=1) + self.shape(x)]
        inputs = [x, self.constant(pairs, "int32")]
        if kind == "PADV2":
            inputs.append(self.constant([3], self.dtype))
            self.graph.tensors[inputs[2]].quantization = self.scales(x)
        return self.op(kind, inputs, self.activation(shape, x))

    def fully_connected(self, x, width, keep=True):
        *rows, depth = self.shape(x)
        output = self.activation([*rows, width] if keep else [int(np.prod(rows)), width])
        options = fb.FullyConnectedOptionsT(keepNumDims=keep)
        return self.op("FULLY_CONNECTED", [x, *self.filter(x, (width, depth), 0)], output, options)

    def binary(self, kind, a, b):
        shape = list(np.broadcast_shapes(self.shape(a), self.shape(b)))
        options = {
            "ADD": fb.AddOptionsT,
            "SUB": fb.SubOptionsT,
            "MUL": fb.MulOptionsT,
            "DIV": fb.DivOptionsT,
        }.get(kind)
        return self.op(kind, [a, b], self.activation(shape), options and options())

    def unary(self, kind, x, options=None):
        fixed = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}
        fixed["LOG_SOFTMAX"] = 1 / 16, 127
        return self.op(
            kind, [x], self.activation(self.shape(x), None, *fixed.get(kind, ())), options
        )

    def moved(self, kind, x, shape, *numbers, options=None):
        """An operator that only moves values, as its constant arguments say."""
        inputs = [x, *(self.constant(values, "int32") for values in numbers)]
        return self.op(kind, inputs, self.activation(shape, x), options)

    def concatenate(self, x, axis):
        shape = [n * (2 if dim == axis else 1) for dim, n in enumerate(self.shape(x))]
        return self.op(
            "CONCATENATION", [x, x], self.activation(shape, x), fb.ConcatenationOptionsT(axis)
        )


def random_convnet(seed):
    """Odd sizes, strides, dilations, both paddings and residual blocks."""
    net = ConvNet("int8" if seed % 3 else "float32", seed)
    rng = net.rng
    x = net.image(1, rng.choice([1, 13, 16, 21]), rng.choice([11, 18, 25]), rng.choice([1, 3, 4]))
    for _ in range(rng.randint(3, 7)):
        sides = net.shape(x)[1:3]
        kernel = [min(rng.randint(1, 4), (n + 1) // 2) for n in sides]
        stride = [rng.choice([1, 1, 2, 3]) if n > 8 else 1 for n in sides]
        dilation = [rng.choice([1, 1, 2]) for _ in sides]
        padding, kind = rng.choice([SAME, SAME, VALID]), rng.choice("cccddpprrazf")
        if kind == "c":
            x = net.conv(x, rng.choice([2, 5, 8]), kernel, stride, dilation, padding)
        elif kind == "d":
            x = net.depthwise(x, rng.choice([1, 1, 2]), kernel, stride, dilation, padding)
        elif kind == "p":
            x = net.pool(x, rng.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), kernel, stride, padding)
        elif kind == "r":
            inner = net.depthwise(net.conv(x, 7), 1, kernel, (1, 1), dilation)
            x = net.binary(rng.choice(["ADD", "MUL"]), x, net.conv(inner, net.shape(x)[3], kernel))
        elif kind == "z":
            x = net.pad(x, [(0, 0), *((rng.randint(0, 2), rng.randint(0, 2)) for _ in range(3))])
        elif kind == "f":
            x = net.fully_connected(x, 6)
        else:
            x = net.unary(rng.choice(["RELU", "HARD_SWISH", "TANH"]), x)
    return net.finish(x)


def bottleneck_net(dtype="int8", side=32):
    """Two wide blocks at full resolution, as the first layers of a MobileNet have."""
    net = ConvNet(dtype)
    x = net.conv(net.image(1, side, side, 1), 16, (3, 3))
    x = net.conv(net.depthwise(net.conv(net.depthwise(x), 32), stride=(2, 2)), 4)
    return net, x
