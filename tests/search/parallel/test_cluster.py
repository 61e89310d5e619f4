import os
import signal
import threading

import pytest

from linearize import Graph, LinearizeError, Search, peak_memory, schedule
from tests.search.hard import PATIENCE, hard_graph, run_rounds

distributed = pytest.importorskip("distributed")

GRAPH = hard_graph()
LOCAL = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "set_as_default": False,
}


@pytest.fixture(scope="module")
def client():
    with distributed.Client(n_workers=2, **LOCAL) as client:
        yield client


def test_a_cluster_gives_the_order_that_threads_give(client):
    work = 60_000_000
    assert schedule(GRAPH, client=client, work=work) == schedule(GRAPH, workers=2, work=work)


def test_the_graph_is_sent_once_and_each_worker_stays_on_its_own_machine(client):
    search = Search(GRAPH, client=client)
    with distributed.get_task_stream(client) as stream:
        search.run(work=30_000_000)
        search.run(work=120_000_000)
    slices = [task for task in stream.data if task["key"].startswith("run")]
    assert sum(task["key"].startswith("bytes") for task in stream.data) == 1
    assert len(slices) >= 8 and len({task["worker"] for task in slices}) == 2
    assert not [s for task in slices for s in task["startstops"] if s["action"] == "transfer"]


def test_names_that_cannot_be_pickled_stay_at_home(client):
    name = {op: (op, threading.Lock()) for op in GRAPH.ops}
    graph = Graph()
    for op in GRAPH.ops.values():
        graph.add_op(name[op.name], map(name.get, op.inputs), size=GRAPH.tensors[op.name].size)
    result = run_rounds(Search(graph, client=client), 1)
    assert peak_memory(graph, result.order) == result.peak < result.given_peak


def test_a_worker_killed_mid_search_costs_no_result(client):
    search, at_kill = Search(GRAPH, client=client), {}

    @search.on("round_completed", once=3)
    def kill_a_worker():
        pids = client.run(os.getpid)
        holders = [who for key, who in client.who_has().items() if "unpack" in key and who]
        os.kill(pids[holders[-1][0]], signal.SIGKILL)
        at_kill.update(peak=search.peak, work=[search.history.points(w)[-1].work for w in (0, 1)])

    @search.on("round_completed", when=lambda search: search.round > 8)
    def stop_once_both_have_gone_further():
        latest = [search.history.points(worker)[-1] for worker in (0, 1)]
        if all(p.round > 6 and p.work > at_kill["work"][p.worker] for p in latest):
            search.interrupt()

    result = search.run(time_limit=PATIENCE)
    assert search.reason == "interrupted"
    assert peak_memory(GRAPH, result.order) == result.peak <= at_kill["peak"]


def test_an_empty_cluster_keeps_the_time_limit_and_a_lost_one_keeps_the_order():
    with distributed.Client(n_workers=0, processes=False, protocol="tcp", **LOCAL) as client:
        with pytest.warns(UserWarning, match="no workers"):
            search = Search(GRAPH, client=client)
        assert search.run(time_limit=0.1).order == list(GRAPH.ops) and search.reason == "time"
        client.cluster.scale(1)
        search.add_handler("order_improved", lambda: client.close(), once=True)
        with pytest.raises(LinearizeError, match="connection to the Dask scheduler is lost"):
            search.run(time_limit=PATIENCE)
    assert search.best.peak < search.given_peak


def test_a_client_must_be_a_client():
    with pytest.raises(LinearizeError, match=r"distributed\.Client"):
        schedule(GRAPH, client="local")
