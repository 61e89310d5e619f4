import itertools
import random
from functools import partial

import pytest

from linearize.graph.memory import check_order, peak_of
from linearize.search import bound_moves, construction, order_moves
from linearize.search.bounds.peeling import peel
from linearize.search.incumbent import Incumbent
from tests.solving import case, spend

FLAGS = ("backward", "by_bytes", "remember", "commit")
MOVES = [
    construction.construct, order_moves.rebuild, order_moves.sweep, order_moves.restart,
    order_moves.anneal, order_moves.repair, bound_moves.squeeze, bound_moves.pivots,
    bound_moves.uncross, bound_moves.refine, bound_moves.symmetric, order_moves.unwind, peel,
]  # fmt: skip


def played(move, seed, quota, max_ops=9):
    graph, problem, best = case(seed, max_ops)
    incumbent = Incumbent(problem, problem.identity(), 0, random.Random(seed))
    before = incumbent.peak
    spend(move, incumbent, quota)
    arrays = graph.frozen()
    check_order(arrays, arrays.given[incumbent.order])
    assert incumbent.bound <= best <= incumbent.peak <= before, seed
    assert incumbent.peak == peak_of(arrays, arrays.given[incumbent.order]), seed
    return incumbent, before


@pytest.mark.parametrize("values", list(itertools.product((False, True), repeat=len(FLAGS))))
def test_branch_and_bound_proves_the_optimum_with_each_rule_on_and_off(values):
    branch = partial(bound_moves.branch, **dict(zip(FLAGS, values, strict=True)))
    for seed in range(2000):
        assert played(branch, seed, 10**9)[0].closed, seed


def test_a_table_that_forgets_costs_only_time():
    for seed in range(100):
        assert played(partial(bound_moves.branch, table_size=1), seed, 10**10, 14)[0].closed, seed


@pytest.mark.parametrize("move", MOVES, ids=lambda move: move.__name__)
def test_a_move_keeps_the_order_valid_and_the_bound_true(move):
    gains = 0
    for seed in range(200):
        incumbent, before = played(move, seed, 1_000_000, 12)
        gains += incumbent.peak < before or incumbent.bound > 0
    assert gains > 20
