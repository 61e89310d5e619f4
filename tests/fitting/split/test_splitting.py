"""`fit` on graphs with axes."""

import json

import pytest

import linearize
from linearize import BudgetError, Graph, GraphError, fit
from linearize.cli import main
from linearize.fitting.split import Box, Lowering, Role, cuts_of
from tests.fitting.split.programs import Program, random_program, run


def mlp(rows=64, width=8, hidden=256):
    """x -> wide -> mixed -> y: the two wide tensors set the peak in the only order."""
    program = Program()
    wide = program.matmul(program.input(rows, width), hidden)
    program.graph.add_output(program.matmul(program.mix(wide), width))
    return program.graph


def filters(rows=200):
    """Widen, filter three times along the rows, and narrow. Only the rows can be cut."""
    program = Program()
    x = program.matmul(program.input(rows, 1), 64)
    for _ in range(3):
        x = program.slide(x, 5, 1, 2, 2)
        x = program.op("center", [x], program.shape(x), "a_->a_")
    program.graph.add_output(program.matmul(x, 1))
    return program.graph


def split(graph, budget, lowering=None, **arguments):
    options = {"splitting": {"lowering": lowering}}
    result = fit(graph, budget, means=["order", "splitting"], options=options, **arguments)
    assert result.peak == linearize.peak_memory(result.graph)
    assert run(result.graph, None, result.tensor_origins) == run(graph)
    return result


def test_a_chain_meets_a_budget_with_the_fewest_parts_and_no_extra_cost():
    """Two wide tensors of 131,072 bytes, in quarters, beside 8,192 of input and output."""
    result = split(mlp(), 76_000)
    assert set(cuts_of(result.op_origins).values()) == {4}
    assert (result.extra_cost, result.means) == (0, ("splitting",))


def test_a_budget_that_holds_cuts_nothing():
    result = fit(mlp(), "100%")
    assert result.graph == mlp() and not result.op_origins


def test_each_new_op_and_tensor_has_its_origin():
    graph = mlp()
    result = split(graph, 140_000)
    assert set(result.op_origins) == result.graph.ops.keys() - graph.ops.keys()
    assert set(result.tensor_origins) == result.graph.tensors.keys() - graph.tensors.keys()
    assert result.op_origins["mix1/part2"] == ("mix1", (Role.PART,))
    boxes = [steps[0] for name, steps in result.tensor_origins.values() if name == "mix1"]
    assert boxes in (
        [Box((0, 0), (32, 256)), Box((32, 0), (32, 256))],
        [Box((0, 0), (64, 128)), Box((0, 128), (64, 128))],
    )


def test_one_row_is_cut_along_a_sum():
    result = split(mlp(rows=1, hidden=4096), "20%")
    assert "add" in {op.type for op in result.graph.ops.values()} and result.extra_cost == 0


def test_halos_cost_work_and_stay_within_the_allowance():
    graph = filters()
    total = sum(op.cost for op in graph.ops.values())
    results = [split(graph, "min", max_extra_cost=share) for share in (0, 0.05, 0.3)]
    assert results[0].peak > results[1].peak > results[2].peak
    assert [result.extra_cost > 0 for result in results] == [False, True, True]
    assert results[1].extra_cost <= 0.05 * total and results[2].extra_cost <= 0.3 * total


def test_cuts_nest_where_one_is_not_enough():
    """Two rows give two parts at most, so the features are cut inside each."""
    program = Program()
    x = program.matmul(program.input(2, 2), 2048)
    x = program.op("center", [x], (2, 2048), "a_->a_")
    x = program.matmul(program.mix(program.matmul(program.matmul(x, 2), 8192)), 2)
    program.graph.add_output(program.matmul(program.op("center", [x], (2, 2), "a_->a_"), 2))
    result = split(program.graph, 34_000)
    assert cuts_of(result.op_origins)["center1"] == 2 < cuts_of(result.op_origins)["mix4"]


def test_what_each_part_takes_for_good_limits_their_number():
    free, dear = (split(mlp(), "min", Lowering(part_bytes=size)) for size in (0, 500))
    added = len(dear.graph) - len(mlp())
    assert len(dear.graph) < len(free.graph) and free.peak < dear.peak
    assert dear.graph.tensors["(overhead of the parts)"].size == 500 * added


def test_what_each_part_costs_is_counted():
    result = split(mlp(), 76_000, Lowering(part_cost=10))
    assert result.extra_cost == 10 * (len(result.graph) - len(mlp()))
    with pytest.raises(BudgetError):
        split(mlp(), 76_000, Lowering(part_cost=10), max_extra_cost=0)


def test_a_mean_loss_is_no_barrier_between_the_passes():
    """The count depends on the labels alone, so each part runs forward and backward at once."""
    program = Program()
    x, labels = program.input(256, 4), program.input(256, 1)
    logits = program.matmul(x, 512)
    count = program.op("einsum", [labels, labels], (1, 1), "ka,kb->ab")
    loss = program.op("einsum", [program.matmul(logits, 1), labels], (1, 1), "ka,kb->ab")
    weights = program.op("einsum", [labels, count], (256, 1), "mk,kn->mn")
    slope = program.mix(logits, program.matmul(weights, 512))
    program.graph.add_output(loss, program.op("einsum", [x, slope], (4, 512), "ka,kb->ab"))
    assert split(program.graph, "5%").extra_cost == 0


def test_rows_that_a_statistic_couples_are_not_cut_across_it():
    program = Program()
    wide = program.op("center", [program.matmul(program.input(64, 4), 64)], (64, 64), "a_->a_")
    moments = program.op("einsum", [wide, wide], (64, 64), "ka,kb->ab")
    program.graph.add_output(program.op("einsum", [wide, moments], (64, 64), "mk,kn->mn"))
    assert split(program.graph, "min").peak >= 2 * 8 * 64 * 64


def test_the_peak_of_a_miss_can_be_met():
    with pytest.raises(BudgetError) as miss:
        split(filters(), 100, max_extra_cost="10%")
    assert split(filters(), miss.value.peak, max_extra_cost="10%").peak <= miss.value.peak


@pytest.mark.parametrize("seed", range(6))
def test_all_means_together_keep_the_results(seed):
    graph = random_program(seed)
    result = fit(graph, "min", max_extra_cost="50%")
    assert result.peak <= linearize.peak_memory(graph)
    assert run(result.graph, None, result.tensor_origins) == run(graph)


def test_the_command_cuts_a_json_graph(tmp_path, capsys):
    linearize.save(mlp(), source := tmp_path / "mlp.json")
    assert (
        main(["fit", str(source), "--budget", "30%", "-o", str(tmp_path / "cut.json"), "--json"])
        == 0
    )
    printed, written = json.loads(capsys.readouterr().out), linearize.load(tmp_path / "cut.json")
    assert linearize.peak_memory(written) <= printed["peak"] <= printed["budget"]
    assert printed["extra_cost"] == 0 and "splitting" in printed["means"]


@pytest.mark.parametrize(
    ("axes", "windows", "cause"),
    [
        ("ab", (), "not of the form"),
        ("abc->ab", (), r"whose shape is \[4, 4\]"),
        ("ab,ab->ab", (), "2 input term"),
        ("aa->ab", (), "repeat a label"),
        ("ab->ab", {"h": (3, 1, 1)}, "the window's label 'h'"),
        ("ab->ab", {"a": (0, 1, 1)}, "no windows"),
    ],
)
def test_a_wrong_rule_names_its_op(axes, windows, cause):
    graph = Graph()
    with pytest.raises(GraphError, match=f"op 'y'.*{cause}"):
        x = graph.add_tensor("x", 16, shape=(4, 4))
        graph.add_op("y", [x], size=16, shape=(4, 4), axes=axes, windows=windows)
        graph.validate()
