import math

import dask.order
import pytest

from linearize.adapters.dask.dispatch import Dispatcher
from linearize.adapters.dask.plan import JobPlan
from linearize.adapters.dask.sizing.estimates import estimate
from linearize.adapters.dask.sizing.metadata import ArrayMetadata
from linearize.adapters.dask.task_graph import TaskGraph


class Run:
    """Blocks of 1,000 bytes, each made and then reduced: one thread holds one at a time."""

    def __init__(self, budget, workers=2):
        graph = {("block", i): (bytes, 1000) for i in range(8)}
        graph |= {("length", i): (len, ("block", i)) for i in range(8)}
        self.tasks = TaskGraph.of(graph, [("length", i) for i in range(8)], dask.order.order)
        self.now = 0.0
        order = self.tasks.local_order()
        sizes = estimate(self.tasks, order, ArrayMetadata([]), {"block": 1000, "length": 0})
        plan = JobPlan(self.tasks, sizes, order, budget)
        self.dispatcher = Dispatcher(plan, workers, lambda: self.now)
        self.dispatcher.offer(self.tasks.number["block", 0])
        assert self.take() == ["block"]

    def offer_blocks(self):
        for i in range(1, 8):
            self.dispatcher.offer(self.tasks.number["block", i])

    def take(self):
        return [self.tasks.keys[task][0] for task in self.dispatcher.take()]


def test_at_the_start_no_worker_waits_for_memory_that_the_budget_has():
    run = Run(budget=10_000, workers=4)
    run.offer_blocks()
    assert run.take() == ["block"] * 3
    assert run.dispatcher.limit < 5000


def test_later_a_worker_waits_for_a_share_of_the_time_so_far():
    run = Run(budget=10_000)
    run.now = 100
    run.offer_blocks()
    assert run.take() == []
    timeout = run.dispatcher.timeout
    assert timeout / 2 == pytest.approx(0.08 * (100 + timeout))
    run.now += 0.99 * timeout
    assert run.take() == []
    run.now += 0.02 * timeout
    assert run.take() == ["block"]


def test_no_wait_takes_a_run_past_its_budget():
    run = Run(budget=2500, workers=4)
    run.offer_blocks()
    assert run.take() == ["block"]
    run.now = 1e9
    assert run.take() == [] and run.dispatcher.timeout == math.inf


def test_one_idle_worker_of_many_does_not_wait_for_ever():
    run = Run(budget=10_000, workers=100)
    run.now = 1
    run.dispatcher.offer(run.tasks.number["block", 1])
    assert run.take() == []
    assert 0 < run.dispatcher.timeout <= 1
