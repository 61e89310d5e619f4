import csv
import json

import networkx as nx
import pytest

import linearize
from linearize import examples
from linearize.cli import main
from linearize.peers import PEERS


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


def test_the_installed_peers_run_beside_the_methods_and_are_drawn(tmp_path, capsys):
    graph, plot = examples.stencil(80), tmp_path / "plot.SVG"
    graph.name = "$not maths$"
    linearize.save(graph, tmp_path / "g.json")
    flags = ["--methods", "auto", "--peers", "networkx", "--json", "--plot", str(plot)]
    assert main(["bench", str(tmp_path / "g.json"), *flags]) == 0
    ours, theirs = json.loads(capsys.readouterr().out)
    order = list(nx.topological_sort(graph.to_networkx()))
    assert (theirs["method"], theirs["peak"]) == ("networkx", linearize.peak_memory(graph, order))
    assert theirs["ratio"] == theirs["peak"] / ours["lower_bound"]
    assert "$not maths$" in plot.read_text()


def test_a_peer_that_is_too_slow_gets_a_note_and_the_run_goes_on(tmp_path, capsys):
    linearize.save(examples.stencil(5000), path := str(tmp_path / "g.json"))
    flags = ["--methods", "given", "--peers", "networkx", "--peer-limit", "0", "--csv"]
    assert main(["bench", path, path, *flags]) == 0
    out, err = capsys.readouterr()
    assert [row["method"] for row in csv.DictReader(out.splitlines())] == ["given"] * 2
    assert err.count("networkx gave no order in 0 s") == 2


def test_a_missing_peer_and_a_bad_plot_are_refused_before_any_work(monkeypatch, capsys):
    monkeypatch.setitem(PEERS, "xla", PEERS["xla"]._replace(package="not_installed"))
    assert main(["bench", "--peers", "xla"]) == 2
    assert "pip install not_installed" in capsys.readouterr().err
    assert main(["bench", "--methods", "fast", "--plot", "plot.txt"]) == 2
    assert "a plot is a .png" in capsys.readouterr().err


@pytest.mark.parametrize("peer", PEERS.values(), ids=PEERS)
def test_each_peer_gives_a_valid_order_that_is_no_better_than_ours(peer):
    pytest.importorskip(peer.package)
    for graph in (examples.training_step(60), examples.load("minilm_onnx"), examples.stencil(80)):
        order = peer.prepare(graph)()()
        assert linearize.peak_memory(graph, order) >= linearize.schedule(graph).peak
