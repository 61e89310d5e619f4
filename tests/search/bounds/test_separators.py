import random

import numpy as np
import pytest

from benchmarks.shapes import build
from linearize import Graph, examples, schedule
from linearize._kernels.routing import route
from linearize.graph.csr import Csr
from linearize.search.bounds.separators import Links, band_bound, bisection_bounds
from tests.oracles import optimum
from tests.solving import case, finish


def both_bounds(graph, least, seed):
    arrays = graph.frozen()
    links, rng = Links.of(arrays, least), random.Random(seed)
    bisection = max((bound for _, bound in bisection_bounds(links, arrays.preds, rng)), default=0)
    return finish(band_bound(links, rng)), bisection


def ragged_grid(seed, rows, columns):
    """Each op reads most of its neighbours above and to the left, so that the graph is long."""
    rng, graph, grid = random.Random(seed), Graph(), {}
    sizes = rng.choice([(8,), (6, 7, 8), (1, 8, 8, 8, 30)])
    for r, c in np.ndindex(rows, columns):
        near = [grid[at] for at in ((r - 1, c), (r, c - 1), (r - 1, c + 1)) if at in grid]
        inputs = [op for op in near if rng.random() < 0.8]
        grid[r, c] = graph.add_op(f"{r} {c}", inputs, size=rng.choice(sizes))
    return graph


def test_neither_bound_exceeds_the_optimum_of_a_random_graph():
    positive = np.zeros(2)
    for seed in range(1500):
        graph, _, best = case(seed)
        bounds = both_bounds(graph, seed % 3, seed)
        assert max(bounds) <= best, seed
        positive += np.sign(bounds)
    assert positive.min() > 100


def test_neither_bound_exceeds_the_optimum_of_a_grid():
    shares = []
    for seed in range(150):
        graph = ragged_grid(seed, 2 + seed % 2, 7 - seed % 2 * 2)
        shares.append(np.divide(both_bounds(graph, seed % 3, seed), optimum(graph)))
    assert np.max(shares) <= 1 and np.max(shares, axis=0).min() > 0.4


def test_neither_bound_exceeds_a_good_order_of_a_larger_grid():
    for seed in range(40):
        graph = ragged_grid(seed, 4 + seed % 9, 14)
        assert max(both_bounds(graph, seed % 3, seed)) <= schedule(graph, work=2e7).peak, seed


def test_the_bound_of_a_stencil_grows_with_its_side():
    for ops in (5_000, 20_000):
        result = schedule(examples.stencil(ops))
        assert result.peak <= 9 * result.lower_bound


def test_the_bound_of_a_matrix_product_is_a_good_part_of_its_peak():
    result = schedule(build("matmul", 1500))
    assert result.peak <= 3.5 * result.lower_bound


@pytest.mark.parametrize("seed", range(20))
def test_a_route_delivers_each_demand_through_every_distance(seed):
    rng, count = np.random.default_rng(seed), 40
    arcs = Csr.from_pairs(*rng.integers(count, size=(2, 100)), count)
    demands, weights = rng.random(count), 10.0 ** rng.integers(-150, 1, count)
    flow, seen = route(arcs, 0, demands, weights), {0}
    rings = [[0]]
    while ring := sorted({v for u in rings[-1] for v in arcs.row(u).tolist()} - seen):
        rings.append(ring)
        seen.update(ring)
    for at, ring in enumerate(rings):
        assert flow[ring].sum() == pytest.approx(sum(demands[r].sum() for r in rings[at:]))
    assert not np.delete(flow, sorted(seen)).any()
