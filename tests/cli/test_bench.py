import csv
import json

import pytest

import linearize
from linearize import examples
from linearize.cli import main


def test_with_no_graph_it_runs_the_examples(capsys):
    assert main(["bench", "--methods", "given,fast", "auto", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(row["graph"], row["method"]) for row in rows] == [
        (name, method) for name in examples.NAMES for method in ("given", "fast", "auto")
    ]
    for given, fast, auto in zip(rows[::3], rows[1::3], rows[2::3], strict=True):
        assert given["peak"] == linearize.peak_memory(examples.load(given["graph"]))
        assert given["ratio"] >= fast["ratio"] >= auto["ratio"] >= 1


def test_baselines_alone_are_set_against_a_real_bound(tmp_path, capsys):
    linearize.save(examples.caterpillar(10), tmp_path / "g.json")
    assert main(["bench", str(tmp_path / "g.json"), "--methods", "GIVEN", "fast"]) == 0
    _, title, given, fast = capsys.readouterr().out.splitlines()
    assert title == "caterpillar: 11 ops, bound 3.00 MB"
    assert given.split()[:4] == ["given", "7.00", "MB", "2.333"]
    assert fast.endswith("optimal")


def test_a_name_stays_text_in_csv(tmp_path, capsys):
    graph = examples.chain(2)
    graph.name = '=1+1,"x"'
    linearize.save(graph, tmp_path / "g.json")
    assert main(["bench", str(tmp_path / "g.json"), "--methods", "fast", "--csv"]) == 0
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (row["graph"], row["peak"]) == ("'" + graph.name, "2000000")


def test_an_unknown_method_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", "--methods", "fats"])
    assert "did you mean 'fast'" in capsys.readouterr().err
