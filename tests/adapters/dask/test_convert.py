import os
import subprocess
import sys
from operator import add

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from dask.core import flatten
from dask.task_spec import Task, TaskRef

import linearize
from benchmarks.dask_jobs import factor
from benchmarks.dask_meters import Chunks
from linearize import GraphError, LinearizeError
from linearize.adapters.dask import compute, to_graph


def owned(graph):
    return {key: tensor.size for key, tensor in graph.tensors.items() if tensor.alias_of is None}


def test_a_schedule_names_the_keys_of_the_collection():
    x = da.ones((6, 6), chunks=3)
    y = (x + x.T).sum(axis=0)
    result = linearize.schedule(y)
    assert sorted(result.order, key=str) == sorted(y.__dask_graph__(), key=str)
    assert set(result.graph.outputs) == set(flatten(y.__dask_keys__()))


def test_only_the_tasks_that_the_collection_needs_are_kept():
    assert len(to_graph(da.ones(100, chunks=10)[:10])) == 2


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + x.T,
        lambda x: x.astype("f4").max(axis=0),
        lambda x: x.rechunk((5, 13)),
        lambda x: x[3:, ::2] * 2,
        lambda x: factor(8, 3),
        lambda x: da.from_delayed(dask.delayed(np.ones)(7), (7,), float) + 1,
    ],
)
def test_metadata_gives_the_sizes_and_the_views_that_a_run_measures(build):
    y = build(da.random.default_rng(0).random((26, 26), chunks=10))
    given, measured = to_graph(y), to_graph(y, measure=True)
    assert owned(given) == owned(measured)
    assert given.notes and all("estimates" in note for note in given.notes)
    assert not measured.notes


def test_the_given_order_is_that_of_the_synchronous_scheduler():
    leaves = {f"x{i}": (np.ones, 10 * (i + 1)) for i in range(4)}
    dsk = {**leaves, "a": (len, "x0"), "b": (add, "a", "x1"), "c": (len, ["x2", "x3", "b"])}
    with Chunks() as run:
        dask.get(dsk, "c")
    graph = to_graph(dsk, measure=True)
    assert linearize.peak_memory(graph) == run.peak
    assert [key for key in graph.ops if key[0] != "x"] == [k for k in run.order if k[0] != "x"]


def test_the_predicted_peak_is_the_one_that_a_run_in_that_order_takes():
    y = factor(16, 5).sum()
    result = linearize.schedule(y, method="fast")
    with Chunks() as run:
        compute(y, order=result.order, scheduler="sync")
    assert run.peak == pytest.approx(result.peak, rel=0.01)


def test_writing_chunks_to_a_store_keeps_none():
    y = da.store(da.random.random(800, chunks=100), np.empty(800), compute=False)
    assert linearize.schedule(y).peak == 800


def test_a_fused_task_has_its_inner_chunks_as_workspace():
    graph = to_graph((da.random.random(4000, chunks=1000) ** 2).sum(), optimize_graph=True)
    assert linearize.peak_memory(graph) == pytest.approx(16_000, rel=0.01)


@pytest.mark.parametrize(
    "source",
    [
        db.range(8, npartitions=2).map(str),
        dask.delayed(add)(dask.delayed(abs)(1), 2),
        {"a": (np.ones, 4), "b": (sum, "a")},
        {"a": Task("a", np.ones, 4), "b": Task("b", sum, TaskRef("a"))},
    ],
    ids=["bag", "delayed", "tuples", "tasks"],
)
def test_unknown_sizes_are_counted_in_tensors_until_they_are_measured(source):
    graph = linearize.schedule(source).graph
    assert graph.unit == "tensors" and "measure=True" in graph.notes[0]
    assert to_graph(source, measure=True).unit == "bytes"


def test_a_dataframe_is_measured():
    dd = pytest.importorskip("dask.dataframe")
    table = dd.from_dict({"id": range(4000)}, npartitions=4)
    graph = to_graph(table + 1, optimize_graph=True, measure=True)
    assert 32_000 <= sum(graph.tensors[key].size for key in graph.outputs) < 48_000


def test_sizes_inferred_from_the_inputs_are_named_in_a_note():
    assert "cholesky-lt-dot" in to_graph(factor(4, 3)).notes[0]


@pytest.mark.parametrize("build", [lambda x: x[x > 0], lambda x: x.astype(object)])
def test_chunks_of_unknown_length_or_of_objects_are_only_estimated(build):
    assert "estimates from the task's inputs" in to_graph(build(da.ones(8, chunks=4))).notes[0]


def test_data_in_the_graph_is_the_callers_and_no_part_of_the_peak():
    graph = to_graph(da.from_array(np.ones(1000), chunks=500).sum())
    assert linearize.persistent_memory(graph) == 8000
    assert linearize.peak_memory(graph) < 100


def test_sizes_can_be_stated_by_task_name_or_key():
    loads = [dask.delayed(np.ones)(n) for n in (1, 2)]
    total = dask.delayed(len)(loads)
    graph = to_graph(total, sizes={"ones": "1kB", loads[1].key: 50, "len": 8})
    assert linearize.peak_memory(graph) == 1058


def test_a_stated_name_that_matches_nothing_is_warned_of():
    with pytest.warns(UserWarning, match="'one'.*did you mean 'ones'"):
        to_graph(dask.delayed(np.ones)(1), sizes={"one": 8})


@pytest.mark.parametrize("sizes", [[8], {"ones": -1}, {"ones": "much"}])
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(LinearizeError, match="size"):
        to_graph(dask.delayed(np.ones)(1), sizes=sizes)


def test_a_cycle_is_named_by_its_keys():
    with pytest.raises(GraphError, match="'a'"):
        linearize.schedule({"a": (abs, "b"), "b": (abs, "a"), "c": (abs, 1)})


def test_something_else_is_refused():
    with pytest.raises(GraphError, match="ndarray is no Dask collection"):
        to_graph(np.ones(3))


def test_a_dask_graph_is_not_mistaken_for_successor_lists_and_edited():
    dsk = {"a": (abs, 1), "b": (abs, 2), "c": (add, "a", "b")}
    before = dict(dsk)
    with pytest.raises(LinearizeError, match="Dask"):
        linearize.linearize(dsk)
    assert dsk == before


def test_the_graph_is_the_same_under_any_hash_seed():
    code = (
        "import dask.array as da; from linearize.adapters.dask import to_graph;"
        "x = da.ones((10, 10), chunks=2); print(list(to_graph((x @ x.T).sum()).ops))"
    )
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", code],
            env={**os.environ, "PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed in "12"
    ]
    first, second = (run.communicate()[0] for run in runs)
    assert first and first == second


def test_an_xarray_object_or_a_dict_of_collections_is_its_tasks():
    xr = pytest.importorskip("xarray")
    a, b = da.ones(10, chunks=5), da.zeros(10, chunks=5) + 1
    expected = set(to_graph(a, b).ops)
    dataset = xr.Dataset({"a": ("x", a), "b": ("x", b)})
    for source in (dataset, xr.DataTree(dataset), dict(dataset), {"a": a, "b": b}):
        assert set(linearize.schedule(source).order) == expected
    with pytest.raises(linearize.GraphError, match="already in memory"):
        linearize.schedule(dataset.compute())


def test_a_dict_of_arrays_is_not_taken_for_successors():
    with pytest.raises(linearize.GraphError, match="ndarray of data"):
        linearize.schedule({"a": np.ones(3)})


@pytest.mark.parametrize("write", ["to_zarr", "to_netcdf"])
def test_a_lazy_write_keeps_its_sizes(write, tmp_path):
    xr = pytest.importorskip("xarray")
    pytest.importorskip("zarr")
    x = da.random.default_rng(0).random((600, 2000), chunks=(100, 1000))
    data = xr.Dataset({"u": (("t", "x"), x)})
    options = {"consolidated": False} if write == "to_zarr" else {}
    job = getattr(data - data.mean("t"), write)(tmp_path / "out", compute=False, **options)
    graph = to_graph(job)
    measured = linearize.peak_memory(to_graph(job, measure=True))
    assert graph.unit == "bytes" and linearize.peak_memory(graph) == pytest.approx(measured, 0.2)


def test_parquet_partitions_are_sized_by_their_rows(tmp_path):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    rows = [1000, 8000, 3000]
    for part, count in enumerate(rows):
        pd.DataFrame({"a": np.ones(count), "b": 1}).to_parquet(tmp_path / f"{part}.parquet")
    graph = to_graph(dd.read_parquet(tmp_path))
    sizes = [graph.tensors[key].size for key in sorted(graph.outputs)]
    assert sizes == pytest.approx([16 * count for count in rows], rel=0.1)


def test_other_partitions_are_sized_by_the_first(tmp_path):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    for part in range(3):
        pd.DataFrame({"a": np.ones(5000)}).to_csv(tmp_path / f"{part}.csv", index=False)
    graph = to_graph(dd.read_csv(tmp_path / "*.csv") + 1)
    sizes = [graph.tensors[key].size for key in graph.outputs]
    assert sizes == pytest.approx([40_000] * 3, rel=0.1)


@pytest.mark.parametrize("reduce", [da.mean, da.nanmean, da.std, da.nanvar])
def test_the_steps_of_a_mean_or_a_variance_are_sized_as_they_turn_out(reduce):
    job = reduce(da.random.default_rng(0).random((40, 5000), chunks=(2, -1)), axis=0)
    guessed, measured = to_graph(job).tensors, to_graph(job, measure=True).tensors
    for key, tensor in guessed.items():
        assert tensor.size == pytest.approx(measured[key].size, rel=0.05), key
