"""What `schedule` promises, on random graphs, odd shapes and the corpus."""

import dataclasses
import gc
import json
import os
import statistics
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
import toposort

import linearize
from linearize import Graph, LinearizeError, examples, schedule
from linearize.graph.records import in_bulk
from linearize.search.methods import METHODS
from linearize.search.solver import Solver
from tests.oracles import SHARED, needs_shared, optimum, slow_profile
from tests.solving import case


@pytest.mark.parametrize("method", METHODS)
def test_bound_never_exceeds_optimum_which_never_exceeds_peak(method):
    for seed in range(2000 if method in ("auto", "exact") else 300):
        graph, _, best = case(seed)
        result = schedule(graph, method=method)
        assert result.lower_bound <= best <= result.peak, seed
        assert result.peak == max(slow_profile(graph, result.order)), seed
        assert result.optimal or method not in ("auto", "exact"), seed


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_larger_graphs_are_solved_exactly(method):
    graphs = [case(seed, 14)[0] for seed in range(100)]
    graphs += [examples.layered(20, seed) for seed in range(40)] + [examples.stencil(16, 2)]
    for graph in graphs:
        result = schedule(graph, method=method)
        assert result.lower_bound == result.peak == optimum(graph)


@pytest.mark.parametrize("off", [*([rule] for rule in Solver.rules), Solver.rules], ids="+".join)
def test_the_exact_method_proves_the_optimum_with_each_rule_off(off, monkeypatch):
    monkeypatch.setattr(Solver, "rules", set(Solver.rules) - set(off))
    for seed in range(100):
        graph, _, best = case(seed, 14)
        result = schedule(graph, method="exact")
        assert result.lower_bound == result.peak == best, seed


@pytest.mark.parametrize("method", ["auto", "fast", "exact"])
def test_the_given_order_is_kept_unless_it_is_beaten(method):
    kept = 0
    for seed in range(300):
        graph = case(seed)[0]
        result = schedule(graph, method=method)
        assert result.peak <= result.given_peak
        if result.peak == result.given_peak:
            assert result.order == list(graph.ops)
            kept += 1
    assert kept > 50


def test_caterpillar_holds_three_matrices():
    #   r0  r1  r2
    #    \  /   |
    #     m0 -- m1 -- ...
    result = schedule(examples.caterpillar(60))
    assert (result.given_peak, result.peak, result.optimal) == (32_000_000, 3_000_000, True)


def test_renaming_and_shuffling_the_ops_keeps_the_optimum():
    graph = examples.training_step(60)
    document = graph.to_dict()
    np.random.default_rng(0).shuffle(document["ops"])
    shuffled = Graph.from_dict(json.loads(json.dumps(document).replace("block", "unit")))
    assert schedule(shuffled).peak == schedule(graph).lower_bound


def test_levels_are_those_of_toposort():
    graph = examples.layered(200)
    needs = {op.name: set(op.inputs) for op in graph.ops.values()}
    order = iter(schedule(graph, method="levels").order)
    for level in toposort.toposort(needs):
        assert {next(order) for _ in level} == level


def test_waves_run_each_op_as_late_as_its_wave_allows():
    graph = {"a": ["b"], "b": ["c"], "z": ["c"], "y": ["c"]}
    assert schedule(graph, method="waves").order == ["a", "b", "y", "z", "c"]


def test_results_name_the_callers_own_nodes():
    nodes = [("x", 1), 2, frozenset("ab"), object()]
    for graph in (dict(zip(nodes, ([n] for n in nodes[1:]), strict=False)), nx.DiGraph()):
        if isinstance(graph, nx.DiGraph):
            nx.add_path(graph, nodes)
        assert linearize.get_execution_order(graph) == nodes


def test_only_what_targets_need_is_scheduled_and_they_stay_live():
    graph = Graph()
    for name, inputs, size in [("a", [], 5), ("b", ["a"], 1), ("c", ["b"], 7), ("d", ["a"], 99)]:
        graph.add_op(name, inputs, size=size)
    assert schedule(graph, targets="c").peak == 8
    result = schedule(graph, targets=["a", None, "c"])
    assert (result.order, result.peak) == (["a", "b", "c"], 13)


def test_a_search_frees_its_memory_without_the_cycle_collector():
    gc.collect()
    before = sum(type(item) is Solver for item in gc.get_objects())
    with in_bulk():
        assert not schedule(examples.stencil(), work=30_000_000).optimal
        assert sum(type(item) is Solver for item in gc.get_objects()) == before


def test_a_schedule_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        schedule({"a": []}).peak = 0


def test_an_unknown_method_is_named_with_the_nearest():
    with pytest.raises(LinearizeError, match="did you mean 'greedy'"):
        schedule({"a": []}, method="gredy")


@pytest.mark.parametrize("method", METHODS)
def test_empty_and_disconnected_graphs_work(method):
    empty = schedule(Graph(), method=method)
    assert (empty.order, empty.peak, empty.optimal) == ([], 0, True)
    apart = schedule({"a": ["b"], "c": ["d"], "e": []}, method=method)
    assert sorted(apart.order) == list("abcde")


def test_a_chain_a_million_ops_deep_works():
    ops = 1_000_000
    graph = Graph.from_arrays(np.ones(ops), ([0, *range(ops)], np.arange(ops - 1)))
    assert schedule(graph).optimal
    assert schedule(graph, method="dfs").order == list(range(ops))


def test_an_op_with_a_hundred_thousand_inputs_works():
    result = schedule({leaf: ["root"] for leaf in range(100_000)})
    assert (result.peak, result.optimal) == (100_001, True)


def test_sizes_near_the_limit_do_not_overflow():
    for seed in range(100):
        graph, _, best = case(seed)
        document = graph.to_dict()
        parts = [(e, "size") for e in document["tensors"] if "size" in e]
        parts += [(e, "workspace") for e in document["ops"] if "workspace" in e]
        scale = 2**62 // max(1, sum(entry[field] for entry, field in parts))
        for entry, field in parts:
            entry[field] *= scale
        result = schedule(Graph.from_dict(document))
        assert result.lower_bound == result.peak == best * scale, seed


def test_one_seed_gives_one_order_under_any_hash_seed():
    script = (
        "import linearize; from linearize import examples\n"
        "graph = examples.stencil(200)\n"
        "sets = {o: {p.name for p in graph.ops.values() if o in p.inputs} for o in graph.ops}\n"
        "print([linearize.get_execution_order(g, seed=3) for g in (graph, sets)])"
    )
    orders = {
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **hashing})
        for hashing in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    }
    assert len(orders) == 1


@needs_shared
def test_corpus_orders_are_valid_proved_and_never_lose_to_a_peer(monkeypatch):
    monkeypatch.syspath_prepend(SHARED / "tools")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    import referee

    ratios, proved = [], 0
    for name, known in json.loads((SHARED / "reference.json").read_text()).items():
        result = schedule(SHARED / name)
        assert referee.peak(referee.load(str(SHARED / name)), result.order) == result.peak, name
        assert result.lower_bound <= known["best"], name
        assert known["bound"] <= result.peak <= min(known["peers"].values()), name
        ratios.append(result.peak / known["best"])
        proved += result.optimal
    assert statistics.geometric_mean(ratios) <= 1.0
    assert proved >= 40
