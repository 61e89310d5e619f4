"""Small ONNX models, and the real runtime's account of their memory."""

import json
import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from linearize.adapters.onnx import session


def value(name, shape=None, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


class Net:
    """A graph under construction. A body takes another `prefix`, and may name outer values."""

    def __init__(self, prefix="v"):
        self.prefix, self.nodes, self.inputs, self.initializers = prefix, [], [], []

    def input(self, name, shape, kind=TensorProto.FLOAT):
        self.inputs.append(value(name, shape, kind))
        return name

    def constant(self, array):
        name = f"{self.prefix}_w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def weights(self, *shape):
        values = np.random.default_rng(len(self.initializers)).normal(size=shape)
        return self.constant(np.float32(values / shape[0] ** 0.5))

    def op(self, kind, *inputs, outputs=1, **attributes):
        name = f"{self.prefix}{len(self.nodes)}"
        made = [name] if outputs == 1 else [f"{name}_{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, made, name, **attributes))
        return name if outputs == 1 else made

    def dense(self, x, width, new_width):
        return self.op("MatMul", x, self.weights(width, new_width))

    def fan(self, x, branches=4):
        """Each wide value is used late, so that the file's order and the default one are bad."""
        wide = [self.dense(x, 8, 512) for _ in range(branches)]
        narrow = [self.dense(tensor, 512, 8) for tensor in wide]
        others = [self.op("ReduceMax", tensor, axes=[1]) for tensor in wide]
        return self.op("Add", self.op("Sum", *narrow), self.op("Max", *others))

    def graph(self, *outputs):
        outputs = [value(output) if isinstance(output, str) else output for output in outputs]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, outputs, self.initializers)

    def model(self, *outputs, opset=17):
        opsets = [helper.make_opsetid("", opset)]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=9)


def fan_model(batch=16):
    net = Net()
    return net.model(net.fan(net.input("x", [batch, 8])))


def inception_model(blocks=2):
    net = Net()
    x = net.input("x", [1, 16, 24, 24])
    for _ in range(blocks):
        wide = [net.op("Conv", x, net.weights(width, 16, 1, 1)) for width in (32, 96, 64)]
        ends = [
            net.op("Conv", net.op("Relu", y), net.weights(16, width, 3, 3), pads=[1] * 4)
            for y, width in zip(wide, (32, 96, 64), strict=True)
        ]
        x = net.op(
            "Tanh", net.op("Add", net.op("Add", ends[0], ends[1]), net.op("Add", ends[2], x))
        )
    return net.model(x)


def random_model(seed):
    """Views, in-place kernels, computed shapes, absent inputs and captures, on 64 rows."""
    rng, net = random.Random(seed), Net()
    widths = {net.input("x", ["batch", 8]): 8}
    for _ in range(rng.randint(5, 25)):
        x = rng.choice(list(widths)[-4:] if rng.random() < 0.5 else list(widths))
        width, kind = widths[x], rng.choice("dddddaauurcspik")
        twin = rng.choice([name for name in widths if widths[name] == width])
        if kind == "a":
            widths[net.op(rng.choice(["Add", "Mul", "Max"]), x, twin)] = width
        elif kind == "u":
            widths[net.op(rng.choice(["Relu", "Tanh", "Softmax", "Neg", "Identity"]), x)] = width
        elif kind == "r":
            flat = net.op("Reshape", x, net.constant(np.int64([-1])))
            widths[net.op("Reshape", net.op("Sigmoid", flat), net.op("Shape", twin))] = width
        elif kind == "c":
            other = rng.choice(list(widths))
            widths[net.op("Concat", x, other, axis=1)] = width + widths[other]
        elif kind == "s" and width % 2 == 0:
            widths.update(dict.fromkeys(net.op("Split", x, outputs=2, axis=1), width // 2))
        elif kind == "p":
            widths[net.op("Clip", x, "", net.constant(np.float32(0.5)))] = width
        elif kind == "i":
            then, otherwise = (Net(f"{side}{len(net.nodes)}_") for side in "te")
            positive = net.op("Greater", net.op("ReduceSum", x), net.constant(np.float32(0)))
            bodies = {
                "then_branch": then.graph(then.op("Add", then.op("Neg", x), twin)),
                "else_branch": otherwise.graph(otherwise.op("Abs", twin)),
            }
            widths[net.op("If", positive, **bodies)] = width
        else:
            new_width = rng.choice([2, 8, 8, 32, 256])
            widths[net.dense(x, width, new_width)] = new_width
    read = {name for node in net.nodes for name in node.input}
    return net.model(*(n for n in list(widths)[1:] if n not in read or rng.random() < 0.1))


def noise(*shape):
    return np.float32(np.random.default_rng(7).normal(size=shape))


def profile(model, feeds, *, default=False):
    """Return the outputs' bytes, the peak above the weights and the nodes' names as they ran."""
    options = ort.SessionOptions()
    options.enable_profiling, options.log_severity_level, options.intra_op_num_threads = True, 4, 1
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = os.path.join(folder, "profile")
        if default:
            source = model if isinstance(model, Path) else model.SerializeToString()
            opened = ort.InferenceSession(source, options)
        else:
            opened = session(model, options)
        outputs = [output.tobytes() for output in opened.run(None, feeds)]
        events = json.loads(Path(opened.end_profiling()).read_text())
    events = [event for event in events if event["name"].endswith("_kernel_time")]
    if sys.version_info < (3, 11) and "mem_bytes_requested_in_use" not in events[0]["args"]:
        pytest.skip("the releases of ONNX Runtime for Python 3.10 report no allocations")
    used = [int(event["args"]["mem_bytes_requested_in_use"]) for event in events]
    weights = used[0] - int(events[0]["args"]["mem_requested_in_use_delta"])
    names = [event["name"].removesuffix("_kernel_time") for event in events]
    return outputs, max(used) - weights, names
