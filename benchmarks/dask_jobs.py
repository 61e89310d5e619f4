"""Dask jobs of many shapes. `side` is the length of a square chunk, and sets the size of a job."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd


def _random(rows: int, columns: int, side: int, seed: int = 0) -> da.Array:
    return da.random.default_rng(seed).random((rows * side, columns * side), chunks=side)


class Discard:
    """Stands for a file that chunks are written to."""

    def __setitem__(self, index: object, chunk: np.ndarray) -> None:
        pass


def factor(side: int, blocks: int = 16) -> da.Array:
    x = _random(blocks, blocks, side)
    return da.linalg.cholesky(x + x.T + 2 * len(x) * da.eye(len(x), chunks=side), lower=True)


def cholesky_store(side: int) -> Any:
    return da.store(factor(side), Discard(), lock=False, compute=False)


def cholesky_sum(side: int) -> da.Array:
    return factor(side).sum().round(3)  # on a cluster, the last bit can differ between runs


def lu_solve(side: int) -> da.Array:
    x = _random(10, 10, side)
    return da.linalg.solve(x + len(x) * da.eye(len(x), chunks=side), _random(10, 1, side, 1)).sum()


def matmul(side: int) -> da.Array:
    return (_random(8, 8, side) @ _random(8, 8, side, 1)).sum()


def reduction(side: int) -> da.Array:
    return _random(24, 24, side).std(axis=0)


def anomaly(side: int) -> da.Array:
    x = _random(24, 12, side)
    return abs(x - x.mean(axis=0)).max(axis=0)


def quadratic_means(side: int) -> tuple[da.Array, ...]:
    u, v = _random(60, 3, side), _random(60, 3, side, 1)
    return (u * u).mean(axis=0), (v * v).mean(axis=0), (u * v).mean(axis=0)


def transpose_add(side: int) -> da.Array:
    x = _random(20, 20, side)
    return (x + x.T).sum()


def small_tasks(side: int) -> da.Array:
    """Chunks of 800 bytes at any size, so that nearly all the time goes into scheduling."""
    x = _random(side // 10, side // 10, 10)
    return (x + x.T).sum()


def rechunk(side: int) -> da.Array:
    rows = da.random.default_rng(0).random((16 * side, 8 * side), chunks=(side // 2, 2 * side))
    return rows.rechunk((4 * side, side // 4), method="tasks").max(axis=0)


def svd(side: int) -> tuple[da.Array, ...]:
    u, s, _ = da.linalg.svd(_random(80, 1, side))
    return abs(u).sum(), s


def svd_compressed(side: int) -> da.Array:
    return da.linalg.svd_compressed(_random(12, 8, side), k=side // 8, n_power_iter=1, seed=0)[1]


def _smooth(x: np.ndarray) -> np.ndarray:
    return (x + np.roll(x, 1, 0) + np.roll(x, -1, 0) + np.roll(x, 1, 1) + np.roll(x, -1, 1)) / 5


def overlap(side: int) -> da.Array:
    x = _random(10, 10, side)
    for _ in range(2):
        x = x.map_overlap(_smooth, depth=1, boundary="none")
    return x.sum()


def overlap_4d(side: int) -> da.Array:
    """Each chunk has up to 80 neighbours, so there are many tasks for the bytes."""
    edge = round(side**0.5)
    x = da.random.default_rng(0).random((8 * edge, 3 * edge, 2 * edge, edge), chunks=edge)
    return x.map_overlap(_smooth, depth=1, boundary="none").sum()


def _table(seed: int, rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"id": rng.integers(0, 40 * rows, rows), "value": rng.random(rows)})


def shuffle(side: int, method: str = "tasks") -> Any:
    table = dd.from_map(_table, range(40), rows=side * side // 2)
    return table.shuffle("id", shuffle_method=method).map_partitions(_largest).max()


def _largest(table: pd.DataFrame) -> pd.Series:
    return table.groupby("id").value.sum().nlargest(1)


def merge(side: int) -> Any:
    left = dd.from_map(_table, range(20), rows=side * side // 2)
    right = dd.from_map(_table, range(20, 40), rows=side * side // 2)
    return left.merge(right, on="id", shuffle_method="tasks").value_x.max()


def _block(seed: int, side: int) -> np.ndarray:
    return np.random.default_rng(seed).random((side, side))


def delayed_products(side: int) -> Any:
    """Sums of products of pairs of blocks, with no size known before the run."""
    left = [dask.delayed(_block)(seed, side) for seed in range(12)]
    right = [dask.delayed(_block)(seed, side) for seed in range(12, 24)]
    sums = [dask.delayed(sum)([dask.delayed(np.dot)(a, b) for b in right]) for a in left]
    return dask.delayed(max)([total.max() for total in sums])


def delayed_frames(side: int) -> Any:
    """A pipeline in which each frame is corrected by its difference from the one before."""
    frames = [dask.delayed(np.full)((2 * side, 2 * side), float(i)) for i in range(60)]
    roots = [dask.delayed(np.sqrt)(frame) for frame in frames]
    shifts = [dask.delayed(_shift)(*pair) for pair in pairwise(roots)]
    return [dask.delayed(_shift)(*pair) for pair in zip(frames[1:], shifts, strict=True)]


def _shift(a: np.ndarray, b: np.ndarray | float) -> float:
    return float((a - b).mean())


def delayed_sums(side: int) -> Any:
    """A tree of sums of integers: the least work that a task can do."""
    level = [dask.delayed(abs)(dask.delayed(int)(i)) for i in range(20 * side)]
    while len(level) > 1:
        level = [dask.delayed(sum)(level[i : i + 4]) for i in range(0, len(level), 4)]
    return level[0]


def _numbers(seed: int, count: int) -> list[int]:
    return np.random.default_rng(seed).integers(0, count, count).tolist()


def bag_distinct(side: int) -> Any:
    return (
        db.range(40, npartitions=40)
        .map(_numbers, side * side // 16)
        .flatten()
        .frequencies()
        .count()
    )


JOBS: dict[str, Callable[[int], Any]] = {
    job.__name__: job
    for job in (
        cholesky_store, cholesky_sum, lu_solve, matmul, reduction, anomaly, quadratic_means,
        transpose_add, small_tasks, rechunk, svd, svd_compressed, overlap, overlap_4d, shuffle,
        merge, delayed_products, delayed_frames, delayed_sums, bag_distinct,
    )
}  # fmt: skip
CLUSTER_JOBS = JOBS | {"p2p_shuffle": partial(shuffle, method="p2p")}
SIDES = {"delayed_sums": 40, "small_tasks": 200, "p2p_shuffle": 500}  # where not 256
