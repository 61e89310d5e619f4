import numpy as np
import pytest

from linearize import examples
from linearize.graph.memory import check_order
from linearize.search.problem import Problem
from linearize.search.reduction import REDUCTIONS, reduce
from tests.solving import case, finish, problem_optimum

SUBSETS = [
    REDUCTIONS,
    *([rule] for rule in REDUCTIONS),
    *(set(REDUCTIONS) - {rule} for rule in REDUCTIONS),
]


@pytest.mark.parametrize("rules", SUBSETS, ids=lambda rules: "+".join(sorted(rules)))
def test_rules_keep_the_optimum_and_orders_expand_to_their_peak(rules):
    shrunk = 0
    for seed in range(2000 if rules is REDUCTIONS else 500):
        graph, problem, best = case(seed)
        reduction = finish(reduce(problem, 0, rules))
        small = reduction.problem
        assert max(reduction.floor, problem_optimum(small)) == best, seed
        order = small.sorted_by(np.random.default_rng(seed).permutation(len(small)))
        whole = reduction.expand(order)
        check_order(graph.frozen(), graph.frozen().given[whole])
        assert max(reduction.floor, small.peak(order)) == problem.peak(whole), seed
        assert reduction.project(whole).tolist() == order.tolist()
        shrunk += small.extent < problem.extent or small.is_chain > problem.is_chain
    assert shrunk > 10


@pytest.mark.parametrize("generator", [examples.chain, examples.caterpillar, examples.tree])
def test_trees_reduce_to_one_order(generator):
    problem = Problem.of(generator(3000).frozen())
    assert finish(reduce(problem, 0)).problem.is_chain
