import random
from functools import partial
from importlib import import_module

import pytest

import linearize
from linearize import Graph, examples, worst_case_peak
from linearize._kernels.parallel import witnesses
from tests.fitting.control.states import greedy_run_peak, true_worst_case, with_edges
from tests.oracles import random_graph

MODULE = import_module("linearize.fitting.control.worst_case")


def test_the_worst_case_of_a_small_graph_is_that_of_all_its_parallel_states():
    for seed in range(600):
        graph = random_graph(seed, 12)
        assert worst_case_peak(graph) == true_worst_case(graph), seed


def test_one_cut_with_few_witnesses_overstates_but_never_understates(monkeypatch):
    monkeypatch.setattr(MODULE, "_BRANCHING_WORK", -1)
    monkeypatch.setattr(MODULE, "witnesses", lambda preds, groups, _: witnesses(preds, groups, 1))
    graphs = [random_graph(seed, 12) for seed in range(400)]
    excess = [worst_case_peak(graph) - true_worst_case(graph) for graph in graphs]
    assert min(excess) == 0 < max(excess)


def test_one_cut_is_exact_when_each_storage_has_one_reader(monkeypatch):
    monkeypatch.setattr(MODULE, "_BRANCHING_WORK", -1)
    for seed in range(200):
        rng, graph, unread = random.Random(seed), Graph(), []
        for op in range(10):
            rng.shuffle(unread)
            inputs = [unread.pop() for _ in range(min(len(unread), rng.randrange(3)))]
            outputs = {(op, k): rng.randint(1, 50) for k in range(rng.randrange(4))}
            graph.add_op(op, inputs, outputs, workspace=rng.choice((0, 0, 9)))
            unread += outputs
        assert worst_case_peak(graph) == true_worst_case(graph), seed


@pytest.mark.parametrize("most_bits", [2**30, 1])
@pytest.mark.parametrize("make", [examples.layered, examples.training_step, examples.stencil])
def test_a_large_graph_is_bounded_and_exact_once_forced_however_short_the_sight(
    monkeypatch, make, most_bits
):
    graph = make(1500)
    tight = worst_case_peak(graph)
    monkeypatch.setattr(MODULE, "witnesses", partial(witnesses, most_bits=most_bits))
    assert worst_case_peak(graph) >= tight >= greedy_run_peak(graph, random.Random(0))
    forced = with_edges(graph, linearize.control_edges(graph, list(graph.ops)))
    assert worst_case_peak(forced) == linearize.peak_memory(graph)
