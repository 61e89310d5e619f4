import random
from itertools import product

import networkx as nx
import numpy as np

from linearize._kernels.flow import INFINITE, FlowNetwork, min_cut


def ints(values):
    return np.array(values, np.int32)


def test_min_cut_agrees_with_networkx():
    for seed in range(60):
        rng = random.Random(seed)
        net = nx.gnm_random_graph(40, 160, seed=seed, directed=True)
        for tail, head in net.edges:
            net[tail][head]["capacity"] = rng.randrange(20)
        tails, heads, capacities = map(np.array, zip(*net.edges(data="capacity"), strict=True))
        value, inside = min_cut(40, tails, heads, capacities, 0, 39)
        assert value == nx.minimum_cut_value(net, 0, 39)
        assert value == capacities[inside[tails] & ~inside[heads]].sum()


def test_restarted_and_interrupted_solves_agree_with_enumeration():
    for seed in range(150):
        rng = random.Random(seed)
        scale = rng.choice([1, 2**55])
        weights = [rng.randint(-9, 9) * scale for _ in range(7)]
        arcs = [
            (*rng.sample(range(7), 2), rng.choice([INFINITE, rng.randrange(9) * scale]))
            for _ in range(10)
        ]
        tails, heads, capacities = zip(*arcs, strict=True)
        network = FlowNetwork(np.array(weights), ints(tails), ints(heads), np.array(capacities))

        def cost(chosen, weights=weights, arcs=arcs):
            cut = [size for tail, head, size in arcs if chosen[tail] and not chosen[head]]
            own = sum(weight for weight, taken in zip(weights, chosen, strict=True) if taken)
            return INFINITE if INFINITE in cut else own + sum(cut)

        for _ in range(5):
            inside, outside = rng.sample(range(7), 2)
            best = min(cost(c) for c in product((0, 1), repeat=7) if c[inside] and not c[outside])
            network.solve(ints([inside]), ints([outside]), 0)
            while not network.solved:
                assert network.value <= best
                network.resume(0)
            assert network.value == best
            assert best == INFINITE or cost(network.members()) == best
