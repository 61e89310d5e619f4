"""Write task graphs of other shapes and sizes than the corpus has, for `linearize bench`.

python -m benchmarks.task_graphs FOLDER
"""

import argparse
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np

import linearize
from linearize import Graph, examples

_SIDE = 100  # of a chunk


def _blocks(*grid: int) -> Any:
    chunk = [_SIDE] * 2 + [1] * (len(grid) - 2)
    return da.random.random(tuple(np.multiply(grid, chunk)), chunks=tuple(chunk))


def _anomalies(days: int, groups: int, width: int) -> Any:
    x = _blocks(days, width)
    parts = [x.blocks[group::groups] for group in range(groups)]
    return da.stack([(part - part.mean(axis=0)).var(axis=0) for part in parts])


def _overlap(rows: int, columns: int, sweeps: int) -> Any:
    x = _blocks(rows, columns)
    for _ in range(sweeps):
        x = x.map_overlap(np.sqrt, depth=4, boundary="none")
    return x


def _cholesky(side: int) -> Any:
    return da.linalg.cholesky(_blocks(side, side) + da.eye(side * _SIDE, chunks=_SIDE), lower=True)


def _means(rows: int, columns: int) -> Any:
    u, v = _blocks(rows, columns), _blocks(rows, columns)
    return da.stack([(u * u).mean(axis=0), (v * v).mean(axis=0), (u * v).mean(axis=0)])


def _jobs(pick: Callable[[int, int], int]) -> Iterator[tuple[str, Any]]:
    side, inner = pick(6, 20), pick(4, 12)
    yield "matmul", _blocks(pick(4, 12), inner) @ _blocks(inner, pick(4, 12))
    yield "gram", (x := _blocks(pick(6, 20), pick(4, 8))).T @ x
    yield "cholesky", _cholesky(side)
    yield "lu", da.linalg.lu(_blocks(inner + 2, inner + 2))[1]
    yield "overlap", _overlap(pick(5, 14), pick(5, 14), pick(1, 3))
    yield "transpose_add", (x := _blocks(side, side)) + x.T
    yield "rechunk", _blocks(side, pick(6, 20)).rechunk((pick(20, 60), pick(200, 500)))
    yield "means", _means(pick(20, 100), pick(1, 4))
    yield "anomalies", _anomalies(pick(40, 90), pick(3, 12), pick(2, 5))
    yield "svd", da.linalg.svd_compressed(_blocks(inner + 4, pick(6, 14)), 5, n_power_iter=1)[0]
    yield "tsqr", da.linalg.tsqr(_blocks(pick(30, 150), 1))[0]
    yield "cumsum", _blocks(side, pick(6, 20)).cumsum(axis=0).cumsum(axis=1)
    yield "pairwise", ((x := _blocks(side, 1))[:, None, :] * x[None, :, :]).max(axis=2)
    yield "normalise", ((x := _blocks(side, pick(6, 20))) - x.mean(axis=1)[:, None]) / x.std(axis=0)


def _stored(array: Any) -> Graph:
    """The graph of writing the array out, chunk by chunk."""
    graph = linearize.prune(array.map_blocks(lambda x: x[(slice(1),) * x.ndim], dtype=float), None)
    document = graph.to_dict()
    for tensor in document["tensors"]:
        if tensor["name"] in document["outputs"]:
            tensor["size"] = 8
    return Graph.from_dict(document)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    for seed in range(args.seeds):
        rng = random.Random(seed)
        with dask.config.set(split_every=rng.choice([4, 8])):
            graphs = {name: _stored(array) for name, array in _jobs(rng.randint)}
        graphs["layered"] = examples.layered(rng.randint(200, 2000), seed)
        graphs["stencil"] = examples.stencil(rng.randint(500, 3000), rng.randint(1, 5))
        for name, graph in graphs.items():
            graph.name = f"{name}_{seed}"
            linearize.save(graph, args.folder / f"{graph.name}.json.gz")


if __name__ == "__main__":
    main()
