import numpy as np
import pytest

import linearize
from linearize.render.profile import thinned
from tests.oracles import random_graph


@pytest.mark.parametrize("length", [0, 1, 2000, 2001, 3001, 100_003])
def test_thinning_keeps_the_highest_and_lowest_steps(length):
    profile = np.random.default_rng(length).permutation(length)
    steps = thinned(profile)
    assert len(steps) <= 2001
    assert (np.diff(steps) > 0).all()
    assert not length or {0, length - 1} <= set(profile[steps])


def test_the_plot_holds_both_profiles_and_the_bound():
    pytest.importorskip("matplotlib")
    results = (linearize.schedule(random_graph(seed)) for seed in range(100))
    result = next(result for result in results if result.peak < result.given_peak)
    result.graph.name = r"$\not math$"
    figure = linearize.plot_profile(result)
    (axes,) = figure.axes
    given, scheduled = (p.get_data().values.tolist() for p in axes.patches if not p.get_fill())
    assert given == linearize.memory_profile(result.graph)
    assert scheduled == linearize.memory_profile(result.graph, result.order)
    assert axes.lines[0].get_ydata()[0] == result.lower_bound
    assert figure._repr_png_().startswith(b"\x89PNG")
