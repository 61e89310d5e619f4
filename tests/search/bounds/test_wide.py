"""The bounds for wide graphs: links, and the bands and the spectral bound that read them."""

import random
from itertools import product

import numpy as np
import pytest

from benchmarks.shapes import build
from linearize import Graph, examples, schedule
from linearize._kernels.connectivity import tied_pairs
from linearize.graph.csr import Csr
from linearize.search.bounds.bands import band_bound
from linearize.search.bounds.links import find_links
from linearize.search.bounds.spectral import spectral_bound
from tests.oracles import optimum
from tests.solving import case, finish


def both_bounds(graph, least, seed):
    links, rng = finish(find_links(graph.frozen(), least)), random.Random(seed)
    return [finish(bound(links, 0, rng)) for bound in (band_bound, spectral_bound)]


def ragged_grid(seed, rows, columns):
    """Each op reads most of its neighbours above and to the left, so that the graph is long."""
    rng, graph, grid = random.Random(seed), Graph(), {}
    sizes = rng.choice([(8,), (6, 7, 8), (1, 8, 8, 8, 30)])
    for r, c in np.ndindex(rows, columns):
        near = [grid[at] for at in ((r - 1, c), (r, c - 1), (r - 1, c + 1)) if at in grid]
        inputs = [op for op in near if rng.random() < 0.8]
        grid[r, c] = graph.add_op(f"{r} {c}", inputs, size=rng.choice(sizes))
    return graph


def standardised(seed, rows, columns, share=1.0):
    """Blocks, of which most wait for a small result of their row and one of their column."""
    rng, graph = random.Random(seed), Graph()
    x = {at: graph.add_op(f"x{at}", size=rng.randint(90, 99)) for at in np.ndindex(rows, columns)}
    lines = [
        [
            graph.add_op(f"line{axis} {k}", [x[at] for at in x if at[axis] == k], size=1)
            for k in range(count)
        ]
        for axis, count in enumerate((rows, columns))
    ]
    for (r, c), block in x.items():
        inputs = [line for line in (lines[0][r], lines[1][c]) if rng.random() < share]
        graph.add_op(f"out{r} {c}", [block, *inputs], size=0)
    return graph


def test_neither_bound_exceeds_the_optimum_of_a_random_graph():
    positive = np.zeros(2)
    for seed in range(1500):
        graph, _, best = case(seed, 12)
        bounds = both_bounds(graph, seed % 3, seed)
        assert max(bounds) <= best, seed
        positive += np.sign(bounds)
    assert positive.min() > 20


def test_neither_bound_exceeds_the_optimum_of_a_grid():
    shares = []
    for seed in range(150):
        graph = ragged_grid(seed, 2 + seed % 2, 7 - seed % 2 * 2)
        shares.append(np.divide(both_bounds(graph, seed % 3, seed), optimum(graph)))
    assert np.max(shares) <= 1 and np.max(shares, axis=0).min() > 0.3


def test_neither_bound_exceeds_a_good_order_of_a_larger_graph():
    shares = []
    for seed in range(30):
        for graph in (
            ragged_grid(seed, 4 + seed % 9, 14),
            standardised(seed, 4 + seed % 5, 4 + seed % 7, 1 - seed % 3 / 5),
            examples.stencil(100 + 20 * seed, 1 + seed % 3),
        ):
            peak = schedule(graph, work=1e7).peak
            shares.append(np.divide(both_bounds(graph, 5, seed), peak))
    assert np.max(shares) <= 1 and np.max(shares, axis=0).min() > 0.4


def test_a_reader_of_an_alias_is_a_pin_only_if_it_follows_the_producer():
    def links(reads_its_base):
        graph = Graph()
        bases = [graph.add_op(f"base{k}", size=10) for k in range(3)]
        views = [graph.add_op(f"view of {b}", [b] * reads_its_base, alias_of=b) for b in bases]
        for k in range(3):
            graph.add_op(f"pair{k}", [views[k], views[k - 1]], size=0)
        return finish(find_links(graph.frozen(), 0))

    assert links(True).pins.lengths().tolist() == [2, 2, 2]
    assert not len(links(False).size)


@pytest.mark.parametrize(
    ("graph", "gap"),
    [
        (lambda: examples.stencil(5000), 3.1),
        (lambda: examples.stencil(20_000), 3.1),
        (lambda: build("matmul", 1500), 1.25),
        (lambda: build("matmul", 6000), 1.25),
        (lambda: standardised(0, 20, 20), 1.25),
    ],
)
def test_the_gap_of_a_regular_graph_does_not_grow_with_its_side(graph, gap):
    result = schedule(graph())
    assert result.peak <= gap * result.lower_bound


def test_no_small_cut_parts_a_tied_pair():
    tied = 0
    for seed in range(200):
        rng, count = np.random.default_rng(seed), 7
        pins = Csr.from_pairs(rng.integers(9, size=22), rng.integers(count, size=22), 9)
        weights, least = rng.integers(1, 4, 9), int(rng.integers(1, 8))
        firsts, seconds = tied_pairs(pins, pins.transposed(count), weights, least)
        tied += len(firsts)
        for side in map(np.array, product((0, 1), repeat=count)):
            inside = np.bincount(pins.rows(), side[pins.items], 9)
            if weights[(inside > 0) & (inside < pins.lengths())].sum() < least:
                assert (side[firsts] == side[seconds]).all(), seed
    assert tied > 500
