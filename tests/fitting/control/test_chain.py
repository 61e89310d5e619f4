import networkx as nx
import numpy as np
import pytest

import linearize
from linearize import Graph, LinearizeError, OrderError, control_edges
from tests.fitting.control.states import with_edges
from tests.oracles import random_graph

DIAMOND = {"a": ["b", "c"], "b": ["d"], "c": ["d"]}


def orders(graph):
    found = nx.all_topological_sorts(graph.to_networkx())
    return [order for order, _ in zip(found, range(2), strict=False)]


def test_the_edges_leave_one_order_and_none_can_be_spared():
    for seed in range(150):
        graph = random_graph(seed)
        order = linearize.get_execution_order(graph, method="dfs")
        edges = control_edges(graph, order)
        assert orders(with_edges(graph, edges)) == [order]
        for edge in edges:
            assert len(orders(with_edges(graph, set(edges) - {edge}))) > 1


def test_linearize_forces_the_scheduled_order_and_a_second_call_adds_nothing():
    for seed in range(60):
        graph = random_graph(seed)
        found, needed = linearize.schedule(graph), len(control_edges(graph))
        assert linearize.linearize(graph) == needed
        assert orders(graph) == [found.order]
        assert linearize.worst_case_peak(graph) == found.peak
        assert linearize.linearize(graph) == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: {node: list(followers) for node, followers in DIAMOND.items()},
        lambda: {node: set(followers) for node, followers in DIAMOND.items()},
        lambda: {node: {f: {} for f in followers} for node, followers in DIAMOND.items()},
        lambda: nx.DiGraph(DIAMOND),
        lambda: linearize.prune(DIAMOND, None).to_dict(),
    ],
)
def test_linearize_changes_the_callers_own_object(make):
    graph = make()
    assert (linearize.linearize(graph), linearize.linearize(graph)) == (1, 0)


def test_a_list_that_nodes_share_gains_no_edge():
    shared = ["d"]
    graph = {"a": ["b", "c"], "b": shared, "c": shared}
    assert linearize.linearize(graph) == 1
    assert shared == ["d"]


def test_an_edge_added_to_a_digraph_keeps_nothing_alive():
    graph = nx.DiGraph([("a", "A"), ("b", "B")])
    nx.set_node_attributes(graph, {"a": 5, "b": 5, "A": 3, "B": 3}, "size")
    peak = linearize.schedule(graph).peak
    assert linearize.linearize(graph) == 1
    assert linearize.worst_case_peak(graph) == peak


def test_only_what_the_targets_need_is_ordered():
    graph = {"a": ["b", "c", "x", "y"], "b": ["d"], "c": ["d"]}
    assert linearize.linearize(graph, "d") == 1
    assert {"x", "y"}.isdisjoint([*graph, *graph["b"], *graph["c"]])


def test_what_cannot_be_changed_in_place_is_refused(tmp_path):
    linearize.save(random_graph(0), tmp_path / "g.json")
    for fixed in (tmp_path / "g.json", nx.freeze(nx.DiGraph(DIAMOND))):
        with pytest.raises(LinearizeError, match="cannot be changed in place"):
            linearize.linearize(fixed)


def test_an_invalid_order_is_refused():
    with pytest.raises(OrderError, match="before op 'a'"):
        control_edges(DIAMOND, ["b", "a", "c", "d"])


def test_an_empty_graph_needs_no_edge():
    assert control_edges(Graph()) == control_edges(Graph(), budget=0) == []
    assert linearize.linearize(Graph()) == linearize.worst_case_peak(Graph()) == 0


def test_a_million_independent_ops_are_chained():
    count = 1_000_000
    graph = Graph.from_arrays(np.ones(count, int), (np.zeros(count + 1, int), []))
    edges = control_edges(graph, range(count))
    assert (len(edges), edges[-1]) == (count - 1, (count - 2, count - 1))
