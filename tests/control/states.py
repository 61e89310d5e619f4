"""Parallel runs, the slow and plain way."""

from tests.oracles import Model


def with_edges(graph, edges):
    graph = graph.copy()
    for edge in edges:
        graph.add_control_edge(*edge)
    return graph


def held(model, done, started):
    running = sum(op.workspace for op in model.ops if model.bit[op.name] & started & ~done)
    live = (size for size, maker, users in model.storages if not maker & ~started and users & ~done)
    return running + sum(live)


def true_worst_case(graph):
    """The most memory of any state. Starting an op frees nothing, so all ready ops are started."""
    model, seen, most = Model(graph), {0}, 0
    pending = [0]
    while pending:
        done = pending.pop()
        ready = [model.bit[op.name] for op in model.ready(done)]
        most = max(most, held(model, done, done | sum(ready)))
        pending += {done | bit for bit in ready} - seen
        seen.update(done | bit for bit in ready)
    return most
