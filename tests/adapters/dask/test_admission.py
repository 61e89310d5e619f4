import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, get_worker, wait

import linearize
from benchmarks.dask_jobs import factor
from benchmarks.dask_meters import managed_peak
from linearize.adapters.dask import compute, get
from linearize.adapters.dask.cluster.admission import AdmissionPlugin
from linearize.adapters.dask.cluster.dispatch import ClusterDispatcher

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CONFIG = {"distributed.worker.profile.enabled": False, "distributed.scheduler.validate": True}


@pytest.fixture(scope="module")
def cluster():
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(CONFIG),
        Client(n_workers=2, threads_per_worker=1, processes=False, **loopback) as client,
    ):
        yield client


@pytest.fixture
def client(cluster, caplog):
    yield cluster
    until(lambda: not cluster.cluster.scheduler.tasks)
    assert not steering(cluster)
    assert not any(record.exc_info for record in caplog.get_records("call") if is_ours(record))


@pytest.fixture
def no_stealing(client, monkeypatch):
    """Work stealing runs on a timer, and would move tasks after they were placed."""
    stealing = client.cluster.scheduler.extensions["stealing"]
    monkeypatch.setattr(stealing, "move_task_request", lambda *_: "")


def is_ours(record):
    return record.name in ("asyncio", "distributed.scheduler")


def steering(client):
    return [
        p for p in list(client.cluster.scheduler.plugins.values()) if isinstance(p, AdmissionPlugin)
    ]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def products(width=6, size=1000):
    """Every block of one list meets every block of another. No size is known beforehand."""
    left, right = ([dask.delayed(np.full)(size, float(i)) for i in range(width)] for _ in "lr")
    return dask.delayed(sum)([(a * b).sum() for a in left for b in right])


def blocked(name, width=12):
    """A job whose first tasks wait for the event `name`."""

    def load(i):
        Event(name).wait(timeout=60)
        return np.full(1000, i)

    return dask.delayed(sum)([dask.delayed(load)(i).sum() for i in range(width)])


def test_the_budget_counts_the_copies_on_other_workers(client):
    job = factor(32, 8).sum()
    budget = 1.3 * linearize.schedule(job).peak
    result, peak = managed_peak(client, lambda: compute(job, budget=budget))
    assert result == dask.compute(job, scheduler="sync")
    assert peak <= 1.1 * budget  # a task that runs alone may take a copy or two more


def test_a_large_budget_is_not_spent_on_longer_queues(client, monkeypatch):
    limits = []

    def never_idle(dispatcher):  # so that the clock never raises the limit
        limits.append(dispatcher.limit)
        return 0

    monkeypatch.setattr(ClusterDispatcher, "_idle_share", never_idle)
    job = factor(32, 6).sum()
    compute(job)
    without_budget = limits[0]
    until(lambda: not client.cluster.scheduler.tasks)
    limits.clear()
    compute(job, budget="1GB")
    assert limits[0] == without_budget and max(limits) <= 1.15 * without_budget


def test_a_budget_holds_where_no_size_is_known_beforehand(client):
    job = dask.delayed(sum)([dask.delayed(np.ones)(1000 + i).sum() for i in range(12)])
    result, peak = managed_peak(client, lambda: compute(job, budget="10kB"))
    assert result == (12066,) and peak <= 10_000


def test_a_budget_that_turns_out_too_small_is_warned_of_and_the_result_is_kept(client):
    with pytest.warns(UserWarning, match="above the budget of 100 B"):
        assert compute(products(2), budget=100) == (1000,)


def test_an_order_is_followed(client):
    graph = dict.fromkeys("abcdefgh", (time.monotonic,))
    order = list("dagchfbe")
    with pytest.warns(UserWarning, match="above the budget"):
        times = get(graph, order, order=order, budget=1)
    assert list(times) == sorted(times)


def test_tasks_that_are_tied_to_one_worker_do_not_keep_another_idle(client):
    busy, idle = client.nthreads()
    start = dask.delayed(time.sleep)(0.2)
    with dask.annotate(workers=busy):
        waits = [dask.delayed(lambda _: Event("go").wait(timeout=30))(start) for _ in range(12)]
    with dask.annotate(workers=idle):
        go = dask.delayed(lambda _: Event("go").set())(start)
    sums = [dask.delayed(int)(task) for task in waits]
    chains = [task.key for pair in zip(waits, sums, strict=True) for task in pair]
    sizes = {"lambda": "1MB", "int": 28, "sleep": 16}
    results, _ = compute(sums, go, order=[start.key, *chains, go.key], sizes=sizes)
    assert results == [1] * 12


def where():
    return get_worker().address


def test_chunks_that_are_read_together_are_loaded_on_one_worker(client, no_stealing):
    graph = {"left": (where,), "right": (where,), "pair": ["left", "right"]}
    sizes = {"left": "1TB", "right": "1TB", "pair": 100}  # too large to copy at any bandwidth
    assert len(set(get(graph, "pair", sizes=sizes))) == 1


def test_a_slow_load_does_not_wait_for_its_partner_while_a_worker_idles(client, no_stealing):
    def load(own, other):  # can succeed only while the other runs too
        Event(own).set()
        return Event(other).wait(timeout=60)

    graph = {"slow-a": (load, "A", "B"), "slow-b": (load, "B", "A"), "both": ["slow-a", "slow-b"]}
    assert get(graph, "both", sizes={"slow-a": 100, "slow-b": 100}) == [True, True]


def test_a_load_that_is_tied_to_a_worker_does_not_follow_its_partner(client):
    loads = []
    for address in client.nthreads():
        with dask.annotate(workers=address):
            loads.append(dask.delayed(where)())
    (places,) = compute(dask.delayed(list)(loads), sizes={"where": "1GB", "list": 100})
    assert places == list(client.nthreads())


def test_a_peer_to_peer_shuffle_is_steered(client):
    dd = pytest.importorskip("dask.dataframe")
    table = dd.from_dict({"id": np.arange(6000) % 97}, npartitions=12)
    job = table.shuffle("id", shuffle_method="p2p").map_partitions(lambda t: t.id.nunique()).sum()
    assert compute(job) == compute(job, budget="1MB") == (97,)


def test_restrictions_are_kept(client):
    for address in client.nthreads():
        graph = dict.fromkeys("abcdef", (where,))
        assert set(get(graph, list(graph), workers=address)) == {address}
    assert get({"a": (abs, -1)}, "a", workers="tcp://127.0.0.1:1", allow_other_workers=True) == 1


def test_results_that_the_cluster_has_are_not_waited_for(client):
    x = da.random.default_rng(0).random((40, 40), chunks=10)
    product = x @ x.T
    kept = product.persist(optimize_graph=False)
    wait(kept)
    job = (product + x).sum()
    assert compute(job, budget="20kB", optimize_graph=False) == dask.compute(job, scheduler="sync")


def test_jobs_that_share_tasks_run_at_once(client):
    job = factor(4, 5).sum()
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(run, job, scheduler=client) for run in (compute, compute, dask.compute)]
        assert len({run.result(timeout=120) for run in runs}) == 1


def test_a_tasks_error_is_raised(client):
    with pytest.raises(ZeroDivisionError):
        compute(dask.delayed(divmod)(1, 0), products())


def test_a_task_may_itself_compute(client):
    inner = dask.delayed(lambda: compute(products(2))[0])
    assert compute(inner(), inner(), inner()) == (1000, 1000, 1000)


def test_a_job_survives_the_loss_of_all_its_results(client):
    scheduler = client.cluster.scheduler
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(compute, products(12), budget="300kB", scheduler=client)
        until(lambda: sum(len(w.has_what) for w in list(scheduler.workers.values())) > 10)
        for address in list(scheduler.workers):
            client.sync(scheduler.remove_worker, address, stimulus_id="test")
        client.cluster.scale(0)
        until(lambda: not client.cluster.workers)
        client.cluster.scale(2)
        assert run.result(timeout=120) == (66 * 66 * 1000,)


def test_a_client_that_leaves_takes_its_steering_along(client):
    other = Client(client.scheduler.address, set_as_default=False)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(compute, blocked("left"), scheduler=other)
        until(lambda: client.cluster.scheduler.unrunnable)
        other.close()
        until(lambda: not steering(client))
        Event("left").set()
        with pytest.raises(CancelledError):
            run.result(timeout=60)


def test_an_error_in_the_steering_lets_the_job_finish(cluster):
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(compute, blocked("broken"), scheduler=cluster)
        until(lambda: cluster.cluster.scheduler.unrunnable)
        steering(cluster)[0]._dispatcher.replicas.trim = None
        Event("broken").set()
        assert run.result(timeout=120) == (66_000,)
