"""Small TFLite models, written with the schema's object API, and the real runtime to run them."""

import os
import random
import re
import tempfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as fb
from tflite_micro import runtime


class Net:
    """One subgraph under construction. `Net(parent)` is a further subgraph of the same model."""

    def __init__(self, parent=None):
        self.model = parent.model if parent else fb.ModelT()
        if not parent:
            self.model.version, self.model.buffers = 3, [fb.BufferT()]
            self.model.subgraphs, self.model.operatorCodes, self.model.metadata = [], [], []
        self.graph = fb.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.handle = None
        self.number = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    def buffer(self, content):
        self.model.buffers.append(fb.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, shape, dtype="float32", scale=None, **fields):
        tensor = fb.TensorT(shape=list(shape), type=getattr(fb.TensorType, dtype.upper()), **fields)
        tensor.name = f"t{len(self.graph.tensors)}"
        if scale:
            tensor.quantization = fb.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *args, **kwargs):
        self.graph.inputs.append(self.tensor(*args, **kwargs))
        return self.graph.inputs[-1]

    def constant(self, values, dtype="float32", scale=None):
        values = np.asarray(values, dtype)
        return self.tensor(values.shape, dtype, scale, buffer=self.buffer(values.tobytes()))

    def weights(self, *shape, dtype="float32"):
        values = np.random.default_rng(len(self.model.buffers)).normal(size=shape)
        if dtype == "float32":
            return self.constant(values / shape[-1] ** 0.5)
        return self.constant(values * 30, dtype, 0.01)

    def shape(self, tensor):
        return self.graph.tensors[tensor].shape

    def op(self, kind, inputs, output=None, options=None):
        """Add an operator and return `output`: a tensor, a list of them, or None."""
        number = getattr(fb.BuiltinOperator, kind, fb.BuiltinOperator.CUSTOM)
        code = fb.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
        if number == fb.BuiltinOperator.CUSTOM:
            code.customCode = kind
        self.model.operatorCodes.append(code)
        outputs = output if isinstance(output, list) else [] if output is None else [output]
        op = fb.OperatorT(len(self.model.operatorCodes) - 1, list(inputs), outputs)
        if options:
            op.builtinOptions = options
            op.builtinOptionsType = getattr(fb.BuiltinOptions, type(options).__name__[:-1])
        self.graph.operators.append(op)
        return output

    def dense(self, x, width):
        inputs = [x, self.weights(width, self.shape(x)[-1]), -1]
        return self.op(
            "FULLY_CONNECTED", inputs, self.tensor([1, width]), fb.FullyConnectedOptionsT()
        )

    def add(self, a, b):
        return self.op("ADD", [a, b], self.tensor(self.shape(a)), fb.AddOptionsT())

    def svdf(self, x):
        """A filter whose history is a variable tensor."""
        history = self.tensor([1, 8 * 3], isVariable=True)
        inputs = [
            x,
            self.weights(8, self.shape(x)[1]),
            self.weights(8, 3),
            self.weights(8),
            history,
        ]
        return self.op("SVDF", inputs, self.tensor([1, 8]), fb.SVDFOptionsT(1))

    def exchange(self, x):
        """Store `x` in a resource variable and return what it held. Only the order says so."""
        if self.handle is None:
            setup = Net(self)
            setup.op("ASSIGN_VARIABLE", [setup.variable(), setup.weights(*self.shape(x))])
            self.op("CALL_ONCE", [], None, fb.CallOnceOptionsT(setup.number))
            self.handle = self.variable()
        old = self.op("READ_VARIABLE", [self.handle], self.tensor(self.shape(x)))
        self.op("ASSIGN_VARIABLE", [self.handle, x])
        return old

    def variable(self):
        return self.op("VAR_HANDLE", [], self.tensor([], "resource"), fb.VarHandleOptionsT("", "v"))

    def choose(self, x, then, otherwise):
        inputs = [self.dense(x, 1), self.constant([[0]])]
        negative = self.op("LESS", inputs, self.tensor([1, 1], "bool"))
        options = fb.IfOptionsT(then.number, otherwise.number)
        return self.op("IF", [negative, x], self.tensor(self.shape(x)), options)

    def loop(self, x, build):
        """Apply `build(body, x)` three times."""
        test, body = Net(self), Net(self)
        count, _ = test.input([1]), test.input(self.shape(x))
        test.graph.outputs = [
            test.op("LESS", [count, test.constant([3])], test.tensor([1], "bool"))
        ]
        count, value = body.input([1]), body.input(self.shape(x))
        body.graph.outputs = [body.add(count, body.constant([1])), build(body, value)]
        outputs = [self.tensor([1]), self.tensor(self.shape(x))]
        options = fb.WhileOptionsT(test.number, body.number)
        return self.op("WHILE", [self.constant([0]), x], outputs, options)[1]

    def fan(self, x, branches=4, width=256):
        """All the wide tensors are made before any is used up: the worst order."""
        wide = [self.dense(x, width) for _ in range(branches)]
        total, *others = [self.dense(tensor, self.shape(x)[-1]) for tensor in wide]
        for other in others:
            total = self.add(total, other)
        return total

    def add_metadata(self, name, content):
        self.model.metadata.append(fb.MetadataT(name, self.buffer(content)))

    def add_plan(self, offsets):
        words = np.array([0, 1, len(offsets), *offsets], "<i4")
        self.add_metadata("OfflineMemoryAllocation", words.tobytes())

    def finish(self, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def fan_net():
    net = Net()
    net.graph.outputs = [net.fan(net.input([1, 8]))]
    return net


def fan_model():
    net = fan_net()
    return net.finish(*net.graph.outputs)


def unpack(data):
    return fb.ModelT.InitFromPackedBuf(data, 0)


def run_micro(data, invocations=3, arena_size=8 << 20):
    """Return the outputs' bytes over several invocations, the arena's head and its total."""
    main = unpack(data).subgraphs[0]
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_size)
    rng, outputs = np.random.default_rng(1), []
    for _ in range(invocations):
        for n in range(len(main.inputs)):
            details = interpreter.get_input_details(n)
            values = rng.normal(size=details["shape"])
            scale = 1 if details["dtype"] == np.float32 else 30
            interpreter.set_input(np.asarray(values * scale).astype(details["dtype"]), n)
        interpreter.invoke()
        outputs += [interpreter.get_output(n).tobytes() for n in range(len(main.outputs))]
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        interpreter.print_allocations()
        os.dup2(stderr, 2)
        os.close(stderr)
        log.seek(0)
        figures = dict(re.findall(rb"Arena allocation (\w+) (\d+)", log.read()))
    return outputs, int(figures[b"head"]), int(figures[b"total"])


def random_model(seed):
    """Dense layers, with scratch buffers, state, branches and loops among them."""
    rng, net = random.Random(seed), Net()

    def grow(net, pool, count, depth):
        for _ in range(count):
            x = rng.choice(pool[-4:] if rng.random() < 0.6 else pool)
            same = [t for t in pool if net.shape(t) == net.shape(x)]
            kind = rng.choice("dddddaansmvw" + "il" * (depth < 2))
            if kind == "a":
                pool.append(net.add(x, rng.choice(same)))
            elif kind == "n":
                pool.append(net.op("ADD_N", [x, *rng.choices(same, k=5)], net.tensor(net.shape(x))))
            elif kind == "s" and net.shape(x)[1] % 2 == 0:
                halves = [net.tensor([1, net.shape(x)[1] // 2]) for _ in range(2)]
                axis = net.constant([1], "int32")
                pool += net.op("SPLIT", [axis, x], halves, fb.SplitOptionsT(2))
            elif kind == "m":
                inputs = [x, net.constant([1], "int32")]
                pool.append(net.op("MEAN", inputs, net.tensor([1, 1]), fb.ReducerOptionsT(True)))
            elif kind == "v" and not depth:  # the runtime crashes on one in a subgraph
                pool.append(net.svdf(x))
            elif kind == "w" and not depth:
                pool.append(net.exchange(net.dense(x, 4)))
            elif kind in "il":
                x = net.dense(x, 8)
                if kind == "l":
                    pool.append(net.loop(x, lambda body, y: chain(body, y, depth + 1)))
                else:
                    pool.append(net.choose(x, branch(net, depth + 1), branch(net, depth + 1)))
            else:
                pool.append(net.dense(x, rng.choice([3, 8, 8, 20, 64, 200])))
        return pool

    def chain(net, x, depth):
        pool = grow(net, [x], rng.randint(1, 5), depth)
        return net.add(net.dense(pool[-1], 8), net.dense(rng.choice(pool), 8))

    def branch(parent, depth):
        body = Net(parent)
        body.graph.outputs = [chain(body, body.input([1, 8]), depth)]
        return body

    pool = [net.input([1, rng.choice([4, 8, 100])]) for _ in range(rng.randint(1, 2))]
    inputs = len(pool)
    grow(net, pool, rng.randint(4, 16), 0)
    read = {n for op in net.graph.operators for n in op.inputs}
    return net.finish(*(n for n in pool[inputs:] if n not in read or rng.random() < 0.1))
