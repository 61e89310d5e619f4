import dataclasses
import json
import logging
import math
import pickle

import numpy as np
import pytest

import linearize
from linearize import CheckpointError, Graph, LinearizeError, Search, peak_memory, schedule
from linearize.engine.work import MILLISECOND
from linearize.search import attach_logger
from linearize.search.methods import METHODS
from linearize.search.solver import Solver
from tests.oracles import SHARED, needs_shared, optimum, random_graph, slow_profile
from tests.search.hard import PATIENCE, hard_graph, run_rounds, run_to_gain, work_of

GRAPH = hard_graph()
DIAMOND = {"a": ["b", "c"], "b": ["d"], "c": ["d"]}


@pytest.fixture(scope="module")
def budget():
    return work_of(GRAPH, 24)


@pytest.fixture(scope="module")
def unbroken(budget):
    return schedule(GRAPH, seed=3, work=budget)


def test_a_search_holds_a_result_before_it_runs_and_goes_on_when_run_again():
    search = Search(GRAPH)
    assert search.best.peak == search.given_peak == peak_memory(GRAPH)
    first = run_to_gain(search)
    second = run_to_gain(search)
    assert second.peak < first.peak < search.given_peak
    assert peak_memory(GRAPH, second.order) == second.peak == search.peak


def test_an_interrupted_run_ends_in_the_order_of_an_unbroken_one(budget, unbroken):
    search = Search(GRAPH, seed=3)
    search.add_handler("round_completed", Search.interrupt, every=3)
    runs = 0
    while search.reason in (None, "interrupted"):
        result, runs = search.run(work=budget), runs + 1
    assert runs > 3 and result == unbroken


@pytest.mark.parametrize("stop", [1, 2, 5, 11, 17])
def test_a_state_resumes_to_the_order_of_an_unbroken_run(stop, budget, unbroken):
    first = Search(GRAPH, seed=3)
    run_rounds(first, stop)
    second = Search(hard_graph(), seed=3)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert (second.round, second.best) == (stop, first.best)
    assert second.run(work=budget) == unbroken


def test_a_state_that_is_saved_again_at_once_keeps_its_place():
    first, second = Search(GRAPH), Search(GRAPH)
    run_rounds(first, 12)
    second.load_state_dict(state := first.state_dict())
    assert second.state_dict()["search"]["workers"] == state["search"]["workers"]


def test_a_state_resumes_to_the_end_of_the_default_work():
    first, second = Search(GRAPH), Search(GRAPH)
    first.add_handler("round_completed", Search.interrupt, once=2)
    first.run()
    second.load_state_dict(first.state_dict())
    assert second.run() == schedule(GRAPH)


@needs_shared
@pytest.mark.parametrize("name", ["dask_matmul", "dask_stencil", "dask_climatology"])
def test_a_task_graph_resumed_again_and_again_ends_as_an_unbroken_run_does(name):
    graph, state = linearize.load(SHARED / "corpus" / f"{name}.json.gz"), None
    for rounds in (3, 7, 11, None):
        search = Search(graph)
        if state:
            search.load_state_dict(state)
        if rounds:
            search.add_handler("round_completed", Search.interrupt, once=search.round + rounds)
        result, state = search.run(work=1.5e8), search.state_dict()
    assert result == schedule(graph, work=1.5e8)


def test_a_state_from_another_seed_or_number_of_workers_hands_on_its_order():
    first = Search(GRAPH, workers=2)
    best = run_to_gain(first)
    for second in (Search(GRAPH, seed=1), Search(GRAPH), Search(GRAPH, workers=3)):
        second.load_state_dict(first.state_dict())
        assert (second.peak, second.lower_bound) == (best.peak, best.lower_bound)
        assert run_rounds(second, 2).peak <= best.peak


def test_a_state_is_refused_for_another_graph_and_during_a_run():
    search = Search(GRAPH)
    with pytest.raises(CheckpointError, match="another graph"):
        Search(hard_graph(1)).load_state_dict(search.state_dict())
    with pytest.raises(CheckpointError, match="not a checkpoint"):
        search.load_state_dict([])
    search.add_handler("started", Search.load_state_dict, search.state_dict())
    with pytest.raises(LinearizeError, match="running search"):
        search.run()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_handler_that_raises_does_not_lose_the_best_order(workers, tmp_path):
    search = Search(GRAPH, workers=workers, checkpoint=tmp_path / "c.json")
    search.add_handler("order_improved", lambda: 1 / 0, once=True)
    with pytest.raises(ZeroDivisionError):
        search.run(time_limit=PATIENCE)
    best = search.best
    assert peak_memory(GRAPH, best.order) == best.peak < best.given_peak
    assert linearize.read_checkpoint(tmp_path / "c.json").schedule == best
    assert run_rounds(search, 2).peak <= best.peak


def test_ctrl_c_inside_a_slice_leaves_the_search_resumable(monkeypatch, budget, unbroken):
    search, step = Search(GRAPH, seed=3), Solver.step

    def cut_short(solver):
        step(solver)
        raise KeyboardInterrupt

    run_rounds(search, 6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Solver, "step", cut_short)
        search.run(work=budget)
    assert search.reason == "interrupted"
    assert search.run(work=budget) == unbroken


@pytest.mark.parametrize(
    ("lie", "message"),
    [
        (lambda s: setattr(s, "peak", s.peak - 1), "claims a peak"),
        (lambda s: setattr(s, "bound", s.peak + 1), "exceeds the peak"),
        (lambda s: setattr(s, "order", s.order[::-1]), "which it needs"),
    ],
)
def test_the_memory_model_catches_a_solver_that_lies(monkeypatch, lie, message):
    monkeypatch.setattr(Solver, "step", lie)
    with pytest.raises(RuntimeError, match=f"internal error.*{message}"):
        run_rounds(Search(GRAPH), 1)


def test_a_search_stops_at_its_target_gap_or_patience(unbroken):
    search = Search(GRAPH, seed=3, target=unbroken.peak)
    assert (search.run(PATIENCE).peak, search.reason) == (unbroken.peak, "target")
    search = Search(GRAPH, seed=3, gap=unbroken.gap * 1.001)
    assert search.run(PATIENCE).gap <= search.gap and search.reason == "gap"
    search = Search(GRAPH, patience=0.02)
    assert search.run().peak <= search.given_peak and search.reason == "patience"


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"auto", "exact"}))
def test_no_limit_cuts_a_constructive_method_short(method):
    whole = schedule(GRAPH, method=method)
    assert schedule(GRAPH, method=method, time_limit=0, target=10**9, workers=2) == whole


def test_no_time_at_all_gives_the_given_order():
    assert schedule(GRAPH, time_limit=0).order == list(GRAPH.ops)


@pytest.mark.parametrize("workers", [1, 3])
def test_bound_and_peak_enclose_the_optimum(workers):
    for seed in range(40):
        graph = random_graph(seed)
        result = schedule(graph, workers=workers, seed=seed)
        assert result.lower_bound <= optimum(graph) <= result.peak <= result.given_peak
        assert max(slow_profile(graph, result.order)) == result.peak


def test_an_empty_graph_is_optimal(tmp_path):
    for _ in range(2):
        result = schedule({}, workers=2, checkpoint=tmp_path / "c.json")
        assert (result.order, result.peak, result.optimal, result.gap) == ([], 0, True, 0)


def test_a_graph_from_arrays_is_scheduled_without_its_records():
    graph = Graph.from_arrays([1] * 1000, ([0, *range(1000)], range(999)))
    assert schedule(graph).order == list(range(1000))
    assert "_records" not in vars(graph)


def test_a_schedule_is_a_frozen_value_with_its_pruned_graph_and_a_short_repr(unbroken):
    result = schedule(DIAMOND, targets="b")
    assert result.order == list(result.graph.ops) == ["a", "b"]
    assert (
        result == dataclasses.replace(result, graph=Graph()) == pickle.loads(pickle.dumps(result))
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.peak = 0
    assert "order=['a', 'b']" in repr(result)
    assert "797 more" in repr(unbroken) and len(repr(unbroken)) < 200


def test_articulation_points_come_in_execution_order():
    graph = {"z": ["y"], "y": ["b", "c"], "b": ["d"], "c": ["d"], "d": ["a"], "a": ["end"]}
    assert linearize.sorted_articulation_points(graph) == ["y", "d", "a"]
    assert linearize.sorted_articulation_points(graph, "d") == ["y"]


def test_numpy_numbers_are_good_options(tmp_path):
    options = {"seed": np.int64(-4), "workers": np.int32(2), "time_limit": np.float32(0.01)}
    assert schedule(GRAPH, checkpoint=tmp_path / "c.json", **options).peak <= peak_memory(GRAPH)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_limit": -1}, "time_limit must be a number from 0, not -1"),
        ({"time_limit": math.nan}, "time_limit must be"),
        ({"time_limit": "5"}, "time_limit must be"),
        ({"work": -1}, "work must be"),
        ({"workers": 0}, "workers must be a whole number from 1"),
        ({"workers": 1.5}, "workers must be"),
        ({"workers": 10**6}, "at most 1024"),
        ({"seed": "x"}, "seed must be"),
        ({"gap": -0.1}, "gap must be"),
        ({"patience": math.nan}, "patience must be"),
        ({"target": "d"}, "with targets"),
        ({"method": "gredy"}, "did you mean 'greedy'"),
        ({"method": None}, "unknown method"),
        ({"read_only": True}, "need a checkpoint"),
        ({"checkpoint": True}, "must be a file's path"),
        ({"checkpoint": "c.json", "min_delta": -1}, "min_delta must be"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(LinearizeError, match=message):
        schedule(DIAMOND, **options)


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match="timeout"):
        linearize.get_execution_order(DIAMOND, timeout=1)


def test_the_logger_reports_each_gain(caplog):
    search = Search(GRAPH)
    attach_logger(search)
    with caplog.at_level(logging.INFO, "linearize.search"):
        best = run_to_gain(search)
    assert "started" in caplog.messages[0] and "interrupted" in caplog.messages[-1]
    assert f"order improved; peak {best.peak:,}" in caplog.text


def test_the_default_effort_is_cut_short_once_the_peak_has_stalled():
    stalled, falling = (
        Solver(linearize.examples.stencil(800).frozen()),
        Solver(linearize.examples.layered(1500).frozen()),
    )
    for solver in (stalled, falling):
        while solver.work < solver.default_work:
            solver.step()
    assert stalled.work < 150 * MILLISECOND < 250 * MILLISECOND < falling.work < 300 * MILLISECOND
