"""Run the solver's generators to their end, and judge its problems by brute force."""

from functools import cache

from linearize.search.problem import Problem
from tests.oracles import optimum, random_graph


def finish(generator):
    try:
        while True:
            next(generator)
    except StopIteration as stop:
        return stop.value


def spend(move, incumbent, quota):
    spent = 0
    for work in move(incumbent, quota):
        spent += work
        if spent > quota or incumbent.closed:
            break


@cache
def case(seed, max_ops=9):
    """A random graph, its unreduced problem, and its optimum."""
    graph = random_graph(seed, max_ops)
    return graph, Problem.of(graph.frozen()), optimum(graph)


def problem_optimum(problem):
    """The lowest peak of a problem's orders, from its definition and with no pruning."""
    nodes = range(len(problem))
    hill, delta = problem.hill.tolist(), problem.delta.tolist()
    needs = [sum(1 << pred for pred in problem.preds.row(node).tolist()) for node in nodes]
    groups = [
        (refund, sum(1 << user for user in problem.users.row(group).tolist()))
        for group, refund in enumerate(problem.refund.tolist())
    ]

    @cache
    def best(done):
        live = problem.base + sum(delta[node] for node in nodes if done >> node & 1)
        live -= sum(refund for refund, users in groups if not users & ~done)
        ready = (node for node in nodes if not done >> node & 1 and not needs[node] & ~done)
        return min((max(live + hill[node], best(done | 1 << node)) for node in ready), default=0)

    return best(0)
