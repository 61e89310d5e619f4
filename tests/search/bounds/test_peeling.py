import random

import numpy as np
import pytest

from benchmarks.shapes import build
from linearize import Graph, schedule
from linearize.search.bounds import cuts, peeling
from linearize.search.bounds.cuts import NONE
from linearize.search.incumbent import Incumbent
from tests.solving import case, finish


def peeled(problem, backward):
    incumbent = Incumbent(problem, problem.identity(), 0, random.Random(0))
    finish(peeling.peel(incumbent, 0, backward))
    return incumbent.bound


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("slice_", [cuts.SLICE, 1])
def test_the_bound_never_exceeds_the_optimum_and_mostly_meets_it(backward, slice_, monkeypatch):
    monkeypatch.setattr(cuts, "SLICE", slice_)  # 1 measures one member at a time
    met = 0
    for seed in range(1000):
        _, problem, best = case(seed, 12)
        bound = peeled(problem, backward)
        assert bound <= best, seed
        met += bound == best
    assert met > 700


@pytest.mark.parametrize("backward", [False, True])
def test_a_probe_equals_the_cut_that_it_stands_for(backward):
    for seed in range(300):
        _, problem, _ = case(seed, 14)
        probing, solving = (peeling.LastSteps(problem, backward) for _ in range(2))
        later = probing.later
        ends = np.setdiff1d(problem.identity(), later.items).astype(np.int32)
        finish(probing.valley(ends, NONE))
        expected = [finish(solving.valley(ends, later.row(node))) for node in ends]
        for enough in (2**62, max(expected) // 2):
            found = finish(probing.valleys(later.take(ends), np.full(len(ends), enough)))
            assert (found <= expected).all() and (found >= np.minimum(expected, enough)).all()


def test_reductions_that_share_their_sources_are_bounded_together():
    result = schedule(build("three_means", 2000))
    assert result.peak <= 1.2 * result.lower_bound


def test_the_mean_of_monthly_means_is_proved_optimal():
    graph = Graph()

    def total(name, parts):
        while len(parts) > 1:
            groups = [parts[at : at + 4] for at in range(0, len(parts), 4)]
            parts = [graph.add_op(f"{name} {len(graph)}", group, size=2) for group in groups]
        return parts[0]

    years = [graph.add_op(f"year {k}", size=12, workspace=12) for k in range(30)]
    months = [[graph.add_op(f"{y} {m}", [y], size=1) for y in years] for m in range(12)]
    graph.add_output(total("all", [total("month", parts) for parts in months]))
    assert schedule(graph).optimal
