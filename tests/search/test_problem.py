import random

import numpy as np

from linearize.graph.memory import profile_of
from tests.solving import case, problem_optimum


def shuffled(problem, seed):
    return problem.sorted_by(np.random.default_rng(seed).permutation(len(problem)))


def test_steps_equal_the_memory_model():
    for seed in range(1000):
        graph, problem, _ = case(seed)
        arrays, order = graph.frozen(), shuffled(problem, seed)
        assert problem.steps(order).tolist() == profile_of(arrays, arrays.given[order]).tolist()


def test_problem_has_the_optimum_of_its_graph():
    for seed in range(300):
        _, problem, best = case(seed)
        assert problem_optimum(problem) == best


def test_any_order_of_a_window_has_the_steps_that_it_has_in_the_whole():
    for seed in range(1000):
        _, problem, _ = case(seed)
        order = shuffled(problem, seed)
        start, end = sorted(random.Random(seed).sample(range(len(problem) + 1), 2))
        window = problem.window(order, start, end)
        inner = shuffled(window, seed)
        order[start:end] = order[start + inner]
        assert window.steps(inner).tolist() == problem.steps(order)[start:end].tolist()
