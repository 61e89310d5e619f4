import threading
import time

import numpy as np
import pytest

from linearize import Search, peak_memory, schedule
from linearize.graph.memory import peak_of
from linearize.search.parallel.worker import Progress, Report, Slice, SolverSpec, Worker
from linearize.search.solver import Solver
from tests.search.hard import PATIENCE, hard_graph, run_rounds, run_until, work_of

GRAPH = hard_graph()


def test_workers_search_differently_and_share_their_best():
    search = Search(GRAPH, workers=3)
    first = run_rounds(search, 6)
    assert peak_memory(GRAPH, first.order) == first.peak < first.given_peak
    run_until(search, "round_completed", when=everyone_after(search.round))
    for worker in range(3):
        latest = search.history.points(worker)[-1]
        assert latest.work > 0 and latest.peak <= first.peak and latest.bound >= first.lower_bound
    assert len({str(state) for state in search.state_dict()["search"]["workers"]}) > 1


def everyone_after(round):
    return lambda search: all(
        search.history.points(worker)[-1].round > round for worker in range(search.workers)
    )


def test_without_a_clock_the_order_does_not_depend_on_which_worker_is_quicker(monkeypatch):
    work = max(work_of(GRAPH, 16), 50_000_000)
    expected = schedule(GRAPH, workers=2, work=work)
    run = Slice.run
    for slow in (0, 1):

        def late(request, worker, slow=slow):
            time.sleep(0.06 * (worker.index == slow))
            return run(request, worker)

        monkeypatch.setattr(Slice, "run", late)
        assert schedule(GRAPH, workers=2, work=work) == expected


def test_a_run_by_work_can_follow_a_run_by_the_clock():
    search = Search(GRAPH, workers=2)
    run_rounds(search, 2)
    goal = search.work + 30_000_000
    search.run(work=goal)
    assert search.reason == "work" and search.work >= goal


def test_a_failure_in_a_worker_is_raised_and_leaves_no_thread(monkeypatch):
    search = Search(GRAPH, workers=2)
    best = run_rounds(search, 3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Solver, "step", lambda _: 1 / 0)
        search.run(time_limit=PATIENCE)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("linearize")]
    assert search.best == best and run_rounds(search, 2).peak <= best.peak


def test_a_worker_that_lost_its_solver_reaches_the_same_order():
    spec = SolverSpec(GRAPH.frozen(), "auto", 0)
    start = Report(None, Progress.of(spec.solver(1)), None)
    half, whole, given = work_of(GRAPH, 6), work_of(GRAPH, 14), start.progress.best
    kept = Worker(spec, 1)
    middle = Slice(0, start, given, 600, half).run(kept)
    solver = kept.solver
    request = Slice(1, middle, given, 600, whole)
    ends = [request.run(kept), request.run(Worker(spec, 1))]
    assert kept.solver is solver
    ends.append(request.run(kept))  # as when Dask runs a task a second time
    assert len({(tuple(end.progress.best.order), end.progress.work) for end in ends}) == 1


def test_a_worker_that_is_lost_just_after_it_adopts_an_order_goes_on_from_that_order():
    spec = SolverSpec(GRAPH.frozen(), "auto", 0)
    ahead = Search(GRAPH, seed=1)
    run_rounds(ahead, 30)
    start, kept = Report(None, Progress.of(spec.solver(1)), None), Worker(spec, 1)
    early = Slice(0, start, start.progress.best, 600, work_of(GRAPH, 4)).run(kept)
    told = Slice(1, early, ahead.task.best, 600, 0).run(kept)
    assert told.progress.best.peak == ahead.peak < early.progress.best.peak
    request = Slice(2, told, ahead.task.best, 600, work_of(GRAPH, 20))
    for worker in (kept, Worker(spec, 1)):
        plan = np.array(request.run(worker).state["start"]["plan"])
        assert peak_of(spec.arrays, plan) <= ahead.peak
