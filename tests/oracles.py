"""Seeded small graphs, and the memory model and the optimum computed the slow, plain way."""

import random
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest

from linearize import Graph

SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
FRAMEWORKS = {
    "ai_edge_litert", "dask", "distributed", "keras", "matplotlib", "onnx", "onnxruntime",
    "tensorflow", "tflite_micro", "torch", "transformers", "xarray",
}  # fmt: skip


def random_graph(seed, max_ops=9):
    """Aliases, workspaces, graph inputs, several outputs, control edges and ties all occur."""
    rng = random.Random(seed)
    sizes = rng.choice([range(20), range(1, 3), (1, 2, 4, 8, 64), range(1, 1000)])
    plain = rng.random() < 0.25
    fan_in = rng.choice([(0, 1, 1, 2), (0, 1, 2, 3), (0, 0, 1, 2)])
    graph, tensors = Graph(f"random_{seed}"), []
    for at in range(0 if plain else rng.randrange(3)):
        persistent = rng.random() < 0.2
        tensors.append(graph.add_tensor(f"x{at}", rng.choice(sizes), persistent=persistent))
    for at in range(rng.randint(max(1, max_ops // 2 - 3), max_ops)):
        inputs = rng.sample(tensors, min(len(tensors), rng.choice(fan_in)))
        outputs = [f"t{at}_{k}" for k in range(1 if plain else rng.choice((0, 1, 1, 1, 1, 2, 3)))]
        for name in outputs:
            if not plain and tensors and rng.random() < 0.2:
                # Now and then of a tensor that the op does not read, as the format allows.
                bases = inputs if inputs and rng.random() < 0.8 else tensors
                graph.add_tensor(name, alias_of=rng.choice(bases))
            else:
                graph.add_tensor(name, rng.choice(sizes))
        graph.add_op(
            f"op{at}",
            inputs,
            outputs,
            after=[f"op{rng.randrange(at)}"] if at and not plain and rng.random() < 0.15 else [],
            workspace=rng.choice(sizes) if not plain and rng.random() < 0.25 else 0,
            cost=rng.randint(1, 9),
        )
        tensors += outputs
    graph.add_output(*rng.sample(tensors, min(len(tensors), rng.randrange(4))))
    return graph


class Model:
    """The rules of the memory model on sets of done ops, held as bit masks."""

    def __init__(self, graph):
        self.ops = list(graph.ops.values())
        self.bit = {op.name: 1 << at for at, op in enumerate(self.ops)}
        maker = {tensor: self.bit[op.name] for op in self.ops for tensor in op.outputs}

        def root(name):
            while graph.tensors[name].alias_of is not None:
                name = graph.tensors[name].alias_of
            return name

        self.needs = {
            op.name: sum({maker.get(t, 0) for t in op.inputs} | {self.bit[o] for o in op.after})
            for op in self.ops
        }

        def places(names):
            return {graph.tensors[root(name)].may_alias or root(name) for name in names}

        if any(op.writes or op.effect for op in self.ops):
            for first, then in combinations(self.ops, 2):
                if (
                    "barrier" in (first.effect, then.effect)
                    or (first.effect and then.effect)
                    or places(first.writes) & places(then.inputs)
                    or places(first.inputs) & places(then.writes)
                ):
                    self.needs[then.name] |= self.bit[first.name]
        users = {root(name): 1 << len(self.ops) for name in graph.outputs}  # never done
        for op in self.ops:
            for name in map(root, (*op.inputs, *op.outputs)):
                users[name] = users.get(name, 0) | self.bit[op.name]
        self.storages = [
            (graph.tensors[name].size, maker.get(name, 0), mask)
            for name, mask in users.items()
            if not graph.tensors[name].persistent
        ]

    def ready(self, done):
        return [
            op
            for op in self.ops
            if not done & self.bit[op.name] and not self.needs[op.name] & ~done
        ]

    def step(self, done, op):
        started = done | self.bit[op.name]
        live = (s for s, maker, users in self.storages if not maker & ~started and users & ~done)
        return op.workspace + sum(live)


def slow_profile(graph, order):
    """The bytes of each step; fails on an invalid order."""
    model, done, steps = Model(graph), 0, []
    assert len(order) == len(graph.ops)
    for name in order:
        assert graph.ops[name] in model.ready(done)
        steps.append(model.step(done, graph.ops[name]))
        done |= model.bit[name]
    return steps


def optimum(graph):
    """The lowest peak of all orders, with no pruning."""
    model = Model(graph)

    @cache
    def best(done):
        peaks = (
            max(model.step(done, op), best(done | model.bit[op.name])) for op in model.ready(done)
        )
        return min(peaks, default=0)

    return best(0)
