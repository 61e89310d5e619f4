"""Copies and cuts together go below either alone, and compute the same."""

from linearize import fit, peak_memory
from tests.fitting.split.programs import Program, run


def training(layers=5, rows=16):
    """Each layer holds a wide tensor for the way back, and couples the rows between two cuts."""
    program, saved = Program(), []
    x = program.input(rows, 2)
    for _ in range(layers):
        saved.append(wide := program.mix(program.matmul(x, 64)))
        x = program.op("mix", [program.matmul(wide, 2)], (rows, 2))
    for wide in reversed(saved):
        x = program.matmul(program.mix(program.matmul(x, 64), wide), 2)
        x = program.op("mix", [x], (rows, 2))
    program.graph.add_output(x)
    return program.graph


def test_a_layer_that_runs_again_is_cut_with_its_way_back():
    graph = training()
    both = fit(graph, "min")
    alone = [fit(graph, "min", means=["order", name]) for name in ("splitting", "recomputation")]
    assert {"splitting", "recomputation"} <= {*both.means}
    assert both.peak == peak_memory(both.graph) < 0.6 * min(result.peak for result in alone)
    assert run(both.graph, None, both.tensor_origins) == run(graph)
    assert fit(graph, 2 * both.peak).extra_cost <= both.extra_cost
