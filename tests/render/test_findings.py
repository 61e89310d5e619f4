import re
from contextlib import suppress
from itertools import permutations

import pytest

import linearize
from linearize import Graph, Schedule
from linearize.render.findings import Culprit, cause, find_culprit, verdict
from tests.oracles import random_graph


def plain(html):
    return re.sub("<.*?>", "", html)


def explained(result):
    return plain(cause(result, find_culprit(result)))


def skip_connection(recomputable=True):
    #  a -> b -> c -> d -> e      a is held while b, c and d run
    #   \________________/
    graph = Graph()
    graph.add_op("a", size=400, recomputable=recomputable)
    for name, source, size in (("b", "a", 10), ("c", "b", 300), ("d", "c", 200), ("f", "d", 1)):
        graph.add_op(name, [source], size=size, type="Conv")
    graph.add_output(graph.add_op("e", ["a", "f"], size=1))
    return linearize.schedule(graph)


@pytest.mark.parametrize(
    ("peak", "bound", "words"),
    [
        (50, 50, ["new order", "falls by 50.0%, to 50 B", "no order does better"]),
        (50, 40, ["new order", "longer search", "20.0%"]),
        (100, 100, ["Keep the given order", "no order does better"]),
        (100, 90, ["Keep the given order", "longer search", "10.0%"]),
        (120, 90, ["Keep the given order", "raises the peak from 100 B to 120 B"]),
    ],
)
def test_the_verdict_claims_what_is_proved_and_no_more(peak, bound, words):
    sentence = verdict(Schedule([], peak, bound, 100, Graph()))
    assert all(word in sentence for word in words)
    assert ("no order does better" in sentence) == (peak == bound)


def test_the_cause_names_the_op_and_the_tensors_at_the_peak():
    sentence = explained(skip_connection())
    assert "at step 3, when the op d (Conv) runs" in sentence
    assert "That op forces the peak: no order can run it in less than 900 B" in sentence
    assert "a (400 B), c (300 B) and d (200 B)" in sentence


def test_an_op_that_fills_the_peak_alone_is_blamed():
    graph = Graph()
    graph.add_op("big", [graph.add_tensor("x", 10)], size=20, workspace=5)
    assert "That op forces the peak by itself" in explained(linearize.schedule(graph))


def test_an_op_is_blamed_exactly_when_no_order_runs_one_in_less_than_the_peak():
    outcomes = set()
    for seed in range(150):
        graph = random_graph(seed, max_ops=6)
        result, lowest = linearize.schedule(graph), {}
        for order in permutations(graph.ops):
            with suppress(linearize.OrderError):
                for op, size in zip(order, linearize.memory_profile(graph, order), strict=True):
                    lowest[op] = min(size, lowest.get(op, size))
        if result.peak:
            culprit = find_culprit(result)
            assert culprit.forced == (result.peak in lowest.values())
            assert not culprit.forced or lowest[result.order[culprit.step]] == result.peak
            outcomes.add(culprit.forced)
    assert outcomes == {True, False}


def test_many_small_tensors_are_summed_by_the_type_of_their_ops():
    graph = Graph()
    parts = [graph.add_op(at, size=10, type="Load" if at % 4 else "Zeros") for at in range(20)]
    graph.add_op("sum", parts, size=0)
    sentence = plain(cause(linearize.schedule(graph), Culprit(20)))
    assert "Load (1) (10 B)" in sentence
    assert "75% come from Load and 25% come from Zeros" in sentence


def test_where_steps_tie_the_first_is_named_and_the_op_that_forces_the_peak_too():
    graph = Graph()
    graph.add_op("held", size=5)
    graph.add_op("first", ["held"], size=5)
    graph.add_op("next", ["first"], size=1)
    graph.add_op("whole", ["next"], size=9)
    result = linearize.schedule(graph)
    sentence = plain(cause(result, Culprit(result.order.index("whole"), True, True)))
    assert f"at step {result.order.index('first')}, when the op first runs" in sentence
    assert "is as high, and its op whole forces the peak by itself" in sentence


def test_the_cause_speaks_of_the_models_modules_and_lines():
    graph = Graph()
    parts = [
        graph.add_op(f"mm_{at}", size=10, scope=f"layers.{at}.mlp", source="net.py:7")
        for at in range(20)
    ]
    graph.add_op("sum", parts, size=1, scope="head", source="net.py:30")
    sentence = explained(linearize.schedule(graph))
    assert "sum (head, net.py:30) runs" in sentence
    assert "mm_0 (10 B, from layers.0.mlp, net.py:7)" in sentence
    assert "100% come from layers.*.mlp" in sentence
