"""Graphs of about `ops` ops, listed in the order that a framework would run them."""

import math
import random

from linearize.graph import Graph

_MB = 1_000_000


def chain(ops: int = 100) -> Graph:
    """Each op reads the one before, so there is only one order."""
    graph = Graph("chain")
    last = graph.add_tensor("input", _MB)
    for at in range(ops):
        last = graph.add_op(f"step{at}", [last], size=_MB, type="step")
    graph.add_output(last)
    return graph


def caterpillar(ops: int = 100) -> Graph:
    """A chain of products, each fed by a matrix of its own. The matrices are listed first."""
    graph = Graph("caterpillar")
    last, *legs = (
        graph.add_op(f"random{at}", size=_MB, type="random") for at in range(ops // 2 + 1)
    )
    for at, leg in enumerate(legs):
        last = graph.add_op(f"matmul{at}", [last, leg], size=_MB, type="matmul")
    graph.add_output(last)
    return graph


def tree(ops: int = 255, seed: int = 0) -> Graph:
    """A reduction of chunks of unequal size, two to four at a time, listed level by level."""
    rng, graph = random.Random(seed), Graph("tree")
    level = [
        graph.add_op(f"load{at}", size=rng.randint(1, 8) * _MB, type="load")
        for at in range(max(1, 2 * ops // 3))
    ]
    while len(level) > 1:
        above, at = [], 0
        while at < len(level):
            parts = level[at : (at := at + rng.randint(2, 4))]
            size = rng.randint(1, 4) * _MB
            above.append(graph.add_op(f"sum{len(graph)}", parts, size=size, type="sum"))
        level = above
    graph.add_output(*level)
    return graph


def stencil(ops: int = 600, sweeps: int = 3) -> Graph:
    """Sweeps over a square of blocks, each reading its four neighbours; then their total."""
    side = max(1, math.isqrt(ops // (sweeps + 2)))
    cells = [(row, column) for row in range(side) for column in range(side)]
    graph = Graph("stencil")
    grid = {(r, c): graph.add_op(f"load_{r}_{c}", size=_MB, type="load") for r, c in cells}
    for sweep in range(sweeps):
        before, grid = grid, {}
        for r, c in cells:
            near = ((r, c), (r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1))
            inputs = [before[cell] for cell in near if cell in before]
            grid[r, c] = graph.add_op(f"sweep{sweep}_{r}_{c}", inputs, size=_MB, type="sweep")
    sums = [graph.add_op(f"sum_{r}_{c}", [grid[r, c]], size=8, type="sum") for r, c in cells]
    graph.add_output(graph.add_op("total", sums, size=8, type="sum"))
    return graph


def training_step(ops: int = 200, seed: int = 0) -> Graph:
    """A residual network's forward pass, its backward pass and then every update, in place."""
    rng, graph = random.Random(seed), Graph("training_step")
    stream = graph.add_tensor("batch", _MB)

    def op(name: str, kind: str, inputs: list[object], size: int, cost: int = 1) -> object:
        return graph.add_op(f"{name}.{kind}", inputs, size=size, type=kind, cost=cost)

    blocks = []
    for at in range(max(1, ops // 12)):
        name, width = f"block{at}", rng.randint(1, 4)
        up, down = (
            graph.add_tensor(f"{name}.{part}", 2 * width * _MB, persistent=True)
            for part in ("up.weight", "down.weight")
        )
        wide = op(f"{name}.up", "matmul", [stream, up], width * _MB, 50 * width)
        active = op(name, "gelu", [wide], width * _MB, width)
        narrow = op(f"{name}.down", "matmul", [active, down], _MB, 50 * width)
        blocks.append((name, width, up, down, stream, wide, active))
        stream = op(name, "add", [stream, narrow], _MB)
    graph.add_output(op("head", "loss", [stream], 4))
    flow, updates = op("head", "loss_grad", [stream], _MB), []
    for name, width, up, down, stream, wide, active in reversed(blocks):
        size, cost = width * _MB, 50 * width
        into_active = op(f"{name}.down", "input_grad", [flow, down], size, cost)
        of_down = op(f"{name}.down", "weight_grad", [flow, active], 2 * size, cost)
        into_wide = op(name, "gelu_grad", [into_active, wide], size, width)
        into_stream = op(f"{name}.up", "input_grad", [into_wide, up], _MB, cost)
        of_up = op(f"{name}.up", "weight_grad", [into_wide, stream], 2 * size, cost)
        flow = op(name, "add_grad", [flow, into_stream], _MB)
        updates += [(down, of_down, into_active), (up, of_up, into_stream)]
    graph.add_output(flow)
    for weight, gradient, last_reader in updates:
        graph.add_op(
            f"{weight}.update",
            [weight, gradient],
            alias_of=weight,
            after=[last_reader],
            type="update",
            recomputable=False,
        )
    return graph


def layered(ops: int = 100, seed: int = 0) -> Graph:
    """Random layers, each about the square root of `ops` wide, with a few skip connections."""
    rng, graph = random.Random(seed), Graph("layered")
    width = max(1, math.isqrt(ops))
    layers: list[list[object]] = []
    while len(graph) < ops:
        layer = []
        for _ in range(min(ops - len(graph), rng.randint((width + 1) // 2, 3 * width // 2))):
            sources = layers[-1:] * rng.randint(1, 3)
            if layers and rng.random() < 0.15:
                sources.append(rng.choice(layers[-4:]))
            inputs = list(dict.fromkeys(map(rng.choice, sources)))
            layer.append(graph.add_op(f"op{len(graph)}", inputs, size=rng.randint(1, 1000) * 1000))
        layers.append(layer)
    graph.add_output(*(op for layer in layers[-1:] for op in layer))
    return graph
