import random

import pytest

import linearize
from linearize import BudgetError, Graph, LinearizeError, control_edges, examples, worst_case_peak
from linearize._kernels.parallel import Handover
from linearize.fitting.control.parallel_model import critical_path, parallel_model
from tests.fitting.control.states import greedy_run_peak, true_worst_case, with_edges
from tests.oracles import SHARED, needs_shared, random_graph


def path_of(graph):
    return critical_path(graph.frozen())


def pairs(count):
    """Independent loads of 10 bytes, each with a reader of its own."""
    graph = Graph()
    for at in range(count):
        graph.add_op(f"use{at}", [graph.add_op(f"load{at}", size=10)])
    return graph


def test_no_parallel_state_exceeds_the_budget_and_a_safe_graph_gains_no_edge():
    for seed in range(120):
        graph = random_graph(seed, 11)
        found, worst = linearize.schedule(graph), true_worst_case(graph)
        assert control_edges(graph, budget=worst) == []
        for budget, order in [(found.peak, None), ((found.peak + worst) // 2, found.order)]:
            edges = control_edges(graph, order, budget=budget)
            limited = with_edges(graph, edges)
            assert true_worst_case(limited) <= budget, seed
            assert len(edges) <= len(graph)
            assert order is None or linearize.peak_memory(limited, order) == found.peak
            assert control_edges(limited, budget=budget) == []


def test_room_for_four_keeps_four_lanes():
    edges = control_edges(pairs(20), budget=40)
    assert (len(edges), path_of(with_edges(pairs(20), edges))) == (16, 10)


@pytest.mark.parametrize("make", [examples.layered, examples.stencil, examples.tree])
def test_the_budget_holds_with_the_least_work_and_the_shortest_sight(make):
    graph = make(1500)
    arrays, budget = graph.frozen(), linearize.peak_memory(graph)
    tasks = parallel_model(arrays, arrays.given)
    ends = Handover().edges(tasks, budget - tasks.inputs, tasks.starts(budget), 0, 1)
    edges = zip(*map(arrays.op_names, ends), strict=True)
    assert worst_case_peak(with_edges(graph, edges)) <= budget < worst_case_peak(graph)


def test_a_budget_below_the_peak_says_what_can_be_reached():
    with pytest.raises(BudgetError, match="no order fits") as caught:
        control_edges(pairs(3), budget=9)
    error = caught.value
    assert (error.peak, error.impossible) == (10, True)
    assert worst_case_peak(with_edges(pairs(3), error.result)) == 10


def test_a_poor_order_does_not_prove_a_budget_impossible():
    with pytest.raises(BudgetError, match="that order's peak of 20") as caught:
        control_edges(pairs(2), ["load0", "load1", "use0", "use1"], budget=10)
    assert not caught.value.impossible


@pytest.mark.parametrize("budget", [20, 20.9, "20", "0.02 kB", "200%", " 205.5 % "])
def test_a_budget_is_bytes_a_size_or_a_share_of_the_given_peak(budget):
    assert worst_case_peak(with_edges(pairs(5), control_edges(pairs(5), budget=budget))) == 20


@pytest.mark.parametrize("budget", [-1, float("nan"), True, "lots", "-5%", [], 0.5])
def test_what_is_no_budget_is_refused(budget):
    with pytest.raises(LinearizeError, match="share of the given peak"):
        control_edges(pairs(2), budget=budget)


@needs_shared
def test_greedy_runs_of_the_corpus_stay_within_the_bound_and_the_budget():
    rng = random.Random(0)
    for path in sorted((SHARED / "corpus").iterdir())[::3]:  # some of each kind
        graph = linearize.load(path)
        found = linearize.schedule(graph, method="fast")
        is_task_graph = path.name.startswith(("dask", "shape"))
        budget = found.peak * 2 if is_task_graph else found.peak
        edges = control_edges(graph, found.order, budget=budget)
        limited = with_edges(graph, edges)
        assert len(edges) <= len(graph)
        assert greedy_run_peak(graph, rng) <= worst_case_peak(graph), path.name
        assert greedy_run_peak(limited, rng) <= worst_case_peak(limited) <= budget, path.name
        if path.name.startswith("dask"):
            assert path_of(limited) <= sum(op.cost for op in graph.ops.values()) / 2, path.name
