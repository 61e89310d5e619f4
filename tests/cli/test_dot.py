import shutil

import pytest

import linearize
from linearize.cli import main

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture
def chain(tmp_path):
    linearize.save({at: [at + 1] for at in range(200)}, tmp_path / "chain.graphml")
    return str(tmp_path / "chain.graphml")


def test_dot_text_holds_every_op_and_needs_no_program(chain, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["dot", chain]) == 0
    assert capsys.readouterr().out.count("<br/>step ") == 201


def test_a_picture_without_the_program_says_how_to_install_it(chain, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["dot", chain, "-o", str(tmp_path / "g.svg")]) == 2
    assert "apt install graphviz" in capsys.readouterr().err
    assert not (tmp_path / "g.svg").exists()


@needs_dot
def test_a_picture_of_a_large_graph_is_cut_and_says_so(chain, tmp_path, capsys):
    assert main(["dot", chain, "-o", str(tmp_path / "g.svg")]) == 0
    assert "--all" in capsys.readouterr().err
    assert "171 later ops" in (tmp_path / "g.svg").read_text()


@needs_dot
def test_png_is_png(chain, tmp_path):
    assert main(["dot", chain, "--target", "3", "-o", str(tmp_path / "g.PNG")]) == 0
    assert (tmp_path / "g.PNG").read_bytes().startswith(b"\x89PNG")


def test_an_unknown_suffix_is_refused(chain, tmp_path, capsys):
    assert main(["dot", chain, "-o", str(tmp_path / "g.txt")]) == 2
    assert ".svg" in capsys.readouterr().err
