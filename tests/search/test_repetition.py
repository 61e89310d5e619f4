import random

import pytest

from linearize import Graph, examples, schedule
from linearize.graph.memory import check_order
from linearize.search.incumbent import Incumbent
from linearize.search.problem import Problem
from linearize.search.repetition import repeat
from tests.solving import spend


def copies(cell, count, in_series):
    """Each copy ends in one small op, which the next copy or a final sum reads."""
    graph, ends = Graph(), []
    for copy in range(count):
        for op in cell.ops.values():
            inputs = [(copy, name) for name in op.inputs] or (ends[-1:] if in_series else [])
            graph.add_op((copy, op.name), inputs, size=cell.tensors[op.name].size)
        ends.append(graph.add_op((copy, "end"), [(copy, name) for name in sinks(cell)], size=1))
    graph.add_op("total", ends[-1:] if in_series else ends, size=1)
    return graph


def sinks(cell):
    return sorted(set(cell.ops) - {name for op in cell.ops.values() for name in op.inputs})


@pytest.mark.parametrize("in_series", [True, False])
def test_many_copies_run_in_the_room_of_one(in_series):
    cell, count = examples.layered(60, 1), 400
    one, many = schedule(copies(cell, 1, in_series)), copies(cell, count, in_series)
    assert one.optimal and schedule(many, method="fast").peak > 1.2 * one.peak
    assert schedule(many).peak <= one.peak + count


def test_parts_that_only_look_alike_still_get_a_valid_order():
    """The steps of the copies are equal, but each op reads another earlier one in each."""
    gains = 0
    for seed in range(20):
        rng, graph = random.Random(seed), Graph()
        sizes = [rng.randrange(1, 99) for _ in range(10)]
        for copy in range(20):
            sources = [graph.add_op((copy, k), size=size) for k, size in enumerate(sizes)]
            marks = []
            for k, source in enumerate(sources):
                marks.append(
                    graph.add_op((copy, k, "mark"), [source, *rng.sample(marks, k > 0)], size=0)
                )
        arrays = graph.frozen()
        incumbent = Incumbent(problem := Problem.of(arrays), problem.identity(), 0, rng)
        before = incumbent.steps.sum()
        spend(repeat, incumbent, 10**7)
        check_order(arrays, arrays.given[incumbent.order])
        gains += incumbent.steps.sum() < before
    assert gains > 10
