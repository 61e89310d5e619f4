import base64
import re
import sys

import pytest

import linearize
from linearize import Graph

formatters = pytest.importorskip("IPython.core.formatters")


def displayed(thing):
    text = formatters.DisplayFormatter().format(thing)[0]["text/html"]
    return text, [base64.b64decode(image) for image in re.findall(r'base64,([^"]*)', text)]


@pytest.fixture
def graph():
    graph = Graph("<script>")
    graph.add_op("<script>", [graph.add_tensor("charset=", 100)], size=20)
    return graph


def test_a_graph_shows_its_drawing_without_the_dot_program(graph, monkeypatch):
    monkeypatch.setenv("PATH", "")
    text, (image,) = displayed(graph)
    assert "120 B" in text
    assert "<script>" not in text
    assert b"&lt;script&gt;" in image


def test_a_graph_that_is_half_built_says_what_it_lacks():
    graph = Graph()
    graph.add_op("f", ["later"])
    assert "unknown tensor" in displayed(graph)[0]


def test_a_schedule_shows_its_verdict_and_plot(graph):
    pytest.importorskip("matplotlib")
    text, (image,) = displayed(linearize.schedule(graph))
    assert "no order does better" in text
    assert "<script>" not in text
    assert image.startswith(b"\x89PNG")


def test_a_schedule_still_shows_without_matplotlib(graph, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    text, images = displayed(linearize.schedule(graph))
    assert "120 B" in text
    assert "linearize[plot]" in text
    assert not images


def test_plans_and_packings_show_their_map(graph):
    for layout in (linearize.plan_arena(graph), linearize.pack([(0, 1, 100), (0, 2, 20)])):
        text, (image,) = displayed(layout)
        assert "arena of 120 B" in text
        assert b"<svg" in image
