import html
import json
import re
import shlex

import pytest

import linearize
from linearize.cli import main

# Two big results that are each reduced: the given order holds both at once.
EDGES = "source,target,size\nbig a,a,100\nbig b,b,100\na,sum,1\nb,sum,1\nsum,,1\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my graph.csv").write_text(EDGES)
    return tmp_path


def apply(page):
    command = re.search("To apply it: <code>(.*?)</code>", page.read_text("utf-8"))[1]
    return main(shlex.split(html.unescape(command))[1:])


def test_the_command_on_the_page_writes_the_order_on_the_page(folder, capsys):
    assert main(["report", "my graph.csv"]) == 0
    assert "to 102 B" in capsys.readouterr().out
    assert apply(folder / "report.html") == 0
    assert linearize.peak_memory("ordered.json") == 102


def test_a_checkpoint_is_shown_with_its_history_and_left_alone(folder):
    linearize.schedule("my graph.csv", checkpoint="search.ckpt")
    before = (folder / "search.ckpt").read_bytes()
    assert main(["report", "search.ckpt", "-o", "out.html"]) == 0
    page = (folder / "out.html").read_text("utf-8")
    (worker,) = json.loads(re.search('"application/json">(.*?)</script>', page)[1])["workers"]
    assert (worker["peak"][0], worker["peak"][-1]) == (201, 102)
    assert (folder / "search.ckpt").read_bytes() == before
    assert apply(folder / "out.html") == 0
    assert linearize.peak_memory("ordered.json") == 102


@pytest.mark.parametrize(("name", "start"), [("p.png", b"\x89PNG"), ("p.svg", b"<?xml")])
def test_a_picture_holds_the_plot_alone(folder, name, start):
    pytest.importorskip("matplotlib")
    assert main(["report", "my graph.csv", "-o", name]) == 0
    assert (folder / name).read_bytes().startswith(start)


def test_an_unknown_suffix_is_refused(folder, capsys):
    assert main(["report", "my graph.csv", "-o", "out.json"]) == 2
    assert ".html" in capsys.readouterr().err
    assert not (folder / "out.json").exists()
