import json
from itertools import pairwise

import pytest

import linearize
from linearize import examples
from linearize.cli import main
from tests.fitting.control.states import true_worst_case


@pytest.fixture
def path(tmp_path):
    """4 bytes one op at a time, 5 in parallel, and 3 if `a` runs twice."""
    graph = linearize.Graph()
    for op, inputs in {"a": "", "b": "a", "side": "b", "c": "b", "d": "bc", "e": "ad"}.items():
        graph.add_op(op, list(inputs), size=1)
    linearize.save(graph, tmp_path / "in.json")
    return str(tmp_path / "in.json")


@pytest.mark.parametrize(
    ("budget", "means", "extra"),
    [("5", "nothing", 0), ("4", "control edges", 0), ("3", "recomputation", 1)],
)
def test_the_cheapest_means_is_chosen_and_the_file_keeps_the_budget(
    path, tmp_path, capsys, budget, means, extra
):
    assert main(["fit", path, "--budget", budget, "--json", "-o", str(tmp_path / "out.json")]) == 0
    result, written = json.loads(capsys.readouterr().out), linearize.load(tmp_path / "out.json")
    assert (result["means"], result["extra_cost"], result["fits"]) == (means, extra, True)
    assert true_worst_case(written) == result["peak"] == int(budget)
    assert list(written.ops) == result["order"]
    assert linearize.peak_memory(written, result["order"]) <= int(budget)
    assert all(before in written.ops[after].after for before, after in result["control_edges"])
    assert result["copies"] == ({"a@2": "a"} if extra else {})


def test_the_summary_says_what_it_costs(path, capsys):
    assert main(["fit", path, "--budget", "3"]) == 0
    text = capsys.readouterr().out
    assert "3 B: met" in text
    assert "1 more op" in text
    assert "16.7% of the graph's; optimal" in text


@pytest.mark.parametrize(("limit", "peak"), [("20%", 3), ("0.1", 4)])
def test_min_goes_as_low_as_the_extra_cost_allows(path, capsys, limit, peak):
    assert main(["fit", path, "--budget", "min", "--max-extra-cost", limit, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["peak"], result["budget"], result["fits"]) == (peak, peak, True)
    assert main(["fit", path, "--budget", "3", "--max-extra-cost", limit]) == (peak > 3)
    capsys.readouterr()
    assert main(["fit", path, "--sweep", "--budget=min", "--max-extra-cost", limit, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["points"][-1]["peak"] == peak


def test_an_impossible_budget_gives_the_lowest_peak_and_the_proof(path, capsys):
    assert main(["fit", path, "--budget", "40%"]) == 1
    out, err = capsys.readouterr()
    assert "3 B, the lowest reached" in out
    assert "proved impossible: nothing can go below 3 B" in err


def test_a_miss_without_a_proof_claims_none(path, capsys):
    assert main(["fit", path, "--budget", "3", "--time-limit", "0", "--json"]) == 1
    out, err = capsys.readouterr()
    assert json.loads(out)["impossible"] is False
    assert "not proved impossible" in err


def test_the_sweep_trades_memory_for_edges_and_then_for_cost(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("linearize.fitting.recompute.search._WORK_PER_OP", 50_000)
    linearize.save(examples.training_step(20), path := str(tmp_path / "g.json"))
    assert main(["fit", path, "--sweep", "--json"]) == 0
    points = json.loads(capsys.readouterr().out)["points"]
    assert [*dict.fromkeys(p["means"] for p in points)] == [
        "nothing",
        "control edges",
        "recomputation",
    ]
    for high, low in pairwise(points):
        assert high["peak"] > low["peak"]
        assert high["extra_cost"] <= low["extra_cost"]


def test_a_budget_ends_the_sweep(path, capsys):
    assert main(["fit", path, "--sweep", "--budget", "4"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[:2] == ["4", "B"]


def test_an_empty_graph_fits(tmp_path, capsys):
    linearize.save(linearize.Graph(), path := str(tmp_path / "g.json"))
    assert main(["fit", path, "--budget", "0"]) == main(["fit", path, "--sweep"]) == 0
    assert "0 B: met" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give a --budget"),
        (["--budget", "lots"], "'lots' is not a budget"),
        (["--budget", "0.6"], "write '60%'"),
        (["--budget", "min", "--max-extra-cost", "some"], "such as 0.1 or 10%"),
        (["--sweep", "-o", "out.json"], "--sweep writes no graph"),
        (["--budget", "3", "-o", "out.txt"], "cannot write this kind of file"),
        (["--budget", "3", "-o", "in.json"], "--in-place"),
    ],
)
def test_bad_input_is_refused_before_any_work(path, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    assert main(["fit", path, *flags]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert message in err
