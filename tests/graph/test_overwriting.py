"""Overwrites, held against every order of small random graphs."""

import random

import networkx as nx
import pytest

from linearize import Graph, peak_memory, schedule
from linearize.engine.deadline import Deadline
from linearize.fitting.overwrite.ordering import order_in_place, peak_in_place
from linearize.graph.overwriting import at_best, in_every_order, in_order, merged, overwrite


def random_graph(seed):
    rng, graph = random.Random(seed), Graph()
    made = [graph.add_tensor("x", 4, persistent=seed % 3 == 0)]
    for name in "abcdef":
        inputs = rng.sample(made, rng.randint(1, min(2, len(made))))
        if rng.random() < 0.2:
            graph.add_op(name, inputs[:1], alias_of=inputs[0])
        else:
            graph.add_op(name, inputs, size=rng.choice([4, 4, 4, 1]), overwrites=inputs)
        made.append(name)
    graph.add_output("f", rng.choice(made))
    return graph


def all_orders(graph):
    return list(nx.all_topological_sorts(graph.to_networkx()))


def results(graph, order):
    """Run on real storages: each op stores its name and all that it has read."""

    def root(name):
        base = graph.tensors[name].alias_of
        return name if base is None else root(base)

    memory = {"x": "x"}
    for op in map(graph.ops.get, order):
        if op.overwrites:
            memory[root(op.name)] = (op.name, *(memory[root(name)] for name in op.inputs))
    return [memory[root(name)] for name in graph.outputs]


@pytest.mark.parametrize("seed", range(40))
def test_no_order_of_the_rewritten_graph_changes_a_result(seed):
    graph = random_graph(seed)
    order = random.Random(seed).choice(all_orders(graph))
    new = overwrite(graph, order)
    assert peak_memory(new, order) == peak_in_place(graph, order) <= peak_memory(graph, order)
    assert all(results(new, other) == results(graph, order) for other in all_orders(new))


@pytest.mark.parametrize("seed", range(40))
def test_the_certain_overwrites_and_the_bound_hold_in_every_order(seed):
    graph = random_graph(seed)
    orders, certain = all_orders(graph), merged(graph, in_every_order(graph))
    chosen = [in_order(graph, order) for order in orders]
    assert all(results(certain, order) == results(graph, order) for order in orders)
    always = {op for op, old in chosen[0].items() if all(c.get(op) == old for c in chosen)}
    assert always <= in_every_order(graph).keys() <= at_best(graph).keys()
    order, bound = order_in_place(graph, Deadline(), seed=0)
    best = min(peak_in_place(graph, other) for other in orders)
    assert bound <= best <= peak_in_place(graph, order) <= schedule(certain).peak


@pytest.mark.parametrize("obstacle", [None, "view", "may_alias", "result", "size"])
def test_a_storage_that_is_needed_otherwise_is_not_taken(obstacle):
    graph = Graph()
    graph.add_tensor("x", 8)
    graph.add_tensor("other", 8, may_alias="x" if obstacle == "may_alias" else None)
    graph.add_op("transposed", ["x"], alias_of="x")
    second = "transposed" if obstacle == "view" else "other"
    graph.add_op("add", ["x", second], size=4 if obstacle == "size" else 8, overwrites=["x"])
    graph.add_output("add", *["transposed"] * (obstacle == "result"))
    assert (overwrite(graph, graph.ops) is graph) == (obstacle is not None)
