import random

import numpy as np
import pytest

from linearize import Graph, examples
from linearize.engine.work import SLICE
from linearize.search.bounds import cuts as cuts_module
from linearize.search.bounds.cuts import Cuts
from linearize.search.bounds.milestones import Milestones
from linearize.search.bounds.simple import end_bound, op_bound
from linearize.search.bounds.trees import tree_bound
from tests.oracles import Model, optimum
from tests.solving import case, finish, problem_optimum


def test_one_pass_bounds_never_exceed_the_optimum():
    met = 0
    for seed in range(2000):
        graph, problem, best = case(seed)
        bound = max(op_bound(graph.frozen()), end_bound(problem))
        assert bound <= best, seed
        met += bound == best
    assert met > 500


def test_tree_bound_never_exceeds_the_optimum():
    for seed in range(1500):
        graph, problem, best = case(seed)
        preference = np.random.default_rng(seed).permutation(len(problem))
        assert finish(tree_bound(graph.frozen(), preference)) <= best, seed


def test_tree_bound_is_exact_on_trees():
    for seed in range(50):
        graph = examples.tree(12, seed)
        assert finish(tree_bound(graph.frozen(), np.arange(len(graph)))) == optimum(graph)


def test_an_alias_read_before_its_storage_exists_adds_nothing_to_a_bound():
    graph = Graph()
    graph.add_op("early", alias_of="big", workspace=5)
    graph.add_op("big", size=10)
    assert op_bound(graph.frozen()) == optimum(graph) == 10


def test_pivot_cut_is_the_lowest_step_that_an_op_can_have():
    for seed in range(300):
        graph, problem, _ = case(seed)
        model, cuts = Model(graph), Cuts(problem)
        lowest, states = {}, {0}
        while states:
            moves = [(done, op) for done in states for op in model.ready(done)]
            for done, op in moves:
                lowest[op.name] = min(model.step(done, op), lowest.get(op.name, 2**62))
            states = {done | model.bit[op.name] for done, op in moves}
        assert [finish(cuts.step(node)) for node in range(len(graph))] == [
            lowest[name] for name in graph.ops
        ]


def test_the_parts_of_a_split_can_be_solved_apart():
    splits = 0
    for seed in range(1000):
        _, problem, best = case(seed)
        order = problem.sorted_by(np.random.default_rng(seed).permutation(len(problem)))
        cuts = Cuts(problem)
        ends = [at for at in range(1, len(order)) if finish(cuts.splits(order, at))]
        parts = zip([0, *ends], [*ends, len(order)], strict=True)
        assert max(problem_optimum(problem.window(order, *part)) for part in parts) == best, seed
        splits += len(ends)
    assert splits > 500


@pytest.mark.parametrize(("slice_", "commit"), [(SLICE, True), (SLICE, False), (1, True)])
def test_milestones_bound_the_optimum_and_reach_it_with_every_node(slice_, commit, monkeypatch):
    monkeypatch.setattr(cuts_module, "SLICE", slice_)  # 1 suspends each cut many times
    for seed in range(600 if commit else 200):
        _, problem, best = case(seed)
        nodes = problem.identity()
        some = nodes[random.Random(seed).sample(range(len(nodes)), (len(nodes) + 1) // 2)]
        relaxed, exact = (Milestones(Cuts(problem), chosen, 0, 2**62) for chosen in (some, nodes))
        finish(relaxed.search(commit))
        finish(exact.search(commit))
        assert relaxed.bound <= exact.bound == best, seed
