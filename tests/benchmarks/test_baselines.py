import pytest

import linearize
from benchmarks.peers import PEERS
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


@pytest.mark.parametrize("name", PEERS)
def test_each_peer_gives_a_valid_order_that_is_no_better_than_the_bound(name):
    needs = {"inductor": "torch", "xla": "jax", "dask_order": "dask", "dask_local": "dask"}
    pytest.importorskip(needs.get(name, name))
    for graph in (examples.training_step(60), examples.load("minilm_onnx"), examples.stencil(80)):
        order = PEERS[name](graph)()()
        assert linearize.peak_memory(graph, order) >= linearize.schedule(graph).peak
