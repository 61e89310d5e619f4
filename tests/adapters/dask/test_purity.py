"""A task may run twice only if nothing speaks for an effect."""

import random
import time
from functools import partial

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from dask.base import unpack_collections

from linearize.adapters.dask import to_graph
from linearize.adapters.dask._compat import collections_to_expr, tasks_of

LOG, RNG = [], np.random.default_rng(0)


def smooth(x):
    return (x + np.roll(x, 1)) / 2


def logs(x):
    LOG.append(x)
    return x


def in_place(x):
    x += 1
    return x


def assigns(x):
    x[0] = 0
    return x


def imports(x):
    import os

    return x + os.getpid()


class Model:
    def predict(self, x):
        return x


PURE = {
    "ufunc": np.sqrt,
    "own": smooth,
    "nested": lambda x: smooth(x) * 2,
    "partial": partial(np.clip, a_min=0, a_max=1),
}
IMPURE = {
    "log": logs,
    "nested": lambda x: logs(x) * 2,
    "partial": partial(logs),
    "vectorized": np.vectorize(logs),
    "applied": partial(np.apply_along_axis, logs, 0),
    "in place": in_place,
    "assignment": assigns,
    "out": lambda x: np.add(x, 1, out=x),
    "global draw": lambda x: x + np.random.rand(),
    "python draw": lambda x: x + random.gauss(0, 1),
    "generator": lambda x: x + RNG.normal(),
    "clock": lambda x: x + time.time(),
    "print": lambda x: print(x) or x,
    "save": lambda x: np.save("x.npy", x) or x,
    "import": imports,
    "method": Model().predict,
}


def repeatable(job, **options):
    graph = to_graph(job, **options)
    made = (graph.tensors[key].alias_of or key for key in graph.outputs)  # fusion leaves aliases
    return {graph.ops[key].recomputable for key in made}


def mapped(function):
    return da.ones(4, chunks=2).map_blocks(function, meta=np.empty(0))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", PURE)
def test_a_function_that_only_computes_may_run_again(name, fused):
    assert repeatable(mapped(PURE[name]), optimize_graph=fused) == {True}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", IMPURE)
def test_a_function_that_may_have_an_effect_runs_once(name, fused):
    assert repeatable(mapped(IMPURE[name]), optimize_graph=fused) == {False}


def test_an_effect_is_seen_inside_a_fused_task():
    assert repeatable(mapped(logs) + 1) == {True}
    assert repeatable(mapped(logs) + 1, optimize_graph=True) == {False}


def test_a_delayed_call_is_as_pure_as_it_is_declared():
    assert repeatable(dask.delayed(abs)(1)) == {False}
    assert repeatable(dask.delayed(logs, pure=True)(1)) == {True}
    assert repeatable(dask.delayed(logs)(1, dask_key_name="named")) == {False}


def test_a_store_runs_once():
    assert repeatable(da.store(da.ones(4, chunks=2), np.empty(4), compute=False)) == {False}


def test_a_bag_runs_once_since_its_partitions_are_iterators():
    assert repeatable(db.range(4, npartitions=2).map(abs)) == {False}


def table():
    dd = pytest.importorskip("dask.dataframe")
    return dd.from_dict({"a": [1, 2, 3, 4]}, npartitions=2) + 1


def dataset():
    pytest.importorskip("zarr")
    return pytest.importorskip("xarray").Dataset({"u": ("x", mapped(smooth) + 1)})


WRITERS = {
    "parquet": lambda path: table().to_parquet(path, compute=False),
    "footers": lambda path: table().to_parquet(path, write_metadata_file=True, compute=False),
    "csv": lambda path: table().to_csv(f"{path}/*.csv", compute=False),
    "json": lambda path: table().to_json(f"{path}/*.json", compute=False),
    "orc": lambda path: table().to_orc(path, compute=False),
    "text": lambda path: db.range(4, 2).map(str).to_textfiles(f"{path}/*", compute=False),
    "xarray": lambda path: dataset().to_zarr(path, consolidated=False, compute=False),
    "zarr": lambda path: dataset().u.data.to_zarr(path, compute=False),
}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_no_task_that_is_seen_to_write_a_file_may_run_again(name, fused, tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    jobs, _ = unpack_collections(WRITERS[name](str(tmp_path / "out")))
    parts = [collections_to_expr(jobs).optimize()] if fused else jobs
    nodes = {key: node for part in parts for key, node in tasks_of(part).items()}
    values, writers = {}, []
    for key, op in to_graph(nodes).ops.items():
        before = files()
        values[key] = nodes[key](values)
        writers += [op] * (files() != before)
    assert writers and not any(op.recomputable for op in writers)
