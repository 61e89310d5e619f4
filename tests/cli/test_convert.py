import pytest

import linearize
from linearize.cli import main


def test_reader_flags_shape_what_is_written(tmp_path):
    (tmp_path / "in.dot").write_text("digraph { app [kB=2]; lib [kB=30]; app -> lib }")
    paths = [str(tmp_path / "in.dot"), str(tmp_path / "out.json")]
    assert main(["convert", *paths, "--size-attr", "kB", "--reverse"]) == 0
    assert linearize.memory_profile(paths[1]) == [30_000, 32_000]


def test_a_loss_is_reported(tmp_path, capsys):
    graph = linearize.Graph()
    graph.add_op("f", [graph.add_tensor("x", 100)], size=1)
    linearize.save(graph, tmp_path / "in.json")
    assert main(["convert", str(tmp_path / "in.json"), str(tmp_path / "out.dot")]) == 0
    message = capsys.readouterr().err
    assert "graph inputs (1)" in message
    assert "from 101 B to 1 B" in message


def test_the_input_is_not_overwritten_unasked(tmp_path, capsys):
    (path := tmp_path / "g.dot").write_text("digraph { a } // mine")
    assert main(["convert", str(path), str(path)]) == 2
    assert "--in-place" in capsys.readouterr().err
    assert path.read_text().endswith("// mine")


@pytest.mark.parametrize(
    "command",
    [
        *(f"arena -o out{suffix}" for suffix in (".csv", ".tsv", ".json", ".h", ".svg")),
        *(f"order -o out{suffix}" for suffix in (".csv", ".json", ".dot", ".graphml")),
        *("dot", "dot -o out.dot", "report -o out.html", "fit --budget 9", "bench --csv"),
    ],
)
def test_a_name_that_utf8_cannot_hold_gives_no_traceback(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    graph = linearize.Graph("\udc80")
    graph.add_output(graph.add_op("a\ud800", size=8, type="\udfff"))
    linearize.save(graph, "in.json")
    name, *flags = command.split()
    status = main([name, "in.json", *flags])
    refused = "cannot hold" in capsys.readouterr().err
    assert status == (2 if refused else 0)
    assert len(list(tmp_path.iterdir())) == 1 + ("-o" in flags and not refused)
