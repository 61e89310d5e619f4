import pytest

import linearize
from linearize import examples
from tests.solving import case


def test_cp_sat_agrees_with_brute_force_and_with_exact_beyond_it():
    pytest.importorskip("ortools")
    from benchmarks.cpsat import solve

    for seed in range(100):
        graph, _, best = case(seed)
        solved = solve(graph, 60, 1)
        assert solved.bound == linearize.peak_memory(graph, solved.order) == best, seed
    for graph in [examples.training_step(40), *(examples.layered(28, seed) for seed in range(3))]:
        assert solve(graph, 60, 1).bound == linearize.schedule(graph, method="exact").lower_bound
