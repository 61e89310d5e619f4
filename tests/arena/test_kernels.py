import random
from functools import cache
from itertools import product

import numpy as np
import pytest

from linearize._kernels.valleys import FOUND, IMPOSSIBLE, RULES, RUNNING, ValleySearch
from linearize.arena.heuristics import Heuristics
from linearize.arena.packing_problem import PackingProblem
from linearize.arena.validate import find_fault
from tests.arena.brute import (
    KNOT,
    assert_valid,
    first_fit,
    full_rows,
    meet,
    random_rows,
    smallest_arena,
    tiling,
)


def verdicts(rows, alignment, capacity, rules=RULES, tries=4):
    """What the exact search alone says, under random priorities. Its packings are checked."""
    problem = PackingProblem.from_rows(np.array(rows), alignment)
    search = ValleySearch(problem, rules)
    found = set()
    for seed in range(tries):
        search.begin(capacity, np.random.default_rng(seed).permutation(len(rows)), 1 << 40, seed)
        found.add(status := search.run(10_000_000))
        if status == FOUND:
            placed = np.array(rows)[problem.source]
            assert find_fault(placed, search.offsets(), capacity, alignment) is None
    return found


SUBSETS = [RULES, (), *([rule] for rule in RULES), *(set(RULES) - {rule} for rule in RULES)]
each_rule_on_and_off = pytest.mark.parametrize("rules", SUBSETS, ids=lambda s: "+".join(sorted(s)))


@cache
def solved(seed, alignment):
    rows = full_rows(seed, 5, 5 + seed % 13)
    return rows, smallest_arena(rows, alignment)


@each_rule_on_and_off
def test_the_exact_search_agrees_with_brute_force(rules):
    for seed, alignment in product(range(40), (1, 2, 3, 8)):
        rows, best = solved(seed, alignment)
        assert verdicts(rows, alignment, best, rules) == {FOUND}
        assert verdicts(rows, alignment, best - 1, rules) == {IMPOSSIBLE}
    assert [verdicts(KNOT, 1, size, rules) for size in (8, 9)] == [{IMPOSSIBLE}, {FOUND}]


@pytest.mark.parametrize("off", [None, *RULES])
def test_no_pruning_rule_loses_a_planted_packing(off):
    count = 400 if off is None else 40
    results = [verdicts(tiling(seed, 12, 24), 1, 24, set(RULES) - {off}) for seed in range(count)]
    assert not any(IMPOSSIBLE in result for result in results)
    assert sum(result == {FOUND} for result in results) > count * (0.95 if off is None else 0.5)


@pytest.mark.parametrize("rule", RULES)
def test_each_switch_turns_off_a_rule_that_saves_work(rule):
    def work(rules):
        total = 0
        for seed in range(40):
            problem = PackingProblem.from_rows(np.array(solved(seed, 1)[0] + KNOT[:3]), 1)
            search = ValleySearch(problem, rules)
            search.begin(problem.lower_bound() - 1, np.arange(len(problem)), 1 << 40, seed)
            search.run(1_000_000)
            total += search.work
        return total

    assert work([rule]) < work([])


def test_proofs_beyond_brute_force_agree_with_a_constraint_solver():
    cp_model = pytest.importorskip("ortools.sat.python.cp_model")

    def fits(rows, alignment, capacity):
        model, times, places = cp_model.CpModel(), [], []
        for start, end, size in rows:
            slot = model.new_int_var(0, (capacity - size) // alignment, "")
            times.append(model.new_fixed_size_interval_var(start, end - start, ""))
            places.append(model.new_fixed_size_interval_var(slot, -(-size // alignment), ""))
        model.add_no_overlap_2d(times, places)
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        return {cp_model.OPTIMAL: True, cp_model.INFEASIBLE: False}[solver.solve(model)]

    proofs = 0
    for seed in range(400):
        rows, alignment = full_rows(seed, 14 + seed % 16, 8 + seed % 9), 1 + seed % 4
        capacity = PackingProblem.from_rows(np.array(rows), alignment).lower_bound()
        if IMPOSSIBLE in (found := verdicts(rows, alignment, capacity)):
            assert found <= {IMPOSSIBLE, RUNNING}
            assert not fits(rows, alignment, capacity)
            proofs += 1
    assert proofs > 20


@pytest.mark.parametrize("seed", range(10))
def test_every_heuristic_packs_validly_and_the_first_is_the_runtimes_rule(seed):
    rows = tiling(seed, 25, 500)
    problem = PackingProblem.from_rows(np.array(rows), 4)
    placed = np.array(rows)[problem.source].tolist()
    heuristics = Heuristics(problem, 500, np.random.default_rng(seed))
    sizes = []
    for packings in (heuristics.greedy_by_size(), heuristics.promotions(), heuristics.refits()):
        for _, offsets in zip(range(12), packings, strict=False):
            sizes.append(problem.tops(offsets).max())
            assert_valid(placed, offsets.tolist(), sizes[-1], 4)
    queue = sorted(range(len(rows)), key=lambda at: (-rows[at][2] // 4, -at))
    assert sizes[0] == first_fit(rows, queue, 4)


def test_the_validator_sees_exactly_the_overlaps():
    verdicts = set()
    for seed in range(1500):
        rows, rng = random_rows(seed, 9), random.Random(seed)
        offsets = [rng.randrange(30) for _ in rows]
        overlap = any(
            meet(rows[a], rows[b]) and offsets[a] <= offsets[b] < offsets[a] + rows[a][2]
            for a in range(len(rows))
            for b in range(len(rows))
            if a != b
        )
        fault = find_fault(np.array(rows, int).reshape(-1, 3), np.array(offsets, int), 100, 1)
        assert (fault is not None) == overlap, seed
        verdicts.add(overlap)
    assert verdicts == {True, False}


@pytest.mark.parametrize(("offset", "fault"), [(-4, "outside"), (8, "outside"), (2, "not aligned")])
def test_the_validator_checks_each_address(offset, fault):
    assert fault in find_fault(np.array([[0, 1, 4]]), np.array([offset]), 11, 4)
