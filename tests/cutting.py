"""Cuts that are made whether or not they pay, so that tests reach every kind."""

from linearize.fitting.split.parts import Section
from linearize.fitting.split.regions import _all_regions, sections_of, within
from linearize.fitting.split.steps import Stretch
from linearize.fitting.split.translation import to_graph, to_stretch
from linearize.fitting.split.trials import Unrolled


def sections(stretch, lowering):
    for region in _all_regions(stretch, 0):
        for start, end in sections_of(stretch, region):
            section = Section(stretch, within(stretch, region, start, end), lowering)
            if section.most_parts > 1:
                yield section


def steps_with(section, count, edges):
    """Return all the stretch's steps with this cut made, or None if it cannot be."""
    steps, new = section.stretch.steps, Unrolled(section, count, edges, sampled=False).steps
    return [*steps[: section.start], *new, *steps[section.end :]] if new else None


def every_cut(graph, lowering, counts=(2, 3)):
    """Yield the graph with one cut, for each label of each op and each way to treat the edges."""
    stretch = to_stretch(graph, graph.frozen().given)
    for section in sections(stretch, lowering):
        for count in {min(count, section.most_parts) for count in counts}:
            for edges in section.edge_choices:
                if steps := steps_with(section, count, edges):
                    yield to_graph(graph, steps, lowering)


def random_cuts(graph, lowering, rng, times):
    """Return the graph after several cuts, each of which may cut the parts of the earlier."""
    stretch = given = to_stretch(graph, graph.frozen().given)
    for _ in range(times):
        if choices := list(sections(stretch, lowering)):
            section = max(rng.choices(choices, k=3), key=lambda section: len(section.members))
            count = min(rng.choice([2, 2, 3, 4, 5, 13]), section.most_parts)
            if steps := steps_with(section, count, rng.choice(section.edge_choices)):
                stretch = Stretch(steps, given.kept, given.owner)
    return to_graph(graph, stretch.steps, lowering)
