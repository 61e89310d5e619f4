"""The quick reader gives what `json` and `Graph.from_dict` give, or leaves the file to them."""

import json
import random

import numpy as np
import pytest

import linearize
from linearize import Graph, GraphError, Op, Tensor
from linearize._support.files import read_json
from linearize.formats import json_columns
from tests.oracles import random_graph


def every_field():
    graph = Graph('a "name", with }, {"name": and é')
    graph.add_tensor("w\\", 8, persistent=True, shape=[2, 4])
    graph.add_tensor("x", 8, shape=[4], may_alias="w\\")
    graph.add_op("é", ["x"], size=8, shape=[4], axes="h->h", windows={"h": (3, 1, 1)}, cost=0.5)
    graph.add_op('}, {"name": ', ["é"], size=8, overwrites=["é"], cost=2**60 + 1, workspace=3)
    graph.add_op("step", ["w\\"], alias_of="w\\", writes=["w\\"], after=["é"], recomputable=False)
    graph.add_op("draw", size=1, effect="random", replayable=True, type="t", scope="s", source="f")
    graph.add_output("draw", "step")
    return graph


@pytest.mark.parametrize("style", [{}, {"indent": "\t"}, {"ensure_ascii": False}, {"sort_keys": 1}])
def test_any_layout_is_read_into_the_same_graph(style):
    for graph in (Graph(), every_field(), *map(random_graph, range(50))):
        text = json.dumps(graph.to_dict(), **style).replace("\n", "\r\n").encode("utf-8-sig")
        found = json_columns.read(text)
        assert found.to_dict() == graph.to_dict()
        assert (found, found.name) == (graph, graph.name)


def test_two_spellings_of_a_name_are_one_name():
    text = (
        '{"tensors": [{"name": "é", "size": 1}], "ops": [{"name": "a", "inputs": ["\\u00e9"]}%s]}'
    )
    assert json_columns.read((text % "").encode()).ops["a"].inputs == ("é",)
    assert json_columns.read((text % ', {"name": "\\u0061"}').encode()) is None


def test_a_damaged_text_is_never_read_otherwise_than_by_the_full_reader():
    rng, text, accepted = random.Random(0), json.dumps(every_field().to_dict()).encode(), 0
    pieces = [b"", b"null", b"true", b"1e2", b"-", b"\xff", b"\0", b'"size": 2, ', *text.split()]
    for _ in range(4000):
        at = rng.randrange(len(text))
        damaged = (
            text[:at] + rng.choice(pieces)[: rng.choice([1, 99])] + text[at + rng.randrange(6) :]
        )
        try:
            found = json_columns.read(damaged)
        except GraphError:
            with pytest.raises(GraphError):
                Graph.from_dict(read_json("graph.json", damaged))
            continue
        if found is not None:
            assert found == Graph.from_dict(read_json("graph.json", damaged)), damaged
            accepted += 1
    assert accepted > 50


def test_a_file_is_ordered_and_saved_with_no_record_made(tmp_path, monkeypatch):
    graph = linearize.examples.training_step(100)
    order = linearize.get_execution_order(graph)
    linearize.save(graph, tmp_path / "in.json")
    monkeypatch.setattr("linearize.graph.builder.from_columns", None)
    loaded = linearize.load(tmp_path / "in.json")
    linearize.save(linearize.reorder(loaded, linearize.schedule(loaded).order), tmp_path / "o.json")
    monkeypatch.undo()
    assert linearize.load(tmp_path / "o.json") == linearize.reorder(graph, order)


def test_columns_are_reordered_with_every_field():
    graph, order = every_field(), np.array([3, 0, 2, 1])
    listed = json_columns.read(json.dumps(graph.to_dict()).encode()).listed(order)
    for kind in (Op, Tensor):
        for field in kind._fields:
            assert listed.column(kind, field) == graph.listed(order).column(kind, field)
