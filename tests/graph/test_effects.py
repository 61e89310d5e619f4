"""Every call keeps declared writes and effects, and none orders more than it must."""

import random
from itertools import permutations

import numpy as np
import pytest

import linearize
from linearize import Graph, GraphError, OrderError
from tests.fitting.recompute.interpreter import effect_graph, random_order, run_effects


def update(**fields):
    """The peak falls from 110 to 101 if `step` may free `grad` before `read` runs."""
    graph = Graph()
    graph.add_tensor("w", 8, persistent=True)
    graph.add_tensor("grad", 10)
    graph.add_output(graph.add_op("read", ["w"], size=100))
    graph.add_op("step", ["w", "grad"], alias_of="w", **fields)
    return graph


def test_no_call_moves_a_declared_write():
    graph = update(writes=["w"])
    assert linearize.schedule(graph).order == ["read", "step"]
    assert linearize.plan_arena(graph).order == ["read", "step"]
    assert linearize.rematerialize(graph, 0, time_limit=0.1).order == ["read", "step"]
    assert linearize.control_edges(graph) == []
    assert graph.to_networkx().edges["read", "step"]["control"]
    with pytest.raises(OrderError, match="'step' before op 'read'"):
        linearize.peak_memory(graph, ["step", "read"])


def test_a_version_1_graph_is_ordered_by_its_edges_alone():
    graph = update(recomputable=False)
    assert graph.to_dict()["version"] == 1
    assert linearize.schedule(graph).order == ["step", "read"]
    assert linearize.rematerialize(graph, 0, time_limit=0.1).order == ["read", "step"]


def test_the_valid_orders_are_exactly_those_that_compute_the_same():
    for seed in range(40):
        graph = effect_graph(seed, 5)
        bare = [op._replace(writes=(), effect="") for op in graph.ops.values()]
        needs = linearize.reverse(Graph("", bare, graph.tensors.values()))
        expected = run_effects(graph, graph.ops)
        for order in permutations(graph.ops):
            if all(set(needs[op]) <= set(order[:at]) for at, op in enumerate(order)):
                try:
                    valid = linearize.peak_memory(graph, order) >= 0
                except OrderError:
                    valid = False
                assert valid == (run_effects(graph, order) == expected), (seed, order)


def test_files_control_edges_reordering_and_pruning_keep_what_each_op_computes():
    for seed in range(40):
        graph, rng = effect_graph(seed), random.Random(seed)
        expected = run_effects(graph, graph.ops)
        assert Graph.from_dict(graph.to_dict()) == graph
        moved = linearize.reorder(graph, random_order(graph, rng))
        assert run_effects(moved, random_order(moved, rng)) == expected
        order = random_order(graph, rng)
        for edge in linearize.control_edges(moved, order):
            moved.add_control_edge(*edge)
        assert linearize.get_execution_order(moved) == order
        part = linearize.prune(graph, order[7])
        seen = run_effects(graph, [op for op in graph.ops if op in part.ops])[0]
        assert seen.items() <= expected[0].items()


def test_storages_that_may_be_one_are_joined_through_any_chain():
    graph = Graph()
    for name, other in {"a": "c", "b": "d", "c": "a", "d": "c", "e": None}.items():
        graph.add_tensor(name, 1, may_alias=other)
        graph.add_op(name, [name])
    graph.add_op("write", ["a"], writes="a")
    assert linearize.reverse(graph)["write"] == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"writes": ["read"]}, "writes 'read', which is not its input"),
        ({"writes": ["W"]}, "unknown tensor 'W'"),
        ({"overwrites": ["read"]}, "overwrites 'read', which is not its input"),
        ({"effect": "loud"}, "'loud' is not one of"),
    ],
)
def test_a_bad_effect_is_named(fields, message):
    with pytest.raises(GraphError, match=message):
        update(**fields).validate()


def test_a_control_edge_against_an_effect_is_refused():
    graph = update(writes=["w"])
    graph.add_control_edge("step", "read")
    with pytest.raises(GraphError, match=r"cycle.*order in which the ops are listed"):
        graph.validate()


def test_arrays_can_say_all_that_records_can():
    graph = Graph(outputs=[3])
    graph.add_tensor(0, 8, persistent=True, shape=(2,))
    graph.add_tensor(1, 8, may_alias=0)
    graph.add_tensor(2, alias_of=1)
    graph.add_tensor(3, 8, shape=(2,))
    graph.add_op(0, [1], [2], writes=[1], type="add_", recomputable=False, workspace=3, cost=0.5)
    rule = {"axes": "h->h", "windows": {"h": (3, 1, 1)}}
    graph.add_op(1, [0], [3], after=[0], effect="random", replayable=True, overwrites=[0], **rule)
    fields = {
        "producers": [-1, -1, 0, 1], "outputs": [3], "alias_of": [-1, -1, 1, -1],
        "persistent": [1, 0, 0, 0], "may_alias": [-1, 0, -1, -1], "shapes": [[2], None, None, [2]],
        "after": ([0, 0, 1], [0]), "workspaces": [3, 0], "costs": [0.5, 1],
        "types": np.array(["add_", ""]), "recomputable": [False, True], "writes": ([0, 1, 1], [1]),
        "effects": ["", "random"], "replayable": [0, 1], "overwrites": ([0, 0, 1], [0]),
        "axes": ["", "h->h"], "windows": [(), rule["windows"]],
    }  # fmt: skip
    assert Graph.from_arrays([8, 8, 0, 8], ([0, 1, 2], [1, 0]), **fields) == graph
    for name, wrong in {"axes": ["", "hw->h"], "effects": ["", 3], "types": "ab"}.items():
        with pytest.raises(GraphError):
            Graph.from_arrays([8, 8, 0, 8], ([0, 1, 2], [1, 0]), **fields | {name: wrong})
