"""Graphs on which a search keeps gaining, and which it does not prove in a test's time."""

import random

from linearize import Graph, Search

PATIENCE = 30  # seconds: a run that reaches this limit has failed its test


def hard_graph(seed=0, layers=16, width=50):
    """Each op reads up to three tensors of the three layers before its own."""
    rng = random.Random(seed)
    graph = Graph(f"layered_{seed}")
    for layer in range(layers):
        earlier = [f"n{k}_{at}" for k in range(max(0, layer - 3), layer) for at in range(width)]
        for at in range(width):
            inputs = rng.sample(earlier, rng.randint(1, 3)) if layer else []
            graph.add_op(f"n{layer}_{at}", inputs, size=rng.randint(1, 1000))
    graph.add_output(*(f"n{layers - 1}_{at}" for at in range(0, width, 5)))
    return graph


def run_until(search, event, **filters):
    with search.add_handler(event, Search.interrupt, **filters):
        result = search.run(time_limit=PATIENCE)
    assert search.reason == "interrupted"
    return result


def run_rounds(search, rounds):
    """Run for exactly this many more rounds, however fast the machine is."""
    return run_until(search, "round_completed", once=search.round + rounds)


def run_to_gain(search):
    """Run until the order first improves."""
    return run_until(search, "order_improved")


def work_of(graph, rounds):
    """A work budget that lasts about this many rounds, whatever a round's work is."""
    search = Search(graph)
    run_rounds(search, rounds)
    return search.work
