import itertools
import random
from functools import partial

import pytest

from linearize.graph.memory import check_order, peak_of
from linearize.search import moves, proofs
from linearize.search.board import Board
from tests.solving import case, spend

FLAGS = ("backward", "by_bytes", "remember", "commit")
MOVES = [
    moves.construct, moves.rebuild, moves.sweep, moves.restart, moves.anneal, moves.repair,
    proofs.squeeze, proofs.pivots, proofs.uncross, proofs.refine, proofs.symmetric,
]  # fmt: skip


def played(move, seed, budget, max_ops=9):
    graph, problem, best = case(seed, max_ops)
    board = Board(problem, problem.identity(), 0, random.Random(seed))
    before = board.peak
    spend(move, board, budget)
    arrays = graph.frozen()
    check_order(arrays, arrays.given[board.order])
    assert board.bound <= best <= board.peak <= before, seed
    assert board.peak == peak_of(arrays, arrays.given[board.order]), seed
    return board, before


@pytest.mark.parametrize("values", list(itertools.product((False, True), repeat=len(FLAGS))))
def test_branch_and_bound_proves_the_optimum_with_each_rule_on_and_off(values):
    branch = partial(proofs.branch, **dict(zip(FLAGS, values, strict=True)))
    for seed in range(2000):
        assert played(branch, seed, 10**9)[0].closed, seed


def test_a_table_that_forgets_costs_only_time():
    for seed in range(100):
        assert played(partial(proofs.branch, table_size=1), seed, 10**10, 14)[0].closed, seed


@pytest.mark.parametrize("move", MOVES, ids=lambda move: move.__name__)
def test_a_move_keeps_the_order_valid_and_the_bound_true(move):
    gains = 0
    for seed in range(200):
        board, before = played(move, seed, 1_000_000, 12)
        gains += board.peak < before or board.bound > 0
    assert gains > 20
