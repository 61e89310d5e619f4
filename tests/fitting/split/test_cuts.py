"""Any cut computes what the whole does, in any order that the new graph allows."""

import random
from dataclasses import dataclass

import pytest

import linearize
from linearize.fitting.split import Lowering, Padding
from linearize.fitting.split.steps import Stretch
from linearize.fitting.split.translation import to_stretch
from linearize.fitting.split.trials import Scaling, Unrolled
from tests.cutting import random_cuts, sections, steps_with
from tests.fitting.split.programs import random_program, run


@dataclass(frozen=True)
class Runtime(Lowering):
    pads: Padding = Padding.ANY
    fuses_sums: bool = False

    def padding(self, step):
        return self.pads

    def accumulates(self, step):
        return self.fuses_sums


RUNTIMES = {
    "default": Lowering(),
    "views": Runtime(slices_are_views=True, fuses_sums=True, pads=Padding.FIXED),
    "copies": Runtime(writes_in_place=False, most_joined=3, pads=Padding.SEPARATE),
    "loops": Runtime(writes_in_place=False, pads=Padding.CARRIED),
}


def random_order(graph, rng):
    arrays, done = graph.frozen(), {}
    needs = [set(arrays.preds.row(op).tolist()) for op in range(len(graph))]
    while len(done) < len(needs):
        ready = [op for op, before in enumerate(needs) if op not in done and before <= done.keys()]
        done[rng.choice(ready)] = None
    return [list(graph.ops)[op] for op in done]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_random_cuts_keep_the_results(runtime):
    roles = set()
    for seed in range(120):
        graph, rng = random_program(seed), random.Random(seed)
        cut = random_cuts(graph, RUNTIMES[runtime], rng, rng.randint(1, 3))
        roles |= {origin.steps[0].value for origin in cut.op_origins.values()}
        assert cut.graph.frozen().given.tolist() == list(range(len(cut.graph))), seed
        for order in (None, random_order(cut.graph, rng)):
            assert run(cut.graph, order, cut.tensor_origins) == run(graph), seed
    moved = {
        "default": {"place", "add"},
        "views": {"place"},
        "copies": {"pad", "concatenate", "add"},
        "loops": {"concatenate", "add"},
    }
    assert roles == {"part", "slice", *moved[runtime]}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_three_parts_tell_the_peak_and_price_of_all(runtime):
    """Up to three parts are all built, and of more, the estimate is nearly always exact."""
    errors = []
    for seed in range(25):
        graph = random_program(seed)
        stretch = to_stretch(graph, graph.frozen().given)
        assert stretch.profile == linearize.memory_profile(graph)
        for section in sections(stretch, RUNTIMES[runtime]):
            for count in {min(count, section.most_parts) for count in (3, 6)}:
                edges = section.edge_choices[-1]
                if steps := steps_with(section, count, edges):
                    end = len(steps) - (len(stretch.steps) - section.end)
                    profile = Stretch(steps, stretch.kept, stretch.owner).profile
                    real = max(profile[section.start : end])
                    estimate = Unrolled(section, count, edges, sampled=True).peak
                    errors.append(abs(estimate - real) / real)
    assert sum(error > 0.02 for error in errors) < len(errors) / 10 and len(errors) > 300


@pytest.mark.parametrize("runtime", ["default", "views"])
def test_one_cut_tells_the_peak_of_every_other_number_of_parts(runtime):
    checked = 0
    for seed in range(25):
        graph = random_program(seed)
        for section in sections(to_stretch(graph, graph.frozen().given), RUNTIMES[runtime]):
            counts = range(2, section.most_parts + 1, 3)
            scaling = None if section.has_windows else Scaling(section)
            for count in counts:
                cut = Unrolled(section, count, section.edge_choices[0], sampled=False)
                assert not cut.steps or section.least_peak <= cut.peak
                if scaling:
                    assert cut.peak <= section.background + scaling.peak(count) <= 1.5 * cut.peak
                    checked += 1
    assert checked > 300
