import random

import pytest

import linearize
from linearize import BudgetError, Graph, LinearizeError, Origin, examples, fit
from linearize.engine.loop import observing
from linearize.fitting import table
from linearize.fitting.means import Means, Rewrite
from linearize.fitting.overwrite import can_overwrite, overwrite_inputs
from linearize.fitting.recompute import search
from linearize.fitting.recompute.rewrite import Rerun
from tests.fitting.control.states import true_worst_case
from tests.fitting.recompute.interpreter import effect_graph, random_order, run_effects
from tests.fitting.recompute.optimum import least_extra_cost, small_graph

# a -> b -> c -> d -> e, with b -> d and a -> e: holding `a` over `d` makes four.
SKIP = {"a": ["b", "e"], "b": ["c", "d"], "c": ["d"], "d": ["e"]}


@pytest.fixture(autouse=True)
def _short_searches(monkeypatch):
    monkeypatch.setattr(search, "_WORK_PER_OP", 10_000)
    monkeypatch.setattr(search, "_TINY", 1)


def cost(graph):
    return sum(op.cost for op in graph.ops.values())


def test_the_cheapest_means_that_is_enough_is_used():
    graph = examples.tree(30)
    assert fit(graph, "100%").means == ()
    result = fit(graph, linearize.schedule(graph).peak)
    assert (result.means, result.extra_cost, result.op_origins) == (("order",), 0, {})
    assert linearize.peak_memory(result.graph) == result.peak < linearize.peak_memory(graph)
    result = fit(SKIP, 3)
    assert (result.means, result.extra_cost) == (("recomputation",), 1)
    assert result.op_origins == result.tensor_origins == {"a@2": Origin("a", (Rerun(2),))}
    with pytest.raises(AttributeError):
        result.peak = 0


def test_a_miss_raises_with_the_lowest_fit_and_a_proof_for_the_permitted_means():
    with pytest.raises(BudgetError, match="lowest peak reached is 3") as missed:
        fit(SKIP, 2)
    assert (missed.value.peak, missed.value.result.peak, missed.value.impossible) == (3, 3, True)
    with pytest.raises(BudgetError) as missed:
        fit(SKIP, 3, means=["order"])
    assert (missed.value.peak, missed.value.impossible) == (4, True)
    with pytest.raises(BudgetError, match="or max_extra_cost") as missed:
        fit(SKIP, 3, max_extra_cost="19%")
    assert (missed.value.peak, missed.value.impossible) == (4, False)


@pytest.mark.parametrize("limit", [None, 0.1])
def test_the_peak_of_a_miss_or_of_min_can_be_met(limit):
    misses = 0
    for seed in range(12):
        graph = effect_graph(seed, 40) if seed % 2 else examples.training_step(20 + 4 * seed)
        lowest = fit(graph, "min", max_extra_cost=limit)
        assert lowest.extra_cost <= (limit or 100) * cost(graph)
        assert fit(graph, lowest.peak, max_extra_cost=limit).peak <= lowest.peak
        try:
            fit(graph, lowest.peak - 1, max_extra_cost=limit)
        except BudgetError as missed:
            assert fit(graph, missed.peak, max_extra_cost=limit).peak <= missed.peak <= lowest.peak
            misses += 1
    assert misses > 5


def test_min_finds_the_lowest_peak_within_the_extra_cost(monkeypatch):
    monkeypatch.setattr(search, "_TINY", 64)
    monkeypatch.setattr(search, "_WORK_PER_OP", 300_000)  # the default
    recomputed = 0
    for seed in range(12):
        graph = small_graph(seed)
        result = fit(graph, "min", max_extra_cost=0.25)
        assert result.extra_cost == cost(result.graph) - cost(graph) <= 0.25 * cost(graph)
        lower = least_extra_cost(graph, result.peak - 1)
        assert lower is None or lower > 0.25 * cost(graph), seed
        assert linearize.rematerialize(graph, "min", max_extra_cost="25%").peak == result.peak
        recomputed += bool(result.op_origins)
    assert recomputed > 2


def test_control_edges_are_added_only_for_parallel_runs():
    for seed in range(20):
        graph = effect_graph(seed, 7)
        assert fit(graph, "min").edges == []
        result = fit(graph, "min", parallel=True)
        assert true_worst_case(result.graph) <= result.peak == result.budget
        copies = {new: origin.original for new, origin in result.op_origins.items()}
        order = random_order(result.graph, random.Random(seed))
        assert run_effects(result.graph, order, copies) == run_effects(graph, graph.ops)


def test_control_edges_take_min_and_a_time_limit():
    graph = examples.tree(63)
    peak = linearize.schedule(graph).peak
    for edge in linearize.control_edges(graph, budget="min", time_limit=0):
        graph.add_control_edge(*edge)
    assert peak <= linearize.worst_case_peak(graph) == linearize.peak_memory(graph)


def test_without_time_for_better_edges_the_order_is_forced():
    graph = examples.tree(30_000)
    order = linearize.get_execution_order(graph, method="fast")
    budget = 2 * linearize.peak_memory(graph, order)
    edges = linearize.control_edges(graph, order, budget=budget, time_limit=0)
    assert edges == linearize.control_edges(graph, order)
    assert linearize.worst_case_peak(graph, time_limit=0) >= linearize.worst_case_peak(graph)


def test_overwriting_comes_before_recomputation_and_keeps_each_read(monkeypatch):
    row = Means("overwriting", overwrite_inputs, 0.3, applies=can_overwrite)
    monkeypatch.setattr(table, "MEANS", (table.ORDER, row, table.MEANS[-1]))
    graph = Graph(outputs=["relu", "mean"])
    graph.add_op("load", size=100)
    graph.add_op("relu", ["load"], size=100, overwrites=["load"])
    graph.add_op("mean", ["load"], size=1)
    result = fit(graph, "min")
    assert (result.peak, result.extra_cost, result.means[-1]) == (101, 0, "overwriting")
    assert linearize.reverse(result.graph)["relu"] == ["load", "mean"]
    assert fit(graph, 201).means == ()
    assert fit(graph, "min", means=["order", "recomputation"]).peak > 101


def test_overwrites_and_copies_together_compute_the_same(monkeypatch):
    row = Means("overwriting", overwrite_inputs, 0.3, applies=can_overwrite)
    monkeypatch.setattr(table, "MEANS", (table.ORDER, row, table.MEANS[-1]))
    used = set()
    for seed in range(25):
        old = effect_graph(seed, 20)
        ops = [op._replace(overwrites=op.inputs) for op in old.ops.values()]
        tensors = [t._replace(size=8 * bool(t.size)) for t in old.tensors.values()]
        graph = Graph("", ops, tensors, old.outputs)
        used.add((result := fit(graph, "min")).means[-2:])
        copies = {new: origin.original for new, origin in result.op_origins.items()}
        order = random_order(result.graph, random.Random(seed))
        assert run_effects(result.graph, order, copies) == run_effects(graph, graph.ops), seed
    assert ("overwriting", "recomputation") in used


def shrink(graph, order, goal, price=1):
    """A stand-in for a rewrite: `a` becomes `half`, of half the size, for `price` more."""
    if price > goal.allowance or Rewrite(graph, order).peak <= goal.budget:
        return Rewrite(graph, order)
    new = Graph(outputs=graph.outputs)
    for op in graph.ops.values():
        inputs = ["half" if name == "a" else name for name in op.inputs]
        name, size, more = ("half", 5, price) if op.name == "a" else (op.name, 10, 0)
        new.add_op(name, inputs, size=size, cost=op.cost + more, workspace=op.workspace)
    origins = {"half": Origin("a", ("halved",))}
    return Rewrite(new, None, origins, origins)


@pytest.fixture
def skip(monkeypatch):
    """The peak is 40; it is 35 with `shrink`, and 30 once `a`, which costs 2, runs again."""
    row = Means("shrinking", shrink, 0.5, adds_cost=True)
    monkeypatch.setattr(table, "MEANS", (*table.MEANS[:-1], row, table.MEANS[-1]))
    graph = Graph(outputs=["e"])
    for op, inputs in {"a": "", "b": "a", "c": "b", "d": "bc", "e": "ad"}.items():
        graph.add_op(op, list(inputs), size=10, cost=2)
    return graph


def test_of_two_means_that_add_cost_the_cheaper_wins(skip):
    assert fit(skip, 35).means == ("shrinking",)
    assert fit(skip, 35, options={"shrinking": {"price": 3}}).means == ("recomputation",)
    result = fit(skip, 30)
    assert (result.means, result.extra_cost, result.lower_bound) == (("recomputation",), 2, 0)


def test_means_share_the_allowance_and_their_origins_compose(skip):
    # Now `e` reads three tensors, so `a` must be small there; and it must be gone while `d` runs.
    changes = {"d": {"workspace": 5}, "e": {"inputs": ("a", "c", "d")}}
    ops = [op._replace(**changes.get(op.name, {})) for op in skip.ops.values()]
    graph = Graph("", ops, skip.tensors.values(), skip.outputs)
    result = fit(graph, "min", max_extra_cost=0.4)
    assert (result.peak, result.extra_cost) == (35, 4)
    assert result.means == ("shrinking", "recomputation")
    origins = {"half": Origin("a", ("halved",)), "half@2": Origin("a", ("halved", Rerun(2)))}
    assert result.op_origins == result.tensor_origins == origins
    result = fit(graph, "min", max_extra_cost=0.39)
    assert (result.peak, result.means) == (40, ("shrinking",))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_extra_cost": -0.1}, "max_extra_cost is a share"),
        ({"max_extra_cost": "ten"}, "max_extra_cost is a share"),
        ({"max_extra_cost": float("nan")}, "max_extra_cost is a share"),
        ({"means": "recompute"}, "did you mean 'recomputation'"),
        ({"options": {"x": {}}}, "unknown means 'x'"),
        ({"time_limit": -1}, "time_limit"),
        ({"seed": 0.5}, "seed"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(LinearizeError, match=message):
        fit(SKIP, 3, **arguments)


def test_an_interrupted_fit_keeps_what_it_has_found():
    graph, stopped = examples.training_step(200), []

    def stop(engine, _):
        if stopped or (engine.label != "peak" and engine.round >= 10):
            stopped.append(engine.interrupt())

    with observing(stop), pytest.raises(BudgetError) as missed:
        fit(graph, "12%")
    assert missed.value.result.op_origins


@pytest.mark.parametrize("graph", [Graph(), {"a": []}, {"a": [], "b": []}])
def test_trivial_graphs_fit(graph):
    assert fit(graph, "min", parallel=True).peak == linearize.peak_memory(graph)
