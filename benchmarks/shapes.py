"""Write shapes on which schedulers have failed their users, for `linearize bench`.

python -m benchmarks.shapes FOLDER [--ops N ...] [--shapes NAME ...] [--listings NAME ...]
"""

import argparse
import itertools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

import linearize
from linearize import Graph

Ops = list[tuple[list[int], int]]  # each op's inputs, and the size of its result
Shape = tuple[Ops, list[int]]  # with the outputs

LISTINGS = "given", "levels", "waves", "shuffled"
_FAN_IN = 4


def _add(ops: Ops, inputs: list[int], size: int) -> int:
    ops.append((inputs, size))
    return len(ops) - 1


def _reduce(ops: Ops, level: list[int], size: int) -> int:
    while len(level) > 1:
        level = [_add(ops, level[at : at + _FAN_IN], size) for at in range(0, len(level), _FAN_IN)]
    return level[0]


def three_means(count: int) -> Shape:
    """The means of u * u, v * v and u * v."""
    ops: Ops = []
    u, v = ([_add(ops, [], 100) for _ in range(count // 9)] for _ in range(2))
    means = []
    for sources in ((u,), (v,), (u, v)):
        products = [_add(ops, list(chunks), 100) for chunks in zip(*sources, strict=True)]
        means.append(_reduce(ops, [_add(ops, [product], 10) for product in products], 10))
    return ops, means


def statistics(count: int) -> Shape:
    """Five reductions of one array."""
    ops: Ops = []
    chunks = [_add(ops, [], 100) for _ in range(count // 8)]
    return ops, [_reduce(ops, [_add(ops, [c], 5) for c in chunks], 5) for _ in range(5)]


def both_axes(count: int) -> Shape:
    """The sums of a matrix's rows and those of its columns."""
    ops: Ops = []
    side = math.isqrt(count // 4)
    rows = [[_add(ops, [], 100) for _ in range(side)] for _ in range(side)]
    lines = [*rows, *zip(*rows, strict=True)]
    return ops, [_reduce(ops, [_add(ops, [chunk], 2) for chunk in line], 2) for line in lines]


def anomalies(count: int) -> Shape:
    """The variance of each of twelve interleaved groups of chunks, about the group's mean."""
    ops: Ops = []
    chunks = [_add(ops, [], 100) for _ in range(count // 5)]
    groups = [chunks[at::12] for at in range(12)]
    means = [_reduce(ops, [_add(ops, [c], 10) for c in group], 10) for group in groups]
    rests = [[_add(ops, [c, mean], 100) for c in g] for g, mean in zip(groups, means, strict=True)]
    return ops, [_reduce(ops, [_add(ops, [c], 10) for c in rest], 10) for rest in rests]


def all_pairs(count: int) -> Shape:
    """A large product of each pair of chunks, of which one number is kept."""
    ops: Ops = []
    chunks = [_add(ops, [], 10) for _ in range(math.isqrt(count // 2))]
    products = [_add(ops, sorted({x, y}), 1000) for x in chunks for y in chunks]
    return ops, [_reduce(ops, [_add(ops, [product], 1) for product in products], 1)]


def matmul(count: int) -> Shape:
    """A blocked matrix product that is written out."""
    ops: Ops = []
    side = range(round((count / 1.5) ** (1 / 3)))
    a, b = ([[_add(ops, [], 100) for _ in side] for _ in side] for _ in range(2))
    terms = [[_add(ops, [a[i][k], b[k][j]], 100) for k in side] for i in side for j in side]
    return ops, [_add(ops, [_reduce(ops, level, 100)], 0) for level in terms]


def late_gradients(count: int) -> Shape:
    """A training chain whose weight gradients, and their updates, are listed last."""
    ops: Ops = []
    forward = [_add(ops, [], 100)]
    for _ in range(count // 4):
        forward.append(_add(ops, forward[-1:], 100))
    backward = [_add(ops, forward[-1:], 100)]
    for saved in forward[:0:-1]:
        backward.append(_add(ops, [backward[-1], saved], 100))
    pairs = zip(backward, forward[-2::-1], strict=False)
    gradients = [_add(ops, list(pair), 60) for pair in pairs]
    return ops, [backward[-1], *(_add(ops, [gradient], 0) for gradient in gradients)]


SHAPES: dict[str, Callable[[int], Shape]] = {
    shape.__name__: shape
    for shape in (three_means, statistics, both_axes, anomalies, all_pairs, matmul, late_gradients)
}


def build(shape: str, count: int, listing: str = "given") -> Graph:
    """Ops are named by their place in the listing, so that the names tell a scheduler nothing."""
    ops, outputs = SHAPES[shape](count)
    order = np.arange(len(ops))
    if listing == "shuffled":
        order = np.random.default_rng(0).permutation(order)
    elif listing != "given":
        order = linearize.schedule(_listed(ops, outputs, order), method=listing).order
    return _listed(ops, outputs, np.array(order))


def _listed(ops: Ops, outputs: list[int], order: np.ndarray) -> Graph:
    place, listed = np.argsort(order), [ops[op] for op in order.tolist()]
    ends = np.cumsum([0, *(len(inputs) for inputs, _ in listed)])
    inputs = place[[op for inputs, _ in listed for op in inputs]]
    return Graph.from_arrays([size for _, size in listed], (ends, inputs), outputs=place[outputs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ops", nargs="+", type=int, default=[1000, 10_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--listings", nargs="+", choices=LISTINGS, default=LISTINGS)
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    for shape, count, listing in itertools.product(args.shapes, args.ops, args.listings):
        graph = build(shape, count, listing)
        graph.name = f"{shape}_{count}_{listing}"
        linearize.save(graph, args.folder / f"{graph.name}.json")


if __name__ == "__main__":
    main()
