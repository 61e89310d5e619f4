import random

import numpy as np
import pytest

from linearize import Graph, peak_memory
from linearize.adapters.dask.ledger import open_ledger


def random_job(rng, count):
    reads = [rng.sample(range(task), min(task, rng.randint(0, 3))) for task in range(count)]
    graph = Graph.from_arrays(
        [rng.randint(1, 30) for _ in reads],
        (np.cumsum([0, *map(len, reads)]), [read for row in reads for read in row]),
        outputs=rng.sample(range(count), 2),
        alias_of=[row[0] if row and rng.random() < 0.2 else -1 for row in reads],
        workspaces=[rng.choice([0, 0, 9]) for _ in reads],
    )
    return graph, reads


def in_use(graph, sizes, started, finished):
    """The memory model, for several ops in flight."""
    root = graph.frozen().tensor_root
    needed = [*graph.outputs]
    for op in graph.ops.keys() - finished:
        needed += [op, *graph.ops[op].inputs]
    results = sum(sizes[r] for r in set(root[needed]) if r in started)
    return results + sum(graph.ops[op].workspace for op in started if op not in finished)


def can_finish(graph, sizes, started, budget):
    """Whether the other tasks fit one by one, in their order."""
    started = list(started)
    for task in sorted(graph.ops.keys() - started):
        if in_use(graph, sizes, [*started, task], set(started)) > budget:
            return False
        started.append(task)
    return True


def test_tasks_that_wait_for_a_thread_take_no_workspace():
    graph = Graph.from_arrays([1, 1, 1], ([0, 0, 0, 0], []), workspaces=[10, 10, 10])
    ledger = open_ledger(graph.frozen(), graph.frozen().given, 0, [])
    ledger.start(0)
    ledger.start(1)
    assert (ledger.busy(), ledger.need(2)) == (22, 33)
    ledger.most_scratch = 20
    assert (ledger.busy(), ledger.need(2)) == (22, 23)


@pytest.mark.parametrize("seed", range(60))
def test_a_task_is_admitted_exactly_if_it_fits_now_and_the_rest_fits_later(seed):
    rng = random.Random(seed)
    graph, reads = random_job(rng, rng.randint(2, 20))
    arrays, budget = graph.frozen(), peak_memory(graph) + rng.choice([0, 10, 40])
    started, finished, sizes = [], set(), arrays.columns.size.tolist()
    ledger = open_ledger(arrays, arrays.given, 0, [])
    while len(finished) < len(graph):
        rest, running = sorted(graph.ops.keys() - started), sorted(set(started) - finished)
        if seed % 2 and rng.random() < 0.2:
            ledger = open_ledger(arrays, np.array(started + rest, np.int32), len(started), running)
        ready = [task for task in rest if finished.issuperset(reads[task])]
        admitted = [task for task in ready if ledger.need(task) <= budget]
        assert admitted == [
            task
            for task in ready
            if in_use(graph, sizes, [*started, task], finished) <= budget
            and can_finish(graph, sizes, [*started, task], budget)
        ]
        if admitted and (not running or rng.random() < 0.7):
            started.append(rng.choice(admitted))
            ledger.start(started[-1])
        else:
            finished.add(task := rng.choice(running))
            if not seed % 2:
                sizes[task] = rng.randint(0, sizes[task])
                ledger.resize(task, sizes[task])
            ledger.finish(task)
