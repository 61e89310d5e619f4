import networkx as nx
import pytest
import toposort

import linearize
from linearize import Graph, GraphError
from tests.oracles import random_graph


def test_pruning_keeps_the_ancestors_of_the_target():
    for seed in range(200):
        graph = random_graph(seed)
        target = list(graph.ops)[-1]
        pruned = linearize.prune(graph, [None, target])
        needed = nx.ancestors(graph.to_networkx(), target) | {target}
        has_aliases = any(tensor.alias_of for tensor in graph.tensors.values())
        assert set(pruned.ops) >= needed if has_aliases else set(pruned.ops) == needed
        assert pruned.outputs == graph.ops[target].outputs
        pruned.validate()


def test_a_tuple_that_names_a_node_is_one_target():
    graph = {("x", 0): ["x"], "x": [0], 0: []}
    assert list(linearize.prune(graph, ("x", 0)).ops) == [("x", 0)]


def test_an_unknown_target_gets_a_suggestion():
    with pytest.raises(GraphError, match="unknown target 'los'; did you mean 'loss'"):
        linearize.prune({"x": ["loss"]}, "los")


def test_a_name_of_both_an_op_and_another_ops_tensor_is_ambiguous():
    graph = Graph()
    graph.add_op("a", outputs={"b": 1})
    graph.add_op("b", ["b"], {"c": 1})
    with pytest.raises(GraphError, match="names both"):
        linearize.prune(graph, "b")
    assert list(linearize.prune(graph, graph.tensors["b"]).ops) == ["a"]
    assert list(linearize.prune(graph, graph.ops["b"]).ops) == ["a", "b"]


def test_levels_and_reverse_agree_with_toposort_and_networkx():
    for seed in range(200):
        graph = random_graph(seed)
        needs = {op: set(row) for op, row in linearize.reverse(graph).items()}
        assert needs == {op: set(row) for op, row in graph.to_networkx().pred.items()}
        assert list(map(set, linearize.levels(graph))) == list(toposort.toposort(needs))


def test_articulation_points_are_the_ops_whose_removal_splits_the_graph():
    for seed in range(100):
        graph = random_graph(seed)
        links = graph.to_networkx().to_undirected()
        parts = nx.number_connected_components(links)
        expected = [
            op
            for op in linearize.get_execution_order(graph)
            if nx.number_connected_components(links.subgraph(set(links) - {op})) > parts
        ]
        assert linearize.sorted_articulation_points(graph) == expected


def test_reorder_makes_an_order_the_given_one():
    graph = linearize.examples.caterpillar(10)
    result = linearize.schedule(graph)
    assert linearize.peak_memory(linearize.reorder(graph, result.order)) == result.peak
    assert linearize.peak_memory(graph) == result.given_peak > result.peak
