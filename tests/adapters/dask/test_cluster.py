"""What holds on a cluster, whether its scheduler admits each task or the graph has gates."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, futures_of, get_worker, wait

import linearize
from benchmarks.dask_jobs import factor
from benchmarks.dask_meters import Chunks, managed_peak
from linearize import BudgetError
from linearize.adapters.dask import compute, get

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TIMEOUT = "distributed.scheduler.no-workers-timeout"


@pytest.fixture(scope="module", params=["admission", "gates"])
def client(request):
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        # A scheduler that fails tasks for waiting too long cannot hold any back.
        dask.config.set({TIMEOUT: "1h" if request.param == "gates" else None}),
        Client(n_workers=1, threads_per_worker=2, processes=False, **loopback) as client,
    ):
        yield client


def test_a_cluster_takes_less_than_with_dask_alone(client, caplog):
    job = factor(32, 8).sum()
    result, ours = managed_peak(client, lambda: compute(job))
    expected, theirs = managed_peak(client, lambda: dask.compute(job))
    assert result == expected
    assert ours < theirs
    assert "run_spec" not in caplog.text


def test_a_cluster_stays_within_the_budget_over_three_runs(client):
    for shift in range(3):
        job = (factor(32, 4) + shift).sum()
        budget = 1.5 * linearize.schedule(job).peak
        result, peak = managed_peak(client, partial(compute, job, budget=budget, scheduler=client))
        assert result == dask.compute(job, scheduler="sync")
        assert peak <= 1.1 * budget


def test_gates_alone_hold_a_scheduler_that_ignores_priorities():
    job = factor(32, 8).sum()
    budget = 1.2 * linearize.schedule(job).peak
    with Chunks() as chunks:
        compute(job, budget=budget, scheduler=lambda dsk, keys: dask.get(dict(dsk), keys))
    assert chunks.peak <= 1.1 * budget


def test_a_budget_that_no_order_meets_is_refused(client):
    with pytest.raises(BudgetError):
        compute(da.random.random(1000, chunks=500) + 1, budget=100)


def test_the_lowest_budget_is_never_refused(client):
    assert compute(da.ones(1000, chunks=250).sum(), budget="min") == (1000,)


def test_persisted_chunks_are_read_where_they_are(client):
    x = da.random.default_rng(1).random((20, 20), chunks=5).persist()
    job = (x @ x.T).sum(axis=0)
    np.testing.assert_equal(compute(job, budget="3kB"), dask.compute(job))


def test_the_callers_annotations_reach_the_scheduler(client):
    failures = iter([True, False])

    def fail_once(block):
        if next(get_worker().__dict__.setdefault("failures", failures), False):
            raise OSError("try again")
        return block

    with dask.annotate(retries=1):
        x = da.ones(40, chunks=10).map_blocks(fail_once, meta=np.empty(0))
    assert compute(x.sum(), budget=200, optimize_graph=False) == (40,)


def test_a_peer_to_peer_rechunk_survives_the_gates(client):
    x = da.random.default_rng(2).random((24, 24), chunks=(4, 24))
    job = x.rechunk((24, 4), method="p2p").max(axis=0)
    np.testing.assert_equal(compute(job), dask.compute(x.max(axis=0), scheduler="sync"))


def test_stated_sizes_are_kept_to(client):
    job = dask.delayed(sum)([dask.delayed(np.ones)(1000 + i).sum() for i in range(12)])
    sizes = {"ones": 8100, "sum": 32}
    result, peak = managed_peak(client, lambda: compute(job, budget="10kB", sizes=sizes))
    assert result == (12066,) and peak <= 10_000


def test_gates_leave_a_job_of_unknown_sizes_to_its_scheduler():
    graph = {"a": (np.ones, 10), "b": (np.sum, "a")}
    with pytest.warns(UserWarning, match="budget is ignored.*sizes="):
        assert get(graph, "b", budget="1kB", scheduler=lambda dsk, keys: dask.get(dsk, keys)) == 10


def test_literals_are_sent_as_they_are_needed_and_count_in_no_budget(client):
    x = da.from_array(np.arange(40_000.0), chunks=1000)
    result, peak = managed_peak(client, lambda: compute((x + 1).sum(), optimize_graph=False))
    assert result == (800_020_000,) and peak < x.nbytes / 2
    assert compute((x - x.mean()).max(), budget="30kB") == (19_999.5,)


def test_the_callers_priorities_come_first(client):
    def arrive(name):
        get_worker().__dict__.setdefault("arrivals", []).append(name)

    with dask.annotate(priority=lambda key: int(key[-1])):
        tasks = [dask.delayed(arrive)(i, dask_key_name=f"arrive-{i}") for i in (3, 9, 1, 5)]
    compute(*tasks, budget="1MB", sizes={"arrive": 16}, optimize_graph=False)
    (arrivals,) = client.run(lambda dask_worker: dask_worker.__dict__.pop("arrivals")).values()
    assert arrivals.index(9) < arrivals.index(1)


def test_a_dataframe_is_computed(client):
    dd = pytest.importorskip("dask.dataframe")
    table = dd.from_dict({"id": [3, 1, 2, 1], "value": [1, 2, 3, 4]}, npartitions=2)
    (result,) = compute(table.groupby("id").value.sum())
    assert result.to_dict() == {1: 6, 2: 3, 3: 1}


def test_get_runs_a_raw_graph_on_the_current_client(client):
    assert get({"a": (get_worker,), "b": (bool, "a")}, "b")


@pytest.mark.parametrize(
    "scheduler",
    [get, partial(get, budget="1MB"), lambda *args, **kwargs: get(*args, **kwargs)],
    ids=["plain", "partial", "wrapped"],
)
def test_persist_leaves_its_results_on_the_workers(client, scheduler):
    x = factor(8, 2) + 1
    expected = x.compute(scheduler="sync")
    with dask.config.set(scheduler=scheduler):
        kept = x.persist()
        assert len(futures_of(kept)) == x.npartitions
        np.testing.assert_array_equal(kept.compute(), expected)
    np.testing.assert_array_equal((kept + x).compute(), 2 * expected)


def test_persist_returns_at_once_for_any_kind_of_collection(client):
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    frame = dd.from_pandas(pd.DataFrame({"a": range(12)}), npartitions=3) * 2
    waiting = dask.delayed(lambda: Event("go").wait(60))()
    with dask.config.set(scheduler=get):
        kept = [frame.persist(), waiting.persist()]
    Event("go").set()
    assert [len(futures_of(collection)) for collection in kept] == [3, 1]
    assert (kept[0].a.sum().compute(), kept[1].compute()) == (132, True)


def test_persist_keeps_to_its_budget(client):
    x = factor(32, 6).sum(axis=0)
    budget = 1.5 * linearize.schedule(x).peak
    _, peak = managed_peak(client, lambda: wait(x.persist(scheduler=get, budget=budget)))
    assert peak <= 1.1 * budget


def test_a_persisted_dataframe_of_stated_sizes_can_be_read(client):
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_dict({"a": range(12)}, npartitions=3)
    kept = frame.persist(scheduler=get, sizes={"frompandas": 200})
    assert len(futures_of(kept)) == 3 and kept.a.sum().compute() == 66
