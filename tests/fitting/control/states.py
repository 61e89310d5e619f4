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


def greedy_run_peak(graph, rng):
    """The peak of one run that starts every ready op at once and ends them in a random order."""
    arrays = graph.frozen()
    waiting, users = (
        arrays.preds.lengths().tolist(),
        (arrays.users.lengths() + arrays.kept).tolist(),
    )
    size, workspace = arrays.size.tolist(), arrays.workspace.tolist()
    taken = [*workspace, 0]
    for producer, bytes_ in zip(arrays.producer.tolist(), size, strict=True):
        taken[producer] += bytes_
    running = [op for op, count in enumerate(waiting) if not count]
    most = live = taken[-1] + sum(taken[op] for op in running)
    hoarding = rng.random() < 0.5  # ops that would free much end last
    while running:
        picks = [rng.randrange(len(running)) for _ in range(4 if hoarding else 1)]
        op = running.pop(
            min(picks, key=lambda at: arrays.size[arrays.touches.row(running[at])].sum())
        )
        live -= workspace[op]
        for storage in arrays.touches.row(op).tolist():
            users[storage] -= 1
            live -= 0 if users[storage] else size[storage]
        for follower in arrays.succs.row(op).tolist():
            waiting[follower] -= 1
            if not waiting[follower]:
                running.append(follower)
                live += taken[follower]
        most = max(most, live)
    return most
