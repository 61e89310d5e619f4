"""The least extra cost of a small graph, by a shortest path over all states."""

import random
from heapq import heappop, heappush

from linearize import Graph


def small_graph(seed, ops=9):
    """One tensor per op; half are training steps. Some ops have workspaces or run only once."""
    rng, graph = random.Random(seed), Graph(f"small_{seed}")
    training = rng.random() < 0.5
    for op in range(ops):
        inputs = set(rng.sample(range(op), min(op, rng.choice((0, 1, 1, 2)))))
        if training:
            inputs = {op - 1, min(op - 1, ops - 1 - op), *(inputs if rng.random() < 0.2 else ())}
        elif rng.random() < 0.7:
            inputs.add(op - 1)
        graph.add_op(
            op,
            sorted(inputs - {-1}),
            size=rng.randint(1, 20),
            cost=rng.randint(1, 9),
            workspace=rng.randint(1, 20) if rng.random() < 0.15 else 0,
            recomputable=rng.random() < 0.9,
        )
    graph.add_output(ops - 1)
    return graph


def least_extra_cost(graph, budget):
    """For a `small_graph`; None if nothing fits. A state is the ops done and the tensors held."""
    ops = list(graph.ops.values())
    needs = [sum(1 << tensor for tensor in op.inputs) for op in ops]
    size = [0]
    for op in ops:
        size += [bytes_ + graph.tensors[op.name].size for bytes_ in size]
    heap, seen = [(0, 0, 0)], set()
    while heap:
        cost, done, held = heappop(heap)
        if done == len(size) - 1 and all(held >> tensor & 1 for tensor in graph.outputs):
            return cost
        if (done, held) in seen:
            continue
        seen.add((done, held))
        for op in ops:
            bit = 1 << op.name
            if held & bit:
                heappush(heap, (cost, done, held ^ bit))
            elif not needs[op.name] & ~held and size[held | bit] + op.workspace <= budget:
                if not done & bit:
                    heappush(heap, (cost, done | bit, held | bit))
                elif op.recomputable:
                    heappush(heap, (cost + op.cost, done, held | bit))
    return None
