import math
import os
import subprocess
import sys

import networkx as nx
import pytest

import linearize
from linearize import Graph, LinearizeError, examples, rematerialize
from linearize.engine.deadline import Deadline
from linearize.engine.loop import observing
from linearize.fitting.means import Goal
from linearize.fitting.recompute import search
from linearize.fitting.recompute.problem import pose
from linearize.fitting.recompute.search import CopySearch
from tests.fitting.recompute.optimum import least_extra_cost, small_graph
from tests.oracles import SHARED, needs_shared

# a -> b -> c -> d -> e, with b -> d and a -> e: holding `a` over `d` makes four.
SKIP = {"a": ["b", "e"], "b": ["c", "d"], "c": ["d"], "d": ["e"]}


def test_small_graphs_get_the_least_extra_cost_and_true_bounds():
    compared = 0
    for seed in range(24):
        graph = small_graph(seed)
        floor = rematerialize(graph, 0, time_limit=0).lower_bound
        assert least_extra_cost(graph, floor - 1) is None, seed
        peak = linearize.schedule(graph).peak
        for budget in {floor, (floor + peak) // 2} - {peak}:
            if (least := least_extra_cost(graph, budget)) is not None:
                result = rematerialize(graph, budget)
                assert result.fits, seed
                assert result.lower_bound <= budget, seed
                assert result.cost_bound <= least == result.extra_cost, seed
                compared += 1
    assert compared > 12


def test_a_deep_chain_trains_in_logarithmic_memory(monkeypatch):
    monkeypatch.setattr(search, "_WORK_PER_OP", 2_000)
    graph = nx.path_graph(1000, nx.DiGraph)
    graph.add_edges_from((op, 999 - op) for op in range(499))
    assert rematerialize(graph, 11).fits


def test_a_graph_that_fits_is_left_as_it_is():
    graph = examples.tree(30)
    result = rematerialize(graph, "100%")
    assert (result.graph, result.copies, result.extra_cost) == (graph, {}, 0)
    assert result.graph is not graph


def test_a_better_order_is_preferred_to_copies():
    graph = examples.tree(30)
    result = rematerialize(graph, linearize.schedule(graph).peak)
    assert result.peak <= result.budget < linearize.peak_memory(graph)
    assert result.copies == {}


def test_a_missed_budget_gives_the_lowest_peak_and_the_proof():
    result = rematerialize(SKIP, 2)
    assert (result.fits, result.impossible, result.peak, result.lower_bound) == (False, True, 3, 3)
    assert result.extra_cost == result.cost_bound == 1


def test_an_op_that_is_not_recomputable_is_held():
    graph = nx.DiGraph(SKIP)
    graph.nodes["a"]["recomputable"] = False
    result = rematerialize(graph, 3)
    assert (result.peak, result.copies, result.impossible) == (4, {}, True)


def test_the_bound_knows_that_an_overwritten_input_cannot_be_read_again():
    graph = Graph()
    graph.add_op("f", [graph.add_tensor("w", 1, persistent=True)], size=10)
    graph.add_op("update", ["w"], alias_of="w", recomputable=False, after=["f"])
    graph.add_op("big", ["update"], size=0, workspace=10)
    graph.add_op("g", ["big", "f"])
    assert rematerialize(graph, 10).lower_bound == 20


def test_the_extra_cost_is_in_the_graphs_own_unit():
    graph = nx.DiGraph(SKIP)
    graph.nodes["a"]["cost"] = 0.375
    assert rematerialize(graph, 3).extra_cost == 0.375
    nx.set_node_attributes(graph, 0, "cost")
    assert rematerialize(graph, 3).order == ["a", "b", "c", "d", "a@2", "e"]


def test_copies_get_free_names_whatever_the_names_are():
    taken = rematerialize({**SKIP, "e": ["a@2"]}, 3)
    assert taken.copies == {"a@2'": "a"}
    numbered = rematerialize(nx.convert_node_labels_to_integers(nx.DiGraph(SKIP)), 3)
    assert list(numbered.copies.values()) == [0]
    assert "0@2" in Graph.from_dict(numbered.graph.to_dict()).ops


def test_every_other_call_accepts_the_result():
    result = rematerialize(examples.training_step(60), "45%")
    new = result.graph
    assert result.copies
    assert Graph.from_dict(new.to_dict()) == new
    assert (
        linearize.schedule(new).peak <= result.peak <= linearize.plan_arena(new, result.order).size
    )
    assert "@2" in linearize.to_dot(new).source


@pytest.mark.parametrize("graph", [Graph(), {"a": []}, {"a": [], "b": []}])
def test_trivial_graphs_work(graph):
    result = rematerialize(graph, 0)
    assert result.peak == result.lower_bound == linearize.peak_memory(graph)


def test_a_search_that_is_stopped_at_any_point_returns_a_valid_graph():
    graph = examples.training_step(200)
    assert rematerialize(graph, "50%", time_limit=0).extra_cost == 0
    for rounds in (1, 10, 40):
        with observing(lambda engine, _, n=rounds: engine.round >= n and engine.interrupt()):
            result = rematerialize(graph, "30%")
        assert result.peak == linearize.peak_memory(result.graph) < linearize.peak_memory(graph)


@pytest.mark.parametrize("options", [{"time_limit": -1}, {"time_limit": "1"}, {"seed": 0.5}])
def test_bad_options_are_named(options):
    with pytest.raises(LinearizeError, match=next(iter(options))):
        rematerialize(SKIP, 3, **options)


def test_the_result_does_not_depend_on_the_hash_seed():
    code = "import linearize.examples as x, linearize; "
    code += "print(linearize.rematerialize(x.training_step(40), '45%').graph.to_dict())"
    runs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(runs) == 1
    assert b"@2" in runs.pop()


@needs_shared
@pytest.mark.parametrize(
    ("path", "budget", "ceiling"),
    [
        ("public/graphs/checkmate_resnet50", "50%", 0.02),
        ("public/graphs/checkmate_mobilenet", "25%", 0.06),
        ("corpus/albert_grad_b8", "50%", 0.01),
    ],
)
def test_real_graphs_fit_cheaply(path, budget, ceiling):
    graph = linearize.load(SHARED / f"{path}.json.gz")
    result = rematerialize(graph, budget)
    assert result.fits
    assert result.extra_cost <= ceiling * sum(op.cost for op in graph.ops.values())


def test_free_ops_never_give_a_cost_below_the_bound():
    """A running sum of costs drifts below zero once all copies are dropped again."""
    ops = [  # inputs, size, cost
        ([], 7, 0), ([0], 2, 10), ([0], 1, 1), ([2], 3, 0), ([2, 3], 9, 3), ([4], 2, 0),
        ([5], 7, 0), ([], 7, 0), ([1], 9, 0), ([1, 8], 7, 0), ([7, 9], 1, 0), ([10], 2, 0),
        ([0], 1, 0), ([12], 8, 0),
    ]  # fmt: skip
    graph = Graph()
    for name, (inputs, size, cost) in enumerate(ops):
        graph.add_op(name, inputs, size=size, cost=cost)
    arrays = graph.frozen()
    problem = pose(arrays, arrays.given)
    for seed in range(5):
        goal = Goal(20, math.inf, Deadline(0.01), seed)
        task = search.CopySearch(problem, goal, 9, iter(()), problem.start)
        for _ in range(200):
            task.step()
            assert task.value >= 0


@pytest.mark.parametrize(("spare", "copies"), [(0, 0), (1, 1)])
def test_copies_stay_within_the_limit_on_all_sizes(spare, copies):
    size = 2**62 // (5 + spare)
    graph = nx.DiGraph(SKIP)
    nx.set_node_attributes(graph, size, "size")
    result = rematerialize(graph, 3 * size)
    assert (result.fits, result.extra_cost) == (bool(copies), copies)
    assert linearize.peak_memory(result.graph) == result.peak == (4 - copies) * size


def test_copies_that_pass_the_limit_only_together_are_left_out():
    graph = nx.path_graph(40, nx.DiGraph)
    graph.add_edges_from((op, 39 - op) for op in range(19))
    nx.set_node_attributes(graph, 2**62 // 43, "size")
    result = rematerialize(graph, "40%")
    assert not result.fits and result.extra_cost <= 3
    assert linearize.peak_memory(result.graph) == result.peak


@pytest.mark.parametrize(("layers", "room", "binomial"), [(100, 6, 279), (1000, 15, 2324)])
def test_a_long_chain_costs_what_binomial_checkpointing_does(layers, room, binomial):
    graph, flow = Graph(), []
    for at in range(layers):
        graph.add_op(f"f{at}", [f"f{at - 1}"] if at else [], size=1)
    for at in reversed(range(layers)):
        flow = [graph.add_op(f"b{at}", [f"f{at}", *flow], size=1)]
    problem = pose(graph.frozen(), graph.frozen().given)
    search = CopySearch(
        problem, Goal.of(graph, room, None, Deadline(), 0), layers, iter(()), problem.start
    )
    for _ in range(60):  # the starts, and hardly any annealing
        search.step()
    assert search.peak <= room
    assert problem.extra_cost(search.sequence) <= 1.01 * binomial
