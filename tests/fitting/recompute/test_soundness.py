"""A graph with copies computes what the original does, and its figures are true."""

import random

import numpy as np
import pytest

import linearize
from linearize import Graph, rematerialize
from linearize.fitting.recompute import search
from linearize.fitting.recompute.caching import cachings
from linearize.fitting.recompute.problem import pose
from linearize.fitting.recompute.rewrite import rewrite
from linearize.fitting.recompute.starts import checkpointings, nested_checkpointings
from tests.fitting.recompute.interpreter import (
    effect_graph,
    interpret,
    mutating_graph,
    random_order,
    run_effects,
)
from tests.oracles import SHARED, needs_shared, optimum, random_graph, slow_profile

BRIEFLY = {"means": ["recomputation"], "options": {"recomputation": {"work": 0}}}


@pytest.fixture(autouse=True)
def _short_searches(monkeypatch):
    monkeypatch.setattr(search, "_WORK_PER_OP", 2_500)
    monkeypatch.setattr(search, "_TINY", 1)


def check(graph, result):
    """The new graph is the old one and its copies, and the result describes it."""
    new = result.graph
    assert result.order == list(new.ops)
    assert result.lower_bound <= result.peak == linearize.peak_memory(new)
    assert new.outputs == graph.outputs
    assert new.ops.keys() - result.copies.keys() == graph.ops.keys()
    added = [graph.ops[result.copies[name]] for name in new.ops if name not in graph.ops]
    assert all(op.recomputable for op in added)
    assert result.cost_bound <= result.extra_cost == sum(op.cost for op in added)
    return bool(added)


@pytest.mark.parametrize("hidden_writes", [False, True])
def test_every_order_of_the_new_graph_reads_and_writes_the_same_values(hidden_writes):
    copied = 0
    for seed in range(150):
        rng, graph = random.Random(seed), mutating_graph(seed, 24, hidden_writes=hidden_writes)
        expected = interpret(graph, graph.ops, hidden_writes=hidden_writes)
        result = rematerialize(graph, rng.choice(["80%", "60%", 0]))
        copied += check(graph, result)
        for order in (result.order, *(random_order(result.graph, rng) for _ in range(2))):
            seen = interpret(result.graph, order, result.copies, hidden_writes=hidden_writes)
            assert seen == expected, seed
    assert copied > 30


def test_copies_keep_declared_effects_and_replay_only_what_is_replayable():
    replayed = 0
    for seed in range(60):
        rng, graph = random.Random(seed), effect_graph(seed, 24)
        check(graph, result := rematerialize(graph, rng.choice(["70%", 0])))
        for order in (result.order, random_order(result.graph, rng)):
            assert run_effects(result.graph, order, result.copies) == run_effects(graph, graph.ops)
        for name in result.graph.ops.keys() - graph.ops.keys():
            copy, original = result.graph.ops[name], graph.ops[result.copies[name]]
            assert not (copy.writes or copy.effect)
            assert original.replayable or not (original.writes or original.effect)
            replayed += original.replayable
    assert replayed > 2


def test_a_brief_search_keeps_effects():
    copied = 0
    for seed in range(100):
        graph = effect_graph(seed, 24)
        result = linearize.fit(graph, "min", **BRIEFLY)
        origins = {**result.op_origins, **result.tensor_origins}
        copies = {name: origin.original for name, origin in origins.items()}
        assert run_effects(result.graph, result.order, copies) == run_effects(graph, graph.ops)
        copied += bool(copies)
    assert copied > 5


def test_a_brief_search_lowers_each_of_many_peaks():
    graph = Graph()
    for tile in range(6):  # each is `x - x.mean()` on 40 chunks
        chunks = [graph.add_op(("load", tile, i), size=100) for i in range(40)]
        sums = [graph.add_op(("sum", chunk), [chunk], size=1) for chunk in chunks]
        mean = graph.add_op(("mean", tile), sums, size=1)
        for chunk in chunks:
            graph.add_op(("store", chunk), [chunk, mean], size=0, recomputable=False)
    assert linearize.fit(graph, 550, **BRIEFLY).extra_cost <= 6 * 36


def test_every_starting_sequence_computes_the_same():
    longest = 0
    for seed in range(60):
        graph, starts = mutating_graph(seed, 60), []
        arrays = graph.frozen()
        problem = pose(arrays, arrays.given)
        pivot = len(problem.original) // 2
        list(checkpointings(problem, pivot, 50, starts.append))

        def ever_lower(start, starts=starts):
            starts.append(start)
            return 1000 - len(starts)

        list(nested_checkpointings(problem, pivot, 50, ever_lower))
        starts += cachings(problem, 50)
        for start in {start.tobytes(): start for start in starts}.values():
            found = rewrite(graph, problem, start)
            new, origins = found.listed(), {**found.op_origins, **found.tensor_origins}
            copies = {name: origin.original for name, origin in origins.items()}
            assert interpret(new, new.ops, copies) == interpret(graph, graph.ops), seed
            longest = max(longest, np.bincount(start).max())
    assert longest > 2


def test_without_control_edges_the_given_order_says_what_each_read_sees():
    for seed in range(100):
        safe = mutating_graph(seed, 24)
        ops = [op._replace(after=()) for op in safe.ops.values()]
        graph = Graph("racy", ops, safe.tensors.values(), safe.outputs)
        check(graph, result := rematerialize(graph, "60%"))
        assert interpret(result.graph, result.order, result.copies) == interpret(graph, graph.ops)


def test_the_interpreter_notices_a_copy_that_reads_after_a_write():
    def graph(*late):
        graph = Graph()
        graph.add_op("f", [graph.add_tensor("w", 1, persistent=True)], size=9)
        graph.add_op("update", ["w"], alias_of="w", recomputable=False, after=["f"])
        for name in late:
            graph.add_op(name, ["w"], size=9)
        graph.add_output(graph.add_op("g", late or ["f"], size=1))
        return graph

    right, wrong = graph(), graph("f@2")
    assert interpret(wrong, wrong.ops, {"f@2": "f"})[1] != interpret(right, right.ops)[1]


def test_no_feature_of_the_format_makes_the_result_worse_than_the_best_order():
    for seed in range(200):
        graph = random_graph(seed, 14)
        check(graph, result := rematerialize(graph, 0))
        assert result.peak == max(slow_profile(result.graph, result.order)) <= optimum(graph), seed


def test_a_result_can_be_rematerialized_again():
    for seed in range(40):
        graph = mutating_graph(seed, 24)
        first = rematerialize(graph, "85%")
        check(first.graph, second := rematerialize(first.graph, 0))
        copies = first.copies | {
            new: first.copies.get(old, old) for new, old in second.copies.items()
        }
        assert interpret(second.graph, second.order, copies) == interpret(graph, graph.ops)


@needs_shared
@pytest.mark.parametrize(
    "name", ["resnet50_sgd_b32", "efficientnet_b0_sgd_b32", "gpt2_adam_b4", "t5_grad_b4"]
)
def test_a_real_training_step_computes_the_same(name):
    graph = linearize.load(SHARED / "corpus" / f"{name}.json.gz")
    assert check(graph, result := rematerialize(graph, "65%"))
    assert result.fits
    assert interpret(result.graph, result.order, result.copies) == interpret(graph, graph.ops)
