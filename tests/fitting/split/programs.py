"""Random integer programs with rules for cutting, and an interpreter for them and their parts."""

import random
from math import prod

import numpy as np

from linearize import Graph, Window


class Program:
    """A graph under construction, whose ops are named by their types' meanings in `run`."""

    def __init__(self):
        self.graph = Graph()

    def shape(self, tensor):
        return self.graph.tensors[tensor].shape

    def input(self, *shape, persistent=False):
        name = f"in{len(self.graph.tensors)}"
        return self.graph.add_tensor(name, 8 * prod(shape), shape=shape, persistent=persistent)

    def op(self, kind, inputs, shape, axes="", **fields):
        size = None if "alias_of" in fields else 8 * prod(shape)
        name, fields = f"{kind}{len(self.graph.ops)}", {"cost": prod(shape), **fields}
        return self.graph.add_op(
            name, inputs, size=size, shape=shape, axes=axes, type=kind, **fields
        )

    def matmul(self, x, width):
        rows, depth = self.shape(x)
        weight = self.input(depth, width, persistent=True)
        return self.op("einsum", [x, weight], (rows, width), "mk,kn->mn", cost=rows * depth * width)

    def mix(self, *xs):
        return self.op("mix", xs, self.shape(xs[0]), ",".join(["ab"] * len(xs)) + "->ab")

    def slide(self, x, size, stride=1, before=0, after=0):
        """A filter along the rows."""
        rows, width = self.shape(x)
        shape = (rows + before + after - size) // stride + 1, width
        return self.op("slide", [x], shape, "hc->hc", windows=[Window("h", size, stride, before)])


def random_program(seed):
    rng, program = random.Random(seed), Program()
    pool = [program.input(rng.choice([12, 17, 24]), rng.choice([4, 6]))]
    for _ in range(rng.randint(3, 12)):
        x = pool[-1] if rng.random() < 0.7 else rng.choice(pool)
        rows, width = shape = program.shape(x)
        same = [other for other in pool if program.shape(other) == shape]
        kind = rng.choice("mmxxxsssntrgwc")
        if kind == "m":
            pool.append(program.matmul(x, rng.choice([3, 4, 8])))
        elif kind == "s" and rows > 5:
            size = rng.randint(1, 4)
            before = rng.randrange(size)
            after = rng.choice([size - 1 - before, rng.randrange(size)])
            pool.append(program.slide(x, size, rng.choice([1, 1, 2, 3]), before, after))
        elif kind == "n":  # needs whole rows
            pool.append(program.op("center", [x], shape, "a_->a_"))
        elif kind == "t":
            pool.append(program.op("transpose", [x], (width, rows), "ab->ba", alias_of=x))
        elif kind == "r" and rows % 2 == 0:
            pool.append(program.op("fold", [x], (rows // 2, 2 * width), "a_->a_"))
        elif kind == "g":  # sums over the rows, as a weight's gradient does
            pool.append(program.op("einsum", [x, rng.choice(same)], (width, width), "ka,kb->ab"))
        elif kind == "w":
            program.graph.add_op(f"bump{len(program.graph.ops)}", [x], writes=[x], type="bump")
        elif kind == "c":
            after = [rng.choice(list(program.graph.ops))] if program.graph.ops else []
            pool.append(program.op("mix", [x], shape, "ab->ab", after=after))
        else:
            pool.append(program.mix(x, *rng.choices(same, k=rng.randint(0, 2))))
    program.graph.add_output(pool[-1], rng.choice(pool))
    return program.graph


def run(graph, order=None, tensor_origins=None):
    """Return the outputs. Views and writes share memory, as they would in a runtime."""
    made = {name for op in graph.ops.values() for name in op.outputs}
    values = {
        name: np.random.default_rng(int(name[2:])).integers(-9, 9, tensor.shape)
        for name, tensor in graph.tensors.items()
        if name not in made and tensor.shape is not None
    }

    def start(name):
        origin = (tensor_origins or {}).get(name)
        return np.array(getattr(origin and origin.steps[-1], "start", (0, 0)))

    def box(inner, outer):
        lows = start(inner) - start(outer)
        return tuple(map(slice, lows, lows + graph.tensors[inner].shape))

    for op in map(graph.ops.__getitem__, order or graph.ops):
        xs, name = [values[name] for name in op.inputs], next(iter(op.outputs), None)
        tensor = graph.tensors.get(name)
        if op.type == "bump":
            xs[0] += 1
            continue
        if op.type == "slice":
            result = xs[0][box(name, op.inputs[0])]
        elif op.type in ("place", "concatenate", "pad"):
            result = xs[0] if op.writes else np.zeros(tensor.shape, int)
            for piece in op.inputs[len(op.writes) :]:
                result[box(piece, name)] = values[piece]
        elif op.type == "add":
            result = np.add(*xs, out=xs[0] if op.writes else None)
        elif op.type == "einsum":
            result = xs[0] @ xs[1] if op.axes[1] == "k" else xs[0].T @ xs[1]
            result = np.add(xs[2], result, out=xs[2]) if op.writes else result
        elif op.type == "slide":
            (_, size, stride, before), rows = op.windows[0], tensor.shape[0]
            padded = np.pad(xs[0], [(before, rows * stride + size), (0, 0)])
            result = sum((at + 2) * padded[at::stride][:rows] for at in range(size))
        else:
            result = _SIMPLE[op.type](*xs)
        assert result.shape == tensor.shape, op
        values[name] = result if tensor.alias_of is not None else result.copy()
    return [values[name].tolist() for name in graph.outputs if name in values]


_SIMPLE = {
    "mix": lambda *xs: sum((at + 3) * x * x + x for at, x in enumerate(xs)) % 101,
    "center": lambda x: x - x.max(axis=1, keepdims=True),
    "transpose": lambda x: x.T,
    "fold": lambda x: x.reshape(len(x) // 2, -1),
}
